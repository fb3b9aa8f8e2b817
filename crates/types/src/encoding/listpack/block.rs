//! A listpack's allocation: a header, and then the bytes of its elements.
//!
//! ```text
//! narrow:  | end: u8 | ascii: 1 bit, len: 7 bits |
//! wide:    | 0xFF    | ascii: 1 bit, 7 unused    | end: u32 | len: u32 |
//! ```
//!
//! No capacity is stored. The allocation is always the allocator's smallest size class that holds
//! the content, so the header alone determines its size. An empty listpack has no allocation.

use minium_base::bytes::copy_to;
use minium_base::memory::footprint;
use std::alloc::{self, Layout};
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::slice;

const WIDE: u8 = 0xFF;
const ASCII: u8 = 0x80;
const NARROW_HEADER: usize = 2;
const WIDE_HEADER: usize = 10;
static EMPTY: [u8; NARROW_HEADER] = [0, ASCII];

#[derive(Clone, Copy)]
pub struct Shape {
    pub end: usize,
    pub len: usize,
    /// True only if every element is ASCII. Removing the last that is not does not restore it.
    pub ascii: bool,
}

impl Shape {
    #[inline(always)]
    fn header(self) -> usize {
        let narrow = self.end < WIDE as usize && self.len < ASCII as usize;
        if narrow { NARROW_HEADER } else { WIDE_HEADER }
    }

    #[inline(always)]
    pub fn capacity(self) -> usize {
        if self.end == 0 { 0 } else { footprint(self.header() + self.end) }
    }

    fn layout(self) -> Layout {
        Layout::array::<u8>(self.capacity()).expect("a size that fits in 32 bits")
    }
}

pub struct Block(NonNull<u8>);

// SAFETY: a block owns its allocation, as a `Box` does.
unsafe impl Send for Block {}
// SAFETY: nothing is written through a shared reference.
unsafe impl Sync for Block {}

/// The room that a splice has made, to be written from its start to its end.
pub struct Gap {
    next: *mut u8,
    left: usize,
}

impl Gap {
    #[inline(always)]
    pub fn write(&mut self, bytes: &[u8]) {
        self.left = self.left.checked_sub(bytes.len()).expect("room in the gap");
        // SAFETY: there was room, and `bytes` cannot borrow from a block that is being changed.
        unsafe {
            copy_to(bytes, self.next);
            self.next = self.next.add(bytes.len());
        }
    }
}

impl Block {
    #[inline(always)]
    pub fn address(&self) -> *const u8 {
        self.0.as_ptr()
    }

    /// The shape, and the size of the header that gave it.
    #[inline(always)]
    fn read_header(&self) -> (Shape, usize) {
        // SAFETY: a block starts with a header, which is wide if its first byte says so.
        unsafe {
            let [first, second] = self.0.cast::<[u8; 2]>().read();
            let ascii = second & ASCII != 0;
            if first == WIDE {
                let [end, len] = self.0.add(NARROW_HEADER).cast::<[u32; 2]>().read_unaligned();
                (Shape { end: end as usize, len: len as usize, ascii }, WIDE_HEADER)
            } else {
                (Shape { end: first.into(), len: (second & !ASCII).into(), ascii }, NARROW_HEADER)
            }
        }
    }

    /// # Safety
    /// `block` has room for the header.
    #[inline(always)]
    unsafe fn write_header(block: NonNull<u8>, shape: Shape) {
        let ascii = if shape.ascii { ASCII } else { 0 };
        // SAFETY: by the caller's promise.
        unsafe {
            if shape.header() == NARROW_HEADER {
                block.cast().write([shape.end as u8, ascii | shape.len as u8]);
            } else {
                block.cast().write([WIDE, ascii]);
                let counts = [shape.end as u32, shape.len as u32];
                block.add(NARROW_HEADER).cast().write_unaligned(counts);
            }
        }
    }

    #[inline(always)]
    pub fn shape(&self) -> Shape {
        self.read_header().0
    }

    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        let (shape, header) = self.read_header();
        // SAFETY: `end` written bytes follow the header.
        unsafe { slice::from_raw_parts(self.address().add(header), shape.end) }
    }

    /// Replaces the bytes at `cut` with those that `fill` writes, which give the block its new shape.
    #[inline(always)]
    pub fn splice(&mut self, cut: Range<usize>, new: Shape, fill: impl FnOnce(&mut Gap)) {
        let (old, old_header) = self.read_header();
        assert!(cut.start <= cut.end && cut.end <= old.end);
        assert!(old.end - cut.len() <= new.end && new.end <= u32::MAX as usize);
        assert!(new.len <= new.end);
        if new.end == 0 {
            return *self = Self::default();
        }
        let tail = old.end - cut.end;
        let in_place = new.capacity() == old.capacity() && new.header() == old_header;
        // SAFETY: the target has the capacity of the new shape, and so is not `EMPTY`. The checks above
        // keep the bytes before and after the cut inside both blocks, and the one below sees the gap filled.
        unsafe {
            let target = if in_place { self.0 } else { allocate(new) };
            let (from, to) = (self.address().add(old_header), target.add(new.header()).as_ptr());
            Self::write_header(target, new);
            if tail > 0 && (!in_place || new.end != old.end) {
                ptr::copy(from.add(cut.end), to.add(new.end - tail), tail);
            }
            if !in_place {
                ptr::copy_nonoverlapping(from, to, cut.start);
                *self = Self(target);
            }
            let mut gap = Gap { next: to.add(cut.start), left: new.end - tail - cut.start };
            fill(&mut gap);
            assert!(gap.left == 0);
        }
    }
}

fn allocate(shape: Shape) -> NonNull<u8> {
    assert!(shape.end > 0);
    // SAFETY: the size is not zero.
    let block = unsafe { alloc::alloc(shape.layout()) };
    NonNull::new(block).unwrap_or_else(|| alloc::handle_alloc_error(shape.layout()))
}

impl Default for Block {
    fn default() -> Self {
        Self(NonNull::from(&EMPTY).cast())
    }
}

impl Clone for Block {
    fn clone(&self) -> Self {
        let mut copy = Self::default();
        copy.splice(0..0, self.shape(), |gap| gap.write(self.bytes()));
        copy
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let shape = self.shape();
        if shape.end > 0 {
            // SAFETY: a block that is not empty was allocated with the layout of its shape.
            unsafe { alloc::dealloc(self.0.as_ptr(), shape.layout()) }
        }
    }
}
