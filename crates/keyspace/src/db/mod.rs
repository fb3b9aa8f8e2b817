//! What a command sees: one database at one instant, over whichever shards are held for it.

mod all_shards;
mod changes;
mod leases;
mod own_expiry;
mod placement;
mod slots;
mod storage;

use super::record::{Record, WrongType};
use super::state::reclaim::Cause;
use super::undeclared::Undeclared;
use super::wait_queues::Waiters;
use super::{
    Access, Effects, Event, Interest, Key, KeyspaceState, OwnedKey, Shard, ShardSet, Slot, Table,
};
pub use all_shards::AllShards;
use minium_base::config::Config;
use minium_base::slots::SlotMap;
use minium_base::{Targets, UnixMs};
use minium_types::value::Collection;
use std::sync::Arc;

/// A handler may use only the keys that its table entry declares, since only their shards are held.
pub struct Db<'a> {
    /// In order of index.
    shards: &'a mut [Box<Shard>],
    /// The server has one shard, and it is held.
    has_only_shard: bool,
    /// The first held shard, and how many are known to follow it without a gap, itself included.
    neighbours: (usize, usize),
    config: &'a Config,
    pub effects: &'a mut Effects,
    pub is_in_script: bool,
    /// The buffers of requests so long that a key may take one over.
    pub long_requests: &'a [Arc<Vec<u8>>],
    index: usize,
    now: UnixMs,
    /// What reading or writing a key does to its idle time, or to its count.
    pub access: Access,
}

#[inline(always)]
fn access_for(shards: &[Box<Shard>], config: &Config, now: UnixMs) -> Access {
    Access::new(config, now, || shards.first().map_or(0, |shard| shard.keyspace.tuner.now()))
}

impl<'a> Db<'a> {
    #[inline(always)]
    pub fn new(
        shards: &'a mut [Box<Shard>],
        config: &'a Config,
        effects: &'a mut Effects,
        now: UnixMs,
    ) -> Self {
        effects.placed.take();
        let neighbours = match &*shards {
            [first, .., last] if last.index - first.index >= shards.len() => (first.index, 1),
            [first, ..] => (first.index, shards.len()),
            [] => (0, 0),
        };
        Self {
            access: access_for(shards, config, now),
            neighbours,
            has_only_shard: shards.len() == 1 && config.shards == 1,
            shards,
            config,
            effects,
            is_in_script: false,
            long_requests: &[],
            index: 0,
            now,
        }
    }

    /// The time of the command, which stands still while it runs.
    #[inline(always)]
    pub fn now(&self) -> UnixMs {
        self.now
    }

