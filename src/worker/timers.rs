//! When a worker's connections next need a look: blocked ones at their deadlines, and all of them
//! once a second while `timeout` or a soft output limit calls for it.

use minium_base::UnixMs;
use minium_base::config::Config;
use minium_keyspace::waiters::Waiter;
use minium_net::Token;
use std::collections::BTreeSet;

const IDLE_CHECK_INTERVAL: i64 = 1000;

#[derive(Default)]
pub struct Timers {
    wait_deadlines: BTreeSet<(UnixMs, Token)>,
    last_idle_check: UnixMs,
    /// Some connection may be over its soft output limit.
    has_soft_overrun: bool,
}

impl Timers {
    pub fn add_wait(&mut self, waiter: &Waiter) {
        self.wait_deadlines
            .extend(waiter.wait.deadline.map(|deadline| (deadline, waiter.owner.token)));
    }

    pub fn cancel_wait(&mut self, waiter: &Waiter) {
        if let Some(deadline) = waiter.wait.deadline {
            self.wait_deadlines.remove(&(deadline, waiter.owner.token));
        }
    }

    /// A deadline has passed only when its whole millisecond has.
    #[inline]
    pub fn next_wait_timeout(&self) -> UnixMs {
        self.wait_deadlines.first().map_or(UnixMs::MAX, |&(deadline, _)| deadline.saturating_add(1))
    }

    #[inline]
    pub fn take_expired_wait(&mut self, now: UnixMs) -> Option<Token> {
        if self.next_wait_timeout() > now {
            return None;
        }
        self.wait_deadlines.pop_first().map(|(_, token)| token)
    }

    #[inline]
    pub fn note_soft_overrun(&mut self, is_over: bool) {
        self.has_soft_overrun |= is_over;
    }

    #[inline]
    pub fn next_idle_check(&self, config: &Config) -> UnixMs {
        let is_needed = config.timeout > 0 || self.has_soft_overrun;
        if is_needed { self.last_idle_check + IDLE_CHECK_INTERVAL } else { UnixMs::MAX }
    }

    pub fn begin_idle_check(&mut self, now: UnixMs) {
        (self.last_idle_check, self.has_soft_overrun) = (now, false);
    }
}
