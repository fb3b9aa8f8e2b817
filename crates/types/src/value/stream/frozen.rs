//! Reads a stream's nodes, and its lists of pending entries, as they were. See `crate::frozen`.

use super::{Delivery, Id, IdMap, Log, Stream};
use crate::encoding::stream_node::Node;
use crate::tracker::{Freezable, Tracker, View};
use std::collections::BTreeMap;
use std::ops::Bound;

/// Nodes go by their first IDs. The last node changes all the time, so it is kept from the start.
pub struct LogWalk {
    /// A live node from `next` to below `end` is as it was, unless it is among `kept`.
    next: Id,
    end: Id,
    kept: BTreeMap<Id, Node>,
}

impl Freezable for Log {
    type Walk = LogWalk;

    fn tracker(&mut self) -> &mut Tracker<Self> {
        &mut self.tracker
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.leave_to_walk();
    }
}

impl Log {
    pub(crate) fn freeze(&mut self) -> View<Self> {
        let last = self.last_node();
        let (end, kept) = (last.first_id(), BTreeMap::from([(last.first_id(), last.clone())]));
        self.start_walk(LogWalk { next: Id::ZERO, end, kept })
    }
}

impl LogWalk {
    fn is_before(&self, node: &Node) -> bool {
        (self.next..self.end).contains(&node.first_id())
    }

    pub(super) fn before_change(&mut self, node: &Node) {
        if self.is_before(node) {
            self.kept.entry(node.first_id()).or_insert_with(|| node.clone());
        }
    }

    pub(super) fn after_drop(&mut self, node: Node) {
        if self.is_before(&node) {
            self.kept.entry(node.first_id()).or_insert(node);
        }
    }

    /// An earlier node has become the last, as the one after it was emptied.
    pub(super) fn after_reopen(&mut self, node: &Node) {
        if !node.is_blank() {
            self.before_change(node);
        }
        self.end = self.end.min(node.first_id());
    }

    /// Visits up to `count` nodes, and says whether they were the last.
    pub(crate) fn read(&mut self, log: &Log, count: usize, mut visit: impl FnMut(&Node)) -> bool {
        for _ in 0..count {
            let live = log.sealed_from(self.next).filter(|node| node.first_id() < self.end);
            let is_first = |id: Id| live.is_none_or(|live| id <= live.first_id());
            let kept = self.kept.first_entry().filter(|kept| is_first(*kept.key()));
            let kept = kept.map(|kept| kept.remove());
            let Some(node) = kept.as_ref().or(live) else { return true };
            self.next = node.first_id().next().unwrap_or(Id::MAX);
            if !node.is_empty() {
                visit(node);
            }
        }
        false
    }
}

pub struct MapWalk<V> {
    /// The IDs above the first of these, and up to the second, have yet to be read.
    ahead: (Bound<Id>, Id),
    /// What those that have changed had, if anything.
    old: BTreeMap<Id, Option<V>>,
}

impl<V: Copy> Freezable for IdMap<V> {
    type Walk = MapWalk<V>;

    fn tracker(&mut self) -> &mut Tracker<Self> {
        &mut self.tracker
    }
}

impl<V: Copy> Drop for IdMap<V> {
    fn drop(&mut self) {
        self.leave_to_walk();
    }
}

impl<V: Copy> IdMap<V> {
    pub(super) fn freeze(&mut self) -> View<Self> {
        let last = self.last_key_value().map_or(Id::ZERO, |(&id, _)| id);
        self.start_walk(MapWalk { ahead: (Bound::Unbounded, last), old: BTreeMap::new() })
    }
}

impl<V: Copy> MapWalk<V> {
    pub(super) fn before_change(&mut self, map: &IdMap<V>, id: Id) {
        let is_passed = matches!(self.ahead.0, Bound::Excluded(passed) if id <= passed);
        if !is_passed && id <= self.ahead.1 {
            self.old.entry(id).or_insert_with(|| map.get(&id).copied());
        }
    }

    /// Visits up to `count` items, and says whether they were the last.
    fn read(&mut self, map: &IdMap<V>, count: usize, mut visit: impl FnMut(Id, &V)) -> bool {
        let (from, last) = self.ahead;
        let live = map.range((from, Bound::Unbounded)).map(|(&id, &value)| (id, Some(value)));
        let mut live = live.take_while(|&(id, _)| id <= last).peekable();
        for _ in 0..count {
            let next_old = self.old.first_key_value().map(|(&id, _)| id);
            let next = live.next_if(|&(id, _)| next_old.is_none_or(|old| id <= old));
            let is_changed = next.is_none_or(|(id, _)| next_old == Some(id));
            let Some((id, value)) = (if is_changed { self.old.pop_first() } else { next }) else {
                return true;
            };
            self.ahead.0 = Bound::Excluded(id);
            value.inspect(|value| visit(id, value));
        }
        false
    }
}

/// The pending entries of a group, or of one of its consumers, as they were.
pub(crate) struct FrozenPending {
    group: Box<[u8]>,
    list: PendingView,
}

enum PendingView {
    Group(View<IdMap<Delivery>>),
    Consumer(Box<[u8]>, View<IdMap<()>>),
}

impl Stream {
    /// Both exist.
    pub(crate) fn freeze_pending(&mut self, name: &[u8], consumer: Option<&[u8]>) -> FrozenPending {
        let (group, _) = self.group_mut(name).expect("a group of the stream");
        let list = match consumer {
            None => PendingView::Group(group.lists_mut().0.freeze()),
            Some(name) => {
                let consumer = group.find_consumer(name).expect("a consumer of the group");
                PendingView::Consumer(name.into(), group[consumer].pending_mut().0.freeze())
            }
        };
        FrozenPending { group: name.into(), list }
    }

    pub(crate) fn thaw(&mut self) {
        self.0.log.thaw();
        for group in self.0.groups.values_mut() {
            let (own, consumers) = group.lists_mut();
            own.thaw();
            consumers.for_each(Freezable::thaw);
        }
    }
}

impl FrozenPending {
    /// Visits up to `count` entries, with their deliveries if the list is a group's. Says whether
    /// they were the last.
    pub fn read(
        &self,
        stream: &Stream,
        count: usize,
        mut visit: impl FnMut(Id, Option<&Delivery>),
    ) -> bool {
        let group = stream.group(&self.group);
        match &self.list {
            PendingView::Group(view) => view.read(group.map(|it| it.pending()), |walk, map| {
                walk.read(map, count, |id, delivery| visit(id, Some(delivery)))
            }),
            PendingView::Consumer(name, view) => {
                let live = group.and_then(|it| Some(&it[it.find_consumer(name)?].pending().0));
                view.read(live, |walk, map| walk.read(map, count, |id, ()| visit(id, None)))
            }
        }
    }
}
