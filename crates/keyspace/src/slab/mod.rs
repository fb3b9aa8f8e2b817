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
//! Memory is counted by the record, not by the page. A size's last page is half empty on average, and
//! there is a slab for each database of each shard. So a size keeps its first records in the heap,
//! which all slabs share, and its first pages are not huge pages: only what is used of them is resident.

mod classes;
mod compact;

use classes::{FIRST_RECORD, LARGE_PAGE, LARGEST, LARGEST_EXACT, SMALL_PAGE};
use classes::{class_of, page_for, size_of_class};
use minium_base::blocks::Pool;
use minium_base::memory::{self, Account};
use minium_base::sanitizer;
use std::alloc::{self, Layout};
use std::ptr::{self, NonNull};

pub use classes::{SMALLEST, STEP, choose_classes_for};

/// Set in the address of a record that came from the heap.
pub const FROM_HEAP: usize = 1;
/// What each size keeps in the heap, and how many of its pages come before huge ones.
const BYTES_IN_HEAP: usize = 4 << 10;
const EARLY_PAGES: u32 = 8;

/// By whether the pages are large, and whether they are early.
static POOLS: [[Pool; 2]; 2] = [
    [Pool::new(SMALL_PAGE), Pool::starting_on_small_pages(SMALL_PAGE, usize::MAX)],
    [Pool::new(LARGE_PAGE), Pool::starting_on_small_pages(LARGE_PAGE, usize::MAX)],
];

fn pool_for(class: usize, is_early: bool) -> (&'static Pool, usize) {
    let page = page_for(size_of_class(class));
    (&POOLS[usize::from(page == LARGE_PAGE)][usize::from(is_early)], page)
}

struct Page {
    free: *mut u8,
    unused_from: usize,
    live: usize,
    previous: *mut Page,
    next: *mut Page,
    is_early: bool,
}

impl Page {
    fn is_full(&self, size: usize) -> bool {
        self.free.is_null() && self.unused_from + size > page_for(size)
    }
}

/// A slab's records of one size.
#[derive(Clone, Copy, Default)]
struct Class {
    with_room: *mut Page,
    pages: u32,
    heap_records: u32,
}

#[derive(Default)]
pub struct Slab {
    /// Up to the largest that has been used.
    classes: Vec<Class>,
    /// The bytes of the records that came from the heap.
    heap_bytes: usize,
    page_bytes: usize,
    live_bytes: usize,
    /// The class that compaction last worked on.
    compacting: usize,
}

// SAFETY: a slab alone owns its pages.
unsafe impl Send for Slab {}

/// The memory that a record of `size` takes, given the address that `allocate` returned.
pub fn footprint(record: NonNull<u8>, size: usize) -> usize {
    if is_from_heap(record) { memory::footprint(size) } else { size_of_class(class_of(size)) }
}

/// Whether an allocation of one of `sizes` is also one of the other.
pub fn may_resize(record: NonNull<u8>, [old, new]: [usize; 2]) -> bool {
    old == new || !is_from_heap(record) && old.max(new) <= LARGEST && class_of(old) == class_of(new)
}

#[inline(always)]
pub fn is_from_heap(record: NonNull<u8>) -> bool {
    record.addr().get() & FROM_HEAP != 0
}

fn layout(size: usize) -> Layout {
    Layout::from_size_align(size, 8).expect("a size that fits in memory")
}

impl Slab {
    /// Whether no size has been used yet.
    pub fn is_unused(&self) -> bool {
        self.classes.is_empty()
    }

    pub fn live_bytes(&self) -> usize {
        self.live_bytes + self.heap_bytes
    }

    /// The bytes of the slab's pages that no record uses.
    pub fn slack(&self) -> usize {
        self.page_bytes - self.live_bytes
    }

    /// Returns uninitialised memory. `size` is a multiple of `STEP`, and so is the address, once
    /// `FROM_HEAP` is cleared. If it is a multiple of 8, so is the address.
    #[inline]
    pub fn allocate(&mut self, size: usize) -> NonNull<u8> {
        assert!(size >= SMALLEST && size.is_multiple_of(STEP));
        if size > LARGEST_EXACT {
            return self.allocate_large(size);
        }
        self.allocate_in(class_of(size), size, size)
    }

    #[inline(never)]
    fn allocate_large(&mut self, size: usize) -> NonNull<u8> {
        if size > LARGEST {
            return self.allocate_from_heap(size);
        }
        self.allocate_in(class_of(size), size, size_of_class(class_of(size)))
    }

