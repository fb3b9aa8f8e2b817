//! Who writes and syncs the log, and when.
//!
//! A short write to an idle disk only copies into the page cache, which costs a core less than waking
//! a thread does. Every write that might wait for the disk is left to the writer thread, and so are
//! the syncs that replies wait for. The syncer thread does the other syncs, while writes go on.

use super::claim::Held;
use super::{Log, State, wake};
use crate::aof::Device;
use crate::aof::pieces::Pieces;
use minium_base::{file, latency_monitor, log};
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

const MAX_WRITE_ON_CORE: usize = 256 << 10;
/// After a write that took this long, cores make none for `SLOW_SPELL`.
pub const SLOW_WRITE: Duration = Duration::from_millis(5);
const SLOW_SPELL: Duration = Duration::from_millis(250);
/// Writes wait once the sync of each second has taken this long, which bounds what a power cut loses.
const MAX_SYNC_LAG: Duration = Duration::from_secs(2);
const RETRY_DELAY: Duration = Duration::from_millis(200);
/// With fewer writers than this, a sync never waits for more to join it.
const MIN_GROUP: usize = 8;
/// It waits for at most this many times as long as the last sync took.
const LINGER_FACTOR: u32 = 4;
const MAX_LINGER: Duration = Duration::from_millis(2);
/// Cores that have gathered requests until the end of a linger need this long to hand them in.
const LINGER_GRACE: Duration = Duration::from_micros(500);

/// How the writers whose replies wait for a sync stand.
pub enum GroupStage {
    None,
    /// More may join them for this long.
    Open(Duration),
    Syncing,
}

/// Proof that nobody else is writing.
type Writing<'a> = Held<'a>;

impl State {
    fn is_slow(&self) -> bool {
        self.sync_started.is_some()
            || self.after_rotation.is_some()
            || self.last_slow_write.is_some_and(|at| at.elapsed() < SLOW_SPELL)
            || self.in_flight.as_ref().is_some_and(|(_, at)| at.elapsed() > SLOW_WRITE)
    }

    /// Has what could not be written tried again first.
    fn put_back(&mut self, pieces: Arc<Pieces>) {
        let later = std::mem::replace(&mut self.pending, Arc::unwrap_or_clone(pieces));
        self.pending.append(later);
    }
}

impl Log {
    /// Whether what is appended now may have to wait for the disk.
    pub fn is_slow(&self) -> bool {
        self.state().is_slow()
    }

    pub fn group_stage(&self) -> GroupStage {
        let group = &self.state().group;
        match group.time_left() {
            Some(left) => GroupStage::Open(left),
            None if group.sync_wanted > self.synced() && !self.has_failed() => GroupStage::Syncing,
            None => GroupStage::None,
        }
    }

    /// For a core that has appended something. Writes it if that is sure to be quick, and says
    /// whether it tried. If not, the writer thread will.
    pub fn flush(&self) -> bool {
        let writing = self.writing.try_take();
        let state = self.state();
        let has_group = state.group.sync_wanted > self.synced();
        let is_short = state.pending.len() <= MAX_WRITE_ON_CORE;
        match writing {
            Some(writing) if !has_group && is_short && !self.has_failed() && !state.is_slow() => {
                self.write(&writing, state, &mut Device::default());
                if self.has_failed() {
                    wake(&self.writer);
                }
                true
            }
            other => {
                let lingers = has_group && state.group.time_left().is_some();
                drop((other, state));
                if !lingers {
                    wake(&self.writer);
                }
                false
            }
        }
    }

