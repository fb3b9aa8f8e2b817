//! A consumer group: its consumers, and the deliveries that they have yet to acknowledge.

use super::{Entry, Id, IdMap, IdSet, Log, Progress, tree_bytes};
use minium_base::UnixMs;
use minium_base::memory::footprint;
use slab::Slab;
use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

/// Stands for a consumer of one group, until that consumer is removed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ConsumerId(usize);

/// An entry's latest delivery, which has not been acknowledged.
#[derive(Clone, Copy)]
pub struct Delivery {
    pub consumer: ConsumerId,
    pub time: UnixMs,
    /// How many times the entry has been delivered.
    pub count: u64,
}

#[derive(Clone)]
pub struct Consumer {
    name: Arc<[u8]>,
    /// When it last tried to read or claim.
    pub seen_time: UnixMs,
    /// When it last took on an entry.
    pub active_time: Option<UnixMs>,
    pending: IdSet,
}

impl Consumer {
    pub fn name(&self) -> &[u8] {
        &self.name
    }

    pub fn pending(&self) -> &IdSet {
        &self.pending
    }

    pub(super) fn pending_mut(&mut self) -> &mut IdSet {
        &mut self.pending
    }

    fn heap_bytes(&self) -> usize {
        footprint(2 * size_of::<usize>() + self.name.len()) + self.pending.heap_bytes()
    }
}

/// Invariant: an ID is in a consumer's `pending` exactly if its delivery names that consumer.
#[derive(Clone)]
pub struct Group {
    pub progress: Progress,
    pending: IdMap<Delivery>,
    consumers: Slab<Consumer>,
    by_name: BTreeMap<Arc<[u8]>, ConsumerId>,
}

impl Group {
    pub(super) fn new(progress: Progress) -> Self {
        Self {
            progress,
            pending: IdMap::default(),
            consumers: Slab::new(),
            by_name: BTreeMap::new(),
        }
    }

    /// In order of name.
    pub fn consumers(&self) -> impl ExactSizeIterator<Item = &Consumer> + Clone {
        self.by_name.values().map(|&consumer| &self[consumer])
    }

    pub fn find_consumer(&self, name: &[u8]) -> Option<ConsumerId> {
        self.by_name.get(name).copied()
    }

    /// The consumer called `name`, and whether it had to be created.
    pub fn find_or_create_consumer(&mut self, name: &[u8], now: UnixMs) -> (ConsumerId, bool) {
        if let Some(consumer) = self.find_consumer(name) {
            return (consumer, false);
        }
        let (name, consumer) = (Arc::from(name), ConsumerId(self.consumers.vacant_key()));
        self.by_name.insert(Arc::clone(&name), consumer);
        let pending = IdSet::default();
        self.consumers.insert(Consumer { name, seen_time: now, active_time: None, pending });
        (consumer, true)
    }

    /// Removes a consumer with its deliveries, and returns how many it had.
    pub fn remove_consumer(&mut self, name: &[u8]) -> Option<usize> {
        let consumer = self.consumers.remove(self.by_name.remove(name)?.0);
        for id in consumer.pending.iter() {
            self.pending.remove(id);
        }
        Some(consumer.pending.len())
    }

    pub fn pending(&self) -> &IdMap<Delivery> {
        &self.pending
    }

    /// Its own list of pending entries, and each consumer's.
    pub(super) fn lists_mut(
        &mut self,
    ) -> (&mut IdMap<Delivery>, impl Iterator<Item = &mut IdMap<()>>) {
        (&mut self.pending, self.consumers.iter_mut().map(|(_, consumer)| &mut consumer.pending.0))
    }

    /// One consumer's deliveries, from `least` on.
    pub fn pending_of<'a>(
        &'a self,
        consumer: &'a Consumer,
        least: Id,
    ) -> impl Iterator<Item = (&'a Id, &'a Delivery)> {
        consumer.pending.range(least..).map(|id| (id, &self.pending[id]))
    }

    /// Records a delivery, in place of any earlier one of the same entry.
    pub fn assign(&mut self, id: Id, delivery: Delivery) {
        match self.pending.insert(id, delivery) {
            Some(earlier) if earlier.consumer == delivery.consumer => return,
            Some(earlier) => drop(self[earlier.consumer].pending.remove(&id)),
            None => {}
        }
        self[delivery.consumer].pending.insert(id);
    }

    /// Forgets a delivery, and says whether there was one.
    pub fn acknowledge(&mut self, id: Id) -> bool {
        let delivery = self.pending.remove(&id);
        delivery.is_some_and(|delivery| self[delivery.consumer].pending.remove(&id))
    }

    /// The entries that the group has yet to read. It moves past each one that is taken, and
    /// assigns it to `consumer`, if there is one.
    pub fn deliver<'a>(
        &mut self,
        log: &'a Log,
        consumer: Option<ConsumerId>,
        now: UnixMs,
    ) -> impl Iterator<Item = Entry<'a>> {
        let mut first_id = None;
        let unread = self.progress.last_id.next().map(|next| log.range(next, Id::MAX));
        unread.into_iter().flatten().inspect(move |entry| {
            self.progress.advance(entry.id, log, *first_id.get_or_insert_with(|| log.first_id()));
            if let Some(consumer) = consumer {
                self.assign(entry.id, Delivery { consumer, time: now, count: 1 });
                self[consumer].active_time = Some(now);
            }
        })
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.pending.heap_bytes()
            + tree_bytes::<Arc<[u8]>, ConsumerId>(self.by_name.len())
            + footprint(self.consumers.capacity() * size_of::<Consumer>())
            + self.consumers().map(Consumer::heap_bytes).sum::<usize>()
    }

    /// About how many allocations dropping the group would free.
    pub fn allocations(&self) -> usize {
        4 + 2 * (self.by_name.len() + self.pending.run_count())
    }
}

impl Index<ConsumerId> for Group {
    type Output = Consumer;

    fn index(&self, consumer: ConsumerId) -> &Consumer {
        &self.consumers[consumer.0]
    }
}

impl IndexMut<ConsumerId> for Group {
    fn index_mut(&mut self, consumer: ConsumerId) -> &mut Consumer {
        &mut self.consumers[consumer.0]
    }
}
