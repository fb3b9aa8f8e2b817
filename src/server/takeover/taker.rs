//! The new process's side. Until it has sent `Taken`, it accepts no client and writes no data.

use super::room::{Expendable, Room};
use super::scripts;
use super::settings::Carried;
use super::terms::{End, Offer, Replicas, Start};
use super::wire::{self, Kind, Wire};
use crate::acl::Login;
use crate::cluster::succession;
use crate::engine::replication::Position;
use crate::engine::stats::Counter;
use crate::engine::{BackgroundHost, ClientInfo, Origin, modules, pause};
use crate::persistence::plan::Planner;
use crate::persistence::rewrite::Rewriter;
use crate::persistence::{loading, saving};
use crate::replication::chunk::{Chunk, Source};
use crate::replication::end_stream_if_unused;
use minium_base::config::Config;
use minium_base::log;
use minium_base::memory::Account;
use minium_keyspace::Shard;
use minium_keyspace::journal::Targets;
use minium_modules::Loading;
use minium_net::listener::Inherited;
use rustix::event::{PollFd, PollFlags, poll};
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Cursor, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

const MAX_CHUNKS_IN_FLIGHT: usize = 3;

fn could_not(error: impl std::fmt::Display) -> String {
    format!("Could not take over: {error}")
}

/// The running server.
pub struct Predecessor {
    wire: Wire,
    room: Room,
    carried: Option<Carried>,
    pub retired_primary: Option<String>,
    /// In a cluster, what the node knows, and the lock of its file.
    pub node: Option<(String, File)>,
    /// Is readable once this process is told to stop.
    pub stop_signals: Option<OwnedFd>,
}

impl Predecessor {
    /// Gives `config` the server's role and unsaved settings, and returns its listeners with it.
    pub fn connect(config: &mut Config) -> Result<(Self, UnixListener, Inherited), String> {
        let path = config.takeover_socket.clone();
        let wire = UnixStream::connect(&path).and_then(Wire::new);
        let mut wire = wire.map_err(|error| could_not(format!("{path}: {error}")))?;
        wire.longest_payload = usize::MAX;
        let (offer, carried, room) =
            greet(&mut wire, config).inspect_err(|it| wire.refuse(it)).map_err(could_not)?;
        let primary = offer.primary.into_iter();
        config.replicaof = primary.flat_map(|(host, port)| [host, port.to_string()]).collect();
        let mut sockets = std::mem::take(&mut wire.descriptors).into_iter();
        let mut next = || sockets.next().ok_or_else(|| could_not(wire::malformed()));
        let listener = next()?.into();
        let node =
            offer.cluster.map(|state| next().map(|lock| (state, lock.into()))).transpose()?;
        let (carried, retired_primary) = (Some(carried), offer.retired_primary);
        let predecessor = Self { wire, room, carried, retired_primary, node, stop_signals: None };
        Ok((predecessor, listener, Inherited(sockets.map(Into::into).collect())))
    }

