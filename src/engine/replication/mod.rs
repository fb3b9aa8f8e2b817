//! The state of replication, on both sides. It does no I/O: `crate::replication` does that.
//!
//! A primary's **stream** is its journal. A replica passes its primary's stream on byte for byte, so
//! an offset means the same on every server of one **history**.

pub mod history;
pub mod link;
mod pairs;
mod replica;

pub use history::{History, Position};
pub use link::{Link, Stage};
use minium_keyspace::waiters::ClientHandle;
use minium_storage::aof::Aof;
use minium_storage::backlog::Backlog;
pub use pairs::Reservation;
pub use replica::{Greeting, Phase, Replica};

use super::client_info::JournalPosition;
use super::mode::Mode;
use minium_base::config::Config;
use minium_base::{UnixMs, log};
use minium_keyspace::journal::Entry;
use minium_keyspace::waiters::Waiter;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};
use std::thread::Thread;

const PING: &[u8] = b"*1\r\n$4\r\nPING\r\n";
const GETACK: &[u8] = b"*3\r\n$8\r\nREPLCONF\r\n$6\r\nGETACK\r\n$1\r\n*\r\n";

/// Wakes a core.
pub type WakeWorker = Box<dyn Fn(ClientHandle) + Send>;

pub struct Replication {
    state: Mutex<State>,
    is_ordering: AtomicBool,
    /// `Mode::role_epoch`.
    epoch: AtomicU64,
    /// Where the last write ended. Pings and requests for an ACK may follow it.
    last_write: AtomicU64,
    /// The thread that starts syncs and links, and keeps their time.
    pub controller: OnceLock<Thread>,
}

pub struct State {
    /// The newest settings. Every decision about them is made under this one lock.
    pub config: Arc<Config>,
    /// Likewise the newest mode.
    pub mode: Arc<Mode>,
    wake_worker: WakeWorker,
    pub history: History,
    pub backlog: Backlog,
    /// Every change to the data is in the stream.
    pub is_streaming: bool,
    /// The stream's database, or `None` if the next write must name one.
    pub selected: Option<usize>,
    last_asked: u64,
    /// Where each write that `appendfsync always` has yet to sync begins, in the stream and in the log.
    unsynced: VecDeque<JournalPosition>,
    pub replicas: Vec<Replica>,
    pub reservations: Vec<Reservation>,
    /// The next offset to send to a process that is taking over. A restart of the stream clears it.
    pub successor: Option<u64>,
    /// The count by which writes are now allowed or refused.
    pub good_replicas: Option<usize>,
    pub waits: Vec<AckWait>,
    pub link: Link,
    /// On a replica, where its data stands. It moves when a batch runs, ahead of the backlog.
    pub applied: Option<Position>,
    /// Writes are paused, and all that came before are in the stream.
    pub is_settled: bool,
    pub failover: Option<Failover>,
    pub counts: Counts,
}

#[derive(Default)]
pub struct Counts {
    pub full_syncs: u64,
    pub partial_syncs: u64,
    pub refused_partial_syncs: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    /// The most that `Link::buffered` has been.
    pub buffered_peak: usize,
}

/// A WAIT or a WAITAOF.
pub struct AckWait {
    pub waiter: Weak<Waiter>,
    /// Of its connection's last write.
    pub position: JournalPosition,
    pub replicas: usize,
    pub is_for_disk: bool,
    pub needs_own_disk: bool,
}

#[derive(Clone)]
pub struct Failover {
    pub target: Option<(String, u16)>,
    pub deadline: Option<UnixMs>,
    pub is_forced: bool,
    /// This server has stepped down, and is asking the target to take over.
    pub is_in_progress: bool,
}

impl Replication {
    pub fn new(config: Arc<Config>, mode: Arc<Mode>, wake_worker: WakeWorker) -> Self {
        let state = State {
            config,
            mode,
            wake_worker,
            history: History::default(),
            backlog: Backlog::default(),
            is_streaming: false,
            selected: None,
            last_asked: 0,
            unsynced: VecDeque::new(),
            replicas: Vec::new(),
            reservations: Vec::new(),
            successor: None,
            waits: Vec::new(),
            good_replicas: None,
            link: Link::default(),
            applied: None,
            is_settled: false,
            failover: None,
            counts: Counts::default(),
        };
        let (is_ordering, epoch, last_write, controller) = Default::default();
        Self { state: Mutex::new(state), is_ordering, epoch, last_write, controller }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// The state, unless the server's role has changed since `epoch`.
    pub fn state_in(&self, epoch: u64) -> Option<MutexGuard<'_, State>> {
        Some(self.state()).filter(|state| state.mode.role_epoch == epoch)
    }

