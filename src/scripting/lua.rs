//! Lua's C interface. Natives use it directly, since mlua's safe callbacks cost ten times as much.
//!
//! Lua raises an error by `longjmp`, which must skip no destructor. So nothing here raises: tables
//! are read and written raw, and a native returns [`Raised`], to be thrown once its frames are gone.
//!
//! The types cannot hold their users to two of Lua's rules, so they stay private to `scripting`:
//! push at most 20 values without [`Lua::reserve`], and use a string's bytes only while the string
//! is on the stack.

use super::Dispatcher;
use super::context::Context;
use mimalloc::MiMalloc;
use mlua::ffi::{self, lua_Debug, lua_State};
use std::alloc::{GlobalAlloc, Layout, handle_alloc_error};
use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};
use std::marker::PhantomData;
use std::ptr::{self, NonNull};

pub use ffi::{LUA_GLOBALSINDEX as GLOBALS, LUA_REGISTRYINDEX as REGISTRY};
pub use ffi::{LUA_MULTRET as ALL_RESULTS, lua_upvalueindex as upvalue};

/// An error, whose value is on top of the stack.
pub struct Raised;

/// How many results a native has left on top of the stack.
pub type Returns = Result<i32, Raised>;

/// A function that Lua can call.
#[derive(Clone, Copy)]
pub struct Native(ffi::lua_CFunction);

