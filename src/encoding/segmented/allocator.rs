//! Where segments get their memory: full-sized ones from a pool, the rest from the heap.

use super::SEGMENT_BUCKETS;
use crate::base::{blocks::Pool, memory};
use allocator_api2::alloc::{AllocError, Allocator, Global, Layout};
use std::ptr::NonNull;

/// Eight bytes and a control byte for each bucket, and hashbrown's trailing control group.
const BLOCK: usize = SEGMENT_BUCKETS * 9 + 64;
static POOL: Pool = Pool::new(BLOCK);

#[derive(Clone, Copy, Default)]
pub struct SegmentAllocator;

fn is_pooled(size: usize) -> bool {
    (BLOCK - 64..=BLOCK).contains(&size)
}

pub fn footprint(size: usize) -> usize {
    if is_pooled(size) { BLOCK } else { memory::footprint(size) }
}

// SAFETY: a layout always picks the same source, and pool blocks are large and aligned enough.
unsafe impl Allocator for SegmentAllocator {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        assert!(layout.align() <= 64);
        if is_pooled(layout.size()) {
            Ok(NonNull::slice_from_raw_parts(POOL.take(), layout.size()))
        } else {
            Global.allocate(layout)
        }
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller passes the layout that `allocate` was given.
        unsafe {
            if is_pooled(layout.size()) {
                POOL.give_back(block)
            } else {
                Global.deallocate(block, layout)
            }
        }
    }
}
