//! A sandboxed Lua state, and how one run in it begins and ends.

use super::budget::{self, Heap};
use super::context::{Context, JsonSettings};
use super::formats::before_nul;
use super::interface::{Dispatcher, Failure, Purpose};
use super::lua::{Lua, NO_MEMORY, Raised, Returns, State, Type, native};
use super::polling::{POLL_INTERVAL, SMALL_HEAP};
use super::{convert, sandbox};
use minium_base::resp::Reply;
use std::sync::Arc;

// What stays at the bottom of the main stack.
pub const REAL_GLOBALS: i32 = 1;
const ERROR_HANDLER: i32 = 2;
/// A table of compiled scripts, or of libraries' functions.
pub const CALLABLES: i32 = 3;
pub const KEYS_NAME: i32 = 4;
pub const ARGV_NAME: i32 = 5;
const FIXED_VALUES: i32 = 5;

/// A heap under this size is not worth shrinking, or freeing on another thread.
pub const IDLE_HEAP: usize = 1 << 20;
/// A run that leaves this much more than the collector would allow is collected after at once. It has
/// taken longer than that will, and the next script on any core may need the memory.
const MAX_GARBAGE: usize = 16 << 20;
/// The collector's pace is looked at again when the heap has changed by this much.
const PACING_STEP: usize = 32 << 10;

pub struct Interpreter {
    state: State,
    paced_bytes: usize,
    /// The least that the heap has been since it was last collected in full.
    live_bytes: usize,
}

impl Interpreter {
    pub fn new(purpose: Purpose, json: Arc<JsonSettings>) -> Self {
        let state = State::new(Context::new(json), Heap::new(purpose), |lua| {
            sandbox::build(lua, purpose);
            lua.push_native(native(note_error));
            lua.push_table(0, 0);
            lua.push_bytes("KEYS");
            lua.push_bytes("ARGV");
            assert_eq!(lua.top(), FIXED_VALUES);
            lua.poll_every(POLL_INTERVAL);
        });
        let mut interpreter = Self { state, paced_bytes: 0, live_bytes: 0 };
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
        self.lua().context().reply.borrow_mut().resp3 = false;
        let outcome = self.state.lend(dispatcher, |lua| {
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
        let outcome = self
            .state
            .lend(dispatcher, |lua| lua.call(0, 0, 0).map_err(|Raised| raised_failure(lua)));
        self.tidy();
        outcome
    }

    /// Leaves nothing of a run for the next one to notice.
    #[inline]
    pub fn tidy(&mut self) {
        self.state.end_run();
        let (lua, context) = (self.lua(), self.lua().context());
        lua.set_top(FIXED_VALUES);
        if context.stopped.take().is_some() {
            lua.poll_every(POLL_INTERVAL);
        }
        let bytes = self.lua().heap_bytes();
        if context.has_tuned_collector.take() {
            lua.restart_collector();
        } else if bytes < SMALL_HEAP && bytes.abs_diff(self.paced_bytes) < PACING_STEP {
            return;
        }
        self.tend_heap();
    }

    /// Closes it, on another thread if that would take long.
    pub fn retire(self) {
        if self.lua().heap_bytes() > IDLE_HEAP {
            budget::discard(self);
        }
    }

    fn tend_heap(&mut self) {
        let lua = self.state.lua();
        let is_large = lua.pace_collector();
        let allowed =
            (2 * self.live_bytes + MAX_GARBAGE).min(self.live_bytes + budget::limit() / 4);
        if lua.heap_bytes() > allowed {
            lua.collect_all();
            self.live_bytes = lua.heap_bytes();
        } else if is_large {
            // Otherwise one run's garbage would stay until later runs had made as much again.
            lua.collect(1);
        }
        self.paced_bytes = lua.heap_bytes();
        self.live_bytes = self.live_bytes.min(self.paced_bytes);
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
    if text == NO_MEMORY.as_bytes() {
        let limit = budget::limit();
        return format!("ERR {NO_MEMORY}: all scripts together may hold {limit} bytes")
            .as_str()
            .into();
    }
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
