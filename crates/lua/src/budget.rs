//! The one limit on the memory of all interpreters, and of the buffers that their natives fill.
//!
//! A heap is charged in steps, so that most allocations touch no shared memory. Interpreters that
//! nobody is running may be left here, to be freed in the background or when memory runs short.

use super::interface::Purpose;
use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

const MIN_LIMIT: usize = 1_000_000_000;
const STEP: usize = 32 << 10;
/// The last sixteenth of the limit is kept for heaps under this size, so that a script that hoards
/// does not fail the ordinary ones beside it.
const MODEST_HEAP: usize = 4 << 20;
const SWEEP_INTERVAL: Duration = Duration::from_millis(400);
/// The account after those of the two purposes.
const BUFFERS: usize = 2;

struct Budget {
    limit: AtomicUsize,
    charged: [AtomicUsize; 3],
    spares: Mutex<Spares>,
    /// Held while spares are freed, so that whoever is short of memory can wait for that.
    swept_at: Mutex<Option<Instant>>,
}

struct Spares {
    slots: Vec<Weak<dyn Clear>>,
    discarded: Vec<Box<dyn Send>>,
}

static BUDGET: Budget = Budget {
    limit: AtomicUsize::new(MIN_LIMIT),
    charged: [const { AtomicUsize::new(0) }; _],
    spares: Mutex::new(Spares { slots: Vec::new(), discarded: Vec::new() }),
    swept_at: Mutex::new(None),
};

/// Makes the limit 1 GB, or `maxmemory` if that is more.
pub fn set_maxmemory(maxmemory: usize) {
    BUDGET.limit.store(maxmemory.max(MIN_LIMIT), Relaxed);
}

pub fn limit() -> usize {
    BUDGET.limit.load(Relaxed)
}

/// How far all charges together may go, for one of `bytes` to grow.
fn ceiling_for(bytes: usize) -> usize {
    if bytes < MODEST_HEAP { limit() } else { limit() - limit() / 16 }
}

/// The memory of all the interpreters for one purpose.
pub fn heap_bytes(purpose: Purpose) -> usize {
    BUDGET.charged[purpose as usize].load(Relaxed)
}

/// Everything that counts towards the limit.
fn charged_bytes() -> usize {
    BUDGET.charged.iter().map(|bytes| bytes.load(SeqCst)).sum()
}

/// Bytes that count towards the limit until this is dropped.
pub struct Charge {
    account: usize,
    bytes: Cell<usize>,
}

impl Charge {
    pub fn for_buffer() -> Self {
        Self { account: BUFFERS, bytes: Cell::new(0) }
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes.get()
    }

    pub fn set(&self, bytes: usize) {
        let change = bytes.wrapping_sub(self.bytes.replace(bytes));
        BUDGET.charged[self.account].fetch_add(change, SeqCst);
    }

    /// Changes nothing if `bytes` would not fit.
    pub fn try_raise(&self, bytes: usize) -> bool {
        let ceiling = ceiling_for(bytes);
        let before = self.bytes();
        let attempt = || {
            // Looking first keeps a hopeless request from failing others while it is counted.
            if (charged_bytes() - before).saturating_add(bytes) > ceiling {
                return false;
            }
            self.set(bytes);
            let fits = charged_bytes() <= ceiling;
            if !fits {
                self.set(before);
            }
            fits
        };
        attempt() || {
            free_spares(&mut BUDGET.swept_at.lock().unwrap());
            attempt()
        }
    }
}

impl Drop for Charge {
    #[inline]
    fn drop(&mut self) {
        if self.bytes() > 0 {
            self.set(0);
        }
    }
}

/// The size of one interpreter's heap.
pub struct Heap {
    bytes: Cell<usize>,
    charge: Charge,
    /// The least that it has been since a collection was last found to be due.
    low_water: Cell<usize>,
}

impl Heap {
    pub fn new(purpose: Purpose) -> Self {
        let charge = Charge { account: purpose as usize, bytes: Cell::new(0) };
        Self { bytes: Cell::new(0), charge, low_water: Cell::new(0) }
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes.get()
    }

