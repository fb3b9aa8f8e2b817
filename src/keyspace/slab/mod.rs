//! An allocator for records, with no overhead for each.
//!
//! ```text
//! 0        64                                          32 or 128 KB
//! +--------+--------+--------+--------+--------+- - - - - - - -+
//! | Page   | record | free   | record | free   | never used    |   all of one size
//! +--------+--------+--------+--------+--------+- - - - - - - -+
//!     free ----------^   '-------------^        ^ unused_from
//! ```
//!
//! Pages are aligned to their size, so a record's address gives its page. Each size has a doubly
//! linked list of the pages that have room. An emptied page goes back to the pool, unless it is
//! the only one on its list.
//!
//! Memory is counted by the record, not by the page.

mod classes;
mod compact;

use crate::base::{blocks::Pool, memory, sanitizer};
use classes::{FIRST_RECORD, LARGE_PAGE, LARGEST, LARGEST_EXACT, SMALL_PAGE, SMALLEST};
use classes::{class_of, page_for, size_of_class};
use std::alloc::{self, Layout};
use std::ptr::{self, NonNull};

pub use classes::STEP;

static SMALL_PAGES: Pool = Pool::new(SMALL_PAGE);
static LARGE_PAGES: Pool = Pool::new(LARGE_PAGE);

fn pool_for(class: usize) -> (&'static Pool, usize) {
    let page = page_for(size_of_class(class));
    (if page == SMALL_PAGE { &SMALL_PAGES } else { &LARGE_PAGES }, page)
}

struct Page {
    free: *mut u8,
    unused_from: usize,
    live: usize,
    previous: *mut Page,
    next: *mut Page,
}

impl Page {
    fn is_full(&self, size: usize) -> bool {
        self.free.is_null() && self.unused_from + size > page_for(size)
    }
}

pub struct Slab {
    with_room: [*mut Page; classes::COUNT],
    page_bytes: usize,
    live_bytes: usize,
    /// The class that compaction last worked on.
    compacting: usize,
}

// SAFETY: a slab alone owns its pages.
unsafe impl Send for Slab {}

impl Default for Slab {
    fn default() -> Self {
        Self { with_room: [ptr::null_mut(); _], page_bytes: 0, live_bytes: 0, compacting: 0 }
    }
}

/// The memory that a record of `size` takes.
pub fn footprint(size: usize) -> usize {
    if size > LARGEST { memory::footprint(size) } else { size_of_class(class_of(size)) }
}

fn layout(size: usize) -> Layout {
    Layout::from_size_align(size, 8).expect("a size that fits in memory")
}

impl Slab {
    pub fn live_bytes(&self) -> usize {
        self.live_bytes
    }

    /// The bytes of the slab's pages that no record uses.
    pub fn slack(&self) -> usize {
        self.page_bytes - self.live_bytes
    }

    /// Returns uninitialised memory. `size` is a multiple of `STEP`, and so is the address. If it is
    /// a multiple of 8, so is the address.
    #[inline]
    pub fn allocate(&mut self, size: usize) -> NonNull<u8> {
        assert!(size >= SMALLEST && size.is_multiple_of(STEP));
        if size > LARGEST_EXACT {
            return self.allocate_large(size);
        }
        self.count(size as isize);
        self.take(class_of(size), size)
    }

    #[inline(never)]
    fn allocate_large(&mut self, size: usize) -> NonNull<u8> {
        if size > LARGEST {
            // SAFETY: the size is not zero.
            let record = unsafe { alloc::alloc(layout(size)) };
            return NonNull::new(record).unwrap_or_else(|| alloc::handle_alloc_error(layout(size)));
        }
        self.count(footprint(size) as isize);
        self.take(class_of(size), footprint(size))
    }

    #[inline(always)]
    fn count(&mut self, bytes: isize) {
        self.live_bytes = self.live_bytes.wrapping_add_signed(bytes);
        memory::account(bytes);
    }

    /// `size` is the size of `class`.
    #[inline(always)]
    fn take(&mut self, class: usize, size: usize) -> NonNull<u8> {
        if self.with_room[class].is_null() {
            self.add_page(class);
        }
        let page = self.with_room[class];
        // SAFETY: a listed page is live and has a free or unused record, and a free record holds
        // the address of the next.
        unsafe {
            let mut record = (*page).free;
            if record.is_null() {
                record = page.cast::<u8>().add((*page).unused_from);
                (*page).unused_from += size;
                sanitizer::unpoison(record, size);
            } else {
                sanitizer::unpoison(record, size);
                (*page).free = record.cast::<*mut u8>().read_unaligned();
            }
            (*page).live += 1;
            if (*page).is_full(size) {
                self.unlink(page, class);
            }
            NonNull::new_unchecked(record)
        }
    }

