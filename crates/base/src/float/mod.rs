//! Floating-point numbers as Redis reads and writes them.

pub mod c;
pub mod decimal;
pub mod fixed;
mod grisu;
mod normal;
mod short_decimal;
mod significant;

pub use short_decimal::ShortDecimal;

use std::fmt::Write;
use std::ops::{Add, Deref, Neg};

use rustc_apfloat::ieee::{Double, X87DoubleExtended};
use rustc_apfloat::{Float, FloatConvert, Status};

use super::integer;

/// The double that `text` spells in C's grammar, with hexadecimal and `inf`. Spaces, NaN, and
/// numbers that overflow or that round to zero are refused.
#[inline]
pub fn parse(text: &[u8]) -> Option<f64> {
    match integer::parse(text) {
        Some(whole) => Some(whole as f64),
        None => parse_in_full(text),
    }
}

fn parse_in_full(text: &[u8]) -> Option<f64> {
    if let Some(number) = ShortDecimal::parse(text).and_then(ShortDecimal::to_double) {
        return Some(number);
    }
    let Spelling { negative, magnitude } = Spelling::of(text)?;
    let in_range = |value: &f64| value.is_finite() && *value != 0.0;
    let value = match magnitude {
        Magnitude::Zero => 0.0,
        Magnitude::Infinity => f64::INFINITY,
        Magnitude::Decimal(digits) => digits.parse().ok().filter(in_range)?,
        Magnitude::Binary(binary) => {
            Some(f64::from_bits(binary.round::<Double>()?.to_bits() as u64)).filter(in_range)?
        }
    };
    Some(if negative { -value } else { value })
}

/// A number whose grammar has been checked, not yet rounded to any precision.
struct Spelling<'a> {
    negative: bool,
    magnitude: Magnitude<'a>,
}

enum Magnitude<'a> {
    Zero,
    Infinity,
    Decimal(&'a str),
    Binary(Binary),
}

impl<'a> Spelling<'a> {
    fn of(text: &'a [u8]) -> Option<Self> {
        let (negative, text) = split_sign(text);
        if text.eq_ignore_ascii_case(b"inf") || text.eq_ignore_ascii_case(b"infinity") {
            return Some(Self { negative, magnitude: Magnitude::Infinity });
        }
        let (radix, marker, body) = match text {
            [b'0', b'x' | b'X', body @ ..] => (16, b'p', body),
            body => (10, b'e', body),
        };
        let split_digits = |text: &'a [u8]| {
            text.split_at(text.iter().take_while(|&&b| char::from(b).is_digit(radix)).count())
        };
        let (whole, rest) = split_digits(body);
        let (fraction, rest) = rest.strip_prefix(b".").map_or((&[][..], rest), split_digits);
        let exponent = match rest {
            [] => 0,
            [first, exponent @ ..] if first.eq_ignore_ascii_case(&marker) => exponent_of(exponent)?,
            _ => return None,
        };
        let magnitude = if whole.is_empty() && fraction.is_empty() {
            return None;
        } else if whole.iter().chain(fraction).all(|&digit| digit == b'0') {
            Magnitude::Zero
        } else if radix == 16 {
            Magnitude::Binary(Binary::from_hex(whole, fraction, exponent))
        } else {
            Magnitude::Decimal(str::from_utf8(body).ok()?)
        };
        Some(Self { negative, magnitude })
    }
}

fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [sign @ (b'-' | b'+'), rest @ ..] => (*sign == b'-', rest),
        _ => (false, text),
    }
}

/// Saturates far beyond what the digits of the longest argument could make up for.
fn exponent_of(text: &[u8]) -> Option<i64> {
    let (negative, digits) = split_sign(text);
    if digits.is_empty() || !digits.iter().all(u8::is_ascii_digit) {
        return None;
    }
    let size =
        digits.iter().fold(0, |size, digit| (size * 10 + i64::from(digit - b'0')).min(1 << 50));
    Some(if negative { -size } else { size })
}

/// `significand * 2^exponent`. The lowest bit also stands for any digits that did not fit.
struct Binary {
    significand: u128,
    exponent: i64,
}

