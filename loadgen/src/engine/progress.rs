//! What standard error shows of a run going on: a line that changes, if it is a terminal, and on
//! request a line for each second.

use std::io::{IsTerminal, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::tally::Second;
use super::timeline::Timeline;
use crate::units::{grouped, micros};

const PERIOD: Duration = Duration::from_millis(500);

pub struct Progress {
    pub answered: AtomicU64,
    pub warming_up: AtomicBool,
    /// Whether there has been an error or a dropped connection.
    pub troubled: AtomicBool,
    pub timeline: Timeline,
}

impl Progress {
    pub fn new(threads: usize, warms_up: bool) -> Self {
        Self {
            answered: 0.into(),
            warming_up: warms_up.into(),
            troubled: false.into(),
            timeline: Timeline::new(threads),
        }
    }

    /// Keeps the line up to date during `work`, and erases it afterwards.
    pub fn show_during<T>(&self, label: &str, per_second: bool, work: impl FnOnce() -> T) -> T {
        let is_terminal = std::io::stderr().is_terminal();
        if !is_terminal && !per_second {
            return work();
        }
        let label = label.escape_debug().to_string();
        std::thread::scope(|scope| {
            let (_running, stopped) = mpsc::channel();
            scope.spawn(move || self.show(&label, per_second, is_terminal, &stopped));
            work()
        })
    }

    fn show(&self, label: &str, per_second: bool, is_terminal: bool, stopped: &Receiver<()>) {
        let (start, mut before, mut seen, mut p99) = (Instant::now(), 0, 0, String::new());
        let erase = if is_terminal { "\r\x1b[K" } else { "" };
        loop {
            let is_running = stopped.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout);
            let mut text = String::from(erase);
            for second in self.timeline.since(seen) {
                (seen, p99) = (seen + 1, format!(", p99 {}", micros(second.p99_us)));
                text.extend(per_second.then(|| format!("{label}: {}\n", describe(&second))));
            }
            let answered = self.answered.load(Relaxed);
            let rate = (answered - std::mem::replace(&mut before, answered)) as f64;
            if is_terminal && is_running {
                // With wrapping turned off, so that a long line can be overwritten in turn.
                text += &format!(
                    "\x1b[?7l{label}: {:.1} s, {} req/s{p99}{}{}\x1b[?7h",
                    start.elapsed().as_secs_f64(),
                    grouped(rate / PERIOD.as_secs_f64()),
                    if self.warming_up.load(Relaxed) { ", warming up" } else { "" },
                    if self.troubled.load(Relaxed) { ", with errors" } else { "" },
                );
            }
            // A terminal that has gone away is no reason to stop the run.
            let _ = std::io::stderr().write_all(text.as_bytes());
            if !is_running {
                return;
            }
        }
    }
}

fn describe(&Second { second, rps, errors, p50_us, p99_us, max_us, .. }: &Second) -> String {
    let [p50, p99, max] = [p50_us, p99_us, max_us].map(micros);
    let rps = grouped(rps);
    format!("second {second}, {rps} req/s, p50 {p50}, p99 {p99}, max {max}, {errors} errors")
}
