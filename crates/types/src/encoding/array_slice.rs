//! Up to 64 neighbouring positions of a sparse array, any of which may be empty.
//!
//! ```text
//! present   a bit for each position that has a value
//! bytes     | value | value | ... | length | length | ... |     both in order of position
//! ```
//!
//! A value's rank among the bits finds its length, and the lengths before that add up to its
//! offset. So an empty position costs nothing, and a full one a byte. A value too long to be moved
//! with its neighbours has an allocation of its own, and a length of 0 here.

use minium_base::bytes;
use minium_base::memory::footprint;
use std::ops::Range;

pub const POSITIONS: u64 = 64;
const LONGEST_PACKED: usize = 128;

/// A position is below `POSITIONS`.
#[derive(Clone, Default)]
pub struct Slice {
    present: u64,
    is_long: u64,
    bytes: Vec<u8>,
    long: Vec<Box<[u8]>>,
}

/// How many of `bits` are below `position`.
#[inline(always)]
fn rank(bits: u64, position: u32) -> usize {
    (bits & !(u64::MAX << position)).count_ones() as usize
}

impl Slice {
    /// A bit for each position that has a value.
    #[inline]
    pub fn present(&self) -> u64 {
        self.present
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.present.count_ones() as usize
    }

    pub fn is_empty(&self) -> bool {
        self.present == 0
    }

    #[inline(always)]
    fn lengths(&self) -> &[u8] {
        &self.bytes[self.bytes.len() - self.len()..]
    }

    #[inline(always)]
    fn offset(&self, rank: usize) -> usize {
        self.lengths()[..rank].iter().map(|&len| u16::from(len)).sum::<u16>().into()
    }

    #[inline(always)]
    fn value(&self, position: u32, packed: Range<usize>) -> &[u8] {
        match self.is_long >> position & 1 {
            0 => &self.bytes[packed],
            _ => &self.long[rank(self.is_long, position)],
        }
    }

    #[inline]
    pub fn get(&self, position: u32) -> Option<&[u8]> {
        (self.present >> position & 1 != 0).then(|| {
            let rank = rank(self.present, position);
            let start = self.offset(rank);
            self.value(position, start..start + usize::from(self.lengths()[rank]))
        })
    }

    /// The values from position `first` to `last`, both included.
    #[inline]
    pub fn range(&self, first: u32, last: u32) -> Values<'_> {
        let positions = self.present & u64::MAX << first & u64::MAX >> (63 - last);
        let (before, count) = (rank(self.present, first), positions.count_ones() as usize);
        let offsets = self.offset(before)..self.offset(before + count);
        Values { slice: self, positions, lengths: &self.lengths()[before..][..count], offsets }
    }

    /// Stores values from position `first` on. They all fit in the slice.
    pub fn set_run<T: AsRef<[u8]>>(&mut self, first: u32, values: &[T]) {
        let values = values.iter().map(T::as_ref);
        if !self.is_empty() || values.clone().any(|value| value.len() > LONGEST_PACKED) {
            return values.zip(first..).for_each(|(value, at)| _ = self.set(at, value));
        }
        self.bytes.reserve_exact(values.clone().map(|value| value.len() + 1).sum());
        for (value, at) in values.clone().zip(first..) {
            bytes::append(&mut self.bytes, [value]);
            self.present |= 1 << at;
        }
        self.bytes.extend(values.map(|value| value.len() as u8));
    }

    /// Says whether the position was empty.
    pub fn set(&mut self, position: u32, value: &[u8]) -> bool {
        let (bit, is_long) = (1 << position, value.len() > LONGEST_PACKED);
        let (is_new, packed) = (self.present & bit == 0, if is_long { &[] } else { value });
        self.forget_long(position);
        if is_long {
            self.long.insert(rank(self.is_long, position), value.into());
            self.is_long |= bit;
        }
        let rank = rank(self.present, position);
        let (start, length_at) = (self.offset(rank), self.bytes.len() - self.len() + rank);
        let old_len = if is_new { 0 } else { usize::from(self.bytes[length_at]) };
        self.reserve((packed.len() + usize::from(is_new)).saturating_sub(old_len));
        if is_new {
            self.bytes.insert(length_at, 0);
            self.present |= bit;
        }
        self.bytes[length_at] = packed.len() as u8;
        self.resize_at(start + old_len, start + packed.len());
        self.bytes[start..][..packed.len()].copy_from_slice(packed);
        if is_new && self.present == u64::MAX {
            self.bytes.shrink_to_fit();
        }
        is_new
    }

    /// Says whether the position had a value.
    pub fn remove(&mut self, position: u32) -> bool {
        if self.present >> position & 1 == 0 {
            return false;
        }
        self.forget_long(position);
        let rank = rank(self.present, position);
        let start = self.offset(rank);
        let len = self.bytes.remove(self.bytes.len() - self.len() + rank);
        self.present &= !(1 << position);
        self.resize_at(start + usize::from(len), start);
        true
    }

    fn forget_long(&mut self, position: u32) {
        if self.is_long >> position & 1 != 0 {
            self.long.remove(rank(self.is_long, position));
            self.is_long &= !(1 << position);
        }
    }

    /// A slice that is filling grows faster, as it is cut to size once it is full.
    fn reserve(&mut self, more: usize) {
        if self.bytes.capacity() - self.bytes.len() < more {
            let spare = if self.present == u64::MAX { 8 } else { 2 };
            self.bytes.reserve_exact(more.max(self.bytes.len() / spare));
        }
    }

    /// Moves all the bytes from `from` on, so that they start at `to`.
    fn resize_at(&mut self, from: usize, to: usize) {
        let end = self.bytes.len();
        if to > from {
            self.bytes.resize(end + to - from, 0);
            self.bytes.copy_within(from..end, to);
        } else if to < from {
            self.bytes.drain(to..from);
            if self.bytes.len() < self.bytes.capacity() / 2 {
                self.bytes.shrink_to(self.bytes.len() + self.bytes.len() / 4);
            }
        }
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        let allocation = |size| if size == 0 { 0 } else { footprint(size) };
        allocation(self.bytes.capacity())
            + allocation(self.long.capacity() * size_of::<Box<[u8]>>())
            + self.long.iter().map(|value| footprint(value.len())).sum::<usize>()
    }

    pub fn allocations(&self) -> usize {
        1 + self.long.len()
    }
}

/// Positions with their values.
pub struct Values<'a> {
    slice: &'a Slice,
    positions: u64,
    lengths: &'a [u8],
    offsets: Range<usize>,
}

impl<'a> Values<'a> {
    /// The values back to back, with other bytes after them, and their lengths. A long one's is 0.
    pub fn packed(&self) -> (&'a [u8], &'a [u8]) {
        (&self.slice.bytes[self.offsets.start..], self.lengths)
    }
}

impl<'a> Iterator for Values<'a> {
    type Item = (u32, &'a [u8]);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let (start, len) = (self.offsets.start, *self.lengths.split_off_first()?);
        let position = self.positions.trailing_zeros();
        self.positions ^= 1 << position;
        self.offsets.start += usize::from(len);
        Some((position, self.slice.value(position, start..self.offsets.start)))
    }
}

impl DoubleEndedIterator for Values<'_> {
    #[inline(always)]
    fn next_back(&mut self) -> Option<Self::Item> {
        let (end, len) = (self.offsets.end, *self.lengths.split_off_last()?);
        let position = self.positions.ilog2();
        self.positions ^= 1 << position;
        self.offsets.end -= usize::from(len);
        Some((position, self.slice.value(position, self.offsets.end..end)))
    }
}
