//! Reads a table as it was, in order of hash position. See `crate::frozen`.

use super::{Member, Members, rehash};
use crate::encoding::segmented::position;
use crate::frozen::{Freezable, Tracker, View};

const END: u64 = 1 << 32;
const PREFETCH_DISTANCE: usize = 16;

#[derive(Default)]
pub struct Walk {
    /// The least position that has yet to be read.
    cursor: u64,
    /// The names ahead of the cursor whose members are newer than the instant.
    newer: Members,
    /// What was ahead of the cursor when it changed.
    kept: Vec<Member>,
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

impl Walk {
    fn is_before(&self, member: &Member) -> bool {
        self.cursor <= position(rehash(member)).into()
    }

    pub(super) fn before_add(&mut self, member: &Member) {
        if self.is_before(member) {
            self.newer.insert(member.name());
        }
    }

    pub(super) fn before_update(&mut self, member: &Member) {
        if self.is_before(member) && self.newer.insert(member.name()) {
            self.kept.push(member.clone());
        }
    }

    pub(super) fn before_remove(&mut self, member: &Member) {
        if self.is_before(member) && self.newer.remove(member.name()).is_none() {
            self.kept.push(member.clone());
        }
    }

    /// Visits about `count` members, and says whether they were the last.
    pub(crate) fn read(
        &mut self,
        members: &Members,
        count: usize,
        mut visit: impl FnMut(&Member),
    ) -> bool {
        self.kept.drain(self.kept.len().saturating_sub(count)..).for_each(|old| visit(&old));
        let mut wanted = count;
        while self.cursor < END && wanted > count / 2 {
            let slice = self.next_slice(members, wanted);
            for (index, member) in slice.iter().enumerate() {
                slice.get(index + PREFETCH_DISTANCE).inspect(|ahead| ahead.prefetch());
                if self.newer.is_empty() || self.newer.remove(member.name()).is_none() {
                    visit(member);
                }
            }
            wanted = wanted.saturating_sub(slice.len().max(1));
        }
        self.cursor == END && self.kept.is_empty()
    }

    /// Moves the cursor over the rest of its segment, or over about `count` if that has far more.
    fn next_slice<'a>(&mut self, members: &'a Members, count: usize) -> Vec<&'a Member> {
        let (mut slice, next) = members.table.rest_of_segment(self.cursor as u32, rehash);
        let mut end = if next == 0 { END } else { next.into() };
        if slice.len() > 2 * count {
            end = self.cursor + ((end - self.cursor) * count as u64).div_ceil(slice.len() as u64);
            slice.retain(|member| u64::from(position(rehash(member))) < end);
        }
        self.cursor = end;
        slice
    }
}
