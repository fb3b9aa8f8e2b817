//! The words that LMPOP, ZMPOP and their blocking forms share: `numkeys key... end [COUNT count]`.

use crate::engine::{Error, Word};
use std::ops::Range;

pub struct MultiPop<End> {
    /// The positions of the keys among the command's words.
    pub keys: Range<usize>,
    pub end: End,
    pub count: usize,
}

impl<End> MultiPop<End> {
    /// The number of keys is the word at `start`, and `ends` has the name of each end.
    pub fn parse(words: &[&[u8]], start: usize, ends: [(&str, End); 2]) -> Result<Self, Error> {
        let keys =
            words[start].at_least(1, Error::Fixed("ERR numkeys should be greater than 0"))?;
        let keys = start + 1..start + 1 + keys;
        let Some([end, options @ ..]) = words.get(keys.end..) else { return Err(Error::SYNTAX) };
        let (_, end) = ends.into_iter().find(|(name, _)| end.is(name)).ok_or(Error::SYNTAX)?;
        let (count, rest) = match options {
            [option, count, rest @ ..] if option.is("count") => {
                (count.at_least(1, Error::Fixed("ERR count should be greater than 0"))?, rest)
            }
            rest => (1, rest),
        };
        if rest.is_empty() { Ok(Self { keys, end, count }) } else { Err(Error::SYNTAX) }
    }
}
