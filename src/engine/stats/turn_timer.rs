//! Finds a core's longest turn in its thread's processor time, which leaves out the time that the
//! scheduler gave to others.
//!
//! That clock takes a system call to read. So turns are timed by the cheap clock, and the thread's is
//! read only when they have added up to `READING_INTERVAL`, as a long turn does by itself.

use super::{Counter, WorkerStats};
use minium_base::cpu_time::ThreadClock;
use minium_base::latency_monitor;
use minium_base::stopwatch::{self, Tick};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// In nanoseconds. Shorter turns may go unseen.
const READING_INTERVAL: u64 = 100_000;

pub struct TurnTimer {
    clock: ThreadClock,
    /// The thread's time at the last reading.
    cpu_nanos: u64,
    /// What turns have taken since then, by the cheap clock.
    unread_nanos: u64,
    unread_turns: u64,
}

impl TurnTimer {
    pub fn of_this_thread() -> Self {
        let clock = ThreadClock::of_this_thread();
        Self { clock, cpu_nanos: clock.nanos(), unread_nanos: 0, unread_turns: 0 }
    }

    #[inline]
    pub fn end_turn(&mut self, start: Tick, stats: &WorkerStats) {
        let elapsed = stopwatch::now().nanos_since(start);
        self.unread_nanos += elapsed;
        self.unread_turns += 1;
        if self.unread_nanos >= READING_INTERVAL {
            self.look_closer(elapsed, stats);
        }
    }

    /// Both figures can only overstate the turn: one by the time that the thread was not running,
    /// and the other by the system calls between the turns since the last reading.
    #[inline(never)]
    fn look_closer(&mut self, elapsed: u64, stats: &WorkerStats) {
        stats.add(Counter::Turns, std::mem::take(&mut self.unread_turns));
        stats.add(Counter::TurnNanos, self.unread_nanos);
        let earlier_turns = std::mem::take(&mut self.unread_nanos) - elapsed;
        let before = std::mem::replace(&mut self.cpu_nanos, self.clock.nanos());
        let nanos = elapsed.min(self.cpu_nanos.saturating_sub(before + earlier_turns));
        stats.longest_turn_nanos.fetch_max(nanos, Relaxed);
        latency_monitor::note("turn", Duration::from_nanos(nanos));
    }
}
