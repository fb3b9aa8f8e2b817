//! Writes replies in RESP2 or RESP3, so that a handler states each reply once.

use super::late_reply::{LateReply, LateWriter};
use crate::bulk::Bulk;
use crate::{bytes, float, integer};
use std::ops::Range;

#[derive(Default)]
pub struct Reply {
    pub bytes: Vec<u8>,
    pub resp3: bool,
    /// Set only by a reader that knows of `loans`, for commands that never move what they wrote.
    pub may_lend: bool,
    /// Likewise, by one that listens to each `LateReply`. It counts only with `may_lend`.
    pub may_defer: bool,
    pub loans: Vec<Loan>,
    /// Some of it has been charged to its connections, and may have been dropped for their limits.
    pub is_charged: bool,
}

/// What takes the place of one byte of a reply.
#[derive(Clone)]
pub struct Loan {
    pub at: usize,
    pub lent: Lent,
}

#[derive(Clone)]
pub enum Lent {
    Bulk(Bulk),
    Late(LateReply),
}

impl Loan {
    /// What it adds to the reply's length. A late reply tells its own length, once it ends.
    pub fn extra_len(&self) -> usize {
        match &self.lent {
            Lent::Bulk(bulk) => bulk.framed().len() - 1,
            Lent::Late(_) => 0,
        }
    }
}

/// Where a header is still to go, for an aggregate whose length is not known in advance.
#[derive(Clone, Copy)]
pub struct Mark(usize);

impl Reply {
    pub fn new(resp3: bool) -> Self {
        Self { resp3, ..Self::default() }
    }

    /// Bytes that are already RESP.
    #[inline(always)]
    pub fn raw(&mut self, resp: &[u8]) {
        bytes::append(&mut self.bytes, [resp]);
    }

    #[inline(always)]
    pub fn ok(&mut self) {
        self.raw(b"+OK\r\n");
    }

    /// `text` has no line breaks.
    #[inline]
    pub fn simple(&mut self, text: &str) {
        bytes::append(&mut self.bytes, [b"+", text.as_bytes(), b"\r\n"]);
    }

    /// `text` starts with its code, such as `ERR`. Line breaks in it become spaces.
    pub fn error(&mut self, text: &[u8]) {
        self.bytes.push(b'-');
        self.bytes.extend(
            text.iter().map(|&byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { byte }),
        );
        self.raw(b"\r\n");
    }

    #[inline(always)]
    fn header(&mut self, kind: u8, number: usize) {
        match number {
            0..10 => self.raw(&[kind, b'0' + number as u8, b'\r', b'\n']),
            10..100 => {
                self.raw(&[kind, b'0' + number as u8 / 10, b'0' + number as u8 % 10, b'\r', b'\n'])
            }
            _ => self.long_header(kind, number as i64),
        }
    }

    #[inline(never)]
    fn long_header(&mut self, kind: u8, number: i64) {
        bytes::append(
            &mut self.bytes,
            [&[kind], itoa::Buffer::new().format(number).as_bytes(), b"\r\n"],
        );
    }

    #[inline]
    pub fn integer(&mut self, number: i64) {
        match usize::try_from(number) {
            Ok(number) => self.header(b':', number),
            Err(_) => self.long_header(b':', number),
        }
    }

    /// Like `integer`, for a number that is already formatted.
    #[inline]
    pub fn integer_text(&mut self, digits: &[u8]) {
        bytes::append(&mut self.bytes, [b":", digits, b"\r\n"]);
    }

    /// An integer reply, from a length or a count.
    #[inline]
    pub fn count(&mut self, count: usize) {
        self.header(b':', count);
    }

    /// An integer reply of 1 or 0, in both protocols.
    #[inline]
    pub fn flag(&mut self, flag: bool) {
        self.header(b':', usize::from(flag));
    }

