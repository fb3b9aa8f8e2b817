//! Integers as Redis reads and writes them.

/// The integer whose one canonical spelling is `text`: no `+`, spaces, leading zeros or `-0`.
#[inline]
pub fn parse(text: &[u8]) -> Option<i64> {
    let (negative, digits) = match text {
        [b'0'] => return Some(0),
        [b'-', digits @ ..] => (true, digits),
        digits => (false, digits),
    };
    // Nineteen digits cannot overflow a u64.
    if digits.len() > 19 || !matches!(digits.first()?, b'1'..=b'9') {
        return None;
    }
    let mut magnitude = 0u64;
    for byte in digits {
        let digit = byte.wrapping_sub(b'0');
        if digit > 9 {
            return None;
        }
        magnitude = magnitude * 10 + u64::from(digit);
    }
    if negative { 0i64.checked_sub_unsigned(magnitude) } else { i64::try_from(magnitude).ok() }
}

/// A stream ID's half, or an array's index. Redis takes whatever `strtoull` does, except a
/// canonical negative integer.
#[inline]
pub fn parse_unsigned(text: &[u8]) -> Option<u64> {
    match parse(text) {
        Some(number) => u64::try_from(number).ok(),
        None => parse_loosely(text),
    }
}

fn parse_loosely(text: &[u8]) -> Option<u64> {
    let blanks = text.iter().take_while(|byte| matches!(byte, b' ' | b'\t'..=b'\r')).count();
    let text = str::from_utf8(&text[blanks..]).ok()?;
    match text.strip_prefix('-') {
        Some(digits) if !digits.starts_with('+') => digits.parse().map(u64::wrapping_neg).ok(),
        _ => text.parse().ok(),
    }
}

/// The numbers that `short_digits` takes.
pub const SHORT: std::ops::Range<i64> = 0..100_000_000;

/// A number's digits, the first in the lowest byte and with zero bytes after the last, and their count.
#[inline(always)]
pub fn short_digits(number: u64) -> (u64, usize) {
    // Each step divides every lane at once, and splits it into its quotient and its remainder.
    let fours = (number / 10_000) | (number % 10_000) << 32;
    let hundreds = (fours * 10_486) >> 20 & 0x0000_007F_0000_007F;
    let twos = hundreds | (fours - hundreds * 100) << 16;
    let tens = (twos * 103) >> 10 & 0x000F_000F_000F_000F;
    let ones = tens | (twos - tens * 10) << 8;
    let zeros = (ones | 1 << 56).trailing_zeros() / 8;
    ((ones | 0x3030_3030_3030_3030) >> (8 * zeros), 8 - zeros as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_numbers_are_spelled_at_every_length() {
        let halves = (0..10_000).flat_map(|half| [half, half * 10_000, half * 10_001]);
        for number in halves {
            let (digits, len) = short_digits(number);
            assert_eq!(digits.to_le_bytes()[..len], *number.to_string().as_bytes());
        }
    }

    #[test]
    fn only_canonical_spellings_are_integers() {
        for number in [0, 1, -1, 10, i64::MAX, i64::MIN] {
            assert_eq!(parse(number.to_string().as_bytes()), Some(number));
        }
        let edges = ["9223372036854775808", "-9223372036854775809", "99999999999999999999"];
        for text in ["", "-", "-0", "+1", "01", " 1", "1 ", "1.0"].into_iter().chain(edges) {
            assert_eq!(parse(text.as_bytes()), None, "{text:?}");
        }
    }
}
