//! How mimalloc's heap uses the kernel's pages. `memory` counts what is allocated from it.

use mimalloc::sys;
use std::ops::Range;

/// Call it first.
pub fn configure() {
    const SMALL_START: usize = 16 << 20;
    const PURGED_KILOBYTES: libc::c_long = 64;
    // By default only whole huge pages are given back, and one survivor keeps each.
    mimalloc::option_set(sys::mi_option_arena_purge_min_size, PURGED_KILOBYTES);
    // Huge pages pay off for a large heap, but make each first, nearly empty, size class resident.
    let probe = std::hint::black_box(Box::new(0u8));
    let start = (&raw const *probe).addr().next_multiple_of(2 << 20);
    use_small_pages(start..start + SMALL_START);
}

fn use_small_pages(range: Range<usize>) {
    // SAFETY: this advice changes no content, whatever is mapped there.
    unsafe { libc::madvise(range.start as *mut _, range.len(), libc::MADV_NOHUGEPAGE) };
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

/// Lets go of the emptied pages that the calling thread allocates from.
pub fn release_own_pages() {
    mimalloc::collect(false);
}

/// mimalloc's own account of itself, as JSON.
pub fn report() -> Option<String> {
    mimalloc::stats_json().map(|json| json.as_str().to_owned())
}
