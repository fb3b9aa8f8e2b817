//! Tells AddressSanitizer which parts of the pools and slabs are free. Other builds have nothing here.

#[cfg(asan)]
unsafe extern "C" {
    // These only mark the sanitizer's own map of the address space.
    safe fn __asan_poison_memory_region(start: *const u8, len: usize);
    safe fn __asan_unpoison_memory_region(start: *const u8, len: usize);
}

/// From now on, touching these bytes is a fault.
#[inline(always)]
pub fn poison(_start: *const u8, _len: usize) {
    #[cfg(asan)]
    __asan_poison_memory_region(_start, _len);
}

#[inline(always)]
pub fn unpoison(_start: *const u8, _len: usize) {
    #[cfg(asan)]
    __asan_unpoison_memory_region(_start, _len);
}

#[cfg(asan)]
pub fn is_poisoned(address: *const u8) -> bool {
    unsafe extern "C" {
        safe fn __asan_address_is_poisoned(address: *const u8) -> i32;
    }
    __asan_address_is_poisoned(address) != 0
}
