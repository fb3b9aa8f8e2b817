//! A run's figures second by second, over all its threads.
//!
//! A thread records a latency once, in the histogram of the current second. At the second's end
//! that is added to the timeline and to the thread's total.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use hdrhistogram::Histogram;

use super::tally::{Second, Tally, histogram};

/// In nanoseconds.
pub const SECOND: u64 = 1_000_000_000;

pub struct Timeline(Mutex<State>);

struct State {
    /// For each thread, the first second that it has yet to report.
    reached: Vec<u64>,
    open: BTreeMap<u64, Part>,
    closed: Vec<Second>,
}

struct Part {
    latency: Histogram<u64>,
    errors: u64,
    nanos: u64,
}

impl Timeline {
    pub fn new(threads: usize) -> Self {
        let reached = vec![0; threads];
        Self(Mutex::new(State { reached, open: BTreeMap::new(), closed: Vec::new() }))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("no thread has panicked")
    }

    /// The seconds that every thread is past, from the one with this index on.
    pub fn since(&self, index: usize) -> Vec<Second> {
        self.state().closed[index..].to_vec()
    }
}

impl State {
    fn reach(&mut self, thread: usize, second: u64) {
        self.reached[thread] = second;
        let reached = self.reached.iter().copied().min().unwrap_or(0);
        while let Some(entry) = self.open.first_entry().filter(|entry| *entry.key() < reached) {
            let (index, Part { latency, errors, nanos }) = entry.remove_entry();
            let at = |quantile| latency.value_at_quantile(quantile) as f64 / 1e3;
            self.closed.push(Second {
                second: index + 1,
                answered: latency.len(),
                errors,
                rps: latency.len() as f64 * 1e9 / nanos.max(1) as f64,
                p50_us: at(0.5),
                p99_us: at(0.99),
                max_us: latency.max() as f64 / 1e3,
            });
        }
    }
}

/// One thread's side of it.
pub struct Recorder<'a> {
    timeline: Option<&'a Timeline>,
    thread: usize,
    second: u64,
    errors_before: u64,
    total: Histogram<u64>,
}

impl<'a> Recorder<'a> {
    pub fn new(timeline: Option<&'a Timeline>, thread: usize) -> Self {
        Self { timeline, thread, second: 0, errors_before: 0, total: histogram() }
    }

    /// Reports the seconds that ended before `now`.
    pub fn advance(&mut self, now: u64, tally: &mut Tally) {
        while (self.second + 1) * SECOND <= now {
            self.report(SECOND, self.second + 1, tally);
        }
    }

    /// Leaves the latencies of the whole run in `tally`.
    pub fn finish(mut self, end: u64, tally: &mut Tally) {
        self.advance(end, tally);
        self.report(end - self.second * SECOND, u64::MAX, tally);
        tally.latency = self.total;
    }

    fn report(&mut self, nanos: u64, next: u64, tally: &mut Tally) {
        let errors = tally.replies.errors - self.errors_before;
        if let Some(mut state) = self.timeline.map(Timeline::state) {
            // The last replies of a run of whole seconds are too few to have figures of their own.
            if nanos >= SECOND / 10 || self.second == 0 {
                let new = || Part { latency: histogram(), errors: 0, nanos: 0 };
                let part = state.open.entry(self.second).or_insert_with(new);
                part.latency += &tally.latency;
                (part.errors, part.nanos) = (part.errors + errors, part.nanos.max(nanos));
            }
            state.reach(self.thread, next);
        }
        self.total += &tally.latency;
        tally.latency.reset();
        (self.second, self.errors_before) = (next, tally.replies.errors);
    }
}
