//! A command's words, and the ways of reading them that several families share.

use super::{Error, Outcome};
use minium_base::config::Config;
use minium_base::hash::hash;
use minium_base::resp::{Mark, Reply};
use minium_base::{UnixMs, float, integer};
use minium_keyspace::Key;
use std::ops::{Deref, Range, RangeInclusive};

/// The words of a command, its name first. There are as many as its arity promises.
#[derive(Clone, Copy)]
pub struct Args<'a> {
    words: &'a [&'a [u8]],
    second_word_hash: u64,
}

impl<'a> Args<'a> {
    pub fn new(words: &'a [&'a [u8]]) -> Self {
        Self { words, second_word_hash: words.get(1).map_or(0, |word| hash(word)) }
    }

    /// For a caller that has already hashed the word after the name, to route the command.
    #[inline(always)]
    pub fn hashed(words: &'a [&'a [u8]], second_word_hash: u64) -> Self {
        Self { words, second_word_hash }
    }

    #[inline(always)]
    pub fn key(&self, position: usize) -> Key<'a> {
        let bytes = self.words[position];
        if position == 1 { Key { bytes, hash: self.second_word_hash } } else { Key::new(bytes) }
    }

    /// The words from `position` on.
    #[inline(always)]
    pub fn from(&self, position: usize) -> &'a [&'a [u8]] {
        &self.words[position..]
    }
}

impl<'a> Deref for Args<'a> {
    type Target = [&'a [u8]];

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        self.words
    }
}

/// Readings of one word, each failing with Redis's usual error for it.
pub trait Word {
    /// Whether this is `keyword`, in any letter case.
    fn is(&self, keyword: &str) -> bool;
    fn integer(&self) -> Result<i64, Error>;
    /// Fails with the error that names the bounds.
    fn integer_in(&self, bounds: RangeInclusive<i64>) -> Result<i64, Error>;
    /// Fails with `error`, whether the word is no integer or is below `least`.
    fn at_least(&self, least: usize, error: Error) -> Result<usize, Error>;
    fn float(&self) -> Result<f64, Error>;
}

impl Word for [u8] {
    #[inline(always)]
    fn is(&self, keyword: &str) -> bool {
        self.eq_ignore_ascii_case(keyword.as_bytes())
    }

    #[inline]
    fn integer(&self) -> Result<i64, Error> {
        // `ok_or` would drop an unused error, which takes a call.
        let Some(number) = integer::parse(self) else { return Err(Error::NOT_INTEGER) };
        Ok(number)
    }

    fn integer_in(&self, bounds: RangeInclusive<i64>) -> Result<i64, Error> {
        let (number, least, most) = (self.integer()?, bounds.start(), bounds.end());
        if bounds.contains(&number) {
            Ok(number)
        } else {
            Err(format!("ERR value is out of range, value must between {least} and {most}").into())
        }
    }

    fn at_least(&self, least: usize, error: Error) -> Result<usize, Error> {
        let number = integer::parse(self).and_then(|number| usize::try_from(number).ok());
        number.filter(|&number| number >= least).ok_or(error)
    }

    #[inline]
    fn float(&self) -> Result<f64, Error> {
        let Some(number) = float::parse(self) else { return Err(Error::NOT_FLOAT) };
        Ok(number)
    }
}

/// The deadline of a blocking command whose timeout is `seconds`; `None` for 0, which is for ever.
pub fn deadline_after_seconds(seconds: &[u8], now: UnixMs) -> Result<Option<UnixMs>, Error> {
    let seconds =
        float::parse(seconds).ok_or(Error::Fixed("ERR timeout is not a float or out of range"))?;
    // The cast saturates, and the sum then overflows.
    deadline_after_millis((seconds * 1000.0).ceil() as i64, now)
}

pub fn deadline_after_millis(millis: i64, now: UnixMs) -> Result<Option<UnixMs>, Error> {
    match millis {
        ..0 => Err(Error::Fixed("ERR timeout is negative")),
        0 => Ok(None),
        _ => now.checked_add(millis).map(Some).ok_or(Error::Fixed("ERR timeout is out of range")),
    }
}

/// The positions that an inclusive pair of indexes picks from `len` elements, as LRANGE and ZRANGE
/// read them: a negative one counts from the end. An empty result is `0..0`.
#[inline]
pub fn index_range(first: i64, last: i64, len: usize) -> Range<usize> {
    let from_start = |index: i64| if index < 0 { index + len as i64 } else { index };
    let (first, last) = (from_start(first).max(0), from_start(last).min(len as i64 - 1));
    if first > last { 0..0 } else { first as usize..last as usize + 1 }
}

/// The most picks with repetition that one command makes, and the longest reply that they make.
const MAX_REPEATED_PICKS: u64 = 1 << 24;
const LONGEST_REPEATED_REPLY: usize = 1 << 30;

/// Calls `pick` `count` times, for a reply whose size the data does not bound, such as that of
/// SRANDMEMBER with a negative count. It fails where a few bytes of request would exhaust memory.
pub fn repeat_picks(
    count: u64,
    config: &Config,
    reply: &mut Reply,
    mut pick: impl FnMut(&mut Reply),
) -> Outcome {
    let start: Mark = reply.mark();
    let output_limit = config.client_output_buffer_limit.normal;
    if output_limit.hard == 0 && count > MAX_REPEATED_PICKS {
        return Err(Error::OUT_OF_RANGE);
    }
    for _ in 0..count {
        pick(reply);
        match reply.len_since(start) {
            // The connection is about to be closed for this, so nobody will see the rest.
            len if len > output_limit.most_bytes() => break,
            len if len > LONGEST_REPEATED_REPLY => return Err(Error::OUT_OF_RANGE),
            _ => {}
        }
    }
    Ok(())
}
