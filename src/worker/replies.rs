//! Sends a finished batch's replies, and lets each of its connections go on.

use super::Worker;
use super::buffered_clients::NOTABLE_OUTPUT;
use super::connections::{Connection, Gate, PushMode};
use super::mailbox::Message;
use crate::batch::Batch;
use crate::engine::command_timer;
use crate::engine::output_limits;
use crate::engine::session::Replies;
use crate::engine::stats::Counter;
use minium_base::resp::{Lent, Loan};
use minium_keyspace::waiters::ClientHandle;
use minium_net::Token;
use std::sync::atomic::Ordering::Relaxed;

impl Worker<'_> {
    pub(super) fn answer(&mut self, batch: &mut Batch) {
        command_timer::flush();
        let (mut blocked, mut has_loans, mut is_charged) = (Vec::new(), false, false);
        let mut reply_bytes = 0;
        batch.for_each_part(|part| {
            reply_bytes += part.reply_bytes();
            blocked.append(&mut part.blocked);
            has_loans |= part.has_loans();
            is_charged |= part.is_charged();
        });
        if reply_bytes >= self.config.large_reply() {
            batch.log_large_replies(self.config.large_reply(), &self.shared.server_state);
        }
        if is_charged {
            self.end_charges(batch);
        }
        blocked.into_iter().for_each(|waiter| self.begin_wait(waiter));
        if batch.is_sweep {
            self.maintenance.end_sweep();
        }
        let mut sent = 0;
        for index in 0..batch.common.runs.len() {
            if batch.withdrawn.contains(&index) {
                batch.take_replies(index, &mut Vec::new());
                continue;
            }
            let (run, sent_before) = (&batch.common.runs[index], sent);
            let (token, is_barrier) = (run.owner.token, run.is_barrier);
            let connection = &mut self.connections[token];
            connection.session.client_info.set_last_active(self.time.unix());
            if matches!(connection.gate, Gate::Dropped) {
                batch.take_replies(index, &mut Vec::new());
            } else if has_loans {
                sent += self.send_with_loans(token, batch.take_replies_and_loans(index));
            } else {
                let output = self.driver.output(token);
                let before = output.len();
                batch.take_replies(index, output);
                sent += output.len() - before;
                let Connection { session, listing, .. } = connection;
                let has_state = !session.is_plain() || session.watch.is_some() || listing.has_state;
                if output.len() > NOTABLE_OUTPUT || has_state {
                    self.note_growth(token);
                }
                self.enforce_output_limit(token);
            }
            self.load.note_work(token, sent - sent_before);
            let connection = &mut self.connections[token];
            connection.runs -= 1;
            if connection.runs == 0 {
                connection.push_mode = PushMode::of(&connection.session);
            }
            match connection.gate {
                Gate::Barrier
                    if is_barrier
                        && (connection.session.awaits_every_core
                            || connection.session.is_new_listener) =>
                {
                    self.begin_worker_barrier(token)
                }
                Gate::Barrier if is_barrier && connection.session.is_replica => {
                    self.begin_feeding(token)
                }
                Gate::Barrier if is_barrier && connection.session.is_unauthenticated => {
                    self.go_on_unauthenticated(token)
                }
                Gate::Barrier if is_barrier => {
                    (connection.gate, connection.session.is_reply_dropped) = (Gate::Open, false);
                    self.has_lifted_barrier = true;
                    self.regulate(token);
                }
                // A later batch may have served it already, with a write that is not yet logged.
                Gate::Blocked(_) if is_barrier => {
                    match std::mem::take(&mut connection.is_served_early) {
                        true => self.finish_wait(token),
                        false => self.regulate(token),
                    }
                }
                _ => self.close_if_over(token),
            }
        }
        self.pipeline.note_replies(sent, batch.common.runs.len());
        self.stats.add(Counter::BytesOut, sent as u64);
    }

    /// Drops the connections whose replies were cut short for being over a limit.
    #[cold]
    fn end_charges(&mut self, batch: &Batch) {
        for token in batch.common.runs.iter().map(|run| run.owner.token) {
            if !output_limits::end_charges(
                self.shared,
                &self.connections[token].session.client_info,
            ) {
                self.drop_connection(token);
            }
        }
    }

    /// Returns how many of the bytes were not lent. It counts the others itself.
    #[inline(never)]
    fn send_with_loans(&mut self, token: Token, (replies, loans): (Vec<u8>, Vec<Loan>)) -> usize {
        let (copied, mut from) = (replies.len() - loans.len(), 0);
        for Loan { at, lent } in loans {
            if at > from {
                self.driver.output(token).extend_from_slice(&replies[from..at]);
            }
            match lent {
                Lent::Bulk(bulk) => {
                    self.stats.add(Counter::BytesOut, bulk.framed().len() as u64);
                    self.driver.lend(token, bulk);
                }
                Lent::Late(late) => {
                    self.driver.hold_for(token, late);
                    let connection = &mut self.connections[token];
                    connection.has_late_reply = true;
                    let owner = connection.session.client_info.owner;
                    self.send_late_replies_soon(owner);
                }
            }
            from = at + 1;
        }
        if replies.len() > from {
            self.driver.output(token).extend_from_slice(&replies[from..]);
        }
        self.note_growth(token);
        self.enforce_output_limit(token);
        copied
    }

    fn send_late_replies_soon(&self, owner: ClientHandle) {
        self.shared.post_from(self.port.core(), self.port.core(), Message::ReplyGrew(owner));
    }

    /// Sends what has been written of a connection's long reads, and the replies that waited for them.
    #[cold]
    pub(super) fn send_late_replies(&mut self, owner: ClientHandle) {
        let token = owner.token;
        if !self.connections.has(owner) || matches!(self.connections[token].gate, Gate::Dropped) {
            return;
        }
        let released = self.driver.release(token);
        self.stats.add(Counter::BytesOut, released.late_bytes as u64);
        if released.is_cut_short {
            self.send_late_replies_soon(owner);
        }
        let connection = &mut self.connections[token];
        connection.has_late_reply = released.is_still_held;
        connection.session.client_info.set_last_active(self.time.unix());
        self.note_growth(token);
        self.enforce_output_limit(token);
        if !released.is_still_held && self.connections.has(owner) {
            self.regulate(token);
        }
    }

    /// The connection has just been given the reply to its PSYNC.
    #[cold]
    fn begin_feeding(&mut self, token: Token) {
        let connection = &mut self.connections[token];
        (connection.gate, connection.session.replies) = (Gate::Open, Replies::Off);
        connection.session.client_info.memory.is_exempt.store(true, Relaxed);
        if self.replica_feeds.add(token) {
            self.driver.set_nodelay(token, !self.config.repl_disable_tcp_nodelay);
        }
        self.regulate(token);
    }
}