impl Binary {
    fn from_hex(whole: &[u8], fraction: &[u8], exponent: i64) -> Self {
        let mut binary = Self { significand: 0, exponent: exponent - 4 * fraction.len() as i64 };
        for digit in whole.iter().chain(fraction).filter_map(|&b| char::from(b).to_digit(16)) {
            if binary.significand >> 100 == 0 {
                binary.significand = binary.significand << 4 | u128::from(digit);
            } else {
                binary.significand |= u128::from(digit != 0);
                binary.exponent += 4;
            }
        }
        binary
    }

    /// Goes through text because scaling a rounded integer would round a subnormal twice.
    fn round<F: Float>(&self) -> Option<F> {
        format!("0x{:x}p{}", self.significand, self.exponent.clamp(-20_000, 20_000)).parse().ok()
    }
}

/// The text of a double, on the stack.
#[derive(Default)]
struct Text {
    bytes: [u8; 31],
    len: u8,
}

impl Text {
    fn push(&mut self, bytes: &[u8]) {
        self.bytes[usize::from(self.len)..][..bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len() as u8;
    }

    fn push_zeros(&mut self, count: i32) {
        self.push(&b"00000000"[..count as usize]);
    }

    fn push_integer(&mut self, value: i64) {
        self.push(itoa::Buffer::new().format(value).as_bytes());
    }

    /// Lays out `digits * 10^scale`, choosing between the notations where Redis does.
    fn push_decimal(&mut self, digits: &[u8], scale: i32) {
        let before_point = digits.len() as i32 + scale;
        let exponent = before_point - 1;
        if (0..8).contains(&scale) {
            self.push(digits);
            self.push_zeros(scale);
        } else if scale < 0 && (scale > -7 || exponent.abs() < 4) {
            let (whole, fraction) = digits.split_at(before_point.max(0) as usize);
            self.push(if whole.is_empty() { b"0" } else { whole });
            self.push(b".");
            self.push_zeros((-before_point).max(0));
            self.push(fraction);
        } else {
            let (first, rest) = digits.split_at(1);
            self.push(first);
            if !rest.is_empty() {
                self.push(b".");
                self.push(rest);
            }
            self.push(if exponent < 0 { b"e" } else { b"e+" });
            self.push_integer(exponent.into());
        }
    }
}

impl Deref for Text {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..usize::from(self.len)]
    }
}

/// The text of `value` in a reply such as ZSCORE's.
#[inline]
pub fn format(value: f64) -> impl Deref<Target = [u8]> {
    let mut text = Text::default();
    let whole = value as i64;
    if whole != 0 && whole.unsigned_abs() <= 1 << 62 && whole as f64 == value {
        text.push_integer(whole);
    } else {
        format_in_full(value, &mut text);
    }
    text
}

/// Like `format`, except that a round number may get an exponent, as in `1.7e+9`.
pub fn format_as_float(value: f64) -> impl Deref<Target = [u8]> {
    let mut text = Text::default();
    format_in_full(value, &mut text);
    text
}

fn format_in_full(value: f64, text: &mut Text) {
    if value.is_nan() {
        return text.push(b"nan");
    }
    if value.is_sign_negative() {
        text.push(b"-");
    }
    if value == 0.0 {
        text.push(b"0");
    } else if value.is_infinite() {
        text.push(b"inf");
    } else {
        let (digits, scale) = grisu::digits(value.abs());
        text.push_decimal(itoa::Buffer::new().format(digits).as_bytes(), scale);
    }
}

/// The x87 80-bit `long double` in which Redis on x86-64 computes INCRBYFLOAT and HINCRBYFLOAT.
/// It is emulated, so that sums are the same on every processor.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Extended(X87DoubleExtended);

impl From<i128> for Extended {
    #[inline]
    fn from(number: i128) -> Self {
        normal::of_integer(number).map_or(Self::ZERO, Self::from_bits)
    }
}

impl From<f64> for Extended {
    #[inline]
    fn from(number: f64) -> Self {
        let emulate = || Self(Double::from_bits(number.to_bits().into()).convert(&mut false).value);
        normal::of_double(number).map_or_else(emulate, Self::from_bits)
    }
}

