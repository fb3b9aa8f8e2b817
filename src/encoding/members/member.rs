//! One byte string, with a value and a deadline if it needs them, behind an eight-byte handle.
//!
//! ```text
//! bits     63      56 55       48 47                   8 7      5 4     2   1   0
//! inline   | name, then value: seven bytes at most      | value  | name  | 0 | 1 |
//!                                                         length   length
//! boxed    | name    | value     | address of the block, aligned to 4    | D | 0 |
//!            length    length
//!
//! block    [ deadline i64 ] [ name length, value length: usize ] [ name ] [ value ]
//!            only if D        only if the handle's name length is 255
//! ```
//!
//! With the lengths in the handle, a block is nothing but payload: a 16-byte name takes 16 bytes.

use crate::base::{UnixMs, bytes, memory, prefetch};
use std::alloc::{self, Layout};
use std::{ptr, slice};

const _: () = assert!(cfg!(target_endian = "little") && size_of::<Member>() == 8);

const INLINE: u64 = 1;
const HAS_DEADLINE: u64 = 2;
const ADDRESS: u64 = (1 << 48) - 4;
const LONGEST_INLINE: usize = 7;
/// The name length which says that the true lengths are in the block.
const LONG: usize = 255;

pub struct Member(u64);

/// The lengths of a member's parts, in the order that they are stored.
#[derive(Clone, Copy)]
struct Shape {
    header: usize,
    name: usize,
    value: usize,
}

impl Shape {
    #[inline(always)]
    fn layout(self) -> Layout {
        Layout::from_size_align(self.header + self.name + self.value, 4).expect("a size in memory")
    }
}

impl Member {
    #[inline]
    pub fn new(name: &[u8], value: &[u8], deadline: Option<UnixMs>) -> Self {
        if deadline.is_none() && name.len() + value.len() <= LONGEST_INLINE {
            let lengths = (value.len() << 5 | name.len() << 2) as u64;
            let payload = name.iter().chain(value).rfold(0, |word, &b| word << 8 | u64::from(b));
            return Self(payload << 8 | lengths | INLINE);
        }
        let is_long = name.len().max(value.len()) >= LONG;
        let lengths_at = if deadline.is_some() { size_of::<UnixMs>() } else { 0 };
        let header = lengths_at + if is_long { size_of::<[usize; 2]>() } else { 0 };
        let layout = Shape { header, name: name.len(), value: value.len() }.layout();
        // SAFETY: the block is at least eight bytes, and has room for each part that is written.
        let address = unsafe {
            let block = alloc::alloc(layout);
            if block.is_null() {
                alloc::handle_alloc_error(layout);
            }
            if let Some(deadline) = deadline {
                block.cast::<UnixMs>().write_unaligned(deadline);
            }
            if is_long {
                let lengths = block.add(lengths_at).cast::<[usize; 2]>();
                lengths.write_unaligned([name.len(), value.len()]);
            }
            bytes::copy_to(name, block.add(header));
            bytes::copy_to(value, block.add(header + name.len()));
            block.expose_provenance() as u64
        };
        assert!(address & !ADDRESS == 0);
        let lengths = if is_long { LONG << 8 } else { name.len() << 8 | value.len() } as u64;
        Self(lengths << 48 | address | if deadline.is_some() { HAS_DEADLINE } else { 0 })
    }

    #[inline(always)]
    fn is_inline(&self) -> bool {
        self.0 & INLINE != 0
    }

    #[inline(always)]
    fn block(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut((self.0 & ADDRESS) as usize)
    }

    #[inline(always)]
    fn shape(&self) -> Shape {
        let word = self.0 as usize;
        if self.is_inline() {
            return Shape { header: 1, name: word >> 2 & 7, value: word >> 5 & 7 };
        }
        let header = if self.0 & HAS_DEADLINE != 0 { size_of::<UnixMs>() } else { 0 };
        if word >> 56 != LONG {
            return Shape { header, name: word >> 56, value: word >> 48 & 0xff };
        }
        // SAFETY: `new` wrote the lengths here.
        let [name, value] =
            unsafe { self.block().add(header).cast::<[usize; 2]>().read_unaligned() };
        Shape { header: header + size_of::<[usize; 2]>(), name, value }
    }

    /// The name and the value.
    #[inline(always)]
    pub fn pair(&self) -> (&[u8], &[u8]) {
        let Shape { header, name, value } = self.shape();
        let start =
            if self.is_inline() { ptr::from_ref(self).cast() } else { self.block().cast_const() };
        // SAFETY: the shape describes the bytes from `start`, which live as long as `self`.
        unsafe { slice::from_raw_parts(start.add(header), name + value).split_at_unchecked(name) }
    }

    #[inline(always)]
    pub fn name(&self) -> &[u8] {
        self.pair().0
    }

    /// Empty for a member of a set.
    #[inline(always)]
    pub fn value(&self) -> &[u8] {
        self.pair().1
    }

    #[inline(always)]
    pub fn deadline(&self) -> Option<UnixMs> {
        // SAFETY: only a boxed member has this bit, and its block then starts with the deadline.
        (self.0 & HAS_DEADLINE != 0)
            .then(|| unsafe { self.block().cast::<UnixMs>().read_unaligned() })
    }

    /// Changes the value and the deadline, in place if the shape stays the same.
    #[inline]
    pub(super) fn update(&mut self, value: &[u8], deadline: Option<UnixMs>) {
        let shape = self.shape();
        if self.is_inline() || shape.value != value.len() || self.deadline() != deadline {
            *self = Self::new(self.name(), value, deadline);
        } else {
            // SAFETY: the old value is as long as the new, which cannot borrow from `self`.
            unsafe { bytes::copy_to(value, self.block().add(shape.header + shape.name)) }
        }
    }

    #[inline(always)]
    pub(super) fn heap_bytes(&self) -> usize {
        if self.is_inline() { 0 } else { memory::footprint(self.shape().layout().size()) }
    }

    /// Starts loading both ends of a short block, or the start of a long one.
    #[inline(always)]
    pub fn prefetch(&self) {
        if !self.is_inline() {
            let len = (self.0 >> 56) + (self.0 >> 48 & 0xff);
            prefetch(self.block());
            prefetch(self.block().wrapping_add(len as usize).wrapping_sub(1));
        }
    }
}

impl Clone for Member {
    fn clone(&self) -> Self {
        Self::new(self.name(), self.value(), self.deadline())
    }
}

impl Drop for Member {
    #[inline]
    fn drop(&mut self) {
        if !self.is_inline() {
            // SAFETY: the handle owns its block, which was allocated with this layout.
            unsafe { alloc::dealloc(self.block(), self.shape().layout()) }
        }
    }
}
