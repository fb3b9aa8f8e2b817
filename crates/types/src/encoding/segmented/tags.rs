//! Finds a segment's elements by their tags, without touching any element.
//!
//! hashbrown keeps a control byte for each bucket: the hash's top seven bits if the bucket is full,
//! and a byte with its top bit set if not. It does not offer them, so they are read from its memory.

use super::Segment;

pub const TAGS: u32 = 128;

pub fn tag_of(hash: u64) -> u32 {
    (hash >> (u64::BITS - TAGS.ilog2())) as u32
}

/// Consecutive tags. Their number is a power of two, and the first is a multiple of it.
#[derive(Clone, Copy)]
pub struct Band {
    pub first: u32,
    pub size: u32,
}

impl Band {
    /// The widest that starts at `first` and has at most `most` tags, but at least one.
    pub fn starting_at(first: u32, most: u64) -> Self {
        Self { first, size: 1 << (first | TAGS).trailing_zeros().min(most.max(1).ilog2()) }
    }

    /// The lowest set bit is the size. Zero reads as all the tags.
    pub fn from_byte(byte: u8) -> Self {
        let size = 1 << (u32::from(byte) | TAGS).trailing_zeros();
        Self { first: (u32::from(byte) & !size) / 2, size }
    }

    pub fn to_byte(self) -> u8 {
        (2 * self.first + self.size) as u8
    }
}

impl<T> Segment<T> {
    fn control_bytes(&self) -> &[u8] {
        if self.buckets.is_empty() {
            return &[];
        }
        let start = std::ptr::with_exposed_provenance(self.control);
        // SAFETY: only `Segment::insert` moves a table that has elements, and it notes where the
        // control bytes then are. All are initialised, and `SegmentAllocator` exposes its blocks.
        unsafe { std::slice::from_raw_parts(start, self.buckets.num_buckets()) }
    }

    #[inline]
    pub(super) fn for_each_in<'a>(&'a self, band: Band, mut visit: impl FnMut(&'a T)) {
        if band.size == TAGS {
            return self.buckets.iter().for_each(visit);
        }
        let (mask, wanted) = (!(band.size - 1) as u8, band.first as u8);
        let mut visit = |bucket| visit(self.buckets.get_bucket(bucket).expect("it has a tag"));
        let (blocks, rest) = self.control_bytes().as_chunks();
        for (index, block) in blocks.iter().enumerate() {
            let mut found = matches(block, mask, wanted);
            while found != 0 {
                visit(index * block.len() + found.trailing_zeros() as usize);
                found &= found - 1;
            }
        }
        // The number of buckets is a power of two, so this is all of a small table or nothing.
        (0..rest.len()).filter(|&bucket| rest[bucket] & mask == wanted).for_each(visit);
    }
}

/// A bit for each byte that is `wanted` once it is masked.
#[inline(always)]
fn matches(block: &[u8; 64], mask: u8, wanted: u8) -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has SSE2, and each load is one quarter of the block.
    unsafe {
        use std::arch::x86_64::*;
        let (mask, wanted) = (_mm_set1_epi8(mask as i8), _mm_set1_epi8(wanted as i8));
        block.as_chunks::<16>().0.iter().rfold(0, |bits, quarter| {
            let masked = _mm_and_si128(_mm_loadu_si128(quarter.as_ptr().cast()), mask);
            bits << 16 | _mm_movemask_epi8(_mm_cmpeq_epi8(masked, wanted)) as u64
        })
    }
    #[cfg(not(target_arch = "x86_64"))]
    block.iter().rfold(0, |bits, byte| bits << 1 | u64::from(byte & mask == wanted))
}
