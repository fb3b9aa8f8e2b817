//! The stack of a running native, and the passage between Lua's code and Rust's.

use super::attached::Attached;
use super::overrides::*;
use crate::context::Context;
use crate::interface::{Dispatcher, MAX_STRING};
use mlua_sys::{self as ffi, lua_Debug, lua_State};
use std::ffi::{CStr, c_int};
use std::ptr;

pub use ffi::{LUA_GLOBALSINDEX as GLOBALS, LUA_REGISTRYINDEX as REGISTRY};
pub use ffi::{LUA_MULTRET as ALL_RESULTS, lua_upvalueindex as upvalue};

/// Lua's own error for memory that was refused.
pub const NO_MEMORY: &str = "not enough memory";
/// A smaller string or table is never dropped, and may go past the limit until its native returns.
const LARGE_VALUE: usize = 64 << 10;
/// What an element of an array takes.
const VALUE_BYTES: usize = 16;
/// In a smaller heap no table is large enough for its growth to matter.
const LARGE_HEAP: usize = 4 << 20;
/// Returned in place of a count of results. See [`Lua::delegate`].
const DELEGATED: i32 = -2;

/// An error, whose value is on top of the stack.
pub struct Raised;

/// How many results a native has left on top of the stack.
pub type Returns = Result<i32, Raised>;

/// A function that Lua can call.
#[derive(Clone, Copy)]
pub struct Native(pub(super) ffi::lua_CFunction);

