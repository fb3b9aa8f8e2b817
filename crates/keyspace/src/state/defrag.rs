//! When the shards defragment and how hard, and what that has achieved.

use super::CachePadded;
use crate::MAX_SHARDS;
use minium_base::UnixMs;
use minium_base::time_in_state::TimeInState;
use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize};

pub struct DefragState {
    /// Allocations that were moved, and keys that had a value moved or were passed over.
    pub moves: AtomicU64,
    pub keys_moved: AtomicU64,
    pub keys_left: AtomicU64,
    pub time_compacting: TimeInState,
    /// MEMORY PURGE has asked for a pass, which the housekeeper has yet to begin.
    pub is_purge_wanted: AtomicBool,
    /// When each shard's next slice is due. Its worker reads this in every turn.
    due: CachePadded<[AtomicI64; MAX_SHARDS]>,
    /// Until this is false, some shard may have a slice due.
    is_in_pass: AtomicBool,
    percent: AtomicUsize,
    compacts: AtomicBool,
}

impl DefragState {
    pub(super) fn new() -> Self {
        Self {
            moves: 0.into(),
            keys_moved: 0.into(),
            keys_left: 0.into(),
            time_compacting: TimeInState::new(),
            is_purge_wanted: false.into(),
            due: CachePadded([const { AtomicI64::new(UnixMs::MAX) }; _]),
            is_in_pass: false.into(),
            percent: 1.into(),
            compacts: false.into(),
        }
    }

    /// Asks each shard for a pass. The caller wakes the cores.
    pub fn begin_pass(&self, shards: usize) {
        self.due[..shards].iter().for_each(|due| due.store(0, SeqCst));
        self.is_in_pass.store(true, SeqCst);
    }

    /// Sets the share of a core that a pass takes, and whether it compacts as well as ages.
    pub fn set_effort(&self, percent: usize, compacts: bool) {
        self.percent.store(percent.clamp(1, 100), Relaxed);
        self.compacts.store(compacts, Relaxed);
        self.time_compacting.set_running(compacts);
    }

    pub(crate) fn percent(&self) -> usize {
        self.percent.load(Relaxed)
    }

    pub(crate) fn compacts(&self) -> bool {
        self.compacts.load(Relaxed)
    }

    /// The share of each core that compaction is taking.
    pub fn compacting_percent(&self) -> usize {
        if self.compacts() { self.percent() } else { 0 }
    }

    /// Only for the thread that begins passes.
    pub fn is_pass_over(&self, shards: usize) -> bool {
        let is_over = self.next_slice_among(0..shards) == UnixMs::MAX;
        self.is_in_pass.store(!is_over, SeqCst);
        is_over
    }

    #[inline]
    pub fn next_slice_among(&self, shards: Range<usize>) -> UnixMs {
        let shards = if self.is_in_pass.load(SeqCst) { shards } else { 0..0 };
        shards.map(|shard| self.next_slice(shard)).min().unwrap_or(UnixMs::MAX)
    }

    pub(crate) fn next_slice(&self, shard: usize) -> UnixMs {
        self.due[shard].load(SeqCst)
    }

    pub(crate) fn set_next_slice(&self, shard: usize, due: UnixMs) {
        self.due[shard].store(due, SeqCst);
    }
}
