//! What a worker's loop needs from the clients that it drives.

use std::io;
use std::time::{Duration, Instant};

use super::driver::Driver;
use super::schedule::Schedule;
use super::tally::Tally;

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    WarmUp,
    Measurement,
}

/// Times are in nanoseconds since the phase's `start`.
pub trait Traffic {
    fn restart(&mut self, phase: Phase, seed: u64, skipped: u64, start: Instant);

    /// Clients that have no batch in flight.
    fn free(&self) -> usize;

    /// Clients that have not been dropped.
    fn open(&self) -> usize;

    /// Gives the schedule's next batch to a free client.
    fn send(&mut self, driver: &mut impl Driver, schedule: &mut Schedule, now: u64);

    /// Does what the batches and replies since the last call have left for the driver to do.
    fn flush(&mut self, driver: &mut impl Driver, now: u64);

    fn receive(&mut self, connection: usize, input: io::Result<&[u8]>, now: u64);

    fn drop_silent(&mut self, now: u64, timeout: Duration);

    /// Asked once the last batch is answered, until there is nothing else to wait for.
    fn is_settled(&mut self, _now: u64, _timeout: Duration) -> bool {
        true
    }

    fn tally(&mut self) -> &mut Tally;
}
