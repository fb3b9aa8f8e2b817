//! A sorted set of integers in one allocation, each in as few bytes as their spread needs.
//!
//! ```text
//! 0         8       12      16
//! +---------+-------+-------+-------------+-------------+- - -
//! | least   | len   | width | 1st integer | 2nd integer |
//! | i64     | u32   | u32   | `width` low bytes of each, LE, in ascending order
//! +---------+-------+-------+-------------+-------------+- - -
//! ```
//!
//! Invariant: every integer is less than `256^width` above `least`, so its low bytes identify it.
//! Identifiers and timestamps are large but close together, and take two or three bytes each. Since
//! the bytes are not offsets, a new least integer rewrites nothing. The width never shrinks.
//!
//! An integer is read by loading the word, or the vector, that *ends* with it. The header keeps
//! such a load inside the allocation, so no padding follows the last integer.

mod block;
#[cfg(target_arch = "x86_64")]
mod simd;
#[cfg(test)]
mod tests;

use block::{Block, HEADER};
use minium_base::vectorise::vectorise;
use std::hint::select_unpredictable;

#[derive(Clone)]
pub struct IntSet(Block);

impl Default for IntSet {
    fn default() -> Self {
        Self(Block::new(0, 1))
    }
}

impl IntSet {
    /// The most integers that a set may hold.
    pub const MAX_LEN: usize = 1 << 30;

    /// `numbers` ascend, without repeats.
    pub fn from_sorted(numbers: &[i64]) -> Self {
        debug_assert!(numbers.is_sorted_by(|left, right| left < right));
        let (Some(&least), Some(&greatest)) = (numbers.first(), numbers.last()) else {
            return Self::default();
        };
        Self::pack(numbers.iter().copied(), least, width_for(greatest.abs_diff(least)))
    }

    fn pack(numbers: impl ExactSizeIterator<Item = i64>, least: i64, width: usize) -> Self {
        let mut set = Self(Block::new(numbers.len(), width));
        set.0.set_least(least);
        fn fill<const WIDTH: usize>(body: &mut [u8], numbers: impl Iterator<Item = i64>) {
            for (target, number) in body.as_chunks_mut::<WIDTH>().0.iter_mut().zip(numbers) {
                target.copy_from_slice(&number.to_le_bytes()[..WIDTH]);
            }
        }
        match width {
            1 => fill::<1>(set.0.body_mut(), numbers),
            2 => fill::<2>(set.0.body_mut(), numbers),
            3 => fill::<3>(set.0.body_mut(), numbers),
            4 => fill::<4>(set.0.body_mut(), numbers),
            _ => numbers.enumerate().for_each(|(index, number)| set.write(index, number)),
        }
        set
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn heap_bytes(&self) -> usize {
        self.0.heap_bytes()
    }

    /// Starts loading the header and the first integers.
    #[inline]
    pub fn prefetch(&self) {
        self.0.prefetch();
    }

    /// The integer with `index` smaller ones.
    #[inline]
    pub fn get(&self, index: usize) -> i64 {
        self.0.least().wrapping_add_unsigned(self.offset_at(index))
    }

    /// In ascending order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = i64> + ExactSizeIterator + Clone {
        (0..self.len()).map(|index| self.get(index))
    }

    #[inline]
    pub fn contains(&self, number: i64) -> bool {
        self.search(number).is_ok()
    }

    /// Keeps those of `numbers`, which ascend, that are in the set if `are_members`, or else the others.
    pub fn sift(&self, numbers: &mut Vec<i64>, are_members: bool) {
        const BLOCK: usize = 8;
        if self.is_empty() || numbers.len() < self.len() / BLOCK {
            return numbers.retain(|&number| self.contains(number) == are_members);
        }
        let mut own = Vec::with_capacity(self.len().next_multiple_of(BLOCK));
        own.extend(self.iter());
        own.resize(self.len().next_multiple_of(BLOCK), own[self.len() - 1]);
        // Each number is compared at once with the only block that could hold it.
        let kept = vectorise(
            #[inline(always)]
            || {
                let (blocks, mut at, mut kept) = (own.as_chunks::<BLOCK>().0, 0, 0);
                for index in 0..numbers.len() {
                    let number = numbers[index];
                    while at + 1 < blocks.len() && blocks[at][BLOCK - 1] < number {
                        at += 1;
                    }
                    let is_member = blocks[at].iter().fold(false, |is, &own| is | (own == number));
                    numbers[kept] = number;
                    kept += usize::from(is_member == are_members);
                }
                kept
            },
        );
        numbers.truncate(kept);
    }

