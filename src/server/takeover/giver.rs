//! The old process's side. It goes on serving unless the new one has taken everything.

use super::scripts;
use super::terms::{End, Offer, Replicas, Start};
use super::wire::{self, Kind, MAX_PAYLOAD, Wire};
use crate::cluster::succession;
use crate::engine::membership::BusState;
use crate::engine::replication::link::Stage;
use crate::engine::replication::{History, Position};
use crate::engine::stats::Counter;
use crate::engine::unsaved::{self, Unsaved};
use crate::engine::{BackgroundHost, Host, modules, pause};
use crate::persistence::saving;
use crate::replication::end_stream_if_unused;
use crate::worker::shared::Shared;
use minium_base::memory::{Account, Usage};
use minium_base::{log, process};
use minium_keyspace::journal::Targets;
use minium_storage::{Destination, Pipe};
use socket2::Socket;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixListener;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Weak, mpsc};
use std::thread;
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_micros(500);
/// The snapshot waits while this much of it is unsent.
const MAX_QUEUED: usize = 4 << 20;
/// The writes that wait to be sent may take as much as the data, or else this.
const MIN_LAG_LIMIT: usize = 256 << 20;
/// Clients are paused once a round of catching up is this short, in time or in bytes.
const SHORT_ROUND: (Duration, u64) = (Duration::from_millis(20), 64 << 10);
const TIME_TO_DISCONNECT: Duration = Duration::from_secs(1);

fn failure<T>(cause: &str) -> io::Result<T> {
    Err(io::Error::other(cause))
}

pub struct Giver {
    shared: Arc<Shared>,
    listener: UnixListener,
    /// The metrics' and the bus's.
    other_listeners: Vec<Socket>,
    is_replaced: Arc<AtomicBool>,
}

impl Giver {
    /// Sets `is_replaced` and stops the server, if another process takes over.
    pub fn start(
        shared: &Arc<Shared>,
        listener: UnixListener,
        other_listeners: Vec<Socket>,
        is_replaced: &Arc<AtomicBool>,
    ) -> io::Result<()> {
        let (shared, is_replaced) = (Arc::clone(shared), Arc::clone(is_replaced));
        let giver = Self { shared, listener, other_listeners, is_replaced };
        thread::Builder::new().name("takeover".into()).spawn(move || giver.run()).map(drop)
    }

    fn run(&self) {
        let _account = Account::Snapshot.enter();
        loop {
            let Ok((socket, _)) = self.listener.accept() else {
                // Descriptors have run out.
                thread::sleep(Duration::from_millis(100));
                continue;
            };
            match Wire::new(socket).and_then(|wire| self.give(wire)) {
                Ok(successor) => return self.retire(successor),
                Err(error) => log::warning(format_args!("A take-over is called off, as {error}")),
            }
        }
    }

    /// Returns the new process's id.
    fn give(&self, mut wire: Wire) -> io::Result<libc::pid_t> {
        let mut attempt = Attempt::new(&self.shared);
        let outcome = self.offer(&mut wire, &mut attempt).and_then(|()| attempt.run(&mut wire));
        if let Err(error) = &outcome {
            attempt.undo();
            wire.refuse(error);
        }
        outcome.map(|()| wire.peer_pid)
    }

    fn offer(&self, wire: &mut Wire, attempt: &mut Attempt) -> io::Result<()> {
        if wire.expect(Kind::Hello, &|waited| attempt.is_patient(waited))? != wire::VERSION {
            return Err(wire::malformed());
        }
        let (config, mode) = (self.shared.config(), self.shared.server_state.mode());
        if config.is_sentinel() {
            return failure("a sentinel cannot be taken over");
        } else if self.shared.server_state.persistence.is_loading() {
            return failure("the data is still loading");
        }
        let (primary, retired_primary) = (mode.primary.clone(), mode.retired_primary.clone());
        let (appendonly, databases) = (config.appendonly, config.databases);
        attempt.unsaved = attempt.host.hold_every_shard(|host, _| unsaved::changes(host));
        let (cluster, unsaved) = (succession::state(&*self.shared)?, attempt.unsaved.clone());
        let bytes =
            Usage::measure().of(&[Account::Data, Account::Journal, Account::Scripts]) as u64;
        let offer =
            Offer { primary, retired_primary, appendonly, databases, bytes, cluster, unsaved };
        let lock =
            self.shared.server_state.cluster.as_ref().map(|it| it.share_lock()).transpose()?;
        let for_clients = self.shared.front_end.listeners.share()?;
        let others = for_clients.iter().chain(&self.other_listeners).map(Socket::as_fd);
        let first = [self.listener.as_fd()].into_iter().chain(lock.iter().map(File::as_fd));
        attempt.send(wire, (Kind::Offer, &offer.encode()), &Vec::from_iter(first.chain(others)))?;
        wire.expect(Kind::Ready, &|waited| attempt.is_patient(waited))?;
        log::notice(format_args!("Process {} is taking over", wire.peer_pid));
        Ok(())
    }

