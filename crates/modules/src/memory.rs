//! Modules' memory. They free a block without saying its size, so it comes straight from mimalloc,
//! which knows. It counts as data.

use crate::ffi::{Opaque, Text, exports};
use mimalloc as _;
use minium_base::log;
use minium_base::memory::Account;
use std::ffi::c_void;

unsafe extern "C" {
    safe fn mi_malloc(size: usize) -> *mut c_void;
    safe fn mi_calloc(count: usize, size: usize) -> *mut c_void;
    fn mi_realloc(block: *mut c_void, size: usize) -> *mut c_void;
    fn mi_usable_size(block: *const c_void) -> usize;
    fn mi_free(block: *mut c_void);
}

fn counted(block: *mut c_void) -> Opaque {
    Account::Data.add(MallocSize(Opaque(block)) as isize);
    Opaque(block)
}

fn or_abort(block: Opaque, size: usize) -> Opaque {
    if block.is_null() {
        log::warning(format_args!("Stopping, as a module needs {size} bytes that cannot be had"));
        std::process::abort();
    }
    block
}

/// A block that starts with `items`, and has a zero byte after them.
pub fn copy_of<T: Copy>(items: &[T]) -> Opaque {
    let block = Alloc(size_of_val(items) + 1);
    // SAFETY: the block is new, has that much room, and is aligned for any type of its size.
    unsafe {
        block.0.cast::<T>().copy_from_nonoverlapping(items.as_ptr(), items.len());
        block.0.cast::<u8>().add(size_of_val(items)).write(0);
    }
    block
}

pub extern "C" fn Alloc(size: usize) -> Opaque {
    or_abort(TryAlloc(size), size)
}

extern "C" fn TryAlloc(size: usize) -> Opaque {
    counted(mi_malloc(size))
}

pub extern "C" fn Calloc(count: usize, size: usize) -> Opaque {
    or_abort(TryCalloc(count, size), count.saturating_mul(size))
}

extern "C" fn TryCalloc(count: usize, size: usize) -> Opaque {
    counted(mi_calloc(count, size))
}

pub extern "C" fn Realloc(block: Opaque, size: usize) -> Opaque {
    let resized = TryRealloc(block, size);
    if size == 0 { resized } else { or_abort(resized, size) }
}

extern "C" fn TryRealloc(block: Opaque, size: usize) -> Opaque {
    if size == 0 && !block.is_null() {
        Free(block);
        return Opaque::NULL;
    }
    let before = MallocSize(block);
    // SAFETY: a module passes only null, or a live block from here.
    let resized = unsafe { mi_realloc(block.0, size) };
    if !resized.is_null() {
        Account::Data.add(-(before as isize));
    }
    counted(resized)
}

pub extern "C" fn Free(block: Opaque) {
    Account::Data.add(-(MallocSize(block) as isize));
    // SAFETY: as above.
    unsafe { mi_free(block.0) };
}

pub extern "C" fn MallocSize(block: Opaque) -> usize {
    // SAFETY: as above.
    unsafe { mi_usable_size(block.0) }
}

extern "C" fn MallocUsableSize(block: Opaque) -> usize {
    MallocSize(block)
}

extern "C" fn Strdup(text: Text) -> Opaque {
    copy_of(text.bytes())
}

exports![
    Alloc,
    TryAlloc,
    Calloc,
    TryCalloc,
    Realloc,
    TryRealloc,
    Free,
    MallocSize,
    MallocUsableSize,
    Strdup,
];
