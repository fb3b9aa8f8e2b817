//! Figures per second. A core notes its counters every tenth of a second, but only while it has
//! work, so an idle server is never woken for this.

use super::{Counter, WorkerStats};
use minium_base::cpu_time::ThreadClock;
use minium_base::stopwatch::{self};

pub const INTERVAL_NANOS: u64 = 100_000_000;
const SAMPLES: usize = 16;
const WINDOW_NANOS: u64 = SAMPLES as u64 * INTERVAL_NANOS;

#[derive(Clone, Copy)]
pub enum Rate {
    Commands,
    BytesIn,
    BytesOut,
    CpuNanos,
}

impl WorkerStats {
    /// For the core's own thread, before a turn.
    pub fn take_sample(&self) {
        self.rates.cpu_clock.get_or_init(ThreadClock::of_this_thread);
        let rates = [Rate::Commands, Rate::BytesIn, Rate::BytesOut, Rate::CpuNanos];
        let sample = (stopwatch::now(), rates.map(|rate| self.reading(rate)));
        let samples = &mut *self.rates.samples.lock().unwrap();
        samples.truncate(SAMPLES);
        samples.push_front(sample);
    }

    fn reading(&self, rate: Rate) -> u64 {
        match rate {
            Rate::Commands => self.get(Counter::Commands),
            Rate::BytesIn => self.get(Counter::BytesIn),
            Rate::BytesOut => self.get(Counter::BytesOut),
            Rate::CpuNanos => self.cpu_nanos(),
        }
    }

    /// The processor time that the core's thread has had, in the kernel too.
    pub fn cpu_nanos(&self) -> u64 {
        self.rates.cpu_clock.get().map_or(0, |clock| clock.nanos())
    }

    pub fn per_second(&self, rate: Rate) -> f64 {
        let (now, samples) = (stopwatch::now(), self.rates.samples.lock().unwrap());
        let oldest = samples.iter().rfind(|(time, _)| now.nanos_since(*time) <= WINDOW_NANOS);
        let growth =
            oldest.map_or(0, |(_, then)| self.reading(rate).saturating_sub(then[rate as usize]));
        growth as f64 * 1e9 / WINDOW_NANOS as f64
    }
}
