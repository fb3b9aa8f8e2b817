//! Batches, and the station at which each shard receives them.

use super::sync::{AtomicU64, AtomicUsize, Consumer, Mutex, keep};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

/// A core may have this many batches unfinished. Each queue holds as many, so a push never fails.
pub const MOST_IN_FLIGHT: usize = 4;

/// A batch's place in the one order.
pub type Ticket = u64;

/// Stamps that are not tickets yet. While a batch is filling, its stops are still being queued.
pub(super) const FILLING: u64 = u64::MAX;
pub(super) const READY: u64 = u64::MAX - 1;

/// Work `W` for shards of type `S`. A finished batch can be submitted again.
pub struct Batch<S, W> {
    pub work: W,
    pub(super) home: usize,
    pub(super) stamp: AtomicU64,
    /// How many of its stops have not been reached.
    pub(super) absent: AtomicUsize,
    /// The shards that are waiting for its section.
    pub(super) reserved: Mutex<Vec<Box<Station<S, W>>>>,
}

impl<S, W> Batch<S, W> {
    /// Whether it has run at every stop. Its section, if it has one, can then be run.
    pub fn has_arrived(&self) -> bool {
        self.absent.load(SeqCst) == 0
    }

    /// Gives a ready batch its ticket. Whoever needs it first draws it, so nobody waits for a slow core.
    pub(super) fn settle(&self, counter: &AtomicU64) -> Ticket {
        let drawn = counter.fetch_add(1, SeqCst);
        self.stamp.compare_exchange(READY, drawn, SeqCst, SeqCst).map_or_else(|won| won, |_| drawn)
    }
}

pub(super) struct Parcel<S, W> {
    pub batch: Arc<Batch<S, W>>,
    pub reserves: bool,
}

/// A shard, with the consuming end of each core's queue to it.
pub(super) struct Station<S, W> {
    pub index: usize,
    /// Empty only while a section runs.
    pub shard: Option<S>,
    pub queues: Vec<Consumer<Parcel<S, W>>>,
    /// The cores whose queues may have something, so that a drain does not look at the others.
    pub active: Vec<usize>,
}

impl<S, W> Station<S, W> {
    /// Takes the queued batch with the least ticket, if that is below `horizon`.
    ///
    /// A ticket below the horizon was drawn before the horizon was read, when all of its batch's
    /// stops were already queued. So no batch with a lesser ticket can still be on its way.
    pub fn pop_least(
        &mut self,
        horizon: Ticket,
        counter: &AtomicU64,
    ) -> Option<(Parcel<S, W>, Ticket)> {
        let (mut least, mut from) = (horizon, None);
        self.active.retain(|&core| {
            let Ok(head) = self.queues[core].peek() else { return false };
            let mut stamp = head.batch.stamp.load(SeqCst);
            if stamp == READY && keep("settle") {
                stamp = head.batch.settle(counter);
            }
            if stamp < least {
                (least, from) = (stamp, Some(core));
            }
            true
        });
        Some((self.queues[from?].pop().ok()?, least))
    }
}
