//! One node of a lane, and the table that numbers the nodes.
//!
//! ```text
//! 0     4       8      12     16      24                272               768
//! +-----+-------+------+------+-------+-----------------+-----------------+
//! | len | above | prev | next | spans | links, 62 x u32 | scores, 62 x f64|
//! +-----+-------+------+------+-------+-----------------+-----------------+
//! ```
//!
//! In the lowest lane a link is a member, and there are no spans. Elsewhere it is a node of the
//! lane below, and its span is the number of members under it.

use minium_base::memory::footprint;
use minium_base::prefetch;
use std::ops::{Index, IndexMut, Range};

pub type NodeId = u32;

pub const NONE: u32 = u32::MAX;
/// A node that fills its last slot is relieved at once.
pub const SLOTS: usize = 62;

type Spans = [u32; SLOTS];

#[derive(Clone)]
#[repr(C)]
pub struct Node {
    len: u32,
    pub above: NodeId,
    pub prev: NodeId,
    pub next: NodeId,
    spans: Option<Box<Spans>>,
    /// Unused slots hold `NONE`, so that a search need not mind the length.
    pub links: [u32; SLOTS],
    pub scores: [f64; SLOTS],
}

const _: () = assert!(footprint(size_of::<Node>()) == size_of::<Node>());

impl Node {
    pub fn new(is_lowest: bool) -> Box<Self> {
        let spans = (!is_lowest).then(|| Box::new([0; SLOTS]));
        let (links, scores) = ([NONE; SLOTS], [0.0; SLOTS]);
        Box::new(Self { len: 0, above: NONE, prev: NONE, next: NONE, spans, links, scores })
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len as usize
    }

    #[inline(always)]
    pub fn is_lowest(&self) -> bool {
        self.spans.is_none()
    }

    #[inline(always)]
    pub fn spans(&self) -> &Spans {
        self.spans.as_ref().expect("an upper lane")
    }

    #[inline(always)]
    pub fn spans_mut(&mut self) -> &mut Spans {
        self.spans.as_mut().expect("an upper lane")
    }

    /// Loads the whole node at once, where a binary search would miss one line after another.
    #[inline(always)]
    pub fn prefetch(&self) {
        for offset in (0..size_of::<Self>()).step_by(64) {
            prefetch(std::ptr::from_ref(self).wrapping_byte_add(offset));
        }
    }

    /// The slot of a link that the node has. With no branch to mispredict, it compiles to SIMD.
    #[inline(always)]
    pub fn slot_of(&self, link: u32) -> usize {
        let mut found = 0;
        for slot in 0..SLOTS {
            found |= if self.links[slot] == link { slot as u32 } else { 0 };
        }
        found as usize
    }

    /// How many members are under the slots before `end`.
    #[inline(always)]
    pub fn members_before(&self, end: usize) -> usize {
        let Some(spans) = &self.spans else { return end };
        let mut sum = 0;
        for slot in 0..SLOTS {
            sum += spans[slot] & u32::from((slot as i32) < end as i32).wrapping_neg();
        }
        sum as usize
    }

    /// The lowest lane ignores `span`.
    #[inline(always)]
    pub fn insert(&mut self, slot: usize, link: u32, score: f64, span: usize) {
        let moved = slot..self.len();
        self.links.copy_within(moved.clone(), slot + 1);
        self.scores.copy_within(moved.clone(), slot + 1);
        (self.links[slot], self.scores[slot]) = (link, score);
        if let Some(spans) = &mut self.spans {
            spans.copy_within(moved, slot + 1);
            spans[slot] = span as u32;
        }
        self.len += 1;
    }

    #[inline(always)]
    pub fn remove(&mut self, slots: Range<usize>) {
        let moved = slots.end..self.len();
        self.links.copy_within(moved.clone(), slots.start);
        self.scores.copy_within(moved.clone(), slots.start);
        if let Some(spans) = &mut self.spans {
            spans.copy_within(moved.clone(), slots.start);
        }
        self.links[moved.end - slots.len()..moved.end].fill(NONE);
        self.len -= slots.len() as u32;
    }

