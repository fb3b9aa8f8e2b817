//! Frees large values and whole tables on a thread of its own, so that no core stalls on them.

use super::Table;
use crate::value::Value;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Sender, channel};

/// Freeing this many allocations on the spot is quicker than handing them over.
const MOST_FREED_IN_PLACE: usize = 64;

static PENDING: AtomicUsize = AtomicUsize::new(0);
static FREED: AtomicUsize = AtomicUsize::new(0);

static QUEUE: LazyLock<Sender<(Box<dyn Send>, usize)>> = LazyLock::new(|| {
    let (sender, receiver) = channel();
    let work = move || {
        for (garbage, objects) in receiver {
            drop(garbage);
            FREED.fetch_add(objects, Relaxed);
            PENDING.fetch_sub(objects, Relaxed);
        }
    };
    std::thread::Builder::new().name("reclaim".into()).spawn(work).expect("a thread can start");
    sender
});

/// Starts the thread. Called before cores are pinned, so that it does not inherit one's affinity.
pub fn start() {
    LazyLock::force(&QUEUE);
}

/// How many values wait to be freed, and how many have been since the count was reset.
pub fn counts() -> (usize, usize) {
    (PENDING.load(Relaxed), FREED.load(Relaxed))
}

pub fn reset_count() {
    FREED.store(0, Relaxed);
}

#[inline]
pub fn value(value: Value) {
    part(value.allocations(), value);
}

/// Frees something that was taken out of a value, and owns about this many allocations.
#[inline]
pub fn part(allocations: usize, part: impl Send + 'static) {
    if allocations > MOST_FREED_IN_PLACE {
        hand_over(Box::new(part), 1);
    }
}

pub(super) fn table(table: Table) {
    let keys = table.len();
    if keys > 0 {
        hand_over(Box::new(table), keys);
    }
}

#[cold]
fn hand_over(garbage: Box<dyn Send>, objects: usize) {
    PENDING.fetch_add(objects, Relaxed);
    QUEUE.send((garbage, objects)).expect("the reclaim thread never ends");
}
