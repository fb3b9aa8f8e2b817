//! What the mesh is built from. The model checker swaps this file for one of its own.

pub use rtrb::{Consumer, Producer};
pub use std::sync::Mutex;
pub use std::sync::atomic::{AtomicPtr, AtomicU8, AtomicU64, AtomicUsize};

pub fn queue<T>(capacity: usize) -> (Producer<T>, Consumer<T>) {
    rtrb::RingBuffer::new(capacity)
}

/// Marks a step that the protocol cannot do without. The model checker leaves each out in turn,
/// to show that it would notice.
#[inline(always)]
pub const fn keep(_step: &str) -> bool {
    true
}
