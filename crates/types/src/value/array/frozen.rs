//! Reads an array's slices as they were. See `crate::frozen`.

use super::{Array, Parts};
use crate::encoding::array_slice::{POSITIONS, Slice};
use crate::tracker::{Freezable, Tracker, View};
use std::collections::BTreeMap;
use std::ops::Range;

pub struct ArrayWalk {
    /// The numbers of the slices that have yet to be read.
    ahead: Range<u64>,
    /// Those that have changed. One that was not there is empty.
    old: BTreeMap<u64, Slice>,
}

impl Freezable for Parts {
    type Walk = ArrayWalk;

    fn tracker(&mut self) -> &mut Tracker<Self> {
        &mut self.tracker
    }
}

impl Drop for Parts {
    fn drop(&mut self) {
        self.leave_to_walk();
    }
}

impl ArrayWalk {
    pub(super) fn before_change(&mut self, number: u64, slice: &Slice) {
        if self.ahead.contains(&number) {
            self.old.entry(number).or_insert_with(|| slice.clone());
        }
    }

    /// Takes over a slice that has left the array, if it is still needed.
    pub(super) fn after_drop(&mut self, number: u64, slice: &mut Slice) {
        if self.ahead.contains(&number) {
            self.old.entry(number).or_insert_with(|| std::mem::take(slice));
        }
    }

    fn read(&mut self, parts: &Parts, count: usize, mut visit: impl FnMut(u64, &[u8])) -> bool {
        let mut spent = 0;
        while spent < count {
            let live = parts.slices.range(self.ahead.clone()).next();
            let is_first = |number: u64| live.is_none_or(|(&live, _)| number <= live);
            let old = self.old.first_entry().filter(|old| is_first(*old.key()));
            let old = old.map(|old| old.remove_entry());
            let Some((&number, slice)) = old.as_ref().map(|(number, it)| (number, it)).or(live)
            else {
                return true;
            };
            for (position, value) in slice.range(0, POSITIONS as u32 - 1) {
                visit(number * POSITIONS + u64::from(position), value);
            }
            (self.ahead.start, spent) = (number + 1, spent + slice.len().max(1));
        }
        false
    }
}

pub(crate) struct FrozenArray(View<Parts>);

impl FrozenArray {
    /// Visits about `count` values with their indexes, and says whether they were the last.
    pub fn read(&self, live: &Array, count: usize, visit: impl FnMut(u64, &[u8])) -> bool {
        self.0.read(Some(&live.0), |walk, parts| walk.read(parts, count, visit))
    }
}

impl Array {
    pub(crate) fn freeze(&mut self) -> FrozenArray {
        let walk = ArrayWalk { ahead: 0..self.len().div_ceil(POSITIONS), old: BTreeMap::new() };
        FrozenArray(self.0.start_walk(walk))
    }

    pub(crate) fn thaw(&mut self) {
        self.0.thaw();
    }

    /// Returns what is left of the old content, which may be freed on any thread.
    pub fn replace(&mut self, new: Self) -> Self {
        self.0.leave_to_walk();
        std::mem::replace(self, new)
    }
}
