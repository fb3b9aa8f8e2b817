//! The sums behind distances, with the widest instructions that the processor turns out to have.
//!
//! Every version of a sum gives the same result to the last bit, since a graph must not depend on
//! the machine that built it. Both operands have the same length.

use minium_base::vectorise::vectorise;

pub type ByteProduct = fn(&[u8], &[u8]) -> i32;

/// The versions of the dot product of signed bytes that this processor runs, best first.
pub fn byte_products() -> impl Iterator<Item = ByteProduct> {
    #[cfg(target_arch = "x86_64")]
    let wide = x86::byte_products();
    #[cfg(not(target_arch = "x86_64"))]
    let wide = std::iter::empty();
    wide.chain([plain_byte_product as ByteProduct])
}

#[inline]
fn plain_byte_product(a: &[u8], b: &[u8]) -> i32 {
    let products =
        a.iter().zip(b).map(|(&a, &b)| i32::from(a as i8).wrapping_mul((b as i8).into()));
    products.fold(0, i32::wrapping_add)
}

/// Of little-endian floats. The order of the additions is fixed, and none is fused with its product.
pub fn float_product(a: &[u8], b: &[u8]) -> f32 {
    const LANES: usize = 32;
    vectorise(
        #[inline(always)]
        || {
            let product =
                |a: &[u8; 4], b: &[u8; 4]| f32::from_le_bytes(*a) * f32::from_le_bytes(*b);
            let (a, a_rest) = a.as_chunks().0.as_chunks::<LANES>();
            let (b, b_rest) = b.as_chunks().0.as_chunks::<LANES>();
            let mut sums = [0.0; LANES];
            for (a, b) in a.iter().zip(b) {
                for lane in 0..LANES {
                    sums[lane] += product(&a[lane], &b[lane]);
                }
            }
            let quarters: [f32; 8] = std::array::from_fn(|lane| {
                (sums[lane] + sums[lane + 16]) + (sums[lane + 8] + sums[lane + 24])
            });
            let rest = a_rest.iter().zip(b_rest).map(|(a, b)| product(a, b));
            quarters.into_iter().chain(rest).fold(0.0, |sum, term| sum + term)
        },
    )
}

/// Of whole 64-bit words.
pub fn differing_bits(a: &[u8], b: &[u8]) -> u32 {
    vectorise(
        #[inline(always)]
        || {
            let mut count = 0u64;
            for (a, b) in a.as_chunks().0.iter().zip(b.as_chunks().0) {
                let differing = u64::from_le_bytes(*a) ^ u64::from_le_bytes(*b);
                count = count.wrapping_add(differing.count_ones().into());
            }
            count as u32
        },
    )
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use super::{ByteProduct, plain_byte_product};
    use std::arch::x86_64::*;

    pub fn byte_products() -> impl Iterator<Item = ByteProduct> {
        let has_vnni =
            is_x86_feature_detected!("avx512vnni") && is_x86_feature_detected!("avx512bw");
        // SAFETY: it is handed out only if the processor has the features.
        let vnni: ByteProduct = |a, b| unsafe { with_vnni(a, b) };
        // SAFETY: likewise.
        let avx2: ByteProduct = |a, b| unsafe { with_avx2(a, b) };
        has_vnni.then_some(vnni).into_iter().chain(is_x86_feature_detected!("avx2").then_some(avx2))
    }

    /// The instruction takes one operand as unsigned, so 128 is added to it, and 128 times the sum
    /// of the other is then taken off.
    #[target_feature(enable = "avx512vnni,avx512bw")]
    fn with_vnni(a: &[u8], b: &[u8]) -> i32 {
        let bias = _mm512_set1_epi8(i8::MIN);
        let (mut sums, mut excess) = (_mm512_setzero_si512(), _mm512_setzero_si512());
        let mut add = |a, b| {
            sums = _mm512_dpbusd_epi32(sums, _mm512_xor_si512(a, bias), b);
            excess = _mm512_dpbusd_epi32(excess, bias, b);
        };
        // SAFETY: it reads the array's 64 bytes.
        let load = |bytes: &[u8; 64]| unsafe { _mm512_loadu_si512(bytes.as_ptr().cast()) };
        // SAFETY: the mask covers only the slice's bytes, and no others are read.
        let load_rest = |bytes: &[u8]| unsafe {
            _mm512_maskz_loadu_epi8((1 << bytes.len()) - 1, bytes.as_ptr().cast())
        };
        let ((a, a_rest), (b, b_rest)) = (a.as_chunks(), b.as_chunks());
        for (a, b) in a.iter().zip(b) {
            add(load(a), load(b));
        }
        if !a_rest.is_empty() {
            add(load_rest(a_rest), load_rest(b_rest));
        }
        _mm512_reduce_add_epi32(_mm512_sub_epi32(sums, excess))
    }

    #[target_feature(enable = "avx2")]
    fn with_avx2(a: &[u8], b: &[u8]) -> i32 {
        // SAFETY: it reads the array's 16 bytes.
        let load = |bytes: &[u8; 16]| unsafe { _mm_loadu_si128(bytes.as_ptr().cast()) };
        let ((a, a_rest), (b, b_rest)) = (a.as_chunks(), b.as_chunks());
        let mut sums = _mm256_setzero_si256();
        for (a, b) in a.iter().zip(b) {
            let (a, b) = (_mm256_cvtepi8_epi16(load(a)), _mm256_cvtepi8_epi16(load(b)));
            sums = _mm256_add_epi32(sums, _mm256_madd_epi16(a, b));
        }
        let four = _mm_add_epi32(_mm256_castsi256_si128(sums), _mm256_extracti128_si256::<1>(sums));
        let two = _mm_add_epi32(four, _mm_unpackhi_epi64(four, four));
        let one = _mm_add_epi32(two, _mm_shuffle_epi32::<1>(two));
        _mm_cvtsi128_si32(one).wrapping_add(plain_byte_product(a_rest, b_rest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::iter::repeat_with;

    #[test]
    fn every_version_of_the_byte_product_is_exact_at_every_length() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut bytes = |len| Vec::from_iter(repeat_with(|| random.u8(..)).take(len));
        let extremes = [(0x80, 0x80), (0x7f, 0x80), (0x80, 0x7f), (0x7f, 0x7f)];
        let longest = extremes.map(|(a, b)| (vec![a; 1 << 16], vec![b; 1 << 16]));
        for (a, b) in (0..200).map(|len| (bytes(len), bytes(len))).chain(longest) {
            let sum = a.iter().zip(&b).map(|(&a, &b)| i64::from(a as i8) * i64::from(b as i8));
            let sum = sum.sum::<i64>();
            byte_products().for_each(|product| assert_eq!(i64::from(product(&a, &b)), sum));
        }
    }

    #[test]
    fn the_float_product_counts_every_component_once() {
        for len in 0..100u16 {
            let floats =
                |step| Vec::from_iter((0..len).flat_map(|n| f32::from(n * step).to_le_bytes()));
            let sum: u32 = (0..u32::from(len)).map(|n| 3 * n * n).sum();
            assert_eq!(float_product(&floats(1), &floats(3)), sum as f32);
        }
    }
}
