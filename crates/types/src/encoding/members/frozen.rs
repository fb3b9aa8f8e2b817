//! Reads a table as it was, in order of hash position. See `crate::frozen`.

use super::{Member, Members, rehash};
use crate::encoding::segmented::position;
use crate::tracker::{Freezable, Tracker, View};
use std::collections::BTreeMap;

const END: u64 = 1 << 32;
const PREFETCH_DISTANCE: usize = 16;

#[derive(Default)]
pub struct Walk {
    /// The least position that has yet to be read.
    cursor: u64,
    /// The names ahead of the cursor whose members are newer than the instant.
    newer: Members,
    /// What was ahead of the cursor when it changed, by position and then by `keepings`.
    kept: BTreeMap<(u64, u64), Member>,
    keepings: u64,
    is_sorted: bool,
}

impl Freezable for Members {
    type Walk = Walk;

    fn tracker(&mut self) -> &mut Tracker<Self> {
        &mut self.tracker
    }
}

impl Drop for Members {
    fn drop(&mut self) {
        self.leave_to_walk();
    }
}

impl Members {
    pub(crate) fn freeze(&mut self) -> View<Self> {
        self.start_walk(Walk::default())
    }
}

fn position_of(member: &Member) -> u64 {
    position(rehash(member)).into()
}

impl Walk {
    /// The order of a walk that `is_sorted` follows from the names alone, whatever changes meanwhile.
    pub(crate) fn new(is_sorted: bool) -> Self {
        Self { is_sorted, ..Self::default() }
    }

    fn is_before(&self, member: &Member) -> bool {
        self.cursor <= position_of(member)
    }

    fn keep(&mut self, member: &Member) {
        self.keepings += 1;
        self.kept.insert((position_of(member), self.keepings), member.clone());
    }

    pub(super) fn before_add(&mut self, member: &Member) {
        if self.is_before(member) {
            self.newer.insert(member.name());
        }
    }

    pub(super) fn before_update(&mut self, member: &Member) {
        if self.is_before(member) && self.newer.insert(member.name()) {
            self.keep(member);
        }
    }

    pub(super) fn before_remove(&mut self, member: &Member) {
        if self.is_before(member) && self.newer.remove(member.name()).is_none() {
            self.keep(member);
        }
    }

    /// Visits about `count` members, and says whether they were the last.
    pub(crate) fn read(
        &mut self,
        members: &Members,
        count: usize,
        mut visit: impl FnMut(&Member),
    ) -> bool {
        let mut wanted = count;
        while self.cursor < END && wanted > count / 2 {
            let (mut slice, mut kept) = (self.next_slice(members, wanted), Vec::new());
            while let Some(old) = self.kept.first_entry().filter(|old| old.key().0 < self.cursor) {
                kept.push(old.remove());
            }
            wanted = wanted.saturating_sub((slice.len() + kept.len()).max(1));
            if self.is_sorted || !self.newer.is_empty() {
                slice.iter().for_each(|member| member.prefetch());
                slice.retain(|it| self.newer.is_empty() || self.newer.remove(it.name()).is_none());
            }
            slice.extend(&kept);
            if self.is_sorted {
                slice.sort_by_cached_key(|&member| (position_of(member), member.name()));
            }
            for (index, member) in slice.iter().enumerate() {
                slice.get(index + PREFETCH_DISTANCE).inspect(|ahead| ahead.prefetch());
                visit(member);
            }
        }
        self.cursor == END
    }

    /// Moves the cursor over the rest of its segment, or over about `count` if that has far more.
    fn next_slice<'a>(&mut self, members: &'a Members, count: usize) -> Vec<&'a Member> {
        let (mut slice, next) = members.table.rest_of_segment(self.cursor as u32, rehash);
        let segment_end = if next == 0 { END } else { next.into() };
        let mut end = segment_end;
        if slice.len() > 2 * count {
            end = self.cursor + ((end - self.cursor) * count as u64).div_ceil(slice.len() as u64);
        }
        if let Some(((too_far, _), _)) = self.kept.range(..(end, 0)).nth(count) {
            end = too_far + 1;
        }
        if end < segment_end {
            slice.retain(|member| position_of(member) < end);
        }
        self.cursor = end;
        slice
    }
}
