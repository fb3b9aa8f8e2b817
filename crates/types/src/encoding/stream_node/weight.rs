//! A node's weight: the size of the listpack that would hold it in an RDB file.
//!
//! `stream-node-max-bytes` limits the weight, not the bytes in memory. Trimming with `~` removes
//! whole nodes, so it keeps the entries that Redis keeps only if nodes end in the same places.

use super::Id;
use minium_base::integer;

/// A listpack's header and end mark, and the zero after the node's field names.
const FRAME: usize = 7 + 2;

/// What a node weighs before its first entry, less its two counts.
pub fn of_header(words: &[&[u8]]) -> usize {
    FRAME + of_count(words.len() / 2) + words.iter().step_by(2).copied().map(of_word).sum::<usize>()
}

#[inline(always)]
pub fn of_entry(base: Id, id: Id, words: &[&[u8]], shares_names: bool) -> usize {
    let flags_and_id = of_count(0)
        + of_integer(id.ms.wrapping_sub(base.ms) as i64)
        + of_integer(id.seq.wrapping_sub(base.seq) as i64);
    let pairs = words.as_chunks::<2>().0;
    let values: usize = pairs.iter().map(|[_, value]| of_word(value)).sum();
    if shares_names {
        flags_and_id + values + of_count(pairs.len() + 3)
    } else {
        let names: usize = pairs.iter().map(|[name, _]| of_word(name)).sum();
        flags_and_id + of_count(pairs.len()) + names + values + of_count(words.len() + 4)
    }
}

#[inline(always)]
pub fn of_count(count: usize) -> usize {
    of_integer(count as i64)
}

#[inline(always)]
fn of_integer(number: i64) -> usize {
    match number {
        0..128 => 2,
        _ => match (number ^ (number >> 63)).leading_zeros() {
            52.. => 3,
            49.. => 4,
            41.. => 5,
            33.. => 6,
            _ => 10,
        },
    }
}

#[inline(always)]
fn of_word(word: &[u8]) -> usize {
    if let Some(number) = integer::parse(word) {
        return of_integer(number);
    }
    match word.len() {
        len @ ..64 => len + 2,
        len @ ..126 => len + 3,
        len @ ..4096 => len + 4,
        len @ ..16_378 => len + 7,
        len @ ..2_097_146 => len + 8,
        len @ ..268_435_450 => len + 9,
        len => len + 10,
    }
}
