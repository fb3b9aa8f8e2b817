//! Integers as Redis reads them.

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

#[cfg(test)]
mod tests {
    use super::parse;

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
