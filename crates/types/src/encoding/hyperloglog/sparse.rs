//! Registers as runs of equal ranks, for a HyperLogLog that has seen few elements.
//!
//! ```text
//! 00nnnnnn            n + 1 empty registers, up to 64
//! 01nnnnnn nnnnnnnn   n + 1 empty registers, up to 16384
//! 1rrrrrnn            n + 1 registers, up to 4, of rank r + 1, up to 32
//! ```
//!
//! The same registers can be spelled in several ways. An edit splits and joins runs just where
//! Redis would, so that the same commands leave the same bytes.

use super::{Corrupt, HEADER, REGISTERS};
use arrayvec::ArrayVec;
use std::ops::Range;

const HIGHEST_RANK: u8 = 32;
const LONGEST_RANKED: usize = 4;
const LONGEST_SHORT_GAP: usize = 64;
/// How many steps `join` takes after an edit.
const JOIN_STEPS: usize = 5;

#[derive(Clone, Copy)]
struct Run {
    rank: u8,
    len: usize,
    /// The bytes that spell it.
    size: usize,
}

impl Run {
    #[inline(always)]
    fn at(bytes: &[u8], at: usize) -> Option<Self> {
        let first = *bytes.get(at)?;
        // The three kinds come in no order that a branch could predict.
        let (is_ranked, is_long) = (first >> 7, (first >> 6 == 1) as usize);
        let second = if at + 1 < bytes.len() { bytes[at + 1] as usize } else { 0 };
        let low_bits = (first & (0x3f - 0x3c * is_ranked)) as usize;
        Some(Self {
            rank: ((first >> 2 & 31) + 1) * is_ranked,
            len: (low_bits << (8 * is_long)) + second * is_long + 1,
            size: 1 + is_long,
        })
    }
}

fn ranked(rank: u8, len: usize) -> u8 {
    0x80 | (rank - 1) << 2 | (len - 1) as u8
}

fn spell(rank: u8, len: usize, bytes: &mut ArrayVec<u8, 5>) {
    match (rank, len) {
        (_, 0) => {}
        (1.., _) => bytes.push(ranked(rank, len)),
        (0, ..=LONGEST_SHORT_GAP) => bytes.push((len - 1) as u8),
        (0, _) => bytes.extend((0x4000 | (len - 1) as u16).to_be_bytes()),
    }
}

fn runs(body: &[u8]) -> impl Iterator<Item = Run> {
    let mut at = 0;
    std::iter::from_fn(move || Run::at(body, at).inspect(|run| at += run.size))
}

/// Visits each run's registers and rank.
pub fn walk(body: &[u8], mut visit: impl FnMut(Range<usize>, u8)) -> Result<(), Corrupt> {
    let mut covered = 0;
    for run in runs(body) {
        if covered + run.len > REGISTERS {
            return Err(Corrupt);
        }
        visit(covered..covered + run.len, run.rank);
        covered += run.len;
    }
    if covered == REGISTERS { Ok(()) } else { Err(Corrupt) }
}

/// No sound string has more runs than registers, so a longer one is cut short there.
pub fn describe(body: &[u8]) -> String {
    let words = runs(body).take(REGISTERS).map(|run| match run {
        Run { size: 2, len, .. } => format!("Z:{len}"),
        Run { rank: 0, len, .. } => format!("z:{len}"),
        Run { rank, len, .. } => format!("v:{rank},{len}"),
    });
    Vec::from_iter(words).join(" ")
}

struct Found {
    run: Run,
    at: usize,
    /// Where the run before it starts, or 0 if there is none.
    previous: usize,
    /// The index of its first register.
    first: usize,
}

/// A run at which the search for a later register may start.
#[derive(Clone, Copy, Default)]
pub struct Bookmark {
    at: usize,
    first: usize,
}

/// The run that holds register `index`.
fn find(body: &[u8], index: usize, mut from: Bookmark) -> Result<Found, Corrupt> {
    if Run::at(body, from.at).is_none_or(|run| index < from.first + run.len) {
        from = Bookmark::default();
    }
    let (mut at, mut previous, mut first) = (from.at, 0, from.first);
    while let Some(word) = Word::at(body, at).filter(|word| first + word.len <= index) {
        (previous, at, first) = (at + word.last_run, at + word.size, first + word.len);
    }
    loop {
        let run = Run::at(body, at).ok_or(Corrupt)?;
        if index < first + run.len {
            return Ok(Found { run, at, previous, first });
        }
        (previous, at, first) = (at, at + run.size, first + run.len);
    }
}

/// Gives `add` the rank and the length of each run that is not empty, and then the empty registers.
pub fn count_ranks(body: &[u8], mut add: impl FnMut(u8, usize)) -> Result<(), Corrupt> {
    let (mut at, mut covered, mut in_use) = (0, 0, 0);
    let mut add_ranked = |run: Run| {
        add(run.rank, run.len);
        in_use += run.len;
    };
    while let Some(mut word) = Word::at(body, at).filter(|_| covered <= REGISTERS) {
        while word.ranked != 0 {
            let byte = body[at + word.ranked.trailing_zeros() as usize / 8];
            add_ranked(Run { rank: (byte >> 2 & 31) + 1, len: usize::from(byte & 3) + 1, size: 1 });
            word.ranked &= word.ranked - 1;
        }
        (at, covered) = (at + word.size, covered + word.len);
    }
    for run in runs(&body[at..]).take(8) {
        covered += run.len;
        if run.rank > 0 {
            add_ranked(run);
        }
    }
    if covered != REGISTERS {
        return Err(Corrupt);
    }
    add(0, REGISTERS - in_use);
    Ok(())
}

