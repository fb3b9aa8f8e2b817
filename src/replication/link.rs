//! A replica's side: greets the primary, syncs, and hands the stream to the cores in chunks.

use super::chunk::{Chunk, Sent};
use super::commands::end_failover;
use super::receive;
use super::wire::{
    self, RETRY_DELAY, Reader, Wire, call, is_unusable, outdated, unexpected, unusable,
};
use crate::acl::Login;
use crate::engine::client_info::Role;
use crate::engine::mode::Mode;
use crate::engine::replication::link::Stage;
use crate::engine::replication::{History, Position, history};
use crate::engine::role::restrict;
use crate::engine::{BackgroundHost, ClientInfo, Origin, durability};
use minium_base::config::Config;
use minium_base::log;
use minium_base::memory::Account;
use minium_net::dial::Channel;
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

const ACK_INTERVAL: Duration = Duration::from_secs(1);
const LOADING_POLL: Duration = Duration::from_millis(5);
const READ_BYTES: usize = 64 << 10;

/// Returns when the role has changed, or the link has stopped for good.
pub fn run(host: &Arc<dyn BackgroundHost>, epoch: u64) {
    let replication = &host.server_state().replication;
    let mode = replication.state_in(epoch).map(|state| Arc::clone(&state.mode));
    let Some(primary @ (name, port)) = mode.as_deref().and_then(Mode::primary) else { return };
    while let Some(config) = replication.state_in(epoch).map(|state| Arc::clone(&state.config)) {
        // Start-up may not be quite over, or the link of an earlier role may be loading a file.
        if host.server_state().persistence.is_loading() {
            std::thread::sleep(LOADING_POLL);
            continue;
        }
        let started = Instant::now();
        let Err(error) =
            Session::open(host, epoch, primary, &config).and_then(|mut it| it.follow(&config));
        let Some(mut state) = replication.state_in(epoch) else { return };
        let was_up = state.link.is_up();
        if was_up {
            state.link.down_since = Some(host.now());
        }
        state.link.cut();
        let has_stopped = is_unusable(&error);
        state.link.stage =
            if has_stopped { Stage::Stopped(error.to_string()) } else { Stage::Waiting };
        drop(state);
        restrict(host.server_state(), host.now());
        if has_stopped {
            return log::warning(format_args!(
                "Replication from {name}:{port} has stopped until the next REPLICAOF: {error}"
            ));
        }
        log::warning(format_args!("No link to the primary {name}:{port}: {error}"));
        let delay = if was_up { wire::TICK } else { RETRY_DELAY };
        std::thread::sleep(delay.saturating_sub(started.elapsed()));
    }
}

struct Session<'a> {
    host: &'a Arc<dyn BackgroundHost>,
    epoch: u64,
    reader: Reader<'a>,
    client_info: Arc<ClientInfo>,
    last_ack: (Instant, u64),
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.host.server_state().clients.lock().unwrap().remove(&self.client_info.owner.id);
    }
}

impl<'a> Session<'a> {
    fn open(
        host: &'a Arc<dyn BackgroundHost>,
        epoch: u64,
        primary: (&str, u16),
        config: &Config,
    ) -> io::Result<Self> {
        let replication = &host.server_state().replication;
        replication.state_in(epoch).ok_or_else(outdated)?.link.stage = Stage::Connecting;
        let timeout = config.repl_timeout as u64;
        let channel =
            Channel::open(primary, config.tls_replication, config, Duration::from_secs(timeout))?;
        let origin = Origin {
            id: host.server_state().next_client_id.fetch_add(1, Relaxed),
            fd: channel.socket.as_raw_fd(),
            address: channel.socket.peer_addr()?.to_string(),
            local_address: channel.socket.local_addr()?.to_string(),
            ..Origin::nowhere(host.now())
        };
        let mut state = replication.state_in(epoch).ok_or_else(outdated)?;
        state.link.connection = Some((channel.socket.try_clone()?, origin.id));
        state.link.stage = Stage::Greeting;
        drop(state);
        let client_info = Arc::new(ClientInfo::new(
            origin,
            0,
            Login::new(host.users()),
            &host.server_state().client_totals,
        ));
        client_info.profile.lock().unwrap().role = Role::Primary;
        let reader = Wire::new(&**host, epoch, channel)?;
        Ok(Self { host, epoch, reader, client_info, last_ack: (Instant::now(), 0) })
    }

