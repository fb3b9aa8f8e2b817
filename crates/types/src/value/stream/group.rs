//! A consumer group: its consumers, and the deliveries that they have yet to acknowledge.

use super::{Entry, Id, IdMap, IdSet, Log, Progress, TREE_NODE_FILL, tree_bytes};
use minium_base::UnixMs;
use minium_base::memory::footprint;
use slab::Slab;
use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

/// Stands for a consumer of one group, until that consumer is removed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ConsumerId(NonZeroU32);

impl ConsumerId {
    fn at(position: usize) -> Self {
        Self(u32::try_from(position + 1).ok().and_then(NonZeroU32::new).expect("a 32-bit position"))
    }

    fn position(self) -> usize {
        self.0.get() as usize - 1
    }
}

/// An entry's latest delivery, which has not been acknowledged.
#[derive(Clone, Copy)]
pub struct Delivery {
    /// `None` once XNACK has released the entry.
    pub consumer: Option<ConsumerId>,
    /// Orders its group's deliveries that have the same time.
    serial: u32,
    pub time: UnixMs,
    /// How many times the entry has been delivered.
    pub count: u64,
}

/// Released entries come first, and then the others from the longest idle on.
type Age = (bool, UnixMs, u32, Id);

impl Delivery {
    /// A count stops here. XNACK FATAL marks an entry with it.
    pub const MAX_COUNT: u64 = i64::MAX as u64;

    pub fn to(consumer: ConsumerId, time: UnixMs, count: u64) -> Self {
        Self { consumer: Some(consumer), serial: 0, time, count }
    }

    pub fn released(count: u64) -> Self {
        Self { consumer: None, serial: 0, time: 0, count }
    }

    /// The count after one more delivery.
    pub fn next_count(&self) -> u64 {
        self.count.wrapping_add(u64::from(self.count != Self::MAX_COUNT))
    }

    /// From when it has been idle for `least` milliseconds. A released entry always has.
    pub fn idle_from(&self, least: i64) -> UnixMs {
        match self.consumer {
            Some(_) if least > 0 => self.time.saturating_add(least),
            _ => UnixMs::MIN,
        }
    }

    fn age(&self, id: Id) -> Age {
        (self.consumer.is_some(), self.time, self.serial, id)
    }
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
    released_count: usize,
    last_serial: u32,
    /// Kept only from the first XREADGROUP CLAIM on, as nothing else needs it.
    by_age: Option<BTreeSet<Age>>,
}

impl Group {
    pub(super) fn new(progress: Progress) -> Self {
        Self {
            progress,
            pending: IdMap::default(),
            consumers: Slab::new(),
            by_name: BTreeMap::new(),
            released_count: 0,
            last_serial: 0,
            by_age: None,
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
        let (name, consumer) = (Arc::from(name), ConsumerId::at(self.consumers.vacant_key()));
        self.by_name.insert(Arc::clone(&name), consumer);
        let pending = IdSet::default();
        self.consumers.insert(Consumer { name, seen_time: now, active_time: None, pending });
        (consumer, true)
    }

    /// Removes a consumer with its deliveries, and returns how many it had.
    pub fn remove_consumer(&mut self, name: &[u8]) -> Option<usize> {
        let consumer = self.consumers.remove(self.by_name.remove(name)?.position());
        for id in consumer.pending.iter() {
            self.take(*id);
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

    /// The name of a delivery's consumer, which is empty if it has been released.
    pub fn owner_of(&self, delivery: &Delivery) -> &[u8] {
        delivery.consumer.map_or(b"", |consumer| self[consumer].name())
    }

    pub fn released_count(&self) -> usize {
        self.released_count
    }

    /// The entries that have no consumer, in the order that they lost theirs.
    pub fn released(&self) -> Vec<(Id, &Delivery)> {
        let released = self.pending.iter().filter(|(_, delivery)| delivery.consumer.is_none());
        let mut released =
            Vec::from_iter(released.take(self.released_count).map(|(&id, it)| (id, it)));
        released.sort_unstable_by_key(|(id, delivery)| delivery.age(*id));
        released
    }

    /// Every delivery: released ones first, and then the others from the longest idle on.
    pub fn by_age(&mut self) -> impl Iterator<Item = (Id, &Delivery)> {
        let pending = &self.pending;
        let ages = || pending.iter().map(|(&id, delivery)| delivery.age(id)).collect();
        self.by_age.get_or_insert_with(ages).iter().map(|&(.., id)| (id, &pending[&id]))
    }

    /// Records a delivery, in place of any earlier one of the same entry.
    pub fn assign(&mut self, id: Id, mut delivery: Delivery) {
        self.last_serial = self.last_serial.wrapping_add(1);
        delivery.serial = self.last_serial;
        let earlier = self.pending.insert(id, delivery);
        if let Some(by_age) = &mut self.by_age {
            earlier.inspect(|earlier| _ = by_age.remove(&earlier.age(id)));
            by_age.insert(delivery.age(id));
        }
        match earlier {
            Some(earlier) if earlier.consumer == delivery.consumer => return,
            Some(earlier) => self.disown(id, earlier),
            None => {}
        }
        match delivery.consumer {
            Some(consumer) => _ = self[consumer].pending.insert(id),
            None => self.released_count += 1,
        }
    }

    /// Forgets a delivery, and says whether there was one.
    pub fn acknowledge(&mut self, id: Id) -> bool {
        self.take(id).map(|delivery| self.disown(id, delivery)).is_some()
    }

    fn take(&mut self, id: Id) -> Option<Delivery> {
        let delivery = self.pending.remove(&id)?;
        if let Some(by_age) = &mut self.by_age {
            by_age.remove(&delivery.age(id));
        }
        Some(delivery)
    }

    fn disown(&mut self, id: Id, delivery: Delivery) {
        match delivery.consumer {
            Some(consumer) => _ = self[consumer].pending.remove(&id),
            None => self.released_count -= 1,
        }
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
                self.assign(entry.id, Delivery::to(consumer, now, 1));
                self[consumer].active_time = Some(now);
            }
        })
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.pending.heap_bytes()
            + tree_bytes::<Age, ()>(self.by_age.as_ref().map_or(0, BTreeSet::len))
            + tree_bytes::<Arc<[u8]>, ConsumerId>(self.by_name.len())
            + footprint(self.consumers.capacity() * size_of::<Consumer>())
            + self.consumers().map(Consumer::heap_bytes).sum::<usize>()
    }

    /// About how many allocations dropping the group would free.
    pub fn allocations(&self) -> usize {
        4 + 2 * (self.by_name.len() + self.pending.run_count())
            + self.by_age.as_ref().map_or(0, BTreeSet::len) / TREE_NODE_FILL
    }
}

impl Index<ConsumerId> for Group {
    type Output = Consumer;

    fn index(&self, consumer: ConsumerId) -> &Consumer {
        &self.consumers[consumer.position()]
    }
}

impl IndexMut<ConsumerId> for Group {
    fn index_mut(&mut self, consumer: ConsumerId) -> &mut Consumer {
        &mut self.consumers[consumer.position()]
    }
}
