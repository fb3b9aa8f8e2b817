//! The array type: strings at any 64-bit indexes, and a cursor for appending.
//!
//! It is a B-tree of the [`Slice`]s that have anything in them, so a gap costs nothing.

mod frozen;
#[cfg(test)]
mod tests;

pub(crate) use frozen::FrozenArray;

use super::stream::tree_bytes;
use crate::encoding::array_slice::{POSITIONS, Slice, Values};
use crate::tracker::Tracker;
use minium_base::float;
use minium_base::memory::footprint;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

/// One less than the greatest number, so that an array's length is a number too.
pub const LAST_INDEX: u64 = u64::MAX - 1;

#[derive(Default)]
pub struct Array(Box<Parts>);

#[derive(Default)]
struct Parts {
    /// By first index over `POSITIONS`. None is empty.
    slices: BTreeMap<u64, Slice>,
    totals: Totals,
    cursor: u64,
    /// Told of every change to a slice.
    tracker: Tracker<Self>,
}

/// Sums over the slices.
#[derive(Default)]
struct Totals {
    count: usize,
    bytes: usize,
    allocations: usize,
}

impl Totals {
    #[inline]
    fn add(&mut self, slice: &Slice) {
        self.count += slice.len();
        self.bytes += slice.heap_bytes();
        self.allocations += slice.allocations() - 1;
    }

    #[inline]
    fn edit<T>(&mut self, slice: &mut Slice, edit: impl FnOnce(&mut Slice) -> T) -> T {
        self.count -= slice.len();
        self.bytes -= slice.heap_bytes();
        self.allocations -= slice.allocations() - 1;
        let result = edit(slice);
        self.add(slice);
        result
    }
}

#[inline(always)]
fn split(index: u64) -> (u64, u32) {
    (index / POSITIONS, (index % POSITIONS) as u32)
}

/// The first and the last position of the slice `number` that are among `indexes`.
#[inline(always)]
fn clip(indexes: &RangeInclusive<u64>, number: u64) -> (u32, u32) {
    let position = |index: u64| index.saturating_sub(number * POSITIONS).min(POSITIONS - 1) as u32;
    (position(*indexes.start()), position(*indexes.end()))
}

fn slice_numbers(indexes: &RangeInclusive<u64>) -> RangeInclusive<u64> {
    indexes.start() / POSITIONS..=indexes.end() / POSITIONS
}

/// No range of indexes that is passed in may be backwards.
impl Array {
    /// How many indexes have a value.
    #[inline]
    pub fn count(&self) -> usize {
        self.0.totals.count
    }

    pub fn is_empty(&self) -> bool {
        self.count() == 0
    }

    /// One more than the greatest index that has a value.
    pub fn len(&self) -> u64 {
        let last = self.0.slices.last_key_value();
        last.map_or(0, |(number, slice)| {
            number * POSITIONS + u64::from(slice.present().ilog2()) + 1
        })
    }

    /// Where ARINSERT writes next.
    pub fn cursor(&self) -> u64 {
        self.0.cursor
    }

    pub fn set_cursor(&mut self, cursor: u64) {
        self.0.cursor = cursor;
    }

    #[inline]
    pub fn get(&self, index: u64) -> Option<&[u8]> {
        let (number, position) = split(index);
        self.0.slices.get(&number)?.get(position)
    }

    /// The values among `indexes`, with their indexes.
    #[inline]
    pub fn range(
        &self,
        indexes: RangeInclusive<u64>,
    ) -> impl DoubleEndedIterator<Item = (u64, &[u8])> {
        self.range_by_slice(indexes).flat_map(|(first, values)| {
            values.map(move |(position, value)| (first + u64::from(position), value))
        })
    }

    /// `range`, a slice at a time, with the index of each one's position 0.
    #[inline]
    pub fn range_by_slice(
        &self,
        indexes: RangeInclusive<u64>,
    ) -> impl DoubleEndedIterator<Item = (u64, Values<'_>)> {
        self.0.slices.range(slice_numbers(&indexes)).map(move |(&number, slice)| {
            let (first, last) = clip(&indexes, number);
            (number * POSITIONS, slice.range(first, last))
        })
    }

