//! Austin Appleby's MurmurHash64A, for values whose stored bytes depend on a hash.
//!
//! It has no secret key, so it must never choose a place in a hash table.

pub const MULTIPLIER: u64 = 0xc6a4_a793_5bd1_e995;

#[inline]
pub fn hash(bytes: &[u8], seed: u64) -> u64 {
    let scramble = |word: u64| word.wrapping_mul(MULTIPLIER);
    let fold = |word: u64| word ^ word >> 47;
    let (words, tail) = bytes.as_chunks();
    let mut state = words.iter().fold(seed ^ scramble(bytes.len() as u64), |state, word| {
        scramble(state ^ scramble(fold(scramble(u64::from_le_bytes(*word)))))
    });
    if !tail.is_empty() {
        let tail = match bytes.last_chunk() {
            Some(last) => u64::from_le_bytes(*last) >> (64 - 8 * tail.len()),
            None => tail.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)),
        };
        state = scramble(state ^ tail);
    }
    fold(scramble(fold(state)))
}
