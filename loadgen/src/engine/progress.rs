//! The line that shows a run going on, when standard error is a terminal.

use std::io::{IsTerminal, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use crate::units::grouped;

#[derive(Default)]
pub struct Progress {
    pub answered: AtomicU64,
    pub warming_up: AtomicBool,
    /// Whether there has been an error or a dropped connection.
    pub troubled: AtomicBool,
}

impl Progress {
    /// Keeps the line up to date during `work`, and erases it afterwards.
    pub fn show_during<T>(&self, label: &str, work: impl FnOnce() -> T) -> T {
        if !std::io::stderr().is_terminal() {
            return work();
        }
        std::thread::scope(|scope| {
            let (_running, stopped) = mpsc::channel::<()>();
            scope.spawn(move || {
                let (start, mut before) = (Instant::now(), 0);
                const PERIOD: Duration = Duration::from_millis(500);
                while stopped.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout) {
                    let answered = self.answered.load(Relaxed);
                    let rate = (answered - before) as f64 / PERIOD.as_secs_f64();
                    before = answered;
                    draw(&format!(
                        "{}: {:.1} s, {} req/s{}{}",
                        label.escape_debug(),
                        start.elapsed().as_secs_f64(),
                        grouped(rate),
                        if self.warming_up.load(Relaxed) { ", warming up" } else { "" },
                        if self.troubled.load(Relaxed) { ", with errors" } else { "" },
                    ));
                }
                draw("");
            });
            work()
        })
    }
}

/// Overwrites the line, with wrapping turned off so that a long one can be overwritten in turn.
fn draw(line: &str) {
    // A terminal that has gone away is no reason to stop the run.
    let _ = std::io::stderr().write_all(format!("\r\x1b[K\x1b[?7l{line}\x1b[?7h").as_bytes());
}