    fn retire(&self, successor: libc::pid_t) {
        self.is_replaced.store(true, SeqCst);
        // An exit closes the sockets only after it has freed all the memory.
        succession::set_bus_state(&*self.shared, BusState::Replaced);
        let server_state = &self.shared.server_state;
        let clients = Vec::from_iter(server_state.clients.lock().unwrap().values().cloned());
        clients.iter().for_each(|client| self.shared.disconnect(client.owner));
        log::notice(format_args!("Process {successor} has taken over"));
        if let Err(error) = process::notify_supervisor(&format!("MAINPID={successor}")) {
            log::warning(format_args!("Could not notify systemd: {error}"));
        }
        let start = Instant::now();
        while server_state.connections() > 0 && start.elapsed() < TIME_TO_DISCONNECT {
            thread::sleep(POLL);
        }
        self.shared.shut_down();
    }
}

/// Takes the snapshot from the storage thread, which must not wait for the other process.
struct Pieces {
    sender: mpsc::Sender<Vec<u8>>,
    /// It goes when the take-over is called off.
    queued: Weak<AtomicUsize>,
}

impl Pipe for Pieces {
    fn send(&self, bytes: &[u8], may_wait: &dyn Fn() -> bool) -> io::Result<()> {
        while self.queued.upgrade().is_some_and(|it| it.load(SeqCst) > MAX_QUEUED) && may_wait() {
            thread::sleep(POLL);
        }
        self.queued.upgrade().inspect(|queued| _ = queued.fetch_add(bytes.len(), SeqCst));
        self.sender.send(bytes.to_vec()).or_else(|_| failure("the take-over is called off"))
    }
}

struct Attempt {
    shared: Arc<Shared>,
    host: Arc<dyn BackgroundHost>,
    epoch: u64,
    appendonly: bool,
    /// As they were offered.
    unsaved: Vec<Unsaved>,
    lag_limit: u64,
    /// The backlog is being kept for it.
    has_begun: bool,
    /// The stream began for its sake alone.
    owns_stream: bool,
    paused_at: Option<Instant>,
}

impl Attempt {
    fn new(shared: &Arc<Shared>) -> Self {
        Self {
            shared: Arc::clone(shared),
            host: Arc::<Shared>::clone(shared),
            epoch: shared.server_state.replication.epoch(),
            appendonly: shared.config().appendonly,
            unsaved: Vec::new(),
            lag_limit: Usage::measure()[Account::Data].max(MIN_LAG_LIMIT) as u64,
            has_begun: false,
            owns_stream: false,
            paused_at: None,
        }
    }

    /// Fails if it can no longer succeed, or has waited too long.
    fn is_patient(&self, waited: Duration) -> io::Result<()> {
        let is_stopping = self.shared.is_stopping()
            || self.shared.server_state.pending_stop.lock().unwrap().is_some();
        let state = self.shared.server_state.replication.state();
        let (config, lag) = (&state.config, state.successor.map(|next| state.backlog.end() - next));
        let longest_pause = Duration::from_millis(config.takeover_timeout);
        let paused_for = self.paused_at.map_or(Duration::ZERO, |start| start.elapsed());
        let half_node_timeout = Duration::from_millis(config.cluster_node_timeout as u64 / 2);
        match lag {
            _ if is_stopping => failure("the old server is stopping"),
            _ if state.mode.role_epoch != self.epoch || state.failover.is_some() => {
                failure("the old server's role is changing")
            }
            _ if config.appendonly != self.appendonly => failure("appendonly has changed"),
            _ if state.mode.is_replica() && !config.replica_read_only => {
                failure("a writable replica's own writes would be lost")
            }
            _ if paused_for > longest_pause => {
                failure("clients have been paused for takeover-timeout")
            }
            _ if config.cluster_enabled && paused_for > half_node_timeout => {
                failure("the bus has been paused for half of cluster-node-timeout")
            }
            _ if waited.as_secs() >= config.repl_timeout as u64 => {
                failure("it has made no progress in repl-timeout")
            }
            None if self.has_begun => failure("the replication stream has started again"),
            Some(lag) if lag > self.lag_limit => failure("writes come faster than they are taken"),
            _ => Ok(()),
        }
    }

    fn wait_until(&self, mut condition: impl FnMut() -> bool) -> io::Result<()> {
        let start = Instant::now();
        while !condition() {
            self.is_patient(start.elapsed())?;
            thread::sleep(POLL);
        }
        Ok(())
    }

