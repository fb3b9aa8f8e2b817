//! Unpacking and packing dense registers with AVX2, 32 at a time. The compiler finds no good shuffle
//! for groups of three bytes.

use super::REGISTERS;
use std::arch::x86_64::*;

/// Does as `dense::merge` does, and says whether the processor could.
pub fn merge(packed: &[u8], ranks: &mut [u8; REGISTERS]) -> bool {
    // SAFETY: the processor has the feature.
    is_x86_feature_detected!("avx2").then(|| unsafe { merge_avx2(packed, ranks) }).is_some()
}

/// Does as `dense::pack` does, and says whether the processor could.
pub fn pack(ranks: &[u8; REGISTERS], packed: &mut [u8]) -> bool {
    // SAFETY: the processor has the feature.
    is_x86_feature_detected!("avx2").then(|| unsafe { pack_avx2(ranks, packed) }).is_some()
}

#[target_feature(enable = "avx2")]
fn merge_avx2(packed: &[u8], ranks: &mut [u8; REGISTERS]) {
    // Each three bytes get a lane of four. The upper half is loaded from four bytes early.
    let spread = _mm256_set_m128i(
        _mm_setr_epi8(4, 5, 6, -1, 7, 8, 9, -1, 10, 11, 12, -1, 13, 14, 15, -1),
        _mm_setr_epi8(0, 1, 2, -1, 3, 4, 5, -1, 6, 7, 8, -1, 9, 10, 11, -1),
    );
    let field =
        |shifted, byte: i32| _mm256_and_si256(shifted, _mm256_set1_epi32(0x3f << (8 * byte)));
    for (ranks, bytes) in ranks.as_chunks_mut::<32>().0.iter_mut().zip(packed.as_chunks::<24>().0) {
        // SAFETY: these are the first 16 and the last 16 of the 24 bytes.
        let loaded =
            unsafe { _mm256_loadu2_m128i(bytes[8..].as_ptr().cast(), bytes.as_ptr().cast()) };
        let lanes = _mm256_shuffle_epi8(loaded, spread);
        let unpacked = _mm256_or_si256(
            _mm256_or_si256(field(lanes, 0), field(_mm256_slli_epi32::<2>(lanes), 1)),
            _mm256_or_si256(
                field(_mm256_slli_epi32::<4>(lanes), 2),
                field(_mm256_slli_epi32::<6>(lanes), 3),
            ),
        );
        let ranks = ranks.as_mut_ptr().cast();
        // SAFETY: there are 32 ranks.
        unsafe { _mm256_storeu_si256(ranks, _mm256_max_epu8(_mm256_loadu_si256(ranks), unpacked)) };
    }
}

#[target_feature(enable = "avx2")]
fn pack_avx2(ranks: &[u8; REGISTERS], packed: &mut [u8]) {
    let squeeze = _mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, -1, -1, -1, -1);
    let (squeeze, join) =
        (_mm256_broadcastsi128_si256(squeeze), _mm256_setr_epi32(0, 1, 2, 4, 5, 6, 3, 7));
    for (ranks, bytes) in ranks.as_chunks::<32>().0.iter().zip(packed.as_chunks_mut::<24>().0) {
        // SAFETY: there are 32 ranks.
        let ranks = unsafe { _mm256_loadu_si256(ranks.as_ptr().cast()) };
        let pairs = _mm256_maddubs_epi16(ranks, _mm256_set1_epi16(1 << 6 << 8 | 1));
        let lanes = _mm256_madd_epi16(pairs, _mm256_set1_epi32(1 << 12 << 16 | 1));
        let joined = _mm256_permutevar8x32_epi32(_mm256_shuffle_epi8(lanes, squeeze), join);
        // SAFETY: these write the first 16 and the last 8 of the 24 bytes.
        unsafe {
            _mm_storeu_si128(bytes.as_mut_ptr().cast(), _mm256_castsi256_si128(joined));
            _mm_storel_epi64(
                bytes[16..].as_mut_ptr().cast(),
                _mm256_extracti128_si256::<1>(joined),
            );
        }
    }
}