    /// A RESP3 boolean, which is 1 or 0 in RESP2.
    pub fn boolean(&mut self, flag: bool) {
        match (self.resp3, flag) {
            (true, true) => self.raw(b"#t\r\n"),
            (true, false) => self.raw(b"#f\r\n"),
            (false, _) => self.flag(flag),
        }
    }

    #[inline(always)]
    pub fn bulk(&mut self, string: &[u8]) {
        /// By the string's length. The last byte of each is the header's own length.
        static HEADERS: [[u8; 8]; 100] = {
            let (mut headers, mut len) = ([[0; 8]; _], 0);
            while len < 100 {
                headers[len as usize] = match len {
                    ..10 => [b'$', b'0' + len, b'\r', b'\n', 0, 0, 0, 4],
                    _ => [b'$', b'0' + len / 10, b'0' + len % 10, b'\r', b'\n', 0, 0, 5],
                };
                len += 1;
            }
            headers
        };
        match HEADERS.get(string.len()) {
            Some(&header) => {
                bytes::append_line(&mut self.bytes, (header, header[7].into()), string)
            }
            None => self.long_bulk(string),
        }
    }

    #[inline(never)]
    fn long_bulk(&mut self, string: &[u8]) {
        self.long_header(b'$', string.len() as i64);
        // A large value starts on a page, and so may land a few bytes past one. AMD's `rep movsb`
        // crawls at that distance, and libc does not use it for pieces this short.
        const PIECE: usize = 2048;
        if string.len() > 8 * PIECE {
            self.bytes.reserve(string.len() + 2);
            string.chunks(PIECE).for_each(|piece| self.bytes.extend_from_slice(piece));
            return self.bytes.extend_from_slice(b"\r\n");
        }
        bytes::append(&mut self.bytes, [string, b"\r\n"]);
    }

    /// Like `bulk`, with no copy if the reply's reader allows it.
    #[inline(never)]
    pub fn lend(&mut self, bulk: &Bulk) {
        if self.may_lend {
            self.add_loan(Lent::Bulk(bulk.clone()));
        } else {
            self.bulk(bulk);
        }
    }

    /// Leaves the rest of this command's reply to be written later, if the reply's reader allows it.
    pub fn defer(&mut self) -> Option<LateWriter> {
        (self.may_lend && self.may_defer).then(|| {
            let late = LateReply::default();
            let writer = late.writer();
            self.add_loan(Lent::Late(late));
            writer
        })
    }

    fn add_loan(&mut self, lent: Lent) {
        self.loans.push(Loan { at: self.bytes.len(), lent });
        self.bytes.push(b'$');
    }

    /// What has been deferred since `mark`.
    #[inline]
    pub fn deferred_since(&self, mark: Mark) -> Option<&LateReply> {
        match self.loans.last()? {
            Loan { at, lent: Lent::Late(late) } if *at >= mark.0 => Some(late),
            _ => None,
        }
    }

    /// The loans that lie in a range of `bytes`.
    pub fn loans_in(&self, range: &Range<usize>) -> &[Loan] {
        let before = |end| self.loans.partition_point(|loan| loan.at < end);
        &self.loans[before(range.start)..before(range.end)]
    }

    /// Appends a range of another's `bytes`, with its loans.
    pub fn append(&mut self, other: &Self, range: Range<usize>) {
        let moved =
            |loan: &Loan| Loan { at: self.bytes.len() + loan.at - range.start, ..loan.clone() };
        self.loans.extend(other.loans_in(&range).iter().map(moved));
        self.bytes.extend_from_slice(&other.bytes[range]);
    }

    pub fn text(&mut self, text: &str) {
        self.bulk(text.as_bytes());
    }

    /// An integer, sent as a bulk string.
    pub fn bulk_integer(&mut self, number: impl itoa::Integer) {
        self.bulk(itoa::Buffer::new().format(number).as_bytes());
    }

