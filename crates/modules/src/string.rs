//! The strings that modules hold, which are counted references to one block.
//!
//! ```text
//! | references | length | bytes' address | bytes | NUL |
//! ```
//!
//! One that is appended to keeps its address, and its bytes move to a block of their own.

use crate::ffi::Opaque;
use crate::memory::{self, Alloc, Free, MallocSize, Realloc};
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering::AcqRel, Ordering::Acquire, Ordering::Relaxed};

#[repr(C)]
struct Header {
    references: AtomicUsize,
    len: usize,
    bytes: *mut u8,
}

/// Valid while somebody has a reference counted, as `ffi`'s invariant has it.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Str(NonNull<Header>);

// SAFETY: the count is atomic, and only a string with one reference is changed.
unsafe impl Send for Str {}
// SAFETY: likewise.
unsafe impl Sync for Str {}

impl Str {
    /// It has one reference.
    pub fn new(text: &[u8]) -> Self {
        let header = Alloc(size_of::<Header>() + text.len() + 1).0.cast::<Header>();
        // SAFETY: the block is new, not null, and has room for all three.
        unsafe {
            let bytes = header.add(1).cast::<u8>();
            bytes.copy_from_nonoverlapping(text.as_ptr(), text.len());
            bytes.add(text.len()).write(0);
            header.write(Header { references: 1.into(), len: text.len(), bytes });
            Self(NonNull::new_unchecked(header))
        }
    }

    fn header(&self) -> &Header {
        // SAFETY: the string is valid.
        unsafe { self.0.as_ref() }
    }

    /// For as long as the module keeps its reference.
    #[inline]
    pub fn bytes<'a>(self) -> &'a [u8] {
        // SAFETY: the header describes them.
        unsafe { std::slice::from_raw_parts(self.header().bytes, self.header().len) }
    }

    pub fn opaque(self) -> Opaque {
        Opaque(self.0.as_ptr().cast())
    }

    /// Only for what `opaque` gave.
    pub fn recover(opaque: Opaque) -> Self {
        Self(NonNull::new(opaque.0.cast()).expect("it was a string"))
    }

    /// The block of its bytes, if they have one of their own.
    fn spilled(self) -> Option<Opaque> {
        let (bytes, inline) = (self.header().bytes, self.0.as_ptr().wrapping_add(1).cast());
        (bytes != inline).then_some(Opaque(bytes.cast()))
    }

    pub fn retain(self) -> Self {
        self.header().references.fetch_add(1, Relaxed);
        self
    }

    #[inline]
    pub fn release(self) {
        let references = &self.header().references;
        if references.load(Acquire) == 1 || references.fetch_sub(1, AcqRel) == 1 {
            self.spilled().into_iter().for_each(|block| Free(block));
            Free(self.opaque());
        }
    }

    /// Fails if it is shared.
    pub fn append(self, more: &[u8]) -> bool {
        if self.header().references.load(Acquire) != 1 {
            return false;
        }
        // `more` may be a part of this string, so its old bytes must outlast the copy.
        let own_copy = self.as_ptr_range().contains(&more.as_ptr()).then(|| more.to_vec());
        let (more, len) = (own_copy.as_deref().unwrap_or(more), self.len());
        let mut block = self.spilled().unwrap_or_else(|| memory::copy_of(&self));
        if MallocSize(block) <= len + more.len() {
            block = Realloc(block, (len + more.len() + 1).max(len + len / 2));
        }
        // SAFETY: the block has room, and nobody else has the string.
        unsafe {
            let (header, bytes) = (&mut *self.0.as_ptr(), block.0.cast::<u8>());
            bytes.add(len).copy_from_nonoverlapping(more.as_ptr(), more.len());
            bytes.add(len + more.len()).write(0);
            (header.bytes, header.len) = (bytes, len + more.len());
        }
        true
    }

    pub fn shrink_to_fit(self) {
        if let Some(block) = self.spilled().filter(|_| self.header().references.load(Acquire) == 1)
        {
            let bytes = Realloc(block, self.len() + 1).0.cast();
            // SAFETY: nobody else has the string.
            unsafe { (*self.0.as_ptr()).bytes = bytes };
        }
    }

    pub fn footprint(self) -> usize {
        MallocSize(self.opaque()) + self.spilled().map_or(0, |block| MallocSize(block))
    }
}

impl Deref for Str {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.bytes()
    }
}

/// One counted reference, which is the server's.
#[repr(transparent)]
pub struct Held(pub Str);

impl Held {
    #[inline]
    pub fn new(text: &[u8]) -> Self {
        Self(Str::new(text))
    }

    pub fn share(string: Str) -> Self {
        Self(string.retain())
    }
}

impl Deref for Held {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Held {
    #[inline]
    fn drop(&mut self) {
        self.0.release();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn appending_keeps_the_address_and_the_final_nul() {
        let (string, mut model) = (Held::new(b"ab"), b"ab".to_vec());
        for round in 0..12 {
            let more = if round % 2 == 0 { &string[..] } else { b"xyz" };
            model.extend_from_slice(more);
            assert!(string.0.append(more));
            string.0.shrink_to_fit();
            let text = crate::ffi::Array::of(&string).take(model.len() + 1);
            assert_eq!(text, [&model[..], b"\0"].concat());
        }
        let _other = Held::share(string.0);
        assert!(!string.0.append(b"!"));
    }
}