pub fn native<F: Fn(Lua<'_>) -> Returns + Copy + 'static>(_: F) -> Native {
    Native(enter::<F>)
}

/// # Safety
/// Lua calls it, and a value of `F` exists to be copied.
unsafe extern "C-unwind" fn enter<F: Fn(Lua<'_>) -> Returns>(state: *mut lua_State) -> c_int {
    const { assert!(size_of::<F>() == 0, "a native captures nothing") };
    // SAFETY: `F` has no bytes. `State::new` gave the allocator its `Attached`, which outlives the
    // state. `F` takes any lifetime, so it keeps nothing that it borrows, and the strings that it
    // pinned can go. This frame has no destructor, and is the only one of ours that a throw skips.
    unsafe {
        let mut attached = ptr::null_mut();
        ffi::lua_getallocf(state, &raw mut attached);
        let lua = Lua::new(state, &*attached.cast());
        let pins = lua.attached.pinned.borrow().len();
        let could_throw = lua.attached.may_throw.replace(false);
        let mut returns = std::mem::zeroed::<F>()(lua);
        if lua.attached.is_exhausted.get() {
            returns = Err(lua.raise_exhaustion());
        }
        lua.attached.unpin(pins);
        lua.attached.may_throw.set(could_throw);
        match returns {
            Ok(DELEGATED) => {
                ffi::lua_tocfunction(state, lua.checked(upvalue(1))).expect("a C function")(state)
            }
            Ok(count) => {
                assert!((0..=lua.top()).contains(&count), "a native's results are on its stack");
                count
            }
            Err(Raised) => ffi::lua_error(state),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    /// There is no such argument.
    Absent,
    Nil,
    Boolean,
    /// `cjson.null`, the only userdata that a script can meet.
    Null,
    Number,
    String,
    Table,
    Function,
    Thread,
}

impl Type {
    pub fn name(self) -> &'static str {
        match self {
            Self::Absent => "no value",
            Self::Nil => "nil",
            Self::Boolean => "boolean",
            Self::Null => "userdata",
            Self::Number => "number",
            Self::String => "string",
            Self::Table => "table",
            Self::Function => "function",
            Self::Thread => "thread",
        }
    }
}

/// A function on the call stack.
pub struct Frame {
    /// The name by which it was called.
    pub name: Option<Vec<u8>>,
    pub is_method: bool,
    pub is_native: bool,
    pub source: Vec<u8>,
    pub short_source: Vec<u8>,
    pub line: i32,
}

/// The stack of the running function. Indexes count from 1 at its bottom, or from -1 at its top.
#[derive(Clone, Copy)]
pub struct Lua<'a> {
    state: *mut lua_State,
    attached: &'a Attached,
}

/// Calls a function of Lua's.
macro_rules! api {
    ($function:path, $lua:expr $(, $argument:expr)*) => {
        // SAFETY: the state is open. The function checks its indexes and its room, once `checked`
        // has, and cannot throw across this frame.
        unsafe { $function($lua.state $(, $argument)*) }
    };
}

impl<'a> Lua<'a> {
    /// # Safety
    /// `attached` is that of `state`. For `'a` the state stays open, and what this pins stays pinned.
    #[inline]
    pub(super) unsafe fn new(state: *mut lua_State, attached: &'a Attached) -> Self {
        Self { state, attached }
    }

    /// Lua does not check that there is a C function whose upvalues an index could name.
    #[inline(always)]
    fn checked(self, index: i32) -> i32 {
        assert!(index >= REGISTRY || index == GLOBALS || api!(minium_has_upvalues, self));
        index
    }

    #[inline]
    pub fn context(self) -> &'a Context {
        &self.attached.context
    }

    #[inline]
    pub fn heap_bytes(self) -> usize {
        self.attached.heap.bytes()
    }

    /// Whether the native has gone past the memory limit, and so will end in an error.
    #[inline]
    pub fn is_exhausted(self) -> bool {
        self.attached.is_exhausted.get()
    }

    /// An error that is just `message`.
    #[cold]
    pub fn raise_bare(self, message: &str) -> Raised {
        self.make_room_for_error();
        self.push_bytes(message);
        Raised
    }

    pub fn make_room_for_error(self) {
        if !self.reserve(4) {
            self.pop(4);
        }
    }

    #[cold]
    fn raise_exhaustion(self) -> Raised {
        let raised = self.raise_bare(NO_MEMORY);
        self.attached.is_exhausted.set(false);
        self.attached.wants_collection.set(true);
        raised
    }

    /// Tries an operation whose memory may be refused, again after a collection. Says whether it was done.
    #[inline(never)]
    fn attempt(self, operation: impl Fn() -> bool) -> bool {
        let is_done = !self.is_exhausted()
            && (operation() || {
                self.collect_all();
                operation()
            });
        if !is_done {
            self.attached.is_exhausted.set(true);
        }
        is_done
    }

    #[inline]
    pub fn with_dispatcher<T>(self, act: impl FnOnce(&mut dyn Dispatcher) -> T) -> T {
        let lent = &self.attached.dispatcher;
        let mut dispatcher = lent.take().expect("Lua runs only while a dispatcher is lent");
        // SAFETY: `State::lend` still borrows it, and taking it out makes this the only reference.
        let result = act(unsafe { dispatcher.as_mut() });
        lent.set(Some(dispatcher));
        result
    }

    #[inline]
    pub fn top(self) -> i32 {
        api!(ffi::lua_gettop, self)
    }

    #[inline]
    pub fn set_top(self, top: i32) {
        api!(minium_set_top, self, top);
    }

    #[inline]
    pub fn pop(self, count: i32) {
        self.set_top(-count - 1);
    }

    /// Makes room for more values, unless that would exceed the 8,000 that a native may have.
    #[inline]
    pub fn reserve(self, count: i32) -> bool {
        api!(ffi::lua_checkstack, self, count) != 0
    }

    /// Moves the top value down to `index`.
    pub fn insert(self, index: i32) {
        assert!(index > REGISTRY);
        api!(ffi::lua_insert, self, index);
    }

    pub fn remove(self, index: i32) {
        assert!(index > REGISTRY);
        api!(ffi::lua_remove, self, index);
    }

    /// Pops a value into `index`.
    pub fn replace(self, index: i32) {
        api!(ffi::lua_replace, self, self.checked(index));
    }

    #[inline]
    pub fn type_of(self, index: i32) -> Type {
        match api!(minium_type, self, self.checked(index)) {
            ffi::LUA_TNONE => Type::Absent,
            ffi::LUA_TNIL => Type::Nil,
            ffi::LUA_TBOOLEAN => Type::Boolean,
            ffi::LUA_TNUMBER => Type::Number,
            ffi::LUA_TSTRING => Type::String,
            ffi::LUA_TTABLE => Type::Table,
            ffi::LUA_TFUNCTION => Type::Function,
            ffi::LUA_TTHREAD => Type::Thread,
            _ => Type::Null,
        }
    }

    #[inline]
    pub fn is_true(self, index: i32) -> bool {
        api!(ffi::lua_toboolean, self, self.checked(index)) != 0
    }

    /// A number, or a string that spells one.
    #[inline]
    pub fn number(self, index: i32) -> Option<f64> {
        let number = api!(ffi::lua_tonumber, self, self.checked(index));
        (number != 0.0 || api!(ffi::lua_isnumber, self, self.checked(index)) != 0).then_some(number)
    }

    /// A string, or a number, which is turned into a string where it stands.
    #[inline(always)]
    pub fn bytes(self, index: i32) -> Option<&'a [u8]> {
        let (mut len, mut pinned) = (0, ptr::null_mut());
        let start = api!(minium_pin, self, self.checked(index), &raw mut len, &raw mut pinned);
        if !pinned.is_null() {
            self.attached.pinned.borrow_mut().push(pinned);
        }
        // SAFETY: Lua's strings never move or change, and this one is pinned for `'a`.
        (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start.cast(), len) })
    }

    /// What `#` gives.
    #[inline]
    pub fn len(self, index: i32) -> usize {
        api!(ffi::lua_objlen, self, self.checked(index))
    }

    #[inline]
    pub fn push_copy(self, index: i32) {
        api!(ffi::lua_pushvalue, self, self.checked(index));
    }

    #[inline]
    pub fn push_nil(self) {
        api!(ffi::lua_pushnil, self);
    }

    pub fn push_null(self) {
        api!(ffi::lua_pushlightuserdata, self, ptr::null_mut());
    }

    #[inline]
    pub fn push_boolean(self, flag: bool) {
        api!(ffi::lua_pushboolean, self, flag.into());
    }

    #[inline]
    pub fn push_number(self, number: impl Into<f64>) {
        let number = number.into();
        api!(ffi::lua_pushnumber, self, number);
    }

    #[inline]
    pub fn push_bytes(self, bytes: impl AsRef<[u8]>) {
        let bytes = bytes.as_ref();
        let (start, len) = (bytes.as_ptr().cast(), bytes.len());
        if len < LARGE_VALUE {
            api!(ffi::lua_pushlstring_, self, start, len);
        } else if !self.attempt(|| api!(minium_try_push_string, self, start, len)) {
            api!(ffi::lua_pushlstring_, self, start, 0);
        }
    }

    #[inline]
    pub fn push_table(self, elements: usize, fields: u8) {
        let len = c_int::try_from(elements).unwrap_or(c_int::MAX);
        if elements < LARGE_VALUE / VALUE_BYTES {
            api!(ffi::lua_createtable, self, len, fields.into());
        } else if !self.attempt(|| api!(minium_try_push_array, self, len)) {
            api!(ffi::lua_createtable, self, 0, 0);
        }
    }

    pub fn push_native(self, function: Native) {
        self.push_closure(function, 0);
    }

    /// Pops the values that the function will find at `upvalue(1)` and on.
    pub fn push_closure(self, function: Native, upvalues: u8) {
        api!(ffi::lua_pushcclosure, self, function.0, upvalues.into());
    }

    /// Replaces the key on top with its value in `table`.
    #[inline]
    pub fn get(self, table: i32) {
        assert!(self.top() > 0);
        api!(ffi::lua_rawget_, self, self.checked(table));
    }

    /// Replaces a table, and the key on top of it, with what indexing gives, through metatables.
    pub fn index(self) -> Result<(), Raised> {
        unsafe extern "C-unwind" fn index(state: *mut lua_State) -> c_int {
            // SAFETY: this runs in protected mode, and has no destructor.
            unsafe { ffi::lua_gettable_(state, 1) };
            1
        }
        self.push_native(Native(index));
        self.insert(-3);
        self.call(2, 1, 0)
    }

    #[inline]
    pub fn push_element(self, table: i32, position: i32) {
        api!(ffi::lua_rawgeti_, self, self.checked(table), position);
    }

    #[inline]
    pub fn push_field(self, table: i32, name: &str) -> Type {
        self.push_bytes(name);
        api!(ffi::lua_rawget_, self, self.checked(after_push(table)));
        self.type_of(-1)
    }

    /// Pops a value, and the key below it, into `table`. The key is neither nil nor NaN.
    #[inline]
    pub fn set(self, table: i32) {
        api!(ffi::lua_rawset, self, self.checked(table));
    }

    /// Pops a value into `table`.
    #[inline]
    pub fn set_element(self, table: i32, position: i32) {
        api!(ffi::lua_rawseti_, self, self.checked(table), position);
    }

    /// As `set`, for a table that a script's data may grow without bound. Past the limit it only pops.
    #[inline]
    pub fn add(self, table: i32) {
        if self.heap_bytes() < LARGE_HEAP {
            self.set(table);
        } else if !self.attempt(|| api!(minium_try_set, self, self.checked(table))) {
            self.pop(2);
        }
    }

    /// As `set_element`, in the way of `add`.
    #[inline]
    pub fn add_element(self, table: i32, position: i32) {
        if self.heap_bytes() < LARGE_HEAP {
            return self.set_element(table, position);
        }
        self.push_number(position);
        self.insert(-2);
        self.add(after_push(table));
    }

    /// Pops a value into `table`.
    #[inline]
    pub fn set_field(self, table: i32, name: &str) {
        self.push_bytes(name);
        self.insert(-2);
        self.set(after_push(table));
    }

    /// Replaces a key of `table`, or nil, with the next key and its value. At the end it just pops.
    #[inline]
    pub fn next(self, table: i32) -> bool {
        assert!(self.top() > 0);
        api!(ffi::lua_next, self, self.checked(table)) != 0
    }

    #[inline]
    pub fn has_metatable(self, index: i32) -> bool {
        let is_pushed = self.push_metatable(index);
        if is_pushed {
            self.pop(1);
        }
        is_pushed
    }

    /// Pushes nothing if there is none.
    #[inline]
    pub fn push_metatable(self, index: i32) -> bool {
        api!(ffi::lua_getmetatable, self, self.checked(index)) != 0
    }

    /// Pops a table.
    pub fn set_metatable(self, index: i32) {
        api!(ffi::lua_setmetatable, self, self.checked(index));
    }

    /// Pushes the function that `source` is, or else the complaint. Bytecode is not recognised.
    pub fn compile(self, source: &[u8], name: &[u8]) -> Result<(), Raised> {
        if source.len() > MAX_STRING {
            self.push_bytes("the source is too long");
            return Err(Raised);
        }
        if source.starts_with(&ffi::LUA_SIGNATURE[..1]) {
            return self.compile(&[b" ", &source[..1]].concat(), name);
        }
        // The parser does not keep its copy of the name from the collector, so the stack must.
        self.push_bytes(name);
        // Like any string of Lua's, it is followed by a NUL.
        let name = api!(ffi::lua_tostring, self, -1);
        self.attached.may_throw.set(true);
        let status = api!(ffi::luaL_loadbuffer, self, source.as_ptr().cast(), source.len(), name);
        self.attached.may_throw.set(false);
        self.replace(-2);
        if status == 0 { Ok(()) } else { Err(Raised) }
    }

    /// Calls the function below `arguments` values. An error goes through `handler`, unless that is 0.
    #[inline]
    pub fn call(self, arguments: i32, results: i32, handler: i32) -> Result<(), Raised> {
        assert!(arguments >= 0 && results >= ALL_RESULTS && handler >= 0);
        if self.is_exhausted() {
            // An argument may have been dropped.
            self.pop(arguments + 1);
            return Err(self.raise_exhaustion());
        }
        self.attached.may_throw.set(true);
        let status = api!(ffi::lua_pcall, self, arguments, results, handler);
        self.attached.may_throw.set(false);
        if status != 0 && self.attached.wants_collection.get() {
            // Whoever catches a lack of memory can then use what the failed call held.
            self.collect_all();
        }
        if status == 0 { Ok(()) } else { Err(Raised) }
    }

    /// A native that returns this carries on as the standard function at `upvalue(1)`, which has no
    /// upvalues of its own. That may raise, so it runs only once the native's frames are gone.
    #[inline]
    pub fn delegate(self) -> Returns {
        Ok(DELEGATED)
    }

    /// Level 0 is the running function, 1 its caller, and so on.
    pub fn frame(self, level: i32) -> Option<Frame> {
        // SAFETY: all zeros is a valid `lua_Debug`, and its strings are null or end in NUL.
        unsafe {
            let mut frame: lua_Debug = std::mem::zeroed();
            if ffi::lua_getstack(self.state, level, &raw mut frame) == 0 {
                return None;
            }
            ffi::lua_getinfo(self.state, c"nSl".as_ptr(), &raw mut frame);
            let text = |start| CStr::from_ptr(start).to_bytes();
            Some(Frame {
                name: (!frame.name.is_null()).then(|| text(frame.name).to_vec()),
                is_method: text(frame.namewhat) == b"method",
                is_native: text(frame.what) == b"C",
                source: text(frame.source).to_vec(),
                short_source: text(frame.short_src.as_ptr()).to_vec(),
                line: frame.currentline,
            })
        }
    }

    /// Has this coroutine, and those that it creates, call a native at that interval. It must leave
    /// the stack as it was, unless it raises.
    pub fn set_hook<F: Fn(Lua<'_>) -> Returns + Copy + 'static>(self, instructions: i32, _: F) {
        unsafe extern "C-unwind" fn hook<F: Fn(Lua<'_>) -> Returns>(
            state: *mut lua_State,
            _: *mut lua_Debug,
        ) {
            // SAFETY: `set_hook` was given an `F`. A count hook may raise, and this has no destructor.
            unsafe { enter::<F>(state) };
        }
        api!(ffi::lua_sethook, self, Some(hook::<F>), ffi::LUA_MASKCOUNT, instructions);
    }

    /// Has a collection start whenever the heap has grown to `percent` of what the last one left.
    pub fn collect_at(self, percent: i32) {
        api!(ffi::lua_gc, self, ffi::LUA_GCSETPAUSE, percent);
    }

    /// Undoes `collectgarbage('stop')` and `collectgarbage('setstepmul')`.
    pub fn restart_collector(self) {
        api!(ffi::lua_gc, self, ffi::LUA_GCSETSTEPMUL, 200);
        api!(ffi::lua_gc, self, ffi::LUA_GCRESTART, 0);
    }

    /// Does as much collecting as allocating `kilobytes` would. Says whether that ended a cycle.
    pub fn collect(self, kilobytes: u8) -> bool {
        api!(ffi::lua_gc, self, ffi::LUA_GCSTEP, kilobytes.into()) != 0
    }

    pub fn collect_all(self) {
        api!(minium_collect, self);
    }
}

/// Where the value at `index` is once another has been pushed.
#[inline]
fn after_push(index: i32) -> i32 {
    if (REGISTRY + 1..0).contains(&index) { index - 1 } else { index }
}
