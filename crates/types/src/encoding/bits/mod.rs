//! A string read as an array of bits.
//!
//! ```text
//! byte  0                 1
//!      +-----------------+-----------------------+
//! bit  | 0 1 2 3 4 5 6 7 | 8 9 10 11 12 13 14 15 | ...
//!      +-----------------+-----------------------+
//!        ^ most significant
//! ```
//!
//! Bits past the end read as 0. The long loops are plain Rust, shaped so that the compiler can
//! vectorise them, and `vectorise` picks the instruction set at run time.

mod field;
mod selection;
#[cfg(test)]
mod tests;

pub use field::{Field, Overflow};
pub use selection::{Selection, select};

use minium_base::vectorise::vectorise;
use std::ops::Range;

#[inline]
pub fn get(bytes: &[u8], offset: usize) -> bool {
    bytes.get(offset / 8).is_some_and(|byte| byte & 0x80 >> (offset % 8) != 0)
}

/// Sets a bit that is inside `bytes`, and returns what it was.
#[inline]
pub fn replace(bytes: &mut [u8], offset: usize, bit: bool) -> bool {
    let old = get(bytes, offset);
    bytes[offset / 8] ^= u8::from(old != bit) << (7 - offset % 8);
    old
}

/// How many bytes a long loop takes between one round of prefetches and the next.
const PREFETCHED: usize = 512;

/// The processor's own prefetching stops at each page's end, and is slow to start again.
#[inline(always)]
fn prefetch_beyond(block: &[u8]) {
    const AHEAD: usize = 4096;
    for offset in (AHEAD..AHEAD + PREFETCHED).step_by(64) {
        minium_base::prefetch(block.as_ptr().wrapping_add(offset));
    }
}

/// Cuts a range into the bits before its whole bytes, those bytes, and the bits after them.
fn split(bits: Range<usize>) -> [Range<usize>; 3] {
    let start = bits.start.next_multiple_of(8).min(bits.end);
    let end = (bits.end & !7).max(start);
    [bits.start..start, start / 8..end / 8, end..bits.end]
}

/// How many of `bits`, which are inside `bytes`, are set.
pub fn count(bytes: &[u8], bits: Range<usize>) -> usize {
    let [before, whole, after] = split(bits);
    let (blocks, rest) = bytes[whole].as_chunks::<PREFETCHED>();
    let (words, rest) = rest.as_chunks();
    let in_whole_bytes = vectorise(
        #[inline(always)]
        || {
            let mut ones = 0;
            for block in blocks {
                prefetch_beyond(block);
                for word in block.as_chunks().0 {
                    ones += u64::from_ne_bytes(*word).count_ones() as usize;
                }
            }
            for word in words {
                ones += u64::from_ne_bytes(*word).count_ones() as usize;
            }
            ones + rest.iter().map(|byte| byte.count_ones() as usize).sum::<usize>()
        },
    );
    in_whole_bytes + before.chain(after).filter(|&offset| get(bytes, offset)).count()
}

/// The first of `bits`, which are inside `bytes`, that equals `bit`.
pub fn position(bytes: &[u8], bits: Range<usize>, bit: bool) -> Option<usize> {
    let [before, whole, after] = split(bits);
    let search = |mut bits: Range<usize>| bits.find(|&offset| get(bytes, offset) == bit);
    search(before)
        .or_else(|| {
            let byte = whole.start + first_other_than(&bytes[whole], if bit { 0 } else { !0 })?;
            search(byte * 8..byte * 8 + 8)
        })
        .or_else(|| search(after))
}

fn first_other_than(bytes: &[u8], filler: u8) -> Option<usize> {
    let skipped = vectorise(
        #[inline(always)]
        || {
            let mut skipped = 0;
            for block in bytes.as_chunks::<PREFETCHED>().0 {
                prefetch_beyond(block);
                if block.iter().fold(0, |others, byte| others | (byte ^ filler)) != 0 {
                    break;
                }
                skipped += PREFETCHED;
            }
            skipped
        },
    );
    let (words, _) = bytes[skipped..].as_chunks::<8>();
    let skipped = skipped + 8 * words.iter().take_while(|&&word| word == [filler; 8]).count();
    bytes[skipped..].iter().position(|&byte| byte != filler).map(|at| skipped + at)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    And,
    Or,
    Xor,
    /// Inverts the first source, and takes no other.
    Not,
}

/// Combines `sources` bit by bit. The result is as long as the longest.
pub fn combine(operation: Operation, sources: &[&[u8]]) -> Vec<u8> {
    match operation {
        Operation::And => {
            let shortest = sources.iter().map(|source| source.len()).min().unwrap_or(0);
            let longest = sources.iter().map(|source| source.len()).max().unwrap_or(0);
            let common = Vec::from_iter(sources.iter().map(|source| &source[..shortest]));
            fold(&common, longest, !0, |left, right| left & right)
        }
        Operation::Or => fold(sources, 0, 0, |left, right| left | right),
        Operation::Xor => fold(sources, 0, 0, |left, right| left ^ right),
        Operation::Not => fold(sources, 0, !0, |left, right| left ^ right),
    }
}

/// Applies each source to bytes that start as `initial`, and pads with zeros to `least_len`.
fn fold(sources: &[&[u8]], least_len: usize, initial: u8, apply: impl Fn(u8, u8) -> u8) -> Vec<u8> {
    /// The result is built a block at a time, which stays in the cache while every source passes.
    const BLOCK: usize = 8192;
    let len = sources.iter().map(|source| source.len()).max().unwrap_or(0);
    let mut result = Vec::with_capacity(len.max(least_len));
    let mut unfinished = sources.to_vec();
    while result.len() < len {
        let start = result.len();
        result.resize(len.min(start + BLOCK), initial);
        unfinished.retain(|source| source.len() > start);
        let block = &mut result[start..];
        vectorise(
            #[inline(always)]
            || {
                for source in &unfinished {
                    let pieces =
                        block.chunks_mut(PREFETCHED).zip(source[start..].chunks(PREFETCHED));
                    for (targets, bytes) in pieces {
                        prefetch_beyond(bytes);
                        for (target, &byte) in targets.iter_mut().zip(bytes) {
                            *target = apply(*target, byte);
                        }
                    }
                }
            },
        );
    }
    result.resize(len.max(least_len), 0);
    result
}
