//! Finding an element without walking to it.
//!
//! A walk is slow because each length must be loaded before the next can be found. Instead, the
//! bytes are searched for the framed needle, and only a match has to be shown to be a wanted element.

use super::{SHORTEST_LONG, START, span_at};
use minium_base::bytes::{WINDOW, equal, find_tagged};

#[inline]
pub fn find(bytes: &[u8], ascii: bool, needle: &[u8], stride: usize) -> Option<usize> {
    let len = needle.len();
    if len >= SHORTEST_LONG || len == 0 || bytes.len() < len + WINDOW {
        return walk(bytes, needle, stride);
    }
    // The first wanted element that is not known to lie before the current match.
    let mut walked = 0;
    find_tagged(bytes, START + len as u8, needle, |at| {
        if ascii && stride <= 2 {
            let is_wanted = stride == 1 || holds_even_count(&bytes[walked..at]);
            walked = at + 1 + len;
            return is_wanted;
        }
        while walked < at {
            walked = skip(bytes, walked, stride);
        }
        walked == at
    })
}

/// Whether an even number of elements start in `bytes`, given that all are ASCII.
#[inline]
fn holds_even_count(bytes: &[u8]) -> bool {
    let (words, rest) = bytes.as_chunks();
    let sum = words.iter().fold(0, |sum, word| sum ^ u64::from_ne_bytes(*word));
    let sum = rest.iter().fold(sum, |sum, &byte| sum ^ u64::from(byte));
    (sum & u64::from_ne_bytes([START; 8])).count_ones().is_multiple_of(2)
}

#[inline(always)]
fn skip(bytes: &[u8], position: usize, elements: usize) -> usize {
    (0..elements).fold(position, |at, _| if at < bytes.len() { span_at(bytes, at).end } else { at })
}

fn walk(bytes: &[u8], needle: &[u8], stride: usize) -> Option<usize> {
    let mut position = 0;
    while position < bytes.len() {
        let span = span_at(bytes, position);
        if equal(&bytes[span.clone()], needle) {
            return Some(position);
        }
        position = skip(bytes, span.end, stride - 1);
    }
    None
}
