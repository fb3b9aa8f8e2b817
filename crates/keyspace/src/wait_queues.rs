//! One shard's blocked clients, queued first come first served on each of their keys.

use crate::waiters::Waiter;
use crate::{Key, OwnedKey};
use hashbrown::{HashMap, HashTable};
use minium_base::UnixMs;
use minium_types::value::Kind;
use std::collections::VecDeque;
use std::sync::Arc;

/// Those who wait for one kind of value at one key.
struct Queue {
    hash: u64,
    key: OwnedKey,
    kind: Kind,
    /// In order of arrival. One that leaves from the middle leaves a gap, which is never the first.
    entries: VecDeque<(u64, Option<Arc<Waiter>>)>,
    gaps: usize,
}

impl Queue {
    #[inline]
    fn is_for(&self, db: usize, key: Key<'_>) -> bool {
        self.key.db == db && *self.key.name == *key.bytes
    }

    /// Of the first entry that did not come before `arrival`.
    #[inline]
    fn position(&self, arrival: u64) -> usize {
        match self.entries.front() {
            Some((first, _)) if *first >= arrival => 0,
            _ => self.entries.partition_point(|(other, _)| *other < arrival),
        }
    }

    fn remove(&mut self, arrival: u64) {
        let position = self.position(arrival);
        let found = self.entries.get_mut(position).filter(|(other, _)| *other == arrival);
        self.gaps += usize::from(found.and_then(|(_, waiter)| waiter.take()).is_some());
        while self.entries.pop_front_if(|(_, waiter)| waiter.is_none()).is_some() {
            self.gaps -= 1;
        }
        if self.gaps > self.entries.len() / 2 {
            self.entries.retain(|(_, waiter)| waiter.is_some());
            self.gaps = 0;
        }
    }
}

#[inline]
fn hash_of(db: usize, key: Key<'_>) -> u64 {
    key.hash.wrapping_add(db as u64)
}

#[derive(Default)]
pub struct Waiters {
    queues: HashTable<Queue>,
    /// When a key's waiters are to run again, although nothing has changed it.
    alarms: HashMap<(usize, Box<[u8]>), UnixMs>,
    next_alarm: Option<UnixMs>,
}

impl Waiters {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    /// The waiter must be the latest to have come to this key.
    pub fn add(&mut self, key: Key<'_>, waiter: &Arc<Waiter>) {
        let (db, kind, hash) = (waiter.db, waiter.wait.kind, hash_of(waiter.db, key));
        let is_own = |queue: &Queue| queue.kind == kind && queue.is_for(db, key);
        let queue = self.queues.entry(hash, is_own, |queue| queue.hash).or_insert_with(|| {
            let key = OwnedKey { db, name: key.bytes.into() };
            Queue { hash, key, kind, entries: VecDeque::new(), gaps: 0 }
        });
        let entries = &mut queue.into_mut().entries;
        // A command may name a key twice.
        if entries.back().is_none_or(|(last, _)| *last != waiter.arrival) {
            entries.push_back((waiter.arrival, Some(Arc::clone(waiter))));
        }
    }

    pub fn remove(&mut self, key: Key<'_>, waiter: &Waiter) {
        let is_own = |queue: &Queue| queue.kind == waiter.wait.kind && queue.is_for(waiter.db, key);
        if let Ok(mut queue) = self.queues.find_entry(hash_of(waiter.db, key), is_own) {
            queue.get_mut().remove(waiter.arrival);
            if queue.get().entries.is_empty() {
                queue.remove();
            }
        }
    }

    /// The key's waiters will run again at `time`, or at an earlier alarm that is already set.
    pub fn set_alarm(&mut self, db: usize, key: &[u8], time: UnixMs) {
        let alarm = self.alarms.entry((db, key.into())).or_insert(time);
        *alarm = time.min(*alarm);
        self.next_alarm = Some(time.min(self.next_alarm()));
    }

    pub(crate) fn next_alarm(&self) -> UnixMs {
        self.next_alarm.unwrap_or(UnixMs::MAX)
    }

    /// Takes off the alarms that are due, and returns their keys.
    pub(crate) fn ring(&mut self, now: UnixMs) -> Vec<OwnedKey> {
        let due = self.alarms.extract_if(|_, time| *time <= now);
        let keys = due.map(|((db, name), _)| OwnedKey { db, name }).collect();
        self.next_alarm = self.alarms.values().copied().min();
        keys
    }

    #[inline]
    pub fn is_awaited(&self, db: usize, key: Key<'_>) -> bool {
        self.queues.find(hash_of(db, key), |queue| queue.is_for(db, key)).is_some()
    }

    pub fn awaited_keys(&self, db: usize) -> impl Iterator<Item = OwnedKey> {
        self.queues.iter().filter(move |queue| queue.key.db == db).map(|queue| queue.key.clone())
    }

    /// The first waiter for `kind` on `key` that arrived after `arrival`.
    pub fn next(&self, db: usize, key: Key<'_>, kind: Kind, arrival: u64) -> Option<Arc<Waiter>> {
        let is_own = |queue: &Queue| queue.kind == kind && queue.is_for(db, key);
        let queue = self.queues.find(hash_of(db, key), is_own)?;
        queue.entries.range(queue.position(arrival + 1)..).find_map(|(_, waiter)| waiter.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::waiters::{BlockedClients, CallMode, ClientHandle, Wait};

    #[test]
    fn waiters_that_leave_at_random_leave_the_rest_in_order() {
        let (mut random, blocked) = (fastrand::Rng::with_seed(1), BlockedClients::default());
        let (mut waiters, mut model, key) = (Waiters::default(), Vec::new(), Key::new(b"k"));
        for id in 0..3000 {
            if model.is_empty() || random.usize(..40) >= model.len() {
                let (wait, owner) =
                    (Wait::new(0..0, Kind::List, None), ClientHandle { id, token: 0 });
                let mode = CallMode { resp3: false, is_tracked: false, is_no_touch: false };
                let waiter =
                    Waiter::new(wait, (&(), &[]), 0, mode, Default::default(), owner, None);
                model.push(blocked.add(waiter));
                (0..2).for_each(|_| waiters.add(key, model.last().unwrap()));
            } else {
                let waiter = model.remove(random.usize(..model.len()));
                (0..2).for_each(|_| waiters.remove(key, &waiter));
            }
            let next = |after| Some(waiters.next(0, key, Kind::List, after)?.arrival);
            let queued = std::iter::successors(next(0), |&after| next(after));
            assert!(queued.eq(model.iter().map(|waiter| waiter.arrival)));
            assert!(waiters.queues.iter().all(|queue| queue.entries.len() <= 2 * model.len()));
        }
        model.iter().for_each(|waiter| waiters.remove(key, waiter));
        assert!(waiters.is_empty());
    }
}
