//! What snapshots, the journal and loading need of the shards.

use super::Db;
use crate::journal::Targets;
use crate::shard_snapshot::ShardSnapshot;
use crate::snapshot_queue::SnapshotQueue;
use crate::{Key, Record, Shard};
use minium_base::UnixMs;
use minium_base::config::Config;
use minium_base::memory::Account;
use std::sync::Arc;

impl Db<'_> {
    /// A key's record, even if it has expired.
    pub fn stored(&self, key: Key<'_>) -> Option<&Record> {
        self.table_of(key).find(key)
    }

    /// Adds a client's write to the journal, as the words of `first` and then of `rest`.
    #[inline]
    pub fn record(&mut self, first: &[&[u8]], rest: &[&[u8]]) {
        let journal = &mut self.effects.journal;
        journal.push(journal.unmuted(), self.index, first, rest);
        journal.has_clients_writes = true;
    }

    /// Like `record`, for a command that leaves nothing behind.
    #[inline]
    pub fn record_for_replicas(&mut self, words: &[&[u8]]) {
        let journal = &mut self.effects.journal;
        journal.push(journal.unmuted().with(Targets::FILE, false), self.index, words, &[]);
    }

    /// Like `record`, for commands whose words are borrowed from `key`'s record.
    pub fn record_from(
        &mut self,
        key: Key<'_>,
        describe: impl FnOnce(&Record, &mut dyn FnMut(&[&[u8]])),
    ) {
        let Some(position) = self.position_of(key) else { return };
        let table = &self.shards[position].tables[self.index];
        let journal = &mut self.effects.journal;
        if let Some(record) = table.find(key).filter(|_| journal.is_on()) {
            describe(record, &mut |words| {
                journal.push(journal.unmuted(), self.index, words, &[]);
                journal.has_clients_writes = true;
            });
        }
    }

    /// Whether the data is a primary's.
    pub fn is_following(&self) -> bool {
        self.shards.first().is_some_and(|shard| shard.is_following)
    }

    /// Sets the time back to before every deadline. Replayed commands must find the keys that they
    /// found when they first ran.
    pub fn stop_expiry(&mut self) {
        self.effects.time_set_back = std::mem::take(&mut self.now);
    }

    pub fn resume_expiry(&mut self) {
        self.now += std::mem::take(&mut self.effects.time_set_back);
    }

    pub fn is_replaying(&self) -> bool {
        self.effects.time_set_back != 0
    }

    /// Calls `work` as after `stop_expiry`.
    pub fn without_expiry(&mut self, work: impl FnOnce(&mut Db<'_>)) {
        let mut view = self.other(self.index);
        view.stop_expiry();
        work(&mut view);
        self.effects.time_set_back = 0;
    }

    /// The time that new deadlines count from, and that streams are stamped with. It is `now`,
    /// except after `stop_expiry`.
    #[inline(always)]
    pub fn wall_clock(&self) -> UnixMs {
        self.now + self.effects.time_set_back
    }
}

impl Shard {
    /// Takes over the keys of a shard that was loaded apart.
    pub fn adopt(&mut self, loaded: Shard) {
        self.tables = loaded.tables;
        self.next_sweep = self.next_sweep.min(loaded.next_sweep);
    }

    pub fn begin_snapshot(
        &mut self,
        queue: &Arc<SnapshotQueue>,
        config: &Arc<Config>,
        now: UnixMs,
    ) {
        let _account = Account::Snapshot.enter();
        let shard_snapshot =
            ShardSnapshot::new(&self.tables, Arc::clone(queue), Arc::clone(config), now);
        assert!(
            self.shard_snapshot.replace(Box::new(shard_snapshot)).is_none(),
            "one snapshot at a time"
        );
    }

    /// Writes one slice of the snapshot, if there is one and the disk has kept up.
    pub(crate) fn advance_snapshot(&mut self, now: UnixMs) {
        self.shard_snapshot.take_if(|shard_snapshot| shard_snapshot.step(&mut self.tables, now));
    }

    /// Every shard is held, though perhaps by several threads.
    pub fn finish_snapshot(&mut self) {
        if let Some(mut shard_snapshot) = self.shard_snapshot.take() {
            shard_snapshot.finish(&mut self.tables);
        }
    }
}
