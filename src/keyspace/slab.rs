//! An allocator for records, with sizes in steps of 8 bytes and no overhead for each.
//!
//! ```text
//! 0        64                                                 32 KB
//! +--------+--------+--------+--------+--------+- - - - - - - -+
//! | Page   | record | free   | record | free   | never used    |   all of one size
//! +--------+--------+--------+--------+--------+- - - - - - - -+
//!     free ----------^   '-------------^        ^ unused_from
//! ```
//!
//! Pages are aligned to their size, so a record's address gives its page. Each size has a doubly
//! linked list of the pages that have room. An emptied page goes back to the pool, unless it is
//! the only one on its list.

use crate::base::{blocks::Pool, memory};
use std::alloc::{self, Layout};
use std::ptr::{self, NonNull};

const PAGE: usize = 32 << 10;
const FIRST_RECORD: usize = 64;
/// Larger records come from the general allocator.
const LARGEST: usize = 512;
static PAGES: Pool = Pool::new(PAGE);

struct Page {
    free: *mut u8,
    unused_from: usize,
    live: usize,
    previous: *mut Page,
    next: *mut Page,
}

impl Page {
    fn is_full(&self, size: usize) -> bool {
        self.free.is_null() && self.unused_from + size > PAGE
    }
}

pub struct Slab {
    with_room: [*mut Page; LARGEST / 8 + 1],
}

// SAFETY: a slab alone owns its pages.
unsafe impl Send for Slab {}

impl Default for Slab {
    fn default() -> Self {
        Self { with_room: [ptr::null_mut(); _] }
    }
}

/// The memory that a record of `size` takes.
pub fn footprint(size: usize) -> usize {
    if size > LARGEST { memory::footprint(size) } else { size }
}

fn layout(size: usize) -> Layout {
    Layout::from_size_align(size, 8).expect("a size that fits in memory")
}

impl Slab {
    /// Returns uninitialised memory, aligned to 8. `size` is a positive multiple of 8.
    #[inline]
    pub fn allocate(&mut self, size: usize) -> NonNull<u8> {
        assert!(size > 0 && size.is_multiple_of(8));
        if size > LARGEST {
            // SAFETY: the size is not zero.
            let record = unsafe { alloc::alloc(layout(size)) };
            return NonNull::new(record).unwrap_or_else(|| alloc::handle_alloc_error(layout(size)));
        }
        if self.with_room[size / 8].is_null() {
            self.add_page(size);
        }
        let page = self.with_room[size / 8];
        // SAFETY: a listed page is live and has a free or unused record, and a free record holds
        // the address of the next.
        unsafe {
            let mut record = (*page).free;
            if record.is_null() {
                record = page.cast::<u8>().add((*page).unused_from);
                (*page).unused_from += size;
            } else {
                (*page).free = record.cast::<*mut u8>().read();
            }
            (*page).live += 1;
            if (*page).is_full(size) {
                self.unlink(page, size);
            }
            NonNull::new_unchecked(record)
        }
    }

    /// # Safety
    /// `record` came from this slab's `allocate` with this `size`, and is not used again.
    #[inline]
    pub unsafe fn free(&mut self, record: NonNull<u8>, size: usize) {
        let record = record.as_ptr();
        // SAFETY: by the contract, a small record lies in a live page of this slab.
        unsafe {
            if size > LARGEST {
                return alloc::dealloc(record, layout(size));
            }
            let page = record.map_addr(|address| address & !(PAGE - 1)).cast::<Page>();
            if (*page).is_full(size) {
                self.link(page, size);
            }
            record.cast::<*mut u8>().write((*page).free);
            (*page).free = record;
            (*page).live -= 1;
            if (*page).live == 0 && !((*page).previous.is_null() && (*page).next.is_null()) {
                self.unlink(page, size);
                PAGES.give_back(NonNull::new_unchecked(page.cast()));
            }
        }
    }

    #[cold]
    fn add_page(&mut self, size: usize) {
        let page = PAGES.take().as_ptr().cast::<Page>();
        let (previous, next, free) = (ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
        // SAFETY: the block is ours, aligned, and larger than a `Page`.
        unsafe {
            page.write(Page { free, unused_from: FIRST_RECORD, live: 0, previous, next });
            self.link(page, size);
        }
    }

    /// # Safety
    /// `page` is a live page of this slab, for `size`, and on no list.
    unsafe fn link(&mut self, page: *mut Page, size: usize) {
        let next = std::mem::replace(&mut self.with_room[size / 8], page);
        // SAFETY: `page` is live by the contract, and so is every listed page.
        unsafe {
            ((*page).previous, (*page).next) = (ptr::null_mut(), next);
            if !next.is_null() {
                (*next).previous = page;
            }
        }
    }

    /// # Safety
    /// `page` is on this slab's list for `size`.
    unsafe fn unlink(&mut self, page: *mut Page, size: usize) {
        // SAFETY: every listed page is live.
        unsafe {
            let Page { previous, next, .. } = *page;
            if previous.is_null() {
                self.with_room[size / 8] = next;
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
        for page in self.with_room.into_iter().filter_map(NonNull::new) {
            // SAFETY: a listed page is live, and nothing points into an empty one.
            unsafe {
                if page.as_ref().live == 0 {
                    PAGES.give_back(page.cast());
                }
            }
        }
    }
}
