//! What the shards of one server share, and what other threads may know of them without holding one.

mod defrag;
mod memory_limit;
pub mod reclaim;
mod shard_summaries;

pub use defrag::DefragState;
pub use memory_limit::{MemoryLimit, MemoryState, working_memory_excess};
pub(crate) use shard_summaries::Rank;
pub use shard_summaries::ShardSummaries;

use crate::Record;
use crate::adaptive::{INDEX_BYTES, Tuner};
use crate::waiters::BlockedClients;
use minium_base::config::Config;
use reclaim::Reclaimer;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

/// Each part that commands write has cache lines of its own.
pub struct KeyspaceState {
    pub reclaimer: Arc<Reclaimer>,
    pub memory_limit: MemoryLimit,
    pub summaries: Arc<ShardSummaries>,
    pub(crate) tuner: Tuner,
    pub defrag: DefragState,
    pub blocked: BlockedClients,
    pub counts: Counts,
    /// Whether any hash has ever had a field with a deadline. Until then, none needs recounting.
    pub has_had_field_deadlines: AtomicBool,
    /// Whether tables list their keys by hash slot.
    pub(crate) indexes_slots: bool,
}

/// Totals over all shards.
#[derive(Default)]
pub struct Counts {
    pub evicted_keys: CachePadded<AtomicU64>,
    pub watched_keys: CachePadded<AtomicUsize>,
    pub tracked: CachePadded<TrackedCounts>,
}

/// What is remembered for CLIENT TRACKING.
#[derive(Default)]
pub struct TrackedCounts {
    pub keys: AtomicUsize,
    /// Of a key and a reader.
    pub pairs: AtomicUsize,
}

#[derive(Default)]
#[repr(align(128))]
pub struct CachePadded<T>(T);

impl<T> std::ops::Deref for CachePadded<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0
    }
}

impl KeyspaceState {
    /// Starts the reclaim thread, which inherits the caller's affinity: call it before pinning.
    pub fn start(config: &Config) -> io::Result<Arc<Self>> {
        crate::slab::choose_classes_for(config.shards);
        let tuner = Tuner::new(|record| record.footprint() + INDEX_BYTES);
        Ok(Self::new(config, Reclaimer::start(config)?, tuner))
    }

    /// For a table that is no part of the server's data, and must not show in its figures. `size_of`
    /// gives the bytes that a record stands for.
    pub(crate) fn detached(config: &Config, size_of: fn(&Record) -> usize) -> Arc<Self> {
        Self::new(config, Reclaimer::without_thread(), Tuner::new(size_of))
    }

    fn new(config: &Config, reclaimer: Reclaimer, tuner: Tuner) -> Arc<Self> {
        let reclaimer = Arc::new(reclaimer);
        let summaries = Arc::new(ShardSummaries::new(config.shards));
        Arc::new(Self {
            memory_limit: MemoryLimit::new(Arc::clone(&reclaimer), Arc::clone(&summaries)),
            reclaimer,
            summaries,
            tuner,
            defrag: DefragState::new(),
            blocked: BlockedClients::default(),
            counts: Counts::default(),
            has_had_field_deadlines: false.into(),
            indexes_slots: config.cluster_enabled,
        })
    }
}
