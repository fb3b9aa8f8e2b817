//! Frees large values and whole tables on a thread of its own, so that no core stalls on them.

use minium_base::config::Config;
use minium_base::{bulk, scheduling};
use minium_types::value::Value;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};
use std::sync::mpsc::{SendError, Sender, channel};
use std::time::{Duration, Instant};

/// Freeing this many allocations on the spot is quicker than handing them over.
pub(crate) const MAX_FREED_IN_PLACE: usize = 64;
/// Once garbage has waited this long, freeing it no longer gives way to the cores.
const PATIENCE: Duration = Duration::from_millis(500);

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

pub struct Reclaimer {
    /// Set for each cause whose `lazyfree-lazy-*` setting is off.
    is_eager: [AtomicBool; Cause::Unlink as usize + 1],
    backlog: Arc<Backlog>,
    /// The thread ends when this is dropped.
    queue: Sender<Garbage>,
}

#[derive(Default)]
#[repr(align(128))]
struct Backlog {
    objects: AtomicUsize,
    bytes: AtomicUsize,
    /// Those whose size is unknown.
    tables: AtomicUsize,
    freed: AtomicUsize,
}

struct Garbage {
    content: Box<dyn Send>,
    objects: usize,
    /// Unknown for a table.
    bytes: Option<usize>,
    queued_at: Instant,
}

impl Backlog {
    /// The counter that `garbage` adds to, and by how much.
    fn size_of(&self, garbage: &Garbage) -> (&AtomicUsize, usize) {
        garbage.bytes.map_or((&self.tables, 1), |bytes| (&self.bytes, bytes))
    }

    fn free(&self, garbage: Garbage) {
        let (pending, size) = self.size_of(&garbage);
        scheduling::drop_giving_way(garbage.content, garbage.queued_at + PATIENCE);
        pending.fetch_sub(size, SeqCst);
        self.freed.fetch_add(garbage.objects, Relaxed);
        self.objects.fetch_sub(garbage.objects, SeqCst);
    }
}

impl Reclaimer {
    pub(super) fn start(config: &Config) -> io::Result<Self> {
        let (queue, receiver) = channel();
        let reclaimer = Self { is_eager: Default::default(), backlog: Arc::default(), queue };
        reclaimer.configure(config);
        let backlog = Arc::clone(&reclaimer.backlog);
        let work = move || {
            scheduling::run_in_background();
            receiver.into_iter().for_each(|garbage| backlog.free(garbage))
        };
        std::thread::Builder::new().name("reclaim".into()).spawn(work)?;
        Ok(reclaimer)
    }

    /// One with no thread, which frees everything on the spot.
    pub(super) fn without_thread() -> Self {
        Self { is_eager: Default::default(), backlog: Arc::default(), queue: channel().0 }
    }

    pub fn configure(&self, config: &Config) {
        for (cause, is_lazy) in [
            (Cause::Eviction, config.lazyfree_lazy_eviction),
            (Cause::Expiry, config.lazyfree_lazy_expire),
            (Cause::Server, config.lazyfree_lazy_server_del),
            (Cause::Del, config.lazyfree_lazy_user_del),
        ] {
            self.is_eager[cause as usize].store(!is_lazy, Relaxed);
        }
    }

    /// How many values wait to be freed, and how many have been since the count was reset.
    pub fn counts(&self) -> (usize, usize) {
        (self.backlog.objects.load(SeqCst), self.backlog.freed.load(Relaxed))
    }

    /// About how much the values that wait to be freed hold, if that is known.
    pub fn pending_bytes(&self) -> Option<usize> {
        (self.backlog.tables.load(SeqCst) == 0).then(|| self.backlog.bytes.load(SeqCst))
    }

    pub fn reset_count(&self) {
        self.backlog.freed.store(0, Relaxed);
    }

    #[inline]
    pub(crate) fn is_lazy(&self, cause: Cause) -> bool {
        !self.is_eager[cause as usize].load(Relaxed)
    }

    #[inline]
    pub(crate) fn free_value(&self, value: Value, cause: Cause) {
        if let Value::Module(module) = &value {
            module.0.unlink();
        }
        let is_large = value.allocations() > MAX_FREED_IN_PLACE
            || value.string().is_some_and(|string| string.len() > *bulk::LENGTHS.end());
        if is_large && self.is_lazy(cause) {
            self.enqueue(1, Some(value.heap_bytes()), Box::new(value));
        }
    }

    /// Frees something that was taken out of a value, and owns about this many allocations.
    pub fn free_part(&self, allocations: usize, part: impl Send + 'static) {
        if allocations > MAX_FREED_IN_PLACE {
            self.enqueue(1, Some(0), Box::new(part));
        }
    }

    /// Has `then` called, on the reclaim thread, once all that waits now has been freed.
    pub fn after_backlog(&self, then: impl FnOnce() + Send + 'static) {
        struct OnDrop<F: FnOnce()>(Option<F>);
        impl<F: FnOnce()> Drop for OnDrop<F> {
            fn drop(&mut self) {
                self.0.take().into_iter().for_each(|then| then());
            }
        }
        self.free_uncounted(Box::new(OnDrop(Some(then))));
    }

    /// Frees something of the server's own, which the statistics leave out.
    pub(crate) fn free_uncounted(&self, garbage: Box<dyn Send>) {
        self.enqueue(0, Some(0), garbage);
    }

    pub(crate) fn expect_unmeasured(&self) -> Unmeasured {
        self.backlog.tables.fetch_add(1, SeqCst);
        Unmeasured(Arc::clone(&self.backlog))
    }

    #[cold]
    pub(crate) fn enqueue(&self, objects: usize, bytes: Option<usize>, content: Box<dyn Send>) {
        let garbage = Garbage { content, objects, bytes, queued_at: Instant::now() };
        let (pending, size) = self.backlog.size_of(&garbage);
        pending.fetch_add(size, SeqCst);
        self.backlog.objects.fetch_add(objects, SeqCst);
        if let Err(SendError(garbage)) = self.queue.send(garbage) {
            self.backlog.free(garbage);
        }
    }
}

/// While it lives, a table of unknown size is on its way out.
pub(crate) struct Unmeasured(Arc<Backlog>);

impl Drop for Unmeasured {
    fn drop(&mut self) {
        self.0.tables.fetch_sub(1, SeqCst);
    }
}
