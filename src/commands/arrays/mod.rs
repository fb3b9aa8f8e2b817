//! The array commands.

mod aggregate;
mod cursor;
mod grep;
mod posix_regex;
mod read;
mod write;

use crate::engine::prelude::*;
use minium_base::integer;
use minium_types::value::array::{Array, LAST_INDEX};
use std::ops::RangeInclusive;

pub const COMMANDS: &[&[Command]] =
    &[read::COMMANDS, write::COMMANDS, cursor::COMMANDS, aggregate::COMMANDS, grep::COMMANDS];

const READS: &[KeySpec] = &[KeySpec::at(1, "RO access")];
const UPDATES: &[KeySpec] = &[KeySpec::at(1, "RW update")];

const BAD_INDEX: Error = Error::Fixed("ERR invalid array index");

#[inline]
fn index(word: &[u8]) -> Result<u64, Error> {
    match integer::parse_unsigned(word) {
        Some(index @ ..=LAST_INDEX) => Ok(index),
        _ => Err(BAD_INDEX),
    }
}

fn limit(word: &[u8]) -> Result<usize, Error> {
    match word.integer()? {
        ..1 => Err(Error::Fixed("ERR LIMIT must be positive")),
        limit => Ok(limit as usize),
    }
}

/// The indexes from `start` to `end`, which are read backwards if `end` is the lesser.
#[derive(Clone, Copy)]
struct Span {
    start: u64,
    end: u64,
}

impl Span {
    fn parse(start: &[u8], end: &[u8]) -> Result<Self, Error> {
        Ok(Self { start: index(start)?, end: index(end)? })
    }

    fn indexes(self) -> RangeInclusive<u64> {
        self.start.min(self.end)..=self.start.max(self.end)
    }

    /// Visits values, with their indexes, for as long as `visit` returns true.
    #[inline(always)]
    fn visit_while<'a>(
        self,
        array: Option<&'a Array>,
        mut visit: impl FnMut(u64, &'a [u8]) -> bool,
    ) {
        let Some(array) = array else { return };
        let (mut slices, is_forwards) =
            (array.range_by_slice(self.indexes()), self.start <= self.end);
        // With one call of `visit` and no adapters, it is inlined, and its state stays in registers.
        while let Some((first, mut values)) = next_from(&mut slices, is_forwards) {
            while let Some((position, value)) = next_from(&mut values, is_forwards) {
                if !visit(first + u64::from(position), value) {
                    return;
                }
            }
        }
    }

    /// Writes a value or a null for each index.
    fn write_each(self, array: Option<&Array>, reply: &mut Reply) {
        let mut written = 0;
        self.visit_while(array, |index, value| {
            let before = index.abs_diff(self.start);
            (written..before).for_each(|_| reply.null());
            reply.bulk(value);
            written = before + 1;
            true
        });
        (written..=self.end.abs_diff(self.start)).for_each(|_| reply.null());
    }

    /// Writes an array of the first `limit` elements that pass `test`.
    #[inline]
    fn write_found(
        self,
        array: Option<&Array>,
        (limit, with_values): (usize, bool),
        reply: &mut Reply,
        mut test: impl FnMut(&[u8]) -> bool,
    ) {
        let (start, mut found) = (reply.mark(), 0);
        self.visit_while(array, |index, value| {
            if test(value) {
                found += 1;
                if with_values {
                    reply.array(2);
                }
                write_unsigned(index, reply);
                if with_values {
                    reply.bulk(value);
                }
            }
            found < limit
        });
        reply.insert_at(start, |reply| reply.array(found));
    }
}

#[inline(always)]
fn next_from<T>(items: &mut impl DoubleEndedIterator<Item = T>, is_front: bool) -> Option<T> {
    if is_front { items.next() } else { items.next_back() }
}

/// As in Redis, an integer reply may then be beyond 63 bits.
#[inline]
fn write_unsigned(number: u64, reply: &mut Reply) {
    reply.integer_text(itoa::Buffer::new().format(number).as_bytes());
}