    /// How many values are among `indexes`.
    pub fn count_in(&self, indexes: RangeInclusive<u64>) -> usize {
        let of_slice = |(&number, slice): (&u64, &Slice)| {
            let (first, last) = clip(&indexes, number);
            (slice.present() << (63 - last) >> (63 - last + first)).count_ones() as usize
        };
        self.0.slices.range(slice_numbers(&indexes)).map(of_slice).sum()
    }

    /// Stores values from `first` on, up to `LAST_INDEX` at most, and returns how many are new.
    pub fn set<T: AsRef<[u8]>>(&mut self, first: u64, mut values: &[T]) -> usize {
        let (Parts { slices, totals, tracker, .. }, mut index) = (&mut *self.0, first);
        let count_before = totals.count;
        while !values.is_empty() {
            let (number, position) = split(index);
            let fitting = values.len().min(POSITIONS as usize - position as usize);
            let (now, later) = values.split_at(fitting);
            let slice = slices.entry(number).or_default();
            tracker.tell(|walk| walk.before_change(number, slice));
            totals.edit(slice, |slice| slice.set_run(position, now));
            (values, index) = (later, index + fitting as u64);
        }
        totals.count - count_before
    }

    /// Says whether there was a value.
    pub fn remove(&mut self, index: u64) -> bool {
        let Parts { slices, totals, tracker, .. } = &mut *self.0;
        let (number, position) = split(index);
        let Some(slice) = slices.get_mut(&number) else { return false };
        tracker.tell(|walk| walk.before_change(number, slice));
        let existed = totals.edit(slice, |slice| slice.remove(position));
        if slice.is_empty() {
            totals.edit(slice, std::mem::take);
            slices.remove(&number);
        }
        existed
    }

    /// Moves the slices that it empties to `emptied`, for the caller to free.
    pub fn remove_range(&mut self, indexes: RangeInclusive<u64>, emptied: &mut Vec<Slice>) {
        let Parts { slices, totals, tracker, .. } = &mut *self.0;
        let gone = slices.extract_if(slice_numbers(&indexes), |&number, slice| {
            let (first, last) = clip(&indexes, number);
            let is_whole =
                first <= slice.present().trailing_zeros() && slice.present().ilog2() <= last;
            if is_whole {
                let dropped = emptied.push_mut(totals.edit(slice, std::mem::take));
                tracker.tell(|walk| walk.after_drop(number, dropped));
            } else {
                tracker.tell(|walk| walk.before_change(number, slice));
                totals.edit(slice, |it| (first..=last).rev().for_each(|at| _ = it.remove(at)));
            }
            is_whole
        });
        gone.for_each(drop);
    }

    pub fn slices(&self) -> impl ExactSizeIterator<Item = &Slice> {
        self.0.slices.values()
    }

    pub fn encoding(&self) -> &'static str {
        "sliced-array"
    }

    pub fn heap_bytes(&self) -> usize {
        footprint(size_of::<Parts>())
            + tree_bytes::<u64, Slice>(self.0.slices.len())
            + self.0.totals.bytes
    }

    pub fn allocations(&self) -> usize {
        2 + self.0.slices.len() + self.0.totals.allocations
    }

    pub(super) fn relocate_piece(&mut self, cursor: &mut u64) -> Option<usize> {
        let (number, slice) = self.0.slices.range_mut(*cursor..).next()?;
        *cursor = number + 1;
        self.0.totals.edit(slice, |slice| *slice = slice.clone());
        Some(slice.heap_bytes())
    }
}

impl Clone for Array {
    /// A copied slice has no spare room, so the bytes are counted afresh.
    fn clone(&self) -> Self {
        let (slices, mut totals) = (self.0.slices.clone(), Totals::default());
        slices.values().for_each(|slice| totals.add(slice));
        Self(Box::new(Parts { slices, totals, cursor: self.0.cursor, tracker: Tracker::default() }))
    }
}

/// The value that Redis means by an element that it holds as a double.
pub fn spell_double(number: f64) -> impl AsRef<[u8]> {
    let mut text = arrayvec::ArrayVec::<u8, 34>::from_iter(float::format(number).iter().copied());
    if text.iter().all(|byte| matches!(byte, b'-' | b'0'..=b'9')) {
        text.extend(*b".0");
    }
    text
}
