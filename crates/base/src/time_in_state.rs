//! How long a condition has held, now and in all.

use std::sync::Mutex;
use std::time::{Duration, Instant};

/// The time of the spells that have ended, and the start of the present one.
#[derive(Default)]
pub struct TimeInState(Mutex<(Duration, Option<Instant>)>);

impl TimeInState {
    pub const fn new() -> Self {
        Self(Mutex::new((Duration::ZERO, None)))
    }

    pub fn set_running(&self, is_running: bool) {
        let (ended, since) = &mut *self.0.lock().unwrap();
        if is_running {
            since.get_or_insert_with(Instant::now);
        } else if let Some(since) = since.take() {
            *ended += since.elapsed();
        }
    }

    /// The length of the present spell, and of all together.
    pub fn read(&self) -> (Duration, Duration) {
        let (ended, since) = *self.0.lock().unwrap();
        let current = since.map_or(Duration::ZERO, |since| since.elapsed());
        (current, ended + current)
    }

    pub fn reset(&self) {
        let (ended, since) = &mut *self.0.lock().unwrap();
        (*ended, *since) = (Duration::ZERO, since.map(|_| Instant::now()));
    }
}
