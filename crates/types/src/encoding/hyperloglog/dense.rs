//! Registers of six bits each, four to every three bytes, from the least significant bit up.
//!
//! ```text
//! +----------+----------+----------+
//! | bbaaaaaa | ccccbbbb | ddddddcc | ...
//! +----------+----------+----------+
//! ```

use super::REGISTERS;

pub const BYTES: usize = REGISTERS / 4 * 3;
const MASK: u8 = 0x3f;

/// Raises a register to `rank`, and says whether it was lower.
#[inline(always)]
pub fn raise(packed: &mut [u8], index: usize, rank: u8) -> bool {
    // The last register has no byte after it, so its pair starts one byte early.
    let at = (index * 6 / 8).min(BYTES - 2);
    let (bytes, shift) = (&mut packed[at..at + 2], index * 6 - at * 8);
    let pair = u16::from_le_bytes([bytes[0], bytes[1]]);
    let old = (pair >> shift) as u8 & MASK;
    if old < rank {
        bytes.copy_from_slice(&(pair ^ u16::from(old ^ rank) << shift).to_le_bytes());
    }
    old < rank
}

/// Raises each of `ranks` to its register in `packed`.
pub fn merge(packed: &[u8], ranks: &mut [u8; REGISTERS]) {
    #[cfg(target_arch = "x86_64")]
    if super::simd::merge(packed, ranks) {
        return;
    }
    merge_portably(packed, ranks);
}

pub(super) fn merge_portably(packed: &[u8], ranks: &mut [u8; REGISTERS]) {
    for (ranks, &[x, y, z]) in ranks.as_chunks_mut().0.iter_mut().zip(packed.as_chunks().0) {
        let [a, b, c, d] = *ranks;
        *ranks = [
            a.max(x & MASK),
            b.max((x >> 6 | y << 2) & MASK),
            c.max((y >> 4 | z << 4) & MASK),
            d.max(z >> 2),
        ];
    }
}

pub fn pack(ranks: &[u8; REGISTERS], packed: &mut [u8]) {
    #[cfg(target_arch = "x86_64")]
    if super::simd::pack(ranks, packed) {
        return;
    }
    pack_portably(ranks, packed);
}

pub(super) fn pack_portably(ranks: &[u8; REGISTERS], packed: &mut [u8]) {
    for (bytes, &[a, b, c, d]) in packed.as_chunks_mut().0.iter_mut().zip(ranks.as_chunks().0) {
        *bytes = [a | b << 6, b >> 2 | c << 4, c >> 4 | d << 2];
    }
}
