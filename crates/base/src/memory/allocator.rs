//! The global allocator, which counts each block in its account.
//!
//! It is mimalloc, except for sizes from 14 KB to 512 KB. mimalloc keeps those in pages of up to
//! 4 MB, which one survivor keeps wholly resident, so they come from pools that return each block.
//!
//! ```text
//! 0         8
//! +---------+-----------------------+
//! | account | the caller's bytes    |     a tagged block
//! +---------+-----------------------+
//! ```
//!
//! Data is most of the memory, so its blocks have no tag. Both sources align a block of over 8 bytes
//! to 16, so an address that is 8 past that has a tag before it. The few blocks that are smaller, or
//! that need more alignment, cannot be told apart this way, and count as data.

use super::{Account, LARGEST_POOLED, LARGEST_SMALL, PAGE, Usage, footprint};
use crate::blocks::Pool;
#[cfg(not(asan))]
use mimalloc::MiMalloc;
// AddressSanitizer watches only the C library's heap.
#[cfg(asan)]
use std::alloc::System as MiMalloc;
use std::alloc::{GlobalAlloc, Layout};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// What a tagged block takes beyond its caller's bytes.
pub const TAG_BYTES: usize = 8;

/// By the number of pages in a block. Those of sizes that `footprint` never gives are never used.
static POOLS: [Pool; LARGEST_POOLED / PAGE + 1] = {
    let mut pools = [const { Pool::new(PAGE) }; _];
    let mut pages = 1;
    while pages <= LARGEST_POOLED / PAGE {
        let pool = Pool::starting_on_small_pages(pages * PAGE, 32 << 20);
        std::mem::forget(std::mem::replace(&mut pools[pages], pool));
        pages += 1;
    }
    pools
};
static HAS_FREED_LARGE: AtomicBool = AtomicBool::new(false);

/// Whether any block too large for mimalloc's shared pages has been freed since the last call.
pub fn take_has_freed_large() -> bool {
    HAS_FREED_LARGE.swap(false, Relaxed)
}

/// Moves a buffer to the data account, for a key that takes it over.
pub fn count_as_data(buffer: &Vec<u8>) {
    if is_tagged(buffer.as_ptr(), buffer.capacity()) {
        // SAFETY: a `Vec` that has capacity points to a live block of the global allocator.
        let tag = unsafe { tag_at(tag_before(buffer.as_ptr())) };
        let from = Account::ALL[usize::from(tag.swap(Account::Data as u8, Relaxed))];
        from.transfer(Account::Data, footprint(buffer.capacity() + TAG_BYTES) as isize);
    }
}

#[inline(always)]
fn is_tagged(block: *const u8, size: usize) -> bool {
    block.addr() & TAG_BYTES != 0 && size > TAG_BYTES
}

#[inline(always)]
fn tag_before(block: *const u8) -> *mut u8 {
    ptr::with_exposed_provenance_mut(block.addr() - TAG_BYTES)
}

/// # Safety
/// `start` is the start of a tagged block that outlives the result.
#[inline(always)]
unsafe fn tag_at<'a>(start: *mut u8) -> &'a AtomicU8 {
    // SAFETY: by the contract, and nothing else reads or writes a tag.
    unsafe { AtomicU8::from_ptr(start) }
}

/// # Safety
/// As for `tag_at`.
#[inline(always)]
unsafe fn account_at(start: *mut u8) -> Account {
    // SAFETY: by the contract.
    Account::ALL[usize::from(unsafe { tag_at(start) }.load(Relaxed))]
}

#[inline(always)]
fn with_tag(size: usize) -> Layout {
    Layout::from_size_align(size + TAG_BYTES, TAG_BYTES).unwrap_or_else(|_| std::process::abort())
}

#[inline(always)]
fn past_tag(start: *mut u8) -> *mut u8 {
    start.expose_provenance();
    if start.is_null() { start } else { start.wrapping_add(TAG_BYTES) }
}

