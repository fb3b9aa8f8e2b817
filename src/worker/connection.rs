//! A connection's state on its core, and its life from adoption to close.

use super::Worker;
use super::buffered_clients::Listing;
use crate::acl::Login;
use crate::engine::stats::Counter;
use crate::engine::{ClientInfo, Origin, Session, output_limits};
use minium_base::config::{Config, OutputLimit};
use minium_base::resp::{Inbox, ProtocolError};
use minium_base::{UnixMs, log};
use minium_keyspace::waiters::{ClientHandle, Waiter};
use minium_net::{Stream, Token};
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

const MAX_UNSENT_BEFORE_AUTH: usize = 32 << 10;

/// Whether a connection's next request may be parsed.
pub enum Gate {
    Open,
    /// Not until the batch with its last command is finished.
    Barrier,
    Blocked(Arc<Waiter>),
    /// Not until every core has seen the change that it made.
    WorkerBarrier,
    /// Never. It is closed when no batch refers to it, and what it has not been sent is lost.
    Dropped,
}

/// How a connection takes pushes, as of the last reply that it was sent.
#[derive(Clone, Copy, PartialEq)]
pub enum PushMode {
    Resp3,
    /// In RESP2, as messages.
    Subscribed,
    Off,
}

impl PushMode {
    #[inline]
    pub fn of(session: &Session) -> Self {
        match (session.resp3, session.is_subscribed) {
            (true, _) => Self::Resp3,
            (false, true) => Self::Subscribed,
            (false, false) => Self::Off,
        }
    }
}

pub struct Connection {
    pub session: Session,
    pub inbox: Inbox,
    pub gate: Gate,
    pub push_mode: PushMode,
    /// How many runs it has in unanswered batches.
    pub runs: u32,
    /// The number of the last batch in whose section it had a command.
    pub gathered_in: u64,
    /// The last turn in which it sent anything, and how many bytes.
    pub received: (u64, usize),
    /// While this is above zero, it is read straight into its inbox.
    pub direct_reads_left: u8,
    pub is_runnable: bool,
    pub is_paused: bool,
    /// The peer will send nothing more.
    pub has_ended: bool,
    pub is_draining: bool,
    pub listing: Listing,
    pub over_soft_limit_since: Option<UnixMs>,
    /// The turn of its last input, and its unsent bytes, when it was last checked for idleness.
    pub progress_at_last_check: (u64, usize),
    /// Its wait was ended before the batch that began it was answered.
    pub is_served_early: bool,
}

impl Connection {
    #[inline]
    pub fn may_parse(&self) -> bool {
        matches!(self.gate, Gate::Open) && !self.session.is_closing && !self.session.is_postponed
    }

    /// The length of the first request in its inbox, once all of that is here.
    #[inline]
    pub fn first_len(&mut self, config: &Config) -> Result<Option<usize>, ProtocolError> {
        if self.session.must_authenticate() {
            self.inbox.check_unauthenticated()?;
        }
        self.inbox.first_len(config.proto_max_bulk_len)
    }
}

#[derive(Default)]
pub struct Connections(Vec<Option<Box<Connection>>>);

impl Connections {
    pub fn get_mut(&mut self, token: Token) -> Option<&mut Connection> {
        self.0.get_mut(token as usize)?.as_deref_mut()
    }

    pub fn has(&self, owner: ClientHandle) -> bool {
        self.0
            .get(owner.token as usize)
            .and_then(Option::as_ref)
            .is_some_and(|connection| connection.session.client_info.owner.id == owner.id)
    }

    pub fn shrink(&mut self) {
        while self.0.pop_if(|slot| slot.is_none()).is_some() {}
        self.0.shrink_to(2 * self.0.len());
    }

    pub fn tokens(&self) -> Vec<Token> {
        self.0
            .iter()
            .flatten()
            .map(|connection| connection.session.client_info.owner.token)
            .collect()
    }
}

impl Index<Token> for Connections {
    type Output = Connection;

    #[inline]
    fn index(&self, token: Token) -> &Connection {
        self.0[token as usize].as_ref().expect("an open connection")
    }
}

