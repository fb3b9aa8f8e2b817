//! Austin Appleby's MurmurHash2, of 32 bits. It has no secret key, since counters outlive the process.

pub const MULTIPLIER: u32 = 0x5bd1_e995;

#[inline]
pub fn hash(bytes: &[u8], seed: u32) -> u32 {
    let scramble = |word: u32| word.wrapping_mul(MULTIPLIER);
    let fold = |word: u32, shift: u32| word ^ word >> shift;
    let (words, tail) = bytes.as_chunks();
    let mut state = words.iter().fold(seed ^ bytes.len() as u32, |state, word| {
        scramble(state) ^ scramble(fold(scramble(u32::from_le_bytes(*word)), 24))
    });
    if !tail.is_empty() {
        state = scramble(state ^ tail.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte)));
    }
    fold(scramble(fold(state, 13)), 15)
}

/// The index of an item's cell in each row of a table.
#[inline]
pub fn cells_of(item: &[u8], width: u32, depth: u32) -> impl Iterator<Item = usize> {
    (0..depth).map(move |row| row as usize * width as usize + (hash(item, row) % width) as usize)
}
