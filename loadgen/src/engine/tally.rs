//! What was measured, in a form that adds up over threads and over rounds.

use std::time::Duration;

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use crate::reply::Replies;

pub struct Tally {
    pub replies: Replies,
    /// Connections that ended before the run did.
    pub dropped: u64,
    pub first_drop: Option<String>,
    /// Requests that were in flight on those connections.
    pub lost: u64,
    /// Requests that an open loop had due, and no free connection for, when it ended.
    pub unsent: u64,
    /// Nanoseconds, for each answered request. An unsent one counts with its wait so far.
    pub latency: Histogram<u64>,
    /// Nanoseconds by which the generator itself was late, for each batch of an open loop.
    pub send_lag: Histogram<u64>,
    /// Nanoseconds from the sending of a message, for each consumer that got it.
    pub delivery: Histogram<u64>,
    pub undelivered: u64,
    /// Reads of a cache, and how many of them found their key.
    pub lookups: u64,
    pub hits: u64,
    pub redirects: u64,
    pub seconds: Vec<Second>,
    pub elapsed: Duration,
    /// Not counting the time that an open loop spent polling for nothing.
    pub generator_cpu: Duration,
    pub server_cpu: Option<Duration>,
}

/// What was answered in one second of a run, or in the part of a second that ended it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Second {
    /// From 1 in each round.
    pub second: u64,
    pub answered: u64,
    pub errors: u64,
    pub rps: f64,
    pub p50_us: f64,
    pub p99_us: f64,
    pub max_us: f64,
}

pub fn histogram() -> Histogram<u64> {
    const DAY: u64 = 86_400_000_000_000;
    Histogram::new_with_max(DAY, 3).expect("the bounds are valid")
}

impl Default for Tally {
    fn default() -> Self {
        Self {
            replies: Replies::default(),
            dropped: 0,
            first_drop: None,
            lost: 0,
            unsent: 0,
            latency: histogram(),
            send_lag: histogram(),
            delivery: histogram(),
            undelivered: 0,
            lookups: 0,
            hits: 0,
            redirects: 0,
            seconds: Vec::new(),
            elapsed: Duration::ZERO,
            generator_cpu: Duration::ZERO,
            server_cpu: None,
        }
    }
}

impl Tally {
    /// Adds a thread that ran at the same time.
    pub fn alongside(self, other: Self) -> Self {
        Self { elapsed: self.elapsed.max(other.elapsed), ..self.then(other) }
    }

    /// Adds a run that came after.
    pub fn then(mut self, other: Self) -> Self {
        self.replies.answered += other.replies.answered;
        self.replies.misses += other.replies.misses;
        self.replies.errors += other.replies.errors;
        self.replies.first_error = self.replies.first_error.or(other.replies.first_error);
        self.dropped += other.dropped;
        self.first_drop = self.first_drop.or(other.first_drop);
        self.lost += other.lost;
        self.unsent += other.unsent;
        self.latency += other.latency;
        self.send_lag += other.send_lag;
        self.delivery += other.delivery;
        self.undelivered += other.undelivered;
        self.lookups += other.lookups;
        self.hits += other.hits;
        self.redirects += other.redirects;
        self.seconds.extend(other.seconds);
        self.elapsed += other.elapsed;
        self.generator_cpu += other.generator_cpu;
        self.server_cpu = self.server_cpu.zip(other.server_cpu).map(|(ours, theirs)| ours + theirs);
        self
    }

    /// What limits and ratios are about: where there are consumers, the latency from end to end.
    pub fn judged_latency(&self) -> &Histogram<u64> {
        if self.delivery.is_empty() { &self.latency } else { &self.delivery }
    }

    /// Answered requests a second. Errors and lost requests are no part of it.
    pub fn throughput(&self) -> f64 {
        self.replies.answered as f64 / self.elapsed.as_secs_f64().max(1e-9)
    }

    /// Why the figures cannot be taken at face value, if they cannot.
    pub fn failure(&self, allow_errors: bool) -> Option<String> {
        if let Some(cause) = &self.first_drop {
            let Self { dropped, lost, .. } = self;
            return Some(format!(
                "{cause} (connections dropped: {dropped}, requests lost: {lost})"
            ));
        }
        if self.undelivered > 0 && !allow_errors {
            return Some(format!("{} messages did not reach their consumers", self.undelivered));
        }
        let Replies { answered, errors, first_error, .. } = &self.replies;
        let first = first_error.as_ref().filter(|_| !allow_errors || *answered == 0)?;
        Some(format!("{errors} of {} replies were errors, the first: {first}", answered + errors))
    }
}
