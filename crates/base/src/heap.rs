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
    let probe = std::hint::black_box(Box::new(0u8));
    let first_page = (&raw const *probe).addr() / HUGE_PAGE * HUGE_PAGE;
    start_on_small_pages(first_page + HUGE_PAGE, (12 + 4 * threads) << 20);
    // It was touched before `main`, and most of it is never used. This comes last because it divides the
    // mapping, whose empty part `mappings` would then not know as the heap's.
    split(first_page);
}

fn start_on_small_pages(start: usize, small_start: usize) {
    if small_start <= FIRST_ARENA / 2 {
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

/// From version 6.12, Linux then frees the parts of the huge page that hold only zeros.
fn split(page: usize) {
    // The kernel would otherwise fill it again.
    use_small_pages(page..page + HUGE_PAGE);
    // Such advice about a part of a huge page is what splits it. Purging may have made holes anywhere.
    advise(page + rustix::param::page_size()..page + HUGE_PAGE, libc::MADV_COLD);
}

/// Stops the kernel from filling the holes that `purge` leaves, to make huge pages of what is left.
pub fn keep_holes() {
    mappings().into_iter().for_each(use_small_pages);
}

fn mappings() -> Vec<Range<usize>> {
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
    mappings.lines().filter_map(range).filter(is_heap).collect()
}

/// Hands free pages back to the kernel, which mimalloc does only after some seconds, and only while
/// it is being called. Pages that another thread allocates from are left alone.
pub fn purge() {
    mimalloc::collect(true);
}

/// The huge pages at which the heap is growing are resident as a whole, though their ends are unused.
#[derive(Default)]
pub struct UnusedEnds {
    /// Those that were split last time.
    split: Vec<usize>,
}

impl UnusedEnds {
    /// Splits those pages.
    pub fn free(&mut self) {
        let small_page = rustix::param::page_size();
        let is_used = |page: usize| resident_pages(page) > 0;
        // Size classes grow side by side, so the last two may be partly unused.
        let is_last =
            |page: usize| is_used(page) && (1..=2).any(|n| !is_used(page + n * HUGE_PAGE));
        let pages = |range: Range<usize>| {
            (range.start.div_ceil(HUGE_PAGE)..range.end / HUGE_PAGE).map(|index| index * HUGE_PAGE)
        };
        let ends = Vec::from_iter(mappings().into_iter().flat_map(pages).filter(|&it| is_last(it)));
        ends.iter().copied().for_each(split);
        for page in std::mem::replace(&mut self.split, ends) {
            if !self.split.contains(&page) && resident_pages(page) * small_page == HUGE_PAGE {
                advise(page..page + HUGE_PAGE, libc::MADV_HUGEPAGE);
            }
        }
    }
}

/// How many of the small pages in a huge one are mapped to memory.
fn resident_pages(huge_page: usize) -> usize {
    let mut flags = [0u8; HUGE_PAGE / 4096];
    // SAFETY: the kernel writes at most one byte for each page, and none for what is not mapped.
    unsafe { libc::mincore(huge_page as *mut _, HUGE_PAGE, flags.as_mut_ptr()) };
    flags.iter().filter(|&flag| flag & 1 != 0).count()
}

/// Lets go of the emptied pages that the calling thread allocates from.
pub fn release_own_pages() {
    mimalloc::collect(false);
}

/// mimalloc's own account of itself, as JSON.
pub fn report() -> Option<String> {
    mimalloc::stats_json().map(|json| json.as_str().to_owned())
}