    /// `rounded` is the size of `class`.
    #[inline(always)]
    fn allocate_in(&mut self, class: usize, size: usize, rounded: usize) -> NonNull<u8> {
        match self.classes.get(class) {
            Some(&Class { with_room: page, .. }) if !page.is_null() => {
                self.count(rounded as isize);
                // SAFETY: the page is on the list for `class`.
                unsafe { self.take(page, class, rounded) }
            }
            _ => self.allocate_without_room(class, size),
        }
    }

    #[inline(never)]
    fn allocate_without_room(&mut self, class: usize, size: usize) -> NonNull<u8> {
        if class >= self.classes.len() {
            self.classes.resize(class + 1, Class::default());
        }
        let own = &mut self.classes[class];
        if own.heap_records as usize * size < BYTES_IN_HEAP {
            own.heap_records += 1;
            return self.allocate_from_heap(size);
        }
        self.add_page(class);
        self.allocate_in(class, size, size_of_class(class))
    }

    fn allocate_from_heap(&mut self, size: usize) -> NonNull<u8> {
        self.heap_bytes += memory::footprint(size);
        // SAFETY: the size is not zero.
        let record = NonNull::new(unsafe { alloc::alloc(layout(size)) });
        let record = record.unwrap_or_else(|| alloc::handle_alloc_error(layout(size)));
        record.map_addr(|address| address | FROM_HEAP)
    }

    #[inline(always)]
    fn count(&mut self, bytes: isize) {
        self.live_bytes = self.live_bytes.wrapping_add_signed(bytes);
        Account::Data.add(bytes);
    }

    /// # Safety
    /// `page` is on the list for `class`, whose size is `size`.
    #[inline(always)]
    unsafe fn take(&mut self, page: *mut Page, class: usize, size: usize) -> NonNull<u8> {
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
            if size > LARGEST_EXACT || is_from_heap(record) {
                self.free_otherwise(record, size)
            } else {
                self.put(record.as_ptr(), class_of(size), size)
            }
        }
    }

    /// # Safety
    /// As for `free`.
    #[inline(never)]
    unsafe fn free_otherwise(&mut self, record: NonNull<u8>, size: usize) {
        if !is_from_heap(record) {
            // SAFETY: it came from `take`, with these arguments.
            return unsafe { self.put(record.as_ptr(), class_of(size), footprint(record, size)) };
        }
        if size <= LARGEST {
            self.classes[class_of(size)].heap_records -= 1;
        }
        self.heap_bytes -= memory::footprint(size);
        // SAFETY: `allocate_from_heap` got it with this layout, and then set the flag.
        unsafe { alloc::dealloc(record.as_ptr().wrapping_sub(FROM_HEAP), layout(size)) }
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
        let is_early = self.classes[class].pages < EARLY_PAGES;
        let (pool, bytes) = pool_for(class, is_early);
        let page = pool.take().as_ptr().cast::<Page>();
        self.page_bytes += bytes;
        self.classes[class].pages += 1;
        let (previous, next, free) = (ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
        // SAFETY: the block is ours, aligned, and larger than a `Page`.
        unsafe {
            page.write(Page { free, unused_from: FIRST_RECORD, live: 0, previous, next, is_early });
            sanitizer::poison(page.cast::<u8>().add(FIRST_RECORD), bytes - FIRST_RECORD);
            self.link(page, class);
        }
    }

    /// # Safety
    /// `page` is a page of this slab for `class`, and is not used again.
    #[cold]
    unsafe fn release(&mut self, page: *mut Page, class: usize) {
        // SAFETY: the page is live until it is given back.
        let (pool, bytes) = pool_for(class, unsafe { (*page).is_early });
        self.page_bytes -= bytes;
        self.classes[class].pages -= 1;
        // SAFETY: it came from that pool.
        unsafe { pool.give_back(NonNull::new_unchecked(page.cast())) };
    }

    /// # Safety
    /// `page` is a live page of this slab, for `class`, and on no list.
    unsafe fn link(&mut self, page: *mut Page, class: usize) {
        let next = std::mem::replace(&mut self.classes[class].with_room, page);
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
                self.classes[class].with_room = next;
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
        for class in 0..self.classes.len() {
            let page = self.classes[class].with_room;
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
        slab.classes.resize(class_of(64) + 1, Class::default());
        slab.add_page(class_of(64));
        for size in [64, 96, 2 * LARGEST, 1 << 20] {
            let record = slab.allocate(size);
            let start = record.as_ptr().map_addr(|address| address & !FROM_HEAP);
            let is_poisoned = |at| sanitizer::is_poisoned(start.wrapping_add(at));
            assert_eq!([0, size - 1, size].map(is_poisoned), [false, false, true], "{size}");
            // SAFETY: it was allocated above, with this size.
            unsafe { slab.free(record, size) };
            assert!(is_poisoned(0), "{size}");
        }
    }
}
