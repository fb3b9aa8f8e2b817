//! Stream IDs as text.

use crate::engine::prelude::*;
use minium_base::{bytes, integer};
use minium_types::value::stream::Id;
use smallvec::SmallVec;

const INVALID: Error = Error::Fixed("ERR Invalid stream ID specified as stream command argument");
const LONGEST: usize = 127;

pub type Ids = SmallVec<[Id; 8]>;

#[inline]
pub fn reply(reply: &mut Reply, id: Id) {
    let (mut ms, mut seq) = (itoa::Buffer::new(), itoa::Buffer::new());
    let (ms, seq) = (ms.format(id.ms).as_bytes(), seq.format(id.seq).as_bytes());
    let len = (ms.len() + 1 + seq.len()) as u8;
    let header = [b'$', b'0' + len / 10, b'0' + len % 10, b'\r', b'\n'];
    if len < 10 {
        reply.raw(&[b'$', b'0' + len, b'\r', b'\n']);
    } else {
        reply.raw(&header);
    }
    bytes::append(&mut reply.bytes, [ms, b"-", seq, b"\r\n"]);
}

/// `ms-seq`, or `ms` for the first ID of that millisecond.
pub fn exact(word: &[u8]) -> Result<Id, Error> {
    parse(word, 0)
}

pub fn all_exact(words: &[&[u8]]) -> Result<Ids, Error> {
    words.iter().map(|word| exact(word)).collect()
}

/// Like `exact`, and also `-` and `+` for the least and greatest IDs.
pub fn position(word: &[u8]) -> Result<Id, Error> {
    bound(word, 0)
}

/// The first ID of an interval, which starts after the given one if that follows a `(`.
pub fn interval_start(word: &[u8]) -> Result<Id, Error> {
    match word.strip_prefix(b"(") {
        Some(word) => {
            parse(word, 0)?.next().ok_or(Error::Fixed("ERR invalid start ID for the interval"))
        }
        None => bound(word, 0),
    }
}

/// The last ID of an interval. `ms` alone takes in the whole of that millisecond.
pub fn interval_end(word: &[u8]) -> Result<Id, Error> {
    match word.strip_prefix(b"(") {
        Some(word) => parse(word, u64::MAX)?
            .previous()
            .ok_or(Error::Fixed("ERR invalid end ID for the interval")),
        None => bound(word, u64::MAX),
    }
}

/// The ID that XADD is asked to use.
#[derive(Clone, Copy, PartialEq)]
pub enum NewId {
    /// `*`
    Automatic,
    /// `ms-*`
    Within(u64),
    Exact(Id),
}

impl NewId {
    pub fn parse(word: &[u8]) -> Result<Self, Error> {
        match word.strip_suffix(b"-*") {
            Some(ms) if word.len() <= LONGEST && !ms.contains(&b'-') => {
                number(ms).map(Self::Within)
            }
            _ => exact(word).map(Self::Exact),
        }
    }
}

fn bound(word: &[u8], default_seq: u64) -> Result<Id, Error> {
    match word {
        b"-" => Ok(Id::ZERO),
        b"+" => Ok(Id::MAX),
        _ => parse(word, default_seq),
    }
}

fn parse(word: &[u8], default_seq: u64) -> Result<Id, Error> {
    match word.iter().position(|&byte| byte == b'-') {
        _ if word.len() > LONGEST => Err(INVALID),
        Some(dash) => Ok(Id { ms: number(&word[..dash])?, seq: number(&word[dash + 1..])? }),
        None => Ok(Id { ms: number(word)?, seq: default_seq }),
    }
}

/// Half of an ID.
#[inline]
fn number(text: &[u8]) -> Result<u64, Error> {
    integer::parse_unsigned(text).ok_or(INVALID)
}
