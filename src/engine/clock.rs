//! Time, as tickets carry it.
//!
//! A ticket's high bits are milliseconds of a clock that never goes back, so time never runs
//! backwards in ticket order. That clock starts out equal to the wall clock. If the wall clock is
//! then stepped, the difference is kept apart and added to every batch's time.

use minium_base::UnixMs;
use minium_mesh::Ticket;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

const SEQUENCE_BITS: u32 = 20;
/// A smaller difference from the wall clock may be only the gap between two readings.
const MIN_STEP: i64 = 10;

pub struct Clock {
    origin: Instant,
    wall_at_origin: Duration,
    step: AtomicI64,
    checked_second: AtomicI64,
}

#[derive(Clone, Copy, Default)]
pub struct Reading {
    steady: i64,
    pub step: i64,
}

impl Reading {
    pub fn unix(self) -> UnixMs {
        self.steady + self.step
    }

    /// The least ticket of this millisecond.
    pub fn floor(self) -> Ticket {
        (self.steady as Ticket) << SEQUENCE_BITS
    }
}

pub fn time_of(ticket: Ticket, step: i64) -> UnixMs {
    (ticket >> SEQUENCE_BITS) as i64 + step
}

fn wall() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl Clock {
    pub fn start() -> Self {
        let (step, checked_second) = Default::default();
        Self { origin: Instant::now(), wall_at_origin: wall(), step, checked_second }
    }

    fn steady(&self) -> i64 {
        let time = self.wall_at_origin + self.origin.elapsed();
        time.as_secs() as i64 * 1000 + i64::from(time.subsec_millis())
    }

    pub fn read(&self) -> Reading {
        let steady = self.steady();
        if self.checked_second.load(Relaxed) != steady / 1000 {
            self.checked_second.store(steady / 1000, Relaxed);
            let step = wall().as_millis() as i64 - steady;
            let was_interrupted = self.steady() > steady + 1;
            if !was_interrupted && (step - self.step.load(Relaxed)).abs() >= MIN_STEP {
                self.step.store(step, Relaxed);
            }
        }
        Reading { steady, step: self.step.load(Relaxed) }
    }
}
