//! The options and the reply that SCAN, HSCAN, SSCAN and ZSCAN share.

use crate::engine::{Error, Word};
use minium_base::glob;
use minium_base::resp::Reply;

pub fn parse_cursor(word: &[u8]) -> Result<u64, Error> {
    str::from_utf8(word)
        .ok()
        .and_then(|text| text.parse().ok())
        .ok_or(Error::Fixed("ERR invalid cursor"))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Scanned {
    Keys,
    Hash,
    Members,
    SortedSet,
}

pub struct ScanOptions<'a> {
    pattern: Option<&'a [u8]>,
    pub count: usize,
    pub type_name: Option<&'a [u8]>,
    pub no_values: bool,
}

impl<'a> ScanOptions<'a> {
    /// Reads the words after the cursor.
    pub fn parse(mut words: &[&'a [u8]], scanned: Scanned) -> Result<Self, Error> {
        let mut options = Self { pattern: None, count: 10, type_name: None, no_values: false };
        loop {
            words = match words {
                [] => return Ok(options),
                [option, count, rest @ ..] if option.is("count") => {
                    options.count = usize::try_from(count.integer()?)
                        .ok()
                        .filter(|&n| n > 0)
                        .ok_or(Error::SYNTAX)?;
                    rest
                }
                [option, pattern, rest @ ..] if option.is("match") => {
                    options.pattern = Some(*pattern).filter(|pattern| *pattern != b"*");
                    rest
                }
                [option, name, rest @ ..] if option.is("type") && scanned == Scanned::Keys => {
                    options.type_name = Some(name);
                    rest
                }
                [option, rest @ ..] if option.is("novalues") => {
                    if scanned != Scanned::Hash {
                        return Err(Error::Fixed("ERR NOVALUES option can only be used in HSCAN"));
                    }
                    options.no_values = true;
                    rest
                }
                [option, rest @ ..] if option.is("noscores") && scanned == Scanned::SortedSet => {
                    options.no_values = true;
                    rest
                }
                _ => return Err(Error::SYNTAX),
            }
        }
    }

    pub fn admits_all(&self) -> bool {
        self.pattern.is_none()
    }

    pub fn admits(&self, name: &[u8]) -> bool {
        self.pattern.is_none_or(|pattern| glob::matches(pattern, name))
    }
}

/// Writes a page of a scan. `fill` writes its strings, and returns the next cursor and their number.
pub fn write_page(reply: &mut Reply, fill: impl FnOnce(&mut Reply) -> (u64, usize)) {
    let start = reply.mark();
    let (cursor, strings) = fill(reply);
    reply.insert_at(start, |reply| {
        reply.array(2);
        reply.bulk_integer(cursor);
        reply.array(strings);
    });
}
