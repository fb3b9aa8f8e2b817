//! The figures that the server keeps about itself, for INFO and CLIENT.

use super::admission::SharedRestrictions;
use super::client::Card;
use super::stats::{ledger, monitors::Monitors, rates::Rates};
use crate::acl::Refusals;
use crate::base::UnixMs;
use crate::keyspace::Tally;
use crate::persistence::Persistence;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

pub use crate::base::REDIS_VERSION;

#[derive(Clone, Copy)]
pub enum Counter {
    ConnectionsReceived,
    ConnectionsRejected,
    Commands,
    BytesIn,
    BytesOut,
    Hits,
    Misses,
    ExpiredKeys,
    ExpiredFields,
    QueryLimitDisconnections,
    OutputLimitDisconnections,
    /// Last, since it is not reset with the others.
    Changes,
}

#[derive(Default)]
#[repr(align(128))]
pub struct CoreStatus {
    counters: [AtomicU64; Counter::Changes as usize + 1],
    pub connections: AtomicUsize,
    /// Connections that wait for the end of a pause.
    pub postponed: AtomicUsize,
    pub rates: Rates,
    pub io_driver: OnceLock<&'static str>,
}

impl CoreStatus {
    #[inline]
    pub fn add(&self, counter: Counter, amount: u64) {
        if amount > 0 {
            self.counters[counter as usize].fetch_add(amount, Relaxed);
        }
    }

    #[inline]
    pub fn absorb(&self, tally: &mut Tally) {
        let tally = std::mem::take(tally);
        self.add(Counter::Hits, tally.hits.get());
        self.add(Counter::Misses, tally.misses.get());
        self.add(Counter::Changes, tally.changes);
        self.add(Counter::ExpiredKeys, tally.expired_keys);
        self.add(Counter::ExpiredFields, tally.expired_fields);
    }

    pub fn get(&self, counter: Counter) -> u64 {
        self.counters[counter as usize].load(Relaxed)
    }
}

pub struct Status {
    pub started_at: UnixMs,
    pub run_id: String,
    pub cores: Box<[CoreStatus]>,
    pub restrictions: SharedRestrictions,
    pub monitors: Monitors,
    pub persistence: Persistence,
    pub clients: Mutex<BTreeMap<u64, Arc<Card>>>,
    pub refusals: Mutex<Refusals>,
}

impl Status {
    pub fn new(cores: usize, now: UnixMs) -> Self {
        let run_id = std::iter::repeat_with(|| fastrand::digit(16)).take(40).collect();
        let cores = (0..cores).map(|_| CoreStatus::default()).collect();
        Self {
            started_at: now,
            run_id,
            cores,
            restrictions: Default::default(),
            monitors: Monitors::default(),
            persistence: Persistence::new(now),
            clients: Mutex::default(),
            refusals: Mutex::default(),
        }
    }

    pub fn total(&self, counter: Counter) -> u64 {
        self.cores.iter().map(|core| core.get(counter)).sum()
    }

    pub fn connections(&self) -> usize {
        self.cores.iter().map(|core| core.connections.load(Relaxed)).sum()
    }

    pub fn reset(&self) {
        let counters =
            self.cores.iter().flat_map(|core| &core.counters[..Counter::Changes as usize]);
        counters.for_each(|counter| counter.store(0, Relaxed));
        self.cores.iter().for_each(|core| core.rates.reset());
        ledger::reset();
        self.refusals.lock().unwrap().counts = Default::default();
    }
}
