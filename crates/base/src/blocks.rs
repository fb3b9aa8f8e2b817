//! Pools of equal-sized blocks taken straight from the kernel: slab pages, table segments, and the
//! heap's larger allocations.
//!
//! Any free block can be handed back, whatever its neighbours hold. It first stays resident, or
//! *warm*, until another thread calls `trim`, so that no core waits for the kernel to take it.
//! Whoever takes a block counts the memory that it uses of it.
//!
//! The first touch of a huge page takes milliseconds in some virtual machines, so another thread
//! makes it, shortly before a growing pool gets there.

use super::{sanitizer, scheduling};
use std::alloc::{Layout, handle_alloc_error};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Mutex, OnceLock};
use std::thread::{self, Thread};

pub(crate) const HUGE_PAGE: usize = 2 << 20;
/// Each region of a pool is as large as those before it together, up to this. What is mapped counts
/// against `ulimit -d`, used or not.
const MAX_REGION: usize = 32 * HUGE_PAGE;
/// What each pool keeps warm, so that a size that hovers does not call the kernel each time.
const KEPT_WARM: usize = 128 << 10;
const TRIMMED_AT_ONCE: usize = 1 << 20;
/// A pool with fewer free bytes than this before its next huge page has that faulted in.
const PREFAULT_LEAD: usize = HUGE_PAGE / 2;

/// The pools that have been used.
static POOLS: Mutex<Vec<&Pool>> = Mutex::new(Vec::new());
static WARM_BYTES: AtomicUsize = AtomicUsize::new(0);
static ALARM_AT: AtomicUsize = AtomicUsize::new(usize::MAX);
static TRIMMER: OnceLock<Thread> = OnceLock::new();
static PREFAULTS: OnceLock<SyncSender<usize>> = OnceLock::new();

/// Blocks are aligned to the largest power of two, up to 2 MB, that divides their size.
pub struct Pool {
    block_size: usize,
    /// How much of it stays on small pages. A small pool should not pay for a huge one.
    small_pages: usize,
    stock: Mutex<Stock>,
}

/// The lowest free block is used first and the highest trimmed first, so that use stays dense.
/// The sets' nodes are too small to come from a pool themselves.
struct Stock {
    warm: BTreeSet<usize>,
    cold: BTreeSet<usize>,
    untouched: Range<usize>,
    /// By start.
    regions: BTreeMap<usize, Region>,
    mapped: usize,
    /// The region that comes after `untouched`, if it has been mapped early.
    upcoming: Option<Range<usize>>,
    /// The last huge page that was sent to be faulted in.
    prefaulted: usize,
}

#[derive(Clone)]
struct Region {
    range: Range<usize>,
    is_on_small_pages: bool,
}

impl Stock {
    fn region_of(&self, block: usize) -> Region {
        self.regions.range(..=block).next_back().expect("a block of this pool").1.clone()
    }

    fn next_region(&mut self) -> Range<usize> {
        self.upcoming.take().unwrap_or_else(|| map_region(self.mapped.clamp(HUGE_PAGE, MAX_REGION)))
    }

    fn prefault_if_low(&mut self, block_size: usize) {
        let mut page = self.untouched.start.next_multiple_of(HUGE_PAGE);
        let free = (self.warm.len() + self.cold.len()) * block_size + (page - self.untouched.start);
        let Some(prefaults) = PREFAULTS.get().filter(|_| free < PREFAULT_LEAD) else { return };
        if page == self.untouched.end {
            let region = self.next_region();
            page = self.upcoming.insert(region).start;
        }
        if std::mem::replace(&mut self.prefaulted, page) != page {
            _ = prefaults.try_send(page);
        }
    }
}

pub fn start_prefaulting() -> std::io::Result<()> {
    let (sender, pages) = sync_channel::<usize>(16);
    PREFAULTS.get_or_init(|| sender);
    let work = move || {
        scheduling::run_in_background();
        for page in pages {
            advise(page..page + HUGE_PAGE, libc::MADV_HUGEPAGE);
            advise(page..page + HUGE_PAGE, libc::MADV_POPULATE_WRITE);
        }
    };
    thread::Builder::new().name("prefault".into()).spawn(work).map(drop)
}

