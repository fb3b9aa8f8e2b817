//! An extended number to 17 significant digits, as C's `%.17Lg` writes it.

use super::{Extended, LIMB};
use rustc_apfloat::Float;
use std::fmt::Write;

const DIGITS: usize = 17;

impl Extended {
    pub fn to_significant_text(self) -> String {
        let sign = if self.0.is_negative() { "-" } else { "" };
        if self.0.is_nan() {
            return "nan".into();
        } else if !self.0.is_finite_non_zero() {
            return format!("{sign}{}", if self.0.is_zero() { "0" } else { "inf" });
        }
        let (digits, exponent) = round(exact_digits(self.0.to_bits()));
        let digits = digits.trim_end_matches('0');
        let with_point = |whole: usize| match digits.split_at_checked(whole) {
            Some((whole, fraction)) if !fraction.is_empty() => format!("{sign}{whole}.{fraction}"),
            _ => format!("{sign}{digits:0<whole$}"),
        };
        match exponent {
            0..17 => with_point(exponent as usize + 1),
            -4..0 => format!("{sign}0.{}{digits}", "0".repeat(-exponent as usize - 1)),
            _ => format!("{}e{exponent:+03}", with_point(1)),
        }
    }
}

/// Every decimal digit of a number that is not zero, and the power of ten of the first.
fn exact_digits(bits: u128) -> (String, i32) {
    let zeros = (bits as u64).trailing_zeros();
    // The bias is 16383, and the significand has 63 bits after its point.
    let twos = ((bits >> 64) as i32 & 0x7fff).max(1) - 16383 - 63 + zeros as i32;
    // Halving is multiplying by five, and moving the point.
    let (factor, places) = if twos < 0 { (5u128, -twos) } else { (2, 0) };
    let (mut limbs, mut carry) = (Vec::new(), u128::from(bits as u64 >> zeros));
    let mut times = twos.unsigned_abs();
    loop {
        while carry != 0 {
            limbs.push(carry % LIMB);
            carry /= LIMB;
        }
        if times == 0 {
            break;
        }
        let multiplier = factor.pow(times.min(27));
        times = times.saturating_sub(27);
        for limb in &mut limbs {
            let wide = *limb * multiplier + carry;
            (carry, *limb) = (wide / LIMB, wide % LIMB);
        }
    }
    let mut digits = String::new();
    for (index, &limb) in limbs.iter().rev().enumerate() {
        let width = if index == 0 { 0 } else { DIGITS };
        write!(digits, "{:0width$}", limb as u64).expect("a String takes any text");
    }
    let exponent = digits.len() as i32 - 1 - places;
    (digits, exponent)
}

/// Rounds a tie to even.
fn round((digits, exponent): (String, i32)) -> (String, i32) {
    let Some((kept, rest)) = digits.split_at_checked(DIGITS) else { return (digits, exponent) };
    let (kept, rest) = (kept.parse::<u64>().expect("digits"), rest.trim_end_matches('0'));
    let rounded = (kept + u64::from(rest > "5" || rest == "5" && kept % 2 == 1)).to_string();
    let carried = i32::from(rounded.len() > DIGITS);
    (rounded, exponent + carried)
}