/// The whole runs among eight bytes, all read at once.
struct Word {
    len: usize,
    /// One less than eight if the last byte begins a run of two.
    size: usize,
    last_run: usize,
    /// The lowest bit of each byte that is a run with a rank.
    ranked: u64,
}

impl Word {
    /// A run starts at `at`.
    #[inline(always)]
    fn at(body: &[u8], at: usize) -> Option<Self> {
        const EACH: u64 = u64::MAX / 0xff;
        const EVEN: u64 = u64::MAX / 0xffff;
        let word = u64::from_le_bytes(*body.get(at..)?.first_chunk()?);
        // A second byte may look like the start of a long gap, so in a row of such bytes only every
        // other one is. Adding to a row's first byte clears the row, which picks those that start even.
        let alike = word >> 6 & !(word >> 7) & EACH;
        let (rows, starts) = (alike * 0xff, alike & !(alike << 8));
        let even_rows = rows & !rows.wrapping_add(starts & EVEN);
        let firsts = alike & !(even_rows ^ EVEN);
        let seconds = firsts << 8;
        let singles = EACH & !firsts & !seconds;
        let ranked = singles & word >> 7;

        let sum = |pairs: u64| (pairs.wrapping_mul(EVEN) >> 48) as usize;
        let pairs = |bytes: u64| (bytes & (EVEN * 0xff)) + (bytes >> 8 & (EVEN * 0xff));
        let low = word & ((singles * 0x3f - ranked * 0x3c) | (seconds * 0xff));
        let high = word & ((seconds >> 8) * 0x3f);
        let size = 8 - (firsts >> 56) as usize;
        Some(Self {
            len: sum(pairs(low) + pairs(singles | seconds)) + (sum(pairs(high)) << 8),
            size,
            last_run: size - 1 - (seconds >> (8 * (size - 1)) & 1) as usize,
            ranked,
        })
    }
}

/// Raises a register of `string`, header included, and says whether it was lower. Gives `None` if
/// the string must turn dense first.
pub fn raise(
    string: &mut Vec<u8>,
    index: usize,
    rank: u8,
    limit: usize,
    from: &mut Bookmark,
) -> Result<Option<bool>, Corrupt> {
    if rank > HIGHEST_RANK {
        return Ok(None);
    }
    let Found { run, at, previous, first } = find(&string[HEADER..], index, *from)?;
    // The edit moves nothing before the end of the previous run.
    let before = Run::at(&string[HEADER..][..at], previous).map_or(0, |run| run.len);
    *from = Bookmark { at: previous, first: first - before };
    if run.rank >= rank {
        return Ok(Some(false));
    }
    let mut pieces = ArrayVec::new();
    spell(run.rank, index - first, &mut pieces);
    spell(rank, 1, &mut pieces);
    spell(run.rank, first + run.len - index - 1, &mut pieces);

    let (start, old_len) = (HEADER + at, string.len());
    let end = old_len.min(start + run.size);
    let new_len = old_len - (end - start) + pieces.len();
    if new_len > old_len.max(limit) {
        return Ok(None);
    }
    string.resize(new_len.max(old_len), 0);
    string.copy_within(end..old_len, start + pieces.len());
    string[start..][..pieces.len()].copy_from_slice(&pieces);
    string.truncate(new_len);
    join(string, HEADER + previous);
    Ok(Some(true))
}

/// Joins neighbouring runs of one rank, for a short way from `at`.
fn join(string: &mut Vec<u8>, mut at: usize) {
    for _ in 0..JOIN_STEPS {
        let Some(run) = Run::at(string, at) else { return };
        let joined_len = Run::at(string, at + run.size)
            .filter(|next| run.rank > 0 && next.rank == run.rank)
            .map(|next| run.len + next.len);
        if let Some(len @ ..=LONGEST_RANKED) = joined_len {
            string.remove(at);
            string[at] = ranked(run.rank, len);
        } else {
            at += run.size;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_is_the_sum_of_its_runs() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let bytes: [u8; 9] = std::array::from_fn(|_| match random.bool() {
                true => random.u8(0x40..0x80),
                false => random.u8(..),
            });
            let (mut size, mut len, mut last_run, mut ranked) = (0, 0, 0, 0);
            while let Some(run) = Run::at(&bytes, size).filter(|run| size + run.size <= 8) {
                ranked |= u64::from(run.rank > 0) << (8 * size);
                (last_run, size, len) = (size, size + run.size, len + run.len);
            }
            let word = Word::at(&bytes, 0).unwrap();
            let found = (word.size, word.len, word.last_run, word.ranked);
            assert_eq!(found, (size, len, last_run, ranked), "{bytes:x?}");
        }
    }
}
