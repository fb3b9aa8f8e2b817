//! What belongs to a Lua state on Rust's side, and the allocator and hash that Lua calls with it.

use super::overrides::{minium_request_collection, minium_unpin};
use crate::budget::Heap;
use crate::context::Context;
use crate::interface::Dispatcher;
use foldhash::quality::FixedState;
use mimalloc::MiMalloc;
use minium_base::memory::footprint;
use mlua_sys::lua_State;
use std::alloc::{GlobalAlloc, Layout, handle_alloc_error};
use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::hash::{BuildHasher, Hasher};
use std::ptr::{self, NonNull};

const MAX_PINS_KEPT: usize = 1024;

/// The first four fields are `minium_host` in `overrides.h`.
#[repr(C)]
pub struct Attached {
    hash_long_string: unsafe extern "C" fn(*const u8, usize) -> u32,
    write_number: unsafe extern "C" fn(*mut [u8; 32], f64),
    /// No Rust frame lies between the running code and the nearest protected call.
    pub may_throw: Cell<bool>,
    pub wants_collection: Cell<bool>,
    /// The running native has gone past the memory limit.
    pub is_exhausted: Cell<bool>,
    /// Null until the state is built, which is never refused memory.
    pub limited_state: Cell<*mut lua_State>,
    pub heap: Heap,
    /// The strings whose bytes are borrowed, those of the innermost native last.
    pub pinned: RefCell<Vec<*mut c_void>>,
    pub dispatcher: Cell<Option<NonNull<dyn Dispatcher>>>,
    pub context: Context,
}

impl Attached {
    pub fn new(context: Context, heap: Heap) -> Self {
        Self {
            hash_long_string,
            write_number,
            may_throw: false.into(),
            wants_collection: false.into(),
            is_exhausted: false.into(),
            limited_state: ptr::null_mut::<lua_State>().into(),
            heap,
            pinned: RefCell::default(),
            dispatcher: None.into(),
            context,
        }
    }

    /// # Safety
    /// The state is open, and no bytes are borrowed from any but the first `kept` strings.
    #[inline]
    pub unsafe fn unpin(&self, kept: usize) {
        let mut pinned = self.pinned.borrow_mut();
        let released = &pinned[kept..];
        if !released.is_empty() {
            // SAFETY: a pinned string has not been freed.
            unsafe { minium_unpin(released.as_ptr(), released.len()) };
            pinned.truncate(kept);
            if kept < MAX_PINS_KEPT / 2 {
                pinned.shrink_to(MAX_PINS_KEPT);
            }
        }
    }

    /// Says whether the heap may grow to `bytes`, which is more than it has been charged for.
    #[cold]
    fn charge(&self, bytes: usize) -> bool {
        let state = self.limited_state.get();
        let fits = self.heap.try_charge(bytes);
        let is_refused = !fits && self.may_throw.get() && !state.is_null();
        if !fits && !is_refused {
            self.heap.charge(bytes);
            self.is_exhausted.set(!state.is_null());
        }
        if !state.is_null() && (self.heap.is_collection_due() || is_refused) {
            // SAFETY: the state is open, since it is allocating, and this only sets two fields.
            unsafe { minium_request_collection(state) };
        }
        !is_refused
    }
}

/// The seed is fixed, so that `pairs` has the same order on every server.
unsafe extern "C" fn hash_long_string(bytes: *const u8, len: usize) -> u32 {
    let seed = FixedState::default();
    let mut hasher = seed.build_hasher();
    // SAFETY: Lua passes a string and its length.
    hasher.write(unsafe { std::slice::from_raw_parts(bytes, len) });
    hasher.finish() as u32
}

/// Writes `%.14g` and a NUL.
unsafe extern "C" fn write_number(target: *mut [u8; 32], number: f64) {
    let (text, mut terminated) = (minium_base::float::c::format(number, 14), [0; 32]);
    terminated[..text.len()].copy_from_slice(&text);
    // SAFETY: Lua passes room for `LUAI_MAXNUMBER2STR` bytes, which is 32.
    unsafe { target.write(terminated) };
}

/// As in Redis, Lua's heap is no part of `used_memory`, so that its garbage evicts no keys.
pub unsafe extern "C" fn allocate(
    attached: *mut c_void,
    block: *mut c_void,
    old_size: usize,
    size: usize,
) -> *mut c_void {
    // SAFETY: Lua hands back what `State::new` gave it.
    let attached = unsafe { &*attached.cast::<Attached>() };
    let heap = &attached.heap;
    // SAFETY: Lua gives the true size of each block, and these sizes are small.
    unsafe {
        let layout = |size| Layout::from_size_align_unchecked(size, 8);
        match (old_size, size) {
            (0, 0) => ptr::null_mut(),
            (1..=SMALL, 0) if heap.shrink_within_charge(footprint(old_size)) => {
                MiMalloc.dealloc(block.cast(), layout(old_size));
                ptr::null_mut()
            }
            (0, 1..=SMALL) if heap.grow_within_charge(footprint(size)) => {
                let new = MiMalloc.alloc(layout(size));
                if new.is_null() { handle_alloc_error(layout(size)) } else { new.cast() }
            }
            _ => resize(attached, block, old_size, size),
        }
    }
}

/// Most blocks are no larger, and take the short way through `allocate`.
const SMALL: usize = 128;

/// # Safety
/// As for `allocate`.
#[inline(never)]
unsafe fn resize(
    attached: &Attached,
    block: *mut c_void,
    old_size: usize,
    size: usize,
) -> *mut c_void {
    let weight = |size| if size == 0 { 0 } else { footprint(size) };
    if size > isize::MAX as usize / 2 {
        return ptr::null_mut();
    }
    let bytes = attached.heap.bytes() - weight(old_size) + weight(size);
    if size > old_size && !attached.heap.covers(bytes) && !attached.charge(bytes) {
        return ptr::null_mut();
    }
    // SAFETY: Lua gives the true size of each block, and the new one was bounded above.
    let (new, layout) = unsafe {
        let layout = |size| Layout::from_size_align_unchecked(size, 8);
        let new = match (old_size, size) {
            (0, 0) => ptr::null_mut(),
            (_, 0) => {
                MiMalloc.dealloc(block.cast(), layout(old_size));
                ptr::null_mut()
            }
            (0, _) => MiMalloc.alloc(layout(size)),
            _ => MiMalloc.realloc(block.cast(), layout(old_size), size),
        };
        (new, layout(size))
    };
    if new.is_null() && size > 0 {
        return if attached.may_throw.get() { new.cast() } else { handle_alloc_error(layout) };
    }
    attached.heap.set_bytes(bytes);
    new.cast()
}
