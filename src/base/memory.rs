//! The global allocator, with a count of the bytes that it has handed out.
//!
//! It is mimalloc, except for sizes from 14 KB to 512 KB. mimalloc keeps those in pages of up to
//! 4 MB, which one survivor keeps wholly resident, so they come from pools that return each block.

use super::blocks::Pool;
#[cfg(not(asan))]
use mimalloc::MiMalloc;
// AddressSanitizer watches only the C library's heap.
#[cfg(asan)]
use std::alloc::System as MiMalloc;
use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::ptr::{self, NonNull};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicUsize, Ordering::Relaxed};

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// mimalloc packs allocations up to this size into shared pages.
pub const LARGEST_SMALL: usize = 14 << 10;
/// mimalloc gives a larger allocation pages of its own, and frees them with it.
const LARGEST_POOLED: usize = 512 << 10;
const PAGE: usize = 4096;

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

/// The bytes that an allocation of `size` really takes, once it is rounded up to a size class.
#[inline]
pub const fn footprint(size: usize) -> usize {
    let step = match size {
        0..=8 => 8,
        9..=128 => 16,
        129..=LARGEST_SMALL => 1 << ((size - 1).ilog2() - 2),
        _ if size > 16 * PAGE && size <= LARGEST_POOLED => 1 << ((size - 1).ilog2() - 3),
        _ => PAGE,
    };
    (size + step - 1) & !(step - 1)
}

fn pool_for(layout: Layout) -> Option<&'static Pool> {
    let is_pooled = layout.size() > LARGEST_SMALL && layout.size() <= LARGEST_POOLED;
    (is_pooled && layout.align() <= PAGE && !cfg!(asan))
        .then(|| &POOLS[footprint(layout.size()) / PAGE])
}

/// The bytes in use by the whole process.
pub fn used() -> usize {
    let tallies = TALLIES.iter().take(THREADS.load(Relaxed));
    let used = tallies.map(|tally| tally.0.load(Relaxed)).sum::<isize>().max(0) as usize;
    if used > PEAK.load(Relaxed) {
        PEAK.fetch_max(used, Relaxed);
    }
    used
}

/// Whether any block too large for mimalloc's shared pages has been freed since the last call.
pub fn take_has_freed_large() -> bool {
    HAS_FREED_LARGE.swap(false, Relaxed)
}

/// The most that `used` has been seen to be.
pub fn peak() -> usize {
    PEAK.load(Relaxed)
}

/// What the calling thread has allocated, less what it has freed.
#[inline]
pub fn used_by_this_thread() -> isize {
    TALLIES[own_tally()].0.load(Relaxed)
}

/// The bytes that were in use when the server had started, and held nothing.
pub fn at_start() -> usize {
    AT_START.get().map_or(0, |&(used, _)| used)
}

pub fn note_start() {
    AT_START.get_or_init(|| (used(), resident_data()));
}

/// How much more resident memory has grown since the start than used memory has.
pub fn waste() -> usize {
    let (used_then, resident_then) = AT_START.get().copied().unwrap_or_default();
    (resident_data() + used_then).saturating_sub(used() + resident_then)
}

pub fn of_the_machine() -> usize {
    let system = rustix::system::sysinfo();
    system.totalram as usize * system.mem_unit as usize
}

/// Moves one allocation of `bytes` to fresh memory, and returns how many that copied. mimalloc fills
/// its pages one at a time, so moving everything packs it into fewer. Larger blocks share no page.
pub fn relocate<T: Clone>(bytes: usize, owner: &mut T) -> usize {
    if bytes > LARGEST_SMALL {
        return 0;
    }
    *owner = owner.clone();
    bytes
}

/// The bytes of the process that are in RAM, or 0 where /proc is not mounted.
pub fn resident() -> usize {
    resident_and_from_files().0
}

/// `resident`, without the program's own files.
pub fn resident_data() -> usize {
    let (all, from_files) = resident_and_from_files();
    all.saturating_sub(from_files)
}

fn resident_and_from_files() -> (usize, usize) {
    let statm = std::fs::read_to_string("/proc/self/statm").unwrap_or_default();
    let pages =
        |field| statm.split(' ').nth(field).and_then(|pages| pages.parse().ok()).unwrap_or(0);
    (pages(1) * rustix::param::page_size(), pages(2) * rustix::param::page_size())
}

/// Counts memory that was taken, or given back, without the global allocator.
#[inline]
pub fn account(bytes: isize) {
    let index = own_tally();
    let tally = &TALLIES[index].0;
    if index == SHARED_TALLY {
        tally.fetch_add(bytes, Relaxed);
    } else {
        // One thread writes this tally, so it needs no locked instruction.
        tally.store(tally.load(Relaxed) + bytes, Relaxed);
    }
}

