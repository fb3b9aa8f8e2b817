//! A stream's entries, in a sequence of nodes.

use super::tree_bytes;
use crate::encoding::stream_node::{Entry, Id, Limits, Node};
use crate::tracker::Tracker;
use std::collections::BTreeMap;

/// The last node is held inline, so that appending and reading recent entries search no tree.
///
/// Invariants: `tail` is blank only if there are no nodes at all. Only the first node can be
/// without live entries.
#[derive(Default)]
pub struct Log {
    tail: Node,
    /// The nodes before `tail`, by their first IDs.
    sealed: BTreeMap<Id, Node>,
    sealed_bytes: usize,
    len: usize,
    /// The first node has at least this many entries. With it, most XADDs with `MAXLEN ~` can see
    /// that there is nothing to trim without the cache misses of finding that node.
    first_node_floor: usize,
    /// New entries go above this. It is at least the ID of every live entry.
    pub last_id: Id,
    /// How many entries there have ever been.
    pub entries_added: u64,
    /// The greatest ID that `remove` has deleted. Trimming does not count.
    pub max_deleted_id: Id,
    /// Told of every change to a node before `tail`.
    pub(super) tracker: Tracker<Self>,
}

/// Which entries a trim keeps.
#[derive(Clone, Copy)]
pub enum Keep {
    Newest(usize),
    From(Id),
}

#[derive(Clone, Copy)]
pub enum Trim {
    Exact,
    /// Whole nodes only, and no more than `most` entries.
    Nodes {
        most: usize,
    },
}

impl Log {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn node_count(&self) -> usize {
        self.sealed.len() + usize::from(!self.tail.is_blank())
    }

    /// How many `nodes` gives.
    pub fn filled_node_count(&self) -> usize {
        self.node_count() - usize::from(self.first_node().is_some_and(Node::is_empty))
    }

    /// It may have no live entries.
    fn first_node(&self) -> Option<&Node> {
        Some(self.sealed.values().next().unwrap_or(&self.tail)).filter(|node| !node.is_blank())
    }

    pub(super) fn last_node(&self) -> &Node {
        &self.tail
    }

    /// The first node before the last whose first ID is at least `id`.
    pub(super) fn sealed_from(&self, id: Id) -> Option<&Node> {
        self.sealed.range(id..).next().map(|(_, node)| node)
    }

