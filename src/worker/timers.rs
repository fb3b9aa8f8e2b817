//! All that happens because time has passed: expiry, blocked clients' timeouts, and idle clients.
//! With none of them pending a core sleeps without a timeout, and reads no clock.

use super::Worker;
use super::buffered_clients::REVISIT_INTERVAL;
use super::connection::Gate;
use crate::batch::ShardTask;
use crate::engine::{blocking, table};
use crate::replication::commands::waiting;
use minium_base::{UnixMs, log};
use minium_keyspace::waiters::Waiter;
use minium_net::Token;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

const TIMEOUT_CHECK_INTERVAL: i64 = 1000;
/// Deadlines follow the wall clock, so a long sleep is broken to see whether it has been stepped.
const LONGEST_SLEEP: i64 = 60_000;

#[derive(Default)]
pub struct Timers {
    wait_deadlines: BTreeSet<(UnixMs, Token)>,
    last_timeout_check: UnixMs,
    pub is_sweeping: bool,
    pub orders: super::memory::Orders,
    /// Some connection may be over its soft output limit.
    pub has_soft_overrun: bool,
}

impl Worker<'_> {
    fn next_sweep(&self) -> UnixMs {
        if self.timers.is_sweeping {
            UnixMs::MAX
        } else {
            self.shared.mailboxes[self.port.core()].next_sweep()
        }
    }

    fn next_timeout_check(&self) -> UnixMs {
        let is_needed = self.config.timeout > 0 || self.timers.has_soft_overrun;
        if is_needed {
            self.timers.last_timeout_check + TIMEOUT_CHECK_INTERVAL
        } else {
            UnixMs::MAX
        }
    }

    /// A deadline has passed only when its whole millisecond has.
    fn next_timeout(&self) -> UnixMs {
        self.timers
            .wait_deadlines
            .first()
            .map_or(UnixMs::MAX, |&(deadline, _)| deadline.saturating_add(1))
    }

    fn next_timer(&self) -> Option<UnixMs> {
        Some(
            self.next_sweep()
                .min(self.next_timeout_check())
                .min(self.next_timeout())
                .min(self.next_defrag())
                .min(self.next_pause_end()),
        )
        .filter(|&due| due < UnixMs::MAX)
    }

    pub(super) fn time_to_next_timer(&self) -> Option<Duration> {
        let revisit = self.buffered_clients.are_many().then_some(REVISIT_INTERVAL);
        self.time_to_next_deadline().into_iter().chain(revisit).min()
    }

    fn time_to_next_deadline(&self) -> Option<Duration> {
        let millis = self.next_timer()?.saturating_sub(self.shared.clock.read().unix());
        Some(Duration::from_millis(millis.clamp(0, LONGEST_SLEEP) as u64))
    }

    pub(super) fn fire_timers(&mut self) {
        if self.next_timer().is_none() {
            return;
        }
        self.time = self.shared.clock.read();
        let now = self.time.unix();
        if self.next_sweep() <= now {
            self.filling.part(self.port.core()).shard_tasks.push(ShardTask::Sweep);
            (self.filling.is_sweep, self.timers.is_sweeping) = (true, true);
        }
        if self.next_defrag() <= now {
            self.order_defrag();
        }
        while self.next_timeout() <= now {
            let Some((_, token)) = self.timers.wait_deadlines.pop_first() else { break };
            if let Gate::Blocked(waiter) = &self.connections[token].gate {
                let (waiter, server_state) = (Arc::clone(waiter), &self.shared.server_state);
                self.interrupt_wait(&waiter, || blocking::give_up(&waiter, None, server_state));
            }
        }
        if self.next_pause_end() <= now {
            self.end_pause();
        }
        if self.next_timeout_check() <= now {
            (self.timers.last_timeout_check, self.timers.has_soft_overrun) = (now, false);
            self.connections.tokens().into_iter().for_each(|token| self.check_timeouts(token, now));
        }
    }

    fn check_timeouts(&mut self, token: Token, now: UnixMs) {
        let connection = &self.connections[token];
        let (client_info, timeout) = (&connection.session.client_info, self.config.timeout as i64);
        let unsent = self.driver.unsent(token);
        // A long request or reply that is still moving is activity too.
        let progress = (connection.received.0, unsent);
        if progress != connection.progress_at_last_check {
            client_info.set_last_active(now);
        }
        let is_idle = matches!(connection.gate, Gate::Open) && connection.runs == 0;
        let timeout = if connection.session.is_waiting() { 0 } else { timeout };
        if is_idle && timeout > 0 && (now - client_info.last_active()) / 1000 >= timeout {
            log::verbose(format_args!("Closed idle client {}", client_info.origin.address));
            self.drop_connection(token);
        } else {
            self.connections[token].progress_at_last_check = progress;
            self.enforce_output_limit(token);
        }
    }

    /// The waiter's command has just blocked.
    pub(super) fn begin_wait(&mut self, waiter: Arc<Waiter>) {
        let token = waiter.owner.token;
        let gate = &mut self.connections[token].gate;
        if matches!(gate, Gate::Dropped) {
            return self.abandon_wait(&waiter, Vec::new);
        }
        self.timers.wait_deadlines.extend(waiter.wait.deadline.map(|deadline| (deadline, token)));
        if waiter.wait.keys.is_empty() {
            match table::find(&waiter.words[0]).map(|command| command.name) {
                Some("migrate") => {
                    self.shared.migrator.send(Arc::clone(&waiter)).expect("it never ends")
                }
                _ => waiting::begin(self.shared, &waiter),
            }
        }
        *gate = Gate::Blocked(waiter);
    }

    /// Ends a wait with `reply`, unless one of its keys has already served it.
    pub(super) fn abandon_wait(&mut self, waiter: &Arc<Waiter>, reply: impl FnOnce() -> Vec<u8>) {
        self.cancel_timeout(waiter);
        if let Some(claim) = waiter.claim() {
            claim.serve(reply());
            self.forget_waiter(waiter);
        }
    }

    /// Has a waiter whose wait is over taken off its keys.
    pub(super) fn forget_waiter(&mut self, waiter: &Arc<Waiter>) {
        for shard in waiter.shards.iter() {
            self.filling.part(shard).shard_tasks.push(ShardTask::ForgetWaiter(Arc::clone(waiter)));
        }
    }

    /// Like `abandon_wait`, and sends the reply. One that a key gave waits for its write to be logged.
    pub(super) fn interrupt_wait(&mut self, waiter: &Arc<Waiter>, reply: impl FnOnce() -> Vec<u8>) {
        let mut is_interrupted = false;
        self.abandon_wait(waiter, || {
            is_interrupted = true;
            reply()
        });
        if is_interrupted {
            self.finish_wait(waiter.owner.token);
        }
    }

    fn cancel_timeout(&mut self, waiter: &Waiter) {
        if let Some(deadline) = waiter.wait.deadline {
            self.timers.wait_deadlines.remove(&(deadline, waiter.owner.token));
        }
    }

    /// Sends a blocked connection its reply, if it has one by now, and lets it go on.
    pub(super) fn finish_wait(&mut self, token: Token) {
        let connection = &mut self.connections[token];
        if let Gate::Blocked(waiter) = &connection.gate
            && let Some(reply) = waiter.take_reply()
        {
            let waiter = Arc::clone(waiter);
            connection.gate = Gate::Open;
            let is_dropped = std::mem::take(&mut connection.session.is_reply_dropped);
            let reply = if is_dropped { Vec::new() } else { reply };
            connection.session.client_info.set_last_active(self.shared.clock.read().unix());
            self.cancel_timeout(&waiter);
            self.driver.output(token).extend_from_slice(&reply);
            self.stats.add(crate::engine::stats::Counter::BytesOut, reply.len() as u64);
            self.note_growth(token);
            self.enforce_output_limit(token);
        }
        if self.connections.get_mut(token).is_some() {
            self.regulate(token);
        }
    }
}
