//! Sends the replicas on this core their snapshots and the stream, as fast as their sockets take them.

use super::Worker;
use super::connection::{Connection, Gate};
use crate::engine::replication::Phase;
use crate::engine::role::restrict;
use crate::engine::session::Replies;
use minium_net::Token;
use std::sync::atomic::Ordering::Relaxed;

/// How much is copied out ahead of a socket. The rest stays in the backlog, which replicas share.
const WINDOW: usize = 512 << 10;

pub struct Fed {
    token: Token,
    /// The last turn in which it sent anything.
    heard_in: u64,
    has_more: bool,
}

fn cause_of_end(connection: &Connection) -> &'static str {
    match connection.has_ended {
        true => "it closed the connection",
        false => "its connection was reset or killed",
    }
}

impl Worker<'_> {
    /// The connection has just been given the reply to its PSYNC.
    #[cold]
    pub(super) fn begin_feeding(&mut self, token: Token) {
        let connection = &mut self.connections[token];
        (connection.gate, connection.session.replies) = (Gate::Open, Replies::Off);
        connection.session.client_info.memory.is_exempt.store(true, Relaxed);
        if self.replicas.iter().all(|fed| fed.token != token) {
            self.replicas.push(Fed { token, heard_in: 0, has_more: true });
            self.driver.set_nodelay(token, !self.config.repl_disable_tcp_nodelay);
        }
        self.regulate(token);
    }

    /// For a replica's connection that is closing.
    #[cold]
    pub(super) fn forget_replica(&mut self, token: Token, connection: &Connection) {
        let id = connection.session.client_info.owner.id;
        self.replicas.retain(|fed| fed.token != token);
        let mut state = self.shared.server_state.replication.state();
        for mut replica in state.replicas.extract_if(.., |replica| replica.owner.id == id) {
            replica.lose(cause_of_end(connection));
        }
        state.trim();
        drop(state);
        restrict(&self.shared.server_state, self.time.unix());
    }

    #[inline]
    pub(super) fn feed_replicas(&mut self) {
        if !self.replicas.is_empty() {
            self.feed_each();
        }
    }

    #[inline]
    pub(super) fn can_feed_more(&self) -> bool {
        self.replicas.iter().any(|fed| fed.has_more && self.driver.unsent(fed.token) < WINDOW)
    }

    #[inline(never)]
    fn feed_each(&mut self) {
        let (now, mut over) = (self.shared.clock.read().unix(), Vec::new());
        let mut guard = self.shared.server_state.replication.state();
        let state = &mut *guard;
        for fed in &mut self.replicas {
            let connection = &self.connections[fed.token];
            let id = connection.session.client_info.owner.id;
            let replica = state.replicas.iter_mut().find(|replica| replica.owner.id == id);
            let replica = replica.expect("it is listed until it closes");
            // One that is loading its snapshot sends empty lines.
            if std::mem::replace(&mut fed.heard_in, connection.received.0) != fed.heard_in {
                replica.last_heard = now;
            }
            if connection.session.is_closing || connection.has_ended {
                replica.lose(cause_of_end(connection));
            }
            let room = WINDOW.saturating_sub(self.driver.unsent(fed.token));
            fed.has_more = replica.feed(&state.backlog, (room, now), |bytes| {
                state.counts.bytes_out += bytes.len() as u64;
                self.driver.output(fed.token).extend_from_slice(bytes);
            });
            let is_sent = !fed.has_more && self.driver.unsent(fed.token) == 0;
            match replica.phase {
                Phase::Dropped => over.push(fed.token),
                Phase::Finished if is_sent => over.push(fed.token),
                Phase::Finished => fed.has_more |= room == WINDOW,
                _ => {}
            }
        }
        state.trim();
        drop(guard);
        over.into_iter().for_each(|token| self.drop_connection(token));
    }
}
