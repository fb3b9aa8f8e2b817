//! What a cluster needs of the shards: the keys of a hash slot, in every database.

use super::Db;
use crate::state::reclaim::Cause;
use crate::{Event, Key, OwnedKey, Table};
use minium_base::slots::SlotSet;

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
            let (db, key) = (&mut self.other(*db), Key::new(name));
            if db.slot(key).remove_for(Cause::Server) {
                db.changed(key, event);
                db.record(&[b"UNLINK", name], &[]);
            }
        }
    }
}
