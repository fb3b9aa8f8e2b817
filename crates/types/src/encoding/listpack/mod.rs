//! The listpack: a short sequence of byte strings in one allocation, behind a one-word pointer.
//!
//! ```text
//! | header | element | element | ...
//!
//! under 127 bytes:  | 0x80 + length | bytes |
//! longer:           | 0xFF | length, as five 7-bit digits, least first | bytes |
//! ```
//!
//! A position is the offset of an element from the first. Elements are read only forwards, which
//! saves the byte that Redis spends on each to walk backwards. Numbers stay as text, so a read
//! never formats one and a search never parses one.
//!
//! Of the bytes that frame an element, only the first has its top bit set. So while all elements are
//! ASCII, which the header records, a search can tell where one starts without walking to it.

mod block;
mod search;
#[cfg(test)]
mod tests;

use block::{Block, Shape};
use minium_base as base;
use std::ops::Range;

/// Callers change to another encoding before a listpack passes this size, whatever the settings.
pub const MAX_BYTES: usize = 1 << 30;

const START: u8 = 0x80;
const LONG: u8 = 0xFF;
const LONG_DIGITS: usize = 5;
const SHORTEST_LONG: usize = (LONG - START) as usize;

#[derive(Clone, Default)]
pub struct Listpack(Block);

const _: () = assert!(size_of::<Option<Listpack>>() == 8);

impl Listpack {
    /// Allocates once. `None` if the elements would take `MAX_BYTES`.
    pub fn of(elements: &[&[u8]]) -> Option<Self> {
        let mut pack = Self::default();
        (elements.iter().map(|element| framed_len(element)).sum::<usize>() < MAX_BYTES).then(|| {
            pack.push(elements);
            pack
        })
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.shape().len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.end() == 0
    }

    /// The position after the last element.
    #[inline]
    pub fn end(&self) -> usize {
        self.0.shape().end
    }

    pub fn heap_bytes(&self) -> usize {
        self.0.shape().capacity()
    }

    #[inline]
    pub fn iter(&self) -> Iter<'_> {
        self.iter_from(0)
    }

    #[inline]
    pub fn iter_from(&self, position: usize) -> Iter<'_> {
        Iter { bytes: self.0.bytes(), position }
    }

    /// The element at `position`, and the position after it.
    #[inline(always)]
    pub fn get(&self, position: usize) -> (&[u8], usize) {
        let bytes = self.0.bytes();
        let span = span_at(bytes, position);
        (&bytes[span.clone()], span.end)
    }

    /// The position of the first element equal to `needle`, among elements 0, `stride`, and so on.
    #[inline]
    pub fn find(&self, needle: &[u8], stride: usize) -> Option<usize> {
        search::find(self.0.bytes(), self.0.shape().ascii, needle, stride)
    }

    #[inline]
    pub fn push(&mut self, elements: &[&[u8]]) {
        self.splice(self.end()..self.end(), 0, elements);
    }

    /// Replaces the `removed` elements that lie at `positions` with `elements`.
    #[inline]
    pub fn splice(&mut self, positions: Range<usize>, removed: usize, elements: &[&[u8]]) {
        let old = self.0.shape();
        let size: usize = elements.iter().map(|element| framed_len(element)).sum();
        let new = Shape {
            end: old.end - positions.len() + size,
            len: old.len - removed + elements.len(),
            ascii: old.ascii && elements.iter().all(|element| element.is_ascii()),
        };
        self.0.splice(positions, new, |gap| {
            for element in elements {
                if element.len() < SHORTEST_LONG {
                    gap.write(&[START + element.len() as u8]);
                } else {
                    gap.write(&long_frame(element.len()));
                }
                gap.write(element);
            }
        });
    }

    /// Starts to load the first bytes, without waiting for any.
    #[inline]
    pub fn prefetch(&self) {
        (0..3).for_each(|line| base::prefetch(self.0.address().wrapping_add(line * 64)));
    }
}

#[inline(always)]
fn framed_len(element: &[u8]) -> usize {
    1 + element.len() + if element.len() < SHORTEST_LONG { 0 } else { LONG_DIGITS }
}

fn long_frame(len: usize) -> [u8; 1 + LONG_DIGITS] {
    std::array::from_fn(|at| if at == 0 { LONG } else { (len >> (7 * (at - 1))) as u8 & !START })
}

/// Where the bytes of the element at `position` lie.
#[inline(always)]
fn span_at(bytes: &[u8], position: usize) -> Range<usize> {
    #[cold]
    fn long_span(bytes: &[u8], digits: usize) -> Range<usize> {
        let start = digits + LONG_DIGITS;
        let len = bytes[digits..start].iter().rfold(0, |len, &digit| len << 7 | digit as usize);
        start..start + len
    }
    let start = position + 1;
    match bytes[position] {
        LONG => long_span(bytes, start),
        first => start..start.wrapping_sub(START as usize).wrapping_add(first as usize),
    }
}

#[derive(Clone)]
pub struct Iter<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl Iter<'_> {
    /// The position of the next element.
    #[inline]
    pub fn offset(&self) -> usize {
        self.position
    }
}

impl<'a> Iterator for Iter<'a> {
    type Item = &'a [u8];

    #[inline(always)]
    fn next(&mut self) -> Option<&'a [u8]> {
        if self.position >= self.bytes.len() {
            return None;
        }
        let span = span_at(self.bytes, self.position);
        self.position = span.end;
        Some(&self.bytes[span])
    }
}
