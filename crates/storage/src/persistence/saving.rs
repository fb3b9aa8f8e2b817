//! Begins, completes and cancels snapshots, one at a time.

use super::{Persistence, Purpose, Saving, State};
use crate::disk::{Disk, snapshot_path};
use crate::save::{Destination, Snapshot};
use crate::workers;
use minium_base::config::Config;
use minium_base::{UnixMs, log};
use minium_keyspace::snapshot_queue::SnapshotQueue;
use minium_keyspace::{AllShards, Table};
use minium_types::rdb;
use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, MutexGuard};

/// What a snapshot needs besides the keys.
pub struct SnapshotOptions {
    pub config: Arc<Config>,
    pub notes: Vec<(&'static str, String)>,
    pub libraries: Vec<Vec<u8>>,
    /// Modules' own items, to stand before the keys and after them.
    pub auxiliary: [Vec<u8>; 2],
    /// How many changes there have been since the server started.
    pub changes: u64,
    /// Keys past their deadline are written too.
    pub keeps_expired: bool,
}

impl Persistence {
    /// Begins a snapshot, unless one is under way.
    pub fn save_in_background(
        &self,
        db: &mut AllShards<'_>,
        options: SnapshotOptions,
        purpose: Purpose,
    ) -> bool {
        let is_free = self.may_begin();
        if is_free {
            self.begin(db, options, purpose);
        }
        is_free
    }

    /// Saves on all cores, in place of any snapshot that is under way.
    pub fn save(&self, db: &mut AllShards<'_>, options: SnapshotOptions) -> bool {
        self.abandon(db);
        self.save_in_background(db, options, Purpose::Foreground)
            && self.complete(db).was_last_written
    }

    /// Ends any snapshot that is under way, and leaves the old file.
    pub fn abandon(&self, db: &mut AllShards<'_>) {
        if self.cancel() {
            drop(self.complete(db));
        }
    }

    /// Makes sure that any snapshot under way leaves no file behind, and says whether there is one.
    pub fn cancel(&self) -> bool {
        let state = self.state();
        if let Some(Saving { snapshot, .. }) = &state.saving {
            snapshot.queue.cancel();
            // The storage thread removes it too, if the process lasts that long.
            _ = std::fs::remove_file(snapshot.draft_path());
        }
        state.saving.is_some()
    }

    fn begin(&self, db: &mut AllShards<'_>, options: SnapshotOptions, purpose: Purpose) {
        let (
            SnapshotOptions { config, notes, libraries, auxiliary, changes, keeps_expired },
            instant,
        ) = (options, db.now());
        let size = |index: usize| {
            let tables = db.shards().iter().map(|shard| &shard.tables[index]);
            tables.fold((0, 0), |all, table| (all.0 + table.len(), all.1 + table.deadlines().0))
        };
        let sizes = (0..config.databases).map(size).collect();
        let (destination, is_rdb, syncs_as_it_goes) = match &purpose {
            Purpose::Base { path, is_rdb, .. } => {
                (Destination::File(path.clone()), *is_rdb, config.aof_rewrite_incremental_fsync)
            }
            Purpose::Replicas { destination, .. } => {
                (destination.clone(), true, config.rdb_save_incremental_fsync)
            }
            _ => {
                (Destination::File(snapshot_path(&config)), true, config.rdb_save_incremental_fsync)
            }
        };
        let is_in_stream = notes.iter().any(|(name, _)| name.starts_with("repl-"));
        let tables = db.shards().iter().flat_map(|shard| &shard.tables);
        let version = tables.map(Table::rdb_version).fold(rdb::VERSION, u16::max);
        let queue = SnapshotQueue::new(!is_rdb, is_in_stream || keeps_expired);
        let queue = Arc::new(queue.in_dialect(rdb::Dialect::to_write(version, &config)));
        let predecessor = match &purpose {
            Purpose::Base { predecessor, .. } => predecessor.clone(),
            _ => snapshot_path(&config),
        };
        db.shards_mut().iter_mut().for_each(|shard| shard.begin_snapshot(&queue, &config, instant));
        let snapshot = Arc::new(Snapshot {
            queue,
            config,
            instant,
            destination,
            predecessor,
            syncs_as_it_goes,
            version,
            notes,
            libraries,
            auxiliary,
            sizes,
        });
        let state = &mut self.state();
        state.is_scheduled &= matches!(purpose, Purpose::Base { .. } | Purpose::Replicas { .. });
        state.saving = Some(Saving { snapshot, changes, purpose });
        self.changed.notify_all();
    }

    /// Runs the shards' part to its end, and waits for the storage thread.
    fn complete(&self, db: &mut AllShards<'_>) -> MutexGuard<'_, State> {
        let shards = db.shards_mut();
        let share = workers::share_of(shards.len());
        std::thread::scope(|scope| {
            let mut shares = shards.chunks_mut(share);
            let own = shares.next().expect("a shard");
            for share in shares {
                // If no thread can start, the loop below does its share.
                _ = workers::spawn(scope, || {
                    share.iter_mut().for_each(|one| one.finish_snapshot())
                });
            }
            own.iter_mut().for_each(|shard| shard.finish_snapshot());
        });
        shards.iter_mut().for_each(|shard| shard.finish_snapshot());
        self.changed.wait_while(self.state(), |state| state.saving.is_some()).unwrap()
    }

    /// The storage thread's work: waits for a snapshot to begin, and writes it. If a background
    /// save fails, `on_failure` is called before anyone can see that it is over. Says whether it
    /// was written.
    pub fn write_next(&self, disk: &Disk, now: impl Fn() -> UnixMs, on_failure: impl Fn()) -> bool {
        let state = self.changed.wait_while(self.state(), |state| state.saving.is_none()).unwrap();
        let Saving { snapshot, changes, purpose } = state.saving.clone().expect("one has begun");
        drop(state);
        let outcome = snapshot.write(disk);
        if outcome.is_ok() && matches!(purpose, Purpose::Foreground | Purpose::Background) {
            self.aof.files().note_snapshot(&snapshot.config);
        }
        let (mut state, now) = (self.state(), now());
        state.saving = None;
        self.changed.notify_all();
        self.wake_persistence_thread();
        let is_in_background = match purpose {
            Purpose::Base { outcome: report, .. } | Purpose::Replicas { outcome: report, .. } => {
                let is_written = outcome.is_ok();
                _ = report.send(outcome);
                return is_written;
            }
            other => matches!(other, Purpose::Background),
        };
        match &outcome {
            Ok(()) => {
                log::notice(format_args!("DB saved on disk"));
                (state.last_save, state.saved_changes) = (now, changes);
                self.has_failed.store(false, SeqCst);
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {
                log::notice(format_args!("Background saving was called off"));
            }
            Err(error) => {
                let path = snapshot_path(&snapshot.config);
                log::warning(format_args!("Could not save {}: {error}", path.display()));
                if is_in_background {
                    self.has_failed.store(true, SeqCst);
                    on_failure();
                }
            }
        }
        if is_in_background {
            state.last_duration = Some(now - snapshot.instant);
        }
        state.saves += 1;
        (state.last_attempt, state.was_last_written) = (now, outcome.is_ok());
        outcome.is_ok()
    }
}