    /// The settings. The result does not borrow the `Db`.
    #[inline(always)]
    pub fn config(&self) -> &'a Config {
        self.config
    }

    #[inline(always)]
    pub fn index(&self) -> usize {
        self.index
    }

    #[inline(always)]
    pub fn select(&mut self, index: usize) {
        self.index = index;
    }

    /// Another database on the same shards.
    pub fn other(&mut self, index: usize) -> Db<'_> {
        Db {
            shards: self.shards,
            has_only_shard: self.has_only_shard,
            neighbours: self.neighbours,
            config: self.config,
            effects: self.effects,
            is_in_script: self.is_in_script,
            long_requests: self.long_requests,
            index,
            now: self.now,
            access: self.access,
        }
    }

    /// The same view, under newer settings.
    pub fn with_config<'s>(&'s mut self, config: &'s Config) -> Db<'s> {
        let access = self.access.replaced_by(access_for(self.shards, config, self.now));
        Db { config, access, ..self.other(self.index) }
    }

    /// Whether using a key leaves its idle time, or its count, as it is.
    pub fn set_no_touch(&mut self, is_no_touch: bool) {
        let access = access_for(self.shards, self.config, self.now);
        self.access = if is_no_touch { access.untouched() } else { access };
    }

    /// Sets what is announced. Call it before any command, and when that may have changed.
    #[inline]
    pub fn observe(&mut self, interest: Interest) {
        self.effects.interest = interest;
        self.effects.journal.on =
            self.shards.first().map(|shard| shard.journaled).unwrap_or_default();
        if self.effects.journal.on.has(Targets::EXPORTS) {
            self.effects.journal.exports.clone_from(&self.shards[0].exports);
        }
        let modules = interest.modules & crate::Class::OF_SET_AND_GET;
        self.effects.is_set_observed = Interest { modules, ..interest } != Interest::default()
            || !self.config.replica_read_only && self.is_following()
            || self.shards.iter().any(|shard| shard.is_observed());
        self.effects.is_observed = self.effects.is_set_observed || interest.modules != 0;
    }

    /// In a cluster, who serves each slot as of this command.
    #[inline]
    pub fn slot_map(&self) -> Option<&Arc<SlotMap>> {
        self.shards.first()?.slot_map.as_ref()
    }

    /// Whether writes are paused, so that nothing may expire or be evicted either.
    #[inline]
    pub fn is_paused(&self) -> bool {
        self.shards.first().is_some_and(|shard| shard.is_paused)
    }

    /// Whether reads remove the expired keys and fields that they meet, or only pass over them.
    pub fn may_expire(&self) -> bool {
        !self.config.import_mode
            && self.shards.first().is_none_or(|shard| !shard.is_following && !shard.is_paused)
    }

    /// Runs one slice of active expiry, and of any snapshot or long read, on each held shard.
    pub fn sweep(&mut self) {
        self.shards.iter_mut().for_each(|shard| shard.advance_snapshot(self.now));
        self.shards.iter_mut().for_each(|shard| shard.sweep(self.now, self.effects));
        self.shards.iter_mut().for_each(|shard| shard.advance_long_read());
        for position in 0..self.shards.len() {
            let shard = &self.shards[position];
            if shard.is_following && !shard.keeps_expired && shard.next_own_sweep <= self.now {
                self.sweep_own(position);
            }
        }
    }

    /// Runs one slice of the defragmentation pass, on the held shard where one is most overdue.
    pub fn defragment(&mut self) {
        let sharing = self.shards.len();
        let due = |shard: &&mut Box<Shard>| shard.keyspace.defrag.next_slice(shard.index);
        if let Some(shard) = self.shards.iter_mut().min_by_key(due) {
            shard.defragment(self.config, self.now, sharing);
        }
    }

    /// What all shards share. At least one is held.
    #[inline]
    pub fn keyspace(&self) -> &KeyspaceState {
        &self.shards[0].keyspace
    }

    /// Whether a command that needs memory must be refused.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.config.maxmemory > 0 && self.keyspace().memory_limit.is_full(self.config)
    }

    #[inline(always)]
    pub fn shards(&self) -> &[Box<Shard>] {
        self.shards
    }

    pub fn shards_mut(&mut self) -> &mut [Box<Shard>] {
        self.shards
    }

    /// This database's table on each held shard.
    pub fn tables(&self) -> impl Iterator<Item = &Table> + Clone {
        self.shards.iter().map(|shard| &shard.tables[self.index])
    }

    pub fn held(&self) -> ShardSet {
        let mut held = ShardSet::default();
        self.shards.iter().for_each(|shard| held.insert(shard.index));
        held
    }

    pub fn holds(&self, shard: usize) -> bool {
        self.position_of_shard(shard).is_some()
    }

    #[inline(always)]
    pub fn table_of(&self, key: Key<'_>) -> &Table {
        match self.position_of(key) {
            Some(position) => &self.shards[position].tables[self.index],
            None => &self.effects.scratch().table,
        }
    }

    pub fn waiters_of(&mut self, key: Key<'_>) -> &mut Waiters {
        (self.effects.is_observed, self.effects.is_set_observed) = (true, true);
        match self.position_of(key) {
            Some(position) => &mut self.shards[position].waiters,
            None => &mut self.effects.scratch_mut(key).0.waiters,
        }
    }

    /// Looks a key up, leaving no trace in its idle time or in the hit and miss counts.
    #[inline(always)]
    pub fn peek(&self, key: Key<'_>) -> Option<&Record> {
        self.table_of(key).find(key).filter(|record| self.is_live(record))
    }

    /// Whether a record has yet to expire. One that has is removed when the command is over.
    #[inline(always)]
    pub fn is_live(&self, record: &Record) -> bool {
        let has_expired = record.has_expired(self.now);
        if has_expired {
            self.note_expired(record);
        }
        !has_expired
    }

    #[cold]
    fn note_expired(&self, record: &Record) {
        if !self.may_expire() || self.has_undeclared_key() {
            return;
        }
        self.effects
            .found_expired
            .borrow_mut()
            .push(OwnedKey { db: self.index, name: record.key().into() });
        self.effects.unsettled.set(true);
    }

    /// Looks a key up and counts a hit or a miss, without resetting its idle time.
    #[inline(always)]
    pub fn inspect(&self, key: Key<'_>) -> Option<&Record> {
        let (record, tally) = (self.peek(key), &self.effects.tally);
        if record.is_some() {
            tally.hits.update(|count| count + 1);
        } else {
            tally.misses.update(|count| count + 1);
            if self.effects.is_set_observed {
                self.note_missed(key);
            }
        }
        record
    }

    #[cold]
    fn note_missed(&self, key: Key<'_>) {
        if self.effects.interest.wants(Event::MISS) && !self.has_undeclared_key() {
            let key = OwnedKey { db: self.index, name: key.bytes.into() };
            self.effects.missed.borrow_mut().push(key);
            self.effects.unsettled.set(true);
        }
    }

    /// Looks a key up for reading. Several keys can be borrowed at once.
    #[inline(always)]
    pub fn read(&self, key: Key<'_>) -> Option<&Record> {
        self.inspect(key).inspect(|record| record.touch(&self.access, self.config, self.now))
    }

    #[inline(always)]
    pub fn string(&self, key: Key<'_>) -> Result<Option<&[u8]>, WrongType> {
        self.read(key).map(Record::string).transpose()
    }

    #[inline(always)]
    pub fn get<T: Collection>(&self, key: Key<'_>) -> Result<Option<&T>, WrongType> {
        self.read(key).map(Record::collection).transpose()
    }

    /// Lends `start` the collection that `get` has just found, to start a long read and nothing else.
    #[cold]
    pub fn read_long<T: Collection>(&mut self, key: Key<'_>, start: impl FnOnce(&mut T)) {
        let position = self.position_of(key).expect("it was just found");
        let Shard { tables, next_sweep, .. } = &mut *self.shards[position];
        let table = &mut tables[self.index];
        let place = table.locate(key).expect("it was just found");
        table
            .records
            .at_mut(place)
            .value_mut()
            .and_then(T::of_mut)
            .map(start)
            .expect("it was just found");
        table.note_long_reads(place, next_sweep);
    }

    /// Looks a key up for writing. If it has expired, it is removed first.
    #[inline(always)]
    pub fn slot<'s>(&'s mut self, key: Key<'s>) -> Slot<'s> {
        let Some(position) = self.position_of(key) else {
            let (Undeclared { table, next_sweep, .. }, place) = self.effects.scratch_mut(key);
            return Slot { table, next_sweep, key, place, access: self.access };
        };
        let shard = &mut *self.shards[position];
        shard.is_written = true;
        if let Some(shard_snapshot) = &mut shard.shard_snapshot {
            shard_snapshot.before_write(&mut shard.tables, self.index, key);
        }
        let table = &mut shard.tables[self.index];
        let mut place = table.locate(key);
        if let Some(found) = place {
            let record = table.records.at(found);
            record.touch_to_write(&self.access, self.config, self.now);
            if record.has_expired(self.now) {
                std::hint::cold_path();
                table.remove(found, Cause::Expiry);
                place = None;
                self.effects.tally.expired_keys += 1;
                shard.announce_removal(self.index, key, Event::EXPIRED, self.effects);
            }
        }
        if self.effects.is_set_observed {
            let found = place.map(|place| shard.tables[self.index].records.at(place));
            changes::note_lookup(self.index, key, found, self.effects);
        }
        let Shard { tables, next_sweep, .. } = shard;
        Slot { table: &mut tables[self.index], next_sweep, key, place, access: self.access }
    }

    #[inline(always)]
    pub fn get_mut<'s, T: Collection>(
        &'s mut self,
        key: Key<'s>,
    ) -> Result<Option<&'s mut T>, WrongType> {
        self.slot(key).into_mut()
    }
}