    /// # Safety
    /// `record` came from this slab's `allocate` with this `size`, and is not used again.
    #[inline]
    pub unsafe fn free(&mut self, record: NonNull<u8>, size: usize) {
        // SAFETY: the contracts are the same.
        unsafe {
            if size > LARGEST_EXACT {
                self.free_large(record.as_ptr(), size)
            } else {
                self.put(record.as_ptr(), class_of(size), size)
            }
        }
    }

    /// # Safety
    /// As for `free`.
    #[inline(never)]
    unsafe fn free_large(&mut self, record: *mut u8, size: usize) {
        // SAFETY: `allocate_large` chose the record's source in the same way.
        unsafe {
            if size > LARGEST {
                alloc::dealloc(record, layout(size))
            } else {
                self.put(record, class_of(size), footprint(size))
            }
        }
    }

    /// # Safety
    /// `record` came from `take` with these arguments, and is not used again.
    #[inline(always)]
    unsafe fn put(&mut self, record: *mut u8, class: usize, size: usize) {
        self.count(-(size as isize));
        let page = record.map_addr(|address| address & !(page_for(size) - 1)).cast::<Page>();
        // SAFETY: by the contract, the record lies in a live page of this slab.
        unsafe {
            if (*page).is_full(size) {
                self.link(page, class);
            }
            record.cast::<*mut u8>().write_unaligned((*page).free);
            sanitizer::poison(record, size);
            (*page).free = record;
            (*page).live -= 1;
            if (*page).live == 0 && !((*page).previous.is_null() && (*page).next.is_null()) {
                self.unlink(page, class);
                self.release(page, class);
            }
        }
    }

    #[cold]
    fn add_page(&mut self, class: usize) {
        let (pool, bytes) = pool_for(class);
        let page = pool.take().as_ptr().cast::<Page>();
        self.page_bytes += bytes;
        let (previous, next, free) = (ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
        // SAFETY: the block is ours, aligned, and larger than a `Page`.
        unsafe {
            page.write(Page { free, unused_from: FIRST_RECORD, live: 0, previous, next });
            sanitizer::poison(page.cast::<u8>().add(FIRST_RECORD), bytes - FIRST_RECORD);
            self.link(page, class);
        }
    }

    /// # Safety
    /// `page` is a page of this slab for `class`, and is not used again.
    #[cold]
    unsafe fn release(&mut self, page: *mut Page, class: usize) {
        let (pool, bytes) = pool_for(class);
        self.page_bytes -= bytes;
        // SAFETY: it came from that pool.
        unsafe { pool.give_back(NonNull::new_unchecked(page.cast())) };
    }

    /// # Safety
    /// `page` is a live page of this slab, for `class`, and on no list.
    unsafe fn link(&mut self, page: *mut Page, class: usize) {
        let next = std::mem::replace(&mut self.with_room[class], page);
        // SAFETY: `page` is live by the contract, and so is every listed page.
        unsafe {
            ((*page).previous, (*page).next) = (ptr::null_mut(), next);
            if !next.is_null() {
                (*next).previous = page;
            }
        }
    }

    /// # Safety
    /// `page` is on this slab's list for `class`.
    unsafe fn unlink(&mut self, page: *mut Page, class: usize) {
        // SAFETY: every listed page is live.
        unsafe {
            let Page { previous, next, .. } = *page;
            if previous.is_null() {
                self.with_room[class] = next;
            } else {
                (*previous).next = next;
            }
            if !next.is_null() {
                (*next).previous = previous;
            }
        }
    }
}

impl Drop for Slab {
    /// Once every record is freed, each size has one empty page at most.
    fn drop(&mut self) {
        for (class, page) in self.with_room.into_iter().enumerate() {
            // SAFETY: a listed page is live, and nothing points into an empty one.
            unsafe {
                if !page.is_null() && (*page).live == 0 {
                    self.release(page, class);
                }
            }
        }
    }
}

#[cfg(all(test, asan))]
mod tests {
    use super::*;

    #[test]
    fn the_sanitizer_sees_the_ends_and_the_freeing_of_records() {
        let mut slab = Slab::default();
        for size in [64, 2 * LARGEST, 1 << 20] {
            let record = slab.allocate(size);
            let is_poisoned = |at| sanitizer::is_poisoned(record.as_ptr().wrapping_add(at));
            assert_eq!([0, size - 1, size].map(is_poisoned), [false, false, true], "{size}");
            // SAFETY: it was allocated above, with this size.
            unsafe { slab.free(record, size) };
            assert!(is_poisoned(0), "{size}");
        }
    }
}