    /// The writer thread's work: waits for something to write, writes it, and syncs it if asked to.
    pub fn write_next(&self, device: &mut Device, may_linger: bool) {
        self.prepare(device);
        self.wait_for_work();
        self.wait_for_late_sync();
        let mut state = self.state();
        let (wanted, writers) = (state.group.sync_wanted, std::mem::take(&mut state.group.writers));
        drop(state);
        // glommio takes some 25 system calls and a kernel thread to write and sync. That is too dear
        // for every group, and this thread has nothing to do meanwhile.
        let device = if wanted > self.synced() { &mut Device::default() } else { device };
        let start = Instant::now();
        self.write_and_rotate(device);
        if wanted > self.synced() {
            latency_monitor::watch("aof-fsync-always", || self.sync(false, device));
            let group = &mut self.state().group;
            // Those who are now answered will soon write again.
            let expected = writers + group.writers;
            let deadline = Instant::now() + (LINGER_FACTOR * start.elapsed()).min(MAX_LINGER);
            group.lingering = (may_linger && expected >= MIN_GROUP).then_some((expected, deadline));
        }
    }

    /// A sync costs the same for any number of writers. So where there are many, the next one lingers
    /// until they have all come.
    fn wait_for_work(&self) {
        let mut state = self.state();
        while let Some(left) = state.group.time_left() {
            drop(state);
            thread::park_timeout(left + LINGER_GRACE);
            state = self.state();
        }
        let has_lingered = state.group.lingering.take().is_some();
        let has_work = state.group.sync_wanted > self.synced() || !state.pending.is_empty();
        let must_rotate = state.after_rotation.is_some();
        drop(state);
        match self.has_failed() {
            // Lingering may have used up a wake-up that was meant for something else.
            _ if must_rotate || has_lingered => {}
            true => thread::park_timeout(RETRY_DELAY),
            false if has_work => {}
            false => thread::park(),
        }
    }

    fn wait_for_late_sync(&self) {
        let mut state = self.state();
        if matches!(state.sync_started, Some((at, true)) if at.elapsed() > MAX_SYNC_LAG) {
            state.late_syncs += 1;
            drop(state);
            log::warning(format_args!("Writes wait for a sync of the append-only file"));
            drop(self.syncing.take());
        }
    }

    /// The syncer thread's work. It syncs if that `is_due` by the clock, or was requested.
    pub fn sync_in_background(&self, is_due: bool, device: &mut Device) {
        self.prepare(device);
        if is_due || self.state().background_sync_wanted > self.synced() {
            self.sync(is_due, device);
        }
    }

    fn prepare(&self, device: &mut Device) {
        let file = self.state().file.clone();
        device.follow(file.as_ref());
    }

    /// For a thread that will never return from its device. What it was doing is left to be done again.
    ///
    /// The kernel may yet carry out the lost write, which puts the same bytes in the same place.
    pub fn recover(&self) {
        let (writing, syncing) = (self.writing.inherit(), self.syncing.inherit());
        let mut state = self.state();
        if let Some((pieces, _)) = state.in_flight.take_if(|_| writing.is_some()) {
            state.put_back(pieces);
        }
        state.sync_started.take_if(|_| syncing.is_some());
    }

    /// Puts all that is appended on disk, on the calling thread.
    pub fn catch_up(&self) {
        let device = &mut Device::default();
        self.write_and_rotate(device);
        self.sync(false, device);
        // It lets out the replies that waited for this.
        wake(&self.writer);
    }

    fn write_and_rotate(&self, device: &mut Device) {
        let writing = self.writing.take();
        let state = self.state();
        let must_rotate = state.after_rotation.is_some();
        self.write(&writing, state, device);
        if must_rotate {
            // No crash may leave a gap between the two files.
            self.sync(false, device);
            self.rotate(&writing);
            self.write(&writing, self.state(), device);
        }
    }

