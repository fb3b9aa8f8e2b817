//! A try-lock that is the value itself, so a holder can hand it to another thread.

use super::sync::AtomicPtr;
use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::Ordering::SeqCst;

const HELD: usize = 0;
/// Held, and somebody has tried to take it since.
const MISSED: usize = 1;

pub struct ShardLock<T> {
    /// A `Box<T>`, or one of the two marks.
    state: AtomicPtr<T>,
    /// Shared between threads under the same terms as a mutex.
    owns: PhantomData<std::sync::Mutex<T>>,
}

impl<T> ShardLock<T> {
    pub fn new(value: Box<T>) -> Self {
        const { assert!(align_of::<T>() > MISSED) };
        Self { state: AtomicPtr::new(Box::into_raw(value)), owns: PhantomData }
    }

    /// A failure leaves a mark for the holder to find.
    pub fn try_take(&self) -> Option<Box<T>> {
        let mark = |state: *mut T| {
            Some(ptr::without_provenance_mut(if state.addr() > MISSED { HELD } else { MISSED }))
        };
        let before = self.state.fetch_update(SeqCst, SeqCst, mark).ok()?;
        // SAFETY: an address above the marks came from `Box::into_raw`, and was swapped out just once.
        (before.addr() > MISSED).then(|| unsafe { Box::from_raw(before) })
    }

    /// Returns whether somebody missed it while it was away.
    #[must_use]
    pub fn put_back(&self, value: Box<T>) -> bool {
        self.state.swap(Box::into_raw(value), SeqCst).addr() == MISSED
    }
}

impl<T> Drop for ShardLock<T> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.try_take();
        }
    }
}
