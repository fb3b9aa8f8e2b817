//! A sentinel's state machine as the server holds it.

use minium_sentinel::{Millis, Sentinel};
use rustix::event::{EventfdFlags, eventfd};
use rustix::time::{ClockId, clock_gettime};
use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Mutex, MutexGuard};

pub struct SentinelState {
    /// Held while the file is written, so that nobody sees what a crash could undo.
    machine: Mutex<Sentinel>,
    /// Readable when a command has left actions for the sentinel's thread.
    pub waker: OwnedFd,
}

/// Setting the date does not move this clock, and it runs on while the machine is suspended.
pub fn now() -> Millis {
    let time = clock_gettime(ClockId::Boottime);
    time.tv_sec * 1000 + time.tv_nsec / 1_000_000
}

impl SentinelState {
    pub fn new(machine: Sentinel) -> io::Result<Self> {
        let waker = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self { machine: machine.into(), waker })
    }

    /// The state machine, as of now.
    pub fn lock(&self) -> MutexGuard<'_, Sentinel> {
        let mut machine = self.machine.lock().unwrap();
        machine.set_time(now());
        machine
    }

    pub fn wake(&self) {
        rustix::io::write(&self.waker, &1u64.to_ne_bytes()).expect("an eventfd takes 2^64 writes");
    }
}
