//! The two places where Redis leaves a score to the C library, whose habits clients then see.

use arrayvec::ArrayVec;
use std::ffi::CString;

/// Unlike a score, a bound may be empty, start with spaces, overflow, or end at a NUL.
#[cold]
pub fn parse_leniently(text: &[u8]) -> Option<f64> {
    let text = CString::new(text.split(|&byte| byte == 0).next()?).ok()?;
    let mut end = std::ptr::null_mut();
    // SAFETY: `text` ends in a NUL, and `strtod` points `end` at a byte of it.
    let (number, is_whole) = unsafe { (libc::strtod(text.as_ptr(), &mut end), *end == 0) };
    (is_whole && !number.is_nan()).then_some(number)
}

/// Seventeen significant digits, less trailing zeros: 0.1 is `0.10000000000000001`.
pub fn format_in_full(score: f64) -> ArrayVec<u8, 32> {
    let mut text = ArrayVec::from([0u8; 32]);
    // SAFETY: the format takes one double, and `snprintf` writes no more than it is allowed.
    let len =
        unsafe { libc::snprintf(text.as_mut_ptr().cast(), text.len(), c"%.17g".as_ptr(), score) };
    text.truncate(len as usize);
    text
}
