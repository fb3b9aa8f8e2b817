//! Reads a list as it was, in order. See `crate::frozen`.
//!
//! ```text
//! what is left to read  =  head  +  the live elements that are ahead, with their edits  +  tail
//! ```
//!
//! Elements that are taken off an end go to `head` or `tail`, as whole nodes where they can. The walk
//! numbers live elements from an origin of its own, so that work at the ends renumbers no edit.

use super::{End, Node, Quicklist};
use crate::tracker::{Freezable, Tracker, View};
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

const KEPT_NODE_BYTES: usize = 8192;

#[derive(Default)]
pub struct Walk {
    /// The number of the list's first element.
    origin: isize,
    head: VecDeque<Node>,
    ahead: Range<isize>,
    /// All are within `ahead`.
    edits: BTreeMap<isize, Edit>,
    tail: VecDeque<Node>,
}

#[derive(Default)]
struct Edit {
    /// Old elements that come just before the live one.
    kept: Vec<Box<[u8]>>,
    /// The live one is newer than the instant.
    is_newer: bool,
}

impl Freezable for Quicklist {
    type Walk = Walk;

    fn tracker(&mut self) -> &mut Tracker<Self> {
        &mut self.tracker
    }
}

impl Drop for Quicklist {
    fn drop(&mut self) {
        self.leave_to_walk();
    }
}

impl Quicklist {
    pub(crate) fn freeze(&mut self) -> View<Self> {
        self.start_walk(Walk::new(0..self.len()))
    }

    /// Drops the node at `end`, or gives it to the walk.
    pub(super) fn discard_node(&mut self, end: End) {
        let Some(node) = self.detach(end) else { return };
        let start = if end == End::Front { 0 } else { self.len() };
        self.tracker.give(node, |walk, node| walk.after_discard(end, start, node));
    }

    /// Call it before `remove_equal`. `find` gives the indexes that it will remove, in any order.
    pub fn before_remove_equal(&self, needle: &[u8], find: impl FnOnce() -> Vec<usize>) {
        if self.tracker.is_on() {
            self.tracker.give(find(), |walk, indexes| walk.before_remove(indexes, needle));
        }
    }
}

fn push(nodes: &mut VecDeque<Node>, end: End, element: &[u8]) {
    let outer = if end == End::Front { nodes.front_mut() } else { nodes.back_mut() };
    let has_room =
        |node: &&mut Node| !node.is_compressed() && node.size() + element.len() < KEPT_NODE_BYTES;
    let node = match outer.filter(has_room) {
        Some(node) => node,
        None if end == End::Front => nodes.push_front_mut(Node::default()),
        None => nodes.push_back_mut(Node::default()),
    };
    node.push(end, element, usize::MAX);
}

/// Takes nodes until `count` elements have been visited, and says whether none is left.
fn drain(nodes: &mut VecDeque<Node>, mut count: usize, visit: &mut impl FnMut(&[u8])) -> bool {
    while count > 0
        && let Some(node) = nodes.pop_front()
    {
        node.plain().iter().for_each(&mut *visit);
        count = count.saturating_sub(node.len());
    }
    nodes.is_empty()
}

/// Turns the live elements from number `next` on into the old ones, and forgets their edits.
fn undo<'a>(
    edits: &'a mut BTreeMap<isize, Edit>,
    mut next: isize,
    mut visit: impl FnMut(&[u8]) + 'a,
) -> impl FnMut(&[u8]) + 'a {
    let first_from = |edits: &BTreeMap<_, _>, from| edits.range(from..).next().map(|(&at, _)| at);
    let mut next_edit = first_from(edits, next);
    move |element| {
        let mut is_newer = false;
        if next_edit == Some(next) {
            let edit = edits.remove(&next).unwrap_or_default();
            edit.kept.iter().for_each(|old| visit(old));
            (is_newer, next_edit) = (edit.is_newer, first_from(edits, next));
        }
        if !is_newer {
            visit(element);
        }
        next += 1;
    }
}

impl Walk {
    pub(crate) fn new(indexes: Range<usize>) -> Self {
        Self { ahead: indexes.start as isize..indexes.end as isize, ..Self::default() }
    }

    fn number(&self, index: usize) -> isize {
        self.origin + index as isize
    }

    pub(super) fn before_push(&mut self, end: End) {
        self.origin -= isize::from(end == End::Front);
    }

    pub(super) fn before_pop(&mut self, list: &Quicklist, end: End, count: usize) {
        let count = count.min(list.len());
        let start = if end == End::Front { 0 } else { list.len() - count };
        self.keep(end, start..start + count, |indexes, visit| list.visit(indexes, visit));
    }

