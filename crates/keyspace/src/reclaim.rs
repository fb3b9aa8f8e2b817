//! Frees large values and whole tables on a thread of its own, so that no core stalls on them.

use super::Table;
use minium_base::config::Config;
use minium_types::value::Value;
use std::io;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};
use std::sync::mpsc::{Sender, channel};

/// Freeing this many allocations on the spot is quicker than handing them over.
const MAX_FREED_IN_PLACE: usize = 64;

/// Why a value is freed, which says what setting may have it freed on the spot.
#[derive(Clone, Copy)]
pub enum Cause {
    Eviction,
    Expiry,
    /// As a side effect, as when its key is overwritten.
    Server,
    Del,
    Unlink,
}

/// Set for each cause whose `lazyfree-lazy-*` setting is off.
static IS_EAGER: [AtomicBool; Cause::Unlink as usize + 1] = [const { AtomicBool::new(false) }; _];

static PENDING: AtomicUsize = AtomicUsize::new(0);
static PENDING_BYTES: AtomicUsize = AtomicUsize::new(0);
static PENDING_TABLES: AtomicUsize = AtomicUsize::new(0);
static FREED: AtomicUsize = AtomicUsize::new(0);

struct Garbage {
    content: Box<dyn Send>,
    objects: usize,
    /// Unknown for a table.
    bytes: Option<usize>,
}

impl Garbage {
    fn weight(&self) -> (&'static AtomicUsize, usize) {
        self.bytes.map_or((&PENDING_TABLES, 1), |bytes| (&PENDING_BYTES, bytes))
    }
}

static QUEUE: LazyLock<io::Result<Sender<Garbage>>> = LazyLock::new(|| {
    let (sender, receiver) = channel::<Garbage>();
    let work = move || {
        for garbage in receiver {
            let (pending, weight) = garbage.weight();
            drop(garbage.content);
            pending.fetch_sub(weight, SeqCst);
            FREED.fetch_add(garbage.objects, Relaxed);
            PENDING.fetch_sub(garbage.objects, SeqCst);
        }
    };
    std::thread::Builder::new().name("reclaim".into()).spawn(work).map(|_| sender)
});

/// Starts the thread. Called before cores are pinned, so that it does not inherit one's affinity.
pub fn start(config: &Config) -> io::Result<()> {
    configure(config);
    QUEUE.as_ref().map(drop).map_err(io::Error::other)
}

pub fn configure(config: &Config) {
    for (cause, is_lazy) in [
        (Cause::Eviction, config.lazyfree_lazy_eviction),
        (Cause::Expiry, config.lazyfree_lazy_expire),
        (Cause::Server, config.lazyfree_lazy_server_del),
        (Cause::Del, config.lazyfree_lazy_user_del),
    ] {
        IS_EAGER[cause as usize].store(!is_lazy, Relaxed);
    }
}

/// How many values wait to be freed, and how many have been since the count was reset.
pub fn counts() -> (usize, usize) {
    (PENDING.load(SeqCst), FREED.load(Relaxed))
}

/// About how much the values that wait to be freed hold, if that is known.
pub fn pending_bytes() -> Option<usize> {
    (PENDING_TABLES.load(SeqCst) == 0).then(|| PENDING_BYTES.load(SeqCst))
}

pub fn reset_count() {
    FREED.store(0, Relaxed);
}

#[inline]
pub fn value(value: Value, cause: Cause) {
    if value.allocations() > MAX_FREED_IN_PLACE && !IS_EAGER[cause as usize].load(Relaxed) {
        hand_over(1, Some(value.heap_bytes()), Box::new(value));
    }
}

/// Frees something that was taken out of a value, and owns about this many allocations.
pub fn part(allocations: usize, part: impl Send + 'static) {
    if allocations > MAX_FREED_IN_PLACE {
        hand_over(1, Some(0), Box::new(part));
    }
}

pub(crate) fn table(table: Table) {
    let keys = table.len();
    if keys > MAX_FREED_IN_PLACE {
        hand_over(keys, None, Box::new(table));
    } else if keys > 0 {
        let bytes = table.records().iter().map(super::Record::footprint).sum();
        hand_over(keys, Some(bytes), Box::new(table));
    }
}

/// Frees a table that is known to hold about `bytes`.
pub(crate) fn measured_table(table: Table, bytes: usize) {
    hand_over(table.len(), Some(bytes), Box::new(table));
}

/// While it lives, a table of unknown size is on its way out.
pub(crate) struct Unmeasured(());

impl Unmeasured {
    pub(crate) fn new() -> Self {
        PENDING_TABLES.fetch_add(1, SeqCst);
        Self(())
    }
}

impl Drop for Unmeasured {
    fn drop(&mut self) {
        PENDING_TABLES.fetch_sub(1, SeqCst);
    }
}

#[cold]
fn hand_over(objects: usize, bytes: Option<usize>, content: Box<dyn Send>) {
    let garbage = Garbage { content, objects, bytes };
    let (pending, weight) = garbage.weight();
    pending.fetch_add(weight, SeqCst);
    PENDING.fetch_add(objects, SeqCst);
    QUEUE.as_ref().expect("it has started").send(garbage).expect("the reclaim thread never ends");
}