struct Counting;

// SAFETY: a layout always picks the same source, and a block's address says whether that layout has
// a tag in it. A pool's blocks are large and aligned enough, and what a pool allocates for itself
// comes from mimalloc. The counting does not allocate.
unsafe impl GlobalAlloc for Counting {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is the same.
        unsafe { allocate_here(layout, false) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        unsafe { allocate_here(layout, true) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above, and a tagged block was allocated with its tag.
        unsafe {
            if is_tagged(block, layout.size()) {
                let start = tag_before(block);
                free(start, with_tag(layout.size()), account_at(start));
            } else {
                free(block, layout, Account::Data);
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above, and the contract makes the new layout valid.
        unsafe {
            if layout.size().min(size) <= TAG_BYTES {
                let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
                if !moved.is_null() {
                    ptr::copy_nonoverlapping(block, moved, layout.size().min(size));
                    self.dealloc(block, layout);
                }
                moved
            } else if is_tagged(block, layout.size()) {
                let (start, old) = (tag_before(block), with_tag(layout.size()));
                past_tag(resize(start, old, with_tag(size).size(), account_at(start)))
            } else {
                resize(block, layout, size, Account::Data)
            }
        }
    }
}

/// Allocates in the calling thread's account.
///
/// # Safety
/// As for `GlobalAlloc::alloc`.
#[inline(always)]
unsafe fn allocate_here(layout: Layout, zeroed: bool) -> *mut u8 {
    let account = Account::current();
    // SAFETY: by the contract, and a tagged block begins with room for its tag.
    unsafe {
        if account == Account::Data || layout.size() <= TAG_BYTES || layout.align() > TAG_BYTES {
            return allocate(layout, zeroed, Account::Data);
        }
        let start = allocate(with_tag(layout.size()), zeroed, account);
        if !start.is_null() {
            start.write(account as u8);
        }
        past_tag(start)
    }
}

fn pool_for(layout: Layout) -> Option<&'static Pool> {
    let is_pooled = layout.size() > LARGEST_SMALL && layout.size() <= LARGEST_POOLED;
    (is_pooled && layout.align() <= PAGE && !cfg!(asan))
        .then(|| &POOLS[footprint(layout.size()) / PAGE])
}

/// # Safety
/// As for `GlobalAlloc::alloc`.
#[inline(always)]
unsafe fn allocate(layout: Layout, zeroed: bool, account: Account) -> *mut u8 {
    // SAFETY: the contracts are the same.
    unsafe {
        if layout.size() > LARGEST_SMALL {
            return allocate_large(layout, zeroed, account);
        }
        account.add(footprint(layout.size()) as isize);
        if zeroed { MiMalloc.alloc_zeroed(layout) } else { MiMalloc.alloc(layout) }
    }
}

/// # Safety
/// As for `GlobalAlloc::dealloc`, for a block from `allocate`.
#[inline(always)]
unsafe fn free(block: *mut u8, layout: Layout, account: Account) {
    // SAFETY: the contracts are the same.
    unsafe {
        if layout.size() > LARGEST_SMALL {
            return free_large(block, layout, account);
        }
        account.add(-(footprint(layout.size()) as isize));
        MiMalloc.dealloc(block, layout)
    }
}

/// # Safety
/// As for `GlobalAlloc::realloc`, for a block from `allocate`.
#[inline(always)]
unsafe fn resize(block: *mut u8, old: Layout, size: usize, account: Account) -> *mut u8 {
    // SAFETY: the contracts are the same.
    unsafe {
        if old.size().max(size) > LARGEST_SMALL {
            return resize_large(block, old, size, account);
        }
        account.add(footprint(size) as isize - footprint(old.size()) as isize);
        MiMalloc.realloc(block, old, size)
    }
}

/// # Safety
/// As for `allocate`.
#[inline(never)]
unsafe fn allocate_large(layout: Layout, zeroed: bool, account: Account) -> *mut u8 {
    // SAFETY: by the contract, and a pool's block has room for the layout.
    let block = unsafe {
        match pool_for(layout).map(|pool| pool.take().as_ptr()) {
            Some(block) if zeroed => {
                block.write_bytes(0, layout.size());
                block
            }
            Some(block) => block,
            None if zeroed => MiMalloc.alloc_zeroed(layout),
            None => MiMalloc.alloc(layout),
        }
    };
    if !block.is_null() {
        account.add(footprint(layout.size()) as isize);
    }
    block
}

/// # Safety
/// As for `free`.
#[inline(never)]
unsafe fn free_large(block: *mut u8, layout: Layout, account: Account) {
    HAS_FREED_LARGE.store(true, Relaxed);
    // SAFETY: by the contract, the block came from the source that its layout picks.
    unsafe {
        if let Some(pool) = pool_for(layout) {
            pool.give_back(NonNull::new_unchecked(block));
        } else {
            // A large value may come and go between two samples of the peak.
            Usage::measure();
            MiMalloc.dealloc(block, layout);
        }
    }
    account.add(-(footprint(layout.size()) as isize));
}

/// # Safety
/// As for `resize`.
#[inline(never)]
unsafe fn resize_large(block: *mut u8, old: Layout, size: usize, account: Account) -> *mut u8 {
    // SAFETY: by the contract the new layout is valid, and the block came from the old one's source.
    unsafe {
        let new = Layout::from_size_align_unchecked(size, old.align());
        match (pool_for(old), pool_for(new)) {
            (None, None) => {
                let resized = MiMalloc.realloc(block, old, size);
                if !resized.is_null() {
                    account.add(footprint(size) as isize - footprint(old.size()) as isize);
                }
                resized
            }
            (Some(from), Some(to)) if ptr::eq(from, to) => block,
            _ => {
                let moved = allocate(new, false, account);
                if !moved.is_null() {
                    ptr::copy_nonoverlapping(block, moved, old.size().min(size));
                    free(block, old, account);
                }
                moved
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn own_tallies() -> [isize; 7] {
        Account::ALL.map(Account::of_this_thread)
    }

    #[test]
    fn an_untagged_block_never_looks_tagged() {
        for size in (1..600).chain([5000, LARGEST_SMALL + 1, LARGEST_POOLED + 1]) {
            let blocks = [(); 9].map(|()| Vec::<u8>::with_capacity(size));
            assert!(!blocks.iter().any(|block| is_tagged(block.as_ptr(), size)), "{size}");
        }
    }

    #[test]
    fn a_block_keeps_its_account_and_its_bytes_at_every_size() {
        let before = Account::Journal.of_this_thread();
        let mut block = {
            let _account = Account::Journal.enter();
            b"twelve bytes".to_vec()
        };
        for size in [16, 100, LARGEST_SMALL, 100_000, LARGEST_POOLED, 3 << 20, 20_000, 12] {
            block.reserve_exact(size - block.len());
            block.shrink_to(size);
            let held = Account::Journal.of_this_thread() - before;
            assert_eq!(
                (held as usize, &*block),
                (footprint(size + TAG_BYTES), &b"twelve bytes"[..])
            );
        }
        block.truncate(6);
        block.shrink_to_fit();
        assert_eq!((Account::Journal.of_this_thread(), &*block), (before, &b"twelve"[..]));
    }

    #[test]
    fn a_buffer_that_a_key_takes_over_is_freed_as_data() {
        let before = own_tallies();
        let buffer = {
            let _account = Account::Clients.enter();
            vec![0; 1000]
        };
        count_as_data(&buffer);
        count_as_data(&buffer);
        assert_eq!(Account::Clients.of_this_thread(), before[Account::Clients as usize]);
        drop(buffer);
        assert_eq!(own_tallies(), before);
    }
}
