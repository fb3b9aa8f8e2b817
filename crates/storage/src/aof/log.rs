//! The file that writes are appended to, and how much of it is safely on disk.
//!
//! Positions count every byte that was ever appended, across files. Whichever core lets a batch out
//! writes its entry, and another thread syncs, so that one sync serves all who wait for it.

use minium_base::{UnixMs, file, latency_monitor, log};
use minium_keyspace::journal::Entry;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

const BYTES_KEPT: usize = 1 << 20;

pub struct Sizes {
    /// To every file, since the server started.
    pub written: u64,
    pub in_file: u64,
    /// What could not be written.
    pub pending: usize,
}

#[derive(Default)]
pub struct Log {
    state: Mutex<State>,
    /// Wakes the thread that syncs.
    wanted: Condvar,
    has_rotated: Condvar,
    synced: AtomicU64,
    has_failed: AtomicBool,
}

#[derive(Default)]
struct State {
    file: Option<Arc<File>>,
    file_len: u64,
    /// Appended, and not yet written. It stays so only while writing fails.
    pending: Vec<u8>,
    written: u64,
    sync_wanted: u64,
    selected: Option<usize>,
    stamped_second: i64,
    /// What the next turn of the page opens, and how the last one went.
    next_file: Option<File>,
    has_turned: Option<bool>,
    write_error: Option<String>,
    /// After a failed sync, the kernel may have dropped data, and only a rewrite can be trusted.
    sync_error: Option<String>,
}

impl Log {
    /// Goes on with a file that has `len` bytes.
    pub fn open(&self, file: File, len: u64) {
        let state = &mut self.state.lock().unwrap();
        (state.file, state.file_len) = (Some(Arc::new(file)), len);
    }

    /// Returns the position after the entry. Call `flush` before anyone is told of it.
    pub fn append(&self, entry: &Entry, stamp: Option<UnixMs>) -> u64 {
        let state = &mut *self.state.lock().unwrap();
        if !entry.is_empty() {
            let out = &mut state.pending;
            if let Some(second) =
                stamp.map(|now| now / 1000).filter(|&it| it > state.stamped_second)
            {
                out.extend_from_slice(format!("#TS:{second}\r\n").as_bytes());
                state.stamped_second = second;
            }
            entry.write(&mut state.selected, |bytes| out.extend_from_slice(bytes));
        }
        state.written + state.pending.len() as u64
    }

    /// Writes what was appended, and has it synced soon if `sync_through` is not yet.
    pub fn flush(&self, sync_through: u64) {
        let state = &mut *self.state.lock().unwrap();
        // While the disk is failing, trying again is left to the thread that syncs.
        if state.write_error.is_none() {
            self.write(state);
        }
        if sync_through > state.sync_wanted {
            state.sync_wanted = sync_through;
            self.wanted.notify_one();
        }
    }

    fn write(&self, state: &mut State) {
        let Some(file) = state.file.as_ref().filter(|_| !state.pending.is_empty()) else { return };
        match latency_monitor::watch("aof-write", || {
            file.write_all_at(&state.pending, state.file_len)
        }) {
            Ok(()) => {
                state.file_len += state.pending.len() as u64;
                state.written += state.pending.len() as u64;
                state.pending.clear();
                state.pending.shrink_to(BYTES_KEPT);
                if state.write_error.take().is_some() {
                    log::warning(format_args!("The append-only file can be written again"));
                    self.note_errors(state);
                }
            }
            Err(error) => {
                // If part of an entry stays, the next try overwrites it, or loading cuts it off.
                _ = file.set_len(state.file_len);
                if state.write_error.replace(error.to_string()).is_none() {
                    log::warning(format_args!("Could not write to the append-only file: {error}"));
                    self.note_errors(state);
                }
            }
        }
    }

    fn note_sync(&self, state: &mut State, through: u64, outcome: io::Result<()>) {
        match outcome {
            Ok(()) if state.sync_error.is_none() => _ = self.synced.fetch_max(through, SeqCst),
            Ok(()) => {}
            Err(error) => {
                log::warning(format_args!("Could not sync the append-only file: {error}"));
                state.sync_error = Some(error.to_string());
                self.note_errors(state);
            }
        }
    }

