//! Where Redis leaves a number to the C library, whose habits clients and scripts then see.

use arrayvec::ArrayVec;

/// The number that `strtod` finds at the start of `text`, and how many bytes spell it, or zeros.
#[cold]
pub fn parse_prefix(text: &[u8]) -> (f64, usize) {
    let (terminated, mut end) = ([text, b"\0"].concat(), std::ptr::null_mut());
    // SAFETY: the string ends in NUL, and `strtod` points `end` at a byte of it.
    let number = unsafe { libc::strtod(terminated.as_ptr().cast(), &raw mut end) };
    (number, end.addr() - terminated.as_ptr().addr())
}

/// Unlike `float::parse`, it takes a number that is empty, starts with spaces, overflows, or ends at a NUL.
pub fn parse_leniently(text: &[u8]) -> Option<f64> {
    let (number, len) = parse_prefix(text);
    (matches!(text.get(len), None | Some(0)) && !number.is_nan()).then_some(number)
}

/// What `%.{precision}g` prints. The precision is from 1 to 17.
pub fn format(number: f64, precision: i32) -> ArrayVec<u8, 32> {
    super::decimal::general(number, precision as u32).unwrap_or_else(|| printf(number, precision))
}

pub(super) fn printf(number: f64, precision: i32) -> ArrayVec<u8, 32> {
    let mut text = ArrayVec::from([0u8; 32]);
    let (start, room) = (text.as_mut_ptr().cast(), text.len());
    // SAFETY: the format takes an `int` and a `double`, and is told the size of the buffer.
    let len = unsafe { libc::snprintf(start, room, c"%.*g".as_ptr(), precision, number) };
    text.truncate(len as usize);
    text
}

/// Seventeen significant digits, less trailing zeros: 0.1 is `0.10000000000000001`.
pub fn format_in_full(number: f64) -> ArrayVec<u8, 32> {
    format(number, 17)
}
