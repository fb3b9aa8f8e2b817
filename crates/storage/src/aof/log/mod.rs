//! The file that writes are appended to, and how much of it is safely on disk.
//!
//! Positions count every byte that was ever appended, across files. Appending only queues an entry's
//! buffers, and no lock that it needs is held across a system call. `io` does the rest.

mod claim;
mod io;

pub use io::{GroupStage, SLOW_WRITE};

use super::pieces::Pieces;
use claim::Claim;
use minium_base::UnixMs;
use minium_keyspace::journal::{Entry, Targets};
use std::fs::File;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock};
use std::thread::Thread;
use std::time::{Duration, Instant};

pub struct Sizes {
    /// To every file, since the server started.
    pub written: u64,
    pub in_file: u64,
}

/// Its locks are taken in the order of their fields.
#[derive(Default)]
pub struct Log {
    /// Held by whoever is writing. Cores only try it.
    writing: Claim,
    /// Only one of two overlapping syncs would hear of a failure.
    syncing: Claim,
    state: Mutex<State>,
    has_rotated: Condvar,
    appended: AtomicU64,
    written: AtomicU64,
    synced: AtomicU64,
    has_failed: AtomicBool,
    /// The thread that calls `write_next`.
    pub writer: OnceLock<Thread>,
    /// The thread that calls `sync_in_background`.
    pub syncer: OnceLock<Thread>,
}

#[derive(Default)]
struct State {
    file: Option<Arc<File>>,
    file_len: u64,
    /// Writes that began before `kept_until`, each with its position, in case their sync fails.
    unsynced: Vec<(u64, Arc<Pieces>)>,
    kept_until: u64,
    pending: Pieces,
    /// What follows a rotation that has yet to be carried out.
    after_rotation: Option<Pieces>,
    selected: Option<usize>,
    stamped_second: i64,
    /// What the next rotation opens, and how the last one went.
    next_file: Option<File>,
    has_turned: Option<bool>,
    group: Group,
    /// How far the syncer is asked to go, for clients that wait by themselves.
    background_sync_wanted: u64,
    /// The write that is under way, and when it began.
    in_flight: Option<(Arc<Pieces>, Instant)>,
    last_slow_write: Option<Instant>,
    /// Also says whether it is the sync of each second.
    sync_started: Option<(Instant, bool)>,
    late_syncs: u64,
    write_error: Option<String>,
    /// After a failed sync, the kernel may have dropped data, and only a rewrite can be trusted.
    sync_error: Option<String>,
}

/// The writers whose replies wait for the next sync.
#[derive(Default)]
struct Group {
    sync_wanted: u64,
    writers: usize,
    /// How many the next sync lingers for, and until when.
    lingering: Option<(usize, Instant)>,
}

impl Group {
    /// How much longer it may wait for more writers, if it is to.
    fn time_left(&self) -> Option<Duration> {
        let (_, deadline) = self.lingering.filter(|&(expected, _)| self.writers < expected)?;
        deadline.checked_duration_since(Instant::now())
    }
}

fn wake(thread: &OnceLock<Thread>) {
    thread.get().inspect(|thread| thread.unpark());
}

impl Log {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Goes on with a file that has `len` bytes.
    pub fn open(&self, file: File, len: u64) {
        let state = &mut self.state();
        (state.file, state.file_len) = (Some(Arc::new(file)), len);
        wake(&self.writer);
    }

    /// Queues the file's share of an entry, and says whether that gave `flush` anything to do.
    /// If it `is_kept`, `copy_unsynced` can give it back until it is synced.
    pub fn append(&self, mut entry: Entry, stamp: Option<UnixMs>, is_kept: bool) -> bool {
        let after_rotation = entry.split_at_rotation();
        if after_rotation.is_none() && !entry.has_any_for(Targets::FILE) {
            return false;
        }
        let state = &mut *self.state();
        self.queue(state, entry, stamp);
        if let Some(entry) = after_rotation {
            state.after_rotation = Some(Pieces::default());
            (state.selected, state.stamped_second) = (None, 0);
            self.queue(state, entry, stamp);
        }
        if is_kept {
            state.kept_until = self.appended();
        }
        true
    }

