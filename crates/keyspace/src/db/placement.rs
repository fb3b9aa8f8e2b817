//! Finds a key's shard among those that are held.
//!
//! A key that is on none of them was not declared. Its command goes on against a scratch table, with
//! the journal muted and nothing announced, until `take_undeclared_key` lets the engine fail it.

use super::Db;
use crate::undeclared::Undeclared;
use crate::{Effects, Key};
use minium_base::Targets;
use minium_base::config::Config;
use minium_types::encoding::segmented::Place;

impl Db<'_> {
    #[inline(always)]
    pub fn holds_every_shard(&self) -> bool {
        self.shards.len() == self.config.shards
    }

    /// Says where among the held shards the key with this hash is, so that lookups need not work that out.
    #[inline(always)]
    pub fn note_placed_at(&self, hash: u64, position: usize) {
        self.effects.placed.set((hash, position));
    }

    /// Says that the key with this hash is on a held shard, which helps if that is the only one.
    #[inline(always)]
    pub fn note_placed(&self, hash: u64) {
        self.note_placed_at(if self.shards.len() == 1 { hash } else { 0 }, 0);
    }

    /// If the key's shard is not held, the command fails as if it had used the key.
    #[inline]
    pub fn require(&self, key: Key<'_>) {
        if let Some(position) = self.position_of(key) {
            self.note_placed_at(key.hash, position);
        }
    }

    /// Where a shard is among those that are held. They are usually neighbours.
    #[inline(always)]
    pub fn position_of_shard(&self, shard: usize) -> Option<usize> {
        let position = shard.wrapping_sub(self.neighbours.0);
        if position < self.neighbours.1 {
            return Some(position);
        }
        self.search_for(shard)
    }

    #[inline(never)]
    fn search_for(&self, shard: usize) -> Option<usize> {
        self.shards.binary_search_by_key(&shard, |held| held.index).ok()
    }

    /// Runs `work` on a view of just one of the held shards.
    pub fn on_shard<T>(&mut self, shard: usize, work: impl FnOnce(&mut Db<'_>) -> T) -> T {
        let position = self.position_of_shard(shard).expect("the shard is held");
        self.note_placed(0);
        let mut db = self.other(self.index);
        (db.shards, db.neighbours) = (&mut db.shards[position..=position], (shard, 1));
        db.shards[0].is_written = true;
        let outcome = work(&mut db);
        self.note_placed(0);
        outcome
    }

    /// Whether the running command has reached for such a key. That sets `Effects::unsettled` too.
    #[inline]
    pub fn has_undeclared_key(&self) -> bool {
        self.effects.undeclared.get().is_some()
    }

    /// Once a command is over: drops all that it did from its first undeclared key on, and names that.
    #[cold]
    pub fn take_undeclared_key(&mut self) -> Option<Box<[u8]>> {
        let undeclared = self.effects.undeclared.take()?;
        self.effects.tally.changes = undeclared.changes;
        self.effects.journal.muted.set(undeclared.muted);
        self.effects.absent.clear();
        Some(undeclared.name)
    }

    /// `None` for an undeclared key, and for every later key of its command.
    #[inline(always)]
    pub(super) fn position_of(&self, key: Key<'_>) -> Option<usize> {
        if self.has_only_shard {
            // SAFETY: `new` sets the flag only for one shard, and no view of that is without it.
            unsafe { std::hint::assert_unchecked(!self.shards.is_empty()) };
            return Some(0);
        }
        let (hash, position) = self.effects.placed.get();
        if key.hash == hash {
            return Some(position);
        }
        self.find_position(key)
    }

    #[inline(never)]
    fn find_position(&self, key: Key<'_>) -> Option<usize> {
        let shard = key.shard(self.config.shards);
        if self.holds_every_shard() {
            return Some(shard);
        }
        match self.position_of_shard(shard) {
            Some(position) if !self.has_undeclared_key() => Some(position),
            _ => {
                self.effects.divert(key, self.config);
                None
            }
        }
    }
}

