//! How mimalloc's heap uses the kernel's pages. `memory` counts what is allocated from it.

use crate::blocks::{HUGE_PAGE, advise};
use mimalloc::sys;
use std::ops::Range;

/// What is mapped counts against `ulimit -d`, and mimalloc's default is 1 GB. Later arenas are larger.
const FIRST_ARENA: usize = 64 << 20;

/// The first arena is mapped before `main`, so this comes before the other initialisers.
#[used]
// SAFETY: the section holds pointers to functions, which may ignore their arguments.
#[unsafe(link_section = ".init_array.00099")]
static SET_OPTIONS: extern "C" fn() = {
    extern "C" fn set_options() {
        mimalloc::option_set(sys::mi_option_arena_reserve, (FIRST_ARENA >> 10) as libc::c_long);
        // By default only whole huge pages are given back, and one survivor keeps each.
        mimalloc::option_set(sys::mi_option_arena_purge_min_size, 64);
    }
    set_options
};

/// Huge pages pay off for a large heap, but would make each thread's first, nearly empty, page of
/// every size class resident. So the heap starts on small pages. Call it before the threads start.
pub fn prepare_for(threads: usize) {
    let small_start = (12 + 4 * threads) << 20;
    if small_start <= FIRST_ARENA / 2 {
        let probe = std::hint::black_box(Box::new(0u8));
        let start = (&raw const *probe).addr().next_multiple_of(2 << 20);
        return use_small_pages(start..start + small_start);
    }
    if small_start > FIRST_ARENA {
        let (mut arena, mut len) = (std::ptr::null_mut(), 0);
        // SAFETY: each call writes to one of these. If the first fails, arenas are mapped as needed.
        unsafe {
            if sys::mi_reserve_os_memory_ex(
                small_start - FIRST_ARENA,
                true,
                false,
                false,
                &mut arena,
            ) == 0
            {
                let start = sys::mi_arena_area(arena, &mut len).addr();
                use_small_pages(start..start + len);
            }
        }
    }
    keep_holes();
}

fn use_small_pages(range: Range<usize>) {
    advise(range, libc::MADV_NOHUGEPAGE);
}

/// Stops the kernel from filling the holes that `purge` leaves, to make huge pages of what is left.
pub fn keep_holes() {
    const STEP: usize = 1 << 20;
    let is_heap = |range: &Range<usize>| {
        // SAFETY: any address may be asked about.
        let holds = |address| unsafe { sys::mi_any_heap_contains(address as *const _) };
        range.len() >= 2 * STEP && range.clone().step_by(STEP).any(holds)
    };
    let range = |line: &str| {
        let (start, end) = line.split_once(" rw-p ")?.0.split_once('-')?;
        Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
    };
    let mappings = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    mappings.lines().filter_map(range).filter(is_heap).for_each(use_small_pages);
}

/// Hands free pages back to the kernel, which mimalloc does only after some seconds, and only while
/// it is being called. Pages that another thread allocates from are left alone.
pub fn purge() {
    mimalloc::collect(true);
}

/// The heap's last huge page is resident as a whole, though mimalloc has yet to use its end.
#[derive(Default)]
pub struct UnusedEnd {
    /// The huge page that was last cut short.
    cut: Option<usize>,
}

impl UnusedEnd {
    /// Hands that end back. mimalloc purges only what it has used, so this first takes all up to there.
    pub fn free(&mut self) {
        const PIECE: usize = 8 << 10;
        /// The size of the pages that mimalloc keeps such pieces in.
        const PAGE: usize = 64 << 10;
        let (mut pieces, mut page) = (Vec::new(), None);
        while page.is_none() && pieces.len() < 2 * HUGE_PAGE / PIECE {
            let piece = Box::<[u8]>::new_uninit_slice(PIECE - super::memory::TAG_BYTES);
            let address = std::hint::black_box(piece.as_ptr()).addr();
            page = (address % HUGE_PAGE >= HUGE_PAGE - PAGE).then(|| address - address % HUGE_PAGE);
            pieces.push(piece);
        }
        if let Some(page) = page {
            // The kernel would otherwise fill it again. The last one is in use by now.
            if let Some(last) = self.cut.replace(page).filter(|&last| last < page) {
                advise(last..last + HUGE_PAGE, libc::MADV_HUGEPAGE);
            }
            use_small_pages(page..page + HUGE_PAGE);
        }
        drop(pieces);
        purge();
    }
}

/// Lets go of the emptied pages that the calling thread allocates from.
pub fn release_own_pages() {
    mimalloc::collect(false);
}

/// mimalloc's own account of itself, as JSON.
pub fn report() -> Option<String> {
    mimalloc::stats_json().map(|json| json.as_str().to_owned())
}
