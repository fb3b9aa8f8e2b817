//! One thread's loop: give each due batch to a free connection, and time the replies.
//!
//! A connection has one batch in flight at a time. In a closed loop a batch is due whenever a
//! connection is free. In an open loop it is due by the clock, and its latency runs from then, so
//! the wait for a free connection behind a stalled server is counted.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::driver::Driver;
use super::progress::Progress;
use super::schedule::{Next, Schedule};
use super::{Tally, cpu};
use crate::reply::Scanner;
use crate::workload::Requests;

/// How often, in nanoseconds, progress is shown and silent connections are looked for.
const TICK: u64 = 100_000_000;

/// Waking from sleep can take this many nanoseconds, so the last of a wait is spent polling.
const POLL_MARGIN: u64 = 500_000;

/// Batches built between two looks at the replies, which bounds how late a reply is timed and
/// gives the server its first batch before the last is built.
const BATCHES_PER_TURN: usize = 16;

#[derive(Default)]
struct Connection {
    scanner: Scanner,
    /// The time that the latency of the batch in flight is taken from.
    origin: u64,
    /// When it last sent or received.
    active_at: u64,
    closed: bool,
}

pub struct Worker<'a, D> {
    driver: D,
    requests: Requests,
    pool: Pool,
    timeout: Duration,
    progress: &'a Progress,
}

/// The connections, and what they have seen in this run.
struct Pool {
    connections: Vec<Connection>,
    free: VecDeque<usize>,
    open: usize,
    /// Dropped, and yet to be closed in the driver.
    closing: Vec<usize>,
    tally: Tally,
}

impl<'a, D: Driver> Worker<'a, D> {
    pub fn new(
        driver: D,
        connections: usize,
        requests: Requests,
        timeout: Duration,
        progress: &'a Progress,
    ) -> Self {
        let pool = Pool {
            connections: (0..connections).map(|_| Connection::default()).collect(),
            free: (0..connections).collect(),
            open: connections,
            closing: Vec::new(),
            tally: Tally::default(),
        };
        Self { driver, requests, pool, timeout, progress }
    }

    /// Runs the schedule from `start`, until it has ended and the last reply is in.
    pub fn run(&mut self, mut schedule: Schedule, seed: u64, start: Instant) -> io::Result<Tally> {
        self.requests.restart(seed, schedule.skipped);
        self.pool.connections.iter_mut().for_each(|connection| connection.active_at = 0);
        while let Some(left) = start.checked_duration_since(Instant::now()) {
            std::thread::sleep(left.saturating_sub(Duration::from_nanos(POLL_MARGIN)));
        }
        let clock = || start.elapsed().as_nanos() as u64;
        let cpu_before = cpu::of_this_thread()?;
        let (mut now, mut next_tick, mut shown, mut polled) = (clock(), TICK, 0, 0);
        loop {
            let mut sent = 0;
            while sent < BATCHES_PER_TURN
                && schedule.next(now) == Next::Now
                && let Some(index) = self.pool.free.pop_front()
            {
                self.send(index, &mut schedule, clock());
                sent += 1;
            }
            let (next, free) = (schedule.next(now), self.pool.free.len());
            if self.pool.open == 0 || (next == Next::Never && free == self.pool.open) {
                break;
            }
            let sleep = match next {
                Next::Now if free > 0 => 0,
                Next::At(due) if free > 0 => (due - now).saturating_sub(POLL_MARGIN).min(TICK),
                _ => TICK,
            };
            self.driver.wait(Duration::from_nanos(sleep))?;
            let (before, mut received) = (std::mem::replace(&mut now, clock()), false);
            self.driver.drain(|index, input| {
                received = true;
                self.pool.receive(index, input, now);
            });
            if sleep == 0 && sent == 0 && !received {
                polled += now - before;
            }
            if now >= next_tick {
                next_tick = now + TICK;
                self.pool.drop_silent(now, self.timeout);
                let replies = &self.pool.tally.replies;
                self.progress.answered.fetch_add(replies.answered - shown, Relaxed);
                self.progress
                    .troubled
                    .fetch_or(replies.errors + self.pool.tally.dropped > 0, Relaxed);
                shown = replies.answered;
            }
            self.pool.closing.drain(..).for_each(|index| self.driver.close(index));
        }
        let cpu = cpu::of_this_thread()? - cpu_before;
        let mut tally = std::mem::take(&mut self.pool.tally);
        tally.generator_cpu = cpu.saturating_sub(Duration::from_nanos(polled));
        tally.elapsed = Duration::from_nanos(now.max(schedule.span()));
        for (due, count) in schedule.abandon(now) {
            tally.unsent += count;
            tally.latency.saturating_record_n(now - due, count);
        }
        Ok(tally)
    }

    fn send(&mut self, index: usize, schedule: &mut Schedule, now: u64) {
        let Some(output) = self.driver.output(index) else {
            return self.pool.drop(index, "the server replied before it had the whole request");
        };
        let connection = &mut self.pool.connections[index];
        connection.origin = now;
        if let Some(due) = schedule.intended() {
            connection.origin = due;
            self.pool.tally.send_lag.saturating_record(now - due.max(connection.active_at));
        }
        connection.active_at = now;
        self.requests.fill(schedule.take() as usize, output, &mut connection.scanner.expected);
        connection.scanner.rewind();
        self.driver.send(index);
    }
}

impl Pool {
    fn receive(&mut self, index: usize, input: io::Result<&[u8]>, now: u64) {
        let connection = &mut self.connections[index];
        let input = match input {
            _ if connection.closed => return,
            Ok([]) => return self.drop(index, super::HUNG_UP),
            Ok(input) => input,
            Err(error) => return self.drop(index, error),
        };
        let (was_busy, answered) =
            (connection.scanner.outstanding() > 0, self.tally.replies.answered);
        let scanned = connection.scanner.feed(input, &mut self.tally.replies);
        let answered = self.tally.replies.answered - answered;
        if answered > 0 {
            self.tally.latency.saturating_record_n(now - connection.origin, answered);
        }
        connection.active_at = now;
        match scanned {
            Ok(()) if was_busy && connection.scanner.outstanding() == 0 => {
                self.free.push_back(index)
            }
            Ok(()) => {}
            Err(fault) => self.drop(index, fault),
        }
    }

    fn drop_silent(&mut self, now: u64, timeout: Duration) {
        for index in 0..self.connections.len() {
            let Connection { scanner, active_at, closed, .. } = &self.connections[index];
            if !closed
                && scanner.outstanding() > 0
                && Duration::from_nanos(now - active_at) > timeout
            {
                self.drop(index, super::silence(timeout));
            }
        }
    }

    #[cold]
    fn drop(&mut self, index: usize, cause: impl ToString) {
        let connection = &mut self.connections[index];
        connection.closed = true;
        if connection.scanner.outstanding() == 0 {
            self.free.retain(|&free| free != index);
        }
        self.open -= 1;
        self.closing.push(index);
        self.tally.dropped += 1;
        self.tally.lost += connection.scanner.outstanding() as u64;
        self.tally.first_drop.get_or_insert_with(|| cause.to_string());
    }
}
