//! Whether a core is asleep, kept so that a wake-up is never lost and seldom costs a system call.

use super::sync::{AtomicU8, keep};
use std::sync::atomic::Ordering::SeqCst;

const AWAKE: u8 = 0;
const RUNG: u8 = 1;
const ASLEEP: u8 = 2;

#[repr(align(128))]
pub struct WakeState(AtomicU8);

impl WakeState {
    pub fn new() -> Self {
        Self(AtomicU8::new(AWAKE))
    }

    /// Returns whether the core was asleep, and so must be woken by the caller.
    #[must_use]
    pub fn ring(&self) -> bool {
        self.0.swap(RUNG, SeqCst) == ASLEEP
    }

    pub fn is_asleep(&self) -> bool {
        self.0.load(SeqCst) == ASLEEP
    }

    /// The core is about to look at everything that it could have been rung for.
    pub fn answer(&self) {
        self.0.swap(AWAKE, SeqCst);
    }

    /// Fails if the bell was rung since `answer`.
    #[must_use]
    pub fn try_sleep(&self) -> bool {
        if !keep("recheck") {
            self.0.swap(AWAKE, SeqCst);
        }
        self.0.compare_exchange(AWAKE, ASLEEP, SeqCst, SeqCst).is_ok()
    }
}
