//! When one thread's batches are due. It is handed the time, in nanoseconds since the run began.

use crate::workload::{Length, Load};

/// How long an open loop may go on past its end, to send what a stall has held back.
pub const GRACE: u64 = 250_000_000;

pub struct Schedule {
    pipeline: u64,
    /// Requests that this thread has yet to send.
    remaining: u64,
    /// Nothing more is sent from this time on.
    deadline: u64,
    /// How many of the run's requests belong to the threads before this one.
    pub skipped: u64,
    pace: Option<Pace>,
}

/// Threads take the batches of an open loop in turn, so that together they send evenly.
struct Pace {
    /// The place of this thread's next batch among those of all threads.
    batch: u64,
    threads: u64,
    nanos_per_batch: f64,
    span: f64,
}

#[derive(Debug, PartialEq)]
pub enum Next {
    Now,
    At(u64),
    Never,
}

impl Schedule {
    pub fn new(load: &Load, length: Length, thread: usize) -> Self {
        let (pipeline, threads, thread) =
            (load.pipeline as u64, load.threads as u64, thread as u64);
        let (total, deadline) = match (length, load.rate) {
            (Length::Requests(total), _) => (Some(total), u64::MAX),
            (Length::Time(time), None) => (None, time.as_nanos() as u64),
            (Length::Time(time), Some(rate)) => {
                let total = (time.as_secs_f64() * rate as f64).round() as u64;
                (Some(total.max(1)), time.as_nanos() as u64 + GRACE)
            }
        };
        let share = |total: u64, threads_before: u64| {
            let (turns, rest) = (total / (pipeline * threads), total % (pipeline * threads));
            turns * pipeline * threads_before + rest.min(pipeline * threads_before)
        };
        let (skipped, remaining) = match total {
            Some(total) => (share(total, thread), share(total, thread + 1) - share(total, thread)),
            None => (load.keyspace.unwrap_or(0) / threads * thread, u64::MAX),
        };
        let pace = load.rate.map(|rate| Pace {
            batch: thread,
            threads,
            nanos_per_batch: 1e9 * pipeline as f64 / rate as f64,
            span: 0.0,
        });
        Self { pipeline, remaining, deadline, skipped, pace }
    }

    /// When the next batch should be sent; none in a closed loop.
    pub fn intended(&self) -> Option<u64> {
        self.pace.as_ref().map(|pace| (pace.batch as f64 * pace.nanos_per_batch) as u64)
    }

    /// The time that the requests taken so far were spread over. An open loop's last reply can
    /// come sooner, which must not make its throughput exceed its rate.
    pub fn span(&self) -> u64 {
        self.pace.as_ref().map_or(0, |pace| pace.span as u64)
    }

    pub fn remaining(&self) -> u64 {
        self.remaining
    }

    pub fn next(&self, now: u64) -> Next {
        match self.intended() {
            _ if self.remaining == 0 || now >= self.deadline => Next::Never,
            Some(due) if due > now => Next::At(due),
            _ => Next::Now,
        }
    }

    /// Takes the next batch, and returns its size.
    pub fn take(&mut self) -> u64 {
        self.skip(1)
    }

    /// The size of the next `batches` together.
    fn skip(&mut self, batches: u64) -> u64 {
        let size = self.remaining.min(self.pipeline * batches);
        self.remaining -= size;
        if let Some(pace) = &mut self.pace {
            let taken = pace.batch as f64 + size as f64 / self.pipeline as f64;
            pace.span = taken * pace.nanos_per_batch;
            pace.batch += pace.threads * batches;
        }
        size
    }

    /// Gives up the requests of an open loop that were due by `now`, as at most about a thousand
    /// groups of an intended time and a size.
    pub fn abandon(mut self, now: u64) -> impl Iterator<Item = (u64, u64)> {
        let per_group = self.pace.as_ref().map_or(1, |pace| {
            let due = (now as f64 / pace.nanos_per_batch) as u64;
            let behind = due.saturating_sub(pace.batch) / pace.threads;
            behind.min(self.remaining / self.pipeline) / 1000 + 1
        });
        std::iter::from_fn(move || {
            let due = self.intended().filter(|&due| due <= now && self.remaining > 0)?;
            Some((due, self.skip(per_group)))
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::workload::{Plan, Settings};

    fn load(pipeline: usize, threads: usize, rate: Option<u64>) -> Load {
        Load {
            pipeline,
            threads,
            rate,
            ..Plan::new(&Settings::default()).unwrap().workloads[0].load
        }
    }

    #[test]
    fn threads_together_send_every_request_evenly() {
        let mut batches = Vec::new();
        for thread in 0..3 {
            let mut schedule = Schedule::new(&load(4, 3, Some(1000)), Length::Requests(30), thread);
            assert_eq!(schedule.skipped, batches.iter().map(|(_, size)| size).sum::<u64>());
            while schedule.next(0) != Next::Never {
                batches.push((schedule.intended().unwrap() / 1_000_000, schedule.take()));
            }
        }
        batches.sort();
        assert_eq!(batches, [(0, 4), (4, 4), (8, 4), (12, 4), (16, 4), (20, 4), (24, 4), (28, 2)]);
    }

    #[test]
    fn a_stall_moves_no_intended_time_and_loses_no_request() {
        let second = Length::Time(Duration::from_secs(1));
        let mut schedule = Schedule::new(&load(1, 1, Some(1_000_000)), second, 0);
        assert_eq!((schedule.next(0), schedule.take()), (Next::Now, 1));
        assert_eq!(schedule.next(999), Next::At(1000));
        assert_eq!((schedule.next(500_000_000), schedule.intended()), (Next::Now, Some(1000)));
        assert_eq!(schedule.next(2_000_000_000), Next::Never);
        let groups: Vec<_> = schedule.abandon(2_000_000_000).collect();
        assert!(groups.len() <= 1001);
        assert_eq!(groups.iter().map(|(_, size)| size).sum::<u64>(), 999_999);
    }
}