/// Hands warm blocks back to the kernel, calling `rest` after each megabyte. One thread calls this,
/// and is unparked when `alarm_after` more bytes are warm than it left so. Once memory use `is_still`,
/// nothing is kept warm.
pub fn trim(alarm_after: usize, is_still: bool, mut rest: impl FnMut()) {
    let kept = if is_still { 0 } else { KEPT_WARM };
    TRIMMER.get_or_init(thread::current);
    ALARM_AT.store(usize::MAX, Relaxed);
    let pools = POOLS.lock().unwrap().clone();
    let mut since_rest = 0;
    for pool in pools {
        let blocks = pool.stock.lock().unwrap().warm.len();
        for bytes in (0..blocks).map(|_| pool.trim(kept)).take_while(|&bytes| bytes > 0) {
            since_rest += bytes;
            if since_rest >= TRIMMED_AT_ONCE {
                since_rest = 0;
                rest();
            }
        }
    }
    ALARM_AT.store(WARM_BYTES.load(Relaxed) + alarm_after, Relaxed);
}

/// A pool's last huge page is resident as a whole, and so may the next be. This leaves their unused blocks to `trim`.
pub fn free_unused_ends() {
    let pools = POOLS.lock().unwrap().clone();
    pools.into_iter().for_each(Pool::free_unused_end);
}

/// The bytes that are free, and yet to be trimmed.
pub fn warm_bytes() -> usize {
    WARM_BYTES.load(Relaxed)
}

impl Pool {
    /// For blocks that lookups land on at random. On huge pages, a miss in the cache is not also a
    /// miss in the TLB.
    pub const fn new(block_size: usize) -> Self {
        Self::starting_on_small_pages(block_size, HUGE_PAGE)
    }

    pub const fn starting_on_small_pages(block_size: usize, small_pages: usize) -> Self {
        assert!(block_size <= TRIMMED_AT_ONCE);
        let stock = Stock {
            warm: BTreeSet::new(),
            cold: BTreeSet::new(),
            untouched: 0..0,
            regions: BTreeMap::new(),
            mapped: 0,
            upcoming: None,
            prefaulted: 0,
        };
        Self { block_size, small_pages, stock: Mutex::new(stock) }
    }

    pub fn take(&'static self) -> NonNull<u8> {
        let stock = &mut *self.stock.lock().unwrap();
        let warm =
            stock.warm.pop_first().inspect(|_| _ = WARM_BYTES.fetch_sub(self.block_size, Relaxed));
        let address = warm.or_else(|| Self::take_cold(stock)).unwrap_or_else(|| {
            if stock.untouched.len() < self.block_size {
                self.add_region(stock);
            }
            stock.untouched.start += self.block_size;
            stock.untouched.start - self.block_size
        });
        if warm.is_none() && stock.mapped > self.small_pages {
            stock.prefault_if_low(self.block_size);
        }
        sanitizer::unpoison(ptr::without_provenance(address), self.block_size);
        NonNull::new(ptr::with_exposed_provenance_mut(address)).expect("mapped memory")
    }

    fn add_region(&'static self, stock: &mut Stock) {
        if stock.mapped == 0 {
            POOLS.lock().unwrap().push(self);
        }
        let range = stock.next_region();
        let is_on_small_pages = stock.mapped < self.small_pages;
        let advice = if is_on_small_pages { libc::MADV_NOHUGEPAGE } else { libc::MADV_HUGEPAGE };
        advise(range.clone(), advice);
        (stock.mapped, stock.untouched) = (stock.mapped + range.len(), range.clone());
        stock.regions.insert(range.start, Region { range, is_on_small_pages });
    }

    /// A region that was on huge pages goes back to them with its last hole.
    fn take_cold(stock: &mut Stock) -> Option<usize> {
        let block = stock.cold.pop_first()?;
        let Region { range, is_on_small_pages } = stock.region_of(block);
        if !is_on_small_pages && stock.cold.range(range.clone()).next().is_none() {
            advise(range, libc::MADV_HUGEPAGE);
        }
        Some(block)
    }

    fn free_unused_end(&self) {
        let stock = &mut *self.stock.lock().unwrap();
        let start = stock.untouched.start;
        if !stock.region_of(start - 1).is_on_small_pages {
            let mut end = start.next_multiple_of(HUGE_PAGE);
            let prefaulted = std::mem::take(&mut stock.prefaulted);
            if prefaulted == end && end < stock.untouched.end {
                end += HUGE_PAGE;
            } else if stock.upcoming.as_ref().is_some_and(|region| region.start == prefaulted) {
                // SAFETY: no block of that region has been taken, and none can be meanwhile.
                unsafe { libc::madvise(prefaulted as *mut _, HUGE_PAGE, libc::MADV_DONTNEED) };
            }
            let count = (end - start) / self.block_size;
            stock.untouched.start += count * self.block_size;
            stock.warm.extend((start..stock.untouched.start).step_by(self.block_size));
            WARM_BYTES.fetch_add(count * self.block_size, Relaxed);
        }
    }

