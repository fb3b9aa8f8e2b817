//! One core's share of every database.

mod defrag;
mod own_deadlines;

use crate::eviction_pool::EvictionPool;
use crate::exports::Exports;
use crate::journal::Targets;
use crate::readers::Readers;
use crate::shard_snapshot::ShardSnapshot;
use crate::table::long_reads::READS_ARE_DUE;
use crate::wait_queues::Waiters;
use crate::watch::Watches;
use crate::{Effects, Key, KeyspaceState, Table};
use defrag::Progress;
use minium_base::UnixMs;
use minium_base::slots::SlotMap;
use std::sync::Arc;

/// How many keys one slice of active expiry removes: a few tenths of a millisecond's work.
const SWEEP_BUDGET: usize = 2500;

pub struct Shard {
    pub index: usize,
    pub(crate) keyspace: Arc<KeyspaceState>,
    pub tables: Box<[Table]>,
    pub waiters: Waiters,
    pub watches: Watches,
    pub(crate) readers: Readers,
    /// Its part in the snapshot that is under way.
    pub(crate) shard_snapshot: Option<Box<ShardSnapshot>>,
    pub(crate) journaled: Targets,
    /// Its keys are a primary's, which alone removes those that expire.
    pub(crate) is_following: bool,
    pub(crate) is_paused: bool,
    /// It may have changed since `eviction::follow_writes` last looked.
    pub(crate) is_written: bool,
    pub(crate) slot_map: Option<Arc<SlotMap>>,
    pub(crate) exports: Exports,
    /// How many times one of its tables has been emptied.
    pub(crate) flushes: u64,
    /// No table needs sweeping before this.
    pub(crate) next_sweep: UnixMs,
    /// Likewise while it is following, when only the deadlines that clients set count.
    pub(crate) next_own_sweep: UnixMs,
    /// Sweeps take the databases in turn, so that a busy one cannot starve the rest.
    sweep_from: usize,
    pub(crate) eviction_pool: EvictionPool,
    defrag: Progress,
    /// Active expiry is off.
    pub keeps_expired: bool,
}

impl Shard {
    pub fn new(index: usize, databases: usize, keyspace: &Arc<KeyspaceState>) -> Box<Self> {
        let tables = std::iter::repeat_with(|| Table::new(keyspace)).take(databases).collect();
        Box::new(Self {
            index,
            keyspace: Arc::clone(keyspace),
            tables,
            waiters: Waiters::default(),
            watches: Watches::new(keyspace),
            readers: Readers::new(keyspace),
            shard_snapshot: None,
            journaled: Targets::default(),
            is_following: false,
            is_paused: false,
            is_written: true,
            slot_map: None,
            exports: None,
            flushes: 0,
            next_sweep: UnixMs::MAX,
            next_own_sweep: UnixMs::MAX,
            sweep_from: 0,
            eviction_pool: EvictionPool::default(),
            defrag: Progress::default(),
            keeps_expired: false,
        })
    }

    /// Whether any client waits on, watches or caches a key here.
    #[inline]
    pub(crate) fn is_observed(&self) -> bool {
        !(self.waiters.is_empty() && self.watches.is_empty() && self.readers.is_empty())
    }

    /// When `sweep` next has work.
    pub fn next_sweep(&self) -> UnixMs {
        if self.next_sweep == READS_ARE_DUE {
            return 0;
        }
        let due = if self.is_following { self.next_own_sweep } else { self.next_sweep };
        let expiry = if self.keeps_expired { UnixMs::MAX } else { due };
        let expiry = if self.is_paused { expiry } else { expiry.min(self.waiters.next_alarm()) };
        self.shard_snapshot.as_ref().map_or(expiry, |shard_snapshot| shard_snapshot.due.min(expiry))
    }

    /// Writes one slice of a long read, if there is one. Call it after `sweep`.
    pub(crate) fn advance_long_read(&mut self) {
        let has_reads = |table: &Table| !table.long_reads.is_empty();
        let (before, after) = self.tables.split_at_mut(fastrand::usize(..self.tables.len()));
        if let Some(table) = after.iter_mut().chain(before).find(|table| has_reads(table)) {
            table.advance_long_read();
        }
        let has_more = self.tables.iter().any(has_reads);
        self.next_sweep = if has_more { READS_ARE_DUE } else { self.next_sweep.max(0) };
    }

    /// Runs one slice of active expiry.
    pub(crate) fn sweep(&mut self, now: UnixMs, effects: &mut Effects) {
        if !self.is_paused && self.waiters.next_alarm() <= now {
            effects.ready.extend(self.waiters.ring(now));
            effects.unsettled.set(true);
        }
        if self.keeps_expired || self.is_following {
            return;
        }
        let mut budget = SWEEP_BUDGET;
        for _ in 0..self.tables.len() {
            let db = self.sweep_from;
            self.sweep_from = (db + 1) % self.tables.len();
            let Self { shard_snapshot, tables, slot_map, .. } = self;
            let hidden = slot_map.as_ref().and_then(|map| map.hidden.as_ref());
            shard_snapshot.iter_mut().for_each(|shard_snapshot| shard_snapshot.flag_opened(tables));
            let before = &mut |record: &mut _, saving: &mut _| {
                shard_snapshot.iter_mut().for_each(|it| it.before_expiry(db, record, saving))
            };
            for (name, event, fields) in
                tables[db].sweep((db, now), hidden, &mut budget, effects, before)
            {
                self.announce_removal(db, Key::new(&name), event, effects);
                if !fields.is_empty() {
                    effects.note_fields((db, Key::new(&name)), event, fields);
                }
            }
            if budget == 0 {
                break;
            }
        }
        self.watches.edit_leases(|leases| leases.purge(now));
        let next_lease = self.watches.leases().next_deadline();
        self.next_sweep = self.tables.iter().map(Table::next_sweep).fold(next_lease, UnixMs::min);
    }
}
