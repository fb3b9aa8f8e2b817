//! Measures the memory of connections that may be holding some, for CLIENT LIST and
//! `maxmemory-clients`. One whose requests arrive whole and whose replies are short is never measured.

use super::connections::{Connection, Connections};
use super::shared::Shared;
use crate::engine::ClientInfo;
use crate::engine::client_eviction;
use crate::engine::client_memory::Held;
use minium_base::config::Config;
use minium_net::{Driver, Token};
use std::collections::VecDeque;
use std::time::Duration;

/// Less unsent output than this is not worth measuring.
pub const NOTABLE_OUTPUT: usize = 16 << 10;
const MAX_REVISITED_IN_A_TURN: usize = 64;
/// How long a core may sleep while it has more of them than one turn revisits.
const REVISIT_INTERVAL: Duration = Duration::from_millis(10);
const BYTES_PER_CONNECTION: usize = size_of::<Connection>() + size_of::<ClientInfo>();

#[derive(Default)]
pub struct BufferedClients {
    /// Connections whose memory may have grown in this turn.
    grown: Vec<Token>,
    /// Connections with buffers, which shrink without the core being told.
    buffered: VecDeque<Token>,
}

impl BufferedClients {
    /// How long the worker may sleep.
    pub fn time_to_revisit(&self) -> Option<Duration> {
        (self.buffered.len() > MAX_REVISITED_IN_A_TURN).then_some(REVISIT_INTERVAL)
    }

    #[inline]
    pub fn note_growth(&mut self, token: Token, connections: &mut Connections) {
        if !std::mem::replace(&mut connections[token].listing.has_grown, true) {
            self.grown.push(token);
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.grown.is_empty() && self.buffered.is_empty()
    }

    #[inline(never)]
    pub fn measure_all(
        &mut self,
        connections: &mut Connections,
        driver: &Driver,
        shared: &Shared,
        config: &Config,
    ) {
        let mut has_grown = false;
        for _ in 0..self.buffered.len().min(MAX_REVISITED_IN_A_TURN) {
            let Some(token) = self.buffered.pop_front() else { break };
            // The token may have gone to another connection.
            if let Some(connection) = connections.get_mut(token)
                && std::mem::take(&mut connection.listing.is_buffered)
            {
                let state = connection.session.client_info.memory.held().state;
                has_grown |= self.measure(connection, driver, state);
            }
        }
        while let Some(token) = self.grown.pop() {
            let Some(connection) = connections.get_mut(token) else { continue };
            let Connection { listing, session, .. } = connection;
            let mut state = session.transaction.as_ref().map_or(0, |queued| queued.size())
                + session.watch.as_ref().map_or(0, |watch| watch.keys().bytes);
            if session.is_listening() {
                state += shared.subscriptions.bytes_of(session.client_info.owner.id);
            }
            (listing.has_grown, listing.has_state) = (false, state > 0);
            has_grown |= self.measure(connection, driver, BYTES_PER_CONNECTION + state);
        }
        if has_grown {
            client_eviction::enforce_limit(shared, config);
        }
    }

    /// Says whether the connection holds more than before.
    fn measure(&mut self, connection: &mut Connection, driver: &Driver, state: usize) -> bool {
        let token = connection.session.client_info.owner.token;
        let held = Held {
            query: connection.inbox.len(),
            query_free: connection.inbox.spare_capacity(),
            is_paused: connection.is_paused,
            output: driver.waiting_output(token),
            unfinished: 0,
            state,
        };
        if held.total() > state && !std::mem::replace(&mut connection.listing.is_buffered, true) {
            self.buffered.push_back(token);
        }
        connection.session.client_info.memory.set(held)
    }
}