    /// Oldest first.
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes_from(Id::ZERO)
    }

    /// The nodes whose first IDs are at least `id`, which is not past the last node's.
    pub fn nodes_from(&self, id: Id) -> impl Iterator<Item = &Node> {
        let sealed = self.sealed.range(id..).map(|(_, node)| node);
        sealed.chain([&self.tail]).filter(|node| !node.is_empty())
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.tail.heap_bytes() + self.sealed_bytes + tree_bytes::<Id, Node>(self.sealed.len())
    }

    #[inline]
    pub(super) fn prefetch(&self) {
        self.tail.prefetch();
    }

    pub fn first(&self) -> Option<Entry<'_>> {
        self.range(Id::ZERO, Id::MAX).next()
    }

    pub fn last(&self) -> Option<Entry<'_>> {
        self.range_back(Id::ZERO, Id::MAX).next()
    }

    /// The ID of the oldest entry, or zero.
    pub fn first_id(&self) -> Id {
        self.first().map_or(Id::ZERO, |entry| entry.id)
    }

    /// The only node that could hold `id`.
    fn node_of(&self, id: Id) -> Option<&Node> {
        if id >= self.tail.first_id() {
            return Some(&self.tail);
        }
        self.sealed.range(..=id).next_back().map(|(_, node)| node)
    }

    pub fn get(&self, id: Id) -> Option<Entry<'_>> {
        self.node_of(id)?.get(id)
    }

    /// The entries from `least` to `most`, both included, oldest first.
    pub fn range(&self, least: Id, most: Id) -> impl Iterator<Item = Entry<'_>> {
        let sealed = (least < self.tail.first_id())
            .then(|| self.sealed.range(self.node_of(least).map_or(least, Node::first_id)..));
        let nodes = sealed.into_iter().flatten().map(|(_, node)| node).chain([&self.tail]);
        nodes.flat_map(move |node| node.entries_from(least)).take_while(move |it| it.id <= most)
    }

    /// The same entries as `range`, newest first.
    pub fn range_back(&self, least: Id, most: Id) -> impl Iterator<Item = Entry<'_>> {
        let sealed = std::iter::once_with(move || self.sealed.range(..=most).rev());
        let nodes = std::iter::once(&self.tail).chain(sealed.flatten().map(|(_, node)| node));
        nodes
            .flat_map(move |node| node.entries_back_from(most))
            .take_while(move |it| it.id >= least)
    }

    /// Appends an entry above `last_id`. `words` are its names and values, alternating.
    #[inline]
    pub fn push(&mut self, id: Id, words: &[&[u8]], limits: Limits) {
        debug_assert!(id > self.last_id);
        let payload = words.iter().map(|word| word.len()).sum();
        // XSETID can take `last_id` back below entries that are deleted but still in the tail.
        if id <= self.tail.last_id() || self.tail.is_full(payload, limits) {
            self.seal_tail(id);
        }
        self.tail.push(id, words);
        self.last_id = id;
        self.len += 1;
        self.entries_added = self.entries_added.wrapping_add(1);
    }

    /// Has the next entry, which must be `id`, start a node with the names among `words`.
    pub fn start_node(&mut self, id: Id, words: &[&[u8]]) {
        self.seal_tail(id);
        self.tail.open(id, words);
    }

    #[inline(never)]
    fn seal_tail(&mut self, next_id: Id) {
        let node = self.tail.seal();
        if !node.is_blank() && node.first_id() < next_id {
            self.sealed_bytes += node.heap_bytes();
            self.sealed.insert(node.first_id(), node);
        }
    }

    fn drop_node(&mut self, first_id: Id) {
        let is_tail = first_id == self.tail.first_id();
        let unsealed = if is_tail {
            self.sealed.pop_last().map(|(_, node)| node)
        } else {
            self.sealed.remove(&first_id)
        };
        self.sealed_bytes -= unsealed.as_ref().map_or(0, Node::heap_bytes);
        if is_tail {
            self.tail = unsealed.unwrap_or_default();
            self.tracker.tell(|walk| walk.after_reopen(&self.tail));
        } else if let Some(node) = unsealed {
            self.tracker.give(node, |walk, node| walk.after_drop(node));
        }
    }

    /// Deletes an entry, and says whether it was there.
    pub fn remove(&mut self, id: Id) -> bool {
        let node = if id >= self.tail.first_id() {
            Some(&mut self.tail)
        } else {
            self.sealed.range_mut(..=id).next_back().map(|(_, node)| node)
        };
        let Some(node) = node else { return false };
        self.tracker.tell(|walk| walk.before_change(node));
        if !node.remove(id) {
            return false;
        }
        if node.is_empty() {
            let first_id = node.first_id();
            self.drop_node(first_id);
        }
        self.len -= 1;
        self.first_node_floor = 0;
        self.max_deleted_id = self.max_deleted_id.max(id);
        true
    }

    /// Deletes the oldest entries, and returns how many.
    #[inline]
    pub fn trim(&mut self, keep: Keep, trim: Trim) -> usize {
        match (keep, trim) {
            (Keep::Newest(len), Trim::Nodes { .. }) if self.len - self.first_node_floor < len => 0,
            _ => self.trim_from_first_node(keep, trim),
        }
    }

    /// Like `trim`, an entry at a time. It spares those past `newest`, and those that `may_go`
    /// refuses. As in Redis, it looks no further than the first node that has an entry to keep.
    pub(super) fn trim_where(
        &mut self,
        keep: Keep,
        trim: Trim,
        newest: Id,
        mut may_go: impl FnMut(Id) -> bool,
    ) -> usize {
        let (len_before, mut next) = (self.len, self.first_node().map(Node::first_id));
        self.first_node_floor = 0;
        while let Some(first_id) = next
            && !matches!(keep, Keep::Newest(len) if self.len <= len)
        {
            let is_first = self.first_node().is_some_and(|node| node.first_id() == first_id);
            next = (first_id.next().filter(|_| first_id != self.tail.first_id()))
                .and_then(|after| self.nodes_from(after).next().map(Node::first_id));
            let node = self.sealed.get_mut(&first_id).unwrap_or(&mut self.tail);
            if first_id > newest && !node.is_empty() {
                break;
            }
            let is_all_unwanted = match keep {
                Keep::Newest(len) => self.len - node.len() >= len,
                Keep::From(id) => node.last_id() < id,
            };
            if let Trim::Nodes { most } = trim
                && len_before - self.len + node.len() > most
            {
                break;
            }
            let is_unwanted = |id: Id, len: usize| match keep {
                Keep::Newest(most) => id <= newest && len > most,
                Keep::From(least) => id <= newest && id < least,
            };
            self.tracker.tell(|walk| walk.before_change(node));
            let mut spared = None;
            node.remove_while(|id| {
                let goes = is_unwanted(id, self.len) && may_go(id);
                self.len -= usize::from(goes);
                spared = (!goes).then_some(id);
                goes
            });
            let mut later = Vec::new();
            for entry in spared.and_then(Id::next).into_iter().flat_map(|id| node.entries_from(id))
            {
                if !is_unwanted(entry.id, self.len) {
                    break;
                } else if may_go(entry.id) {
                    later.push(entry.id);
                    self.len -= 1;
                }
            }
            later.into_iter().for_each(|id| _ = node.remove(id));
            if node.is_empty() && (is_all_unwanted || !is_first) {
                self.drop_node(first_id);
            }
            if !is_all_unwanted {
                break;
            }
        }
        len_before - self.len
    }

    fn trim_from_first_node(&mut self, keep: Keep, trim: Trim) -> usize {
        let len_before = self.len;
        self.first_node_floor = 0;
        while !matches!(keep, Keep::Newest(len) if self.len <= len) && !self.tail.is_blank() {
            let node = self.sealed.first_entry().map_or(&mut self.tail, |first| first.into_mut());
            let is_all_unwanted = match keep {
                Keep::Newest(len) => self.len - node.len() >= len,
                Keep::From(id) => node.last_id() < id,
            };
            match trim {
                Trim::Nodes { most } if len_before - self.len + node.len() > most => break,
                _ if is_all_unwanted => {
                    self.len -= node.len();
                    let first_id = node.first_id();
                    self.drop_node(first_id);
                }
                Trim::Nodes { .. } => {
                    self.first_node_floor = node.len();
                    break;
                }
                Trim::Exact => {
                    self.tracker.tell(|walk| walk.before_change(node));
                    node.remove_while(|id| {
                        let is_unwanted = match keep {
                            Keep::Newest(len) => self.len > len,
                            Keep::From(least) => id < least,
                        };
                        self.len -= usize::from(is_unwanted);
                        is_unwanted
                    });
                    break;
                }
            }
        }
        len_before - self.len
    }
}

impl Clone for Log {
    /// A copied node has no spare room, so the bytes are counted afresh.
    fn clone(&self) -> Self {
        let sealed = self.sealed.clone();
        let sealed_bytes = sealed.values().map(Node::heap_bytes).sum();
        Self { tail: self.tail.clone(), sealed, sealed_bytes, tracker: Tracker::default(), ..*self }
    }
}
