//! Reads many short decimals at once, where all are whole numbers of 128ths, as most readings are.
//! Each is one word that goes through the same steps, so that the processor takes several at a time.

use crate::vectorise::vectorise;

/// A number counts units of two to the minus this.
pub const FRACTION_BITS: u32 = 7;
pub const MAX_COUNT: usize = 64;

const EACH: u64 = u64::MAX / 0xff;
/// Modulo 2^32. Multiplying by it divides a multiple of 5^7, and makes any other number large.
const INVERSE: u32 = 0xCCCC_CCCDu32.wrapping_pow(FRACTION_BITS);

/// Reads texts that lie back to back in `bytes`. Fails if any is longer than eight bytes, is minus zero,
/// or is not what `ShortDecimal` reads as such a number.
pub fn parse_all<'a>(
    bytes: &[u8],
    lengths: &[u8],
    numbers: &'a mut [i64; MAX_COUNT],
) -> Option<&'a [i64]> {
    let (numbers, mut start) = (&mut numbers[..lengths.len()], 0);
    for (word, &len) in numbers.iter_mut().zip(lengths) {
        *word = match bytes.get(start..start + 8) {
            Some(eight) => i64::from_le_bytes(eight.try_into().expect("eight bytes")),
            None => bytes[start..].iter().rfold(0, |word, &byte| word << 8 | i64::from(byte)),
        };
        start += usize::from(len);
    }
    let faults = vectorise(
        #[inline(always)]
        || {
            let mut faults = 0;
            for (number, &len) in numbers.iter_mut().zip(lengths) {
                let fault;
                (*number, fault) = parse(*number as u64, len.into());
                faults |= fault;
            }
            faults
        },
    );
    (faults == 0).then_some(numbers)
}

/// The number in the first `len` bytes of `word`, and some bits if there is none.
#[inline(always)]
fn parse(word: u64, len: u64) -> (i64, u64) {
    let mut fault = len.wrapping_sub(1) & !7;
    let sign = u64::from(word & 0xff == u64::from(b'-'));
    // The last digit goes to the top, with zeros before the first.
    let unused_bits = (8 + sign).wrapping_sub(len).wrapping_mul(8) & 63;
    let digits = ((word >> (8 * sign)) ^ (EACH * 0x30)) << unused_bits;
    let point = (digits.wrapping_add(EACH * 0x76) | digits) >> 7 & EACH;
    let (before, point_byte) = (point.wrapping_sub(1), (point << 8).wrapping_sub(point));
    fault |= u64::from(len == sign) | point & (before | 1 << unused_bits);
    fault |= (digits ^ (EACH * u64::from(b'.' ^ b'0'))) & point_byte;

    // Seven places are made of the fraction, which are exact in 128ths if 5^7 divides them.
    let bits_before = (before & (EACH * 8)).wrapping_mul(EACH) >> 56;
    let whole = value_of((digits & before) << (64u64.wrapping_sub(bits_before) & 63));
    let places = value_of((digits & !before & !point_byte) >> (bits_before & 63));
    let fraction = u64::from((places as u32).wrapping_mul(INVERSE));
    let units = whole << FRACTION_BITS | fraction;
    fault |= fraction >> FRACTION_BITS | sign & u64::from(units == 0);
    ((units ^ sign.wrapping_neg()).wrapping_add(sign) as i64, fault)
}

/// Of eight digits, the first in the lowest byte.
#[inline(always)]
fn value_of(digits: u64) -> u64 {
    let twos = digits.wrapping_mul(10).wrapping_add(digits >> 8) & 0x00FF_00FF_00FF_00FF;
    let fours = twos.wrapping_mul(100).wrapping_add(twos >> 16) & 0x0000_FFFF_0000_FFFF;
    (fours & 0xFFFF) * 10_000 + (fours >> 32)
}

#[cfg(test)]
mod tests {
    use super::super::ShortDecimal;
    use super::*;

    #[test]
    fn each_number_is_the_exact_double_of_its_text() {
        let (mut random, mut accepted) = (fastrand::Rng::with_seed(1), Vec::new());
        for _ in 0..100_000 {
            let len = random.u8(..10);
            let byte = |_| random.choice(*b"0000001225557789..-/:e\xb0\xff").unwrap();
            let bytes = Vec::from_iter((0..len + len % 4).map(byte));
            let text = &bytes[..len.into()];
            let exact = ShortDecimal::parse(text).and_then(ShortDecimal::to_exact_double);
            let expected = exact.filter(|it| len <= 8 && it.to_bits() != (-0f64).to_bits());
            let found = parse_all(&bytes, &[len], &mut [0; _]).map(|units| units[0]);
            assert_eq!(found.map(|it| it as f64 / 128.0), expected, "{}", text.escape_ascii());
            accepted.extend(found.map(|units| (text.to_vec(), units)));
        }
        assert!(accepted.iter().filter(|(_, units)| units % 128 != 0).count() > 100);
        for group in accepted.chunks(MAX_COUNT) {
            let (texts, numbers): (Vec<_>, Vec<_>) = group.iter().cloned().unzip();
            let lengths = Vec::from_iter(texts.iter().map(|text| text.len() as u8));
            assert_eq!(parse_all(&texts.concat(), &lengths, &mut [0; _]), Some(&*numbers));
        }
    }
}