impl Add for Extended {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        normal::sum(self.0.to_bits(), other.0.to_bits())
            .map_or_else(|| Self((self.0 + other.0).value), Self::from_bits)
    }
}

impl Neg for Extended {
    type Output = Self;

    fn neg(self) -> Self {
        Self(-self.0)
    }
}

impl Extended {
    pub const ZERO: Self = Self(X87DoubleExtended::ZERO);

    #[inline]
    fn from_bits(bits: u128) -> Self {
        Self(X87DoubleExtended::from_bits(bits))
    }

    /// The least and the greatest finite numbers.
    pub fn finite_bounds() -> [Self; 2] {
        [-X87DoubleExtended::largest(), X87DoubleExtended::largest()].map(Self)
    }

    /// Redis refuses a longer number, which also bounds the time that parsing takes.
    const MAX_TEXT_LEN: usize = 5119;

    /// Reads the same grammar as [`parse`].
    pub fn parse(text: &[u8]) -> Option<Self> {
        if let Some(whole) = integer::parse(text) {
            return Some(i128::from(whole).into());
        } else if let Some(short) = ShortDecimal::parse(text) {
            return Some(short.into());
        }
        if text.len() > Self::MAX_TEXT_LEN {
            return None;
        }
        let Spelling { negative, magnitude } = Spelling::of(text)?;
        let in_range = |value: &X87DoubleExtended| value.is_finite_non_zero();
        let value = match magnitude {
            Magnitude::Zero => X87DoubleExtended::ZERO,
            Magnitude::Infinity => X87DoubleExtended::INFINITY,
            Magnitude::Decimal(digits) => digits.parse().ok().filter(in_range)?,
            Magnitude::Binary(binary) => binary.round().filter(in_range)?,
        };
        Some(Self(if negative { -value } else { value }))
    }

    pub fn is_finite(self) -> bool {
        self.0.is_finite()
    }

    /// The whole part, if it fits.
    pub fn truncate(self) -> Option<i64> {
        let whole = self.0.to_i128(64);
        (!whole.status.contains(Status::INVALID_OP)).then_some(whole.value as i64)
    }

    /// The sum, unless it is NaN or infinite.
    pub fn checked_add(self, other: Self) -> Option<Self> {
        Some(self + other).filter(|sum| sum.is_finite())
    }

    /// The number rounded to 17 decimal places, without an exponent or trailing zeros.
    pub fn to_text(self) -> Vec<u8> {
        let mut text = String::from(if self.0.is_negative() { "-" } else { "" });
        let bits = self.0.to_bits();
        let significand = bits as u64;
        // The bias is 16383, and the significand has 63 bits after its point.
        let exponent = ((bits >> 64) as i32 & 0x7fff).max(1) - 16383 - 63;
        if !self.is_finite() {
            text.push_str("inf");
        } else if exponent >= 0 {
            write_shifted_left(&mut text, significand, exponent.unsigned_abs());
        } else {
            write_shifted_right(&mut text, significand, exponent.unsigned_abs());
        }
        if text == "-0" { b"0".to_vec() } else { text.into_bytes() }
    }
}

impl From<ShortDecimal> for Extended {
    #[inline]
    fn from(number: ShortDecimal) -> Self {
        let bits = normal::quotient(number.digits, number.divisor());
        let magnitude = bits.map_or(Self::ZERO, Self::from_bits);
        if number.is_negative { -magnitude } else { magnitude }
    }
}

/// Decimal digits are worked on 17 at a time.
const LIMB: u128 = 10u128.pow(17);

/// Writes the integer `significand * 2^shift`, which can have thousands of digits.
fn write_shifted_left(text: &mut String, significand: u64, mut shift: u32) {
    let mut limbs = Vec::new();
    let mut carry = u128::from(significand);
    loop {
        while carry != 0 {
            limbs.push(carry % LIMB);
            carry /= LIMB;
        }
        if shift == 0 {
            break;
        }
        let step = shift.min(64);
        shift -= step;
        for limb in &mut limbs {
            let wide = (*limb << step) + carry;
            carry = wide / LIMB;
            *limb = wide - carry * LIMB;
        }
    }
    for (index, limb) in limbs.iter().rev().enumerate() {
        let width = if index == 0 { 0 } else { 17 };
        write!(text, "{limb:0width$}").expect("a String takes any text");
    }
}

