//! What a cluster needs of the shards: the keys of a hash slot, in every database.

use super::{AllShards, Db};
use crate::exports::Export;
use crate::state::reclaim::Cause;
use crate::{Event, Key, OwnedKey, Table};
use minium_base::Targets;
use minium_base::slots::{SlotSet, slot_of};
use std::sync::Arc;

impl Db<'_> {
    /// The tables of every database, on each held shard.
    pub fn all_tables(&self) -> impl Iterator<Item = &Table> {
        self.shards.iter().flat_map(|shard| &shard.tables)
    }

    /// Whether the database `index` has the key.
    pub fn exists_in(&self, index: usize, key: Key<'_>) -> bool {
        let table = self.position_of(key).and_then(|at| self.shards[at].tables.get(index));
        table.and_then(|table| table.find(key)).is_some_and(|it| !it.has_expired(self.now))
    }

    /// Whether the key is here only because its slot is on its way in or out.
    #[inline]
    pub fn is_hidden(&self, key: &[u8]) -> bool {
        self.hidden_slots().is_some_and(|slots| slots.contains(slot_of(key)))
    }

    #[inline]
    pub fn hidden_slots(&self) -> Option<&SlotSet> {
        self.slot_map()?.hidden.as_ref()
    }

    /// How many keys this database has on the held shards, but for those that are hidden.
    pub fn visible_len(&self) -> usize {
        let Some(hidden) = self.hidden_slots() else { return self.tables().map(Table::len).sum() };
        let counts = self.tables().flat_map(Table::slots_in_use);
        counts.filter(|(slot, _)| !hidden.contains(*slot)).map(|(_, count)| count).sum()
    }

    /// The slots that have keys.
    pub fn slots_in_use(&self) -> SlotSet {
        self.all_tables().flat_map(Table::slots_in_use).map(|(slot, _)| slot).collect()
    }

    /// Removes the keys of `slots` at one go.
    pub fn empty_slots(&mut self, slots: &SlotSet, event: Event) {
        for slot in slots.iter() {
            for db in 0..self.config.databases {
                let names = self.shards.iter().flat_map(|it| it.tables[db].keys_in_slot(slot));
                let keys = Vec::from_iter(names.map(|name| OwnedKey { db, name: name.into() }));
                self.remove_keys(&keys, event);
            }
        }
    }

    /// Each removal is recorded by itself, since not every replica has a command for a whole slot.
    pub fn remove_keys(&mut self, keys: &[OwnedKey], event: Event) {
        for OwnedKey { db, name } in keys {
            // As of time 0, so that a key which is hidden is not announced as expired.
            let (db, key) = (&mut Db { now: 0, ..self.other(*db) }, Key::new(name));
            if db.slot(key).remove_for(Cause::Unlink) {
                db.changed(key, event);
                db.record(&[b"UNLINK", name], &[]);
            }
        }
    }
}

impl AllShards<'_> {
    pub(crate) fn table_for(&mut self, key: &OwnedKey) -> &mut Table {
        let shard = Key::new(&key.name).shard(self.config.shards);
        &mut self.shards[shard].tables[key.db]
    }

    pub(crate) fn all_tables_mut(&mut self) -> impl Iterator<Item = &mut Table> {
        self.shards.iter_mut().flat_map(|shard| &mut shard.tables)
    }

    /// It changes whenever a database is emptied or replaced.
    pub fn flush_count(&self) -> u64 {
        self.shards[0].flushes
    }

    /// From here on the export is shown every write, or none.
    pub fn set_exporting(&mut self, export: Arc<dyn Export>, is_on: bool) {
        let old = self.shards[0].exports.iter().flat_map(|all| all.iter());
        let others = old.filter(|other| !Arc::ptr_eq(other, &export));
        let all = Arc::<[_]>::from_iter(others.chain(is_on.then_some(&export)).cloned());
        let exports = (!all.is_empty()).then_some(all);
        self.shards.iter_mut().for_each(|shard| shard.exports.clone_from(&exports));
        self.set_journaled(Targets::EXPORTS, exports.is_some());
        self.effects.journal.exports = exports;
    }
}
