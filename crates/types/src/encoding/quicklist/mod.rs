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
//! Invariant: no node is empty.

mod node;
#[cfg(test)]
mod tests;

pub use node::{Elements, LONGEST_ELEMENT, Node};

use minium_base::memory::footprint;
use minium_base::prefetch;
use std::collections::{VecDeque, vec_deque};
use std::ops::Range;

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
}

impl Limit {
    /// From `list-max-listpack-size`: a number of elements, or -1 to -5 for 4 to 64 kilobytes.
    #[inline(always)]
    pub fn new(setting: i64) -> Self {
        match setting {
            0.. => Self { bytes: 8192, elements: setting.max(1) as usize },
            _ => Self { bytes: 2048 << setting.unsigned_abs().min(5), elements: usize::MAX },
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

    #[inline]
    pub fn iter_from(&self, index: usize) -> Iter<'_> {
        if index >= self.len() {
            return Iter::default();
        }
        let (position, inner) = self.locate(index);
        let rest = Nodes(self.links.range(position + 1..));
        Iter { current: self.links[position].node.iter_from(inner), rest }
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

    /// Puts back nodes that were detached from `end`, the last first.
    fn reattach(&mut self, end: End, detached: Vec<Node>, limit: Limit) {
        for node in detached.into_iter().rev().filter(|node| !node.is_empty()) {
            let merges = self.outermost(end).is_some_and(|Link { node: outer, .. }| {
                limit.allows(outer.joint_size(&node), outer.len() + node.len())
            });
            if merges {
                self.edit(end, |outer| {
                    let pair = if end == End::Front { [&node, outer] } else { [outer, &node] };
                    *outer = Node::concat(pair.into_iter());
                });
            } else {
                self.link(end, node);
            }
        }
        self.release_spare_links();
    }

    #[inline]
    fn release_spare_links(&mut self) {
        if self.links.len() + 4 < self.links.capacity() / 4 {
            self.links.shrink_to(self.links.len() * 2);
        }
    }

    #[inline(always)]
    pub fn push(&mut self, end: End, element: &[u8], limit: Limit) {
        let size = node::framed_len(element);
        let fits = |link: &Link| limit.allows(link.node.size() + size, link.node.len() + 1);
        if !self.outermost(end).is_some_and(fits) {
            self.open_node(end, limit);
        }
        self.edit(end, |node| node.push(end, element, limit.bytes));
    }

    /// A list that is already long is given a whole node at once, rather than grow it in steps.
    #[cold]
    fn open_node(&mut self, end: End, limit: Limit) {
        let mut room = 0;
        if !self.is_empty() {
            let share = self.totals.heap_bytes / 4;
            self.edit(end, |full| {
                full.tighten();
                room = full.size().min(share).min(limit.bytes);
            });
        }
        self.link(end, Node::with_room(room, end));
    }

    /// Removes up to `count` elements, showing each to `visit`.
    #[inline]
    pub fn pop(&mut self, end: End, count: usize, mut visit: impl FnMut(&[u8])) {
        let kept = self.len().saturating_sub(count);
        while let count @ 1.. = self.len() - kept {
            self.edit(end, |node| node.pop(end, count, &mut visit));
            if self.outermost(end).is_some_and(|link| link.node.is_empty()) {
                self.detach(end);
                self.release_spare_links();
            }
        }
    }

    /// Like `pop`, without reading the nodes that go whole.
    pub fn discard(&mut self, end: End, count: usize) {
        let kept = self.len().saturating_sub(count);
        while self.outermost(end).is_some_and(|link| self.len() - link.node.len() >= kept) {
            self.detach(end);
        }
        self.release_spare_links();
        self.pop(end, self.len() - kept, |_| {});
    }

    /// Puts `element` at `indexes.start`, in place of the one element or none that `indexes` covers.
    pub fn splice(&mut self, indexes: Range<usize>, element: &[u8], limit: Limit) {
        if indexes.start == self.len() {
            return self.push(End::Back, element, limit);
        }
        let (position, at) = self.locate(indexes.start);
        let node = &mut self.links[position].node;
        self.totals.subtract(node);
        node.splice(at..at + indexes.len(), element);
        self.totals.add(node);
        let overflows = node.len() > 1 && !limit.allows(node.size(), node.len());
        let added = 1 - indexes.len() as isize;
        if added != 0 {
            self.links.range_mut(position + 1..).for_each(|link| link.first += added);
        }
        if overflows {
            self.split_around(position, at, limit);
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
        detached.extend(pieces);
        self.reattach(end, detached, limit);
    }

    /// Removes the `most` elements nearest to `end` that equal `needle`, and counts them.
    pub fn remove_equal(&mut self, end: End, needle: &[u8], most: usize, limit: Limit) -> usize {
        let (mut detached, mut removed) = (Vec::new(), 0);
        while removed < most
            && let Some(mut node) = self.detach(end)
        {
            removed += node.remove_equal(end, needle, most - removed);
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

#[derive(Clone, Default)]
pub struct Iter<'a> {
    current: Elements<'a>,
    rest: Nodes<'a>,
}

impl<'a> From<Elements<'a>> for Iter<'a> {
    #[inline]
    fn from(current: Elements<'a>) -> Self {
        Self { current, rest: Nodes::default() }
    }
}

impl<'a> Iterator for Iter<'a> {
    type Item = &'a [u8];

    #[inline(always)]
    fn next(&mut self) -> Option<&'a [u8]> {
        loop {
            if let Some(element) = self.current.next() {
                return Some(element);
            }
            self.current = self.rest.next()?.iter();
        }
    }
}
