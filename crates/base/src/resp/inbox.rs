//! A connection's bytes that could not be parsed as they arrived: the start of an unfinished
//! request, or whole requests that must wait their turn. An idle connection's inbox holds no memory.

use super::Requests;
use super::parse::{self, ProtocolError};
use crate::bulk;

/// How much is handed over at once, unless one request is longer.
const WINDOW: usize = 16 << 10;
/// A request this long is handed over in its buffer, not copied.
const LONG_REQUEST: usize = *bulk::LENGTHS.start();

/// Room is made for up to this many times as much as has arrived.
const MAX_EXPECTED: usize = 64;
const ROOM_FOR_OPTIONS: usize = 256;
/// The least room for a read. What it brings is copied if it begins a long word.
const FIRST_READ: usize = 4 << 10;

#[derive(Default)]
pub struct Inbox {
    bytes: Vec<u8>,
    start: usize,
    /// How far the first request has been checked, and how many of its words lie beyond. A request
    /// that arrives in many pieces is thus read once, not once for each piece.
    checked: Option<(usize, usize)>,
    /// How much of that request's unfinished word was yet to come, when it was last checked.
    missing: usize,
}

impl Inbox {
    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len() - self.start
    }

    pub fn spare_capacity(&self) -> usize {
        self.bytes.capacity() - self.bytes.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn push(&mut self, bytes: &[u8]) {
        self.drop_taken();
        self.bytes.extend_from_slice(bytes);
    }

    #[inline]
    fn drop_taken(&mut self) {
        if self.start > self.len() {
            self.bytes.drain(..self.start);
            self.start = 0;
        }
    }

    /// Whether the last `first_len` found a word with much still to come.
    #[inline]
    pub fn awaits_long_word(&self) -> bool {
        self.missing >= WINDOW
    }

    /// The buffer to append to, and how much to ask for, which it has room for. That ends soon after
    /// a long word, so that its request has the buffer to itself.
    pub fn room(&mut self) -> (&mut Vec<u8>, usize) {
        self.drop_taken();
        let spare = self.bytes.capacity() - self.bytes.len();
        let len = if (1..=spare).contains(&self.missing) {
            spare.min(self.missing + ROOM_FOR_OPTIONS)
        } else {
            (3 * self.len()).clamp(FIRST_READ, 4 * WINDOW)
        };
        self.bytes.reserve(len);
        (&mut self.bytes, len)
    }

    /// An empty inbox keeps no room.
    pub fn shed(&mut self) {
        if self.is_empty() {
            *self = Self::default();
        }
    }

    /// Puts requests back, before those that are waiting.
    pub fn push_front(&mut self, bytes: &[u8]) {
        *self = Self { bytes: [bytes, &self.bytes[self.start..]].concat(), ..Self::default() };
    }

    pub fn check_unauthenticated(&self) -> Result<(), ProtocolError> {
        parse::check_unauthenticated(&self.bytes[self.start..])
    }

    /// The length of the first request, once all of it is here.
    pub fn first_len(&mut self, longest_bulk: usize) -> Result<Option<usize>, ProtocolError> {
        let input = &self.bytes[self.start..];
        self.missing = 0;
        if input.first() != Some(&b'*') {
            return Ok(parse::inline(input)?.map(|(_, rest)| input.len() - rest.len()));
        }
        if self.checked.is_none() {
            self.checked =
                parse::count(input)?.map(|(count, rest)| (input.len() - rest.len(), count));
        }
        let Some((end, words_left)) = &mut self.checked else { return Ok(None) };
        while *words_left > 0 {
            let Some((_, rest)) = parse::bulk(&input[*end..], longest_bulk)? else {
                self.missing = parse::missing_of_bulk(&input[*end..]);
                self.expect(self.missing);
                return Ok(None);
            };
            (*end, *words_left) = (input.len() - rest.len(), *words_left - 1);
        }
        Ok(Some(*end))
    }

    /// Makes room for the rest of a long word at one go, since doubling would copy it all again. A
    /// length alone must commit no memory, so that is only once a fair share of it has come.
    fn expect(&mut self, missing: usize) {
        if missing > self.bytes.capacity() - self.bytes.len() && missing / MAX_EXPECTED < self.len()
        {
            self.bytes.reserve_exact(missing.max(self.len()) + ROOM_FOR_OPTIONS);
        }
    }

    /// Loads at least the first request, of length `first_len`, into `requests`. Call `give_back`
    /// after parsing.
    pub fn hand_over(&mut self, first_len: usize, requests: &mut Requests) {
        self.checked = None;
        let end = self.start + first_len;
        if first_len >= LONG_REQUEST && self.len() < 2 * first_len {
            let rest = self.bytes[end..].to_vec();
            requests.adopt(std::mem::replace(&mut self.bytes, rest), self.start..end);
            self.start = 0;
        } else {
            let end = end.max(self.start + self.len().min(WINDOW));
            requests.load(&self.bytes[self.start..end]);
            self.start = end;
        }
    }

    /// Loads all that it has and then `fresh`, which is thus copied once and not twice. It declines
    /// where that may end no request, or copy more than it saves. `push` what is then left unparsed.
    #[inline]
    pub fn hand_over_with(&mut self, fresh: &[u8], requests: &mut Requests) -> bool {
        if self.is_empty() {
            requests.load(fresh);
        } else if self.len().max(self.missing) < fresh.len() {
            requests.load_joined([&self.bytes[self.start..], fresh]);
            *self = Self::default();
        } else {
            return false;
        }
        true
    }

    /// Takes back what was handed over and not parsed.
    pub fn give_back(&mut self, requests: &Requests) {
        match self.start.checked_sub(requests.unparsed().len()) {
            Some(start) => self.start = start,
            None => self.bytes = [requests.unparsed(), &self.bytes].concat(),
        }
        self.shed();
    }
}
