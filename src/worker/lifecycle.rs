//! A connection's life from adoption to close, and the limits that can cut it short.

use super::Worker;
use super::connections::{Connection, Gate};
use crate::acl::Login;
use crate::engine::stats::Counter;
use crate::engine::{ClientInfo, Origin, modules, output_limits, permission};
use minium_base::log;
use minium_base::resp::Inbox;
use minium_net::{Stream, Token, tls};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

const MAX_UNSENT_BEFORE_AUTH: usize = 32 << 10;

impl Worker<'_> {
    /// The first core accepts for itself while it is the only active one.
    #[inline]
    pub(super) fn watch_listeners(&mut self) {
        if !self.is_watching_listeners
            && self.port.core() == 0
            && self.shared.server_state.active_cores() == 1
            && self.shared.acceptor.is_open()
        {
            self.is_watching_listeners = true;
            self.driver.watch_listeners(self.shared.front_end.listeners.as_fd());
        }
    }

    #[inline(never)]
    pub(super) fn accept(&mut self) {
        self.is_watching_listeners = false;
        self.shared.acceptor.accept_waiting(Some(self.port.core()));
    }

    pub(super) fn adopt(&mut self, stream: Stream, origin: Origin) {
        let names =
            stream.tls.as_ref().map(|session| match self.shared.config().tls_auth_clients_user {
                "off" => Vec::new(),
                field => tls::client_names(session, field),
            });
        let token = self.driver.attach(stream.into());
        self.shared.homes.lock().set(token, self.port.core());
        log::verbose(format_args!("Accepted {}", origin.address));
        let login = Login::new(&self.shared.front_end.users);
        let client_info = Arc::new(ClientInfo::new(
            origin,
            token,
            login,
            &self.shared.server_state.client_totals,
        ));
        if let Some(names) = names {
            permission::log_in_by_certificate(self.shared, &client_info, &names);
        }
        self.shared
            .server_state
            .clients
            .lock()
            .unwrap()
            .insert(client_info.owner.id, Arc::clone(&client_info));
        modules::note_client(self.shared, &client_info, false);
        self.connections.insert(Connection::new(client_info));
        self.note_growth(token);
    }

    /// Closes a connection without sending it anything more.
    pub(super) fn drop_connection(&mut self, token: Token) {
        let connection = &mut self.connections[token];
        connection.inbox = Inbox::default();
        connection.session.client_info.memory.retire();
        connection.session.is_closing = true;
        if let Gate::Blocked(waiter) = std::mem::replace(&mut connection.gate, Gate::Dropped) {
            self.abandon_wait(&waiter, Vec::new);
        }
        if self.connections[token].runs == 0 {
            self.close(token);
        }
    }

    #[cold]
    pub(super) fn drop_for_limit(&mut self, token: Token, limit: &str, counter: Counter) {
        output_limits::log_closing(&self.connections[token].session.client_info, limit);
        self.stats.add(counter, 1);
        self.drop_connection(token);
    }

    /// After each reply to a connection that has not logged in, which must be reading them.
    #[cold]
    pub(super) fn go_on_unauthenticated(&mut self, token: Token) {
        if self.driver.unsent(token) > MAX_UNSENT_BEFORE_AUTH {
            let limit = "the limit on replies before AUTH";
            return self.drop_for_limit(token, limit, Counter::OutputLimitDisconnections);
        }
        self.connections[token].gate = Gate::Open;
        self.regulate(token);
    }

    fn close(&mut self, token: Token) {
        let mut connection = self.connections.remove(token);
        self.shared
            .server_state
            .clients
            .lock()
            .unwrap()
            .remove(&connection.session.client_info.owner.id);
        self.shared.subscriptions.part_with(connection.session.client_info.owner.id);
        modules::note_client(self.shared, &connection.session.client_info, true);
        connection.session.end_transaction(self.shared);
        connection.session.client_info.memory.retire();
        connection.session.set_monitor(self.shared, false);
        if connection.session.is_replica {
            self.replica_feeds.remove(&connection, self.shared, self.time.unix());
        }
        if connection.session.is_postponed {
            self.paused.remove(token, self.stats);
        }
        self.stats.connections.fetch_sub(1, Relaxed);
        self.driver.close(token);
    }

    /// Moves a connection towards its close, if it has nothing left to ask or to be answered.
    #[inline]
    pub(super) fn close_if_over(&mut self, token: Token) {
        let connection = &mut self.connections[token];
        if !connection.session.is_closing && !connection.has_ended {
            return;
        }
        match connection.gate {
            _ if connection.moving.is_some() => self.cancel_move(token),
            Gate::Blocked(_) | Gate::Dropped => self.drop_connection(token),
            Gate::WorkerBarrier => {}
            // It may have requests left, which are parsed once that is over.
            _ if connection.has_late_reply || connection.unlogged > 0 => {}
            _ if connection.runs > 0 || connection.is_runnable() || connection.is_draining() => {}
            _ => {
                // Its peer may take the last reply as proof that it has gone.
                self.shared.subscriptions.part_with(connection.session.client_info.owner.id);
                self.connections.begin_draining(token);
            }
        }
    }

    #[inline]
    pub(super) fn close_drained(&mut self) {
        if self.connections.has_draining() {
            for token in self.connections.take_drained(&self.driver) {
                self.close(token);
            }
        }
    }

    /// Has the connection's memory measured at the end of the turn.
    #[inline(never)]
    pub(super) fn note_growth(&mut self, token: Token) {
        self.buffered_clients.note_growth(token, &mut self.connections);
    }

    /// Applies `client-output-buffer-limit`, after output was added or time has passed.
    #[inline]
    pub(super) fn enforce_output_limit(&mut self, token: Token) {
        let limits = &self.config.client_output_buffer_limit;
        let is_subscribed = self.connections[token].session.is_subscribed;
        let limit = if is_subscribed { &limits.pubsub } else { &limits.normal };
        if limit.hard == 0 && limit.soft == 0 || self.connections[token].session.is_replica {
            return;
        }
        let connection = &mut self.connections[token];
        let is_over = connection.exceeds(limit, self.driver.unsent(token), self.time.unix());
        self.timers.note_soft_overrun(connection.over_soft_limit_since.is_some());
        if is_over {
            self.drop_for_limit(
                token,
                "client-output-buffer-limit",
                Counter::OutputLimitDisconnections,
            );
        }
    }
}
