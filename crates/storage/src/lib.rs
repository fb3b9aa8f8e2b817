//! Snapshots and the append-only file: when they are written, how, and how they are loaded.
//!
//! A snapshot begins while every shard is held, which makes it one instant. The shards then write
//! their keys into a sink, as `keyspace::capture` describes, and the storage thread files them.

#![forbid(unsafe_code)]

pub mod aof;
pub mod backlog;
mod direct;
mod disk;
mod load;
mod save;
mod workers;

pub use direct::contain_panic;
pub use disk::Disk;
pub use load::{Failure, Loaded, Loader};
pub use save::{Destination, Pipe};

use aof::Aof;
use minium_base::config::Config;
use minium_base::{UnixMs, log};
use minium_keyspace::sink::Sink;
use minium_keyspace::{Db, Shard};
use save::Snapshot;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock};
use std::thread::Thread;

/// How long the rules wait after a save has failed.
const RETRY_DELAY_MS: u64 = 5000;

#[derive(Default)]
pub struct Persistence {
    state: Mutex<State>,
    /// Signals that a save has begun or ended.
    turned: Condvar,
    is_loading: AtomicBool,
    has_failed: AtomicBool,
    pub loaded_bytes: AtomicU64,
    pub aof: Aof,
    /// The thread that applies the rules and runs rewrites.
    pub persistence_thread: OnceLock<Thread>,
}

#[derive(Default)]
pub struct State {
    pub saving: Option<Saving>,
    /// A BGSAVE waits for a rewrite to end.
    pub is_scheduled: bool,
    pub saves: u64,
    pub last_save: UnixMs,
    /// The count of changes when the last good snapshot began.
    pub saved_changes: u64,
    /// How long the last background save took.
    pub last_duration: Option<i64>,
    last_attempt: UnixMs,
    was_last_written: bool,
    /// A replica has dropped its data to load its primary's. No snapshot may record that.
    pub is_emptied: bool,
    pub load_started_at: UnixMs,
    pub load_size: u64,
    pub keys_loaded: u64,
    pub keys_expired_on_load: u64,
}

#[derive(Clone)]
pub struct Saving {
    snapshot: Arc<Snapshot>,
    changes: u64,
    pub purpose: Purpose,
}

#[derive(Clone)]
pub enum Purpose {
    Foreground,
    Background,
    /// The base of the append-only file.
    Base {
        path: PathBuf,
        /// The file whose owner and mode it takes.
        predecessor: PathBuf,
        is_rdb: bool,
        outcome: Sender<io::Result<()>>,
    },
    Replicas {
        destination: Destination,
        outcome: Sender<io::Result<()>>,
    },
}

impl Purpose {
    /// Whether clients see it as a BGSAVE.
    pub fn is_bgsave(&self) -> bool {
        matches!(self, Self::Background | Self::Replicas { .. })
    }
}

impl Saving {
    pub fn started_at(&self) -> UnixMs {
        self.snapshot.instant
    }

    /// How many keys are written, and how many there are.
    pub fn progress(&self) -> (u64, usize) {
        let total = self.snapshot.sizes.iter().map(|(keys, _)| keys).sum();
        (self.snapshot.sink.keys_written.load(SeqCst), total)
    }
}

/// What a snapshot needs besides the keys.
pub struct Setting {
    pub config: Arc<Config>,
    pub notes: Vec<(&'static str, String)>,
    pub libraries: Vec<Vec<u8>>,
    /// How many changes there have been since the server started.
    pub changes: u64,
    /// Keys past their deadline are written too.
    pub keeps_expired: bool,
}

pub fn snapshot_path(config: &Config) -> PathBuf {
    Path::new(&config.dir).join(&config.dbfilename)
}

impl Persistence {
    /// Call it from a thread that is not pinned.
    pub fn new(now: UnixMs) -> Self {
        workers::survey();
        let state = State { last_save: now, load_started_at: now, ..State::default() };
        Self { state: Mutex::new(state), ..Self::default() }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    #[inline]
    pub fn is_loading(&self) -> bool {
        self.is_loading.load(SeqCst)
    }

    pub fn set_loading(&self, is_loading: bool) {
        self.is_loading.store(is_loading, SeqCst);
    }

    /// Whether a background save has failed, and none has succeeded since.
    #[inline]
    pub fn has_failed(&self) -> bool {
        self.has_failed.load(SeqCst)
    }

    #[inline]
    pub fn stops_writes(&self, config: &Config) -> bool {
        self.has_failed() && config.stop_writes_on_bgsave_error && !config.save.is_empty()
    }

    /// Whether a `save` rule calls for a snapshot.
    pub fn is_due(&self, config: &Config, is_replica: bool, changes: u64, now: UnixMs) -> bool {
        let state = self.state();
        let unsaved = changes.saturating_sub(state.saved_changes);
        let seconds = (now / 1000 - state.last_save / 1000).max(0) as u64;
        let is_resting = self.has_failed() && now.abs_diff(state.last_attempt) < RETRY_DELAY_MS;
        let is_met =
            config.save.iter().any(|rule| unsaved >= rule.changes && seconds > rule.seconds);
        // A replica takes no writes until a save succeeds, so it might never meet a rule.
        let is_met = is_met || is_replica && self.stops_writes(config);
        state.saving.is_none() && (state.is_scheduled || is_met && !is_resting)
    }

    pub fn is_saving(&self) -> bool {
        self.state().saving.is_some()
    }

    pub fn may_begin(&self) -> bool {
        let state = self.state();
        state.saving.is_none() && !state.is_emptied
    }

    /// The purpose of the snapshot that is under way.
    pub fn purpose(&self) -> Option<Purpose> {
        self.state().saving.as_ref().map(|saving| saving.purpose.clone())
    }

    /// `appendfsync`, as it applies now.
    #[inline]
    pub fn sync_policy(&self, config: &Config) -> &'static str {
        if config.no_appendfsync_on_rewrite && self.is_saving() { "no" } else { config.appendfsync }
    }

