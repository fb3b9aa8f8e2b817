//! The quicklist: a long list, as a ring buffer of nodes of a few kilobytes each.
//!
//! ```text
//! links:  | first: -3, node | first: 237, node | first: 477, node |
//!                       |                  |                  |
//!                  | spare | a | b | ...   | ... |            | ... | y | z | spare |
//! ```
//!
//! Elements are numbered consecutively from an origin that does not move, and each link has the
//! number of its node's first. A push or a pop renumbers at most one link, and an index is found by
//! binary search, where a linked list would be walked.
//!
//! An edit in the middle detaches the nodes up to that place and attaches them again, which
//! renumbers them and merges any neighbours that have become small.
//!
//! With `list-compress-depth`, nodes are compressed as they move away from the ends, and expanded as
//! they come near one. A read in between expands a copy.
//!
//! Invariant: no node is empty, and neither outermost node is compressed.

pub(crate) mod frozen;
mod node;
#[cfg(test)]
mod tests;

pub use node::{LONGEST_ELEMENT, Node, NodeBuilder};

use crate::tracker::Tracker;
use minium_base::config::Config;
use minium_base::memory::footprint;
use minium_base::prefetch;
use std::collections::{VecDeque, vec_deque};
use std::ops::Range;

/// A split cuts one node into three.
const MAX_ADDED_BY_SPLIT: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Front,
    Back,
}

impl End {
    #[inline(always)]
    pub fn opposite(self) -> Self {
        if self == Self::Front { Self::Back } else { Self::Front }
    }
}

/// How much one node holds, unless it has a single element.
#[derive(Clone, Copy)]
pub struct Limit {
    pub bytes: usize,
    pub elements: usize,
    /// How many nodes at each end stay plain, or 0 for all.
    pub compress_depth: usize,
}

impl Limit {
    /// From `list-max-listpack-size`: a number of elements, or -1 to -5 for 4 to 64 kilobytes.
    #[inline(always)]
    fn new(setting: i64) -> Self {
        let (bytes, elements) = match setting {
            0.. => (8192, setting.max(1) as usize),
            _ => (2048 << setting.unsigned_abs().min(5), usize::MAX),
        };
        Self { bytes, elements, compress_depth: 0 }
    }

    #[inline(always)]
    pub fn of(config: &Config) -> Self {
        Self {
            compress_depth: config.list_compress_depth,
            ..Self::new(config.list_max_listpack_size)
        }
    }

    #[inline(always)]
    pub fn allows(self, bytes: usize, elements: usize) -> bool {
        bytes <= self.bytes && elements <= self.elements
    }
}

#[derive(Clone)]
struct Link {
    first: isize,
    node: Node,
}

/// Sums over the nodes.
#[derive(Clone, Copy, Default)]
struct Totals {
    len: usize,
    weight: usize,
    heap_bytes: usize,
}

impl Totals {
    #[inline(always)]
    fn add(&mut self, node: &Node) {
        self.len += node.len();
        self.weight += node.weight();
        self.heap_bytes += node.heap_bytes();
    }

    #[inline(always)]
    fn subtract(&mut self, node: &Node) {
        self.len -= node.len();
        self.weight -= node.weight();
        self.heap_bytes -= node.heap_bytes();
    }
}

#[derive(Clone, Default)]
pub struct Quicklist {
    links: VecDeque<Link>,
    totals: Totals,
    /// Told of every change.
    tracker: Tracker<Self>,
}

impl From<Node> for Quicklist {
    fn from(node: Node) -> Self {
        let mut quicklist = Self::default();
        if !node.is_empty() {
            quicklist.link(End::Back, node);
        }
        quicklist
    }
}

impl Quicklist {
    #[inline]
    pub fn len(&self) -> usize {
        self.totals.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.links.is_empty()
    }

    /// See `Node::weight`.
    #[inline]
    pub fn weight(&self) -> usize {
        self.totals.weight
    }

    pub fn heap_bytes(&self) -> usize {
        footprint(self.links.capacity() * size_of::<Link>()) + self.totals.heap_bytes
    }

    /// See `Value::relocate_piece`.
    pub fn relocate_piece(&mut self, cursor: &mut u64) -> Option<usize> {
        let node = &mut self.links.get_mut(*cursor as usize)?.node;
        *cursor += 1;
        Some(minium_base::memory::relocate(node.heap_bytes(), node))
    }

