//! Where segments get their memory: full-sized ones from a pool, the rest from the heap.

use super::SEGMENT_BUCKETS;
use allocator_api2::alloc::{AllocError, Allocator, Global, Layout};
use minium_base::blocks::Pool;
use minium_base::memory::{self, Account};
use std::ptr::NonNull;

/// An element and a control byte for each bucket, and hashbrown's trailing control group.
const fn block_size(element: usize) -> usize {
    SEGMENT_BUCKETS * (element + 1) + 64
}

const BLOCKS: [usize; 3] = [block_size(4), block_size(6), block_size(8)];
static POOLS: [Pool; 3] = [Pool::new(BLOCKS[0]), Pool::new(BLOCKS[1]), Pool::new(BLOCKS[2])];

#[derive(Clone, Copy, Default)]
pub struct SegmentAllocator;

fn pool_for(size: usize) -> Option<usize> {
    BLOCKS.iter().position(|&block| (block - 64..=block).contains(&size))
}

pub fn footprint(size: usize) -> usize {
    pool_for(size).map_or(memory::footprint(size), |pool| BLOCKS[pool])
}

// SAFETY: a layout always picks the same source, and pool blocks are large and aligned enough.
unsafe impl Allocator for SegmentAllocator {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        assert!(layout.align() <= 64);
        let block = if let Some(pool) = pool_for(layout.size()) {
            Account::Data.add(BLOCKS[pool] as isize);
            NonNull::slice_from_raw_parts(POOLS[pool].take(), layout.size())
        } else {
            Global.allocate(layout)?
        };
        // For `Segment::control_bytes`.
        block.cast::<u8>().expose_provenance();
        Ok(block)
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller passes the layout that `allocate` was given.
        unsafe {
            if let Some(pool) = pool_for(layout.size()) {
                Account::Data.add(-(BLOCKS[pool] as isize));
                POOLS[pool].give_back(block)
            } else {
                Global.deallocate(block, layout)
            }
        }
    }
}