impl IndexMut<Token> for Connections {
    #[inline]
    fn index_mut(&mut self, token: Token) -> &mut Connection {
        self.0[token as usize].as_mut().expect("an open connection")
    }
}

impl Worker<'_> {
    pub(super) fn adopt(&mut self, stream: Stream, origin: Origin) {
        let token = match self.driver.adopt(stream) {
            Ok(token) => token,
            Err(error) => {
                self.stats.connections.fetch_sub(1, Relaxed);
                return log::warning(format_args!("Could not serve {}: {error}", origin.address));
            }
        };
        log::verbose(format_args!("Accepted {}", origin.address));
        let login = Login::new(&self.shared.front_end.users);
        let client_info = Arc::new(ClientInfo::new(
            origin,
            self.port.core(),
            token,
            login,
            &self.shared.server_state.client_totals,
        ));
        self.shared
            .server_state
            .clients
            .lock()
            .unwrap()
            .insert(client_info.owner.id, Arc::clone(&client_info));
        let slots = &mut self.connections.0;
        slots.resize_with(slots.len().max(token as usize + 1), || None);
        slots[token as usize] = Some(Box::new(Connection {
            session: Session::new(client_info),
            inbox: Inbox::default(),
            gate: Gate::Open,
            push_mode: PushMode::Off,
            runs: 0,
            gathered_in: 0,
            received: (0, 0),
            direct_reads_left: 0,
            is_runnable: false,
            is_paused: false,
            has_ended: false,
            is_draining: false,
            listing: Listing::default(),
            over_soft_limit_since: None,
            progress_at_last_check: (0, 0),
            is_served_early: false,
        }));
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
        let mut connection = self.connections.0[token as usize].take().expect("an open connection");
        self.shared
            .server_state
            .clients
            .lock()
            .unwrap()
            .remove(&connection.session.client_info.owner.id);
        self.shared.subscriptions.part_with(connection.session.client_info.owner.id);
        connection.session.end_transaction(self.shared);
        connection.session.client_info.memory.retire();
        connection.session.set_monitor(self.shared, false);
        if connection.session.is_replica {
            self.forget_replica(token, &connection);
        }
        if connection.session.is_postponed {
            self.forget_postponed(token);
        }
        self.stats.connections.fetch_sub(1, Relaxed);
        self.driver.close(token);
        if connection.is_draining {
            self.draining.retain(|&other| other != token);
        }
    }

    /// Moves a connection towards its close, if it has nothing left to ask or to be answered.
    #[inline]
    pub(super) fn close_if_over(&mut self, token: Token) {
        let connection = &mut self.connections[token];
        if !connection.session.is_closing && !connection.has_ended {
            return;
        }
        match connection.gate {
            Gate::Blocked(_) | Gate::Dropped => self.drop_connection(token),
            Gate::WorkerBarrier => {}
            _ if connection.runs > 0 || connection.is_runnable || connection.is_draining => {}
            _ => {
                // Its peer may take the last reply as proof that it has gone.
                self.shared.subscriptions.part_with(connection.session.client_info.owner.id);
                connection.is_draining = true;
                self.draining.push(token);
            }
        }
    }

    #[inline]
    pub(super) fn close_drained(&mut self) {
        let drained: Vec<_> =
            self.draining.extract_if(.., |token| self.driver.unsent(*token) == 0).collect();
        for token in drained {
            self.connections[token].is_draining = false;
            self.close(token);
        }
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
        let unsent = self.driver.unsent(token).saturating_sub(OutputLimit::FREE_BYTES);
        let now = self.time.unix();
        let since = &mut self.connections[token].over_soft_limit_since;
        *since = (limit.soft > 0 && unsent >= limit.soft).then(|| since.unwrap_or(now));
        self.timers.has_soft_overrun |= since.is_some();
        let is_overdue =
            since.is_some_and(|since| (now - since) / 1000 > limit.soft_seconds as i64);
        if is_overdue || limit.hard > 0 && unsent >= limit.hard {
            self.drop_for_limit(
                token,
                "client-output-buffer-limit",
                Counter::OutputLimitDisconnections,
            );
        }
    }
}
