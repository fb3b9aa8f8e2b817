//! Numbers in seven bits a byte, lowest first. The high bit says that another byte follows.

#[inline(always)]
pub fn size(number: u64) -> usize {
    if number < 0x80 { 1 } else { number.ilog2() as usize / 7 + 1 }
}

#[inline(always)]
pub fn push(bytes: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

/// Writes the bytes in reverse, for `take_last`.
#[inline(always)]
pub fn push_reversed(bytes: &mut Vec<u8>, number: u64) {
    let start = bytes.len();
    push(bytes, number);
    if number >= 0x80 {
        bytes[start..].reverse();
    }
}

#[inline(always)]
pub fn take(bytes: &mut &[u8]) -> u64 {
    decode(|| *bytes.split_off_first().expect("a whole number"))
}

#[inline(always)]
pub fn take_last(bytes: &mut &[u8]) -> u64 {
    decode(|| *bytes.split_off_last().expect("a whole number"))
}

#[inline(always)]
fn decode(mut next_byte: impl FnMut() -> u8) -> u64 {
    let mut byte = next_byte();
    let (mut number, mut shift) = (u64::from(byte & 0x7f), 0);
    while byte >= 0x80 {
        (byte, shift) = (next_byte(), shift + 7);
        number |= u64::from(byte & 0x7f) << shift;
    }
    number
}
