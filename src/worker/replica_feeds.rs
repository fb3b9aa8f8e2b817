//! Sends the replicas on this core their snapshots and the stream, as fast as their sockets take them.

use super::connections::{Connection, Connections};
use super::shared::Shared;
use crate::engine::replication::Phase;
use crate::engine::role::restrict;
use minium_base::UnixMs;

use minium_keyspace::waiters::ClientHandle;
use minium_net::{Driver, Token};

/// How much is copied out ahead of a socket. The rest stays in the backlog, which replicas share.
const WINDOW: usize = 512 << 10;

#[derive(Default)]
pub struct ReplicaFeeds {
    feeds: Vec<Feed>,
}

struct Feed {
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

impl ReplicaFeeds {
    /// Says whether it is new.
    pub fn add(&mut self, token: Token) -> bool {
        let is_new = self.feeds.iter().all(|feed| feed.token != token);
        self.feeds.extend(is_new.then_some(Feed { token, heard_in: 0, has_more: true }));
        is_new
    }

    /// For a connection that is going to another core.
    pub fn forget(&mut self, token: Token) {
        self.feeds.retain(|feed| feed.token != token);
    }

    /// For a replica's connection that is closing.
    #[cold]
    pub fn remove(&mut self, connection: &Connection, shared: &Shared, now: UnixMs) {
        let ClientHandle { id, token } = connection.session.client_info.owner;
        self.forget(token);
        let mut state = shared.server_state.replication.state();
        if let Some(index) = state.replicas.iter().position(|replica| replica.owner.id == id) {
            let mut replica = state.replicas.remove(index);
            replica.lose(cause_of_end(connection));
            replica.announce(false);
            state.part_with(&replica, now);
        }
        state.trim();
        drop(state);
        restrict(&shared.server_state, now);
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.feeds.is_empty()
    }

    #[inline]
    pub fn can_feed_more(&self, driver: &Driver) -> bool {
        self.feeds.iter().any(|feed| feed.has_more && driver.unsent(feed.token) < WINDOW)
    }

    /// Returns the connections that are to be dropped.
    #[inline(never)]
    pub fn feed(
        &mut self,
        connections: &Connections,
        driver: &mut Driver,
        shared: &Shared,
    ) -> Vec<Token> {
        let (now, mut over) = (shared.clock.read().unix(), Vec::new());
        let state = &mut *shared.server_state.replication.state();
        let sendable = state.sendable();
        for feed in &mut self.feeds {
            let connection = &connections[feed.token];
            let id = connection.session.client_info.owner.id;
            let replica = state.replicas.iter_mut().find(|replica| replica.owner.id == id);
            let replica = replica.expect("it is listed until it closes");
            // One that is loading its snapshot sends empty lines.
            if std::mem::replace(&mut feed.heard_in, connection.received.0) != feed.heard_in {
                replica.last_heard = now;
            }
            if connection.session.is_closing || connection.has_ended {
                replica.lose(cause_of_end(connection));
            }
            let room = WINDOW.saturating_sub(driver.unsent(feed.token));
            feed.has_more = replica.feed((&state.backlog, sendable), (room, now), |bytes| {
                state.counts.bytes_out += bytes.len() as u64;
                driver.output(feed.token).extend_from_slice(bytes);
            });
            let is_sent = !feed.has_more && replica.queued() == 0 && driver.unsent(feed.token) == 0;
            match replica.phase {
                Phase::Dropped => over.push(feed.token),
                Phase::Finished if is_sent => over.push(feed.token),
                Phase::Finished => feed.has_more |= room == WINDOW,
                _ => {}
            }
        }
        state.trim();
        over
    }
}
