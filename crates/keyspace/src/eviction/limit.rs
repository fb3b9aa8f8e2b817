//! Whether the server is inside `maxmemory`.
//!
//! The limit is for data. Working memory has a budget of its own, and counts only at both ends: the
//! little that any traffic needs, and whatever stays above the budget.
//!
//! Measuring means reading every thread's tally. So that a write need not, a thread that has
//! measured takes a share of the room that is left, and measures again when it has used that up.

use super::board;
use crate::reclaim;
use minium_base::config::Config;
use minium_base::memory::{self, Account, Usage, budget};
use std::cell::Cell;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};

/// The most that a thread allocates between two measurements.
const LARGEST_SHARE: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum MemoryState {
    Within,
    /// Over the limit, with keys to evict.
    Behind,
    /// Over the limit, with none.
    Full,
}

/// What the last assessment found, on any thread.
static MEMORY_STATE: AtomicU8 = AtomicU8::new(MemoryState::Within as u8);

/// Buffers that come and go with clients, and all else that is neither data nor on its way to a file
/// or a replica. Evicting for those would only give them more to catch up with.
const WORKING: &[Account] = &[Account::Clients, Account::Spare, Account::Scripts, Account::Server];
/// Writes make room for this much working memory, so that a calm server uses no more than its limit.
const MAX_RESERVED: usize = 1 << 20;

/// The working memory that the last write made room for. Only a write raises it, so that a full
/// cache loses no key to a read.
static RESERVED: AtomicUsize = AtomicUsize::new(0);
/// How far working memory has lately stayed above its budget.
static LASTING_EXCESS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// A limit, and how far this thread's tally may rise under it.
    static CEILING: Cell<(usize, isize)> = const { Cell::new((0, 0)) };
}

fn working(usage: &Usage) -> usize {
    usage.of(WORKING).saturating_sub(memory::at_start().of(WORKING))
}

/// How far working memory is above its budget. Spares are given back instead of being counted.
pub fn excess(usage: &Usage) -> usize {
    working(usage).saturating_sub(usage[Account::Spare] + budget::size())
}

pub fn set_lasting_excess(bytes: usize) {
    LASTING_EXCESS.store(bytes, Relaxed);
}

pub(super) fn reserve_working_memory(config: &Config, usage: &Usage) {
    let wanted = working(usage).min(MAX_RESERVED).min(config.maxmemory / 8);
    if RESERVED.load(Relaxed) != wanted {
        RESERVED.store(wanted, Relaxed);
    }
}

/// The memory that counts against the limit.
pub fn counted(usage: &Usage) -> usize {
    // Nobody knows how much a flushed table holds until it is walked, so that must be waited for.
    let Some(pending) = reclaim::pending_bytes() else { return 0 };
    usage[Account::Data].saturating_sub(pending)
        + memory::at_start().of(WORKING)
        + working(usage).min(RESERVED.load(Relaxed))
        + excess(usage).min(LASTING_EXCESS.load(Relaxed))
}

#[inline]
fn has_share_left(config: &Config) -> bool {
    let (limit, ceiling) = CEILING.get();
    limit == config.maxmemory && Account::Data.of_this_thread() <= ceiling
}

/// Whether a write may go ahead without anyone measuring.
#[inline]
pub(super) fn may_write(config: &Config) -> bool {
    has_share_left(config) && MEMORY_STATE.load(Relaxed) != MemoryState::Full as u8
}

/// How the server stands. This measures only if there is cause to.
#[inline]
pub fn memory_state(config: &Config) -> MemoryState {
    let is_within = config.maxmemory == 0
        || has_share_left(config) && MEMORY_STATE.load(Relaxed) == MemoryState::Within as u8;
    if is_within { MemoryState::Within } else { assess(config) }
}

/// Whether a command that needs memory must be refused.
#[inline]
pub fn is_full(config: &Config) -> bool {
    memory_state(config) == MemoryState::Full
}

/// Measures, and tells the other threads what it found.
pub fn assess(config: &Config) -> MemoryState {
    let (memory_state, share) = match config.maxmemory.checked_sub(counted(&Usage::measure())) {
        Some(room) => (MemoryState::Within, (room / config.shards).min(LARGEST_SHARE)),
        None if config.maxmemory == 0 => (MemoryState::Within, 0),
        None if !config.obeys_maxmemory() => (MemoryState::Within, LARGEST_SHARE),
        None if board::has_victims(config) => (MemoryState::Behind, LARGEST_SHARE),
        None => (MemoryState::Full, 0),
    };
    let limit = if memory_state == MemoryState::Full { 0 } else { config.maxmemory };
    CEILING.set((limit, Account::Data.of_this_thread() + share as isize));
    if MEMORY_STATE.load(Relaxed) != memory_state as u8 {
        MEMORY_STATE.store(memory_state as u8, Relaxed);
        super::OVER_THE_LIMIT.set_running(memory_state != MemoryState::Within);
    }
    memory_state
}
