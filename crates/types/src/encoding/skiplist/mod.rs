//! Members in order of score, found by name, by score or by rank: a large sorted set.
//!
//! ```text
//! lane 1   [ -:3 | 7:2 | 9:3 ]                           least score : span, for each node below
//!            |     '-------------.  '---------.
//! lane 0   [ 1:#4 2:#0 5:#6 ] = [ 7:#2 8:#7 ] = [ 9:#1 9:#5 12:#3 ]            score : member id
//!                     ^
//! member names   #0 [ node | "ann" ]  #1 [ node | "bob" ] ...  24 bytes each, short names inline
//!                     ^
//! index    [ id ] ...                                    a segmented table
//! ```
//!
//! The list is unrolled: a node holds up to 61 scores side by side, so a search reads a few runs of
//! adjacent cache lines instead of chasing a pointer for each step. It is also deterministic: an
//! entry is promoted to the lane above when its node splits, not when a coin says so, which gives
//! it the shape and the worst case of a counted B+ tree.
//!
//! Each member knows its node, and each node the one above it. A rank, a removal or the first half
//! of a change of score therefore climbs from the member, and compares no scores or names at all.
//! The price is that reading a score visits the node too.

pub(crate) mod frozen;
mod lanes;
mod member_names;
mod node;

#[cfg(test)]
mod tests;

use super::segmented::{Place, Segmented};
use crate::tracker::Tracker;
use arrayvec::ArrayVec;
use lanes::{Cursor, Lanes};
use member_names::{MemberId, MemberNames};
use minium_base::bytes;
use minium_base::hash::hash;
use node::SLOTS;
use std::cmp::Reverse;
use std::ops::Range;

/// Scores are never NaN.
#[derive(Default)]
pub struct Skiplist {
    index: Segmented<MemberId>,
    member_names: MemberNames,
    lanes: Lanes,
    /// Told of every change.
    tracker: Tracker<Self>,
}

#[inline(always)]
fn hasher(member_names: &MemberNames) -> impl Fn(&MemberId) -> u64 {
    |&id| hash(member_names.name(id))
}

impl Clone for Skiplist {
    fn clone(&self) -> Self {
        let index = self.index.clone_with(|&id| id, hasher(&self.member_names));
        Self {
            index,
            member_names: self.member_names.clone(),
            lanes: self.lanes.clone(),
            tracker: Tracker::default(),
        }
    }
}

impl Skiplist {
    /// See `Value::relocate_piece`.
    pub fn relocate_piece(&mut self, cursor: &mut u64) -> Option<usize> {
        let index = *cursor as usize;
        *cursor += 1;
        [self.member_names.relocate(index), self.lanes.relocate(index)]
            .into_iter()
            .flatten()
            .reduce(|a, b| a + b)
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.index.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.index.is_empty()
    }

    pub fn heap_bytes(&self) -> usize {
        self.index.heap_bytes() + self.member_names.heap_bytes() + self.lanes.heap_bytes()
    }

    pub fn allocations(&self) -> usize {
        self.member_names.allocations() + self.lanes.node_count()
    }

    /// Starts loading the index in round 0, and the member that it points to in round 1.
    #[inline]
    pub fn prefetch(&self, member: &[u8], round: u8) {
        let hash = hash(member);
        if round == 0 {
            self.index.prefetch(hash);
        } else if let Some(&id) = self.index.likely(hash) {
            self.member_names.prefetch(id);
        }
    }

    #[inline(always)]
    fn find(&self, member: &[u8], hash: u64) -> Option<Cursor> {
        let &id = self.index.find(hash, |&id| bytes::equal(self.member_names.name(id), member))?;
        Some(self.lanes.cursor_of(id, &self.member_names))
    }

    #[inline]
    pub fn score(&self, member: &[u8]) -> Option<f64> {
        self.find(member, hash(member)).map(|cursor| self.lanes.entry(cursor).1)
    }

    /// How many members come before this one, and its score.
    #[inline]
    pub fn rank(&self, member: &[u8]) -> Option<(usize, f64)> {
        let cursor = self.find(member, hash(member))?;
        Some((self.lanes.rank(cursor), self.lanes.entry(cursor).1))
    }

    /// Shows `decide` the member's score, if it has one, and stores the score that it returns.
    #[inline]
    pub fn update(&mut self, member: &[u8], decide: impl FnOnce(Option<f64>) -> Option<f64>) {
        let hash = hash(member);
        let found = self.find(member, hash);
        match (found, decide(found.map(|cursor| self.lanes.entry(cursor).1))) {
            (_, None) => return,
            (Some(cursor), Some(score)) => {
                self.tracker.tell(|walk| walk.before_remove(self, cursor));
                self.lanes.rescore(cursor, score, &mut self.member_names)
            }
            (None, Some(score)) => {
                let id = self.member_names.push(member);
                self.index.insert(hash, id, hasher(&self.member_names));
                self.lanes.insert(id, score, &mut self.member_names);
            }
        }
        self.tracker.tell(|walk| walk.after_insert(self, member));
    }