    /// Begins a snapshot, unless one is under way. `db` holds every shard.
    pub fn save_in_background(&self, db: &mut Db<'_>, setting: Setting, purpose: Purpose) -> bool {
        let is_free = self.may_begin();
        if is_free {
            self.begin(db, setting, purpose);
        }
        is_free
    }

    /// Saves on all cores, in place of any snapshot that is under way. `db` holds every shard.
    pub fn save(&self, db: &mut Db<'_>, setting: Setting) -> bool {
        self.abandon(db);
        self.save_in_background(db, setting, Purpose::Foreground)
            && self.complete(db).was_last_written
    }

    /// Ends any snapshot that is under way, and leaves the old file. `db` holds every shard.
    pub fn abandon(&self, db: &mut Db<'_>) {
        if self.cancel() {
            drop(self.complete(db));
        }
    }

    /// Makes sure that any snapshot under way leaves no file behind, and says whether there is one.
    pub fn cancel(&self) -> bool {
        let state = self.state();
        if let Some(Saving { snapshot, .. }) = &state.saving {
            snapshot.sink.cancel();
            // The storage thread removes it too, if the process lasts that long.
            _ = std::fs::remove_file(snapshot.draft_path());
        }
        state.saving.is_some()
    }

    fn begin(&self, db: &mut Db<'_>, setting: Setting, purpose: Purpose) {
        let (Setting { config, notes, libraries, changes, keeps_expired }, instant) =
            (setting, db.now());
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
        let sink = Arc::new(Sink::new(!is_rdb, is_in_stream || keeps_expired));
        let predecessor = match &purpose {
            Purpose::Base { predecessor, .. } => predecessor.clone(),
            _ => snapshot_path(&config),
        };
        db.shards_mut().iter_mut().for_each(|shard| shard.begin_snapshot(&sink, &config, instant));
        let snapshot = Arc::new(Snapshot {
            sink,
            config,
            instant,
            destination,
            predecessor,
            syncs_as_it_goes,
            notes,
            libraries,
            sizes,
        });
        let state = &mut self.state();
        state.is_scheduled &= matches!(purpose, Purpose::Base { .. } | Purpose::Replicas { .. });
        state.saving = Some(Saving { snapshot, changes, purpose });
        self.turned.notify_all();
    }

    /// Runs the shards' part to its end, and waits for the storage thread.
    fn complete(&self, db: &mut Db<'_>) -> MutexGuard<'_, State> {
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
        self.turned.wait_while(self.state(), |state| state.saving.is_some()).unwrap()
    }

    /// The storage thread's work: waits for a snapshot to begin, and writes it. If a background
    /// save fails, `on_failure` is called before anyone can see that it is over.
    pub fn write_next(&self, disk: &Disk, now: impl Fn() -> UnixMs, on_failure: impl Fn()) {
        let state = self.turned.wait_while(self.state(), |state| state.saving.is_none()).unwrap();
        let Saving { snapshot, changes, purpose } = state.saving.clone().expect("one has begun");
        drop(state);
        let outcome = snapshot.write(disk);
        if outcome.is_ok() && matches!(purpose, Purpose::Foreground | Purpose::Background) {
            self.aof.files().note_snapshot(&snapshot.config);
        }
        let (mut state, now) = (self.state(), now());
        state.saving = None;
        self.turned.notify_all();
        self.wake_persistence_thread();
        let is_in_background = match purpose {
            Purpose::Base { outcome: report, .. } | Purpose::Replicas { outcome: report, .. } => {
                return drop(report.send(outcome));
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
    }

    pub fn wake_persistence_thread(&self) {
        self.persistence_thread.get().inspect(|persistence_thread| persistence_thread.unpark());
    }

    /// Adds the snapshot's keys to `shards`, which are all that there are. With `merges`, they
    /// replace keys of the same name. An error names the file, the offset and the cause.
    pub fn load(
        &self,
        shards: &mut [Box<Shard>],
        config: &Config,
        now: UnixMs,
        merges: bool,
        keeps_expired: bool,
    ) -> Result<Loaded, String> {
        let path = snapshot_path(config);
        let failure = |cause| format!("Could not load {}{cause}", path.display());
        let file = File::open(&path).map_err(|error| failure(format!(": {error}")))?;
        self.state().load_size = file.metadata().map_or(0, |about| about.len());
        let bytes_read = &self.loaded_bytes;
        let loader = Loader { config, now, keeps_expired, merges, bytes_read };
        self.run(&loader, file, shards).map_err(failure)
    }

    /// Like `load`, for the opening of an append-only file. An error follows the file's name.
    pub fn load_base(
        &self,
        source: impl Read,
        shards: &mut [Box<Shard>],
        config: &Config,
        now: UnixMs,
    ) -> Result<Loaded, String> {
        let bytes_read = &self.loaded_bytes;
        self.run(
            &Loader { config, now, keeps_expired: true, merges: false, bytes_read },
            source,
            shards,
        )
    }

    fn run(
        &self,
        loader: &Loader<'_>,
        source: impl Read,
        shards: &mut [Box<Shard>],
    ) -> Result<Loaded, String> {
        let loaded = loader.load(source, shards).map_err(|cause| format!(", {cause}"))?;
        let mut state = self.state();
        (state.keys_loaded, state.keys_expired_on_load) = (loaded.keys, loaded.expired_keys);
        Ok(loaded)
    }
}
