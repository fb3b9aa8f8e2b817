//! `maxmemory`: one limit for all shards.
//!
//! Keys are evicted between commands, by whoever holds their shard, so evictions are in ticket order
//! like any other write. A write that finds the server over the limit makes room on its own shard if
//! that has victims about as good as any. If not it goes ahead, and its core sends an eviction task
//! to the shard that has them. `docs/memory.md` gives the user's view.

pub use crate::state::{MemoryState, working_memory_excess};

use crate::state::{KeyspaceState, Rank, ShardSummaries};
use crate::{Db, Key, Shard, ShardSet, eviction_pool};
use minium_base::config::Config;
use minium_base::memory::{Account, Usage};
use minium_base::{UnixMs, latency_monitor};
use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// Why keys are being evicted, which says how good they must be as victims.
#[derive(Clone, Copy, PartialEq)]
enum Cause {
    Write,
    Task,
    /// A run of commands has added this many bytes too many. Any victim will do to make up for them.
    Overshoot(usize),
}

/// Keeps a run of commands inside the limit. Make it on the thread that runs them.
pub struct Guard<'a> {
    keyspace: &'a KeyspaceState,
    used_at_start: isize,
    /// What the run has evicted to make room.
    freed: Cell<isize>,
}

impl<'a> Guard<'a> {
    pub fn start(keyspace: &'a KeyspaceState) -> Self {
        Self { keyspace, used_at_start: Account::Data.of_this_thread(), freed: Cell::new(0) }
    }

    /// Whether there is surely no need to call `make_room`.
    #[inline]
    pub fn has_room(&self, config: &Config) -> bool {
        self.keyspace.memory_limit.may_write(config)
    }

    /// Makes room for a command that needs memory, and says whether it may run.
    pub fn make_room(&self, db: &mut Db<'_>) -> bool {
        let used = Account::Data.of_this_thread();
        let memory_state = evict(self.keyspace, db, Cause::Write);
        self.freed.update(|freed| freed + used - Account::Data.of_this_thread());
        // A few short commands, such as SETRANGE, can add far more than a task would be in time for.
        let max_added = (db.config().maxmemory / 16).max(1 << 20);
        let overshoot = || {
            let added = (Account::Data.of_this_thread() - self.used_at_start).max(0) as usize;
            added.saturating_sub(max_added)
        };
        if memory_state == MemoryState::Behind && overshoot() > 0 {
            return evict(self.keyspace, db, Cause::Overshoot(overshoot())) == MemoryState::Within
                || overshoot() == 0
                || db.held().iter().any(|shard| self.keyspace.summaries.has_keys(shard));
        }
        memory_state != MemoryState::Full
    }

    /// Call it when the run is over.
    #[inline]
    pub fn finish(&self, db: &mut Db<'_>) {
        follow_writes(db);
        let config = db.config();
        if config.maxmemory_policy.is_adaptive()
            && let Some(shard) = db.shards_mut().first_mut()
        {
            let added = Account::Data.of_this_thread() - self.used_at_start + self.freed.get();
            let (added, tuner) = (added.max(0) as usize, &self.keyspace.tuner);
            shard.eviction_pool.note_added_bytes(added, config.maxmemory, tuner);
        }
    }
}

/// Runs an eviction task, for one slice of time.
pub fn run_task(keyspace: &KeyspaceState, db: &mut Db<'_>) {
    if db.config().maxmemory > 0 {
        publish(db);
        evict(keyspace, db, Cause::Task);
    }
}

/// Call it after each run of commands, for the shards that it wrote to.
fn follow_writes(db: &mut Db<'_>) {
    let config = db.config();
    for shard in db.shards_mut() {
        if std::mem::take(&mut shard.is_written) {
            let Shard { eviction_pool, keyspace, index, tables, .. } = &mut **shard;
            eviction_pool.publish(&keyspace.summaries, *index, tables, config.maxmemory_policy);
            shard.limit_slack(config);
        }
    }
}

