//! Reads a range of a skiplist as it was, in order. See `crate::frozen`.

use super::Skiplist;
use super::lanes::Cursor;
use crate::encoding::members::Members;
use crate::tracker::{Freezable, Tracker, View};
use std::collections::BTreeMap;
use std::ops::Range;

pub struct Walk {
    /// The ranks of the live members that have yet to be passed.
    ahead: Range<usize>,
    reverse: bool,
    /// Those among them that are newer than the instant.
    newer: Members,
    /// The scores of what was ahead when it changed, in the list's order.
    kept: BTreeMap<(i64, Box<[u8]>), f64>,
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
        self.start_walk(Walk::new(0..self.len(), true))
    }
}

/// Sorts as scores do, with both zeros equal.
fn order_of(score: f64) -> i64 {
    let magnitude = score.abs().to_bits() as i64;
    if score < 0.0 { -magnitude } else { magnitude }
}

/// A change of score is a removal and an insertion.
impl Walk {
    pub(crate) fn new(ranks: Range<usize>, reverse: bool) -> Self {
        Self { ahead: ranks, reverse, newer: Members::default(), kept: BTreeMap::new() }
    }

    pub(super) fn before_remove(&mut self, list: &Skiplist, cursor: Cursor) {
        let rank = list.lanes.rank(cursor);
        if rank < self.ahead.start {
            self.ahead = self.ahead.start - 1..self.ahead.end - 1;
        } else if rank < self.ahead.end {
            self.ahead.end -= 1;
            let (id, score) = list.lanes.entry(cursor);
            let name = list.member_names.name(id);
            if self.newer.remove(name).is_none() {
                self.kept.insert((order_of(score), name.into()), score);
            }
        }
    }

    pub(super) fn after_insert(&mut self, list: &Skiplist, member: &[u8]) {
        let (rank, _) = list.rank(member).expect("it was just inserted");
        if rank <= self.ahead.start {
            self.ahead = self.ahead.start + 1..self.ahead.end + 1;
        } else if rank < self.ahead.end {
            self.ahead.end += 1;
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
        let mut live = list.range(self.ahead.clone(), self.reverse).peekable();
        for _ in 0..count {
            let kept = if self.reverse { self.kept.last_entry() } else { self.kept.first_entry() };
            let kept = kept.filter(|kept| {
                let (order, name) = kept.key();
                let is_below = |&(member, score)| (*order, &name[..]) < (order_of(score), member);
                live.peek().is_none_or(|next| is_below(next) != self.reverse)
            });
            if let Some(((_, name), score)) = kept.map(|kept| kept.remove_entry()) {
                visit(&name, score);
                continue;
            }
            let Some((member, score)) = live.next() else { break };
            _ = if self.reverse { self.ahead.next_back() } else { self.ahead.next() };
            if self.newer.is_empty() || self.newer.remove(member).is_none() {
                visit(member, score);
            }
        }
        self.ahead.is_empty() && self.kept.is_empty()
    }
}
