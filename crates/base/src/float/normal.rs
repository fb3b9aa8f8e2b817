//! Arithmetic on normal 80-bit numbers in 128-bit integers, ten times quicker than emulating every
//! case. Each function takes and gives a number's bits, or gives `None` for a case that it leaves out.
//!
//! ```text
//! | sign | exponent, 15 bits, biased by 16383 | significand, 64 bits, with 63 after its point |
//! ```

const SIGN: u128 = 1 << 79;
/// The exponent of a number that equals its significand, read as an integer.
const WHOLE: i32 = 16383 + 63;
const EXPONENTS: std::ops::Range<i32> = 1..0x7fff;

/// The number nearest to `exact * 2^(exponent - WHOLE)`, with a tie rounded to even.
#[inline]
fn round(exact: u128, exponent: i32) -> Option<u128> {
    let shift = exact.leading_zeros();
    let aligned = exact.checked_shl(shift)?;
    let (significand, rest) = ((aligned >> 64) as u64, aligned as u64);
    let (significand, carry) =
        significand.overflowing_add(u64::from(rest | significand & 1 > 1 << 63));
    let exponent = exponent + 64 - shift as i32;
    let rounded = exponent + i32::from(carry);
    (EXPONENTS.contains(&exponent) && EXPONENTS.contains(&rounded))
        .then_some((rounded as u128) << 64 | u128::from(significand | 1 << 63))
}

#[inline]
pub fn of_integer(number: i128) -> Option<u128> {
    Some(round(number.unsigned_abs(), WHOLE)? | if number < 0 { SIGN } else { 0 })
}

#[inline]
pub fn of_double(number: f64) -> Option<u128> {
    let bits = u128::from(number.to_bits());
    let (exponent, significand) = ((bits >> 52 & 0x7ff) + 16383 - 1023, (bits << 11) as u64);
    let magnitude = exponent << 64 | u128::from(significand | 1 << 63);
    number.is_normal().then_some(bits << 16 & SIGN | magnitude)
}

#[inline]
pub fn sum(left: u128, right: u128) -> Option<u128> {
    let (large, small) = if left & !SIGN < right & !SIGN { (right, left) } else { (left, right) };
    let [high, low] = [large, small].map(|bits| (bits >> 64) as i32 & 0x7fff);
    if !EXPONENTS.contains(&high) || !EXPONENTS.contains(&low) || high - low > 63 {
        return None;
    }
    let (more, less) = (u128::from(large as u64) << (high - low), u128::from(small as u64));
    let exact = if (left ^ right) & SIGN == 0 { more + less } else { more - less };
    Some(round(exact, low)? | large & SIGN)
}

#[inline]
pub fn quotient(dividend: u64, divisor: u64) -> Option<u128> {
    let (up, down) = (dividend.leading_zeros(), divisor.leading_zeros());
    let dividend = u128::from(dividend.checked_shl(up)?) << 64;
    let divisor = u128::from(divisor.checked_shl(down)?);
    let whole = dividend / divisor;
    let twice_rest = 2 * (dividend - whole * divisor);
    // Two more bits say whether the rest reaches a half, and whether anything lies beyond that.
    let is_inexact = twice_rest != 0 && twice_rest != divisor;
    let exact = whole << 2 | u128::from(twice_rest >= divisor) << 1 | u128::from(is_inexact);
    round(exact, WHOLE - 66 + down as i32 - up as i32)
}

#[cfg(test)]
mod tests {
    use super::*;
    use rustc_apfloat::ieee::{Double, X87DoubleExtended as Emulated};
    use rustc_apfloat::{Float, FloatConvert};

    #[test]
    fn every_result_is_that_of_the_full_emulation() {
        let (mut random, mut compared) = (fastrand::Rng::with_seed(1), 0);
        let mut check = |quick: Option<u128>, full: Emulated| {
            compared += usize::from(quick.is_some());
            assert!(quick.is_none_or(|bits| bits == full.to_bits()), "{quick:x?} {full:?}");
        };
        for _ in 0..20_000 {
            // Long runs of ones and zeros make ties and carries.
            let [a, b] = [(); 2].map(|()| {
                let bits = if random.bool() { random.u64(..) } else { u64::MAX };
                bits >> random.u8(..64).saturating_sub(20) << random.u8(..64).saturating_sub(20)
            });
            let base = [0, 16_000, 0x7fff - 70][random.usize(..3)];
            let [left, right] = [a, b].map(|bits| {
                let head = u128::from(random.bool()) << 15 | (base + random.u128(1..70));
                head << 64 | u128::from(bits | 1 << 63)
            });
            check(sum(left, right), (Emulated::from_bits(left) + Emulated::from_bits(right)).value);
            let [dividend, divisor] = [a, b].map(|it| Emulated::from_u128(it.into()).value);
            check(quotient(a, b), (dividend / divisor).value);
            let wide = i128::from(a as i64) * i128::from(b);
            check(of_integer(wide), Emulated::from_i128(wide).value);
            let double = Double::from_bits(a.into()).convert(&mut false).value;
            check(of_double(f64::from_bits(a)), double);
        }
        assert!(compared > 60_000, "{compared}");
    }
}
