//! Lets requests gather while the core sleeps, since waking costs more than a short command does.
//!
//! The delay follows the quickest client: it is a small part of the time that this one has lately been
//! leaving between its requests. So one that sends its next request as soon as it has a reply turns
//! it off, and so does traffic too light for several requests to come in that time.

use minium_base::stopwatch::Tick;
use minium_net::Sleep;
use std::time::Duration;

/// The delay is at most the shortest interval divided by this.
const INTERVAL_DIVISOR: u64 = 4;
/// A timer costs about as much as a wake-up, so fewer would gain too little for their wait.
const MIN_EVENTS: u64 = 4;
/// These share a wake-up well enough, and the first of more would wait noticeably.
const MAX_EVENTS: u64 = 16;
/// The delay is reviewed after this many requests.
const PERIOD: u64 = 32;

/// A longer interval counts as this, so that a client which becomes quick is soon seen to be.
const LONGEST_INTERVAL: u64 = 1_000_000;

/// How quickly one connection's requests follow each other.
pub struct Cadence {
    last: Tick,
    /// A moving average, in nanoseconds.
    interval: u64,
}

impl Cadence {
    pub const UNKNOWN: Self = Self { last: Tick::ZERO, interval: 0 };
}

pub struct Coalescing {
    turn_start: Tick,
    has_requests: bool,
    period_start: Tick,
    requests: u64,
    /// In this period, and in the last.
    shortest_interval: [u64; 2],
    /// Between requests of any connections, in the last period.
    mean_interval: u64,
}

impl Coalescing {
    pub fn new() -> Self {
        Self {
            turn_start: Tick::ZERO,
            has_requests: false,
            period_start: Tick::ZERO,
            requests: 0,
            shortest_interval: [0; 2],
            mean_interval: u64::MAX,
        }
    }

    #[inline]
    pub fn begin_turn(&mut self, now: Tick) {
        (self.turn_start, self.has_requests) = (now, false);
        if self.requests >= PERIOD {
            let nanos = now.nanos_since(std::mem::replace(&mut self.period_start, now));
            self.mean_interval = nanos.div_ceil(std::mem::take(&mut self.requests)).max(1);
            self.shortest_interval = [u64::MAX, self.shortest_interval[0]];
        }
    }

    #[inline]
    pub fn note_request(&mut self, cadence: &mut Cadence) {
        let last = std::mem::replace(&mut cadence.last, self.turn_start);
        let interval = self.turn_start.nanos_since(last).min(LONGEST_INTERVAL);
        if interval > 0 {
            let before = if cadence.interval == 0 { interval } else { cadence.interval };
            cadence.interval = (7 * before + interval) / 8;
            self.shortest_interval[0] = self.shortest_interval[0].min(cadence.interval);
            (self.requests, self.has_requests) = (self.requests + 1, true);
        }
    }

    /// How to sleep after a turn, if not simply until the next event. A delay that brought no request
    /// is not repeated.
    #[inline]
    pub fn sleep(&self, max_micros: usize) -> Option<Sleep> {
        let interval = self.shortest_interval[0].min(self.shortest_interval[1]);
        let nanos = (interval / INTERVAL_DIVISOR).min(1000 * max_micros as u64);
        (self.has_requests && nanos / MIN_EVENTS >= self.mean_interval).then(|| Sleep {
            timeout: Some(Duration::from_nanos(nanos)),
            events: (nanos / self.mean_interval).min(MAX_EVENTS) as usize,
        })
    }
}