    fn send(&self, wire: &Wire, frame: (Kind, &[u8]), fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        wire.send(frame, fds, &|waited| self.is_patient(waited))
    }

    fn run(&mut self, wire: &mut Wire) -> io::Result<()> {
        let shared = Arc::clone(&self.shared);
        let (persistence, replication) =
            (&shared.server_state.persistence, &shared.server_state.replication);
        persistence.aof.state().is_reserved = true;
        self.wait_until(|| persistence.aof.state().rewrite_started_at.is_none())?;
        // The stream would pile up for as long as a save takes.
        self.wait_until(|| persistence.may_begin())?;
        let mut state = replication.state();
        (state.successor, self.has_begun) = (Some(state.backlog.start()), true);
        self.owns_stream = !state.is_streaming && !state.mode.is_replica();
        replication.set_ordering(true);
        drop(state);
        self.host.worker_barrier();

        let start = self.send_snapshot(wire)?;
        self.send(wire, (Kind::Start, &start.encode()), &[])?;
        let mut scripts = scripts::Sent::default();
        scripts.update(&*shared, |frame| self.send(wire, (Kind::Script, frame), &[]))?;
        self.send_stream(wire, Kind::Past, start.snapshot.offset)?;
        self.catch_up(wire)?;
        let (end, lock) = self.pause()?;
        scripts.update(&*shared, |frame| self.send(wire, (Kind::Script, frame), &[]))?;
        self.send_stream(wire, Kind::Stream, end.offset)?;
        self.send(wire, (Kind::End, &end.encode()), &Vec::from_iter(lock.iter().map(File::as_fd)))?;
        let taken = wire.expect(Kind::Taken, &|waited| self.is_patient(waited)).or_else(|error| {
            wire.stop_receiving();
            wire.expect(Kind::Taken, &|_| Ok(())).map_err(|_| error)
        });
        taken.map(drop)
    }

    fn send_snapshot(&self, wire: &Wire) -> io::Result<Start> {
        let (queued, (sender, pieces)) = (Arc::new(AtomicUsize::new(0)), mpsc::channel());
        let pipe = Arc::new(Pieces { sender, queued: Arc::downgrade(&queued) });
        let (start, outcome) = loop {
            self.wait_until(|| self.shared.server_state.persistence.may_begin())?;
            if let Some(begun) = self.begin_snapshot(Arc::clone(&pipe))? {
                break begun;
            }
        };
        let mut outcome_so_far = None;
        loop {
            match pieces.recv_timeout(POLL) {
                Ok(piece) => {
                    let mut frames = piece.chunks(MAX_PAYLOAD);
                    frames.try_for_each(|frame| self.send(wire, (Kind::Snapshot, frame), &[]))?;
                    queued.fetch_sub(piece.len(), SeqCst);
                }
                // The last piece came before the outcome.
                Err(_) => match std::mem::replace(&mut outcome_so_far, outcome.try_recv().ok()) {
                    Some(outcome) => return io::Result::map(outcome, |()| start),
                    None => self.is_patient(Duration::ZERO)?,
                },
            }
        }
    }

    /// `None` if another snapshot got in first.
    fn begin_snapshot(
        &self,
        pipe: Arc<Pieces>,
    ) -> io::Result<Option<(Start, mpsc::Receiver<io::Result<()>>)>> {
        let (report, begun) = mpsc::channel();
        self.host.hold_in_turn(move |host, db| {
            let may_begin = host.server_state().persistence.may_begin();
            let mut state = host.server_state().replication.state();
            if state.mode.is_replica() != state.applied.is_some() {
                _ = report.send(failure("the replica has yet to sync with its primary"));
                return None;
            } else if !may_begin {
                return None;
            }
            if !state.is_streaming {
                (state.history, state.is_streaming) = (History::default(), true);
                db.set_journaled(Targets::REPLICAS, true);
            }
            let selected = state.applied.map_or(0, |applied| applied.db);
            drop(state);
            // Replicas and the log have the expired keys too, and must be told to delete them.
            let outcome = saving::begin_for_replicas(host, db, Destination::Pipe(pipe), true);
            Some(move |host: &dyn Host| {
                let state = &mut host.server_state().replication.state();
                state.selected = None;
                let snapshot = Position { offset: state.backlog.end(), db: selected };
                let first_offset = state.successor.unwrap_or(snapshot.offset);
                _ = report.send(Ok((Start { first_offset, snapshot }, outcome)));
            })
        });
        begun.try_recv().ok().transpose()
    }

