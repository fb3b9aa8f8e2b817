//! All that happens because time has passed: expiry, blocked clients' timeouts, and idle clients.
//! With none of them pending a core sleeps without a timeout, and reads no clock.

use super::Worker;

use super::connections::Gate;

use crate::engine::blocking;

use minium_base::{UnixMs, log};

use minium_net::Token;

use std::sync::Arc;
use std::time::Duration;

/// Deadlines follow the wall clock, so a long sleep is broken to see whether it has been stepped.
const LONGEST_SLEEP: i64 = 60_000;

impl Worker<'_> {
    fn next_sweep(&self) -> UnixMs {
        self.maintenance.next_sweep(&self.shared.mailboxes[self.port.core()], &self.pipeline)
    }

    fn next_timer(&self) -> Option<UnixMs> {
        Some(
            self.next_sweep()
                .min(self.timers.next_idle_check(&self.config))
                .min(self.timers.next_wait_timeout())
                .min(self.maintenance.next_defrag(&self.pipeline))
                .min(self.paused.next_end(&self.mode, self.port.core())),
        )
        .filter(|&due| due < UnixMs::MAX)
    }

    pub(super) fn time_to_next_timer(&self) -> Option<Duration> {
        let revisit = self.buffered_clients.time_to_revisit();
        self.time_to_next_deadline()
            .into_iter()
            .chain(revisit)
            .chain(self.time_to_review_packing())
            .min()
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
            self.maintenance.order_sweep(&mut self.pipeline);
        }
        if self.maintenance.next_defrag(&self.pipeline) <= now {
            self.maintenance.order_defrag(&mut self.pipeline);
        }
        while let Some(token) = self.timers.take_expired_wait(now) {
            if let Gate::Blocked(waiter) = &self.connections[token].gate {
                let (waiter, shared) = (Arc::clone(waiter), self.shared);
                self.interrupt_wait(&waiter, || blocking::give_up(&waiter, None, shared));
            }
        }
        if self.paused.next_end(&self.mode, self.port.core()) <= now {
            self.paused.end(self.shared);
        }
        if self.timers.next_idle_check(&self.config) <= now {
            self.timers.begin_idle_check(now);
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
        let is_idle = matches!(connection.gate, Gate::Open)
            && connection.runs == 0
            && !connection.has_late_reply;
        let timeout = if connection.session.is_waiting() { 0 } else { timeout };
        if is_idle && timeout > 0 && (now - client_info.last_active()) / 1000 >= timeout {
            log::verbose(format_args!("Closed idle client {}", client_info.origin.address));
            self.drop_connection(token);
        } else {
            self.connections[token].progress_at_last_check = progress;
            self.enforce_output_limit(token);
        }
    }
}
