//! Compaction: a page is emptied by moving its records into the holes of others of their size.
//!
//! Each move fills a hole, so compaction never costs more than one move for each record freed.

use super::classes::{COUNT, FIRST_RECORD, SMALL_PAGE, page_for, size_of_class};
use super::{Page, Slab};
use minium_base::sanitizer;
use std::ptr::{self, NonNull};

/// A record's old and new addresses. The old one must not be read.
pub type Move = (NonNull<u8>, NonNull<u8>);

impl Slab {
    /// Frees one page, and lists the records that it moved to do so. Says whether any page could be
    /// freed. Every pointer to a moved record must be updated before it is used again.
    pub fn empty_a_page(&mut self, moves: &mut Vec<Move>) -> bool {
        for _ in 0..COUNT {
            let class = self.compacting;
            if let Some(page) = self.page_to_empty(class) {
                // SAFETY: `page_to_empty` has checked what `evacuate` needs.
                unsafe { self.evacuate(page, class, moves) };
                return true;
            }
            self.compacting = (class + 1) % COUNT;
        }
        false
    }

    /// The sparsest of the first pages on the list that have a page's worth of room between them.
    fn page_to_empty(&self, class: usize) -> Option<*mut Page> {
        let size = size_of_class(class);
        let capacity = (page_for(size) - FIRST_RECORD) / size;
        let (mut page, mut room) = (self.classes.get(class)?.with_room, 0);
        let mut sparsest = page;
        // SAFETY: every listed page is live.
        unsafe {
            while room < capacity && !page.is_null() {
                room += capacity - (*page).live;
                if (*page).live < (*sparsest).live {
                    sparsest = page;
                }
                page = (*page).next;
            }
        }
        (room >= capacity).then_some(sparsest)
    }

    /// # Safety
    /// `page` is on the list for `class`, and the others there have room for its records.
    unsafe fn evacuate(&mut self, page: *mut Page, class: usize, moves: &mut Vec<Move>) {
        let size = size_of_class(class);
        let mut is_free = [false; SMALL_PAGE / 8];
        // SAFETY: the page is live, a free record holds the address of the next, and every other
        // record below `unused_from` is in use. Once unlinked, the page is not allocated from.
        unsafe {
            self.unlink(page, class);
            let first = page.cast::<u8>().add(FIRST_RECORD);
            let mut free = (*page).free;
            while !free.is_null() {
                is_free[(free.addr() - first.addr()) / size] = true;
                sanitizer::unpoison(free, size);
                free = free.cast::<*mut u8>().read_unaligned();
            }
            let records = ((*page).unused_from - FIRST_RECORD) / size;
            for index in (0..records).filter(|&index| !is_free[index]) {
                let old = first.add(index * size);
                let new = self.take(self.classes[class].with_room, class, size);
                ptr::copy_nonoverlapping(old, new.as_ptr(), size);
                moves.push((NonNull::new_unchecked(old), new));
            }
            self.release(page, class);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::{FROM_HEAP, LARGEST, footprint};
    use super::*;

    fn start(record: NonNull<u8>) -> *mut u8 {
        record.as_ptr().map_addr(|address| address & !FROM_HEAP)
    }

    #[test]
    fn a_few_records_of_many_sizes_take_no_pages() {
        let mut slab = Slab::default();
        let sizes = (1..COUNT).map(size_of_class);
        let records = Vec::from_iter(sizes.map(|size| (slab.allocate(size), size)));
        assert_eq!(slab.page_bytes, 0);
        for (record, size) in records {
            // SAFETY: it was allocated above, with this size.
            unsafe { slab.free(record, size) };
        }
        assert_eq!(slab.live_bytes(), 0);
    }

    #[test]
    fn compaction_keeps_every_record_and_leaves_less_than_a_page_of_each_size() {
        let mut random = fastrand::Rng::with_seed(7);
        let (sizes, mut slab) =
            ([8, 12, 64, 124, 132, 512, 520, 1800, 2728, LARGEST], Slab::default());
        let mut records = std::collections::HashMap::new();
        for number in 0..40_000u64 {
            let size = sizes[random.usize(..sizes.len())];
            let record = slab.allocate(size);
            assert!(start(record).addr().is_multiple_of(1 << size.trailing_zeros().min(3)));
            // SAFETY: the record has `size` bytes.
            unsafe { start(record).add(size - 8).cast::<u64>().write_unaligned(number) };
            records.insert(record, (size, number));
        }
        for (record, (size, _)) in records.extract_if(|_, _| random.u8(..8) != 0) {
            // SAFETY: it was allocated above, with this size.
            unsafe { slab.free(record, size) };
        }
        let mut moves = Vec::new();
        while slab.empty_a_page(&mut moves) {
            for (old, new) in moves.drain(..) {
                let content = records.remove(&old).unwrap();
                assert!(records.insert(new, content).is_none());
            }
        }
        let footprints = records.iter().map(|(&record, &(size, _))| footprint(record, size));
        assert_eq!(slab.live_bytes(), footprints.sum());
        assert!(slab.slack() < sizes.iter().map(|&size| page_for(size) * 3 / 2).sum());
        for (record, (size, number)) in records {
            // SAFETY: the record is live, and has `size` bytes.
            unsafe {
                assert_eq!(start(record).add(size - 8).cast::<u64>().read_unaligned(), number);
                slab.free(record, size);
            }
        }
    }
}