    /// Says whether `number` is new.
    pub fn insert(&mut self, number: i64) -> bool {
        let Err(index) = self.search(number) else { return false };
        let len = self.len();
        if index == 0 || index == len {
            self.cover(number);
        }
        let width = self.0.width();
        self.0.resize(len + 1);
        self.0.body_mut().copy_within(index * width..len * width, (index + 1) * width);
        self.write(index, number);
        true
    }

    /// Says whether `number` was there.
    pub fn remove(&mut self, number: i64) -> bool {
        self.search(number).map(|index| self.remove_at(index)).is_ok()
    }

    pub fn remove_at(&mut self, index: usize) {
        let width = self.0.width();
        self.0.body_mut().copy_within((index + 1) * width.., index * width);
        self.truncate(self.len() - 1);
    }

    /// Keeps the integers that `keep` accepts, asking in ascending order.
    pub fn retain(&mut self, mut keep: impl FnMut(i64) -> bool) {
        let mut kept = 0;
        for index in 0..self.len() {
            let number = self.get(index);
            if keep(number) {
                self.write(kept, number);
                kept += 1;
            }
        }
        self.truncate(kept);
    }

    fn truncate(&mut self, len: usize) {
        self.0.resize(len);
        if len > 0 {
            self.0.set_least(self.get(0));
        }
    }

    /// Keeps the invariant true for `number`, which is about to become the least or the greatest.
    fn cover(&mut self, number: i64) {
        let Some(greatest) = self.iter().next_back() else { return self.0.set_least(number) };
        let least = number.min(self.0.least());
        let width = width_for(number.max(greatest).abs_diff(least));
        if width > self.0.width() {
            *self = Self::pack(self.iter(), least, width);
        } else {
            self.0.set_least(least);
        }
    }

    fn write(&mut self, index: usize, number: i64) {
        let width = self.0.width();
        let target = &mut self.0.body_mut()[index * width..][..width];
        minium_base::bytes::copy(&number.to_le_bytes()[..width], target);
    }

    /// How far the integer at `index` is above the least.
    #[inline(always)]
    fn offset_at(&self, index: usize) -> u64 {
        let width = self.0.width();
        let word = self.0.bytes()[..HEADER + (index + 1) * width].last_chunk().expect("a header");
        let spare_bits = 64 - 8 * width;
        u64::from_le_bytes(*word).wrapping_sub((self.0.least() as u64) << spare_bits) >> spare_bits
    }

    /// The index of `number`, or else the index that it would take.
    #[inline]
    fn search(&self, number: i64) -> Result<usize, usize> {
        if self.is_empty() || number < self.0.least() {
            return Err(0);
        }
        let offset = number.abs_diff(self.0.least());
        let index = self.last_at_most(offset);
        if self.offset_at(index) == offset { Ok(index) } else { Err(index + 1) }
    }

    #[inline]
    fn last_at_most(&self, offset: u64) -> usize {
        #[cfg(target_arch = "x86_64")]
        if let Some(index) = simd::last_at_most(self, offset) {
            return index;
        }
        self.bisect(offset, 1)
    }

    /// The start of at most `window` integers, among which is the last with `offset` or less.
    #[inline(always)]
    fn bisect(&self, offset: u64, window: usize) -> usize {
        let (mut start, mut len) = (0, self.len());
        while len > window {
            let middle = start + len / 2;
            start = select_unpredictable(self.offset_at(middle) <= offset, middle, start);
            len -= len / 2;
        }
        start
    }
}

fn width_for(spread: u64) -> usize {
    (spread | 1).ilog2() as usize / 8 + 1
}
