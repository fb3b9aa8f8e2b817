//! One thread's loop: give each due batch to a free client, and time the replies.
//!
//! A client has one batch in flight at a time. In a closed loop a batch is due whenever a client
//! is free. In an open loop it is due by the clock, and its latency runs from then, so the wait for
//! a free client behind a stalled server is counted.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::cpu;
use super::driver::Driver;
use super::progress::Progress;
use super::schedule::{GRACE, Next, Schedule};
use super::tally::Tally;
use super::timeline::{Recorder, SECOND};
use super::traffic::{Phase, Traffic};
use crate::interrupt;

/// How often, in nanoseconds, progress is shown and silent connections are looked for.
const TICK: u64 = SECOND / 10;

/// Waking from sleep can take this many nanoseconds, so the last of a wait is spent polling.
const POLL_MARGIN: u64 = 500_000;

/// A poll that takes more nanoseconds than this was preempted, which used no CPU time.
const LONGEST_POLL: u64 = 20_000;

/// How often, in nanoseconds, a thread that is done looks whether the others' consumers are.
const SETTLING_PERIOD: u64 = 1_000_000;

/// Batches built between two looks at the replies, which bounds how late a reply is timed and
/// gives the server its first batch before the last is built.
const BATCHES_PER_TURN: usize = 16;

pub struct Worker<'a, D, T> {
    pub thread: usize,
    pub driver: D,
    pub traffic: T,
    pub timeout: Duration,
    pub progress: &'a Progress,
}

impl<D: Driver, T: Traffic> Worker<'_, D, T> {
    /// Runs the schedule from `start`, until it has ended and the last reply is in.
    pub fn run(
        &mut self,
        phase: Phase,
        mut schedule: Schedule,
        seed: u64,
        start: Instant,
    ) -> io::Result<Tally> {
        let Self { thread, driver, traffic, timeout, progress } = self;
        traffic.restart(phase, seed, schedule.skipped, start);
        let timeline = Some(&progress.timeline).filter(|_| phase == Phase::Measurement);
        let mut recorder = Recorder::new(timeline, *thread);
        while let Some(left) = start.checked_duration_since(Instant::now()) {
            std::thread::sleep(left.saturating_sub(Duration::from_nanos(POLL_MARGIN)));
        }
        let clock = || start.elapsed().as_nanos() as u64;
        let cpu_before = cpu::of_this_thread()?;
        let (mut now, mut next_tick, mut shown, mut polled) = (clock(), TICK, 0, 0);
        let mut is_interrupted = false;
        while !is_interrupted {
            let mut sent = 0;
            while sent < BATCHES_PER_TURN && schedule.next(now) == Next::Now && traffic.free() > 0 {
                traffic.send(driver, &mut schedule, clock());
                sent += 1;
            }
            traffic.flush(driver, now);
            let (next, free, open) = (schedule.next(now), traffic.free(), traffic.open());
            let is_done = open == 0 || (next == Next::Never && free == open);
            let sleep = match next {
                _ if is_done && traffic.is_settled(now, *timeout) => break,
                _ if is_done => SETTLING_PERIOD,
                Next::Now if free > 0 => 0,
                Next::At(due) if free > 0 => (due - now).saturating_sub(POLL_MARGIN).min(TICK),
                _ => TICK,
            };
            driver.wait(Duration::from_nanos(sleep))?;
            let (before, mut received) = (std::mem::replace(&mut now, clock()), false);
            let is_tick = now >= next_tick;
            if is_tick {
                recorder.advance(now, traffic.tally());
            }
            driver.drain(|index, input| {
                received = true;
                traffic.receive(index, input, now);
            });
            if sleep == 0 && sent == 0 && !received {
                polled += (now - before).min(LONGEST_POLL);
            }
            if is_tick {
                next_tick = (now / TICK + 1) * TICK;
                traffic.drop_silent(now, *timeout);
                let Tally { replies, dropped, .. } = traffic.tally();
                progress.answered.fetch_add(replies.answered - shown, Relaxed);
                progress.troubled.fetch_or(replies.errors + *dropped > 0, Relaxed);
                shown = replies.answered;
                is_interrupted = interrupt::has_come();
            }
        }
        let cpu = cpu::of_this_thread()? - cpu_before;
        let mut tally = std::mem::take(traffic.tally());
        let end = if is_interrupted { now } else { now.max(schedule.span()) };
        recorder.finish(end, &mut tally);
        tally.generator_cpu = cpu.saturating_sub(Duration::from_nanos(polled));
        tally.elapsed = Duration::from_nanos(end);
        // What fell due just before an interruption has not had its chance to be sent.
        let overdue = if is_interrupted { now.saturating_sub(GRACE) } else { now };
        for (due, count) in schedule.abandon(overdue) {
            tally.unsent += count;
            tally.latency.saturating_record_n(now - due, count);
        }
        Ok(tally)
    }
}