    fn follow(&mut self, config: &Config) -> io::Result<std::convert::Infallible> {
        self.check_disk()?;
        self.greet(config)?;
        let position = self.sync()?;
        self.host
            .server_state()
            .clients
            .lock()
            .unwrap()
            .insert(self.client_info.owner.id, Arc::clone(&self.client_info));
        self.host
            .server_state()
            .replication
            .state_in(self.epoch)
            .ok_or_else(outdated)?
            .link
            .stage = Stage::Up;
        restrict(self.host.server_state(), self.host.now());
        log::notice(format_args!("In step with the primary, at offset {}", position.offset));
        self.stream(position)
    }

    fn greet(&mut self, config: &Config) -> io::Result<()> {
        let reader = &mut self.reader;
        let pong = call(reader, &[b"PING"])?;
        if !["+", "-NOAUTH", "-NOPERM"].iter().any(|opening| pong.starts_with(opening)) {
            return Err(unexpected("PING", &pong));
        }
        if !config.masterauth.is_empty() {
            let user = Some(config.masteruser.as_bytes()).filter(|user| !user.is_empty());
            let words = Vec::from_iter(
                [&b"AUTH"[..]].into_iter().chain(user).chain([&config.masterauth[..]]),
            );
            // The error may quote the request.
            let code = call(reader, &words)?.split(' ').next().map(String::from);
            code.filter(|code| code != "+OK")
                .map_or(Ok(()), |code| Err(unexpected("AUTH", &code)))?;
        }
        let own_port = if config.tls_replication && config.tls_port != 0 {
            config.tls_port
        } else {
            config.port
        };
        let port = Some(config.replica_announce_port).filter(|&port| port != 0).unwrap_or(own_port);
        // A primary may not know an option, and can do without it.
        call(reader, &[b"REPLCONF", b"listening-port", port.to_string().as_bytes()])?;
        if !config.replica_announce_ip.is_empty() {
            call(reader, &[b"REPLCONF", b"ip-address", config.replica_announce_ip.as_bytes()])?;
        }
        // Valkey sends its newest format only to a replica that says that it is new enough.
        call(reader, &[b"REPLCONF", b"version", minium_base::VALKEY_VERSION.as_bytes()])?;
        call(reader, &[b"REPLCONF", b"capa", b"eof", b"capa", b"psync2"]).map(drop)
    }

    /// Returns where the stream begins.
    fn sync(&mut self) -> io::Result<Position> {
        let (replication, epoch) = (&self.host.server_state().replication, self.epoch);
        let state = replication.state_in(epoch).ok_or_else(outdated)?;
        let (own_id, applied, hands_over) =
            (state.history.id.clone(), state.applied, state.failover.is_some());
        drop(state);
        let (id, next) = applied.map_or(("?", -1), |it| (&own_id, it.offset as i64 + 1));
        let next = next.to_string();
        let words = [b"PSYNC", id.as_bytes(), next.as_bytes(), b"FAILOVER"];
        let reply = call(&mut self.reader, &words[..3 + usize::from(hands_over)])?;
        if hands_over {
            let has_succeeded = reply.starts_with('+');
            self.host.hold_every_shard(move |host, db| {
                if host.server_state().replication.epoch() == epoch {
                    end_failover(host, db, has_succeeded);
                }
            });
        }
        let words = Vec::from_iter(reply.split(' '));
        let id = words.get(1).and_then(|id| history::parse_id(id.as_bytes()));
        let offset = words.get(2).and_then(|offset| offset.parse::<i64>().ok()?.try_into().ok());
        let mut state = replication.state_in(epoch).ok_or_else(outdated)?;
        match (words[0], id, offset, applied) {
            ("+CONTINUE", id, _, Some(applied)) => {
                if let Some(id) = id.filter(|id| *id != own_id) {
                    state.history.branch(id, applied.offset);
                    state.drop_replicas("the primary has a new id", |_| true);
                }
                Ok(applied)
            }
            ("+FULLRESYNC", Some(id), Some(offset), _) => {
                (state.link.stage, state.link.transfer) = (Stage::Syncing, (0, None));
                drop(state);
                receive::snapshot(self.host, &mut self.reader, id, offset)
            }
            _ => Err(unexpected("PSYNC", &reply)),
        }
    }