    /// It changes only while every shard is held, so all parts of a batch see the same.
    pub fn epoch(&self) -> u64 {
        self.epoch.load(SeqCst)
    }

    /// Whether every batch must pass through the sequencer.
    #[inline]
    pub fn is_ordering(&self) -> bool {
        self.is_ordering.load(SeqCst)
    }

    pub fn set_ordering(&self, is_ordering: bool) {
        self.is_ordering.store(is_ordering, SeqCst);
    }

    /// Adds the replicas' share of a batch's writes to the stream. With `hidden_from`, it is not sent
    /// until the log is synced past that position.
    pub fn append(&self, entry: &mut Entry, hidden_from: Option<u64>) {
        let state = &mut *self.state();
        let stream = state.backlog.end();
        state.unsynced.extend(hidden_from.map(|log| JournalPosition { stream, log }));
        entry.write_for_replicas(&mut state.selected, |bytes| state.backlog.append(bytes));
        self.last_write.store(state.backlog.end(), SeqCst);
        if state.sendable() > stream {
            state.notify_replicas();
        }
    }

    /// Has the writes sent that waited for the log to be `synced` so far.
    pub fn note_synced(&self, synced: u64) {
        let state = &mut *self.state();
        let count = state.unsynced.partition_point(|start| start.log < synced);
        if count > 0 {
            state.unsynced.drain(..count);
            state.notify_replicas();
        }
    }

    #[inline]
    pub fn last_write(&self) -> u64 {
        self.last_write.load(SeqCst)
    }

    pub fn configure(&self, config: Arc<Config>) {
        let mut state = self.state();
        state.config = config;
        state.notify_replicas();
        self.wake_controller();
    }

    pub(super) fn set_mode(&self, mode: Arc<Mode>) {
        let mut state = self.state();
        if self.epoch.swap(mode.role_epoch, SeqCst) != mode.role_epoch {
            std::mem::take(&mut state.link).cut();
        }
        state.is_settled &= mode.pause.is_for_handover();
        state.mode = mode;
        state.notify_replicas();
        self.wake_controller();
    }

    pub fn wake_controller(&self) {
        self.controller.get().inspect(|controller| controller.unpark());
    }
}

impl State {
    /// Starts the stream afresh at `offset`. No replica can go on from the old one.
    pub fn restart_stream(&mut self, offset: u64, is_streaming: bool) {
        self.drop_replicas("the stream has started again", |replica| {
            !matches!(replica.phase, Phase::Waiting | Phase::Pairing)
        });
        self.reservations.clear();
        self.successor = None;
        self.unsynced.clear();
        (self.backlog, self.is_streaming) = (Backlog::at(offset), is_streaming);
        (self.selected, self.last_asked) = (None, offset);
        self.notify_replicas();
    }

    /// The offset up to which replicas may be sent the stream. One that is to take over must have it all.
    pub fn sendable(&self) -> u64 {
        let is_held =
            |_: &_| self.config.appendfsync == "always" && !self.mode.pause.is_for_handover();
        self.unsynced.front().filter(is_held).map_or(u64::MAX, |start| start.stream)
    }

    /// For a replica's copy of its primary's stream.
    pub fn pass_on(&mut self, bytes: &[u8]) {
        self.backlog.append(bytes);
        self.notify_replicas();
    }

    /// Whether the server may add anything of its own. While writes are paused for a handover,
    /// the offset must stand still for a replica to reach it.
    fn may_append_own(&self) -> bool {
        let is_primary = !self.mode.is_replica() && self.applied.is_none();
        is_primary && self.is_streaming && !self.mode.pause.is_for_handover()
    }

    pub fn ping(&mut self) {
        if self.may_append_own() && !self.replicas.is_empty() {
            self.backlog.append(PING);
            self.notify_replicas();
        }
    }

