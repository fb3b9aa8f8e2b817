//! The order of the members: searching the lanes, and splitting and merging their nodes.
//!
//! Invariants:
//! - The top lane is one node. Unless it is also the lowest, it has at least two links.
//! - No other node is empty.
//! - An upper slot's score is no more than any under it, and no less than any before it. Removals
//!   can therefore leave it alone. The score of a node's first slot is never read.

use super::member_names::{MemberId, MemberNames};
use super::node::{NONE, Node, NodeId, Nodes, SLOTS};
use std::ops::Range;
use std::slice::SliceIndex;

/// A node this small looks for a neighbour to merge with.
const SPARSE: usize = SLOTS / 3;
/// A merged node keeps some room, so that it does not split again at once.
const MAX_MERGED: usize = SLOTS * 3 / 4;
/// A full node passes members to a neighbour with no more than this, instead of splitting.
const MAX_TO_SHARE: usize = SLOTS - 8;

#[derive(Clone)]
pub struct Lanes {
    nodes: Nodes,
    top: NodeId,
    /// The number of lanes above the lowest.
    height: usize,
}

/// A slot of the lowest lane. It is good until the next insertion or removal.
#[derive(Clone, Copy, Default)]
pub struct Cursor {
    node: NodeId,
    slot: usize,
}

impl Default for Lanes {
    fn default() -> Self {
        Self::of_one(Node::new(true))
    }
}

/// The first of `slots` that `is_before` does not hold for.
fn partition(mut slots: Range<usize>, is_before: impl Fn(usize) -> bool) -> usize {
    while !slots.is_empty() {
        let middle = slots.start.midpoint(slots.end);
        if is_before(middle) { slots.start = middle + 1 } else { slots.end = middle }
    }
    slots.start
}

impl Lanes {
    fn of_one(node: Box<Node>) -> Self {
        let mut nodes = Nodes::default();
        Self { top: nodes.add(node), nodes, height: 0 }
    }

    pub fn heap_bytes(&self) -> usize {
        self.nodes.heap_bytes()
    }

    pub fn relocate(&mut self, index: usize) -> Option<usize> {
        self.nodes.relocate(index)
    }

    pub fn node_count(&self) -> usize {
        self.nodes.count()
    }

    #[inline(always)]
    pub fn cursor_of(&self, id: MemberId, member_names: &MemberNames) -> Cursor {
        let node = member_names.node(id);
        Cursor { node, slot: self.nodes[node].slot_of(id) }
    }

    #[inline(always)]
    pub fn entry(&self, cursor: Cursor) -> (MemberId, f64) {
        let node = &self.nodes[cursor.node];
        (node.links[cursor.slot], node.scores[cursor.slot])
    }

    pub fn set_id(&mut self, cursor: Cursor, id: MemberId) {
        self.nodes[cursor.node].links[cursor.slot] = id;
    }

    /// The member `distance` slots away, if it is in the same node.
    #[inline]
    pub fn id_nearby(&self, cursor: Cursor, distance: isize) -> Option<MemberId> {
        let link = self.nodes[cursor.node].links.get(cursor.slot.wrapping_add_signed(distance));
        link.copied().filter(|&id| id != NONE)
    }

    /// The next or the previous member, which must exist.
    #[inline]
    pub fn step(&self, cursor: Cursor, reverse: bool) -> Cursor {
        let node = &self.nodes[cursor.node];
        match (reverse, cursor.slot) {
            (true, 0) => Cursor { node: node.prev, slot: self.nodes[node.prev].len() - 1 },
            (true, slot) => Cursor { slot: slot - 1, ..cursor },
            (false, slot) if slot + 1 == node.len() => Cursor { node: node.next, slot: 0 },
            (false, slot) => Cursor { slot: slot + 1, ..cursor },
        }
    }

    #[inline]
    pub fn rank(&self, cursor: Cursor) -> usize {
        let (mut rank, mut below) = (cursor.slot, cursor.node);
        for _ in 0..self.height {
            let above = self.nodes[below].above;
            let node = &self.nodes[above];
            rank += node.members_before(node.slot_of(below));
            below = above;
        }
        rank
    }

    /// The member at `rank`, which must exist.
    pub fn seek(&self, mut rank: usize) -> Cursor {
        let mut id = self.top;
        for _ in 0..self.height {
            let node = &self.nodes[id];
            let (spans, mut slot) = (node.spans(), 0);
            while rank >= spans[slot] as usize {
                rank -= spans[slot] as usize;
                slot += 1;
            }
            id = node.links[slot];
        }
        Cursor { node: id, slot: rank }
    }

    pub fn partition_by_score(&self, is_before: impl Fn(f64) -> bool) -> usize {
        self.count_before(|node, slot| is_before(node.scores[slot]))
    }

