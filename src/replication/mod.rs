//! The threads of replication. Cores only append to the stream, send it, and apply chunks of it.
//!
//! | Thread | Work |
//! |---|---|
//! | `replication` | Follows changes of role, starts the next two, and keeps every timer |
//! | `full-sync` | Sees one snapshot on its way to the replicas that waited for it |
//! | `link` | Talks to the primary. Each change of role starts a new one, and the old one gives up |
//! | `link-buffer` | Keeps the stream while the link loads a snapshot from a second connection |

pub mod chunk;
pub mod commands;
mod full_sync;
mod handover;
mod handshake;
mod link;
mod receive;
mod snapshot_channel;
mod stream;
mod transfer;
mod wire;

use crate::engine::replication::{History, Phase, Position};
use crate::engine::role::restrict;
use crate::engine::{BackgroundHost, Host, blocking};
use minium_base::{UnixMs, log, random_id};
use minium_keyspace::journal::Targets;
use std::io;
use std::sync::Arc;
use std::thread::{self, Builder, JoinHandle};
use std::time::Duration;

const TICK: Duration = Duration::from_millis(100);

struct Controller {
    host: Arc<dyn BackgroundHost>,
    /// The epoch that a link was last started for.
    linked_in: Option<u64>,
    full_sync: Option<JoinHandle<()>>,
    /// The last thread could not start. Each tick tries again, and only the first failure is logged.
    lacks_threads: bool,
    last_ping: UnixMs,
    last_second: UnixMs,
    last_with_replicas: UnixMs,
}

/// Call it once the data is loaded, and before any client can write.
pub fn start(host: &Arc<dyn BackgroundHost>) -> io::Result<()> {
    let now = host.now();
    let controller = Controller {
        host: Arc::clone(host),
        linked_in: None,
        full_sync: None,
        lacks_threads: false,
        last_ping: now,
        last_second: now,
        last_with_replicas: now,
    };
    let thread = Builder::new().name("replication".into()).spawn(|| controller.run())?;
    host.server_state().replication.controller.get_or_init(|| thread.thread().clone());
    Ok(())
}

/// Takes up the role that the server starts in, before the loaded keys are in place. `saved` is where
/// their snapshot says that they stand.
pub fn resume(host: &dyn BackgroundHost, saved: Option<(String, Position)>) {
    let (replication, is_replica) =
        (&host.server_state().replication, host.server_state().mode().is_replica());
    let saved = saved.filter(|(_, position)| position.db < host.config().databases);
    if !is_replica && saved.is_none() {
        return;
    }
    order_for_replicas(host);
    let is_streaming = saved.is_some();
    if let Some((id, position)) = saved {
        let state = &mut replication.state();
        state.history = History { id, former: None };
        state.restart_stream(position.offset, true);
        if is_replica {
            state.applied = Some(position);
        } else {
            state.history.branch(random_id(), position.offset);
        }
    }
    host.hold_every_shard(move |_, db| {
        db.set_following(is_replica);
        db.set_journaled(Targets::REPLICAS, is_streaming && !is_replica);
    });
}

/// Returns once every batch that may yet run passes through the sequencer.
fn order_for_replicas(host: &dyn BackgroundHost) {
    let replication = &host.server_state().replication;
    if !replication.is_ordering() {
        replication.set_ordering(true);
        host.worker_barrier();
    }
}

/// A replica that comes later then needs a full sync.
pub fn end_stream_if_unused(host: &Arc<dyn BackgroundHost>) {
    host.hold_in_turn(|host, db| {
        let state = &mut host.server_state().replication.state();
        if !state.replicas.is_empty() || state.mode.is_replica() || state.successor.is_some() {
            return None;
        }
        (state.history, state.is_streaming) = (History::default(), false);
        db.set_journaled(Targets::REPLICAS, false);
        Some(|host: &dyn Host| {
            let state = &mut host.server_state().replication.state();
            let offset = state.backlog.end();
            state.restart_stream(offset, false);
        })
    });
}

impl Controller {
    fn run(mut self) {
        while !self.host.is_stopping() {
            self.follow_role();
            self.start_full_sync();
            self.check_timeouts();
            handover::advance(&self.host);
            if self.release_if_unused() { thread::park() } else { thread::park_timeout(TICK) }
        }
    }

