//! The latency monitor: for each kind of event, the seconds in which one took too long.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

const SAMPLES_KEPT: usize = 160;

/// In milliseconds. Zero turns the monitor off.
static THRESHOLD: AtomicU64 = AtomicU64::new(0);
static EVENTS: Mutex<BTreeMap<&'static str, History>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy)]
pub struct Sample {
    pub unix_second: u64,
    pub millis: u64,
}

#[derive(Clone, Default)]
pub struct History {
    /// The worst of each second that had any, oldest first. Never empty.
    pub samples: VecDeque<Sample>,
    /// Of all time, in milliseconds.
    pub worst: u64,
}

pub fn set_threshold(millis: u64) {
    THRESHOLD.store(millis, Relaxed);
}

/// Runs `work`, which holds up clients, and notes if it takes too long.
pub fn watch<T>(event: &'static str, work: impl FnOnce() -> T) -> T {
    let start = super::stopwatch::now();
    let outcome = work();
    note(event, Duration::from_nanos(super::stopwatch::now().nanos_since(start)));
    outcome
}

pub fn note(event: &'static str, duration: Duration) {
    let (millis, threshold) = (duration.as_millis() as u64, THRESHOLD.load(Relaxed));
    if threshold == 0 || millis < threshold {
        return;
    }
    let mut events = EVENTS.lock().unwrap();
    let unix_second = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let history = events.entry(event).or_default();
    history.worst = history.worst.max(millis);
    match history.samples.back_mut() {
        Some(last) if last.unix_second == unix_second => last.millis = last.millis.max(millis),
        _ => history.samples.push_back(Sample { unix_second, millis }),
    }
    if history.samples.len() > SAMPLES_KEPT {
        history.samples.pop_front();
    }
}

pub fn all() -> BTreeMap<&'static str, History> {
    EVENTS.lock().unwrap().clone()
}

/// Forgets the events whose names pass `test`, and counts them.
pub fn forget(test: impl Fn(&str) -> bool) -> usize {
    EVENTS.lock().unwrap().extract_if(.., |name, _| test(name)).count()
}
