//! Takes a connection from one core to another, with all that it is in the middle of.
//!
//! It parses no more, and its batches are answered. Then the kernel lets go of its socket, and it is
//! mailed. Subscriptions, watches and waits name it by its token, which stays the same.
//!
//! A slot migration's socket goes to that migration's thread by the same steps. The rest stays here.

use super::Worker;
use super::connections::{Connection, Destination, Gate, Move};
use super::mailbox::{Arrival, Message};
use crate::engine::stats::Counter;
use minium_net::Token;
use std::sync::atomic::Ordering::Relaxed;

/// A core that is no longer active sends off this many at a time.
const MAX_LEAVING: usize = 128;

impl Connection {
    fn may_move(&self, to: Destination) -> bool {
        let is_ending = self.has_ended || self.session.is_closing;
        // Another core would read from a socket that a migration has.
        let is_tied = self.session.cluster_peer.is_some() && to != Destination::Migration;
        let is_held = self.session.is_postponed || matches!(self.gate, Gate::WorkerBarrier);
        !is_ending && !is_tied && !is_held
    }
}

impl Worker<'_> {
    /// Says whether the connection is here, and could be sent on its way.
    pub(super) fn begin_move(&mut self, token: Token, core: usize) -> bool {
        let (connection, to) = (self.connections.get_mut(token), Destination::Core(core));
        let Some(connection) = connection.filter(|it| it.moving.is_none() && it.may_move(to))
        else {
            return false;
        };
        connection.moving = Some(Move { to, is_leaving: false });
        self.moving.push(token);
        true
    }

    /// It takes the place of a move to another core.
    pub(super) fn begin_move_to_migration(&mut self, token: Token) {
        let to_migration = Move { to: Destination::Migration, is_leaving: false };
        if self.connections[token].moving.replace(to_migration).is_none() {
            self.moving.push(token);
        }
    }

    pub(super) fn cancel_move(&mut self, token: Token) {
        if self.connections.get_mut(token).is_some_and(|it| it.moving.take().is_some()) {
            self.driver.set_leaving(token, false);
            self.regulate(token);
        }
    }

    pub(super) fn cancel_moves_between_cores(&mut self) {
        for token in std::mem::take(&mut self.moving) {
            match self.connections.get_mut(token).and_then(|it| it.moving) {
                Some(Move { to: Destination::Migration, .. }) => self.moving.push(token),
                _ => self.cancel_move(token),
            }
        }
    }

    /// For a core that has no shards. Its connections go round those that have.
    #[cold]
    pub(super) fn send_off_connections(&mut self) {
        let active = self.pipeline.grouping().count();
        for token in self.connections.tokens() {
            self.begin_move(token, token as usize % active);
            if self.moving.len() >= MAX_LEAVING {
                return;
            }
        }
    }

    /// Takes each move a step further, and says whether one could go on in the next turn.
    #[cold]
    pub(super) fn advance_moves(&mut self) -> bool {
        let mut may_go_on = false;
        for token in std::mem::take(&mut self.moving) {
            let Some(connection) = self.connections.get_mut(token) else { continue };
            let Some(Move { to, is_leaving }) = connection.moving else { continue };
            if !connection.may_move(to) {
                self.cancel_move(token);
                continue;
            }
            if connection.runs == 0 && !self.deliveries.has_postponed() {
                may_go_on = true;
                if !is_leaving {
                    connection.moving = Some(Move { to, is_leaving: true });
                    self.driver.set_leaving(token, true);
                } else if self.driver.can_detach(token) && self.try_to_send(token, to) {
                    continue;
                }
            }
            self.moving.push(token);
        }
        may_go_on
    }

    fn share_with_migration(&mut self, token: Token) {
        let connection = &mut self.connections[token];
        connection.moving = None;
        let owner = connection.session.client_info.owner;
        let thread = connection.session.cluster_peer.as_mut().and_then(|it| it.wanted_by.take());
        if thread.is_none_or(|thread| thread.send((owner, self.driver.share(token))).is_err()) {
            self.drop_connection(token);
        }
    }

    fn try_to_send(&mut self, token: Token, to: Destination) -> bool {
        let Destination::Core(core) = to else {
            self.share_with_migration(token);
            return true;
        };
        let shared = self.shared;
        let mut homes = shared.homes.lock();
        if shared.mailboxes[self.port.core()].has_mail() {
            return false;
        }
        let mut connection = self.connections.remove(token);
        if let Gate::Blocked(waiter) = &connection.gate {
            self.timers.cancel_wait(waiter);
        }
        self.replica_feeds.forget(token);
        connection.leave_core(homes.move_to(token, core));
        shared.server_state.cores[core].connections.fetch_add(1, Relaxed);
        self.stats.connections.fetch_sub(1, Relaxed);
        self.stats.add(Counter::ConnectionsMoved, 1);
        let arrival = Arrival { connection, socket: self.driver.detach(token) };
        shared.mailboxes[core].put(Message::Arrive(Box::new(arrival)));
        drop(homes);
        shared.mesh.ring(core);
        true
    }

    #[cold]
    pub(super) fn receive(&mut self, Arrival { connection, socket }: Arrival) {
        let token = self.driver.attach(socket);
        if let Gate::Blocked(waiter) = &connection.gate {
            self.timers.add_wait(waiter);
        }
        if connection.session.is_replica {
            self.replica_feeds.add(token);
        }
        self.timers.note_soft_overrun(connection.over_soft_limit_since.is_some());
        self.connections.insert(connection);
        self.note_growth(token);
        self.catch_up_with_rules(token);
        if self.connections.get_mut(token).is_some() {
            self.regulate(token);
        }
    }
}
