//! The old content of those parts of a byte string that have changed.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

/// Small, since bitmaps and Bloom filters are written a bit at a time, anywhere.
const PATCH: usize = 128;

/// For a string that is read from its start to its end, and that may grow but not shrink meanwhile.
pub struct Patches {
    /// What is left to read.
    ahead: Range<usize>,
    /// By offset, which is a multiple of `PATCH`.
    old: BTreeMap<usize, [u8; PATCH]>,
}

impl Patches {
    pub fn new(len: usize) -> Self {
        Self { ahead: 0..len, old: BTreeMap::new() }
    }

    pub fn is_done(&self) -> bool {
        self.ahead.is_empty()
    }

    /// Call it before the bytes at `changed` change.
    pub fn keep(&mut self, string: &[u8], changed: Range<usize>) {
        let (start, end) = (changed.start.max(self.ahead.start), changed.end.min(self.ahead.end));
        for offset in (start / PATCH * PATCH..end).step_by(PATCH).filter(|_| start < end) {
            self.old.entry(offset).or_insert_with(|| {
                let (mut patch, len) = ([0; PATCH], PATCH.min(self.ahead.end - offset));
                patch[..len].copy_from_slice(&string[offset..offset + len]);
                patch
            });
        }
    }

    /// The next `len` bytes as they were, or as many as are left.
    pub fn read<'a>(&mut self, string: &'a [u8], len: usize) -> Cow<'a, [u8]> {
        let (start, end) = (self.ahead.start, self.ahead.end.min(self.ahead.start + len));
        let mut bytes = Cow::Borrowed(&string[start..end]);
        while let Some(entry) = self.old.first_entry().filter(|entry| *entry.key() < end) {
            let offset = *entry.key();
            let (from, to) = (offset.max(start), end.min(offset + PATCH));
            bytes.to_mut()[from - start..to - start]
                .copy_from_slice(&entry.get()[from - offset..to - offset]);
            if to < offset + PATCH {
                break;
            }
            entry.remove();
        }
        self.ahead.start = end;
        bytes
    }
}
