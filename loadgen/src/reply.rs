//! Counts and checks RESP2 and RESP3 replies as their bytes arrive, without keeping them.

use serde::Deserialize;

/// What a command's reply has to be. A nil passes for a bulk string or an array, as a miss.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Expect {
    #[default]
    Any,
    Status,
    Integer,
    Bulk,
    Array,
}

impl Expect {
    pub fn admits(self, marker: u8) -> bool {
        match self {
            Self::Any => true,
            Self::Status => marker == b'+',
            Self::Integer => marker == b':',
            Self::Bulk => matches!(marker, b'$' | b'=' | b'_'),
            Self::Array => matches!(marker, b'*' | b'~' | b'%' | b'_'),
        }
    }
}

/// Totals that the scanners of a thread's connections add to.
#[derive(Debug, Default, PartialEq)]
pub struct Replies {
    /// Replies of the right type, misses included.
    pub answered: u64,
    /// Nils, and arrays with nothing else in them.
    pub misses: u64,
    /// Error replies, and replies of the wrong type.
    pub errors: u64,
    pub first_error: Option<String>,
}

/// A fault after which the connection's replies can no longer be matched with its requests.
#[derive(Debug, PartialEq)]
pub enum Fault {
    NotResp,
    Unasked,
    TooLarge,
}

impl std::fmt::Display for Fault {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(match self {
            Self::NotResp => "the server's reply is not RESP",
            Self::Unasked => "the server sent more replies than there were requests",
            Self::TooLarge => "a reply is over 1 GiB",
        })
    }
}

impl std::error::Error for Fault {}

/// The longest line that is held while waiting for its end.
pub const MAX_LINE: usize = 1 << 20;

/// Follows the replies of one connection.
#[derive(Default)]
pub struct Scanner {
    /// What each request of the batch in flight should get.
    pub expected: Vec<Expect>,
    /// How many of them have had their reply.
    finished: usize,
    /// The start of a line whose end is yet to come.
    line: Vec<u8>,
    /// Bytes to go in a bulk string, its CRLF included.
    payload: usize,
    /// Elements to go in the reply, at any depth; 0 between replies.
    elements: u64,
    verdict: Verdict,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Verdict {
    #[default]
    Hit,
    Miss,
    Error,
    /// A push or an attribute, which answers no request.
    Aside,
}

impl Scanner {
    /// Waits for the replies in `expected` from the first.
    pub fn rewind(&mut self) {
        self.finished = 0;
    }

    pub fn outstanding(&self) -> usize {
        self.expected.len() - self.finished
    }

    pub fn feed(&mut self, mut input: &[u8], totals: &mut Replies) -> Result<(), Fault> {
        while !input.is_empty() {
            if self.payload > 0 {
                input = self.pass_payload(input, totals)?;
                continue;
            }
            if self.line.is_empty() {
                let rest = self.pass_plain_run(input, totals);
                if rest.len() < input.len() {
                    input = rest;
                    continue;
                }
            }
            input = self.pass_line(input, totals)?;
        }
        Ok(())
    }

