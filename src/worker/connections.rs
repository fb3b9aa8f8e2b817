//! A worker's connections: the state of each, and which have requests waiting or are closing.

use super::coalescing::Cadence;
use crate::engine::{ClientInfo, Session};
use minium_base::UnixMs;
use minium_base::config::{Config, OutputLimit};
use minium_base::resp::{Inbox, ProtocolError};
use minium_base::token_map::TokenMap;
use minium_keyspace::waiters::{ClientHandle, Waiter};
use minium_net::{Driver, Token};
use std::collections::VecDeque;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

#[derive(Clone, Copy)]
pub struct Move {
    pub to: Destination,
    /// The driver has been told.
    pub is_leaving: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Destination {
    Core(usize),
    Migration,
}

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

/// A connection's places in `BufferedClients`.
#[derive(Default)]
pub struct Listing {
    pub has_grown: bool,
    pub is_buffered: bool,
    /// It had a transaction, a watch or a subscription when it was last measured.
    pub has_state: bool,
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
    pub cadence: Cadence,
    /// While this is above zero, it is read straight into its inbox.
    pub direct_reads_left: u8,
    is_runnable: bool,
    pub is_paused: bool,
    /// The peer will send nothing more.
    pub has_ended: bool,
    is_draining: bool,
    pub listing: Listing,
    pub over_soft_limit_since: Option<UnixMs>,
    /// The turn of its last input, and its unsent bytes, when it was last checked for idleness.
    pub progress_at_last_check: (u64, usize),
    /// Its wait was ended before the batch that began it was answered.
    pub is_served_early: bool,
    /// The reply to one of its long reads is still being written, so it parses no more.
    pub has_late_reply: bool,
    pub moving: Option<Move>,
    /// How many connections had moved when it came here. Pushes posted earlier were sent by its old core.
    pub moves_at_arrival: u64,
    /// How many batches have answered its writes before they were logged. While there are any, it is
    /// corked and not parsed.
    pub unlogged: u32,
}

impl Connection {
    pub fn new(client_info: Arc<ClientInfo>) -> Box<Self> {
        Box::new(Self {
            session: Session::new(client_info),
            inbox: Inbox::default(),
            gate: Gate::Open,
            push_mode: PushMode::Off,
            runs: 0,
            gathered_in: 0,
            received: (0, 0),
            cadence: Cadence::UNKNOWN,
            direct_reads_left: 0,
            is_runnable: false,
            is_paused: false,
            has_ended: false,
            is_draining: false,
            listing: Listing::default(),
            over_soft_limit_since: None,
            progress_at_last_check: (0, 0),
            is_served_early: false,
            unlogged: 0,
            has_late_reply: false,
            moving: None,
            moves_at_arrival: 0,
        })
    }

    /// Forgets what only has a meaning on one core.
    pub fn leave_core(&mut self, moves: u64) {
        (self.moving, self.moves_at_arrival) = (None, moves);
        (self.gathered_in, self.received, self.progress_at_last_check.0) = Default::default();
        (self.is_runnable, self.listing) = Default::default();
    }

    #[inline]
    pub fn is_runnable(&self) -> bool {
        self.is_runnable
    }

    #[inline]
    pub fn is_draining(&self) -> bool {
        self.is_draining
    }

    /// Says whether `unsent` bytes are over the hard limit, or have been over the soft one too long.
    #[inline]
    pub fn exceeds(&mut self, limit: &OutputLimit, unsent: usize, now: UnixMs) -> bool {
        let unsent = unsent.saturating_sub(OutputLimit::FREE_BYTES);
        let since = &mut self.over_soft_limit_since;
        *since = (limit.soft > 0 && unsent >= limit.soft).then(|| since.unwrap_or(now));
        let is_overdue =
            since.is_some_and(|since| (now - since) / 1000 > limit.soft_seconds as i64);
        is_overdue || limit.hard > 0 && unsent >= limit.hard
    }

    #[inline]
    pub fn may_parse(&self) -> bool {
        matches!(self.gate, Gate::Open)
            && !self.session.is_closing
            && !self.session.is_postponed
            && !self.has_late_reply
            && self.moving.is_none()
            && self.unlogged == 0
            && !self.is_draining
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
pub struct Connections {
    table: TokenMap<Connection>,
    /// Those with requests waiting in their inboxes. Some may have gone since.
    runnable: VecDeque<Token>,
    /// Those to close once their output is sent.
    draining: Vec<Token>,
}

impl Connections {
    pub fn insert(&mut self, connection: Box<Connection>) {
        self.table.insert(connection.session.client_info.owner.token, connection);
    }

    pub fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    pub fn remove(&mut self, token: Token) -> Box<Connection> {
        let connection = self.table.remove(token);
        if connection.is_draining {
            self.draining.retain(|&other| other != token);
        }
        connection
    }

    pub fn get_mut(&mut self, token: Token) -> Option<&mut Connection> {
        self.table.get_mut(token)
    }

    #[inline]
    pub fn has(&self, owner: ClientHandle) -> bool {
        self.table.get(owner.token).is_some_and(|it| it.session.client_info.owner.id == owner.id)
    }

    pub fn shrink(&mut self) {
        self.table.shrink();
    }

    pub fn tokens(&self) -> Vec<Token> {
        self.table.tokens().collect()
    }

    #[inline]
    pub fn mark_runnable(&mut self, token: Token) {
        if !std::mem::replace(&mut self[token].is_runnable, true) {
            self.runnable.push_back(token);
        }
    }

    #[inline]
    pub fn runnable_count(&self) -> usize {
        self.runnable.len()
    }

    /// Takes the first entry off the queue, and returns it unless its connection has closed.
    #[inline]
    pub fn take_runnable(&mut self) -> Option<Token> {
        let token = self.runnable.pop_front()?;
        std::mem::take(&mut self.get_mut(token)?.is_runnable).then_some(token)
    }

    pub fn begin_draining(&mut self, token: Token) {
        self[token].is_draining = true;
        self.draining.push(token);
    }

    #[inline]
    pub fn has_draining(&self) -> bool {
        !self.draining.is_empty()
    }

    /// Those whose output has all been sent, which are now to be closed.
    pub fn take_drained(&mut self, driver: &Driver) -> Vec<Token> {
        let drained: Vec<_> =
            self.draining.extract_if(.., |token| driver.unsent(*token) == 0).collect();
        drained.iter().for_each(|&token| self[token].is_draining = false);
        drained
    }
}

impl Index<Token> for Connections {
    type Output = Connection;

    #[inline]
    fn index(&self, token: Token) -> &Connection {
        &self.table[token]
    }
}

impl IndexMut<Token> for Connections {
    #[inline]
    fn index_mut(&mut self, token: Token) -> &mut Connection {
        &mut self.table[token]
    }
}
