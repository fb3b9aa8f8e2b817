//! Reads a skiplist as it was, from the top down. See `crate::frozen`.

use super::Skiplist;
use super::lanes::Cursor;
use crate::encoding::members::{Member, Members};
use crate::frozen::{Freezable, Tracker, View};

pub struct Walk {
    /// The members of a lesser rank than this have yet to be passed.
    ahead: usize,
    /// Those among them that are newer than the instant.
    newer: Members,
    /// What was ahead when it changed.
    kept: Vec<(Member, f64)>,
}

impl Freezable for Skiplist {
    type Walk = Walk;

    fn tracker(&mut self) -> &mut Tracker<Self> {
        &mut self.tracker
    }
}

impl Drop for Skiplist {
    fn drop(&mut self) {
        self.leave_to_walk();
    }
}

impl Skiplist {
    pub(crate) fn freeze(&mut self) -> View<Self> {
        self.start_walk(Walk { ahead: self.len(), newer: Members::default(), kept: Vec::new() })
    }
}

/// A change of score is a removal and an insertion.
impl Walk {
    pub(super) fn before_remove(&mut self, list: &Skiplist, cursor: Cursor) {
        if list.lanes.rank(cursor) < self.ahead {
            self.ahead -= 1;
            let (id, score) = list.lanes.entry(cursor);
            let name = list.member_names.name(id);
            if self.newer.remove(name).is_none() {
                self.kept.push((Member::new(name, b"", None), score));
            }
        }
    }

    pub(super) fn after_insert(&mut self, list: &Skiplist, member: &[u8]) {
        if list.rank(member).is_some_and(|(rank, _)| rank < self.ahead) {
            self.ahead += 1;
            self.newer.insert(member);
        }
    }

    /// Visits about `count` members, and says whether they were the last.
    pub(crate) fn read(
        &mut self,
        list: &Skiplist,
        count: usize,
        mut visit: impl FnMut(&[u8], f64),
    ) -> bool {
        let kept = self.kept.drain(self.kept.len().saturating_sub(count)..);
        kept.for_each(|(member, score)| visit(member.name(), score));
        let ranks = self.ahead.saturating_sub(count)..self.ahead;
        self.ahead = ranks.start;
        for (member, score) in list.range(ranks, true) {
            if self.newer.is_empty() || self.newer.remove(member).is_none() {
                visit(member, score);
            }
        }
        self.ahead == 0 && self.kept.is_empty()
    }
}
