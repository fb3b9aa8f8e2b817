//! Numbers as C converts them, which is what scripts written for Redis rely on.

use minium_base::float::c;

/// A cast to `long long` on x86-64, where whatever does not fit becomes the least integer.
#[inline]
pub fn truncate(number: f64) -> i64 {
    if number < i64::MAX as f64 { number as i64 } else { i64::MIN }
}

/// A cast to `unsigned long` on x86-64.
pub fn truncate_unsigned(number: f64) -> u64 {
    match number {
        _ if number >= u64::MAX as f64 => 0,
        0.0.. => number as u64,
        _ => truncate(number) as u64,
    }
}

/// Appends what `%.{precision}g` prints. The precision is from 1 to 14.
pub fn write(number: f64, precision: i32, text: &mut Vec<u8>) {
    let whole = number as i64;
    if (whole as f64).to_bits() == number.to_bits()
        && whole.unsigned_abs() < 10u64.pow(precision as u32)
    {
        return text.extend(itoa::Buffer::new().format(whole).as_bytes());
    }
    text.extend(c::format(number, precision));
}

/// The number that `strtod` finds at the start of `text`, and how many bytes spell it.
#[inline]
pub fn read(text: &[u8]) -> Option<(f64, usize)> {
    read_short_decimal(text).or_else(|| read_in_full(text))
}

#[inline]
fn could_belong(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'-' | b'.' | b'(' | b')' | b'_')
}

/// Up to 15 digits and their power of ten are both exact, so one division rounds correctly.
#[inline]
fn read_short_decimal(text: &[u8]) -> Option<(f64, usize)> {
    let (mut digits, mut point, mut len) = (0i64, None, 0);
    for &byte in text.iter().take(15) {
        match byte {
            b'0'..=b'9' => digits = digits * 10 + i64::from(byte - b'0'),
            b'.' if point.is_none() && len > 0 => point = Some(len),
            _ => break,
        }
        len += 1;
    }
    let divisor = 10i64.pow(point.map_or(0, |point| len - point - 1) as u32);
    (len > 0 && !text.get(len).is_some_and(could_belong))
        .then(|| (digits as f64 / divisor as f64, len))
}

fn read_in_full(text: &[u8]) -> Option<(f64, usize)> {
    let word = &text[..text.iter().take_while(|byte| could_belong(byte)).count()];
    if let Some(whole) = minium_base::integer::parse(word) {
        return Some((whole as f64, word.len()));
    }
    if let Some(number) = str::from_utf8(word).ok().and_then(|word| word.parse().ok()) {
        return Some((number, word.len()));
    }
    Some(c::parse_prefix(word)).filter(|&(_, len)| len > 0)
}
