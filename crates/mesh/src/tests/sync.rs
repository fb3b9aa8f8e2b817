//! Stands in for `crate::sync`, so that loom can switch threads at every shared access.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{self, SeqCst};
use std::sync::{Arc, LazyLock};

pub use loom::sync::Mutex;

/// Names the step of the protocol to leave out.
pub const LEAVE_OUT: &str = "MINIUM_LOOM_LEAVE_OUT";

pub fn keep(step: &str) -> bool {
    static LEFT_OUT: LazyLock<Option<String>> = LazyLock::new(|| std::env::var(LEAVE_OUT).ok());
    LEFT_OUT.as_deref() != Some(step)
}

/// Loom weakens `SeqCst` loads and stores, but a read-modify-write always sees the latest value.
/// So the value is kept beside an atomic that each access modifies.
pub struct Atomic<T> {
    turn: loom::sync::atomic::AtomicU8,
    value: std::sync::Mutex<T>,
}

// SAFETY: as for the real atomics, a pointer is only passed along, and the mutex guards it.
unsafe impl<T> Send for Atomic<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Atomic<T> {}

pub type AtomicPtr<T> = Atomic<*mut T>;
pub type AtomicU8 = Atomic<u8>;
pub type AtomicU64 = Atomic<u64>;
pub type AtomicUsize = Atomic<usize>;

impl<T> Atomic<T> {
    pub fn new(value: T) -> Self {
        Self { turn: Default::default(), value: value.into() }
    }

    fn access<R>(&self, order: Ordering, act: impl FnOnce(&mut T) -> R) -> R {
        assert_eq!(order, SeqCst, "the model assumes sequential consistency");
        self.turn.swap(0, SeqCst);
        act(&mut self.value.lock().unwrap())
    }
}

impl<T: Copy + PartialEq> Atomic<T> {
    fn update(&self, order: Ordering, next: impl FnOnce(T) -> T) -> T {
        self.access(order, |value| std::mem::replace(value, next(*value)))
    }

    pub fn load(&self, order: Ordering) -> T {
        self.update(order, |value| value)
    }

    pub fn store(&self, new: T, order: Ordering) {
        self.swap(new, order);
    }

    pub fn swap(&self, new: T, order: Ordering) -> T {
        self.update(order, |_| new)
    }

    pub fn compare_exchange(&self, old: T, new: T, order: Ordering, _: Ordering) -> Result<T, T> {
        self.fetch_update(order, order, |value| (value == old).then_some(new))
    }

    pub fn fetch_update(
        &self,
        order: Ordering,
        _: Ordering,
        next: impl Fn(T) -> Option<T>,
    ) -> Result<T, T> {
        self.access(order, |value| {
            next(*value).map(|new| std::mem::replace(value, new)).ok_or(*value)
        })
    }
}

impl AtomicU64 {
    pub fn fetch_add(&self, amount: u64, order: Ordering) -> u64 {
        self.update(order, |value| value + amount)
    }

    pub fn fetch_or(&self, bits: u64, order: Ordering) -> u64 {
        self.update(order, |value| value | bits)
    }

    pub fn fetch_max(&self, least: u64, order: Ordering) -> u64 {
        self.update(order, |value| value.max(least))
    }
}

impl AtomicUsize {
    pub fn fetch_sub(&self, amount: usize, order: Ordering) -> usize {
        self.update(order, |value| value - amount)
    }
}

pub struct Producer<T>(Arc<Atomic<VecDeque<T>>>);

pub struct Consumer<T> {
    queue: Arc<Atomic<VecDeque<T>>>,
    head: Option<T>,
}

pub fn queue<T>(_capacity: usize) -> (Producer<T>, Consumer<T>) {
    let queue = Arc::new(Atomic::new(VecDeque::new()));
    (Producer(Arc::clone(&queue)), Consumer { queue, head: None })
}

impl<T> Producer<T> {
    pub fn push(&mut self, item: T) -> Result<(), T> {
        self.0.access(SeqCst, |queue| queue.push_back(item));
        Ok(())
    }
}

impl<T> Consumer<T> {
    pub fn peek(&mut self) -> Result<&T, ()> {
        self.head = self.head.take().or_else(|| self.queue.access(SeqCst, VecDeque::pop_front));
        self.head.as_ref().ok_or(())
    }

    pub fn pop(&mut self) -> Result<T, ()> {
        self.peek()?;
        self.head.take().ok_or(())
    }
}