    pub fn ask_for_acks(&mut self) {
        if self.may_append_own() && self.last_asked < self.backlog.end() {
            self.backlog.append(GETACK);
            self.last_asked = self.backlog.end();
            self.notify_replicas();
        }
    }

    /// After anything was added for the replicas: drops those that are owed too much, lets go of what
    /// nobody needs, and has the cores send the rest.
    pub fn notify_replicas(&mut self) {
        for index in 0..self.replicas.len() {
            if self.replicas[index].is_over_hard_limit(&self.backlog, &self.config) {
                self.drop_replica(index, "it was over client-output-buffer-limit");
            }
            (self.wake_worker)(self.replicas[index].owner);
        }
        self.trim();
    }

    pub fn trim(&mut self) {
        let kept = self.backlog.end().saturating_sub(self.config.repl_backlog_size as u64);
        let kept = self.reservations.iter().map(|it| it.offset).fold(kept, u64::min);
        let kept = self.successor.map_or(kept, |next| next.min(kept));
        self.backlog.trim(self.replicas.iter().filter_map(|it| it.next).fold(kept, u64::min));
    }

    /// The backlog's own memory, and what slow replicas hold beyond that.
    pub fn memory(&self) -> (usize, usize) {
        let queued = self.replicas.iter().map(Replica::queued).max().unwrap_or(0);
        let backlog = self.backlog.memory().min(self.config.repl_backlog_size);
        (backlog, queued + self.backlog.memory() - backlog)
    }

    pub fn replica(&mut self, id: u64) -> Option<&mut Replica> {
        self.replicas.iter_mut().find(|replica| replica.owner.id == id)
    }

    /// Has its core close it.
    pub fn drop_replica(&mut self, index: usize, cause: &str) {
        let replica = &mut self.replicas[index];
        if replica.phase != Phase::Dropped {
            log::warning(format_args!("Dropping the replica {}, as {cause}", replica.greeting));
            replica.reset(Phase::Dropped);
            (self.wake_worker)(replica.owner);
        }
    }

    pub fn drop_replicas(&mut self, cause: &str, which: impl Fn(&Replica) -> bool) {
        for index in 0..self.replicas.len() {
            if which(&self.replicas[index]) {
                self.drop_replica(index, cause);
            }
        }
    }

    /// How many replicas have the stream up to `offset`.
    pub fn count_acks(&self, offset: u64, is_for_disk: bool) -> usize {
        let has_it = |replica: &&Replica| match is_for_disk {
            true => replica.synced >= offset.max(1),
            false => replica.is_in_step && replica.acked >= offset,
        };
        self.replicas.iter().filter(|replica| replica.is_online()).filter(has_it).count()
    }

    /// The waiters that have all that they asked for, or that have lost the log which they waited for.
    pub fn satisfied_waiters(&mut self, aof: &Aof) -> Vec<Arc<Waiter>> {
        self.waits.retain(|wait| wait.waiter.strong_count() > 0);
        let is_met = |wait: &&AckWait| {
            let is_local_met = !wait.needs_own_disk || aof.has_on_disk(wait.position.log);
            is_local_met && self.count_acks(wait.position.stream, wait.is_for_disk) >= wait.replicas
                || wait.needs_own_disk && !self.config.appendonly
        };
        self.waits.iter().filter(is_met).filter_map(|wait| wait.waiter.upgrade()).collect()
    }

    /// `None` unless `min-replicas-to-write` is in use.
    pub fn count_good_replicas(&self, now: UnixMs) -> Option<usize> {
        let most_lag = self.config.min_replicas_max_lag as i64;
        let is_good = |it: &&Replica| it.is_online() && (now - it.last_heard) / 1000 <= most_lag;
        let is_in_use = self.config.min_replicas_to_write > 0 && most_lag > 0;
        is_in_use.then(|| self.replicas.iter().filter(is_good).count())
    }

    /// Where the data stands in its history, if that is known. Every shard must be held.
    pub fn position(&self) -> Option<Position> {
        let own = Position { offset: self.backlog.end(), db: self.selected.unwrap_or(0) };
        self.applied.or(Some(own).filter(|_| self.is_settled && self.is_streaming))
    }
}