pub fn native<F: Fn(Lua<'_>) -> Returns + Copy + 'static>(_: F) -> Native {
    unsafe extern "C-unwind" fn enter<F: Fn(Lua<'_>) -> Returns>(state: *mut lua_State) -> c_int {
        const { assert!(size_of::<F>() == 0, "a native captures nothing") };
        // SAFETY: `F` has no bytes, and `native` was given a value of it to copy.
        let function: F = unsafe { std::mem::zeroed() };
        // SAFETY: Lua called this with `state`, and no frame that is skipped has a destructor.
        function(Lua(state, PhantomData)).unwrap_or_else(|Raised| unsafe { ffi::lua_error(state) })
    }
    Native(enter::<F>)
}

/// What the allocator is handed, and so what every native can reach from its `lua_State`.
struct Attached {
    context: Context,
    heap_bytes: Cell<usize>,
    dispatcher: Cell<Option<NonNull<dyn Dispatcher>>>,
}

/// A Lua universe, with the parts of the standard library that reach nothing outside it.
pub struct State {
    main: *mut lua_State,
    attached: NonNull<Attached>,
}

// SAFETY: a state refers to nothing of its thread's, except a dispatcher while it is borrowed.
unsafe impl Send for State {}

impl State {
    pub fn new(context: Context) -> Self {
        let attached = Attached { context, heap_bytes: Cell::new(0), dispatcher: Cell::new(None) };
        let attached = NonNull::from(Box::leak(Box::new(attached)));
        // SAFETY: `attached` outlives the state, and the allocator never returns null.
        let main = unsafe { ffi::lua_newstate(allocate, attached.as_ptr().cast()) };
        let state = Self { main, attached };
        for open in [ffi::luaopen_base, ffi::luaopen_table, ffi::luaopen_string, ffi::luaopen_math]
        {
            state.lua().push_native(Native(open));
            assert!(state.lua().call(0, 0, 0).is_ok(), "the standard library opens");
        }
        state
    }

    #[inline]
    pub fn lua(&self) -> Lua<'_> {
        Lua(self.main, PhantomData)
    }

    /// Lends `dispatcher` to the natives that `run` leads to.
    #[inline]
    pub fn lend<T>(&self, dispatcher: &mut dyn Dispatcher, run: impl FnOnce() -> T) -> T {
        // SAFETY: only the lifetime changes, and the pointer is withdrawn before the borrow ends.
        let erased = unsafe {
            std::mem::transmute::<NonNull<dyn Dispatcher + '_>, NonNull<dyn Dispatcher>>(
                dispatcher.into(),
            )
        };
        let lent = &self.lua().attached().dispatcher;
        lent.set(Some(erased));
        let result = run();
        lent.set(None);
        result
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

/// As in Redis, Lua's heap is no part of `used_memory`, so that its garbage evicts no keys.
unsafe extern "C" fn allocate(
    attached: *mut c_void,
    block: *mut c_void,
    old_size: usize,
    size: usize,
) -> *mut c_void {
    // SAFETY: Lua hands back what `State::new` gave it, and the true size of each block.
    unsafe {
        let heap_bytes = &(*attached.cast::<Attached>()).heap_bytes;
        heap_bytes.set(heap_bytes.get() + size - old_size);
        let layout = |size| Layout::from_size_align_unchecked(size, 8);
        let new = match (old_size, size) {
            (0, 0) => return ptr::null_mut(),
            (_, 0) => {
                MiMalloc.dealloc(block.cast(), layout(old_size));
                return ptr::null_mut();
            }
            (0, _) => MiMalloc.alloc(layout(size)),
            _ => MiMalloc.realloc(block.cast(), layout(old_size), size),
        };
        if new.is_null() { handle_alloc_error(layout(size)) } else { new.cast() }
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
pub struct Lua<'a>(*mut lua_State, PhantomData<&'a State>);

/// Calls a function of Lua's that does not raise.
macro_rules! api {
    ($function:ident($lua:expr $(, $argument:expr)*)) => {
        // SAFETY: the state is live, and callers keep the rules at the top of this file.
        unsafe { ffi::$function($lua.0 $(, $argument)*) }
    };
}

impl<'a> Lua<'a> {
    #[inline]
    fn attached(self) -> &'a Attached {
        let mut attached = ptr::null_mut();
        api!(lua_getallocf(self, &raw mut attached));
        // SAFETY: `State::new` set it, and it lives as long as the state.
        unsafe { &*attached.cast() }
    }

    #[inline]
    pub fn context(self) -> &'a Context {
        &self.attached().context
    }

    #[inline]
    pub fn heap_bytes(self) -> usize {
        self.attached().heap_bytes.get()
    }

    #[inline]
    pub fn with_dispatcher<T>(self, act: impl FnOnce(&mut dyn Dispatcher) -> T) -> T {
        let lent = &self.attached().dispatcher;
        let mut dispatcher = lent.take().expect("Lua runs only while a dispatcher is lent");
        // SAFETY: `State::lend` still borrows it, and taking it out makes this the only reference.
        let result = act(unsafe { dispatcher.as_mut() });
        lent.set(Some(dispatcher));
        result
    }

    #[inline]
    pub fn top(self) -> i32 {
        api!(lua_gettop(self))
    }

    #[inline]
    pub fn set_top(self, top: i32) {
        api!(lua_settop(self, top));
    }

    #[inline]
    pub fn pop(self, count: i32) {
        self.set_top(-count - 1);
    }

    /// Makes room for more values, unless that would exceed the 8,000 that a native may have.
    #[inline]
    pub fn reserve(self, count: i32) -> bool {
        api!(lua_checkstack(self, count)) != 0
    }

    /// Moves the top value down to `index`.
    pub fn insert(self, index: i32) {
        api!(lua_insert(self, index));
    }

    pub fn remove(self, index: i32) {
        api!(lua_remove(self, index));
    }

    /// Pops a value into `index`.
    pub fn replace(self, index: i32) {
        api!(lua_replace(self, index));
    }

    #[inline]
    pub fn type_of(self, index: i32) -> Type {
        match api!(lua_type(self, index)) {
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
        api!(lua_toboolean(self, index)) != 0
    }

    /// A number, or a string that spells one.
    #[inline]
    pub fn number(self, index: i32) -> Option<f64> {
        let number = api!(lua_tonumber(self, index));
        (number != 0.0 || api!(lua_isnumber(self, index)) != 0).then_some(number)
    }

    /// A string, or a number, which is turned into a string where it stands.
    #[inline]
    pub fn bytes(self, index: i32) -> Option<&'a [u8]> {
        let mut len = 0;
        let start = api!(lua_tolstring(self, index, &raw mut len));
        // SAFETY: Lua's strings never move or change, and this one is on the stack.
        (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start.cast(), len) })
    }

    /// What `#` gives.
    #[inline]
    pub fn len(self, index: i32) -> usize {
        api!(lua_objlen(self, index))
    }

    #[inline]
    pub fn push_copy(self, index: i32) {
        api!(lua_pushvalue(self, index));
    }

    #[inline]
    pub fn push_nil(self) {
        api!(lua_pushnil(self));
    }

    pub fn push_null(self) {
        api!(lua_pushlightuserdata(self, ptr::null_mut()));
    }

    #[inline]
    pub fn push_boolean(self, flag: bool) {
        api!(lua_pushboolean(self, flag.into()));
    }

    #[inline]
    pub fn push_number(self, number: impl Into<f64>) {
        let number = number.into();
        api!(lua_pushnumber(self, number));
    }

    #[inline]
    pub fn push_bytes(self, bytes: impl AsRef<[u8]>) {
        let bytes = bytes.as_ref();
        api!(lua_pushlstring_(self, bytes.as_ptr().cast(), bytes.len()));
    }

    #[inline]
    pub fn push_table(self, elements: usize, fields: usize) {
        api!(lua_createtable(self, elements as c_int, fields as c_int));
    }

    pub fn push_native(self, function: Native) {
        self.push_closure(function, 0);
    }

    /// Pops the values that the function will find at `upvalue(1)` and on.
    pub fn push_closure(self, function: Native, upvalues: i32) {
        api!(lua_pushcclosure(self, function.0, upvalues));
    }

    /// Replaces the key on top with its value in `table`.
    #[inline]
    pub fn get(self, table: i32) {
        api!(lua_rawget_(self, table));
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
        api!(lua_rawgeti_(self, table, position));
    }

    #[inline]
    pub fn push_field(self, table: i32, name: &str) -> Type {
        self.push_bytes(name);
        self.get(after_push(table));
        self.type_of(-1)
    }

    /// Pops a value, and the key below it, into `table`. The key is neither nil nor NaN.
    #[inline]
    pub fn set(self, table: i32) {
        api!(lua_rawset(self, table));
    }

    /// Pops a value into `table`.
    #[inline]
    pub fn set_element(self, table: i32, position: i32) {
        api!(lua_rawseti_(self, table, position));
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
        api!(lua_next(self, table)) != 0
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
        api!(lua_getmetatable(self, index)) != 0
    }

    /// Pops a table.
    pub fn set_metatable(self, index: i32) {
        api!(lua_setmetatable(self, index));
    }

    /// Pushes the function that `source` is, or else the complaint. Bytecode is not recognised.
    pub fn compile(self, source: &[u8], name: &[u8]) -> Result<(), Raised> {
        // The lexer counts in an `int`.
        if source.len() > super::LONGEST_STRING {
            self.push_bytes("the source is too long");
            return Err(Raised);
        }
        if source.starts_with(&ffi::LUA_SIGNATURE[..1]) {
            return self.compile(&[b" ", &source[..1]].concat(), name);
        }
        // The parser does not keep its copy of the name from the collector, so the stack must.
        self.push_bytes(super::before_nul(name));
        let name = api!(lua_tostring(self, -1));
        let status = api!(luaL_loadbuffer(self, source.as_ptr().cast(), source.len(), name));
        self.replace(-2);
        if status == 0 { Ok(()) } else { Err(Raised) }
    }

    /// Calls the function below `arguments` values. An error goes through `handler`, unless that is 0.
    #[inline]
    pub fn call(self, arguments: i32, results: i32, handler: i32) -> Result<(), Raised> {
        if api!(lua_pcall(self, arguments, results, handler)) == 0 { Ok(()) } else { Err(Raised) }
    }

    /// Carries on as the standard function at `upvalue(1)`, which has no upvalues of its own. It may
    /// raise, so the native that ends in this holds nothing with a destructor.
    #[inline]
    pub fn delegate(self) -> Returns {
        let original = api!(lua_tocfunction(self, upvalue(1))).expect("a standard function");
        // SAFETY: it is given the stack that Lua would have given it.
        Ok(unsafe { original(self.0) })
    }

    /// Level 0 is the running function, 1 its caller, and so on.
    pub fn frame(self, level: i32) -> Option<Frame> {
        // SAFETY: all zeros is a valid `lua_Debug`, and its strings are null or end in NUL.
        unsafe {
            let mut frame: lua_Debug = std::mem::zeroed();
            if ffi::lua_getstack(self.0, level, &raw mut frame) == 0 {
                return None;
            }
            ffi::lua_getinfo(self.0, c"nSl".as_ptr(), &raw mut frame);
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

    /// Has this coroutine, and those that it creates, call `Lua::poll` at that interval.
    pub fn poll_every(self, instructions: i32) {
        unsafe extern "C-unwind" fn hook(state: *mut lua_State, _: *mut lua_Debug) {
            if Lua(state, PhantomData).poll().is_err() {
                // SAFETY: a count hook may raise, and this frame has no destructor.
                unsafe { ffi::lua_error(state) }
            }
        }
        api!(lua_sethook(self, Some(hook), ffi::LUA_MASKCOUNT, instructions));
    }

    /// Has a collection start whenever the heap has grown to `percent` of what the last one left.
    pub fn collect_at(self, percent: i32) {
        api!(lua_gc(self, ffi::LUA_GCSETPAUSE, percent));
    }

    /// Undoes `collectgarbage('stop')` and `collectgarbage('setstepmul')`.
    pub fn restart_collector(self) {
        api!(lua_gc(self, ffi::LUA_GCSETSTEPMUL, 200));
        api!(lua_gc(self, ffi::LUA_GCRESTART, 0));
    }

    /// Does as much collecting as allocating `kilobytes` during a collection would.
    pub fn collect(self, kilobytes: i32) {
        api!(lua_gc(self, ffi::LUA_GCSTEP, kilobytes));
    }
}

/// Where the value at `index` is once another has been pushed.
#[inline]
fn after_push(index: i32) -> i32 {
    if (REGISTRY + 1..0).contains(&index) { index - 1 } else { index }
}
