//! The table behind large sets and hashes: distinct byte strings, each a [`Member`].
//!
//! ```text
//! Segmented   [ handle | handle |        | handle ]    seven bytes a bucket
//!                 |      inline              |
//!                 v                          v
//!             [ name | value ]           [ deadline | name | value ]
//! ```
//!
//! It grows and shrinks without a pause. It stores deadlines, but does not act on them.

pub(crate) mod frozen;
mod member;

#[cfg(test)]
mod tests;

use super::segmented::{Place, Segmented};
use crate::tracker::Tracker;
pub use member::Member;
use minium_base::hash::hash;
use minium_base::{UnixMs, bytes, memory};

#[derive(Default)]
pub struct Members {
    table: Segmented<Member>,
    /// The sum of the members' `heap_bytes`.
    member_bytes: usize,
    /// Told of every change.
    tracker: Tracker<Self>,
}

#[inline(always)]
fn rehash(member: &Member) -> u64 {
    hash(member.name())
}

impl Members {
    /// However large `capacity` is, this allocates one segment at most.
    pub fn with_capacity(capacity: usize) -> Self {
        Self {
            table: Segmented::with_capacity(capacity),
            member_bytes: 0,
            tracker: Tracker::default(),
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.table.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    /// Everything but the `Members` itself, which its owner may have boxed.
    pub fn heap_bytes(&self) -> usize {
        self.table.heap_bytes() + self.member_bytes
    }

    #[inline(always)]
    fn locate(&self, hash: u64, name: &[u8]) -> Option<Place> {
        self.table.locate(hash, |member| bytes::equal(member.name(), name))
    }

    #[inline]
    pub fn find(&self, name: &[u8]) -> Option<&Member> {
        self.table.find(hash(name), |member| bytes::equal(member.name(), name))
    }

    #[inline]
    pub fn contains(&self, name: &[u8]) -> bool {
        self.find(name).is_some()
    }

    /// Adds `name` with no value, unless it is there already. Says whether it was added.
    #[inline]
    pub fn insert(&mut self, name: &[u8]) -> bool {
        let hash = hash(name);
        let is_new = self.locate(hash, name).is_none();
        if is_new {
            self.add(hash, Member::new(name, b"", None));
        }
        is_new
    }

    /// Adds `name`, or replaces its value and deadline. If it was there, returns its old deadline.
    #[inline]
    pub fn put(
        &mut self,
        name: &[u8],
        value: &[u8],
        deadline: Option<UnixMs>,
    ) -> Option<Option<UnixMs>> {
        let hash = hash(name);
        let Some(place) = self.locate(hash, name) else {
            self.add(hash, Member::new(name, value, deadline));
            return None;
        };
        let member = self.table.at_mut(place);
        self.tracker.tell(|walk| walk.before_update(member));
        let old_deadline = member.deadline();
        self.member_bytes -= member.heap_bytes();
        member.update(value, deadline);
        self.member_bytes += member.heap_bytes();
        Some(old_deadline)
    }

    /// If `name` is there, changes its deadline and returns the old one.
    pub fn set_deadline(
        &mut self,
        name: &[u8],
        deadline: Option<UnixMs>,
    ) -> Option<Option<UnixMs>> {
        let member = self.table.at_mut(self.locate(hash(name), name)?);
        self.tracker.tell(|walk| walk.before_update(member));
        let old = std::mem::replace(member, Member::new(name, member.value(), deadline));
        self.member_bytes = self.member_bytes + member.heap_bytes() - old.heap_bytes();
        Some(old.deadline())
    }

    #[inline]
    fn add(&mut self, hash: u64, member: Member) {
        self.tracker.tell(|walk| walk.before_add(&member));
        self.member_bytes += member.heap_bytes();
        self.table.insert(hash, member, rehash);
    }

    #[inline]
    fn take(&mut self, place: Place) -> Member {
        let member = self.table.remove(place, rehash);
        self.tracker.tell(|walk| walk.before_remove(&member));
        self.member_bytes -= member.heap_bytes();
        member
    }

    #[inline]
    pub fn remove(&mut self, name: &[u8]) -> Option<Member> {
        self.locate(hash(name), name).map(|place| self.take(place))
    }

    fn locate_due(&self, deadline: UnixMs, hash: u64) -> Option<Place> {
        self.table
            .locate(hash, |member| member.deadline() == Some(deadline) && rehash(member) == hash)
    }

    /// A member that has this deadline, and whose name has this hash.
    pub fn find_due(&self, deadline: UnixMs, hash: u64) -> Option<&Member> {
        self.locate_due(deadline, hash).map(|place| self.table.at(place))
    }

    /// Removes the member that `find_due` finds.
    pub fn remove_due(&mut self, deadline: UnixMs, hash: u64) -> Option<Member> {
        self.locate_due(deadline, hash).map(|place| self.take(place))
    }

    /// Each member is equally likely.
    pub fn random(&self) -> Option<&Member> {
        self.table.random().map(|place| self.table.at(place))
    }

    pub fn remove_random(&mut self) -> Option<Member> {
        self.table.random().map(|place| self.take(place))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Member> + Clone {
        /// Neighbours in the table are far apart in memory, so their bytes are loaded ahead.
        const AHEAD: usize = 12;
        let mut ahead = self.table.iter();
        ahead.by_ref().take(AHEAD).for_each(Member::prefetch);
        self.table.iter().inspect(move |_| ahead.next().map_or((), Member::prefetch))
    }

    /// Visits about `count` members from `cursor` on, and returns the next cursor, or 0 at the end.
    /// A scan from 0 to 0 visits exactly once each member that was present throughout.
    pub fn scan<'a>(&'a self, cursor: u64, count: usize, mut visit: impl FnMut(&'a Member)) -> u64 {
        let Ok(from) = u32::try_from(cursor) else { return 0 };
        // Several members' bytes are loaded at once, before any is visited.
        let mut found = arrayvec::ArrayVec::<&Member, 16>::new();
        let next = self.table.scan(from, count, rehash, |member| {
            member.prefetch();
            found.push(member);
            if found.is_full() {
                found.drain(..).for_each(&mut visit);
            }
        });
        found.into_iter().for_each(visit);
        next.into()
    }

    /// See `Value::relocate_piece`.
    pub fn relocate_piece(&mut self, cursor: &mut u64) -> Option<usize> {
        let place = self.table.first_from(Place::from_bits(*cursor))?;
        *cursor = place.next().to_bits();
        let member = self.table.at_mut(place);
        Some(memory::relocate(member.heap_bytes(), member))
    }

    /// Starts loading what a lookup of `name` will need: its bucket in round 0, its bytes in round 1.
    #[inline(always)]
    pub fn prefetch(&self, name: &[u8], round: u8) {
        let hash = hash(name);
        if round == 0 {
            self.table.prefetch(hash);
        } else if let Some(member) = self.table.likely(hash) {
            member.prefetch();
        }
    }
}

impl Clone for Members {
    fn clone(&self) -> Self {
        let table = self.table.clone_with(Member::clone, rehash);
        Self { table, member_bytes: self.member_bytes, tracker: Tracker::default() }
    }
}