    pub fn partition_by_id(&self, is_before: impl Fn(MemberId) -> bool) -> usize {
        self.count_before(|node, slot| is_before(self.first_under(node, slot).0))
    }

    /// It tries the first link of the first nodes before it bisects, since ranges often start at the bottom.
    fn count_before(&self, is_before: impl Fn(&Node, usize) -> bool) -> usize {
        let (mut count, mut node) = (0, &self.nodes[self.top]);
        for _ in 0..self.height {
            let is_in_first = count == 0 && node.len() > 1 && !is_before(node, 1);
            let slots = 1..if is_in_first { 1 } else { node.len() };
            let slot = partition(slots, |slot| is_before(node, slot)) - 1;
            count += node.members_before(slot);
            node = &self.nodes[node.links[slot]];
        }
        node.prefetch();
        count + partition(0..node.len(), |slot| is_before(node, slot))
    }

    #[inline]
    fn first_under<'a>(&'a self, mut node: &'a Node, mut slot: usize) -> (MemberId, f64) {
        while !node.is_lowest() {
            (node, slot) = (&self.nodes[node.links[slot]], 0);
        }
        (node.links[slot], node.scores[slot])
    }

    /// The first slot from `start` on that comes after a new entry. Only a tie reads any names.
    #[inline(always)]
    fn slot_after(
        &self,
        node: &Node,
        start: usize,
        new: (MemberId, f64),
        names: &MemberNames,
    ) -> usize {
        let (id, score) = new;
        let scores = &node.scores[..node.len()];
        let slot = start + scores[start..].partition_point(|&other| other < score);
        if scores.get(slot) != Some(&score) {
            return slot;
        }
        let ties = scores[slot..].iter().take_while(|&&other| other == score).count();
        partition(slot..slot + ties, |tie| {
            let (other, other_score) = self.first_under(node, tie);
            other_score == score && names.name(other) < names.name(id)
        })
    }

    pub fn insert(&mut self, member: MemberId, score: f64, member_names: &mut MemberNames) {
        let mut id = self.top;
        for _ in 0..self.height {
            let slot = self.slot_after(&self.nodes[id], 1, (member, score), member_names) - 1;
            let node = &mut self.nodes[id];
            node.spans_mut()[slot] += 1;
            id = node.links[slot];
        }
        self.nodes[id].prefetch();
        let slot = self.slot_after(&self.nodes[id], 0, (member, score), member_names);
        let node = &mut self.nodes[id];
        node.insert(slot, member, score, 1);
        member_names.set_node(member, id);
        if node.len() == SLOTS {
            // Scores that only rise or only fall, such as times, leave full nodes behind them.
            match slot {
                0 if node.prev == NONE => self.split(id, 1, member_names),
                _ if slot == SLOTS - 1 && node.next == NONE => self.split(id, slot, member_names),
                _ => self.relieve(id, member_names),
            }
        }
    }

    pub fn rescore(&mut self, cursor: Cursor, score: f64, member_names: &mut MemberNames) {
        let (node, slot) = (&mut self.nodes[cursor.node], cursor.slot);
        node.prefetch();
        let is_inside = slot > 0 && slot + 1 < node.len();
        if is_inside && (node.scores[slot - 1] < score) & (score < node.scores[slot + 1]) {
            node.scores[slot] = score;
        } else {
            let member = node.links[slot];
            self.remove(cursor, 1, member_names);
            self.insert(member, score, member_names);
        }
    }

    /// The member at `cursor`, after up to `most` in all of those before it in its node.
    pub fn ids_up_to(&self, cursor: Cursor, most: usize) -> &[MemberId] {
        &self.nodes[cursor.node].links[(cursor.slot + 1).saturating_sub(most)..=cursor.slot]
    }

    /// Removes `count` members of one node, of which the last is at `cursor`.
    pub fn remove(&mut self, cursor: Cursor, count: usize, member_names: &mut MemberNames) {
        let mut below = cursor.node;
        for _ in 0..self.height {
            let above = self.nodes[below].above;
            let node = &mut self.nodes[above];
            let slot = node.slot_of(below);
            node.spans_mut()[slot] -= count as u32;
            below = above;
        }
        let node = &mut self.nodes[cursor.node];
        node.remove(cursor.slot + 1 - count..cursor.slot + 1);
        if node.len() <= SPARSE && self.height > 0 {
            self.mend(cursor.node, member_names);
        }
    }

    /// Evens out a full node of the lowest lane with its emptier neighbour, or else splits it.
    /// Splitting alone would leave a third of all slots empty.
    #[cold]
    fn relieve(&mut self, id: NodeId, member_names: &mut MemberNames) {
        if id == self.top {
            return self.split(id, SLOTS / 2, member_names);
        }
        let above = self.nodes[id].above;
        let node = &self.nodes[above];
        let (slot, spans) = (node.slot_of(id), node.spans());
        let roomiest = [slot.wrapping_sub(1), slot + 1]
            .into_iter()
            .filter(|&other| other < node.len() && spans[other] as usize <= MAX_TO_SHARE)
            .min_by_key(|&other| spans[other]);
        let Some(other) = roomiest else { return self.split(id, SLOTS / 2, member_names) };
        let (first, second) = (slot.min(other), slot.max(other));
        let (total, ids) = (spans[first] + spans[second], [node.links[first], node.links[second]]);
        let [left, right] = self.nodes.pair_mut(ids);
        let (old_len, len) = (left.len(), total as usize / 2);
        left.share_with(right, len);
        let score = right.scores[0];
        if len < old_len {
            self.adopt(ids[1], ..old_len - len, member_names);
        } else {
            self.adopt(ids[0], old_len.., member_names);
        }
        let node = &mut self.nodes[above];
        node.scores[second] = score;
        node.spans_mut()[first..=second].copy_from_slice(&[total / 2, total - total / 2]);
    }

    /// Moves all but the first `kept` slots to a new node, and promotes that to the lane above.
    #[cold]
    fn split(&mut self, id: NodeId, kept: usize, member_names: &mut MemberNames) {
        if id == self.top {
            let mut top = Node::new(false);
            top.insert(0, id, f64::NEG_INFINITY, self.nodes[id].members_before(SLOTS));
            self.top = self.nodes.add(top);
            self.nodes[id].above = self.top;
            self.height += 1;
        }
        let left = &mut self.nodes[id];
        let mut right = Node::new(left.is_lowest());
        right.take_tail(left, kept);
        let (above, next) = (left.above, left.next);
        (right.above, right.prev, right.next) = (above, id, next);
        let (score, span) = (right.scores[0], right.members_before(right.len()));
        let right = self.nodes.add(right);
        self.join(id, right);
        self.join(right, next);
        self.adopt(right, .., member_names);

        let node = &mut self.nodes[above];
        let slot = node.slot_of(id);
        node.spans_mut()[slot] -= span as u32;
        node.insert(slot + 1, right, score, span);
        if node.len() == SLOTS {
            self.split(above, SLOTS / 2, member_names);
        }
    }

    /// Drops a sparse node if it is empty, or merges it with a neighbour that has room.
    fn mend(&mut self, id: NodeId, member_names: &mut MemberNames) {
        let (len, above) = (self.nodes[id].len(), self.nodes[id].above);
        let node = &self.nodes[above];
        let slot = node.slot_of(id);
        let has_room = |other: usize| {
            other < node.len() && self.nodes[node.links[other]].len() + len <= MAX_MERGED
        };
        let gone_slot = if len == 0 || has_room(slot.wrapping_sub(1)) {
            slot
        } else if has_room(slot + 1) {
            slot + 1
        } else {
            return;
        };
        let (gone, score) = (node.links[gone_slot], node.scores[gone_slot]);
        let mut gone = self.nodes.take(gone);
        self.join(gone.prev, gone.next);
        if len > 0 {
            if !gone.is_lowest() {
                gone.scores[0] = score;
            }
            let left = &mut self.nodes[gone.prev];
            let start = left.len();
            left.take_tail(&mut gone, 0);
            self.adopt(gone.prev, start.., member_names);
            let spans = self.nodes[above].spans_mut();
            spans[gone_slot - 1] += spans[gone_slot];
        }
        self.nodes[above].remove(gone_slot..gone_slot + 1);
        if above == self.top {
            self.drop_idle_lanes(member_names);
        } else if self.nodes[above].len() <= SPARSE {
            self.mend(above, member_names);
        }
    }

    fn drop_idle_lanes(&mut self, member_names: &mut MemberNames) {
        while self.height > 0 && self.nodes[self.top].len() == 1 {
            self.top = self.nodes.take(self.top).links[0];
            self.nodes[self.top].above = NONE;
            self.height -= 1;
        }
        if self.height == 0 {
            // Starting afresh frees the table of nodes, which is as long as it ever was.
            *self = Self::of_one(self.nodes.take(self.top));
            self.adopt(self.top, .., member_names);
        }
    }

    fn join(&mut self, left: NodeId, right: NodeId) {
        if left != NONE {
            self.nodes[left].next = right;
        }
        if right != NONE {
            self.nodes[right].prev = left;
        }
    }

    /// Tells the members or nodes in `slots` that they are now under `id`.
    fn adopt(
        &mut self,
        id: NodeId,
        slots: impl SliceIndex<[u32], Output = [u32]>,
        member_names: &mut MemberNames,
    ) {
        let node = &self.nodes[id];
        let (links, len, is_lowest) = (node.links, node.len(), node.is_lowest());
        for &link in &links[..len][slots] {
            if is_lowest { member_names.set_node(link, id) } else { self.nodes[link].above = id }
        }
    }
}
