//! The bytes of a batch's requests, and their words, which are slices of those bytes.
//!
//! Other cores read the words while the receive buffer is already being reused, so the bytes are
//! copied here once, a whole buffer at a time, and then parsed in place.
//!
//! Invariant: every `'static` slice points into a buffer of `self`, whose bytes are neither moved
//! nor changed until `clear` has dropped the slices. None leaves this file with that lifetime.

use super::parse::{self, ProtocolError};
use crate::memory::TAG_BYTES;
use crate::words;
use std::ops::Range;
use std::sync::Arc;

const MIN_BUFFER: usize = (2 << 10) - TAG_BYTES;
const MAX_BUFFER: usize = (128 << 10) - TAG_BYTES;
const MAX_WORDS_KEPT: usize = 16 << 10;

#[derive(Default)]
pub struct Requests {
    words: Vec<&'static [u8]>,
    unparsed: &'static [u8],
    /// What `unparsed` was before the last request, and when it was loaded.
    before_last: &'static [u8],
    as_loaded: &'static [u8],
    /// The bytes of each run of requests.
    runs: Vec<&'static [u8]>,
    /// Filled up to its capacity, and never past it.
    current: Vec<u8>,
    retired: Vec<Vec<u8>>,
    adopted: Vec<Arc<Vec<u8>>>,
    len: usize,
}

/// # Safety
/// The bytes stay as they are for as long as the result is used.
unsafe fn unbound(bytes: &[u8]) -> &'static [u8] {
    // SAFETY: by the contract.
    unsafe { std::slice::from_raw_parts(bytes.as_ptr(), bytes.len()) }
}

impl Requests {
    /// How many bytes have been loaded.
    pub fn loaded(&self) -> usize {
        self.len
    }

    /// The size of the buffers that `clear` keeps.
    pub fn capacity(&self) -> usize {
        self.current.capacity() + self.words.capacity() * size_of::<&[u8]>()
    }

    #[inline]
    fn hold<const N: usize>(&mut self, pieces: [&[u8]; N]) -> &'static [u8] {
        let len = pieces.iter().map(|piece| piece.len()).sum();
        if len > self.current.capacity() - self.current.len() {
            let usual = (4 * self.current.capacity()).clamp(MIN_BUFFER, MAX_BUFFER);
            let next = Vec::with_capacity(usual.max(len));
            self.retired.push(std::mem::replace(&mut self.current, next));
        }
        let start = self.current.len();
        pieces.iter().for_each(|piece| self.current.extend_from_slice(piece));
        // SAFETY: the buffer had room, so nothing moved, and it is kept until `clear`.
        unsafe { unbound(&self.current[start..]) }
    }

    /// Makes a copy of `bytes` the next thing to parse.
    #[inline]
    pub fn load(&mut self, bytes: &[u8]) {
        self.load_joined([bytes]);
    }

    #[inline]
    pub(super) fn load_joined<const N: usize>(&mut self, pieces: [&[u8]; N]) {
        self.unparsed = self.hold(pieces);
        self.len += self.unparsed.len();
        self.as_loaded = self.unparsed;
    }

    /// Makes `range` of `buffer` the next thing to parse, without copying it.
    pub(super) fn adopt(&mut self, buffer: Vec<u8>, range: Range<usize>) {
        self.len += range.len();
        let buffer = Arc::new(buffer);
        // SAFETY: nobody can change the buffer while `adopted` shares it, which is until `clear`.
        self.unparsed = unsafe { unbound(&buffer[range]) };
        self.as_loaded = self.unparsed;
        self.adopted.push(buffer);
    }

    /// The buffers that were handed over whole, each with one long request.
    pub fn adopted(&self) -> &[Arc<Vec<u8>>] {
        &self.adopted
    }

    /// What `next` has not consumed of the last thing loaded.
    #[inline]
    pub fn unparsed(&self) -> &[u8] {
        self.unparsed
    }

    /// Adds words that were not parsed, and returns where they are.
    pub fn add_words(&mut self, words: &[Vec<u8>]) -> Range<usize> {
        let first = self.words.len();
        for word in words {
            let word = self.hold([word]);
            self.words.push(word);
        }
        first..self.words.len()
    }

    /// Leaves the last request as if it had not been parsed.
    pub fn unread(&mut self) {
        self.unparsed = self.before_last;
    }

    /// Makes a run of what has been parsed of the last thing loaded.
    #[inline]
    pub fn end_run(&mut self) {
        self.runs.push(&self.as_loaded[..self.as_loaded.len() - self.unparsed.len()]);
    }

    pub fn bytes_of_run(&self, run: usize) -> &[u8] {
        self.runs[run]
    }

    #[inline(always)]
    pub fn words(&self, range: Range<usize>) -> &[&[u8]] {
        &self.words[range]
    }

    /// Parses the next request, and returns where its words are; `None` if it is not all there.
    #[inline(always)]
    pub fn next(&mut self, longest_bulk: usize) -> Result<Option<Range<usize>>, ProtocolError> {
        let first = self.words.len();
        while self.words.len() == first {
            let rest = match self.unparsed.first() {
                Some(b'*') => self.push_array(longest_bulk)?,
                Some(_) => self.push_inline()?,
                None => None,
            };
            let Some(rest) = rest else {
                self.words.truncate(first);
                return Ok(None);
            };
            self.before_last = std::mem::replace(&mut self.unparsed, rest);
        }
        Ok(Some(first..self.words.len()))
    }

    #[inline(always)]
    fn push_array(&mut self, longest_bulk: usize) -> Result<Option<&'static [u8]>, ProtocolError> {
        let Some((count, mut rest)) = parse::count(self.unparsed)? else { return Ok(None) };
        for _ in 0..count {
            let Some((word, after)) = parse::bulk(rest, longest_bulk)? else { return Ok(None) };
            self.words.push(word);
            rest = after;
        }
        Ok(Some(rest))
    }

    #[inline(never)]
    fn push_inline(&mut self) -> Result<Option<&'static [u8]>, ProtocolError> {
        let Some((line, rest)) = parse::inline(self.unparsed)? else { return Ok(None) };
        if line.iter().all(|&byte| byte >= b' ' && byte != b'"' && byte != b'\'') {
            self.words.extend(line.split(|&byte| byte == b' ').filter(|word| !word.is_empty()));
        } else {
            for word in words::split(line).map_err(|_| ProtocolError::UnbalancedQuotes)? {
                let word = self.hold([&word]);
                self.words.push(word);
            }
        }
        Ok(Some(rest))
    }

    pub fn clear(&mut self) {
        self.words.clear();
        self.words.shrink_to(MAX_WORDS_KEPT);
        (self.unparsed, self.before_last, self.as_loaded) = (&[], &[], &[]);
        self.runs.clear();
        self.retired.clear();
        self.adopted.clear();
        self.current.clear();
        self.current.shrink_to(MAX_BUFFER);
        self.len = 0;
    }
}
