//! A sandboxed Lua state, and how one run in it begins and ends.

use super::context::{Context, POLL_INTERVAL, SMALL_HEAP};
use super::library::cjson;
use super::lua::{Lua, Raised, Returns, State, Type, native};
use super::sandbox::{self, Purpose};
use super::{Dispatcher, Failure, before_nul, convert};
use crate::keyspace::reclaim;
use crate::resp::Reply;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

// What stays at the bottom of the main stack.
pub const REAL_GLOBALS: i32 = 1;
const ERROR_HANDLER: i32 = 2;
/// A table of compiled scripts, or of libraries' functions.
pub const CALLABLES: i32 = 3;
pub const KEYS_NAME: i32 = 4;
pub const ARGV_NAME: i32 = 5;
const FIXED_VALUES: i32 = 5;

/// The heap's figure in INFO lags by at most this much, so that runs seldom touch shared memory.
const REPORTING_STEP: usize = 32 << 10;
/// Weighs a heap for `reclaim`, so that one with little but the libraries is freed in place.
const BYTES_PER_SLOW_FREE: usize = 8 << 10;

static HEAP_BYTES: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; _];

/// The memory of all the interpreters for one purpose.
pub fn heap_bytes(purpose: Purpose) -> usize {
    HEAP_BYTES[purpose as usize].load(Relaxed)
}

pub struct Interpreter {
    state: State,
    purpose: Purpose,
    reported_bytes: usize,
}

impl Interpreter {
    pub fn new(purpose: Purpose, json: Arc<cjson::Settings>) -> Self {
        let state = State::new(Context::new(json));
        let lua = state.lua();
        sandbox::build(lua, purpose);
        lua.push_native(native(note_error));
        lua.push_table(0, 0);
        lua.push_bytes("KEYS");
        lua.push_bytes("ARGV");
        assert_eq!(lua.top(), FIXED_VALUES);
        lua.poll_every(POLL_INTERVAL);
        let mut interpreter = Self { state, purpose, reported_bytes: 0 };
        interpreter.tidy();
        interpreter
    }

    #[inline]
    pub fn lua(&self) -> Lua<'_> {
        self.state.lua()
    }

    /// Calls the function below `arguments` values, and writes its result. `name` is for errors.
    #[inline]
    pub fn run(
        &mut self,
        name: &[u8],
        arguments: i32,
        dispatcher: &mut dyn Dispatcher,
        reply: &mut Reply,
    ) -> Result<(), Failure> {
        let lua = self.lua();
        lua.context().reply.borrow_mut().resp3 = false;
        let outcome = self.state.lend(dispatcher, || {
            lua.call(arguments, 1, ERROR_HANDLER).map_err(|Raised| located_failure(lua, name))?;
            // A stopped script may have got to its end, if it was stopped inside a coroutine.
            if let Some(error) = lua.context().stopped.get() {
                return Err(error.into());
            }
            if lua.type_of(-1) == Type::Table
                && let Some(failure) = convert::failure(lua)
            {
                return Err(failure);
            }
            convert::write_result(lua, reply).map_err(|Raised| raised_failure(lua))
        });
        self.tidy();
        outcome
    }

    /// Calls the function on top for its effects alone.
    pub fn run_quietly(&mut self, dispatcher: &mut dyn Dispatcher) -> Result<(), Failure> {
        let lua = self.lua();
        let outcome = self.state.lend(dispatcher, || lua.call(0, 0, 0));
        let outcome = outcome.map_err(|Raised| raised_failure(lua));
        self.tidy();
        outcome
    }

    /// Leaves nothing of a run for the next one to notice.
    #[inline]
    pub fn tidy(&mut self) {
        let (lua, context) = (self.lua(), self.lua().context());
        lua.set_top(FIXED_VALUES);
        if context.stopped.take().is_some() {
            lua.poll_every(POLL_INTERVAL);
        }
        let bytes = self.lua().heap_bytes();
        if context.has_tuned_collector.take() {
            lua.restart_collector();
        } else if bytes < SMALL_HEAP && bytes.abs_diff(self.reported_bytes) < REPORTING_STEP {
            return;
        }
        self.tend_heap();
    }

    /// Closes it, on another thread if that would take long.
    pub fn retire(mut self) {
        self.report(0);
        reclaim::part(self.lua().heap_bytes() / BYTES_PER_SLOW_FREE, self);
    }

    fn tend_heap(&mut self) {
        if self.lua().pace_collector() {
            // Otherwise one run's garbage would stay until later runs had made as much again.
            self.lua().collect(1);
        }
        self.report(self.lua().heap_bytes());
    }

    fn report(&mut self, bytes: usize) {
        let change = bytes.wrapping_sub(std::mem::replace(&mut self.reported_bytes, bytes));
        HEAP_BYTES[self.purpose as usize].fetch_add(change, Relaxed);
    }
}

impl Drop for Interpreter {
    fn drop(&mut self) {
        self.report(0);
    }
}

/// Pushes an array of strings.
#[inline]
pub fn push_strings(lua: Lua<'_>, strings: &[&[u8]]) {
    lua.push_table(strings.len(), 0);
    for (position, string) in (1..).zip(strings) {
        lua.push_bytes(string);
        lua.set_element(-2, position);
    }
}

/// Runs where an error was raised, while the stack still shows the place.
fn note_error(lua: Lua<'_>) -> Returns {
    let frame = lua.frame(1).filter(|frame| !frame.is_native).or_else(|| lua.frame(2));
    let site = frame.map(|frame| [frame.source, format!(":{}", frame.line).into_bytes()].concat());
    lua.context().error_site.set(site);
    Ok(1)
}

/// The error that is on top of the stack.
#[cold]
fn raised_failure(lua: Lua<'_>) -> Failure {
    let text = match lua.type_of(-1) {
        Type::Table => return convert::failure(lua).unwrap_or_else(|| "ERR unknown error".into()),
        Type::Boolean if lua.is_true(-1) => b"true",
        Type::Boolean => &b"false"[..],
        other => lua.bytes(-1).unwrap_or(other.name().as_bytes()),
    };
    Failure::joined(&[b"ERR ", before_nul(text)])
}

#[cold]
fn located_failure(lua: Lua<'_>, name: &[u8]) -> Failure {
    let mut failure = raised_failure(lua);
    if let Some(site) = lua.context().error_site.take() {
        failure.text.extend([b" script: ", name, b", on ", &site, b"."].concat());
    }
    failure
}
