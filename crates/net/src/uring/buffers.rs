//! The buffers that the kernel receives into, shared by all of a core's sockets.
//!
//! The kernel takes them in rotation, so every buffer in the ring ends up resident and they push
//! each other out of the cache. The ring therefore starts with few, gains more when they run out, and
//! gives back those that it no longer needs.

use io_uring::Submitter;
use io_uring::types::BufRingEntry;
use minium_base::memory::budget;
use std::alloc::{self, Layout};
use std::io;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU16, Ordering::Release};

pub const GROUP: u16 = 0;
const MIN: usize = 2;
/// The ring grows to this many for any socket, whatever the budget says.
const USUAL: usize = 16;
const MAX: usize = 256;
const SIZE: usize = 16 << 10;
/// Not a power of two, or the buffers' first lines would all compete for the same cache sets.
const STRIDE: usize = SIZE + 192;
/// The ring must start on a page boundary, on kernels with pages of any size.
const RING: Layout = match Layout::from_size_align(MAX * size_of::<BufRingEntry>(), 64 << 10) {
    Ok(layout) => layout,
    Err(_) => unreachable!(),
};

/// Dropping it frees nothing, since the kernel may write to the buffers until the process ends.
pub struct Buffers {
    ring: *mut BufRingEntry,
    tail: u16,
    starts: Vec<*mut u8>,
    /// The buffers' memory. Each block after the first has as many as those before it.
    blocks: Vec<*mut [MaybeUninit<u8>]>,
    is_registered: bool,
    tail_at_last_wait: u16,
    /// The most that were filled by one wait, since the last `shrink`.
    peak_use: u16,
}

impl Buffers {
    pub fn register(submitter: &Submitter<'_>) -> io::Result<Self> {
        // SAFETY: the layout's size is not zero.
        let ring = unsafe { alloc::alloc_zeroed(RING) }.cast::<BufRingEntry>();
        if ring.is_null() {
            alloc::handle_alloc_error(RING);
        }
        let (starts, blocks) = (Vec::new(), Vec::new());
        let mut buffers = Self {
            ring,
            tail: 0,
            starts,
            blocks,
            is_registered: false,
            tail_at_last_wait: 0,
            peak_use: 0,
        };
        buffers.grow();
        buffers.register_ring(submitter)?;
        Ok(buffers)
    }

    /// Provides every buffer afresh. The ring is not registered.
    fn register_ring(&mut self, submitter: &Submitter<'_>) -> io::Result<()> {
        self.tail = 0;
        (0..self.starts.len()).for_each(|id| self.provide(id as u16));
        self.tail_at_last_wait = self.tail;
        // SAFETY: the ring is aligned, has `MAX` entries, and is never freed.
        unsafe { submitter.register_buf_ring_with_flags(self.ring as u64, MAX as u16, GROUP, 0)? };
        self.is_registered = true;
        Ok(())
    }

    /// Doubles the number of buffers.
    fn grow(&mut self) {
        let more = self.starts.len().max(MIN);
        let block = Box::into_raw(Box::<[u8]>::new_uninit_slice(more * STRIDE));
        self.blocks.push(block);
        for index in 0..more {
            self.starts.push(block.cast::<u8>().wrapping_add(index * STRIDE));
            self.provide(self.starts.len() as u16 - 1);
        }
        self.tail_at_last_wait = self.tail;
    }

    /// Call it before each wait.
    #[inline]
    pub fn note_use(&mut self) {
        let used =
            self.tail.wrapping_sub(std::mem::replace(&mut self.tail_at_last_wait, self.tail));
        self.peak_use = self.peak_use.max(used);
    }

    /// Call it when this many sockets have found no buffer.
    #[cold]
    pub fn relieve(&mut self, starved: usize, submitter: &Submitter<'_>) {
        let count = self.starts.len();
        if !self.is_registered {
            // The kernel was short of memory. The sockets will go on asking until it is not.
            _ = self.register_ring(submitter);
        // One socket alone, with a long request, would empty a ring of any size.
        } else if count < USUAL || starved > 1 && count < MAX && budget::can_spare(count * STRIDE) {
            self.grow();
        }
    }

    pub fn spare_bytes(&self) -> usize {
        (self.starts.len() - MIN) * STRIDE
    }

    /// Keeps as many buffers as have lately been used at once. The kernel has no call that takes one
    /// back, so the ring is registered anew.
    ///
    /// # Safety
    /// No buffer holds received bytes that are yet to be read.
    pub unsafe fn shrink(&mut self, submitter: &Submitter<'_>) {
        self.note_use();
        let wanted = usize::from(std::mem::take(&mut self.peak_use)).next_power_of_two().max(MIN);
        if wanted >= self.starts.len() || submitter.unregister_buf_ring(GROUP).is_err() {
            return;
        }
        self.is_registered = false;
        while self.starts.len() > wanted {
            self.starts.truncate(self.starts.len() / 2);
            // SAFETY: it came from `Box::into_raw`. The kernel fills buffers only while this thread
            // is in a call, and no longer has the ring.
            drop(unsafe { Box::from_raw(self.blocks.pop().expect("a block for each doubling")) });
        }
        _ = self.register_ring(submitter);
    }

    /// Hands a buffer to the kernel.
    #[inline]
    pub fn provide(&mut self, id: u16) {
        // SAFETY: there are at most `MAX` buffers, so the kernel has finished with the entry at
        // the tail. It reads the entry only after the new tail is stored.
        unsafe {
            let entry = &mut *self.ring.add(usize::from(self.tail) % MAX);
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
