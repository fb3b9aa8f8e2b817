//! Pools of equal-sized blocks taken straight from the kernel, for slab pages and table segments.
//!
//! Lookups land on these at random, so they sit on huge pages, where a miss in the cache is not
//! also a miss in the TLB. The general allocator would also round their sizes up.

use super::memory;
use std::alloc::{Layout, handle_alloc_error};
use std::ptr::{self, NonNull};
use std::sync::Mutex;

const PAGE: usize = 4096;
const HUGE_PAGE: usize = 2 << 20;
const REGION: usize = 32 * HUGE_PAGE;
/// Freed blocks kept resident, so that a size that hovers does not call the kernel each time.
const WARM_BLOCKS: usize = 32;

/// Blocks are aligned to the largest power of two, up to 2 MB, that divides their size.
pub struct Pool {
    block_size: usize,
    stock: Mutex<Stock>,
}

struct Stock {
    warm: Vec<usize>,
    cold: Vec<usize>,
    untouched: std::ops::Range<usize>,
}

impl Pool {
    pub const fn new(block_size: usize) -> Self {
        assert!(block_size >= 2 * PAGE && block_size <= HUGE_PAGE);
        let stock = Stock { warm: Vec::new(), cold: Vec::new(), untouched: 0..0 };
        Self { block_size, stock: Mutex::new(stock) }
    }

    pub fn take(&self) -> NonNull<u8> {
        memory::account(self.block_size as isize);
        let stock = &mut *self.stock.lock().unwrap();
        let address = stock.warm.pop().or_else(|| stock.cold.pop()).unwrap_or_else(|| {
            if stock.untouched.len() < self.block_size {
                // A small server should not pay for a whole huge page.
                let small_pages = if stock.untouched.end == 0 { HUGE_PAGE } else { 0 };
                let start = map_region(small_pages);
                stock.untouched = start..start + REGION;
            }
            stock.untouched.start += self.block_size;
            stock.untouched.start - self.block_size
        });
        NonNull::new(ptr::with_exposed_provenance_mut(address)).expect("mapped memory")
    }

    /// # Safety
    /// `block` came from this pool's `take`, and is not used again.
    pub unsafe fn give_back(&self, block: NonNull<u8>) {
        memory::account(-(self.block_size as isize));
        let address = block.addr().get();
        {
            let stock = &mut *self.stock.lock().unwrap();
            if stock.warm.len() < WARM_BLOCKS {
                return stock.warm.push(address);
            }
        }
        let page = rustix::param::page_size();
        let (start, end) =
            (address.next_multiple_of(page), (address + self.block_size) / page * page);
        if start < end {
            // SAFETY: these pages lie wholly inside the block, whose content is no longer wanted.
            unsafe { libc::madvise(start as *mut _, end - start, libc::MADV_DONTNEED) };
        }
        self.stock.lock().unwrap().cold.push(address);
    }
}

/// Maps a region on a huge-page boundary, and asks for huge pages after its first `small_pages` bytes.
fn map_region(small_pages: usize) -> usize {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: a new anonymous mapping overlaps nothing.
    let mapped = unsafe { libc::mmap(ptr::null_mut(), REGION + HUGE_PAGE, access, flags, -1, 0) };
    if mapped == libc::MAP_FAILED {
        handle_alloc_error(Layout::new::<[u8; REGION]>());
    }
    let start = mapped.expose_provenance().next_multiple_of(HUGE_PAGE);
    // SAFETY: the range is inside the new mapping, and the advice changes no content.
    unsafe {
        libc::madvise((start + small_pages) as *mut _, REGION - small_pages, libc::MADV_HUGEPAGE)
    };
    start
}