    pub fn remove(&mut self, member: &[u8]) -> bool {
        let hash = hash(member);
        self.find(member, hash).map(|cursor| self.remove_at(cursor, hash)).is_some()
    }

    pub fn remove_range(&mut self, mut ranks: Range<usize>) {
        while let Some(last) = ranks.clone().next_back() {
            // A walk is told of each removal with the others in place.
            let most = if self.tracker.is_on() { 1 } else { ranks.len() };
            ranks.end -= self.remove_up_to(self.lanes.seek(last), most);
        }
    }

    /// Removes the member at `cursor`, and up to `most` in all of those before it in its node.
    fn remove_up_to(&mut self, cursor: Cursor, most: usize) -> usize {
        self.tracker.tell(|walk| walk.before_remove(self, cursor));
        let ids = self.lanes.ids_up_to(cursor, most);
        ids.iter().for_each(|&id| self.member_names.prefetch(id));
        let mut gone = ArrayVec::<_, SLOTS>::new();
        gone.extend(ids.iter().map(|&id| (id, hash(self.member_names.name(id)))));
        gone.iter().for_each(|&(_, hash)| self.index.prefetch(hash));
        self.lanes.remove(cursor, gone.len(), &mut self.member_names);
        // From the top down, none of these is given another's id.
        gone.sort_unstable_by_key(|&(id, _)| Reverse(id));
        gone.iter().for_each(|&(id, hash)| self.forget(id, hash));
        gone.len()
    }

    fn remove_at(&mut self, cursor: Cursor, hash: u64) {
        self.tracker.tell(|walk| walk.before_remove(self, cursor));
        let id = self.lanes.entry(cursor).0;
        self.lanes.remove(cursor, 1, &mut self.member_names);
        self.forget(id, hash);
    }

    /// For a member that has left the lanes. The one with the last id takes over its own, so that the
    /// member names have no holes.
    fn forget(&mut self, id: MemberId, its_hash: u64) {
        let last = self.len() as MemberId - 1;
        self.index.remove(self.place_of(id, its_hash), hasher(&self.member_names));
        if id != last {
            *self.index.at_mut(self.place_of(last, hash(self.member_names.name(last)))) = id;
            self.lanes.set_id(self.lanes.cursor_of(last, &self.member_names), id);
        }
        self.member_names.swap_remove(id);
    }

    #[inline(always)]
    fn place_of(&self, id: MemberId, hash: u64) -> Place {
        self.index.locate(hash, |&other| other == id).expect("an indexed member")
    }

    /// How many members have a score that `is_before` holds for. It must hold for a prefix.
    pub fn partition_by_score(&self, is_before: impl Fn(f64) -> bool) -> usize {
        self.lanes.partition_by_score(is_before)
    }

    /// Like `partition_by_score`, for names, which are in order if all scores are equal.
    pub fn partition_by_name(&self, is_before: impl Fn(&[u8]) -> bool) -> usize {
        self.lanes.partition_by_id(|id| is_before(self.member_names.name(id)))
    }

    /// The members at `ranks`, which must all exist, with their scores.
    #[inline]
    pub fn range(&self, ranks: Range<usize>, reverse: bool) -> Iter<'_> {
        let cursor = match ranks.len() {
            0 => Cursor::default(),
            _ => self.lanes.seek(if reverse { ranks.end - 1 } else { ranks.start }),
        };
        Iter { list: self, cursor, remaining: ranks.len(), reverse }
    }

    /// Visits about `count` members from `cursor` on, and returns the next cursor, or 0 at the end.
    pub fn scan(&self, cursor: u32, count: usize, mut visit: impl FnMut(&[u8], f64)) -> u32 {
        self.index.scan(cursor, count, hasher(&self.member_names), |&id| {
            visit(
                self.member_names.name(id),
                self.lanes.entry(self.lanes.cursor_of(id, &self.member_names)).1,
            )
        })
    }
}

#[derive(Clone)]
pub struct Iter<'a> {
    list: &'a Skiplist,
    cursor: Cursor,
    remaining: usize,
    reverse: bool,
}

impl<'a> Iterator for Iter<'a> {
    type Item = (&'a [u8], f64);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        /// Neighbours in order are far apart in the member names, so their names are loaded ahead.
        const AHEAD: usize = 8;
        self.remaining = self.remaining.checked_sub(1)?;
        let Skiplist { member_names, lanes, .. } = self.list;
        let (id, score) = lanes.entry(self.cursor);
        let ahead = if self.reverse { -(AHEAD as isize) } else { AHEAD as isize };
        if self.remaining >= AHEAD
            && let Some(coming) = lanes.id_nearby(self.cursor, ahead)
        {
            member_names.prefetch(coming);
        }
        if self.remaining > 0 {
            self.cursor = lanes.step(self.cursor, self.reverse);
        }
        Some((member_names.name(id), score))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.remaining, Some(self.remaining))
    }
}
