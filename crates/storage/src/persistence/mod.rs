//! The state of saving and loading, and when the next save is due.

mod loading;
mod saving;

pub use saving::SnapshotOptions;

use crate::aof::Aof;
use crate::disk::RETRY_DELAY_MS;
use crate::save::{Destination, Snapshot};
use crate::workers;
use minium_base::UnixMs;
use minium_base::config::Config;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock};
use std::thread::Thread;

#[derive(Default)]
pub struct Persistence {
    state: Mutex<State>,
    /// Signals that a save has begun or ended.
    changed: Condvar,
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
        (self.snapshot.queue.keys_written.load(SeqCst), total)
    }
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

    pub fn wake_persistence_thread(&self) {
        self.persistence_thread.get().inspect(|persistence_thread| persistence_thread.unpark());
    }
}
