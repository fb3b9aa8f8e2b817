//! The owner of a Lua universe.

use super::attached::{Attached, allocate};
use super::overrides::minium_prepare;
use super::stack::{Lua, Native};
use crate::budget::Heap;
use crate::context::Context;
use crate::interface::Dispatcher;
use mlua_sys::{self as ffi, lua_State};
use std::ptr::NonNull;

/// It has the parts of the standard library that reach nothing outside it.
pub struct State {
    main: *mut lua_State,
    attached: NonNull<Attached>,
}

// SAFETY: a state refers to nothing of its thread's, except a dispatcher while it is borrowed.
unsafe impl Send for State {}

impl State {
    /// The memory limit applies once `prepare` has returned.
    pub fn new(context: Context, heap: Heap, prepare: impl FnOnce(Lua<'_>)) -> Self {
        let attached = NonNull::from(Box::leak(Box::new(Attached::new(context, heap))));
        // SAFETY: `attached` outlives the state, and the allocator refuses nothing yet.
        let main = unsafe {
            let main = ffi::lua_newstate(allocate, attached.as_ptr().cast());
            minium_prepare(main);
            main
        };
        let state = Self { main, attached };
        for open in [ffi::luaopen_base, ffi::luaopen_table, ffi::luaopen_string, ffi::luaopen_math]
        {
            state.lua().push_native(Native(open));
            assert!(state.lua().call(0, 0, 0).is_ok(), "the standard library opens");
        }
        prepare(state.lua());
        state.attached().limited_state.set(main);
        state
    }

    #[inline]
    fn attached(&self) -> &Attached {
        // SAFETY: it is freed with `self`.
        unsafe { self.attached.as_ref() }
    }

    #[inline]
    pub fn lua(&self) -> Lua<'_> {
        // SAFETY: they belong together, and strings are unpinned only through `&mut self`.
        unsafe { Lua::new(self.main, self.attached()) }
    }

    /// Lends `dispatcher` to the natives that `run` leads to.
    #[inline]
    pub fn lend<T>(
        &mut self,
        dispatcher: &mut dyn Dispatcher,
        run: impl FnOnce(Lua<'_>) -> T,
    ) -> T {
        struct Loan<'a>(&'a Attached);
        impl Drop for Loan<'_> {
            fn drop(&mut self) {
                self.0.dispatcher.set(None);
            }
        }
        // SAFETY: only the lifetime changes, and the pointer is withdrawn before the borrow ends.
        let erased = unsafe {
            std::mem::transmute::<NonNull<dyn Dispatcher + '_>, NonNull<dyn Dispatcher>>(
                dispatcher.into(),
            )
        };
        let loan = Loan(self.attached());
        loan.0.dispatcher.set(Some(erased));
        run(self.lua())
    }

    /// Lets go of the strings that were borrowed outside any native, and forgets any exhaustion.
    #[inline]
    pub fn end_run(&mut self) {
        self.attached().is_exhausted.set(false);
        // SAFETY: every borrow of a string is also a borrow of `self`.
        unsafe { self.attached().unpin(0) };
    }
}

impl Drop for State {
    fn drop(&mut self) {
        // SAFETY: both were made in `new`, and closing is the allocator's last use of `attached`.
        unsafe {
            ffi::lua_close(self.main);
            drop(Box::from_raw(self.attached.as_ptr()));
        }
    }
}