    /// Sends the stream up to `end`, and returns how much that was.
    fn send_stream(&self, wire: &Wire, kind: Kind, end: u64) -> io::Result<u64> {
        let (count, offset) = self.shared.server_state.replication.state().resumable();
        self.send(wire, (Kind::Replicas, &Replicas { count, offset }.encode()), &[])?;
        let (mut piece, mut sent) = (Vec::new(), 0);
        loop {
            let mut state = self.shared.server_state.replication.state();
            let Some(next) = state.successor else {
                return failure("the replication stream has started again");
            };
            let bytes = state.backlog.from(next);
            piece.clear();
            piece.extend_from_slice(&bytes[..bytes.len().min(end.saturating_sub(next) as usize)]);
            state.successor = Some(next + piece.len() as u64);
            drop(state);
            if piece.is_empty() {
                return Ok(sent);
            }
            self.send(wire, (kind, &piece), &[])?;
            sent += piece.len() as u64;
        }
    }

    fn catch_up(&self, wire: &mut Wire) -> io::Result<()> {
        let (server_state, mut shortest) = (&self.shared.server_state, (u64::MAX, Instant::now()));
        loop {
            let start = Instant::now();
            // The less there is to sync during the pause, the shorter it is.
            server_state.persistence.aof.log.catch_up();
            let end = server_state.replication.state().backlog.end();
            let sent = self.send_stream(wire, Kind::Stream, end)?;
            self.send(wire, (Kind::Mark, &[]), &[])?;
            wire.expect(Kind::Mark, &|waited| self.is_patient(waited))?;
            let left = server_state.replication.state().backlog.end().saturating_sub(end);
            if start.elapsed() < SHORT_ROUND.0 || left < SHORT_ROUND.1 {
                return Ok(());
            }
            if sent < shortest.0 {
                shortest = (sent, Instant::now());
            }
            self.is_patient(shortest.1.elapsed())?;
        }
    }

    /// Returns once nothing can change the data, the stream or the append-only file.
    fn pause(&mut self) -> io::Result<(End, Option<File>)> {
        let server_state = &self.shared.server_state;
        self.paused_at = Some(Instant::now());
        self.host
            .hold_every_shard(|host, db| pause::change(host, db, |it| it.is_for_takeover = true));
        // That far it may wait for a busy script, and whoever is to kill that must be able to connect.
        self.host.worker_barrier();
        self.shared.front_end.listeners.set_paused(true);
        self.wait_until(|| {
            let link = &mut server_state.replication.state().link;
            link.cut();
            !matches!(link.stage, Stage::Greeting | Stage::Syncing | Stage::Up)
        })?;
        succession::suspend(&*self.host, |condition| self.wait_until(condition))?;
        self.host.drain_writes();
        if self.host.hold_every_shard(|host, _| unsaved::changes(host)) != self.unsaved {
            return failure("settings, users or modules have changed since it began");
        }
        let cluster = succession::state(&*self.shared)?;
        let persistence = &server_state.persistence;
        persistence.aof.log.catch_up();
        let lock = self.appendonly.then(|| self.share_lock()).transpose()?;
        let (saved_changes, last_save) = {
            let state = persistence.state();
            (state.saved_changes, state.last_save)
        };
        let state = server_state.replication.state();
        let end = End {
            offset: state.backlog.end(),
            history: History { id: state.history.id.clone(), former: state.history.former.clone() },
            keeps_stream: !self.owns_stream || !state.replicas.is_empty(),
            unsaved_changes: server_state.total(Counter::Changes).saturating_sub(saved_changes),
            last_save,
            link_down_since: state.link.down_since,
            writes_paused_until: state.mode.pause.writes_until,
            all_paused_until: state.mode.pause.all_until,
            cluster,
        };
        Ok((end, lock))
    }

    fn share_lock(&self) -> io::Result<File> {
        let aof = &self.shared.server_state.persistence.aof;
        let is_sound = !aof.log.has_failed() && !aof.log.needs_rewrite();
        let is_whole = aof.state().is_whole() && is_sound;
        let lock = aof.files().live.as_ref().and_then(|live| live.lock.clone());
        lock.filter(|_| is_whole)
            .map_or_else(|| failure("the append-only file is incomplete"), |lock| lock.share())
    }

    fn undo(&self) {
        let server_state = &self.shared.server_state;
        if self.paused_at.is_some() {
            self.shared.front_end.listeners.set_paused(false);
            self.host.hold_every_shard(|host, db| {
                pause::change(host, db, |it| it.is_for_takeover = false)
            });
            succession::set_bus_state(&*self.shared, BusState::Running);
            modules::resume_jobs();
        }
        server_state.persistence.aof.state().is_reserved = false;
        server_state.replication.state().successor = None;
        server_state.replication.state().trim();
        if self.owns_stream {
            end_stream_if_unused(&self.host);
        }
        server_state.replication.wake_controller();
    }
}
