//! The append-only file: a base, which is a snapshot, and the writes since, in Redis 7's layout.

mod device;
mod files;
mod lock;
mod log;
mod manifest;
mod pieces;
mod reader;

pub use device::Device;
pub use files::Files;
pub use lock::{Lock, Provenance};
pub use log::{GroupStage, Log, SLOW_WRITE};
pub use manifest::{Manifest, Part};
pub use reader::{Damage, Ending, read_commands, read_in_chunks, run_whole};

use crate::disk::RETRY_DELAY_MS;
use minium_base::UnixMs;
use minium_base::config::Config;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard};

/// Each failure in a row doubles the wait before the next automatic rewrite, this many times.
const MAX_DOUBLINGS: u64 = 6;

#[derive(Default)]
pub struct Aof {
    pub log: Log,
    state: Mutex<State>,
    files: Mutex<Files>,
    is_ordering: AtomicBool,
}

#[derive(Default)]
pub struct State {
    /// The files on disk hold all the data, and every write is appended to them.
    pub is_live: bool,
    /// A full sync has replaced the data, and the files have yet to be closed.
    pub is_outdated: bool,
    /// From BGREWRITEAOF until its rewrite is over.
    pub is_requested: bool,
    /// Another process is about to go on with these files, so no rewrite may start.
    pub is_reserved: bool,
    pub rewrite_started_at: Option<UnixMs>,
    pub rewrites: u64,
    pub failures_in_a_row: u64,
    pub last_attempt: UnixMs,
    pub last_duration: Option<i64>,
    pub base_size: u64,
    /// The size of all the files, less what the log has written.
    size_offset: i64,
}

impl State {
    pub fn is_whole(&self) -> bool {
        self.is_live && !self.is_outdated
    }
}

impl Aof {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn files(&self) -> MutexGuard<'_, Files> {
        self.files.lock().unwrap()
    }

    /// Locks the log that `config` wants, and moves any files there.
    pub fn follow(&self, config: &Config) -> Result<(), String> {
        self.files().follow(config, &self.log)
    }

    /// Whether every batch must pass through the sequencer, which it must before any write is recorded.
    #[inline]
    pub fn is_ordering(&self) -> bool {
        self.is_ordering.load(SeqCst)
    }

    pub fn set_ordering(&self, is_ordering: bool) {
        self.is_ordering.store(is_ordering, SeqCst);
    }

    /// Notes that `manifest` holds all the data, and that the log's file is its last.
    pub fn go_live(&self, manifest: &Manifest) {
        let size = |part| manifest.path_of(part).metadata().map_or(0, |about| about.len());
        let sealed: u64 = manifest.parts().map(size).take(manifest.parts().count() - 1).sum();
        let (base_size, sizes) = (manifest.base.as_ref().map_or(0, size), self.log.sizes());
        let state = &mut self.state();
        (state.is_live, state.base_size) = (true, base_size);
        state.size_offset = (sealed + sizes.in_file) as i64 - sizes.written as i64;
    }

    /// Whether a power cut would leave all that comes before `position` in the log.
    pub fn has_on_disk(&self, position: u64) -> bool {
        self.state().is_whole() && !self.log.has_failed() && self.log.synced() >= position
    }

    pub fn size(&self) -> u64 {
        let offset = self.state().size_offset;
        self.log.sizes().written.saturating_add_signed(offset)
    }

    pub fn is_rewrite_due(&self, config: &Config, now: UnixMs) -> bool {
        let (size, is_unsound) = (self.size(), self.log.needs_rewrite());
        let state = self.state();
        let growth = size.saturating_sub(state.base_size) * 100 / state.base_size.max(1);
        let has_grown = size > config.auto_aof_rewrite_min_size as u64
            && (1..=growth).contains(&(config.auto_aof_rewrite_percentage as u64));
        let is_resting = state.failures_in_a_row.checked_sub(1).is_some_and(|doublings| {
            now.abs_diff(state.last_attempt) < RETRY_DELAY_MS << doublings.min(MAX_DOUBLINGS)
        });
        let is_needed = config.appendonly && (!state.is_live || has_grown || is_unsound);
        state.is_requested || is_needed && !is_resting
    }
}