    fn write(&self, _: &Writing<'_>, mut state: MutexGuard<'_, State>, device: &mut Device) {
        let Some(file) = state.file.clone().filter(|_| !state.pending.is_empty()) else { return };
        let (pieces, offset) = (Arc::new(std::mem::take(&mut state.pending)), state.file_len);
        let start = Instant::now();
        state.in_flight = Some((Arc::clone(&pieces), start));
        drop(state);
        let outcome = device.write(&file, &pieces, offset);
        if outcome.is_err() {
            // If part of an entry stays, the next try overwrites it, or loading cuts it off.
            _ = file.set_len(offset);
        }
        let took = start.elapsed();
        latency_monitor::note("aof-write", took);
        let mut state = self.state();
        state.in_flight = None;
        if took > SLOW_WRITE {
            state.last_slow_write = Some(start + took);
        }
        if outcome.is_ok() {
            state.file_len += pieces.len() as u64;
            let position = self.written.fetch_add(pieces.len() as u64, SeqCst);
            if position < state.kept_until {
                state.unsynced.push((position, pieces));
            }
        } else {
            state.put_back(pieces);
        }
        let had_failed = state.write_error.is_some();
        if had_failed || outcome.is_err() {
            state.write_error = outcome.as_ref().err().map(io::Error::to_string);
            self.note_errors(&state);
        }
        if state.background_sync_wanted > self.synced() {
            wake(&self.syncer);
        }
        drop(state);
        match (outcome, had_failed) {
            (Ok(()), true) => {
                log::warning(format_args!("The append-only file can be written again"))
            }
            (Err(error), false) => {
                log::warning(format_args!("Could not write to the append-only file: {error}"))
            }
            _ => {}
        }
    }

    fn sync(&self, is_timed: bool, device: &mut Device) {
        let _syncing = self.syncing.take();
        let mut state = self.state();
        let (file, through) = (state.file.clone(), self.written());
        if through <= self.synced() || state.sync_error.is_some() {
            return;
        }
        state.sync_started = Some((Instant::now(), is_timed));
        drop(state);
        let outcome = file.map_or(Ok(()), |file| device.sync(&file));
        let mut state = self.state();
        state.sync_started = None;
        match outcome {
            Ok(()) => {
                self.synced.fetch_max(through, SeqCst);
                let count = state.unsynced.partition_point(|(position, _)| *position < through);
                let _freed_unlocked = Vec::from_iter(state.unsynced.drain(..count));
                drop(state);
            }
            Err(error) => {
                state.sync_error = Some(error.to_string());
                self.note_errors(&state);
                drop(state);
                log::warning(format_args!("Could not sync the append-only file: {error}"));
            }
        }
    }

    /// If the old file could not be completed, the log goes on in it.
    fn rotate(&self, _: &Writing<'_>) {
        let _syncing = self.syncing.take();
        let mut state = self.state();
        let mut other = state.next_file.take().map(Arc::new);
        if other.is_none() {
            self.written.fetch_add(std::mem::take(&mut state.pending).len() as u64, SeqCst);
            self.synced.fetch_max(self.written(), SeqCst);
            state.unsynced.clear();
            (state.write_error, state.sync_error) = (None, None);
            self.note_errors(&state);
        }
        let has_turned = state.pending.is_empty();
        if has_turned {
            std::mem::swap(&mut state.file, &mut other);
            state.file_len = 0;
        }
        let later = state.after_rotation.take().expect("a rotation is due");
        state.pending.append(later);
        state.has_turned = Some(has_turned);
        drop(state);
        self.has_rotated.notify_one();
    }

    /// Goes on in the synced copies that `copy` makes, each paired with the path of its original.
    /// Nothing is written in between.
    pub(in crate::aof) fn switch_to_copies(
        &self,
        copy: impl FnOnce() -> io::Result<Vec<(PathBuf, File)>>,
    ) -> io::Result<()> {
        let _writing = self.writing.take();
        let (copies, state) = (copy()?, &mut *self.state());
        for (original, copy) in copies {
            if state.file.as_ref().is_some_and(|it| file::is_at(it, &original)) {
                state.file = Some(Arc::new(copy));
            } else if state.next_file.as_ref().is_some_and(|it| file::is_at(it, &original)) {
                state.next_file = Some(copy);
            }
        }
        // Its device still has the original open.
        wake(&self.writer);
        Ok(())
    }
}