/// Tells the other shards what the held ones have to evict.
pub fn publish(db: &mut Db<'_>) {
    let policy = db.config().maxmemory_policy;
    for shard in db.shards_mut() {
        shard.eviction_pool.publish(&shard.keyspace.summaries, shard.index, &shard.tables, policy);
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
fn shortfall(keyspace: &KeyspaceState, config: &Config) -> usize {
    let headroom = (config.maxmemory / 4096).min(32 << 10);
    keyspace.memory_limit.counted(&Usage::measure()).saturating_sub(config.maxmemory - headroom)
}

fn evict(keyspace: &KeyspaceState, db: &mut Db<'_>, cause: Cause) -> MemoryState {
    let config = db.config();
    let may_evict = config.may_evict() && !db.is_paused() && config.obeys_maxmemory();
    let usage = Usage::measure();
    if cause == Cause::Write {
        keyspace.memory_limit.reserve_working_memory(config, &usage);
    }
    if may_evict && keyspace.memory_limit.counted(&usage) > config.maxmemory {
        latency_monitor::watch("eviction-cycle", || evict_for_a_slice(keyspace, db, cause));
    }
    keyspace.memory_limit.assess(config)
}

fn evict_for_a_slice(keyspace: &KeyspaceState, db: &mut Db<'_>, cause: Cause) {
    let (config, now) = (db.config(), db.now());
    let start = Instant::now();
    db.shards_mut().iter_mut().for_each(|shard| shard.look_for_victims(config, now));
    let held = db.held();
    let mut wanted = match (cause, db.shards()) {
        (Cause::Overshoot(bytes), _) => bytes,
        (Cause::Write, [only])
            if !keyspace.summaries.should_evict_locally(only.index, config, now) =>
        {
            0
        }
        _ => usize::MAX,
    };
    // An overshoot that outgrows what one slice frees would otherwise never be caught up with.
    let slices = if let Cause::Overshoot(bytes) = cause { 1 + (bytes >> 18).min(31) } else { 1 };
    loop {
        // What eviction itself allocates, such as notifications, must not call for more of it.
        wanted = wanted.min(shortfall(keyspace, config));
        let Some((shard, max_rank)) =
            next_to_evict(&keyspace.summaries, held, cause, config, now).filter(|_| wanted > 0)
        else {
            break;
        };
        evict_from(db, shard, max_rank, &mut wanted);
        if start.elapsed() > slice(config).saturating_mul(slices as u32) {
            break;
        }
    }
}

/// A shard, and the worst rank that it may evict.
fn next_to_evict(
    summaries: &ShardSummaries,
    held: ShardSet,
    cause: Cause,
    config: &Config,
    now: UnixMs,
) -> Option<(usize, Rank)> {
    if let Cause::Overshoot(_) = cause {
        let shard = held.iter().find(|&shard| summaries.has_keys(shard))?;
        return Some((shard, Rank::MAX));
    }
    summaries
        .choose(held, config, now)
        .map(|shard| (shard, summaries.max_rank_for(shard, config, now)))
}

/// Evicts up to a round of keys whose rank is no worse than `max_rank`.
fn evict_from(db: &mut Db<'_>, shard: usize, max_rank: Rank, wanted: &mut usize) {
    let (config, now) = (db.config(), db.now());
    let position = db.shards().partition_point(|held| held.index < shard);
    let (mut name, mut evicted) = (smallvec::SmallVec::<[u8; 128]>::new(), 0);
    for _ in 0..eviction_pool::ROUND {
        let Shard { eviction_pool, tables, .. } = &mut *db.shards_mut()[position];
        let victim = eviction_pool.peek(tables, config, now);
        let Some((index, record, _)) = victim.filter(|&(.., rank)| rank <= max_rank && *wanted > 0)
        else {
            break;
        };
        eviction_pool.pop(record);
        *wanted = wanted.saturating_sub(record.footprint());
        name.clear();
        name.extend_from_slice(record.key());
        evicted += u64::from(db.other(index).evict(Key::new(&name)));
    }
    db.shards()[position].keyspace.counts.evicted_keys.fetch_add(evicted, Relaxed);
    db.shards_mut()[position].look_for_victims(config, now);
}

impl Shard {
    fn look_for_victims(&mut self, config: &Config, now: UnixMs) {
        let Self { eviction_pool, tables, index, keyspace, .. } = self;
        let is_stale =
            eviction_pool.publish(&keyspace.summaries, *index, tables, config.maxmemory_policy);
        if eviction_pool.peek(tables, config, now).is_none()
            || is_stale
            || eviction_pool.needs_round()
        {
            eviction_pool.run_round(tables, config, now);
        }
        eviction_pool.publish(&keyspace.summaries, *index, tables, config.maxmemory_policy);
    }
}
