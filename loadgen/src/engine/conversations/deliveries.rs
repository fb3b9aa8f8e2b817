//! What the threads share about messages, since one may receive what another has sent.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::time::Instant;

use crate::engine::traffic::Phase;

pub struct Deliveries {
    /// Messages carry the time since then.
    pub epoch: Instant,
    phases: [Counts; 2],
    /// A client has been dropped, so some messages may never come.
    pub is_broken: AtomicBool,
}

pub struct Counts {
    /// Tells this phase's messages from any that a queue still holds.
    pub mark: u32,
    /// Threads that may send more.
    pub senders: AtomicUsize,
    pub due: AtomicU64,
    pub made: AtomicU64,
}

impl Deliveries {
    pub fn new(threads: usize) -> Self {
        let counts = |()| Counts {
            mark: fastrand::u32(..),
            senders: threads.into(),
            due: 0.into(),
            made: 0.into(),
        };
        Self { epoch: Instant::now(), phases: [(); 2].map(counts), is_broken: false.into() }
    }

    pub fn of(&self, phase: Phase) -> &Counts {
        &self.phases[phase as usize]
    }
}

impl Counts {
    pub fn missing(&self) -> u64 {
        self.due.load(SeqCst).saturating_sub(self.made.load(SeqCst))
    }
}
