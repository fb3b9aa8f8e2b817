//! Search with AVX2. Each step of a bisection waits for the one before, so the last five steps are
//! replaced by comparing 32 integers at once.

use super::{HEADER, IntSet};
use std::arch::x86_64::*;

const LANES: usize = 8;
const WINDOW: usize = 4 * LANES;

/// For each width less one, the shuffle that takes the four integers at the end of 16 bytes to the
/// high bytes of four lanes. There, lanes wrap around exactly as the integers' low bytes do.
const SPREADS: [[u8; 16]; 4] = {
    const ZERO: u8 = 0x80;
    let mut spreads = [[ZERO; 16]; 4];
    let mut width = 1;
    while width <= 4 {
        let mut byte = 0;
        while byte < 4 * width {
            let target = 4 * (byte / width) + (4 - width) + byte % width;
            spreads[width - 1][target] = (16 - 4 * width + byte) as u8;
            byte += 1;
        }
        width += 1;
    }
    spreads
};

/// The index of the last integer with `offset` or less, unless vectors cannot serve.
#[inline]
pub fn last_at_most(set: &IntSet, offset: u64) -> Option<usize> {
    let can_serve = set.len() >= LANES && set.0.width() <= 4 && is_supported();
    // SAFETY: the processor has the features.
    can_serve.then(|| unsafe { search(set, offset) })
}

#[inline]
fn is_supported() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("popcnt")
}

#[target_feature(enable = "avx2,popcnt")]
fn search(set: &IntSet, offset: u64) -> usize {
    let (len, width, bytes) = (set.len(), set.0.width(), set.0.bytes());
    let spare_bits = 32 - 8 * width;
    let offset = offset.min(u64::from(u32::MAX >> spare_bits));
    // Flipping the top bit of both sides makes the signed comparison an unsigned one.
    let lanes_of = |number: u64| _mm256_set1_epi32((number << spare_bits) as i32 ^ i32::MIN);
    let (least, sought) = (lanes_of(set.0.least() as u64), lanes_of(offset));
    let spread = _mm256_broadcastsi128_si256(load_last(&SPREADS[width - 1]));
    let four_before = |index: usize| load_last(&bytes[..HEADER + index * width]);

    // A bit for each integer in the window that is greater. Groups overlap at the end of the set.
    let start = set.bisect(offset, WINDOW).min(len - LANES);
    let mut greater = 0u32;
    for group in 0..WINDOW / LANES {
        let first = (start + group * LANES).min(len - LANES);
        let packed = _mm256_set_m128i(four_before(first + LANES), four_before(first + LANES / 2));
        let offsets = _mm256_sub_epi32(_mm256_shuffle_epi8(packed, spread), least);
        let bits = _mm256_movemask_ps(_mm256_castsi256_ps(_mm256_cmpgt_epi32(offsets, sought)));
        greater |= (bits as u32) << (first - start);
    }
    len.min(start + WINDOW) - greater.count_ones() as usize - 1
}

#[inline(always)]
fn load_last(bytes: &[u8]) -> __m128i {
    let last: &[u8; 16] = bytes.last_chunk().expect("a header");
    // SAFETY: the load reads exactly these bytes, and needs no alignment.
    unsafe { _mm_loadu_si128(last.as_ptr().cast()) }
}