    /// Moves the slots of `source` from `start` on to the end of this node.
    pub fn take_tail(&mut self, source: &mut Node, start: usize) {
        let from = start..source.len();
        let to = self.len()..self.len() + from.len();
        self.links[to.clone()].copy_from_slice(&source.links[from.clone()]);
        self.scores[to.clone()].copy_from_slice(&source.scores[from.clone()]);
        if let Some(spans) = &mut self.spans {
            spans[to.clone()].copy_from_slice(&source.spans()[from.clone()]);
        }
        source.links[from].fill(NONE);
        (self.len, source.len) = (to.end as u32, start as u32);
    }

    /// Moves slots between neighbours in the lowest lane, so that this, the left one, has `len`.
    pub fn share_with(&mut self, right: &mut Node, len: usize) {
        let lens = (self.len(), right.len());
        move_boundary((&mut self.links, &mut right.links), lens, len);
        move_boundary((&mut self.scores, &mut right.scores), lens, len);
        let rest = lens.0 + lens.1 - len;
        self.links[len..].fill(NONE);
        right.links[rest..].fill(NONE);
        (self.len, right.len) = (len as u32, rest as u32);
    }
}

/// `lens` says how much of each array is in use, and `len` how much of the left one will be.
fn move_boundary<T: Copy>(
    (left, right): (&mut [T; SLOTS], &mut [T; SLOTS]),
    (left_len, right_len): (usize, usize),
    len: usize,
) {
    let moved = len.abs_diff(left_len);
    if len < left_len {
        right.copy_within(..right_len, moved);
        right[..moved].copy_from_slice(&left[len..left_len]);
    } else {
        left[left_len..len].copy_from_slice(&right[..moved]);
        right.copy_within(moved..right_len, 0);
    }
}

/// Numbers take half the room of pointers, in nodes and in members.
#[derive(Clone, Default)]
pub struct Nodes {
    table: Vec<Option<Box<Node>>>,
    vacant: Vec<NodeId>,
    upper_count: usize,
}

impl Nodes {
    pub fn count(&self) -> usize {
        self.table.len() - self.vacant.len()
    }

    pub fn heap_bytes(&self) -> usize {
        footprint(self.table.capacity() * size_of::<Box<Node>>())
            + footprint(self.vacant.capacity() * size_of::<NodeId>())
            + self.count() * size_of::<Node>()
            + self.upper_count * footprint(size_of::<Spans>())
    }

    pub fn relocate(&mut self, index: usize) -> Option<usize> {
        Some(minium_base::memory::relocate(size_of::<Node>(), self.table.get_mut(index)?))
    }

    pub fn add(&mut self, node: Box<Node>) -> NodeId {
        self.upper_count += usize::from(!node.is_lowest());
        let id = self.vacant.pop().unwrap_or_else(|| {
            self.table.push(None);
            self.table.len() as NodeId - 1
        });
        self.table[id as usize] = Some(node);
        id
    }

    pub fn pair_mut(&mut self, ids: [NodeId; 2]) -> [&mut Node; 2] {
        let pair = self.table.get_disjoint_mut(ids.map(|id| id as usize)).expect("two nodes");
        pair.map(|node| node.as_deref_mut().expect("a live node"))
    }

    pub fn take(&mut self, id: NodeId) -> Box<Node> {
        let node = self.table[id as usize].take().expect("a live node");
        self.upper_count -= usize::from(!node.is_lowest());
        self.vacant.push(id);
        node
    }
}

impl Index<NodeId> for Nodes {
    type Output = Node;

    #[inline(always)]
    fn index(&self, id: NodeId) -> &Node {
        self.table[id as usize].as_ref().expect("a live node")
    }
}

impl IndexMut<NodeId> for Nodes {
    #[inline(always)]
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        self.table[id as usize].as_mut().expect("a live node")
    }
}
