//! Active expiry on a writable replica, of what `own_deadlines` lists.

use super::Db;
use crate::table::own_deadlines::Owned;
use crate::{Event, Key, Record};
use minium_base::UnixMs;
use minium_types::value::hash::Hash;

/// How many keys and fields one slice removes on a shard.
const BUDGET: usize = 1000;

impl Db<'_> {
    /// Runs one slice on the held shard at `position`.
    pub(super) fn sweep_own(&mut self, position: usize) {
        let (now, mut budget) = (self.now, BUDGET);
        for db in 0..self.config.databases {
            while budget > 0
                && let Some(list) = &self.shards[position].tables[db].own_deadlines
                && let Some((name, owned)) = list.first_due(now)
            {
                let key = Key::new(&name);
                let removed = self.other(db).expire_own(key, owned, budget);
                budget = budget.saturating_sub(removed.max(1));
                self.shards[position].note_own_deadlines(db, key, Event::EXPIRED, self.effects);
            }
        }
        let shard = &mut self.shards[position];
        let lists = shard.tables.iter().filter_map(|table| table.own_deadlines.as_ref());
        shard.next_own_sweep = lists.map(|list| list.next_sweep()).min().unwrap_or(UnixMs::MAX);
    }

    /// Returns how many fields it removed.
    fn expire_own(&mut self, key: Key<'_>, owned: Owned, most: usize) -> usize {
        let (now, db) = (self.now, self.index);
        let deadline = self.stored(key).and_then(Record::deadline);
        if deadline.is_some() && deadline == owned.key && deadline < Some(now) {
            self.slot(key);
            return 0;
        }
        // As of time 0, a hash whose own deadline is the primary's is not removed by the lookup.
        let (mut view, mut names) = (Db { now: 0, ..self.other(db) }, Vec::new());
        let hash = view.get_mut::<Hash>(key).ok().flatten().filter(|_| owned.field.is_some());
        let Some(hash) = hash else { return 0 };
        let removed = hash.expire_fields(now, most, |name| names.push(name.to_vec()));
        if removed > 0 {
            let is_empty = hash.is_empty();
            view.lost_fields(key, Event::FIELDS_EXPIRED, &names, is_empty);
            self.effects.tally.expired_fields += removed as u64;
            names
                .iter()
                .for_each(|name| self.effects.journal.push_field_removal(db, key.bytes, name));
        }
        removed
    }
}
