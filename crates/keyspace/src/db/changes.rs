//! Who hears of a change: blocked clients, WATCH, and those that the layers above tell by a push.

use super::Db;
use crate::event::Class;
use crate::state::reclaim::Cause;
use crate::table::big_keys;
use crate::waiters::Waiter;
use crate::watch::Watch;
use crate::{Effects, Event, Key, Notice, OwnedKey, Record, Shard};
use minium_base::memory::Account;
use minium_types::value::type_name;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

impl Db<'_> {
    /// Every write ends here, so that no command can forget those who must hear of it.
    #[inline(always)]
    pub fn changed(&mut self, key: Key<'_>, event: Event) {
        self.recount_form(key, event);
        self.changed_in_same_form(key, event);
    }

    /// `changed`, where the value cannot have come to need another version of the RDB format.
    #[inline(always)]
    pub fn changed_in_same_form(&mut self, key: Key<'_>, event: Event) {
        self.effects.tally.changes += 1;
        self.weigh_collection(key, event);
        if self.effects.is_observed {
            self.announce(key, &event, true);
        }
    }

    /// `changed`, for a change that leaves blocked clients waiting, such as XACK's.
    #[inline(always)]
    pub fn changed_without_waking(&mut self, key: Key<'_>, event: Event) {
        self.effects.tally.changes += 1;
        self.recount_form(key, event);
        self.weigh_collection(key, event);
        if self.effects.is_observed {
            self.announce(key, &event, false);
        }
    }

    /// `changed`, after a string was edited in place.
    #[inline(always)]
    pub fn edited(&mut self, key: Key<'_>, event: Event) {
        self.weigh_if_due(key);
        self.changed(key, event);
    }

    /// The class is nearly always a constant, so strings do not pay for this.
    #[inline(always)]
    fn weigh_collection(&mut self, key: Key<'_>, Event(class, _): Event) {
        if !matches!(class, Class::String | Class::Generic) {
            self.weigh_if_due(key);
        }
    }

    #[inline(always)]
    fn weigh_if_due(&mut self, key: Key<'_>) {
        if big_keys::is_weighing_due()
            && let Some(position) = self.position_of(key)
        {
            self.shards[position].tables[self.index].weigh(key);
        }
    }

    /// Only a hash or a stream can come to need another version of the RDB format in place.
    #[inline(always)]
    fn recount_form(&mut self, key: Key<'_>, Event(class, _): Event) {
        let may_differ = match class {
            Class::Hash => self.keyspace().has_had_field_deadlines.load(Relaxed),
            _ => matches!(class, Class::Stream | Class::StreamState | Class::Bookkeeping),
        };
        if may_differ && let Some(position) = self.position_of(key) {
            self.shards[position].tables[self.index].recount_form(key);
        }
    }

    /// `changed`, after elements were taken from a collection, which feeds no blocked client. An
    /// emptied one is then deleted.
    #[inline]
    pub fn shrank(&mut self, key: Key<'_>, event: Event, is_now_empty: bool) {
        self.as_one_change(|db| {
            db.changed_without_waking(key, event);
            if is_now_empty {
                db.delete_emptied(key);
            }
        });
    }

    fn delete_emptied(&mut self, key: Key<'_>) {
        if self.slot(key).remove_for(Cause::Server) {
            self.changed_without_waking(key, Event::DEL);
        }
    }

    /// `changed`, for an event that concerns some of a hash's fields.
    #[inline(always)]
    pub fn changed_fields<T: AsRef<[u8]>>(
        &mut self,
        key: Key<'_>,
        event: Event,
        names: impl IntoIterator<Item = T>,
    ) {
        self.changed(key, event);
        if self.effects.is_observed {
            self.effects.note_fields((self.index, key), event, names);
        }
    }

    /// `shrank`, likewise.
    #[inline]
    pub fn lost_fields<T: AsRef<[u8]>>(
        &mut self,
        key: Key<'_>,
        event: Event,
        names: impl IntoIterator<Item = T>,
        is_now_empty: bool,
    ) {
        self.as_one_change(|db| {
            db.changed_fields(key, event, names);
            if is_now_empty {
                db.delete(key);
            }
        });
    }

    /// `changed`, after the last slot was given a whole new value, as by SET.
    #[inline(always)]
    pub fn replaced(&mut self, key: Key<'_>, event: Event) {
        self.effects.tally.changes += 1;
        let Effects { is_observed, is_set_observed, .. } = *self.effects;
        if if matches!(event.0, Class::String) { is_set_observed } else { is_observed } {
            self.announce_overwrite(key, self.effects.found_type);
            self.announce(key, &event, true);
        }
    }

    /// `changed`, after the last slot was given a value from elsewhere, as by RENAME. The key is
    /// announced as new even if it has replaced another. `first` announces what comes in between.
    pub fn arrived(&mut self, key: Key<'_>, event: Event, first: impl FnOnce(&mut Self)) {
        let old_type = self.effects.found_type;
        if self.effects.is_observed {
            note_absent(self.index, key, self.effects);
        }
        first(self);
        self.changed(key, event);
        if self.effects.is_observed {
            self.announce_overwrite(key, old_type);
        }
    }

    #[cold]
    fn announce_overwrite(&mut self, key: Key<'_>, old_type: Option<&str>) {
        let Some(old_type) = old_type else { return };
        if self.effects.interest.wants(Event::OVERWRITTEN) {
            self.announce(key, &Event::OVERWRITTEN, false);
        }
        if self.effects.interest.wants(Event::TYPE_CHANGED)
            && self.stored(key).is_some_and(|record| type_name(record.value()) != old_type)
        {
            self.announce(key, &Event::TYPE_CHANGED, false);
        }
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
        self.delete_for(key, Cause::Server)
    }

    pub fn delete_for(&mut self, key: Key<'_>, cause: Cause) -> bool {
        let existed = self.slot(key).remove_for(cause);
        if existed {
            self.changed(key, Event::DEL);
        } else if self.effects.is_observed {
            // Whatever is being computed for it is out of date too.
            self.end_lease(key);
        }
        existed
    }

    /// Says whether there was a key to evict, as one that has expired is not.
    pub(crate) fn evict(&mut self, key: Key<'_>) -> bool {
        // A key that is being imported would be made again, in part, by the writes that follow it.
        let existed = !self.is_hidden(key.bytes) && self.slot(key).remove_for(Cause::Eviction);
        if existed && let Some(position) = self.position_of(key) {
            self.shards[position].announce_removal(self.index, key, Event::EVICTED, self.effects);
        }
        existed
    }

    #[cold]
    fn announce(&mut self, key: Key<'_>, event: &Event, wakes: bool) {
        let Some(position) = self.position_of(key) else { return };
        // What the command's reads met comes before what it then did.
        self.settle_reads();
        let mut absent = std::mem::take(&mut self.effects.absent);
        absent.dedup();
        for key in absent {
            let name = Key::new(&key.name);
            if self.other(key.db).table_of(name).find(name).is_some() {
                self.effects.notices.push(Notice::Event(key, Event::NEW));
            }
        }
        let shard = &mut self.shards[position];
        shard.announce(self.index, key, *event, self.effects);
        if wakes {
            shard.wake(self.index, key, self.effects);
        }
    }

    /// Removes the keys that reads have found expired, and announces their misses.
    #[inline]
    pub fn settle_reads(&mut self) {
        let Effects { found_expired, missed, .. } = self.effects;
        if !(found_expired.get_mut().is_empty() && missed.get_mut().is_empty()) {
            self.settle_noted_reads();
        }
    }

    #[cold]
    fn settle_noted_reads(&mut self) {
        for key in self.effects.found_expired.take() {
            self.other(key.db).slot(Key::new(&key.name));
        }
        let missed = self.effects.missed.take().into_iter();
        self.effects.notices.extend(missed.map(|key| Notice::Event(key, Event::MISS)));
    }

    /// Empties this database on every held shard.
    pub fn flush(&mut self) {
        self.flush_databases(self.index..self.index + 1, true);
    }

    /// Empties some databases. Their memory is freed on the spot unless `is_lazy`.
    pub fn flush_databases(&mut self, indexes: Range<usize>, is_lazy: bool) {
        for shard in self.shards.iter_mut() {
            shard.readers.clear();
            shard.flushes += 1;
            for index in indexes.clone() {
                let table = &shard.tables[index];
                // A lease is usually on a key that is not there.
                if !table.is_empty() || !shard.watches.leases().is_empty() {
                    shard.watches.break_where(index, |key| table.find(key).is_some());
                    self.effects.ready.extend(shard.waiters.awaited_keys(index));
                    self.effects.tally.changes += table.len() as u64;
                }
                if let Some(shard_snapshot) = &mut shard.shard_snapshot {
                    shard_snapshot.before_flush(&mut shard.tables, index);
                }
                if !shard.tables[index].is_unused() {
                    let table = shard.tables[index].take_all();
                    if is_lazy {
                        table.free_lazily();
                    }
                }
            }
        }
        if self.effects.interest.tracks && !matches!(self.effects.notices[..], [.., Notice::Flush])
        {
            self.effects.notices.push(Notice::Flush);
        }
        self.effects.unsettled.set(true);
    }

    /// Exchanges two databases on every held shard. Blocked clients stay with their number.
    pub fn swap(&mut self, first: usize, second: usize) {
        for shard in self.shards.iter_mut().filter(|_| first != second) {
            let Shard { tables, watches, shard_snapshot, .. } = &mut **shard;
            let exists =
                |key: Key<'_>| [first, second].iter().any(|&db| tables[db].find(key).is_some());
            watches.break_where(first, exists);
            watches.break_where(second, exists);
            shard_snapshot
                .iter_mut()
                .for_each(|shard_snapshot| shard_snapshot.before_swap(tables, first, second));
            tables.swap(first, second);
        }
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

    /// Breaks `watch` when the key next changes. One that has already expired counts as absent.
    pub fn watch(&mut self, key: Key<'_>, watch: &Arc<Watch>) {
        self.peek(key);
        self.settle_reads();
        if !watch.is_broken()
            && let Some(position) = self.position_of(key)
        {
            self.shards[position].watches.add(self.index, key.bytes, watch);
            (self.effects.is_observed, self.effects.is_set_observed) = (true, true);
        }
    }

    /// Ends a watch, all of whose shards are held, and says whether its keys are as they were.
    pub fn end_watch(&mut self, watch: &Arc<Watch>) -> bool {
        for key in &watch.keys().names {
            self.other(key.db).peek(Key::new(&key.name));
        }
        self.settle_reads();
        self.forget_watch(watch);
        !watch.is_broken()
    }

    pub fn forget_watch(&mut self, watch: &Arc<Watch>) {
        for key in &watch.keys().names {
            let shard = Key::new(&key.name).shard(self.config.shards);
            if let Some(position) = self.position_of_shard(shard) {
                self.shards[position].watches.forget(key, watch);
            }
        }
    }

    pub fn forget_waiter(&mut self, waiter: &Waiter) {
        for key in waiter.keys().map(Key::new) {
            if let Some(position) = self.position_of_shard(key.shard(self.config.shards)) {
                self.shards[position].waiters.remove(key, waiter);
            }
        }
    }

    /// Notes that a client may have cached the key.
    pub fn add_reader(&mut self, key: Key<'_>, client: u64) {
        if let Some(position) = self.position_of(key) {
            self.shards[position].readers.add(key, client);
        }
    }

    /// Forgets up to `most` cached keys of the held shards, while the server has over `limit`.
    pub fn limit_readers(&mut self, limit: usize, most: usize) {
        let Some(shard) = self.shards.first() else { return };
        let mut excess =
            shard.keyspace.counts.tracked.keys.load(Relaxed).saturating_sub(limit).min(most);
        while excess > 0 && self.shards.iter().any(|shard| !shard.readers.is_empty()) {
            let evicted = self.shards.iter_mut().filter_map(|shard| shard.readers.evict());
            for (name, readers) in evicted.take(excess) {
                self.effects.notices.push(Notice::Forgotten { name, readers });
                excess -= 1;
            }
            self.effects.unsettled.set(true);
        }
    }
}

