//! How busy each core is, and which of its connections make it so.

use hashbrown::HashMap;
use minium_base::cpu_time::ThreadClock;
use minium_base::stopwatch::{self, Tick};
use minium_net::Token;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A core measures its load this often, while it has work.
const WINDOW_NANOS: u64 = 500_000;
/// A figure that is this old is of a core that is asleep, or deep in one turn.
const STALE_MICROS: u64 = 3000;
/// Receiving or sending at all costs about as much as this many bytes more.
const BYTES_PER_EVENT: u64 = 1024;

/// One window of one core.
pub struct Window {
    pub nanos: u64,
    /// Of that time, on a processor.
    pub percent: u64,
    pub turns: u64,
}

/// A core's own measure of its load.
pub struct LoadMeter {
    clock: ThreadClock,
    start: Tick,
    cpu_at_start: u64,
    turn_at_start: u64,
    /// What each connection has cost, in bytes. It is kept only while the core may have to shed some.
    work: Option<HashMap<Token, u64>>,
}

impl LoadMeter {
    pub fn of_this_thread() -> Self {
        let (clock, start) = (ThreadClock::of_this_thread(), stopwatch::now());
        Self { clock, start, cpu_at_start: clock.nanos(), turn_at_start: 0, work: None }
    }

    #[inline]
    pub fn is_due(&self, now: Tick) -> bool {
        now.nanos_since(self.start) >= WINDOW_NANOS
    }

    pub fn end_window(&mut self, now: Tick, turn: u64) -> Window {
        let (nanos, cpu) = (now.nanos_since(self.start), self.clock.nanos());
        let percent = (100 * (cpu - self.cpu_at_start) / nanos).min(100);
        let window = Window { nanos, percent, turns: turn - self.turn_at_start };
        (self.start, self.cpu_at_start, self.turn_at_start) = (now, cpu, turn);
        window
    }

    #[inline]
    pub fn note_work(&mut self, token: Token, bytes: usize) {
        #[cold]
        fn add(work: &mut HashMap<Token, u64>, token: Token, bytes: usize) {
            *work.entry(token).or_default() += BYTES_PER_EVENT + bytes as u64;
        }
        if let Some(work) = &mut self.work {
            add(work, token, bytes);
        }
    }

    pub fn set_sampling(&mut self, is_on: bool) {
        self.work = is_on.then(|| self.work.take().unwrap_or_default());
    }

    /// Ends the sample, and gives its connections with their costs, the dearest first.
    pub fn take_sample(&mut self) -> Vec<(Token, u64)> {
        let mut sample = Vec::from_iter(self.work.take().unwrap_or_default());
        sample.sort_unstable_by_key(|&(_, cost)| std::cmp::Reverse(cost));
        sample
    }
}

/// The time in microseconds, and then a byte for the percentage.
#[derive(Default)]
#[repr(align(128))]
struct Published(AtomicU64);

/// Each core's last window, for the others to see.
pub struct Loads {
    origin: Tick,
    cores: Box<[Published]>,
}

impl Loads {
    pub fn new(cores: usize) -> Self {
        Self { origin: stopwatch::now(), cores: (0..cores).map(|_| Published::default()).collect() }
    }

    fn micros(&self, time: Tick) -> u64 {
        time.nanos_since(self.origin) / 1000
    }

    pub fn publish(&self, core: usize, now: Tick, percent: u64) {
        self.cores[core].0.store(self.micros(now) << 8 | percent, Relaxed);
    }

    /// `None` if the core has ended no window lately.
    pub fn percent(&self, core: usize, now: Tick) -> Option<u64> {
        let published = self.cores[core].0.load(Relaxed);
        (self.micros(now).saturating_sub(published >> 8) < STALE_MICROS).then_some(published & 0xFF)
    }
}
