//! Which batches pass through the sequencer, and their places there.

use crate::batch::Batch;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::{Mutex, MutexGuard};

/// Which batches must pass through the sequencer.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ordered {
    /// Those with a listener's commands, or that may make a listener.
    #[default]
    Listeners,
    /// Also those that may publish.
    Publishers,
    /// Any command may cause a push, or be journaled.
    All,
}

impl Ordered {
    #[inline]
    pub fn covers(self, batch: &Batch) -> bool {
        match self {
            Self::Listeners => false,
            Self::Publishers => batch.may_push,
            Self::All => !batch.stops().is_empty(),
        }
    }
}

/// The least that any of a core's unfinished batches was submitted under. Only that core sets it.
pub struct OrderedInFlight(AtomicU8);

impl Default for OrderedInFlight {
    fn default() -> Self {
        Self(u8::MAX.into())
    }
}

impl OrderedInFlight {
    #[inline]
    pub fn set(&self, ordered: Ordered) {
        if self.0.load(Relaxed) != ordered as u8 {
            self.0.store(ordered as u8, SeqCst);
        }
    }

    #[inline]
    pub fn clear(&self) {
        self.0.store(u8::MAX, Release);
    }

    pub fn is_below(&self, ordered: Ordered) -> bool {
        self.0.load(SeqCst) < ordered as u8
    }
}

/// A batch draws its turn under the lock that it holds for its ticket, so both are in one order.
#[derive(Default)]
#[repr(align(128))]
pub struct Turns(Mutex<u64>);

pub struct NextTurn<'a>(MutexGuard<'a, u64>);

impl Turns {
    pub fn lock(&self) -> NextTurn<'_> {
        NextTurn(self.0.lock().unwrap())
    }
}

impl NextTurn<'_> {
    pub fn draw(mut self) -> u64 {
        *self.0 += 1;
        *self.0 - 1
    }
}