    /// Like `bulk_integer`, and quicker for the many numbers of a long reply.
    #[inline(always)]
    pub fn bulk_i64(&mut self, number: i64) {
        if !integer::SHORT.contains(&number) {
            return self.bulk_integer(number);
        }
        let (digits, len) = integer::short_digits(number as u64);
        let (header, start) = ([b'$', b'0' + len as u8, b'\r', b'\n'], self.bytes.len());
        bytes::append(&mut self.bytes, [&header, &digits.to_le_bytes(), b"\r\n"]);
        self.bytes[start + 4 + len..][..2].copy_from_slice(b"\r\n");
        self.bytes.truncate(start + 6 + len);
    }

    #[inline(always)]
    pub fn bulk_or_null(&mut self, string: Option<&[u8]>) {
        match string {
            Some(string) => self.bulk(string),
            None => self.null(),
        }
    }

    /// Plain text meant for people, such as INFO's.
    pub fn verbatim(&mut self, text: &[u8]) {
        if self.resp3 {
            self.header(b'=', text.len() + 4);
            bytes::append(&mut self.bytes, [b"txt:", text, b"\r\n"]);
        } else {
            self.bulk(text);
        }
    }

    /// A RESP3 double, which is a bulk string in RESP2.
    pub fn double(&mut self, number: f64) {
        let whole = number as i64;
        if !self.resp3 && whole > 0 && whole < integer::SHORT.end && whole as f64 == number {
            return self.bulk_i64(whole);
        }
        self.double_text(&float::format(number));
    }

    /// Like `double`, for a number that is already formatted.
    pub fn double_text(&mut self, text: &[u8]) {
        if self.resp3 {
            bytes::append(&mut self.bytes, [b",", text, b"\r\n"])
        } else {
            self.bulk(text)
        }
    }

    /// The null that stands for a missing string.
    #[inline]
    pub fn null(&mut self) {
        if self.resp3 { self.raw(b"_\r\n") } else { self.raw(b"$-1\r\n") }
    }

    pub fn null_array(&mut self) {
        if self.resp3 { self.raw(b"_\r\n") } else { self.raw(b"*-1\r\n") }
    }

    #[inline]
    pub fn array(&mut self, len: usize) {
        self.header(b'*', len);
    }

    pub fn set(&mut self, len: usize) {
        self.header(if self.resp3 { b'~' } else { b'*' }, len);
    }

    /// A RESP3 push, which is an array in RESP2.
    pub fn push(&mut self, len: usize) {
        self.header(if self.resp3 { b'>' } else { b'*' }, len);
    }

    /// A RESP3 map, which is a flat array in RESP2.
    pub fn map(&mut self, pairs: usize) {
        if self.resp3 { self.header(b'%', pairs) } else { self.header(b'*', pairs * 2) }
    }

    /// An array of bulk strings.
    pub fn bulks<T: AsRef<[u8]>>(&mut self, strings: &[T]) {
        self.array(strings.len());
        strings.iter().for_each(|string| self.bulk(string.as_ref()));
    }

    #[inline]
    pub fn mark(&self) -> Mark {
        Mark(self.bytes.len())
    }

    /// How many bytes have been written since `mark`.
    pub fn len_since(&self, mark: Mark) -> usize {
        self.bytes.len() - mark.0
    }

    /// Discards what has been written since `mark`.
    pub fn rewind(&mut self, mark: Mark) {
        self.truncate(mark.0);
    }

    pub fn truncate(&mut self, len: usize) {
        self.bytes.truncate(len);
        while self.loans.pop_if(|loan| loan.at >= len).is_some() {}
    }

    /// Puts what `write` writes at `mark`, before what was written since. Later marks go stale.
    pub fn insert_at(&mut self, mark: Mark, write: impl FnOnce(&mut Self)) {
        let end = self.bytes.len();
        write(self);
        let inserted = self.bytes.len() - end;
        self.bytes[mark.0..].rotate_right(inserted);
    }
}