    /// The fast path: passes whole statuses, integers, nils and bulk strings while they are what
    /// was expected. Whatever it leaves is handled a line at a time.
    #[inline]
    fn pass_plain_run<'a>(&mut self, mut input: &'a [u8], totals: &mut Replies) -> &'a [u8] {
        // An aggregate's last element ends a reply, which is the slow path's business.
        if self.elements > 0 {
            while let (2.., Some(shape)) = (self.elements, Shape::of(input))
                && let Some(rest) = shape.pass(input)
            {
                (input, self.elements) = (rest, self.elements - 1);
                self.note_element(shape.nil);
            }
            return input;
        }
        let expected = &self.expected[self.finished..];
        let mut passed = 0;
        while let (Some(&expect), Some(shape)) = (expected.get(passed), Shape::of(input))
            && expect.admits(input[0])
        {
            // Replies mostly repeat. Where the next one starts is then known without parsing this
            // one, so that the processor can check several at once.
            let before = passed;
            while expected.get(passed) == Some(&expect)
                && let Some(rest) = shape.pass(input)
            {
                (input, passed) = (rest, passed + 1);
            }
            if passed == before {
                break;
            }
            totals.misses += u64::from(shape.nil) * (passed - before) as u64;
        }
        self.finished += passed;
        totals.answered += passed as u64;
        input
    }

    fn pass_payload<'a>(
        &mut self,
        input: &'a [u8],
        totals: &mut Replies,
    ) -> Result<&'a [u8], Fault> {
        let (passed, rest) = input.split_at(self.payload.min(input.len()));
        self.payload -= passed.len();
        let ending = b"\n\r".iter().skip(self.payload);
        if passed.iter().rev().zip(ending).any(|(got, wanted)| got != wanted) {
            return Err(Fault::NotResp);
        }
        if self.payload == 0 {
            self.end_element(totals);
        }
        Ok(rest)
    }

    fn pass_line<'a>(&mut self, input: &'a [u8], totals: &mut Replies) -> Result<&'a [u8], Fault> {
        let Some(end) = input.iter().position(|&byte| byte == b'\n') else {
            self.line.extend_from_slice(input);
            return if self.line.len() > MAX_LINE { Err(Fault::NotResp) } else { Ok(&[]) };
        };
        let (line, rest) = input.split_at(end + 1);
        if self.line.is_empty() {
            self.read_line(line, totals)?;
        } else {
            let mut whole = std::mem::take(&mut self.line);
            whole.extend_from_slice(line);
            self.read_line(&whole, totals)?;
            whole.clear();
            self.line = whole;
        }
        Ok(rest)
    }

    fn read_line(&mut self, line: &[u8], totals: &mut Replies) -> Result<(), Fault> {
        let &[marker, ref text @ .., b'\r', b'\n'] = line else { return Err(Fault::NotResp) };
        let length = || str::from_utf8(text).ok().and_then(|text| text.parse::<u32>().ok());
        let length = || length().map(u64::from).ok_or(Fault::NotResp);
        let nil = matches!((marker, text), (b'$' | b'*', b"-1") | (b'_', b""));
        let (payload, children) = match marker {
            _ if nil => (0, 0),
            b'+' | b'-' | b':' | b',' | b'#' | b'(' => (0, 0),
            b'$' | b'=' | b'!' => (length()? + 2, 0),
            b'*' | b'~' | b'>' => (0, length()?),
            b'%' => (0, 2 * length()?),
            // Inside an aggregate, the element that an attribute describes is still to come.
            b'|' => (0, 2 * length()? + u64::from(self.elements > 0)),
            _ => return Err(Fault::NotResp),
        };
        // An aggregate is a miss until something turns up in it.
        let empty = nil || matches!(marker, b'*' | b'~' | b'%');
        if self.elements == 0 {
            self.verdict = self.judge(marker, text, empty, totals)?;
            self.elements = 1;
        }
        self.note_element(empty);
        self.elements = self.elements.saturating_add(children);
        self.payload = payload as usize;
        if payload == 0 {
            self.end_element(totals);
        }
        Ok(())
    }

    #[inline]
    fn note_element(&mut self, empty: bool) {
        if !empty && self.verdict == Verdict::Miss {
            self.verdict = Verdict::Hit;
        }
    }

    fn judge(
        &self,
        marker: u8,
        text: &[u8],
        empty: bool,
        totals: &mut Replies,
    ) -> Result<Verdict, Fault> {
        if matches!(marker, b'>' | b'|') {
            return Ok(Verdict::Aside);
        }
        let expect = *self.expected.get(self.finished).ok_or(Fault::Unasked)?;
        if !matches!(marker, b'-' | b'!') && expect.admits(marker) {
            return Ok(if empty { Verdict::Miss } else { Verdict::Hit });
        }
        totals.first_error.get_or_insert_with(|| {
            let text = String::from_utf8_lossy(&text[..text.len().min(200)]);
            match marker {
                b'-' => text.into_owned(),
                b'!' => "a bulk error".into(),
                _ => format!("expected a reply of type {expect:?}, got {}{text}", marker as char),
            }
        });
        Ok(Verdict::Error)
    }

    fn end_element(&mut self, totals: &mut Replies) {
        self.elements -= 1;
        if self.elements == 0 && self.verdict != Verdict::Aside {
            self.finished += 1;
            totals.answered += u64::from(self.verdict != Verdict::Error);
            totals.misses += u64::from(self.verdict == Verdict::Miss);
            totals.errors += u64::from(self.verdict == Verdict::Error);
        }
    }
}

/// An element whose first line fits in a word: that line, and the size of the whole.
#[derive(Clone, Copy)]
struct Shape {
    header: u64,
    mask: u64,
    size: usize,
    nil: bool,
}

impl Shape {
    #[inline]
    fn of(input: &[u8]) -> Option<Self> {
        const ONES: u64 = u64::MAX / 0xff;
        let word = first_word(input);
        let newlines = word ^ (ONES * u64::from(b'\n'));
        let line =
            (newlines.wrapping_sub(ONES) & !newlines & ONES << 7).trailing_zeros() as usize / 8 + 1;
        let bytes = word.to_le_bytes();
        let (size, nil) = match bytes.get(..line)? {
            [b'+' | b':', .., b'\r', _] => (line, false),
            b"$-1\r\n" | b"_\r\n" => (line, true),
            [b'$', digits @ .., b'\r', _] if !digits.is_empty() => {
                let push = |n, &digit: &u8| Some(n * 10 + (digit as char).to_digit(10)? as usize);
                (line + digits.iter().try_fold(0, push)? + 2, false)
            }
            _ => return None,
        };
        let mask = u64::MAX >> (64 - 8 * line);
        Some(Self { header: word & mask, mask, size, nil })
    }