/// Writes `significand / 2^shift` to 17 places, rounding a tie to even.
fn write_shifted_right(text: &mut String, significand: u64, shift: u32) {
    // The product has at most 121 bits, so every longer shift rounds to zero alike.
    let (scaled, shift) = (u128::from(significand) * LIMB, shift.min(127));
    let rounded = (scaled + (1 << (shift - 1)) - 1 + (scaled >> shift & 1)) >> shift;
    write!(text, "{}.{:017}", rounded / LIMB, rounded % LIMB).expect("a String takes any text");
    text.truncate(text.trim_end_matches('0').trim_end_matches('.').len());
}

#[cfg(test)]
mod tests {
    use super::{Extended, format, parse};

    #[test]
    fn the_grammar_is_that_of_c_without_spaces_nan_or_range_errors() {
        let accepted = [("+1.5", 1.5), (".5", 0.5), ("5.", 5.0), ("007", 7.0), ("1E+2", 100.0)];
        let hexadecimal = [("0x10", 16.0), ("-0X.8P1", -1.0), ("0x1p-1074", 5e-324)];
        let extreme = [("-Infinity", f64::NEG_INFINITY), ("0e99999999999999999999", 0.0)];
        for (text, value) in accepted.into_iter().chain(hexadecimal).chain(extreme) {
            assert_eq!(parse(text.as_bytes()), Some(value), "{text}");
            assert!(Extended::parse(text.as_bytes()).is_some(), "{text}");
        }
        let malformed = ["", ".", "-", "e1", "1e", "1e+", "0x", "0x1p", " 1", "1 ", "1\0", "--1"];
        let out_of_range =
            ["nan", "1e5000", "1e-5000", "0x1p99999999999", "1e99999999999999999999"];
        for text in malformed.into_iter().chain(out_of_range) {
            assert_eq!(parse(text.as_bytes()), None, "{text:?}");
            assert_eq!(Extended::parse(text.as_bytes()), None, "{text:?}");
        }
    }

    #[test]
    fn doubles_change_notation_where_redis_does() {
        let plain =
            ["0", "-0", "-inf", "3", "0.1", "0.000001", "1234.1234567", "4611686018427387904"];
        let scientific = ["1e-7", "1.23456e-4", "1.23451234567e+4", "5e+18", "5e-324"];
        for text in plain
            .into_iter()
            .chain(scientific)
            .chain(["9223372036854776000", "99999999999999990000000"])
        {
            assert_eq!(str::from_utf8(&format(parse(text.as_bytes()).unwrap())), Ok(text));
        }
    }

    #[test]
    fn every_double_reads_back_from_its_text() {
        let mut random = fastrand::Rng::with_seed(1);
        for value in (0..20_000).map(|_| f64::from_bits(random.u64(..))).filter(|v| !v.is_nan()) {
            assert_eq!(parse(&format(value)), Some(value));
        }
    }

    #[test]
    fn extended_sums_have_redis_s_digits() {
        let sum = |left: &str, right: &str| {
            let sum =
                Extended::parse(left.as_bytes())?.checked_add(Extended::parse(right.as_bytes())?);
            String::from_utf8(sum?.to_text()).ok()
        };
        assert_eq!(sum("0.1", "0.2").unwrap(), "0.3");
        assert_eq!(sum("5.0e3", "200").unwrap(), "5200");
        assert_eq!(sum("1000", "0.1").unwrap(), "1000.09999999999999998");
        assert_eq!(sum("0", "-1e-30").unwrap(), "0");
        assert_eq!(sum("0x1p100", "0").unwrap(), "1267650600228229401496703205376");
        assert_eq!(sum("1e4932", "1e4932"), None);
        assert_eq!(sum("inf", "-inf"), None);
    }
}
