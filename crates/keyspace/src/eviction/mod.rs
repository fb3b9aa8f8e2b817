//! `maxmemory`: one limit for all shards.
//!
//! Keys are evicted between commands, by whoever holds their shard, so evictions are in ticket order
//! like any other write. A write that finds the server over the limit makes room on its own shard if
//! that has victims about as good as any. If not it goes ahead, and its core sends an order to evict
//! to the shard that has them. `docs/memory.md` gives the user's view.

mod board;
mod candidates;
mod limit;

pub use board::shards_to_ask;
pub(super) use candidates::Candidates;
pub use limit::{MemoryState, assess, counted, excess, is_full, memory_state, set_lasting_excess};

use super::{Db, Key, Shard, ShardSet};
use minium_base::config::{Config, Victims};
use minium_base::memory::{Account, Usage};
use minium_base::time_in_state::TimeInState;
use minium_base::{UnixMs, latency_monitor};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// The key with the least is evicted first.
type Rank = i64;

pub static EVICTED_KEYS: AtomicU64 = AtomicU64::new(0);
pub static OVER_THE_LIMIT: TimeInState = TimeInState::new();

/// Why keys are being evicted, which says how good they must be as victims.
#[derive(Clone, Copy, PartialEq)]
enum Cause {
    Write,
    Order,
    /// A run of commands has added this many bytes too many. Any victim will do to pay for them.
    Overdraft(usize),
}

/// Keeps a run of commands inside the limit. Make it on the thread that runs them.
pub struct Guard {
    used_at_start: isize,
}

impl Guard {
    pub fn start() -> Self {
        Self { used_at_start: Account::Data.of_this_thread() }
    }

    /// Whether there is surely no need to call `make_room`.
    #[inline]
    pub fn has_room(&self, config: &Config) -> bool {
        limit::may_write(config)
    }

    /// Makes room for a command that needs memory, and says whether it may run.
    pub fn make_room(&self, db: &mut Db<'_>) -> bool {
        let memory_state = evict(db, Cause::Write);
        // A few short commands, such as SETRANGE, can add far more than an order would be in time for.
        let most_owed = (db.config().maxmemory / 16).max(1 << 20);
        let overdraft = || {
            let owed = (Account::Data.of_this_thread() - self.used_at_start).max(0) as usize;
            owed.saturating_sub(most_owed)
        };
        if memory_state == MemoryState::Behind && overdraft() > 0 {
            return evict(db, Cause::Overdraft(overdraft())) == MemoryState::Within
                || overdraft() == 0
                || db.held().iter().any(board::has_keys);
        }
        memory_state != MemoryState::Full
    }
}

/// Carries out an order to evict, for one slice of time.
pub fn obey_order(db: &mut Db<'_>) {
    if db.config().maxmemory > 0 {
        publish(db);
        evict(db, Cause::Order);
    }
}

/// Tells the other shards what the held ones have to evict.
pub fn publish(db: &mut Db<'_>) {
    let policy = db.config().maxmemory_policy;
    for shard in db.shards_mut() {
        shard.candidates.publish(shard.index, &shard.tables, policy);
    }
}

/// How long one slice of eviction may take.
fn slice(config: &Config) -> Duration {
    match config.maxmemory_eviction_tenacity {
        tenacity @ ..=10 => Duration::from_micros(50 * tenacity as u64),
        100 => Duration::MAX,
        tenacity => Duration::from_micros(500).mul_f64(1.15f64.powi(tenacity as i32 - 10)),
    }
}

/// How much to free. It is a little more than is needed, so that the next few writes find room.
fn shortfall(config: &Config) -> usize {
    let headroom = (config.maxmemory / 4096).min(32 << 10);
    counted(&Usage::measure()).saturating_sub(config.maxmemory - headroom)
}

fn evict(db: &mut Db<'_>, cause: Cause) -> MemoryState {
    let config = db.config();
    let may_evict = config.maxmemory_policy.victims != Victims::None
        && !db.is_paused()
        && config.obeys_maxmemory();
    let usage = Usage::measure();
    if cause == Cause::Write {
        limit::reserve_working_memory(config, &usage);
    }
    if may_evict && counted(&usage) > config.maxmemory {
        latency_monitor::watch("eviction-cycle", || evict_for_a_slice(db, cause));
    }
    assess(config)
}

fn evict_for_a_slice(db: &mut Db<'_>, cause: Cause) {
    let (config, now) = (db.config(), db.now());
    let start = Instant::now();
    db.shards_mut().iter_mut().for_each(|shard| shard.look_for_victims(config, now));
    let held = db.held();
    let mut wanted = match (cause, db.shards()) {
        (Cause::Overdraft(bytes), _) => bytes,
        (Cause::Write, [only]) if !board::is_turn_of(only.index, config, now) => 0,
        _ => usize::MAX,
    };
    // A debt that outgrows what one slice pays back would otherwise never be caught up with.
    let slices = if let Cause::Overdraft(bytes) = cause { 1 + (bytes >> 18).min(31) } else { 1 };
    loop {
        // What eviction itself allocates, such as notifications, must not call for more of it.
        wanted = wanted.min(shortfall(config));
        let Some((shard, bar)) = next_to_evict(held, cause, config, now).filter(|_| wanted > 0)
        else {
            break;
        };
        evict_from(db, shard, bar, &mut wanted);
        if start.elapsed() > slice(config).saturating_mul(slices as u32) {
            break;
        }
    }
}

/// A shard, and the worst rank that it may evict.
fn next_to_evict(
    held: ShardSet,
    cause: Cause,
    config: &Config,
    now: UnixMs,
) -> Option<(usize, Rank)> {
    if let Cause::Overdraft(_) = cause {
        let shard = held.iter().find(|&shard| board::has_keys(shard))?;
        return Some((shard, Rank::MAX));
    }
    board::choose(held, config, now).map(|shard| (shard, board::bar_for(shard, config, now)))
}

/// Evicts up to a round of keys whose rank is no worse than `bar`.
fn evict_from(db: &mut Db<'_>, shard: usize, bar: Rank, wanted: &mut usize) {
    let (config, now) = (db.config(), db.now());
    let position = db.shards().partition_point(|held| held.index < shard);
    let (mut name, mut evicted) = (smallvec::SmallVec::<[u8; 128]>::new(), 0);
    for _ in 0..candidates::ROUND {
        let Shard { candidates, tables, .. } = &mut *db.shards_mut()[position];
        let victim = candidates.peek(tables, config, now);
        let Some((index, record, _)) = victim.filter(|&(.., rank)| rank <= bar && *wanted > 0)
        else {
            break;
        };
        candidates.pop();
        *wanted = wanted.saturating_sub(record.footprint());
        name.clear();
        name.extend_from_slice(record.key());
        evicted += u64::from(db.other(index).evict(Key::new(&name)));
    }
    EVICTED_KEYS.fetch_add(evicted, Relaxed);
    db.shards_mut()[position].look_for_victims(config, now);
}

impl Shard {
    fn look_for_victims(&mut self, config: &Config, now: UnixMs) {
        let Self { candidates, tables, index, .. } = self;
        let is_stale = candidates.publish(*index, tables, config.maxmemory_policy);
        if candidates.peek(tables, config, now).is_none() || is_stale || candidates.is_due_a_round()
        {
            candidates.run_round(tables, config, now);
        }
        candidates.publish(*index, tables, config.maxmemory_policy);
    }
}