    /// A replica cannot refuse a write, so it takes none while its disk is failing.
    fn check_disk(&self) -> io::Result<()> {
        let config = self.host.config();
        match durability::check_disk(&**self.host, &config) {
            Err(_) if !config.replica_ignore_disk_write_errors => {
                Err(io::Error::other("the disk is failing; see replica-ignore-disk-write-errors"))
            }
            _ => Ok(()),
        }
    }

    /// One chunk is read and parsed while the cores apply the one before.
    fn stream(&mut self, mut position: Position) -> io::Result<std::convert::Infallible> {
        let _account = Account::Journal.enter();
        self.reader.get_mut().is_blocking = false;
        self.acknowledge(true)?;
        let (mut buffer, mut sent, mut next_look) = (Vec::new(), None::<Sent>, Instant::now());
        let mut piece = vec![0; READ_BYTES];
        let failure = loop {
            match self.reader.read(&mut piece) {
                Ok(len) => buffer.extend_from_slice(&piece[..len]),
                Err(error) if error.kind() == ErrorKind::WouldBlock => next_look = Instant::now(),
                Err(error) => break error,
            }
            let start = Instant::now();
            if start < next_look {
                continue;
            }
            let (chunk, refusal) = Chunk::take(
                &mut buffer,
                position,
                self.epoch,
                &self.client_info,
                &self.host.config(),
            );
            // Looking through a huge unfinished transaction after every read would take quadratic time.
            if buffer.len() > 16 * READ_BYTES {
                next_look = Instant::now() + 4 * start.elapsed();
            }
            self.await_chunk(sent.take())?;
            let wants_ack = chunk.as_ref().is_some_and(|chunk| chunk.wants_ack);
            if let Some(chunk) = chunk {
                self.check_disk()?;
                position = chunk.end;
                sent = Some(chunk.send(self.host));
            }
            if wants_ack || self.reader.buffer().is_empty() && buffer.is_empty() {
                self.await_chunk(sent.take())?;
            }
            if let Some(error) = refusal.map(unusable).or_else(|| self.acknowledge(wants_ack).err())
            {
                break error;
            }
        };
        self.await_chunk(sent).and(Err(failure))
    }

    /// After a command has failed, the data belongs to no history.
    fn await_chunk(&self, sent: Option<Sent>) -> io::Result<()> {
        let Some(fault) = sent.and_then(Sent::wait) else { return Ok(()) };
        if let Some(mut state) = self.host.server_state().replication.state_in(self.epoch) {
            (state.history, state.applied) = (History::default(), None);
            state.restart_stream(0, false);
        }
        Err(unusable(fault))
    }

    fn acknowledge(&mut self, is_asked: bool) -> io::Result<()> {
        let (server_state, now) = (self.host.server_state(), Instant::now());
        let aof = &server_state.persistence.aof;
        let is_logged = aof.state().is_whole();
        let mut state = server_state.replication.state_in(self.epoch).ok_or_else(outdated)?;
        let offset = state.backlog.end().to_string();
        let synced = if is_logged { state.link.synced_offset(aof.log.synced()) } else { 0 };
        drop(state);
        let (last_time, last_synced) = self.last_ack;
        if !is_asked && synced == last_synced && now - last_time < ACK_INTERVAL {
            return Ok(());
        }
        self.last_ack = (now, synced);
        self.client_info.set_last_active(self.host.now());
        let synced = synced.to_string();
        let words = [b"REPLCONF", &b"ACK"[..], offset.as_bytes(), b"FACK", synced.as_bytes()];
        self.reader.get_mut().send(&words[..if is_logged { 5 } else { 3 }])
    }
}
