//! The buffers that the kernel receives into, shared by all of a core's sockets.
//!
//! The kernel takes them in rotation, so every buffer in the ring ends up resident and they push
//! each other out of the cache. The ring therefore starts with few, and gains more when they run out.

use io_uring::Submitter;
use io_uring::types::BufRingEntry;
use std::alloc::{self, Layout};
use std::io;
use std::sync::atomic::{AtomicU16, Ordering::Release};

pub const GROUP: u16 = 0;
const FEWEST: usize = 16;
const MOST: usize = 256;
const SIZE: usize = 16 << 10;
/// Not a power of two, or the buffers' first lines would all compete for the same cache sets.
const STRIDE: usize = SIZE + 192;
/// The ring must start on a page boundary, on kernels with pages of any size.
const RING: Layout = match Layout::from_size_align(MOST * size_of::<BufRingEntry>(), 64 << 10) {
    Ok(layout) => layout,
    Err(_) => unreachable!(),
};

/// The memory is never freed, since the kernel may write to it until the process ends.
pub struct Buffers {
    ring: *mut BufRingEntry,
    tail: u16,
    starts: Vec<*mut u8>,
}

impl Buffers {
    pub fn register(submitter: &Submitter<'_>) -> io::Result<Self> {
        // SAFETY: the layout's size is not zero.
        let ring = unsafe { alloc::alloc_zeroed(RING) }.cast::<BufRingEntry>();
        if ring.is_null() {
            alloc::handle_alloc_error(RING);
        }
        // SAFETY: the ring is zeroed, aligned, has `MOST` entries, and is never freed.
        unsafe { submitter.register_buf_ring_with_flags(ring as u64, MOST as u16, GROUP, 0)? };
        let mut buffers = Self { ring, tail: 0, starts: Vec::new() };
        buffers.grow();
        Ok(buffers)
    }

    /// Doubles the number of buffers, up to the most that the ring holds.
    pub fn grow(&mut self) {
        let more = self.starts.len().max(FEWEST).min(MOST - self.starts.len());
        let memory =
            Box::leak(Box::<[u8]>::new_uninit_slice(more * STRIDE)).as_mut_ptr().cast::<u8>();
        for index in 0..more {
            self.starts.push(memory.wrapping_add(index * STRIDE));
            self.provide(self.starts.len() as u16 - 1);
        }
    }

    /// Hands a buffer to the kernel.
    #[inline]
    pub fn provide(&mut self, id: u16) {
        // SAFETY: there are at most `MOST` buffers, so the kernel has finished with the entry at
        // the tail. It reads the entry only after the new tail is stored.
        unsafe {
            let entry = &mut *self.ring.add(usize::from(self.tail) % MOST);
            entry.set_addr(self.starts[usize::from(id)] as u64);
            entry.set_len(SIZE as u32);
            entry.set_bid(id);
            self.tail = self.tail.wrapping_add(1);
            AtomicU16::from_ptr(BufRingEntry::tail(self.ring).cast_mut()).store(self.tail, Release);
        }
    }

    /// # Safety
    /// The kernel has reported `len` bytes in this buffer, and it has not been provided since.
    #[inline]
    pub unsafe fn received(&self, id: u16, len: usize) -> &[u8] {
        // SAFETY: by the contract, those bytes are initialised and the kernel leaves them alone.
        unsafe { std::slice::from_raw_parts(self.starts[usize::from(id)], len) }
    }
}
