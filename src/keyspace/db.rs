//! What a command sees: one database at one instant, over whichever shards are held for it.

use super::record::{Record, WrongType};
use super::waiters::Waiters;
use super::{Effects, Event, Key, OwnedKey, Shard, ShardSet, Slot, Table, reclaim};
use crate::base::UnixMs;
use crate::config::Config;
use crate::value::Collection;

/// A handler may use only the keys that its table entry declares, since only their shards are held.
pub struct Db<'a> {
    /// In order of index.
    shards: &'a mut [Box<Shard>],
    config: &'a Config,
    pub effects: &'a mut Effects,
    index: usize,
    now: UnixMs,
}

impl<'a> Db<'a> {
    #[inline(always)]
    pub fn new(
        shards: &'a mut [Box<Shard>],
        config: &'a Config,
        effects: &'a mut Effects,
        now: UnixMs,
    ) -> Self {
        Self { shards, config, effects, index: 0, now }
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
        Db { shards: self.shards, config: self.config, effects: self.effects, index, now: self.now }
    }

    #[inline(always)]
    pub fn shards(&self) -> &[Box<Shard>] {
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
        self.shards.binary_search_by_key(&shard, |held| held.index).is_ok()
    }

    #[inline(always)]
    fn position_of(&self, key: Key<'_>) -> usize {
        debug_assert!(self.holds(key.shard(self.config.shards)), "an undeclared key");
        if self.shards.len() == 1 { 0 } else { self.position_among_several(key) }
    }

    #[inline(never)]
    fn position_among_several(&self, key: Key<'_>) -> usize {
        let shard = key.shard(self.config.shards);
        if self.shards.len() == self.config.shards {
            return shard;
        }
        self.shards.binary_search_by_key(&shard, |held| held.index).expect("a declared key")
    }

    #[inline(always)]
    pub fn table_of(&self, key: Key<'_>) -> &Table {
        &self.shards[self.position_of(key)].tables[self.index]
    }

    pub fn waiters_of(&mut self, key: Key<'_>) -> &mut Waiters {
        &mut self.shards[self.position_of(key)].waiters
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
            self.note_lapsed(record);
        }
        !has_expired
    }

    #[cold]
    fn note_lapsed(&self, record: &Record) {
        self.effects
            .lapsed
            .borrow_mut()
            .push(OwnedKey { db: self.index, name: record.key().into() });
        self.effects.unsettled.set(true);
    }

    /// Removes the keys that reads have found expired.
    pub fn remove_lapsed(&mut self) {
        for key in self.effects.lapsed.take() {
            self.other(key.db).slot(Key::new(&key.name));
        }
    }

    /// Looks a key up and counts a hit or a miss, without resetting its idle time.
    #[inline(always)]
    pub fn inspect(&self, key: Key<'_>) -> Option<&Record> {
        let record = self.peek(key);
        self.count_lookup(record.is_some());
        record
    }

    /// Counts a read that was made through a `Slot`.
    #[inline(always)]
    pub fn count_lookup(&self, found: bool) {
        let tally = &self.effects.tally;
        if found { &tally.hits } else { &tally.misses }.update(|count| count + 1);
    }

    /// Looks a key up for reading. Several keys can be borrowed at once.
    #[inline(always)]
    pub fn read(&self, key: Key<'_>) -> Option<&Record> {
        self.inspect(key).inspect(|record| record.touch(self.now))
    }

    #[inline(always)]
    pub fn string(&self, key: Key<'_>) -> Result<Option<&[u8]>, WrongType> {
        self.read(key).map(Record::string).transpose()
    }

    #[inline(always)]
    pub fn get<T: Collection>(&self, key: Key<'_>) -> Result<Option<&T>, WrongType> {
        self.read(key).map(Record::collection).transpose()
    }

    /// Looks a key up for writing. If it has expired, it is removed first.
    #[inline(always)]
    pub fn slot<'s>(&'s mut self, key: Key<'s>) -> Slot<'s> {
        let Shard { tables, waiters, next_sweep, .. } = &mut *self.shards[self.position_of(key)];
        let table = &mut tables[self.index];
        let mut place = table.locate(key);
        if let Some(found) = place {
            let record = table.records.at(found);
            record.touch(self.now);
            if record.has_expired(self.now) {
                std::hint::cold_path();
                table.remove(found);
                place = None;
                self.effects.tally.expired_keys += 1;
                wake(waiters, self.index, key, self.effects);
            }
        }
        Slot { table, next_sweep, key, place, now: self.now }
    }

    #[inline(always)]
    pub fn get_mut<'s, T: Collection>(
        &'s mut self,
        key: Key<'s>,
    ) -> Result<Option<&'s mut T>, WrongType> {
        self.slot(key).into_mut()
    }

    /// Every write ends here, so that no command can forget those who must hear of it.
    #[inline(always)]
    pub fn changed(&mut self, key: Key<'_>, event: Event) {
        self.changed_without_waking(key, event);
        let waiters = &self.shards[self.position_of(key)].waiters;
        if !waiters.is_empty() {
            wake(waiters, self.index, key, self.effects);
        }
    }

    /// `changed`, for a change that leaves blocked clients waiting, such as XACK's.
    #[inline(always)]
    pub fn changed_without_waking(&mut self, _key: Key<'_>, _event: Event) {
        self.effects.tally.changes += 1;
    }

    /// `changed`, after elements were taken from a collection. An emptied one is then deleted.
    #[inline]
    pub fn shrank(&mut self, key: Key<'_>, event: Event, is_now_empty: bool) {
        self.as_one_change(|db| {
            db.changed(key, event);
            if is_now_empty {
                db.delete(key);
            }
        });
    }

    /// Announces several events that count as a single change since the last save.
    #[inline(always)]
    pub fn as_one_change(&mut self, announce: impl FnOnce(&mut Self)) {
        let before = self.effects.tally.changes;
        announce(self);
        self.effects.tally.changes = before + 1;
    }

    /// Deletes a key as DEL does, and says whether it existed.
    pub fn delete(&mut self, key: Key<'_>) -> bool {
        let existed = self.slot(key).remove();
        if existed {
            self.changed(key, Event::DEL);
        }
        existed
    }

    /// Empties this database on every held shard.
    pub fn flush(&mut self) {
        for shard in self.shards.iter_mut() {
            let table = std::mem::take(&mut shard.tables[self.index]);
            self.effects.tally.changes += table.len() as u64;
            reclaim::table(table);
        }
        self.wake_all(self.index);
    }

    /// Exchanges two databases on every held shard. Blocked clients stay with their number.
    pub fn swap(&mut self, first: usize, second: usize) {
        self.shards.iter_mut().for_each(|shard| shard.tables.swap(first, second));
        self.effects.tally.changes += 1;
        self.wake_all(first);
        self.wake_all(second);
    }

    fn wake_all(&mut self, db: usize) {
        self.effects
            .ready
            .extend(self.shards.iter().flat_map(|shard| shard.waiters.awaited_keys(db)));
        self.effects.unsettled.set(true);
    }
}

#[inline(never)]
fn wake(waiters: &Waiters, db: usize, key: Key<'_>, effects: &mut Effects) {
    let is_queued =
        effects.ready.back().is_some_and(|last| last.db == db && *last.name == *key.bytes);
    if !is_queued && waiters.is_awaited(db, key.bytes) {
        effects.ready.push_back(OwnedKey { db, name: key.bytes.into() });
        effects.unsettled.set(true);
    }
}