impl Effects {
    #[cold]
    fn divert(&self, key: Key<'_>, config: &Config) {
        self.undeclared.get_or_init(|| {
            let muted = self.journal.muted.replace(Targets::ALL);
            Box::new(Undeclared::new(key, config, self.tally.changes, muted))
        });
        self.placed.take();
        self.unsettled.set(true);
    }

    /// After `position_of` has given `None`.
    #[cold]
    pub(super) fn scratch(&self) -> &Undeclared {
        self.undeclared.get().expect("the command has been diverted")
    }

    /// Like `scratch`, with the key's place in its table.
    #[cold]
    #[inline(never)]
    pub(super) fn scratch_mut(&mut self, key: Key<'_>) -> (&mut Undeclared, Option<Place>) {
        let scratch = self.undeclared.get_mut().expect("the command has been diverted");
        let place = scratch.table.locate(key);
        (scratch, place)
    }
}

#[cfg(test)]
mod tests {
    use crate::watch::Watch;
    use crate::{Db, Effects, Event, Interest, Key, KeyspaceState, Shard};
    use minium_base::Targets;
    use minium_base::config::Config;
    use std::sync::Arc;

    const SHARDS: usize = 4;

    fn name_on(shard: usize) -> Vec<u8> {
        let mut names = (0..).map(|number| format!("key:{number}").into_bytes());
        names.find(|name| Key::new(name).shard(SHARDS) == shard).unwrap()
    }

    fn set(db: &mut Db<'_>, key: Key<'_>, value: &[u8]) {
        db.slot(key).set_string(value, None);
        db.changed(key, Event::RESTORE);
        db.record(&[b"SET", key.bytes, value], &[]);
    }

    /// A handler that has declared `own` at most.
    fn misbehave(db: &mut Db<'_>, own: Key<'_>, stray: Key<'_>) {
        assert!(db.read(stray).is_none());
        set(db, stray, b"stray");
        db.watch(stray, &Arc::new(Watch::default()));
        db.add_reader(stray, 1);
        assert!(db.waiters_of(stray).is_empty());
        set(&mut db.other(1), own, b"late");
        set(db, own, b"late");
        db.delete(own);
        db.settle_reads();
    }

    #[test]
    fn a_command_changes_nothing_from_its_first_undeclared_key_on() {
        let config = Config { shards: SHARDS, ..Config::default() };
        let keyspace = KeyspaceState::start(&config).unwrap();
        let (own, stray) = (name_on(1), name_on(2));
        let (own, stray) = (Key::new(&own), Key::new(&stray));
        for held in [&[][..], &[1], &[1, 3]] {
            let mut shards = Vec::from_iter(held.iter().map(|&at| Shard::new(at, 2, &keyspace)));
            let mut effects = Effects::default();
            let db = &mut Db::new(&mut shards, &config, &mut effects, 1);
            if !held.is_empty() {
                db.note_placed(own.hash);
                set(db, own, b"before");
            }
            db.observe(Interest { broadcasts: true, ..Interest::default() });
            db.effects.journal.on = Targets::ALL;
            let changes = db.effects.tally.changes;

            misbehave(db, own, stray);
            assert!(db.effects.unsettled.get());
            assert_eq!(db.take_undeclared_key().as_deref(), Some(stray.bytes));
            assert_eq!(db.effects.tally.changes, changes);
            assert!(db.effects.journal.is_blank() && db.effects.notices.is_empty());
            assert!(db.shards().iter().all(|shard| !shard.is_observed()));
            let tables = db.shards().iter().flat_map(|shard| &shard.tables);
            assert_eq!(tables.map(|table| table.len()).sum::<usize>(), held.len().min(1));

            if !held.is_empty() {
                assert_eq!(db.string(own).ok().flatten(), Some(&b"before"[..]));
                set(db, own, b"next");
                assert!(!db.effects.journal.is_blank() && !db.effects.notices.is_empty());
                assert!(db.take_undeclared_key().is_none());
            }
        }
    }
}
