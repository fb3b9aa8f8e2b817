//! A replica's side: connects to the primary, syncs, and follows its stream.

use super::commands::end_failover;
use super::stream::{self, Stream};
use super::wire::{self, RETRY_DELAY, Reader, Wire, call, is_unusable, outdated, unexpected};
use super::{chunk, handshake, receive, snapshot_channel};
use crate::acl::Login;
use crate::engine::client_info::Role;
use crate::engine::mode::Mode;
use crate::engine::replication::link::Stage;
use crate::engine::replication::{Position, history};
use crate::engine::role::restrict;
use crate::engine::{BackgroundHost, ClientInfo, Origin};
use minium_base::config::Config;
use minium_base::{log, random_id};
use minium_modules::{Event, events};
use std::convert::Infallible;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

const LOADING_POLL: Duration = Duration::from_millis(5);

/// Returns when the role has changed, or the link has stopped for good.
pub fn run(host: &Arc<dyn BackgroundHost>, epoch: u64) {
    let replication = &host.server_state().replication;
    let mode = replication.state_in(epoch).map(|state| Arc::clone(&state.mode));
    let Some(primary @ (name, port)) = mode.as_deref().and_then(Mode::primary) else { return };
    while let Some(config) = replication.state_in(epoch).map(|state| Arc::clone(&state.config)) {
        // Start-up may not be quite over, or the link of an earlier role may be loading a file.
        let server_state = host.server_state();
        if server_state.persistence.is_loading() || server_state.mode().pause.is_for_takeover {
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
    primary: (&'a str, u16),
    reader: Reader<'a>,
    client_info: Arc<ClientInfo>,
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
        primary: (&'a str, u16),
        config: &Config,
    ) -> io::Result<Self> {
        let replication = &host.server_state().replication;
        replication.state_in(epoch).ok_or_else(outdated)?.link.stage = Stage::Connecting;
        let channel = wire::dial(primary, config)?;
        let origin = Origin {
            id: host.server_state().next_client_id.fetch_add(1, Relaxed),
            fd: channel.socket.as_raw_fd(),
            address: channel.socket.peer_addr()?.to_string(),
            local_address: channel.socket.local_addr()?.to_string(),
            ..Origin::nowhere(host.now())
        };
        let mut state = replication.state_in(epoch).ok_or_else(outdated)?;
        if state.mode.pause.is_for_takeover {
            return Err(io::Error::other("another process is taking over"));
        }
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
        Ok(Self { host, epoch, primary, reader, client_info })
    }

    fn follow(&mut self, config: &Config) -> io::Result<Infallible> {
        let (server_state, epoch) = (self.host.server_state(), self.epoch);
        stream::check_disk(&**self.host)?;
        handshake::introduce(&mut self.reader, config)?;
        let takes_acks = handshake::offer_capabilities(&mut self.reader, config)?;
        let (position, is_acknowledged) = self.sync(config, takes_acks)?;
        let client_info = Arc::clone(&self.client_info);
        server_state.clients.lock().unwrap().insert(client_info.owner.id, Arc::clone(&client_info));
        server_state.replication.state_in(epoch).ok_or_else(outdated)?.link.stage = Stage::Up;
        restrict(server_state, self.host.now());
        events::post(Event::Link { is_up: true });
        log::notice(format_args!("In step with the primary, at offset {}", position.offset));
        let host = Arc::clone(self.host);
        let source = chunk::Source { host, epoch, client_info, fault: Default::default() };
        Stream::new(&mut self.reader, source, position, is_acknowledged).follow()
    }

    /// Returns where the stream begins, and whether the primary is to be told how far it is applied.
    fn sync(&mut self, config: &Config, takes_acks: bool) -> io::Result<(Position, bool)> {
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
        let (host, main) = (self.host, &mut self.reader);
        let position = match (&Vec::from_iter(reply.split(' '))[..], applied) {
            (["+CONTINUE", rest @ ..], Some(applied)) => {
                let mut state = replication.state_in(epoch).ok_or_else(outdated)?;
                let id = rest.first().and_then(|id| history::parse_id(id.as_bytes()));
                if let Some(id) = id.filter(|id| *id != own_id) {
                    state.history.branch(id, applied.offset);
                    state.drop_replicas("the primary has a new id", |_| true);
                }
                applied
            }
            (["+FULLRESYNC", ..], _) => {
                let (id, offset) = handshake::parse_full_sync(&reply)?;
                receive::snapshot(host, main, id, offset)?
            }
            (["+RDBCHANNELSYNC", client], _) => {
                snapshot_channel::sync_as_redis(host, main, self.primary, config, client)?
            }
            (["+DUALCHANNELSYNC"], _) => {
                snapshot_channel::sync_as_valkey(host, main, self.primary, config)?
            }
            // The other errors say that it cannot serve a replica just now.
            (["-ERR" | "-NOPERM", ..], _) if !hands_over => {
                let refusal = unexpected("PSYNC", &reply);
                log::notice(format_args!("Trying SYNC, as {refusal}"));
                main.get_mut().send(&[b"SYNC"])?;
                // It names no history, so every later sync is a full one too.
                return Ok((receive::snapshot(host, main, random_id(), 0)?, takes_acks));
            }
            _ => return Err(unexpected("PSYNC", &reply)),
        };
        Ok((position, true))
    }
}