    /// The node's first element had the index `start`.
    fn after_discard(&mut self, end: End, start: usize, node: Node) {
        let numbers = self.number(start)..self.number(start + node.len());
        let is_as_it_was = self.ahead.start <= numbers.start
            && numbers.end <= self.ahead.end
            && self.edits.range(numbers.clone()).next().is_none();
        if !is_as_it_was {
            self.keep(end, start..start + node.len(), |indexes, visit| {
                node.plain().iter_from(indexes.start - start).take(indexes.len()).for_each(visit)
            });
        } else if end == End::Front {
            (self.origin, self.ahead.start) = (numbers.end, numbers.end);
            self.head.push_back(node);
        } else {
            self.ahead.end = numbers.start;
            self.tail.push_front(node);
        }
    }

    /// The elements at `indexes`, which `read` can show, are leaving by `end`.
    fn keep(
        &mut self,
        end: End,
        indexes: Range<usize>,
        read: impl FnOnce(Range<usize>, &mut dyn FnMut(&[u8])),
    ) {
        let from = self.number(indexes.start).max(self.ahead.start);
        let to = self.number(indexes.end).min(self.ahead.end);
        let wanted = (from - self.origin) as usize..(to - self.origin) as usize;
        if from < to && end == End::Front {
            let keep = |old: &[u8]| push(&mut self.head, End::Back, old);
            read(wanted, &mut undo(&mut self.edits, from, keep));
            self.ahead.start = to;
        } else if from < to {
            let mut nodes = VecDeque::new();
            read(wanted, &mut undo(&mut self.edits, from, |old| push(&mut nodes, End::Back, old)));
            for node in nodes.iter().rev() {
                node.iter().rev().for_each(|old| push(&mut self.tail, End::Front, old));
            }
            self.ahead.end = from;
        }
        if end == End::Front {
            self.origin += indexes.len() as isize;
        }
    }

    /// One element is about to take the place of the one or none at `indexes`.
    pub(super) fn before_splice(&mut self, list: &Quicklist, indexes: Range<usize>) {
        let number = self.number(indexes.start);
        if !indexes.is_empty() {
            if self.ahead.contains(&number) {
                let edit = self.edits.entry(number).or_default();
                if !std::mem::replace(&mut edit.is_newer, true) {
                    list.visit(indexes, |old| edit.kept.push(old.into()));
                }
            }
        } else if number <= self.ahead.start {
            self.origin -= 1;
        } else if number < self.ahead.end {
            let later = self.edits.split_off(&number);
            self.edits.extend(later.into_iter().map(|(number, edit)| (number + 1, edit)));
            self.edits.insert(number, Edit { kept: Vec::new(), is_newer: true });
            self.ahead.end += 1;
        }
    }

    /// The elements at `indexes`, which all equal `needle`, are about to go.
    fn before_remove(&mut self, indexes: Vec<usize>, needle: &[u8]) {
        let mut gone = Vec::from_iter(indexes.into_iter().map(|index| self.number(index)));
        gone.sort_unstable();
        let passed = gone.partition_point(|&number| number < self.ahead.start);
        self.origin += passed as isize;
        let gone = &gone[passed..];
        let gone = &gone[..gone.partition_point(|&number| number < self.ahead.end)];
        let Some(first) = gone.first() else { return };
        let mut later = self.edits.split_off(first);
        for &number in gone {
            let edit = later.entry(number).or_default();
            if !std::mem::take(&mut edit.is_newer) {
                edit.kept.push(needle.into());
            }
        }
        // What was kept for an element that goes passes to the next that stays.
        for (number, mut edit) in later {
            let renumbered = number - gone.partition_point(|&gone| gone < number) as isize;
            let merged = self.edits.entry(renumbered).or_default();
            merged.kept.append(&mut edit.kept);
            merged.is_newer = edit.is_newer;
        }
        self.ahead.end -= gone.len() as isize;
        let last = self.edits.remove(&self.ahead.end).unwrap_or_default();
        last.kept.iter().rev().for_each(|old| push(&mut self.tail, End::Front, old));
    }

    /// Visits about `count` elements, and says whether they were the last.
    pub(crate) fn read(
        &mut self,
        list: &Quicklist,
        count: usize,
        mut visit: impl FnMut(&[u8]),
    ) -> bool {
        if !drain(&mut self.head, count, &mut visit) {
            return false;
        }
        if self.ahead.is_empty() {
            return drain(&mut self.tail, count, &mut visit);
        }
        let (start, count) =
            ((self.ahead.start - self.origin) as usize, count.min(self.ahead.len()));
        list.visit(start..start + count, undo(&mut self.edits, self.ahead.start, visit));
        self.ahead.start += count as isize;
        false
    }
}
