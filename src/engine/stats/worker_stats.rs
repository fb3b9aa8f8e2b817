//! What each worker counts.

use minium_base::cpu_time::ThreadClock;
use minium_base::stopwatch::Tick;
use minium_keyspace::Tally;
use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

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
    Turns,
    TurnNanos,
    QueryLimitDisconnections,
    OutputLimitDisconnections,
    ConnectionsMoved,
    Regroupings,
    /// This and the next four count only while several cores are active.
    Batches,
    /// Stops of those batches at other cores' groups.
    RemoteParts,
    Sections,
    ReservedGroups,
    /// Each section's time, for each group that it held.
    ReservedNanos,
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
    /// In processor time, since the statistics were reset.
    pub longest_turn_nanos: AtomicU64,
    pub rates: Rates,
    pub io_driver: OnceLock<&'static str>,
}

/// What `rates` works from.
#[derive(Default)]
pub struct Rates {
    pub(super) samples: Mutex<VecDeque<(Tick, [u64; 4])>>,
    pub(super) cpu_clock: OnceLock<ThreadClock>,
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

    pub fn reset(&self) {
        self.counters[..Counter::Changes as usize].iter().for_each(|it| it.store(0, Relaxed));
        self.longest_turn_nanos.store(0, Relaxed);
        self.rates.samples.lock().unwrap().clear();
    }

    pub fn get(&self, counter: Counter) -> u64 {
        self.counters[counter as usize].load(Relaxed)
    }
}