    /// In place of loading from disk. If it succeeds, the old process serves no more.
    pub fn take_over(mut self, host: &Arc<dyn BackgroundHost>) -> Result<Rewriter<'_>, String> {
        let (server_state, started) = (host.server_state(), Instant::now());
        let end =
            self.receive(host).inspect_err(|error| self.wire.refuse(error)).map_err(could_not)?;
        let End { history, keeps_stream, unsaved_changes, last_save, .. } = end;
        server_state.persistence.state().last_save = last_save;
        server_state.cores[0].add(Counter::Changes, unsaved_changes);
        host.hold_every_shard(move |host, db| {
            let mut state = host.server_state().replication.state();
            (state.history, state.link.down_since) = (history, end.link_down_since);
            if !state.mode.is_replica() {
                state.applied = None;
                db.set_following(false);
                db.set_journaled(Targets::REPLICAS, true);
            }
            drop(state);
            db.set_journaled(Targets::FILE, host.config().appendonly);
            pause::change(host, db, |pause| {
                pause.is_for_takeover = false;
                (pause.writes_until, pause.all_until) =
                    (end.writes_paused_until, end.all_paused_until);
            });
        });
        modules::resume_jobs();
        if !keeps_stream {
            end_stream_if_unused(host);
        }
        let (pid, seconds) = (self.wire.peer_pid, started.elapsed().as_secs_f64());
        log::notice(format_args!("Took over from process {pid} in {seconds:.3} seconds"));
        Ok(Rewriter::new(&**host))
    }

    fn next(&mut self) -> io::Result<(Kind, Vec<u8>)> {
        // The old process keeps the time, and hangs up when it has had enough.
        self.wire.receive(&|_| self.room.check().and(check_signals(self.stop_signals.as_ref())))
    }

    fn send(&self, kind: Kind) -> io::Result<()> {
        self.wire.send((kind, &[]), &[], &|_| check_signals(self.stop_signals.as_ref()))
    }

    fn receive(&mut self, host: &Arc<dyn BackgroundHost>) -> io::Result<End> {
        let carried = self.carried.take().expect("it takes over once");
        host.hold_every_shard(|host, _| carried.finish(host)).map_err(io::Error::other)?;
        let expendable = Expendable::begin();
        self.send(Kind::Ready)?;
        modules::tell_of_load(&**host, Loading::Snapshot);
        let start = self.load_snapshot(&**host)?;
        modules::tell_of_load(&**host, Loading::Ended);
        let end = self.follow_stream(host, start.snapshot)?;
        let (config, aof) = (host.config(), &host.server_state().persistence.aof);
        match self.wire.descriptors.pop() {
            Some(lock) if config.appendonly => {
                let mut manifest =
                    aof.files().inherit(&config, lock.into()).map_err(io::Error::other)?;
                loading::resume_journal(&**host, &mut manifest)?;
                aof.files().claim(&manifest, &config);
                aof.files().live = Some(manifest);
            }
            None if !config.appendonly => {}
            _ => return Err(wire::malformed()),
        }
        if let Some(state) = &end.cluster {
            succession::adopt(&**host, state).map_err(io::Error::other)?;
        }
        drop(expendable);
        self.send(Kind::Taken).map(|()| end)
    }

    fn load_snapshot(&mut self, host: &dyn BackgroundHost) -> io::Result<Start> {
        let (config, server_state) = (host.config(), host.server_state());
        let new_shard = |index| Shard::new(index, config.databases, &server_state.keyspace);
        let mut shards = Vec::from_iter((0..config.shards).map(new_shard));
        let mut snapshot = Snapshot { from: self, piece: Cursor::default(), start: None };
        let loaded = server_state
            .persistence
            .load_base(&mut snapshot, &mut shards, &config, host.now())
            .and_then(|loaded| saving::install_libraries(server_state, &loaded.libraries, false));
        loaded.map_err(|cause| io::Error::other(format!("its snapshot did not load{cause}")))?;
        io::copy(&mut snapshot, &mut io::sink())?;
        let start = snapshot.start.ok_or_else(wire::malformed)?;

        server_state.replication.set_ordering(true);
        host.worker_barrier();
        host.hold_every_shard(move |host, db| {
            db.shards_mut().iter_mut().zip(shards).for_each(|(own, loaded)| own.adopt(*loaded));
            // Nothing may expire or be evicted here that has not been there.
            db.set_following(true);
            pause::change(host, db, |pause| pause.is_for_takeover = true);
            let state = &mut host.server_state().replication.state();
            state.restart_stream(start.first_offset, true);
            state.applied = Some(start.snapshot);
        });
        Ok(start)
    }

    fn follow_stream(&mut self, host: &Arc<dyn BackgroundHost>, from: Position) -> io::Result<End> {
        let _account = Account::Journal.enter();
        let (server_state, origin) = (host.server_state(), Origin::nowhere(host.now()));
        let login = Login::new(host.users());
        let source = Arc::new(Source {
            host: Arc::clone(host),
            epoch: server_state.replication.epoch(),
            client_info: Arc::new(ClientInfo::new(origin, 0, login, &server_state.client_totals)),
            fault: Default::default(),
        });
        let (mut planner, mut offset) = (Planner::for_stream(&host.config(), from.db), from.offset);
        let (mut buffer, mut in_flight, mut next_look) = (Vec::new(), VecDeque::new(), 0);
        loop {
            let (kind, payload) = self.next()?;
            match kind {
                Kind::Past => server_state.replication.state().pass_on(&payload),
                Kind::Stream => buffer.extend_from_slice(&payload),
                Kind::Script => scripts::receive(&**host, &payload)?,
                Kind::Replicas => {
                    let Replicas { count, offset } = Replicas::decode(&payload)?;
                    server_state.replication.state().await_replicas(count, offset, host.now());
                }
                Kind::Mark | Kind::End => next_look = 0,
                _ => return Err(wire::malformed()),
            }
            if !buffer.is_empty() && buffer.len() >= next_look {
                let (plan, damage) = planner.take(&mut buffer);
                if let Some((_, cause)) = damage {
                    return Err(io::Error::other(format!("in its stream, {cause}")));
                }
                // Looking through a huge unfinished transaction after every frame would take quadratic time.
                next_look = 2 * buffer.len();
                if let Some(plan) = plan {
                    offset += plan.bytes.len() as u64;
                    let end = Position { offset, db: planner.db };
                    in_flight.push_back(Chunk::send(&source, plan, end));
                }
            }
            let most = if kind == Kind::Stream { MAX_CHUNKS_IN_FLIGHT - 1 } else { 0 };
            let excess = in_flight.len().saturating_sub(most);
            in_flight.drain(..excess).for_each(|chunk| _ = chunk.recv());
            source.fault.get().map_or(Ok(()), |fault| Err(io::Error::other(fault.clone())))?;
            if kind == Kind::Mark {
                self.send(Kind::Mark)?;
            } else if kind == Kind::End {
                let (end, applied) = (End::decode(&payload)?, server_state.replication.state());
                let is_whole = end.offset == offset && applied.backlog.end() == offset;
                return if is_whole { Ok(end) } else { Err(wire::malformed()) };
            }
        }
    }
}