#[inline(always)]
fn own_tally() -> usize {
    let mut index = OWN_TALLY.get();
    if index > SHARED_TALLY {
        std::hint::cold_path();
        index = THREADS.fetch_add(1, Relaxed).min(SHARED_TALLY);
        OWN_TALLY.set(index);
    }
    index
}

#[repr(align(64))]
struct Tally(AtomicIsize);

/// Threads beyond this many share the last tally.
const SHARED_TALLY: usize = 320;
const UNASSIGNED: usize = usize::MAX;
static TALLIES: [Tally; SHARED_TALLY + 1] = [const { Tally(AtomicIsize::new(0)) }; _];
static THREADS: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);
static HAS_FREED_LARGE: AtomicBool = AtomicBool::new(false);
static AT_START: OnceLock<(usize, usize)> = OnceLock::new();

thread_local! {
    static OWN_TALLY: Cell<usize> = const { Cell::new(UNASSIGNED) };
}

struct Counting;

// SAFETY: a layout always picks the same source. A pool's blocks are large and aligned enough, and
// what a pool allocates for itself comes from mimalloc. The counting does not allocate.
unsafe impl GlobalAlloc for Counting {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() > LARGEST_SMALL {
            // SAFETY: the caller's contract is the same.
            return unsafe { allocate_large(layout, false) };
        }
        account(footprint(layout.size()) as isize);
        // SAFETY: the caller's contract is mimalloc's.
        unsafe { MiMalloc.alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        if layout.size() > LARGEST_SMALL {
            // SAFETY: as above.
            return unsafe { allocate_large(layout, true) };
        }
        account(footprint(layout.size()) as isize);
        // SAFETY: as above.
        unsafe { MiMalloc.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if layout.size() > LARGEST_SMALL {
            // SAFETY: as above.
            return unsafe { free_large(block, layout) };
        }
        account(-(footprint(layout.size()) as isize));
        // SAFETY: as above.
        unsafe { MiMalloc.dealloc(block, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        if layout.size().max(size) > LARGEST_SMALL {
            // SAFETY: as above.
            return unsafe { resize_large(block, layout, size) };
        }
        account(footprint(size) as isize - footprint(layout.size()) as isize);
        // SAFETY: as above.
        unsafe { MiMalloc.realloc(block, layout, size) }
    }
}

/// # Safety
/// As for `GlobalAlloc::alloc`.
#[inline(never)]
unsafe fn allocate_large(layout: Layout, zeroed: bool) -> *mut u8 {
    account(footprint(layout.size()) as isize);
    // SAFETY: by the contract, and a pool's block has room for the layout.
    unsafe {
        match pool_for(layout).map(|pool| pool.take().as_ptr()) {
            Some(block) if zeroed => {
                block.write_bytes(0, layout.size());
                block
            }
            Some(block) => block,
            None if zeroed => MiMalloc.alloc_zeroed(layout),
            None => MiMalloc.alloc(layout),
        }
    }
}

/// # Safety
/// As for `GlobalAlloc::dealloc`.
#[inline(never)]
unsafe fn free_large(block: *mut u8, layout: Layout) {
    HAS_FREED_LARGE.store(true, Relaxed);
    // SAFETY: by the contract, the block came from the source that its layout picks.
    unsafe {
        if let Some(pool) = pool_for(layout) {
            pool.give_back(NonNull::new_unchecked(block));
        } else {
            // A large value may come and go between two samples of the peak.
            used();
            MiMalloc.dealloc(block, layout);
        }
    }
    account(-(footprint(layout.size()) as isize));
}

/// # Safety
/// As for `GlobalAlloc::realloc`.
#[inline(never)]
unsafe fn resize_large(block: *mut u8, old: Layout, size: usize) -> *mut u8 {
    // SAFETY: by the contract the new layout is valid, and the block came from the old one's source.
    unsafe {
        let new = Layout::from_size_align_unchecked(size, old.align());
        match (pool_for(old), pool_for(new)) {
            (None, None) => {
                account(footprint(size) as isize - footprint(old.size()) as isize);
                MiMalloc.realloc(block, old, size)
            }
            (Some(from), Some(to)) if ptr::eq(from, to) => block,
            _ => {
                let moved = Counting.alloc(new);
                if !moved.is_null() {
                    ptr::copy_nonoverlapping(block, moved, old.size().min(size));
                    Counting.dealloc(block, old);
                }
                moved
            }
        }
    }
}
