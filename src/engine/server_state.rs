//! The figures that the server keeps about itself, for INFO and CLIENT.

use super::admission::SharedRestrictions;
use super::client::ClientInfo;
use super::membership::Membership;
use super::replication::{Replication, Ring};
use super::stats::command_stats;
use super::stats::monitors::Monitors;
use super::stats::rates::Rates;
use crate::acl::Refusals;
use crate::commands::shutdown::PendingStop;
use minium_base::config::Config;
use minium_base::{UnixMs, random_id};
use minium_keyspace::Tally;
use minium_storage::Persistence;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

pub use minium_base::REDIS_VERSION;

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
pub struct WorkerStats {
    counters: [AtomicU64; Counter::Changes as usize + 1],
    pub connections: AtomicUsize,
    /// Connections that wait for the end of a pause.
    pub postponed: AtomicUsize,
    pub rates: Rates,
    pub io_driver: OnceLock<&'static str>,
}

impl WorkerStats {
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

pub struct ServerState {
    pub started_at: UnixMs,
    pub run_id: String,
    pub cores: Box<[WorkerStats]>,
    pub restrictions: SharedRestrictions,
    pub monitors: Monitors,
    pub persistence: Persistence,
    pub replication: Replication,
    pub cluster: Option<Membership>,
    pub pending_stop: Mutex<Option<PendingStop>>,
    pub next_client_id: AtomicU64,
    pub clients: Mutex<BTreeMap<u64, Arc<ClientInfo>>>,
    pub refusals: Mutex<Refusals>,
}

impl ServerState {
    pub fn new(config: &Arc<Config>, now: UnixMs, ring: Ring) -> Self {
        let cores = (0..config.shards).map(|_| WorkerStats::default()).collect();
        Self {
            started_at: now,
            run_id: random_id(),
            cores,
            restrictions: Default::default(),
            monitors: Monitors::default(),
            persistence: Persistence::new(now),
            replication: Replication::new(Arc::clone(config), ring),
            cluster: None,
            pending_stop: Mutex::default(),
            next_client_id: 1.into(),
            clients: Mutex::default(),
            refusals: Mutex::default(),
        }
    }

    /// Whether every batch must pass through the sequencer, for its writes to be recorded.
    #[inline]
    pub fn is_ordering(&self) -> bool {
        self.persistence.aof.is_ordering() || self.replication.is_ordering()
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
        command_stats::reset();
        self.replication.state().counts = Default::default();
        self.refusals.lock().unwrap().counts = Default::default();
    }
}