    /// What follows, if `input` starts with a whole element of this shape.
    #[inline]
    fn pass(self, input: &[u8]) -> Option<&[u8]> {
        let (element, rest) = input.split_at_checked(self.size)?;
        (first_word(input) & self.mask == self.header && element.ends_with(b"\r\n")).then_some(rest)
    }
}

/// The first eight bytes, or all of them and then zeros.
#[inline]
fn first_word(input: &[u8]) -> u64 {
    match input.first_chunk() {
        Some(&bytes) => u64::from_le_bytes(bytes),
        None => input.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scan(expected: &[Expect], chunks: &[&[u8]]) -> Result<(Replies, usize), Fault> {
        let mut scanner = Scanner { expected: expected.to_vec(), ..Scanner::default() };
        let mut totals = Replies::default();
        chunks.iter().try_for_each(|chunk| scanner.feed(chunk, &mut totals))?;
        Ok((totals, scanner.outstanding()))
    }

    #[test]
    fn totals_do_not_depend_on_where_the_stream_is_cut() {
        use {Expect::*, Verdict::*};
        let large = format!("$100000\r\n{}\r\n", "\n".repeat(100_000));
        let samples = [
            ("+OK\r\n", Status, Hit),
            ("+a longer status\r\n", Any, Hit),
            (":1\r\n", Integer, Hit),
            (":-1234567890\r\n", Integer, Hit),
            ("$0\r\n\r\n", Bulk, Hit),
            ("$5\r\n+OK\r\n\r\n", Bulk, Hit),
            (&large, Bulk, Hit),
            ("=7\r\ntxt:abc\r\n", Bulk, Hit),
            ("$-1\r\n", Bulk, Miss),
            ("_\r\n", Bulk, Miss),
            ("*-1\r\n", Array, Miss),
            ("*0\r\n", Array, Miss),
            ("*3\r\n$-1\r\n_\r\n$-1\r\n", Array, Miss),
            ("*3\r\n$-1\r\n$1\r\na\r\n$-1\r\n", Array, Hit),
            ("*4\r\n$1\r\na\r\n$-1\r\n*2\r\n:1\r\n*0\r\n$1\r\nb\r\n", Array, Hit),
            ("%1\r\n+k\r\n~2\r\n,1.5\r\n|1\r\n+a\r\n#t\r\n(12\r\n", Array, Hit),
            (">2\r\n+invalidate\r\n_\r\n|1\r\n+a\r\n:1\r\n:7\r\n", Integer, Hit),
            ("-ERR no\r\n", Any, Error),
            ("!3\r\nERR\r\n", Any, Error),
            ("+OK\r\n", Bulk, Error),
            ("$-1\r\n", Status, Error),
        ];
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut replies = Vec::new();
            for _ in 0..rng.usize(1..12) {
                replies.extend([samples[rng.usize(..samples.len())]].repeat(rng.usize(1..4)));
            }
            let stream: String = replies.iter().map(|reply| reply.0).collect();
            let (mut rest, mut chunks) = (stream.as_bytes(), Vec::new());
            while !rest.is_empty() {
                let longest = [3, 40, 200_000][rng.usize(..3)].min(rest.len());
                chunks.push(rest.split_off(..rng.usize(1..=longest)).unwrap());
            }
            let expected: Vec<_> = replies.iter().map(|reply| reply.1).collect();
            let (totals, outstanding) = scan(&expected, &chunks).unwrap();
            let count = |verdict| replies.iter().filter(|reply| reply.2 == verdict).count() as u64;
            assert_eq!(
                (totals.answered, totals.misses, totals.errors, outstanding),
                (count(Hit) + count(Miss), count(Miss), count(Error), 0),
                "seed {seed}"
            );
        }
    }

    #[test]
    fn a_reply_counts_only_once_it_is_whole() {
        let (totals, outstanding) = scan(&[Expect::Bulk], &[b"$3\r\nabc\r"]).unwrap();
        assert_eq!((totals.answered, outstanding), (0, 1));
    }

    #[test]
    fn broken_streams_are_faults() {
        for stream in
            ["HTTP/1.1 400\r\n", "$3\r\nabcd\r\n", "+OK\n", "$x\r\n", "$\r\n", "*-2\r\n", "\n"]
        {
            assert_eq!(scan(&[Expect::Any], &[stream.as_bytes()]), Err(Fault::NotResp), "{stream}");
        }
        assert_eq!(scan(&[Expect::Any], &[&vec![b'+'; MAX_LINE + 1]]), Err(Fault::NotResp));
        assert_eq!(scan(&[Expect::Any], &[b"+OK\r\n+OK\r\n"]), Err(Fault::Unasked));
    }
}