#[cold]
pub(super) fn note_lookup(db: usize, key: Key<'_>, found: Option<&Record>, effects: &mut Effects) {
    effects.found_type = found.map(|record| type_name(record.value()));
    if found.is_none() {
        note_absent(db, key, effects);
    }
}

#[cold]
fn note_absent(db: usize, key: Key<'_>, effects: &mut Effects) {
    if effects.interest.wants(Event::NEW) {
        effects.absent.push(OwnedKey { db, name: key.bytes.into() });
        effects.unsettled.set(true);
    }
}

impl Shard {
    /// Tells all but blocked clients of an event.
    pub fn announce(&mut self, db: usize, key: Key<'_>, event: Event, effects: &mut Effects) {
        if self.is_following {
            self.note_own_deadlines(db, key, event, effects);
        }
        let _account = Account::Clients.enter();
        if event.changes_value() {
            self.watches.break_key(db, key.bytes);
            if !self.watches.leases().is_empty() && !event.is_servers_doing() {
                self.watches.edit_leases(|leases| leases.end(db, key));
            }
            let readers = self.readers.take(key);
            if effects.interest.broadcasts || !readers.is_empty() {
                let is_clients_doing = !event.is_servers_doing();
                effects.notices.push(Notice::Stale {
                    name: key.bytes.into(),
                    readers,
                    is_clients_doing,
                });
            }
        }
        if effects.interest.wants(event) {
            effects.notices.push(Notice::Event(OwnedKey { db, name: key.bytes.into() }, event));
        }
        if !effects.notices.is_empty() {
            effects.unsettled.set(true);
        }
    }

    /// Tells everyone that the server has itself removed a key: `Event::EXPIRED` or `EVICTED`.
    #[cold]
    pub fn announce_removal(
        &mut self,
        db: usize,
        key: Key<'_>,
        event: Event,
        effects: &mut Effects,
    ) {
        // Expired fields have been recorded one by one.
        if event.1 != Event::FIELDS_EXPIRED.1 {
            let cause = if event.0 == Class::Evicted { Cause::Eviction } else { Cause::Expiry };
            effects.journal.push_removal(db, key.bytes, self.keyspace.reclaimer.is_lazy(cause));
        }
        if effects.is_observed {
            self.announce(db, key, event, effects);
            self.wake(db, key, effects);
        }
    }

    pub(super) fn wake(&self, db: usize, key: Key<'_>, effects: &mut Effects) {
        let is_queued =
            effects.ready.back().is_some_and(|last| last.db == db && *last.name == *key.bytes);
        if !is_queued && self.waiters.is_awaited(db, key) {
            effects.ready.push_back(OwnedKey { db, name: key.bytes.into() });
            effects.unsettled.set(true);
        }
    }
}
