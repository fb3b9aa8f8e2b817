//! Exact decimal digits of doubles of everyday sizes, in 128-bit integers. `printf` and `format!` reach
//! the same digits through big numbers, ten times slower.

use arrayvec::ArrayVec;
use std::fmt;

/// The magnitude of `value` times `10^places`, with a tie rounded to even. The magnitude is below 2^53,
/// `places` is at most 20, and the result fits.
fn scaled(value: f64, places: u32) -> u64 {
    let bits = value.abs().to_bits();
    let significand = bits & ((1 << 52) - 1) | 1 << 52;
    // The product has at most 120 bits, so every longer shift rounds to zero alike.
    let shift = (1075 - (bits >> 52)).min(126) + 1;
    let product = (u128::from(significand) * 10u128.pow(places)) << 1;
    ((product + (1 << (shift - 1)) - 1 + (product >> shift & 1)) >> shift) as u64
}

/// What `%.{places}f` prints, less trailing zeros and a trailing point. `places` is at most 20, and
/// the magnitude is below both 2^53 and `2^64 / 10^places`.
fn trimmed(value: f64, places: u32) -> ArrayVec<u8, 32> {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(scaled(value, places)).as_bytes();
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(places as usize));
    let mut text = ArrayVec::new();
    let mut push = |piece: &[u8]| text.try_extend_from_slice(piece).expect("at most 23 bytes");
    if value.is_sign_negative() {
        push(b"-");
    }
    push(if whole.is_empty() { b"0" } else { whole });
    if let Some(last) = fraction.iter().rposition(|&digit| digit != b'0') {
        push(&b".00000000000000000000"[..1 + places as usize - fraction.len()]);
        push(&fraction[..=last]);
    }
    text
}

/// Shows as `{:.2}` does.
pub struct TwoPlaces(pub f64);

impl fmt::Display for TwoPlaces {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_sign_negative() || !(0.0..9e15).contains(&self.0) {
            return write!(out, "{:.2}", self.0);
        }
        let hundredths = scaled(self.0, 2);
        write!(out, "{}.{:02}", hundredths / 100, hundredths % 100)
    }
}

/// What `%.{precision}g` prints, if that surely has no exponent. The precision is from 1 to 17.
pub fn general(value: f64, precision: u32) -> Option<ArrayVec<u8, 32>> {
    let magnitude = value.abs();
    let places = if (1.0..9e15).contains(&magnitude) {
        // Rounding up to the next power of ten may bring an exponent.
        let whole = magnitude as u64;
        let is_exact = whole as f64 == magnitude;
        let places = precision.checked_sub(whole.ilog10() + 1)?;
        if is_exact {
            return Some(trimmed(value, 0));
        }
        Some(places).filter(|_| whole + 1 < 10u64.pow(precision))?
    } else if magnitude == 0.0 {
        0
    } else if magnitude < 1.0 {
        // Each of these doubles is the least that is no less than its power of ten.
        precision + [0.1, 0.01, 0.001, 0.0001].iter().position(|&power| magnitude >= power)? as u32
    } else {
        return None;
    };
    Some(trimmed(value, places))
}

#[cfg(test)]
mod tests {
    use super::super::c::printf;
    use super::*;

    #[test]
    fn the_digits_are_those_of_the_c_library() {
        let (mut random, mut compared) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..60_000 {
            let power = 10f64.powi(random.i32(-6..18));
            let value = match random.u8(..4) {
                0 => f64::from_bits(power.to_bits() + random.u64(..5) - 2),
                1 => f64::from(random.i16(..)) / f64::from(1 << random.u8(..20)),
                2 => (random.f64() * power).round(),
                _ => (random.f64() - 0.5) * power,
            };
            let precision = random.u32(1..=17);
            if let Some(text) = general(value, precision) {
                assert_eq!(text, printf(value, precision as i32), "{value:?} to {precision}");
                compared += 1;
            }
            assert_eq!(TwoPlaces(value).to_string(), format!("{value:.2}"));
        }
        assert!(compared > 25_000, "{compared}");
    }
}
