//! One byte string, with a value and a deadline if it needs them, behind a six-byte handle.
//!
//! ```text
//! bits     47                               8 7      5 4     2   1   0
//! inline   | name, then value: five at most  | value  | name  | 0 | 1 |
//!                                              length   length
//! boxed    | address of the block, aligned to 8           | V | D | 0 |
//!
//! block    [ deadline ] [ name length ] [ value length ] [ both, in full ] [ name ] [ value ]
//!            i64, if D    u8              u8, if V         two usize, if the name length is 255
//! ```
//!
//! A table has more buckets than members, so a byte saved in the handle is worth more than one
//! saved in the block.

use minium_base::{UnixMs, bytes, memory, prefetch};
use std::alloc::{self, Layout};
use std::{ptr, slice};

const HANDLE: usize = 6;
const INLINE: u64 = 1;
const HAS_DEADLINE: u64 = 2;
const HAS_VALUE: u64 = 4;
const ADDRESS: u64 = (1 << (8 * HANDLE)) - 8;
/// The name length which says that the true lengths follow.
const LONG: usize = 255;

pub struct Member([u8; HANDLE]);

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
        Layout::from_size_align(self.header + self.name + self.value, 8).expect("a size in memory")
    }
}

/// Where a block with these flags has its name length, and where its one-byte lengths end.
#[inline(always)]
fn short_lengths(flags: u64) -> (usize, usize) {
    let start = if flags & HAS_DEADLINE != 0 { size_of::<UnixMs>() } else { 0 };
    (start, start + 1 + usize::from(flags & HAS_VALUE != 0))
}

impl Member {
    #[inline]
    pub fn new(name: &[u8], value: &[u8], deadline: Option<UnixMs>) -> Self {
        if deadline.is_none() && name.len() + value.len() < HANDLE {
            let lengths = (value.len() << 5 | name.len() << 2) as u64;
            let payload = name.iter().chain(value).rfold(0, |word, &b| word << 8 | u64::from(b));
            return Self::from_word(payload << 8 | lengths | INLINE);
        }
        let flags =
            deadline.map_or(0, |_| HAS_DEADLINE) | if value.is_empty() { 0 } else { HAS_VALUE };
        let is_long = name.len().max(value.len()) >= LONG;
        let (start, end) = short_lengths(flags);
        let header = end + if is_long { size_of::<[usize; 2]>() } else { 0 };
        let layout = Shape { header, name: name.len(), value: value.len() }.layout();
        // SAFETY: the size is not zero, and the block has room for each part that is written.
        let address = unsafe {
            let block = alloc::alloc(layout);
            if block.is_null() {
                alloc::handle_alloc_error(layout);
            }
            if let Some(deadline) = deadline {
                block.cast::<UnixMs>().write(deadline);
            }
            // With no value, both go to one byte, and the name's length stays.
            block.add(end - 1).write(value.len() as u8);
            block.add(start).write(if is_long { LONG } else { name.len() } as u8);
            if is_long {
                block.add(end).cast::<[usize; 2]>().write_unaligned([name.len(), value.len()]);
            }
            bytes::copy_to(name, block.add(header));
            bytes::copy_to(value, block.add(header + name.len()));
            block.expose_provenance() as u64
        };
        assert!(address & !ADDRESS == 0);
        Self::from_word(address | flags)
    }

    #[inline(always)]
    fn from_word(word: u64) -> Self {
        let [handle @ .., _, _] = word.to_le_bytes();
        Self(handle)
    }

    #[inline(always)]
    fn word(&self) -> u64 {
        let [low @ .., fifth, sixth] = self.0;
        u64::from(u32::from_le_bytes(low)) | u64::from(u16::from_le_bytes([fifth, sixth])) << 32
    }

    #[inline(always)]
    fn is_inline(&self) -> bool {
        self.word() & INLINE != 0
    }

    #[inline(always)]
    fn block(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut((self.word() & ADDRESS) as usize)
    }

    #[inline(always)]
    fn shape(&self) -> Shape {
        if self.is_inline() {
            let lengths = usize::from(self.0[0]);
            return Shape { header: 1, name: lengths >> 2 & 7, value: lengths >> 5 };
        }
        let (block, (start, end)) = (self.block(), short_lengths(self.word()));
        // SAFETY: `new` wrote the lengths at these places.
        unsafe {
            let name = usize::from(*block.add(start));
            if name == LONG {
                let [name, value] = block.add(end).cast::<[usize; 2]>().read_unaligned();
                return Shape { header: end + size_of::<[usize; 2]>(), name, value };
            }
            let value = if self.word() & HAS_VALUE != 0 { *block.add(start + 1) } else { 0 };
            Shape { header: end, name, value: value.into() }
        }
    }

    /// The name and the value.
    #[inline(always)]
    pub fn pair(&self) -> (&[u8], &[u8]) {
        let Shape { header, name, value } = self.shape();
        let start = if self.is_inline() { self.0.as_ptr() } else { self.block().cast_const() };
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
        (self.word() & HAS_DEADLINE != 0).then(|| unsafe { self.block().cast::<UnixMs>().read() })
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

    /// Starts loading the first bytes of the block: enough for a typical name, and value if any.
    #[inline(always)]
    pub fn prefetch(&self) {
        if !self.is_inline() {
            prefetch(self.block());
            prefetch(self.block().wrapping_add(if self.word() & HAS_VALUE != 0 { 47 } else { 15 }));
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
