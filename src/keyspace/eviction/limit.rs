//! Whether the server is inside `maxmemory`.
//!
//! Measuring means reading every thread's tally. So that a write need not, a thread that has
//! measured takes a share of the room that is left, and measures again when it has used that up.

use super::board;
use crate::base::memory;
use crate::config::Config;
use crate::keyspace::reclaim;
use std::cell::Cell;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};

/// The most that a thread allocates between two measurements.
const LARGEST_SHARE: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    Within,
    /// Over the limit, with keys to evict.
    Behind,
    /// Over the limit, with none.
    Full,
}

/// What the last assessment found, on any thread.
static STANDING: AtomicU8 = AtomicU8::new(Standing::Within as u8);

/// What is held for slow replicas.
static EXEMPT: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// A limit, and how far this thread's tally may rise under it.
    static CEILING: Cell<(usize, isize)> = const { Cell::new((0, 0)) };
}

/// The memory that counts against the limit.
pub fn counted() -> usize {
    // Nobody knows how much a flushed table holds until it is freed, so that must be waited for.
    let pending = reclaim::pending_bytes();
    pending.map_or(0, |pending| memory::used().saturating_sub(pending + EXEMPT.load(Relaxed)))
}

pub fn set_exempt(bytes: usize) {
    EXEMPT.store(bytes, Relaxed);
}

#[inline]
fn has_share_left(config: &Config) -> bool {
    let (limit, ceiling) = CEILING.get();
    limit == config.maxmemory && memory::used_by_this_thread() <= ceiling
}

/// Whether a write may go ahead without anyone measuring.
#[inline]
pub(super) fn may_write(config: &Config) -> bool {
    has_share_left(config) && STANDING.load(Relaxed) != Standing::Full as u8
}

/// How the server stands. This measures only if there is cause to.
#[inline]
pub fn standing(config: &Config) -> Standing {
    let is_within = config.maxmemory == 0
        || has_share_left(config) && STANDING.load(Relaxed) == Standing::Within as u8;
    if is_within { Standing::Within } else { assess(config) }
}

/// Whether a command that needs memory must be refused.
#[inline]
pub fn is_full(config: &Config) -> bool {
    standing(config) == Standing::Full
}

/// Measures, and tells the other threads what it found.
pub fn assess(config: &Config) -> Standing {
    let (standing, share) = match config.maxmemory.checked_sub(counted()) {
        Some(room) => (Standing::Within, (room / config.shards).min(LARGEST_SHARE)),
        None if config.maxmemory == 0 => (Standing::Within, 0),
        None if !config.obeys_maxmemory() => (Standing::Within, LARGEST_SHARE),
        None if board::has_victims(config) => (Standing::Behind, LARGEST_SHARE),
        None => (Standing::Full, 0),
    };
    let limit = if standing == Standing::Full { 0 } else { config.maxmemory };
    CEILING.set((limit, memory::used_by_this_thread() + share as isize));
    if STANDING.load(Relaxed) != standing as u8 {
        STANDING.store(standing as u8, Relaxed);
        super::OVER_THE_LIMIT.set_running(standing != Standing::Within);
    }
    standing
}
