//! The functions of `overrides.h`, which documents them.

use mlua_sys::lua_State;
use std::ffi::{c_char, c_int, c_void};

unsafe extern "C-unwind" {
    pub fn minium_type(state: *mut lua_State, index: c_int) -> c_int;
    pub fn minium_set_top(state: *mut lua_State, index: c_int);
    pub fn minium_pin(
        state: *mut lua_State,
        index: c_int,
        len: *mut usize,
        pinned: *mut *mut c_void,
    ) -> *const c_char;
    pub fn minium_unpin(pinned: *const *mut c_void, count: usize);
    pub fn minium_prepare(state: *mut lua_State);
    pub fn minium_collect(state: *mut lua_State);
    pub fn minium_request_collection(state: *mut lua_State);
    pub fn minium_try_push_string(state: *mut lua_State, bytes: *const c_char, len: usize) -> bool;
    pub fn minium_try_push_array(state: *mut lua_State, len: c_int) -> bool;
    pub fn minium_try_set(state: *mut lua_State, table: c_int) -> bool;
    pub fn minium_has_upvalues(state: *mut lua_State) -> bool;
}
