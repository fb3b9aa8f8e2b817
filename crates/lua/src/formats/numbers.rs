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
pub fn read(text: &[u8]) -> Option<(f64, usize)> {
    let could_belong = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-.()_".contains(byte);
    let word = &text[..text.iter().take_while(could_belong).count()];
    if let Some(whole) = minium_base::integer::parse(word) {
        return Some((whole as f64, word.len()));
    }
    if let Some(number) = str::from_utf8(word).ok().and_then(|word| word.parse().ok()) {
        return Some((number, word.len()));
    }
    Some(c::parse_prefix(word)).filter(|&(_, len)| len > 0)
}