    #[inline]
    pub fn covers(&self, bytes: usize) -> bool {
        bytes <= self.charge.bytes()
    }

    /// Fails, and changes nothing, if the charge would have to rise.
    #[inline(always)]
    pub fn grow_within_charge(&self, more: usize) -> bool {
        let bytes = self.bytes() + more;
        self.covers(bytes).then(|| self.bytes.set(bytes)).is_some()
    }

    /// Fails, and changes nothing, if the charge should fall.
    #[inline(always)]
    pub fn shrink_within_charge(&self, less: usize) -> bool {
        let bytes = self.bytes() - less;
        (bytes + 2 * STEP >= self.charge.bytes()).then(|| self.bytes.set(bytes)).is_some()
    }

    #[inline]
    pub fn set_bytes(&self, bytes: usize) {
        self.bytes.set(bytes);
        if bytes + 2 * STEP < self.charge.bytes() {
            std::hint::cold_path();
            self.charge(bytes);
            self.low_water.set(self.low_water.get().min(bytes));
        }
    }

    pub fn try_charge(&self, bytes: usize) -> bool {
        self.charge.try_raise(bytes.next_multiple_of(STEP))
    }

    pub fn charge(&self, bytes: usize) {
        self.charge.set(bytes.next_multiple_of(STEP));
    }

    /// Lua's collector lags far behind large strings, and knows no limit. So a full collection is
    /// due whenever the heap has taken a third of the room that was left.
    pub fn is_collection_due(&self) -> bool {
        let growth = self.charge.bytes().saturating_sub(self.low_water.get());
        let room = ceiling_for(MODEST_HEAP).saturating_sub(charged_bytes());
        // Collecting takes time in proportion to the heap, so it must not come ever more often.
        let is_due = growth > (room / 2).max(self.low_water.get() / 32).max(4 * STEP);
        if is_due {
            self.low_water.set(self.charge.bytes());
        }
        is_due
    }
}

trait Clear: Send + Sync {
    fn clear(&self);
}

impl<T: Send> Clear for Mutex<Option<T>> {
    fn clear(&self) {
        let content = self.lock().unwrap().take();
        drop(content);
    }
}

/// A place for something that its owner can do without, and which is freed if it is there at a sweep.
pub struct SpareSlot<T>(Arc<Mutex<Option<T>>>);

impl<T: Send + 'static> SpareSlot<T> {
    pub fn new() -> Self {
        let place = Arc::new(Mutex::new(None));
        let slots = &mut BUDGET.spares.lock().unwrap().slots;
        slots.retain(|slot| slot.strong_count() > 0);
        slots.push(Arc::downgrade(&place) as Weak<dyn Clear>);
        Self(place)
    }

    pub fn put(&self, content: T) {
        *self.0.lock().unwrap() = Some(content);
    }

    pub fn take(&self) -> Option<T> {
        self.0.lock().unwrap().take()
    }
}

/// Has something freed at the next sweep, since that may take long.
pub fn discard(garbage: impl Send + 'static) {
    BUDGET.spares.lock().unwrap().discarded.push(Box::new(garbage));
}

/// Frees what is spare or discarded, unless that was done lately. Says whether it did.
pub fn sweep() -> bool {
    let mut swept_at = BUDGET.swept_at.lock().unwrap();
    let is_due = swept_at.is_none_or(|at| at.elapsed() >= SWEEP_INTERVAL);
    if is_due {
        free_spares(&mut swept_at);
    }
    is_due
}

fn free_spares(swept_at: &mut Option<Instant>) {
    let mut spares = BUDGET.spares.lock().unwrap();
    let (slots, discarded) = (spares.slots.clone(), std::mem::take(&mut spares.discarded));
    drop(spares);
    drop(discarded);
    slots.iter().filter_map(Weak::upgrade).for_each(|slot| slot.clear());
    *swept_at = Some(Instant::now());
}
