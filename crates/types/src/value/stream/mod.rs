//! The stream type: a log of entries, and the consumer groups that read it.

mod frozen;
mod group;
mod id_map;
mod log;
mod producers;
mod progress;
mod references;
#[cfg(test)]
mod tests;

pub use crate::encoding::stream_node::{Entry, Id, Limits, MAX_BYTES};
pub(crate) use frozen::FrozenPending;
pub use group::{Consumer, ConsumerId, Delivery, Group};
pub use id_map::{IdMap, IdSet};
pub use log::{Keep, Log, Trim};
pub use producers::{Producers, Retention};
pub use progress::Progress;
pub use references::{References, Trimmed};

use crate::tracker::Freezable;
use minium_base as base;
use minium_base::memory::footprint;
use std::collections::BTreeMap;

/// Unlike other collections, a stream may be empty.
#[derive(Clone, Default)]
pub struct Stream(Box<Parts>);

#[derive(Clone, Default)]
struct Parts {
    log: Log,
    groups: BTreeMap<Box<[u8]>, Box<Group>>,
    producers: Option<Box<Producers>>,
    /// Spares most streams a look at every group, to learn that none has a released entry.
    may_have_released: bool,
}

impl Stream {
    #[inline(always)]
    pub fn log(&self) -> &Log {
        &self.0.log
    }

    #[inline(always)]
    pub fn log_mut(&mut self) -> &mut Log {
        &mut self.0.log
    }

    /// In order of name.
    pub fn groups(&self) -> impl ExactSizeIterator<Item = (&[u8], &Group)> {
        self.0.groups.iter().map(|(name, group)| (&**name, &**group))
    }

    pub fn group(&self, name: &[u8]) -> Option<&Group> {
        self.0.groups.get(name).map(|group| &**group)
    }

    /// A group, with the log that it reads.
    pub fn group_mut(&mut self, name: &[u8]) -> Option<(&mut Group, &Log)> {
        Some((self.0.groups.get_mut(name)?, &self.0.log))
    }

    /// `None` if the name is taken.
    pub fn create_group(&mut self, name: &[u8], progress: Progress) -> Option<&mut Group> {
        if self.0.groups.contains_key(name) {
            return None;
        }
        Some(self.0.groups.entry(name.into()).or_insert(Box::new(Group::new(progress))))
    }

    pub fn remove_group(&mut self, name: &[u8]) -> Option<Box<Group>> {
        let mut group = self.0.groups.remove(name)?;
        // It may be dropped on another thread, which would be too late for a snapshot.
        let (own, consumers) = group.lists_mut();
        own.leave_to_walk();
        consumers.for_each(Freezable::leave_to_walk);
        Some(group)
    }

    /// Call it before any of its groups is given a released entry.
    pub fn allow_released(&mut self) {
        self.0.may_have_released = true;
    }

    #[inline]
    pub fn has_released(&self) -> bool {
        self.0.may_have_released && self.groups().any(|(_, group)| group.released_count() > 0)
    }

    /// `None` until a producer has named itself, or the stream has been configured for that.
    #[inline]
    pub fn producers(&self) -> Option<&Producers> {
        self.0.producers.as_deref()
    }

    pub fn producers_mut(&mut self) -> &mut Option<Box<Producers>> {
        &mut self.0.producers
    }

    /// Starts loading what adding an entry will touch: the log in round 0, and then its last node.
    #[inline]
    pub fn prefetch(&self, round: u8) {
        if round == 0 {
            let log = (&raw const self.0.log).cast::<u8>();
            for offset in (0..size_of::<Log>() + 48).step_by(64) {
                base::prefetch(log.wrapping_add(offset));
            }
        } else {
            self.0.log.prefetch();
        }
    }

    pub fn encoding(&self) -> &'static str {
        "stream"
    }

    pub fn heap_bytes(&self) -> usize {
        let of_group = |(name, group): (&[u8], &Group)| {
            footprint(name.len()) + footprint(size_of::<Group>()) + group.heap_bytes()
        };
        footprint(size_of::<Parts>())
            + self.0.log.heap_bytes()
            + self.producers().map_or(0, Producers::heap_bytes)
            + tree_bytes::<Box<[u8]>, Box<Group>>(self.0.groups.len())
            + self.groups().map(of_group).sum::<usize>()
    }

    pub fn allocations(&self) -> usize {
        let of_groups: usize = self.groups().map(|(_, group)| group.allocations()).sum();
        1 + self.0.log.node_count() + of_groups + self.producers().map_or(0, Producers::allocations)
    }
}

/// How many items a `BTreeMap` has room for in each node.
const TREE_NODE_ROOM: usize = 11;
/// How many it has in each when it is filled in order, as those of a stream are.
const TREE_NODE_FILL: usize = 6;

/// The memory of a `BTreeMap<K, V>` with `len` items. The map does not say, so this is reckoned.
pub(super) fn tree_bytes<K, V>(len: usize) -> usize {
    let leaf = 16 + TREE_NODE_ROOM * (size_of::<K>() + size_of::<V>());
    let branch = leaf + (TREE_NODE_ROOM + 1) * size_of::<usize>();
    if len <= TREE_NODE_ROOM {
        return len.min(1) * footprint(leaf);
    }
    let leaves = len.div_ceil(TREE_NODE_FILL + 1);
    leaves * footprint(leaf) + leaves.div_ceil(TREE_NODE_FILL) * footprint(branch)
}
