//! Clients that send batches of single commands to one server, and only count the replies.

use std::collections::VecDeque;
use std::io;
use std::time::{Duration, Instant};

use super::driver::Driver;
use super::schedule::Schedule;
use super::tally::Tally;
use super::traffic::{Phase, Traffic};
use crate::reply::Scanner;
use crate::workload::Requests;

#[derive(Default)]
struct Connection {
    scanner: Scanner,
    /// The time that the latency of the batch in flight is taken from.
    origin: u64,
    /// When it last sent or received.
    active_at: u64,
    closed: bool,
}

pub struct Batches {
    requests: Requests,
    connections: Vec<Connection>,
    free: VecDeque<usize>,
    open: usize,
    /// Dropped, and yet to be closed in the driver.
    closing: Vec<usize>,
    tally: Tally,
}

impl Batches {
    pub fn new(connections: usize, requests: Requests) -> Self {
        Self {
            requests,
            connections: (0..connections).map(|_| Connection::default()).collect(),
            free: (0..connections).collect(),
            open: connections,
            closing: Vec::new(),
            tally: Tally::default(),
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

impl Traffic for Batches {
    fn restart(&mut self, _: Phase, seed: u64, skipped: u64, _: Instant) {
        self.requests.restart(seed, skipped);
        self.connections.iter_mut().for_each(|connection| connection.active_at = 0);
    }

    fn free(&self) -> usize {
        self.free.len()
    }

    fn open(&self) -> usize {
        self.open
    }

    #[inline]
    fn send(&mut self, driver: &mut impl Driver, schedule: &mut Schedule, now: u64) {
        let Some(index) = self.free.pop_front() else { return };
        let Some(output) = driver.output(index) else {
            return self.drop(index, "the server replied before it had the whole request");
        };
        let connection = &mut self.connections[index];
        connection.origin = now;
        if let Some(due) = schedule.intended() {
            connection.origin = due;
            self.tally.send_lag.saturating_record(now - due.max(connection.active_at));
        }
        connection.active_at = now;
        self.requests.fill(schedule.take() as usize, output, &mut connection.scanner.expected);
        connection.scanner.rewind();
        driver.send(index);
    }

    fn flush(&mut self, driver: &mut impl Driver, _: u64) {
        self.closing.drain(..).for_each(|index| driver.close(index));
    }

    #[inline]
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

    fn tally(&mut self) -> &mut Tally {
        &mut self.tally
    }
}
