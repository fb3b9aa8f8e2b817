//! Batches, and the input at which each shard receives them.

use super::sync::{AtomicU64, AtomicUsize, Consumer, Mutex, keep};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

/// A core may have this many batches unfinished. Each queue holds as many, so a push never fails.
pub const MAX_IN_FLIGHT: usize = 4;

/// A batch's place in the one order.
pub type Ticket = u64;

/// Stamps that are not tickets yet. While a batch is filling, its stops are still being queued.
pub(crate) const FILLING: u64 = u64::MAX;
pub(crate) const READY: u64 = u64::MAX - 1;

/// Work `W` for shards of type `S`. A finished batch can be submitted again.
pub struct Batch<S, W> {
    pub work: W,
    pub(crate) home: usize,
    pub(crate) stamp: AtomicU64,
    /// How many of its stops have not been reached.
    pub(crate) absent: AtomicUsize,
    /// The shards that are waiting for its section.
    pub(crate) reserved: Mutex<Vec<Box<ShardInput<S, W>>>>,
}

impl<S, W> Batch<S, W> {
    /// Whether it has run at every stop. Its section, if it has one, can then be run.
    pub fn has_arrived(&self) -> bool {
        self.absent.load(SeqCst) == 0
    }

    /// Gives a ready batch its ticket. Whoever needs it first draws it, so nobody waits for a slow core.
    pub(crate) fn settle(&self, counter: &AtomicU64) -> Ticket {
        let drawn = counter.fetch_add(1, SeqCst);
        self.stamp.compare_exchange(READY, drawn, SeqCst, SeqCst).map_or_else(|won| won, |_| drawn)
    }
}

pub(crate) struct QueuedPart<S, W> {
    pub batch: Arc<Batch<S, W>>,
    pub reserves: bool,
}

/// A shard, with the consuming end of each core's queue to it.
pub(crate) struct ShardInput<S, W> {
    pub index: usize,
    /// Empty only while a section runs.
    pub shard: Option<S>,
    pub queues: Vec<Consumer<QueuedPart<S, W>>>,
    /// The cores whose queues may have something, so that a drain does not look at the others.
    pub active: Vec<usize>,
}

impl<S, W> ShardInput<S, W> {
    /// Takes the queued batch with the least ticket, if that is below `horizon`.
    ///
    /// A ticket below the horizon was drawn before the horizon was read, when all of its batch's
    /// stops were already queued. So no batch with a lesser ticket can still be on its way.
    pub fn pop_least(
        &mut self,
        horizon: Ticket,
        counter: &AtomicU64,
    ) -> Option<(QueuedPart<S, W>, Ticket)> {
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