    fn follow_role(&mut self) {
        let (host, mode) = (Arc::clone(&self.host), self.host.server_state().mode());
        let epoch = mode.role_epoch;
        if !mode.is_replica() || self.linked_in == Some(epoch) {
            return;
        }
        order_for_replicas(&*host);
        host.drain_writes();
        host.hold_in_turn(move |host, db| {
            if host.server_state().replication.epoch() != epoch || db.is_following() {
                return None;
            }
            db.set_following(true);
            db.set_journaled(Targets::REPLICAS, false);
            blocking::evict_all(host, db);
            Some(move |host: &dyn Host| {
                let state = &mut host.server_state().replication.state();
                let db = state.selected.take().unwrap_or(0);
                // If it has become a primary again meanwhile, its history has simply gone on.
                if state.is_streaming && state.mode.is_replica() {
                    state.applied = Some(Position { offset: state.backlog.end(), db });
                }
            })
        });
        let thread = Builder::new().name("link".into()).stack_size(minium_lua::STACK_BYTES);
        if self.spawn(thread, move || link::run(&host, epoch)).is_some() {
            self.linked_in = Some(epoch);
        }
    }

    fn spawn(
        &mut self,
        thread: Builder,
        work: impl FnOnce() + Send + 'static,
    ) -> Option<JoinHandle<()>> {
        let started = thread.spawn(work);
        let is_known = std::mem::replace(&mut self.lacks_threads, started.is_err());
        if !is_known && let Err(error) = &started {
            log::warning(format_args!("Replication waits until a thread can start: {error}"));
        }
        started.ok()
    }

    fn start_full_sync(&mut self) {
        self.full_sync.take_if(|thread| thread.is_finished());
        if self.full_sync.is_none() && full_sync::is_due(&*self.host) {
            order_for_replicas(&*self.host);
            let (host, thread) = (Arc::clone(&self.host), Builder::new().name("full-sync".into()));
            self.full_sync = self.spawn(thread, move || {
                minium_base::scheduling::run_in_background();
                full_sync::run(&host)
            });
        }
    }

    fn check_timeouts(&mut self) {
        let (server_state, now) = (self.host.server_state(), self.host.now());
        let mut guard = server_state.replication.state();
        let state = &mut *guard;
        for index in 0..state.replicas.len() {
            if let Some(cause) = state.replicas[index].overdue(&state.backlog, &state.config, now) {
                state.drop_replica(index, cause);
            }
        }
        state.expire_reservations(now);
        if now.abs_diff(self.last_second) >= 1000 {
            self.last_second = now;
            // An empty line keeps a replica that waits for its snapshot from giving up.
            let waiting = state
                .replicas
                .iter_mut()
                .filter(|it| matches!(it.phase, Phase::Waiting | Phase::Saving));
            waiting.for_each(|replica| replica.enqueue(Arc::new(*b"\n")));
            state.notify_replicas();
        }
        if now.abs_diff(self.last_ping) / 1000 >= state.config.repl_ping_replica_period as u64 {
            self.last_ping = now;
            state.ping();
        }
        if !state.replicas.is_empty() || state.mode.is_replica() {
            self.last_with_replicas = now;
        }
        drop(guard);
        restrict(server_state, now);
    }

    /// Ends a stream that no replica has come back for. Says whether there is nothing to keep time for.
    fn release_if_unused(&mut self) -> bool {
        let (replication, now) = (&self.host.server_state().replication, self.host.now());
        let state = replication.state();
        let (config, mode, is_streaming) =
            (Arc::clone(&state.config), Arc::clone(&state.mode), state.is_streaming);
        let is_in_use = !state.replicas.is_empty()
            || mode.is_replica()
            || self.full_sync.is_some()
            || state.successor.is_some();
        drop(state);
        let ttl = config.repl_backlog_ttl as u64;
        let is_kept = ttl == 0 || now.abs_diff(self.last_with_replicas) / 1000 < ttl;
        if is_in_use || is_streaming && is_kept || mode.pause.is_for_handover() {
            return false;
        }
        if is_streaming {
            end_stream_if_unused(&self.host);
            return false;
        }
        // A take-over may have begun since.
        let state = replication.state();
        let is_idle = state.successor.is_none() && !state.is_streaming;
        if is_idle {
            replication.set_ordering(false);
        }
        is_idle
    }
}
