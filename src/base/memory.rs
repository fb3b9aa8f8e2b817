//! The global allocator: mimalloc, with a count of the bytes that it has handed out.

use mimalloc::MiMalloc;
use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::sync::atomic::{AtomicIsize, AtomicUsize, Ordering::Relaxed};

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The bytes that an allocation of `size` really takes, after mimalloc rounds it to a size class.
#[inline]
pub const fn footprint(size: usize) -> usize {
    let step = match size {
        0..=8 => 8,
        9..=128 => 16,
        129..=0x2_0000 => 1 << ((size - 1).ilog2() - 2),
        _ => 4096,
    };
    (size + step - 1) & !(step - 1)
}

/// The bytes in use by the whole process.
pub fn used() -> usize {
    TALLIES.iter().map(|tally| tally.0.load(Relaxed)).sum::<isize>().max(0) as usize
}

/// Keeps the start of the heap on small pages. mimalloc asks for huge ones, which pay off for a large
/// heap, but make each of its first, nearly empty, size classes wholly resident. Call it first.
pub fn start_on_small_pages() {
    const LEN: usize = 16 << 20;
    let probe = std::hint::black_box(Box::new(0u8));
    let start = (&raw const *probe).addr().next_multiple_of(2 << 20);
    // SAFETY: this advice changes no content, whatever is mapped there.
    unsafe { libc::madvise(start as *mut _, LEN, libc::MADV_NOHUGEPAGE) };
}

/// The bytes of the process that are in RAM, or 0 where /proc is not mounted.
pub fn resident() -> usize {
    let statm = std::fs::read_to_string("/proc/self/statm").unwrap_or_default();
    statm.split(' ').nth(1).and_then(|pages| pages.parse().ok()).unwrap_or(0)
        * rustix::param::page_size()
}

/// Counts memory that was taken, or given back, without the global allocator.
#[inline]
pub fn account(bytes: isize) {
    let mut index = OWN_TALLY.get();
    if index == UNASSIGNED {
        index = THREADS.fetch_add(1, Relaxed).min(SHARED_TALLY);
        OWN_TALLY.set(index);
    }
    let tally = &TALLIES[index].0;
    if index == SHARED_TALLY {
        tally.fetch_add(bytes, Relaxed);
    } else {
        // One thread writes this tally, so it needs no locked instruction.
        tally.store(tally.load(Relaxed) + bytes, Relaxed);
    }
}

#[repr(align(64))]
struct Tally(AtomicIsize);

/// Threads beyond this many share the last tally.
const SHARED_TALLY: usize = 320;
const UNASSIGNED: usize = usize::MAX;
static TALLIES: [Tally; SHARED_TALLY + 1] = [const { Tally(AtomicIsize::new(0)) }; _];
static THREADS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static OWN_TALLY: Cell<usize> = const { Cell::new(UNASSIGNED) };
}

struct Counting;

// SAFETY: every call goes to mimalloc unchanged, and the counting does not allocate.
unsafe impl GlobalAlloc for Counting {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        account(footprint(layout.size()) as isize);
        // SAFETY: the caller's contract is mimalloc's.
        unsafe { MiMalloc.alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        account(footprint(layout.size()) as isize);
        // SAFETY: as above.
        unsafe { MiMalloc.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        account(-(footprint(layout.size()) as isize));
        // SAFETY: as above.
        unsafe { MiMalloc.dealloc(block, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        account(footprint(size) as isize - footprint(layout.size()) as isize);
        // SAFETY: as above.
        unsafe { MiMalloc.realloc(block, layout, size) }
    }
}
