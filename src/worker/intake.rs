//! From received bytes to routed commands, with a fair share for each connection and back-pressure.
//!
//! A connection is read for as long as its requests can be run, whether or not it reads its replies:
//! a client may write a whole pipeline first. Reading pauses only while whole requests are waiting.

use super::Worker;
use super::connections::Gate;

use crate::engine::stats::Counter;
use minium_base::memory::budget;
use minium_base::resp::LONGEST_UNAUTHENTICATED;
use minium_net::{Event, Token};

/// How many of one connection's bytes are parsed in a turn.
const SHARE: usize = 64 << 10;
/// Reading pauses when this many bytes wait in an inbox, and resumes at half as many.
const PAUSE_AT: usize = 256 << 10;

impl Worker<'_> {
    pub(super) fn take_events(&mut self) {
        let mut received = 0;
        // With one batch to a turn, new requests would otherwise always take the place of waiting ones.
        let may_route =
            self.busy.is_none() && !(budget::is_spent() && self.connections.runnable_count() > 0);
        while let Some(event) = self.driver.next_event() {
            match event {
                Event::Received(token, bytes) => {
                    received += bytes.len();
                    let connection = &mut self.connections[token];
                    let (turn, so_far) = connection.received;
                    let so_far = if turn == self.turn { so_far } else { 0 };
                    self.coalescing.note_request(&mut connection.cadence);
                    self.load.note_work(token, bytes.len());
                    connection.received = (self.turn, so_far + bytes.len());
                    let has_room = may_route && !self.pipeline.filling().is_full();
                    let is_next = connection.may_parse() && so_far < SHARE && has_room;
                    let had_inbox = !connection.inbox.is_empty();
                    let requests = &mut self.pipeline.filling_mut().common.requests;
                    if is_next && connection.inbox.hand_over_with(bytes, requests) {
                        self.route(token);
                        let rest = self.pipeline.filling().common.requests.unparsed();
                        if had_inbox || !rest.is_empty() {
                            self.connections[token].inbox.push(rest);
                            self.regulate(token);
                            self.go_direct_if_long(token);
                        }
                    } else if !connection.session.is_closing {
                        connection.inbox.push(bytes);
                        if is_next {
                            self.route_from_inbox(token);
                        }
                        self.regulate(token);
                        self.go_direct_if_long(token);
                    }
                    self.dispatch_if_full();
                }
                Event::Readable(token) => received += self.read_directly(token),
                Event::Ended(token) => {
                    self.connections[token].has_ended = true;
                    self.close_if_over(token);
                }
                Event::Failed(token) => self.drop_connection(token),
                Event::Incoming => self.accept(),
            }
        }
        self.stats.add(Counter::BytesIn, received as u64);
    }

    /// Gives each connection that has requests waiting its share of this turn.
    pub(super) fn resume_runnable(&mut self) {
        for _ in 0..self.connections.runnable_count() {
            self.dispatch_if_full();
            if self.pipeline.filling().is_full() {
                return;
            }
            let Some(token) = self.connections.take_runnable() else { continue };
            let until = self.pipeline.filling().common.requests.loaded() + SHARE;
            while self.route_from_inbox(token)
                && !self.pipeline.filling().is_full()
                && self.pipeline.filling().common.requests.loaded() < until
            {}
            self.regulate(token);
        }
    }

    /// Offers again the requests that waited for a pause, whenever the mode changes.
    #[inline]
    pub(super) fn resume_postponed(&mut self) {
        let Some(tokens) = self.paused.take_if_changed(self.config_version, self.stats) else {
            return;
        };
        for token in tokens {
            let session = &mut self.connections[token].session;
            session.is_postponed = false;
            session.update_profile();
            self.regulate(token);
        }
    }

    /// Routes some of the requests in the inbox, and says whether there were any that it could.
    pub(super) fn route_from_inbox(&mut self, token: Token) -> bool {
        let connection = &mut self.connections[token];
        let first_len = match connection.first_len(&self.config) {
            Ok(None) => return false,
            _ if !connection.may_parse() => return false,
            Ok(Some(len)) if len > self.config.client_query_buffer_limit => return false,
            Ok(Some(len)) => len,
            // The parser will meet the same error, and reply with it in its place.
            Err(_) => connection.inbox.len(),
        };
        connection.inbox.hand_over(first_len, &mut self.pipeline.filling_mut().common.requests);
        self.route(token);
        self.connections[token].inbox.give_back(&self.pipeline.filling().common.requests);
        true
    }

    /// Routes the requests that were just loaded into the batch.
    fn route(&mut self, token: Token) {
        let connection = &mut self.connections[token];
        let restrictions = self.busy.unwrap_or_else(|| self.shared.server_state.restrictions.get());
        let routed = self.pipeline.route(connection, &self.config, &self.mode, restrictions);
        if routed.is_barrier {
            connection.gate = Gate::Barrier;
        }
        if let Some(command) = routed.last_command {
            connection.session.client_info.set_last_command(command);
        }
        connection.runs += u32::from(routed.has_run);

        if connection.session.is_postponed {
            self.paused.add(connection, self.stats);
        }
    }

    /// Decides, from what is in a connection's inbox, whether it is runnable, read, or over.
    pub(super) fn regulate(&mut self, token: Token) {
        let connection = &mut self.connections[token];
        if connection.session.is_closing {
            connection.inbox = Default::default();
        }
        let is_blocked = matches!(connection.gate, Gate::Blocked(_));
        let len = connection.inbox.len();
        let first_len = if len > 0 { connection.first_len(&self.config) } else { Ok(None) };
        let (has_request, limit) = (first_len != Ok(None), self.config.client_query_buffer_limit);
        // A blocked client is still read, so that its disconnect is seen.
        let must_read = is_blocked || !has_request;
        if must_read && len > limit || first_len.is_ok_and(|first| first > Some(limit)) {
            return self.drop_for_limit(
                token,
                "client-query-buffer-limit",
                Counter::QueryLimitDisconnections,
            );
        }
        let is_short = connection.session.must_authenticate() || budget::is_spent();
        let most = if is_short { LONGEST_UNAUTHENTICATED } else { PAUSE_AT };
        let is_paused = !must_read && len > if connection.is_paused { most / 2 } else { most };
        if std::mem::replace(&mut connection.is_paused, is_paused) != is_paused {
            self.driver.set_paused(token, is_paused);
        }
        if has_request && connection.may_parse() {
            self.connections.mark_runnable(token);
        }
        if len > 0 {
            self.note_growth(token);
        }
        self.close_if_over(token);
    }
}