    #[inline]
    pub fn nodes(&self) -> Nodes<'_> {
        Nodes(self.links.iter())
    }

    /// The position of the link that holds `index`, and the index within its node.
    #[inline]
    fn locate(&self, index: usize) -> (usize, usize) {
        let number = self.links[0].first + index as isize;
        let position = match index {
            0 => 0,
            _ => self.links.partition_point(|link| link.first <= number) - 1,
        };
        (position, (number - self.links[position].first) as usize)
    }

    /// Shows `visit` the elements at `indexes`, which all exist.
    #[inline]
    pub fn visit(&self, indexes: Range<usize>, mut visit: impl FnMut(&[u8])) {
        if indexes.is_empty() {
            return;
        }
        let ((mut position, mut inner), mut left) = (self.locate(indexes.start), indexes.len());
        while left > 0 {
            let node = self.links[position].node.plain();
            let count = left.min(node.len() - inner);
            node.visit(inner..inner + count, &mut visit);
            (position, inner, left) = (position + 1, 0, left - count);
        }
    }

    #[inline(always)]
    fn outermost(&self, end: End) -> Option<&Link> {
        if end == End::Front { self.links.front() } else { self.links.back() }
    }

    /// Changes the node at one end of a list that is not empty.
    #[inline(always)]
    fn edit(&mut self, end: End, change: impl FnOnce(&mut Node)) {
        let position = if end == End::Front { 0 } else { self.links.len() - 1 };
        let Link { first, node } = &mut self.links[position];
        let len = node.len();
        self.totals.subtract(node);
        change(node);
        self.totals.add(node);
        if end == End::Front {
            *first += len as isize - node.len() as isize;
        }
    }

    fn link(&mut self, end: End, node: Node) {
        self.totals.add(&node);
        let first = self.outermost(end).map_or(0, |outer| match end {
            End::Front => outer.first - node.len() as isize,
            End::Back => outer.first + outer.node.len() as isize,
        });
        match end {
            End::Front => self.links.push_front(Link { first, node }),
            End::Back => self.links.push_back(Link { first, node }),
        }
    }

    fn detach(&mut self, end: End) -> Option<Node> {
        let link = if end == End::Front { self.links.pop_front() } else { self.links.pop_back() };
        link.map(|link| link.node).inspect(|node| self.totals.subtract(node))
    }

    /// Changes the node at `position`, but not the numbers of those after it.
    fn edit_at(&mut self, position: usize, change: impl FnOnce(&mut Node)) {
        let node = &mut self.links[position].node;
        self.totals.subtract(node);
        change(node);
        self.totals.add(node);
    }

    /// Compresses the node at `position`, if it is far enough from both ends.
    fn compress_at(&mut self, position: usize, limit: Limit) {
        let depth = limit.compress_depth;
        if depth > 0 && position >= depth && position + depth < self.links.len() {
            self.edit_at(position, Node::compress);
        }
    }

    /// Expands the nodes near the ends, after a change that added up to `added` nodes, and compresses
    /// those that it moved inwards.
    fn settle(&mut self, added: usize, limit: Limit) {
        let (count, depth) = (self.links.len(), limit.compress_depth);
        for position in 0..depth.max(1).min(count) {
            self.edit_at(position, Node::expand);
            self.edit_at(count - 1 - position, Node::expand);
        }
        for position in depth..(depth + added).min(count) {
            self.compress_at(position, limit);
            self.compress_at(count - 1 - position, limit);
        }
        if count + 4 < self.links.capacity() / 4 {
            self.links.shrink_to(count * 2);
        }
    }

    /// Puts back nodes that were detached from `end`, the last first. Those that were edited have been
    /// compressed again, if any are.
    fn reattach(&mut self, end: End, detached: Vec<Node>, limit: Limit) {
        for node in detached.into_iter().rev().filter(|node| !node.is_empty()) {
            let merges = self.outermost(end).is_some_and(|Link { node: outer, .. }| {
                limit.allows(outer.joint_size(&node), outer.len() + node.len())
            });
            if merges {
                self.edit(end, |outer| {
                    let pair = if end == End::Front { [&node, outer] } else { [outer, &node] };
                    *outer = Node::concat(pair.into_iter());
                    if limit.compress_depth > 0 {
                        outer.compress();
                    }
                });
            } else {
                self.link(end, node);
            }
        }
        self.settle(MAX_ADDED_BY_SPLIT, limit);
    }

    #[inline(always)]
    pub fn push(&mut self, end: End, element: &[u8], limit: Limit) {
        self.tracker.tell(|walk| walk.before_push(end));
        let size = node::framed_len(element);
        let fits = |link: &Link| limit.allows(link.node.size() + size, link.node.len() + 1);
        if !self.outermost(end).is_some_and(fits) {
            self.open_node(end, limit);
        }
        let share = self.totals.heap_bytes / 4;
        self.edit(end, |node| node.push_growing(end, element, share..limit.bytes));
    }

    /// A list that is already long is given a whole node at once, rather than grow it in steps.
    #[cold]
    fn open_node(&mut self, end: End, limit: Limit) {
        // A queue may cross this point back and forth, so the node is small until it has filled once.
        const FIRST_SIZE: usize = 128;
        if !self.is_empty() {
            self.edit(end, Node::tighten);
        }
        let room = FIRST_SIZE.min(limit.bytes);
        self.push_node(end, Node::with_room(room, end), limit);
    }

    /// Adds a plain node, which is not left empty.
    pub fn push_node(&mut self, end: End, node: Node, limit: Limit) {
        self.link(end, node);
        let depth = limit.compress_depth;
        if let Some(from_back) = self.links.len().checked_sub(depth + 1) {
            self.compress_at(if end == End::Front { depth } else { from_back }, limit);
        }
    }

    /// Removes up to `count` elements, showing each to `visit`.
    #[inline]
    pub fn pop(&mut self, end: End, count: usize, limit: Limit, mut visit: impl FnMut(&[u8])) {
        self.tracker.tell(|walk| walk.before_pop(self, end, count));
        let kept = self.len().saturating_sub(count);
        while let count @ 1.. = self.len() - kept {
            self.edit(end, |node| node.pop(end, count, &mut visit));
            if self.outermost(end).is_some_and(|link| link.node.is_empty()) {
                self.detach(end);
                self.settle(0, limit);
            }
        }
    }

    /// Like `pop`, without reading the nodes that go whole.
    pub fn discard(&mut self, end: End, count: usize, limit: Limit) {
        let (kept, nodes) = (self.len().saturating_sub(count), self.links.len());
        while self.outermost(end).is_some_and(|link| self.len() - link.node.len() >= kept) {
            self.discard_node(end);
        }
        if self.links.len() < nodes {
            self.settle(0, limit);
        }
        self.pop(end, self.len() - kept, limit, |_| {});
    }

    /// Puts `element` at `indexes.start`, in place of the one element or none that `indexes` covers.
    pub fn splice(&mut self, indexes: Range<usize>, element: &[u8], limit: Limit) {
        if indexes.start == self.len() {
            return self.push(End::Back, element, limit);
        }
        self.tracker.tell(|walk| walk.before_splice(self, indexes.clone()));
        let (position, at) = self.locate(indexes.start);
        self.edit_at(position, |node| {
            node.expand();
            node.splice(at..at + indexes.len(), element);
        });
        let node = &self.links[position].node;
        let overflows = node.len() > 1 && !limit.allows(node.size(), node.len());
        let added = 1 - indexes.len() as isize;
        if added != 0 {
            self.links.range_mut(position + 1..).for_each(|link| link.first += added);
        }
        if overflows {
            self.split_around(position, at, limit);
        } else {
            self.compress_at(position, limit);
        }
    }

    /// Cuts a node on both sides of its element `at`, and merges the pieces with what they fit.
    fn split_around(&mut self, position: usize, at: usize, limit: Limit) {
        let behind = self.links.len() - 1 - position;
        let (end, outer) =
            if position < behind { (End::Front, position) } else { (End::Back, behind) };
        let mut detached = Vec::from_iter((0..outer).filter_map(|_| self.detach(end)));
        let node = self.detach(end).expect("the node at that position");
        let mut pieces = [0..at, at..at + 1, at + 1..node.len()].map(|part| node.slice(part));
        if end == End::Back {
            pieces.reverse();
        }
        if limit.compress_depth > 0 {
            pieces.iter_mut().for_each(Node::compress);
        }
        detached.extend(pieces);
        self.reattach(end, detached, limit);
    }

    /// Removes the `most` elements nearest to `end` that equal `needle`, and counts them.
    pub fn remove_equal(&mut self, end: End, needle: &[u8], most: usize, limit: Limit) -> usize {
        let (mut detached, mut removed) = (Vec::new(), 0);
        while removed < most
            && let Some(mut node) = self.detach(end)
        {
            let found = node.remove_equal(end, needle, most - removed);
            if found > 0 && limit.compress_depth > 0 {
                node.compress();
            }
            removed += found;
            detached.push(node);
        }
        self.reattach(end, detached, limit);
        removed
    }

    /// Starts to load this struct in round 0, and the header of the node at `end` in round 1.
    #[inline(always)]
    pub fn prefetch(&self, end: End, round: u8) {
        if round == 0 {
            prefetch(self);
        } else if let Some(link) = self.outermost(end) {
            link.node.prefetch_header();
        }
    }
}

#[derive(Clone, Default)]
pub struct Nodes<'a>(vec_deque::Iter<'a, Link>);

impl<'a> Nodes<'a> {
    #[inline]
    pub fn next_at(&mut self, end: End) -> Option<&'a Node> {
        if end == End::Front { self.0.next() } else { self.0.next_back() }.map(|link| &link.node)
    }
}

impl<'a> Iterator for Nodes<'a> {
    type Item = &'a Node;

    #[inline]
    fn next(&mut self) -> Option<&'a Node> {
        self.next_at(End::Front)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.0.size_hint()
    }
}

impl ExactSizeIterator for Nodes<'_> {}