fn greet(wire: &mut Wire, config: &mut Config) -> io::Result<(Offer, Carried, Room)> {
    let timeout = config.repl_timeout as u64;
    let patience = &|waited: Duration| match waited.as_secs() < timeout {
        true => Ok(()),
        false => Err(io::Error::other("the server has not answered in repl-timeout")),
    };
    wire.send((Kind::Hello, wire::VERSION), &[], patience)?;
    let mut offer = Offer::decode(&wire.expect(Kind::Offer, patience)?)?;
    let unsaved = std::mem::take(&mut offer.unsaved);
    let carried = Carried::apply_to(config, unsaved).map_err(io::Error::other)?;
    if offer.cluster.is_some() != config.cluster_enabled {
        Err(io::Error::other("the two differ in cluster-enabled"))
    } else if offer.appendonly != config.appendonly {
        Err(io::Error::other("the two differ in appendonly; change it with CONFIG SET first"))
    } else if offer.databases > config.databases {
        Err(io::Error::other("the new process has fewer databases"))
    } else {
        Room::for_copy_of(offer.bytes).map(|room| (offer, carried, room))
    }
}

fn check_signals(signals: Option<&OwnedFd>) -> io::Result<()> {
    let is_pending = |fd| poll(&mut [PollFd::new(fd, PollFlags::IN)], Some(&Default::default()));
    match signals.map(is_pending) {
        Some(Ok(1..)) => Err(io::Error::other("the new process was told to stop")),
        _ => Ok(()),
    }
}

/// The snapshot's bytes, up to the frame that follows them.
struct Snapshot<'a> {
    from: &'a mut Predecessor,
    piece: Cursor<Vec<u8>>,
    start: Option<Start>,
}

impl Read for Snapshot<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let len = self.piece.read(buffer)?;
            if len > 0 || buffer.is_empty() || self.start.is_some() {
                return Ok(len);
            }
            match self.from.next()? {
                (Kind::Snapshot, payload) => self.piece = Cursor::new(payload),
                (Kind::Start, payload) => self.start = Some(Start::decode(&payload)?),
                _ => return Err(wire::malformed()),
            }
        }
    }
}
