//! An intset's allocation, behind one thin pointer.
//!
//! Invariant: the header alone determines the allocation's size, and every byte in use is initialised.

use minium_base::memory::footprint;
use minium_base::prefetch;
use std::alloc::{self, Layout};
use std::ptr::NonNull;
use std::slice;

pub const HEADER: usize = size_of::<Header>();
const _: () = assert!(HEADER == 16, "no padding, and room for a vector load");

#[repr(C)]
struct Header {
    least: i64,
    len: u32,
    width: u32,
}

pub struct Block(NonNull<Header>);

// SAFETY: a block owns its allocation, as a `Box` does.
unsafe impl Send for Block {}
// SAFETY: as above.
unsafe impl Sync for Block {}

/// A whole size class, so that most insertions find room already there.
fn layout(len: usize, width: usize) -> Layout {
    assert!(u32::try_from(len).is_ok() && width <= 8);
    Layout::from_size_align(footprint(HEADER + len * width), align_of::<Header>())
        .expect("a size below 2^36")
}

fn allocated(start: *mut u8, layout: Layout) -> NonNull<Header> {
    NonNull::new(start.cast()).unwrap_or_else(|| alloc::handle_alloc_error(layout))
}

impl Block {
    /// Room for `len` integers of `width` bytes, all zero.
    pub fn new(len: usize, width: usize) -> Self {
        let layout = layout(len, width);
        // SAFETY: the layout is never empty, and starts with room for a header.
        unsafe {
            let header = allocated(alloc::alloc_zeroed(layout), layout);
            header.write(Header { least: 0, len: len as u32, width: width as u32 });
            Self(header)
        }
    }

    #[inline(always)]
    fn header(&self) -> &Header {
        // SAFETY: the block owns a live header.
        unsafe { self.0.as_ref() }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.header().len as usize
    }

    #[inline(always)]
    pub fn width(&self) -> usize {
        self.header().width as usize
    }

    #[inline(always)]
    pub fn least(&self) -> i64 {
        self.header().least
    }

    pub fn set_least(&mut self, least: i64) {
        // SAFETY: the block owns a live header, and this field has no bearing on the size.
        unsafe { self.0.as_mut().least = least }
    }

    /// The header and the integers.
    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: these bytes are allocated and initialised.
        unsafe { slice::from_raw_parts(self.0.as_ptr().cast(), HEADER + self.len() * self.width()) }
    }

    /// The integers alone.
    #[inline(always)]
    pub fn body_mut(&mut self) -> &mut [u8] {
        let size = self.len() * self.width();
        // SAFETY: these bytes follow the header, and are allocated and initialised.
        unsafe { slice::from_raw_parts_mut(self.0.as_ptr().add(1).cast(), size) }
    }

    /// Drops integers from the end, or adds zeros there.
    pub fn resize(&mut self, len: usize) {
        let (old_len, width) = (self.len(), self.width());
        let (old, new) = (layout(old_len, width), layout(len, width));
        // SAFETY: `old` is the block's layout. The header and the new bytes are then set for `new`.
        unsafe {
            if old != new {
                // Unlike `realloc`, this always moves to the size class that is being counted.
                let moved = allocated(alloc::alloc(new), new);
                let kept = HEADER + len.min(old_len) * width;
                moved.cast::<u8>().copy_from_nonoverlapping(self.0.cast(), kept);
                alloc::dealloc(std::mem::replace(&mut self.0, moved).as_ptr().cast(), old);
            }
            if len > old_len {
                let end = self.0.cast::<u8>().add(HEADER + old_len * width);
                end.write_bytes(0, (len - old_len) * width);
            }
            self.0.as_mut().len = len as u32;
        }
    }

    pub fn heap_bytes(&self) -> usize {
        footprint(self.bytes().len())
    }

    #[inline]
    pub fn prefetch(&self) {
        prefetch(self.0.as_ptr());
    }
}

impl Clone for Block {
    fn clone(&self) -> Self {
        let mut twin = Self::new(self.len(), self.width());
        twin.set_least(self.least());
        twin.body_mut().copy_from_slice(&self.bytes()[HEADER..]);
        twin
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: the header gives the layout that the block was allocated with.
        unsafe { alloc::dealloc(self.0.as_ptr().cast(), layout(self.len(), self.width())) }
    }
}