    fn queue(&self, state: &mut State, entry: Entry, stamp: Option<UnixMs>) {
        let out = state.after_rotation.as_mut().unwrap_or(&mut state.pending);
        let before = out.len();
        let second = stamp.filter(|_| entry.has_any_for(Targets::FILE)).map(|now| now / 1000);
        if let Some(second) = second.filter(|&it| it > state.stamped_second) {
            out.push(format!("#TS:{second}\r\n").into_bytes().into());
            state.stamped_second = second;
        }
        entry.write_for_file(&mut state.selected, |bytes| out.push(bytes));
        self.appended.fetch_add((out.len() - before) as u64, SeqCst);
    }

    /// Has the next `flush` see to a sync of all that is appended, for which `writers` more wait.
    pub fn join_group(&self, writers: usize) {
        let group = &mut self.state().group;
        (group.sync_wanted, group.writers) = (self.appended(), group.writers + writers);
    }

    /// What is not yet synced of the bytes in `range`, unless that has left memory.
    pub fn copy_unsynced(&self, range: Range<u64>) -> Option<Vec<u8>> {
        let state = self.state();
        let (mut next, mut copy) = (range.start.max(self.synced()), Vec::new());
        let in_flight = state.in_flight.iter().map(|(pieces, _)| &**pieces);
        let unwritten = in_flight.chain([&state.pending]).chain(&state.after_rotation);
        let unwritten = unwritten.scan(self.written(), |end, pieces| {
            Some((std::mem::replace(end, *end + pieces.len() as u64), pieces))
        });
        let written = state.unsynced.iter().map(|(start, pieces)| (*start, &**pieces));
        for (mut start, pieces) in written.chain(unwritten) {
            for slice in pieces.slices() {
                let end = range.end.min(start + slice.len() as u64);
                if (start..end).contains(&next) {
                    copy.extend_from_slice(&slice[(next - start) as usize..(end - start) as usize]);
                    next = end;
                }
                start += slice.len() as u64;
            }
        }
        (next >= range.end).then_some(copy)
    }

    /// Has the log synced up to `position` soon, while writes go on.
    pub fn request_background_sync(&self, position: u64) {
        let wanted = &mut self.state().background_sync_wanted;
        *wanted = position.max(*wanted);
        wake(&self.syncer);
    }

    /// Sets the file that the next rotation goes on to. With none, it closes the log.
    pub fn prepare_rotation(&self, file: Option<File>) {
        let state = &mut self.state();
        (state.next_file, state.has_turned) = (file, None);
    }

    /// Waits for the rotation, and says whether the log has left the old file.
    pub fn wait_for_rotation(&self) -> bool {
        let is_waiting = |state: &mut State| state.has_turned.is_none();
        self.has_rotated.wait_while(self.state(), is_waiting).unwrap().has_turned == Some(true)
    }

    /// Whether a sync has failed. Writes are refused from then until `trust_again`.
    pub fn needs_rewrite(&self) -> bool {
        self.state().sync_error.is_some()
    }

    /// A rewrite has replaced every file that a sync failed on.
    pub fn trust_again(&self) {
        let state = &mut self.state();
        state.sync_error = None;
        self.note_errors(state);
    }

    fn note_errors(&self, state: &State) {
        self.has_failed.store(state.write_error.is_some() || state.sync_error.is_some(), SeqCst);
    }

    #[inline]
    pub fn appended(&self) -> u64 {
        self.appended.load(SeqCst)
    }

    #[inline]
    pub fn written(&self) -> u64 {
        self.written.load(SeqCst)
    }

    #[inline]
    pub fn synced(&self) -> u64 {
        self.synced.load(SeqCst)
    }

    /// How many bytes are only in memory.
    pub fn unwritten(&self) -> usize {
        let written = self.written();
        (self.appended() - written) as usize
    }

    #[inline]
    pub fn has_failed(&self) -> bool {
        self.has_failed.load(SeqCst)
    }

    pub fn error(&self) -> Option<String> {
        let state = self.state();
        state.write_error.clone().or(state.sync_error.clone())
    }

    /// How many syncs took so long that writes waited for them.
    pub fn late_syncs(&self) -> u64 {
        self.state().late_syncs
    }

    pub fn sizes(&self) -> Sizes {
        let state = self.state();
        Sizes { written: self.written(), in_file: state.file_len }
    }
}
