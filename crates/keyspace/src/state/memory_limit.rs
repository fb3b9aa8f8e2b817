//! Whether the server is inside `maxmemory`.
//!
//! The limit is for data. Working memory has a budget of its own, and counts only at both ends: the
//! little that any traffic needs, and whatever stays above the budget.
//!
//! Measuring means reading every thread's count. So that a write need not, a thread that has
//! measured takes a share of the room that is left, and measures again when it has used that up.

use super::reclaim::Reclaimer;
use super::shard_summaries::ShardSummaries;
use minium_base::config::Config;
use minium_base::memory::{self, Account, Usage, budget};
use minium_base::time_in_state::TimeInState;
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};

/// The most that a thread allocates between two measurements.
const MAX_SHARE: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum MemoryState {
    Within,
    /// Over the limit, with keys to evict.
    Behind,
    /// Over the limit, with none.
    Full,
}

/// What is in use, and is neither data nor on its way to a file or a replica. Evicting for those would
/// only give them more to catch up with.
const WORKING: &[Account] = &[Account::Clients, Account::Scripts, Account::Server];
/// Writes make room for this much working memory, so that a calm server uses no more than its limit.
const MAX_RESERVED: usize = 1 << 20;

#[repr(align(128))]
pub struct MemoryLimit {
    /// What the last assessment found, on any thread.
    state: AtomicU8,
    /// The working memory that the last write made room for. Only a write raises it, so that a full
    /// cache loses no key to a read.
    reserved: AtomicUsize,
    /// How far working memory has lately stayed above its budget.
    lasting_excess: AtomicUsize,
    pub time_exceeded: TimeInState,
    reclaimer: Arc<Reclaimer>,
    summaries: Arc<ShardSummaries>,
}

thread_local! {
    /// A limit, and how far this thread's count may rise under it.
    static CEILING: Cell<(usize, isize)> = const { Cell::new((0, 0)) };
}

fn working(usage: &Usage) -> usize {
    usage.of(WORKING).saturating_sub(memory::at_start().of(WORKING))
}

/// How far working memory is above its budget.
pub fn working_memory_excess(usage: &Usage) -> usize {
    working(usage).saturating_sub(budget::size())
}

#[inline]
fn has_share_left(config: &Config) -> bool {
    let (limit, ceiling) = CEILING.get();
    limit == config.maxmemory && Account::Data.of_this_thread() <= ceiling
}

impl MemoryLimit {
    pub(super) fn new(reclaimer: Arc<Reclaimer>, summaries: Arc<ShardSummaries>) -> Self {
        Self {
            state: AtomicU8::new(MemoryState::Within as u8),
            reserved: 0.into(),
            lasting_excess: 0.into(),
            time_exceeded: TimeInState::new(),
            reclaimer,
            summaries,
        }
    }

    pub fn set_lasting_excess(&self, bytes: usize) {
        self.lasting_excess.store(bytes, Relaxed);
    }

    pub(crate) fn reserve_working_memory(&self, config: &Config, usage: &Usage) {
        let wanted = working(usage).min(MAX_RESERVED).min(config.maxmemory / 8);
        if self.reserved.load(Relaxed) != wanted {
            self.reserved.store(wanted, Relaxed);
        }
    }

    /// The memory that counts against the limit.
    pub fn counted(&self, usage: &Usage) -> usize {
        // Nobody knows how much a flushed table holds until it is walked, so that must be waited for.
        let Some(pending) = self.reclaimer.pending_bytes() else { return 0 };
        usage[Account::Data].saturating_sub(pending)
            + memory::at_start().of(WORKING)
            + working(usage).min(self.reserved.load(Relaxed))
            + working_memory_excess(usage).min(self.lasting_excess.load(Relaxed))
    }

    /// Whether a write may go ahead without anyone measuring.
    #[inline]
    pub(crate) fn may_write(&self, config: &Config) -> bool {
        has_share_left(config) && self.state.load(Relaxed) != MemoryState::Full as u8
    }

    /// How the server stands. This measures only if there is cause to.
    #[inline]
    pub fn state(&self, config: &Config) -> MemoryState {
        let is_within = config.maxmemory == 0
            || has_share_left(config) && self.state.load(Relaxed) == MemoryState::Within as u8;
        if is_within { MemoryState::Within } else { self.assess(config) }
    }

    /// Whether a command that needs memory must be refused.
    #[inline]
    pub fn is_full(&self, config: &Config) -> bool {
        self.state(config) == MemoryState::Full
    }

    /// Measures, and tells the other threads what it found.
    pub fn assess(&self, config: &Config) -> MemoryState {
        let (state, share) = match config.maxmemory.checked_sub(self.counted(&Usage::measure())) {
            Some(room) => (MemoryState::Within, (room / config.shards).min(MAX_SHARE)),
            None if config.maxmemory == 0 => (MemoryState::Within, 0),
            None if !config.obeys_maxmemory() => (MemoryState::Within, MAX_SHARE),
            None if self.summaries.has_victims(config) => (MemoryState::Behind, MAX_SHARE),
            None => (MemoryState::Full, 0),
        };
        let limit = if state == MemoryState::Full { 0 } else { config.maxmemory };
        CEILING.set((limit, Account::Data.of_this_thread() + share as isize));
        if self.state.load(Relaxed) != state as u8 {
            self.state.store(state as u8, Relaxed);
            self.time_exceeded.set_running(state != MemoryState::Within);
        }
        state
    }
}