    fn note_errors(&self, state: &State) {
        self.has_failed.store(state.write_error.is_some() || state.sync_error.is_some(), SeqCst);
    }

    /// Waits until a sync is asked for, or for `timeout`. Says whether one is.
    pub fn wait_for_request(&self, timeout: Duration) -> bool {
        let is_idle = |state: &mut State| self.has_failed() || state.sync_wanted <= self.synced();
        let state = self.state.lock().unwrap();
        !is_idle(&mut self.wanted.wait_timeout_while(state, timeout, is_idle).unwrap().0)
    }

    /// Tries again what could not be written, and with `syncs`, puts it all on disk.
    pub fn catch_up(&self, syncs: bool) {
        let mut state = self.state.lock().unwrap();
        self.write(&mut state);
        let through = state.written;
        if syncs && through > self.synced() && state.sync_error.is_none() {
            let file = state.file.clone();
            drop(state);
            let outcome = file.map_or(Ok(()), |file| file.sync_data());
            self.note_sync(&mut self.state.lock().unwrap(), through, outcome);
        }
    }

    /// Goes on in the synced copies that `copy` makes, each paired with the path of its original.
    /// Nothing is written in between.
    pub(super) fn switch_to_copies(
        &self,
        copy: impl FnOnce() -> io::Result<Vec<(PathBuf, File)>>,
    ) -> io::Result<()> {
        let state = &mut *self.state.lock().unwrap();
        for (original, copy) in copy()? {
            if state.file.as_ref().is_some_and(|it| file::is_at(it, &original)) {
                state.file = Some(Arc::new(copy));
            } else if state.next_file.as_ref().is_some_and(|it| file::is_at(it, &original)) {
                state.next_file = Some(copy);
            }
        }
        Ok(())
    }

    /// Sets the file that `rotate_aof` goes on to. With none, it closes the log.
    pub fn prepare_rotation(&self, file: Option<File>) {
        let state = &mut self.state.lock().unwrap();
        (state.next_file, state.has_turned) = (file, None);
    }

    /// The old file is synced first, so that no crash leaves a gap between the two.
    pub fn rotate_aof(&self) {
        let state = &mut *self.state.lock().unwrap();
        self.write(state);
        let outcome = state.file.as_ref().map_or(Ok(()), |file| file.sync_data());
        self.note_sync(state, state.written, outcome);
        let next = state.next_file.take().map(Arc::new);
        if next.is_none() {
            state.written += std::mem::take(&mut state.pending).len() as u64;
            self.synced.fetch_max(state.written, SeqCst);
            (state.write_error, state.sync_error) = (None, None);
            self.note_errors(state);
        }
        let has_turned = state.pending.is_empty();
        if has_turned {
            (state.file, state.file_len, state.selected, state.stamped_second) = (next, 0, None, 0);
        }
        state.has_turned = Some(has_turned);
        self.has_rotated.notify_one();
    }

    /// Waits for `rotate_aof`, and says whether the log has left the old file.
    pub fn wait_for_rotation(&self) -> bool {
        let state = self.state.lock().unwrap();
        let state = self.has_rotated.wait_while(state, |state| state.has_turned.is_none()).unwrap();
        state.has_turned == Some(true)
    }

    /// Whether a sync has failed. Writes are refused from then until `trust_again`.
    pub fn needs_rewrite(&self) -> bool {
        self.state.lock().unwrap().sync_error.is_some()
    }

    /// A rewrite has replaced every file that a sync failed on.
    pub fn trust_again(&self) {
        let state = &mut self.state.lock().unwrap();
        state.sync_error = None;
        self.note_errors(state);
    }

    pub fn written(&self) -> u64 {
        self.state.lock().unwrap().written
    }

    pub fn synced(&self) -> u64 {
        self.synced.load(SeqCst)
    }

    #[inline]
    pub fn has_failed(&self) -> bool {
        self.has_failed.load(SeqCst)
    }

    pub fn error(&self) -> Option<String> {
        let state = self.state.lock().unwrap();
        state.write_error.clone().or(state.sync_error.clone())
    }

    pub fn sizes(&self) -> Sizes {
        let state = self.state.lock().unwrap();
        Sizes { written: state.written, in_file: state.file_len, pending: state.pending.len() }
    }
}
