//! Measures the memory of connections that may be holding some, for CLIENT LIST and
//! `maxmemory-clients`. One whose requests arrive whole and whose replies are short is never measured.

use super::Worker;
use super::connection::Connection;
use crate::engine::ClientInfo;
use crate::engine::client_eviction;
use crate::engine::client_memory::Held;
use minium_net::Token;
use std::collections::VecDeque;
use std::time::Duration;

/// Less unsent output than this is not worth measuring.
pub const NOTABLE_OUTPUT: usize = 16 << 10;
const MAX_REVISITED_IN_A_TURN: usize = 64;
/// How long a core may sleep while it has more holders than one turn revisits.
pub const REVISIT_INTERVAL: Duration = Duration::from_millis(10);
const BYTES_PER_CONNECTION: usize = size_of::<Connection>() + size_of::<ClientInfo>();

#[derive(Default)]
pub struct BufferedClients {
    /// Connections whose memory may have grown in this turn.
    grown: Vec<Token>,
    /// Connections with buffers, which shrink without the core being told.
    buffered: VecDeque<Token>,
}

/// A connection's places in `BufferedClients`.
#[derive(Default)]
pub struct Listing {
    has_grown: bool,
    is_buffered: bool,
    /// It had a transaction, a watch or a subscription when it was last measured.
    pub has_state: bool,
}

impl BufferedClients {
    pub fn are_many(&self) -> bool {
        self.buffered.len() > MAX_REVISITED_IN_A_TURN
    }
}

impl Worker<'_> {
    #[inline(never)]
    pub(super) fn note_growth(&mut self, token: Token) {
        if !std::mem::replace(&mut self.connections[token].listing.has_grown, true) {
            self.buffered_clients.grown.push(token);
        }
    }

    #[inline]
    pub(super) fn measure_buffered_clients(&mut self) {
        if !(self.buffered_clients.grown.is_empty() && self.buffered_clients.buffered.is_empty()) {
            self.measure_listed();
        }
    }

    #[inline(never)]
    fn measure_listed(&mut self) {
        let mut has_grown = false;
        for _ in 0..self.buffered_clients.buffered.len().min(MAX_REVISITED_IN_A_TURN) {
            let Some(token) = self.buffered_clients.buffered.pop_front() else { break };
            // The token may have gone to another connection.
            if let Some(connection) = self.connections.get_mut(token)
                && std::mem::take(&mut connection.listing.is_buffered)
            {
                let state = connection.session.client_info.memory.held().state;
                has_grown |= self.measure(token, state);
            }
        }
        while let Some(token) = self.buffered_clients.grown.pop() {
            let Some(Connection { listing, session, .. }) = self.connections.get_mut(token) else {
                continue;
            };
            let mut state = session.transaction.as_ref().map_or(0, |queued| queued.size())
                + session.watch.as_ref().map_or(0, |watch| watch.keys().bytes);
            if session.is_listening() {
                state += self.shared.subscriptions.bytes_of(session.client_info.owner.id);
            }
            (listing.has_grown, listing.has_state) = (false, state > 0);
            has_grown |= self.measure(token, BYTES_PER_CONNECTION + state);
        }
        if has_grown {
            client_eviction::enforce_limit(self.shared, &self.config);
        }
    }

    /// Says whether the connection holds more than before.
    fn measure(&mut self, token: Token, state: usize) -> bool {
        let connection = &mut self.connections[token];
        let held = Held {
            query: connection.inbox.len(),
            query_free: connection.inbox.spare_capacity(),
            is_paused: connection.is_paused,
            output: self.driver.unsent(token),
            unfinished: 0,
            state,
        };
        if held.total() > state && !std::mem::replace(&mut connection.listing.is_buffered, true) {
            self.buffered_clients.buffered.push_back(token);
        }
        connection.session.client_info.memory.set(held)
    }
}