    /// # Safety
    /// `block` came from this pool's `take`, and is not used again.
    pub unsafe fn give_back(&self, block: NonNull<u8>) {
        sanitizer::poison(block.as_ptr(), self.block_size);
        let warm = WARM_BYTES.fetch_add(self.block_size, Relaxed);
        self.stock.lock().unwrap().warm.insert(block.addr().get());
        if warm > ALARM_AT.load(Relaxed) {
            ALARM_AT.store(usize::MAX, Relaxed);
            TRIMMER.get().inspect(|trimmer| trimmer.unpark());
        }
        scheduling::after_freeing_block();
    }

    /// Returns how many bytes it handed back.
    fn trim(&self, kept: usize) -> usize {
        let mut stock = self.stock.lock().unwrap();
        let spare = stock.warm.len().saturating_sub(kept / self.block_size);
        let count = spare.min(TRIMMED_AT_ONCE / self.block_size);
        let blocks = Vec::from_iter((0..count).filter_map(|_| stock.warm.pop_last()));
        let mut regions = Vec::from_iter(blocks.iter().map(|&block| stock.region_of(block).range));
        drop(stock);
        regions.dedup();
        // The kernel would otherwise fill the holes again, to make huge pages of what is left.
        regions.into_iter().for_each(|region| advise(region, libc::MADV_NOHUGEPAGE));
        let page = rustix::param::page_size();
        for run in blocks.chunk_by(|high, low| low + self.block_size == *high) {
            let start = run[run.len() - 1].next_multiple_of(page);
            let len = ((run[0] + self.block_size) / page * page).saturating_sub(start);
            // SAFETY: these pages lie wholly inside free blocks, which no one can take meanwhile.
            unsafe { libc::madvise(start as *mut _, len, libc::MADV_DONTNEED) };
        }
        self.stock.lock().unwrap().cold.extend(&blocks);
        WARM_BYTES.fetch_sub(blocks.len() * self.block_size, Relaxed);
        blocks.len() * self.block_size
    }
}

/// `advice` is about huge pages, or about how soon pages are needed.
pub(crate) fn advise(range: Range<usize>, advice: libc::c_int) {
    // SAFETY: such advice changes no content.
    unsafe { libc::madvise(range.start as *mut _, range.len(), advice) };
}

/// Maps `size` bytes that start on a huge page.
fn map_region(size: usize) -> Range<usize> {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: a new anonymous mapping overlaps nothing.
    let mapped = unsafe { libc::mmap(ptr::null_mut(), size + HUGE_PAGE, access, flags, -1, 0) };
    if mapped == libc::MAP_FAILED {
        handle_alloc_error(Layout::array::<u8>(size).expect("a region's size"));
    }
    let before = mapped.expose_provenance().next_multiple_of(HUGE_PAGE) - mapped.addr();
    // SAFETY: both ranges are in the new mapping, and outside the region.
    unsafe {
        libc::munmap(mapped, before);
        libc::munmap(mapped.byte_add(before + size), HUGE_PAGE - before);
    }
    mapped.addr() + before..mapped.addr() + before + size
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resident_bytes(range: Range<usize>) -> usize {
        let page = rustix::param::page_size();
        let mut pages = vec![0; range.len() / page];
        // SAFETY: `pages` has a byte for each page of the range.
        let result = unsafe { libc::mincore(range.start as _, range.len(), pages.as_mut_ptr()) };
        assert_eq!(result, 0);
        pages.iter().filter(|&&state| state & 1 != 0).count() * page
    }

    #[test]
    fn the_unused_end_of_a_huge_page_is_handed_back_and_then_used_in_order() {
        const BLOCK: usize = 64 << 10;
        static POOL: Pool = Pool::starting_on_small_pages(BLOCK, 0);
        let first = POOL.take();
        // SAFETY: the whole huge page is mapped, and is this test's alone.
        unsafe { first.write_bytes(1, HUGE_PAGE) };
        POOL.free_unused_end();
        while POOL.trim(KEPT_WARM) > 0 {}
        let start = first.addr().get();
        assert_eq!(resident_bytes(start..start + HUGE_PAGE), BLOCK + KEPT_WARM);
        assert!(
            (1..HUGE_PAGE / BLOCK).all(|index| POOL.take().addr().get() == start + index * BLOCK)
        );
    }
}
