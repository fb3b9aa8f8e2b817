//! A database with every shard held, and what can be done only then.

use super::Db;
use crate::Shard;
use crate::journal::Targets;
use minium_base::slots::SlotMap;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

/// Only [`Db::all_shards`] makes one, so a function that takes it need not check what is held.
pub struct AllShards<'a>(Db<'a>);

impl Db<'_> {
    /// `None` unless every shard is held.
    pub fn all_shards(&mut self) -> Option<AllShards<'_>> {
        self.shards.iter_mut().for_each(|shard| shard.is_written = true);
        self.holds_every_shard().then(|| AllShards(self.other(self.index)))
    }
}

impl<'a> Deref for AllShards<'a> {
    type Target = Db<'a>;

    #[inline]
    fn deref(&self) -> &Db<'a> {
        &self.0
    }
}

impl<'a> DerefMut for AllShards<'a> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Db<'a> {
        &mut self.0
    }
}

impl AllShards<'_> {
    pub fn set_paused(&mut self, is_paused: bool) {
        self.shards.iter_mut().for_each(|shard| shard.is_paused = is_paused);
    }

    pub fn set_slot_map(&mut self, map: &Arc<SlotMap>) {
        self.shards.iter_mut().for_each(|shard| shard.slot_map = Some(Arc::clone(map)));
    }

    pub fn suspend_sweeps(&mut self, is_suspended: bool) {
        self.shards.iter_mut().for_each(|shard| shard.keeps_expired = is_suspended);
    }

    pub fn set_following(&mut self, is_following: bool) {
        for shard in self.shards.iter_mut() {
            shard.is_following = is_following;
            shard.watches.edit_leases(std::mem::take);
        }
        let tables = self.shards.iter_mut().flat_map(|shard| &mut shard.tables);
        tables.for_each(|table| table.own_deadlines = None);
    }

    /// Puts the keys of `loaded` in place of all that there are.
    pub fn replace_data(&mut self, loaded: Vec<Box<Shard>>) {
        let databases = 0..self.config.databases;
        databases.clone().for_each(|db| self.other(db).flush());
        for (shard, loaded) in self.shards.iter_mut().zip(loaded) {
            shard.adopt(*loaded);
            let Shard { tables, watches, .. } = &mut **shard;
            databases
                .clone()
                .for_each(|db| watches.break_where(db, |key| tables[db].find(key).is_some()));
        }
    }

    /// From here on, writes go to the journal's next file, or nowhere. Call it before
    /// anything has been recorded.
    pub fn rotate_aof(&mut self, is_on: bool) {
        self.set_journaled(Targets::FILE, is_on);
        self.effects.journal.rotates_aof = true;
    }

    /// Before a target is turned on, every batch must pass through the sequencer.
    pub fn set_journaled(&mut self, target: Targets, is_on: bool) {
        let targets = self.shards[0].journaled.with(target, is_on);
        self.shards.iter_mut().for_each(|shard| shard.journaled = targets);
        self.effects.journal.on = targets;
    }
}
