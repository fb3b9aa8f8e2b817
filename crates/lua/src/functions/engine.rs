//! An interpreter with libraries loaded in it.

use super::{Function, Library, registration};
use crate::context::{JsonSettings, Origin, Registrations};
use crate::interface::{Dispatcher, Failure, Inputs, Purpose};
use crate::interpreter::{self, CALLABLES, IDLE_HEAP, Interpreter, REAL_GLOBALS};
use crate::lua::{GLOBALS, Lua, Type, native};
use crate::{api, frozen, sandbox};
use minium_base::Targets;
use minium_base::resp::Reply;
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

const MAX_LOAD_TIME: Duration = Duration::from_millis(500);
pub const LOAD_TIMEOUT: &str = "ERR FUNCTION LOAD timeout";
pub const NOT_FOUND: &str = "ERR Function not found";

pub struct Engine {
    pub interpreter: Interpreter,
    pub last_slot: i32,
    /// Of the collector's, before no garbage can be left.
    pub cycles_owed: u8,
    /// The heap when the last of those ended.
    collected_bytes: usize,
    pub was_used: bool,
}

impl Engine {
    pub fn new(json: Arc<JsonSettings>) -> Self {
        Self {
            interpreter: Interpreter::new(Purpose::Functions, json),
            last_slot: 0,
            cycles_owed: 0,
            collected_bytes: 0,
            was_used: false,
        }
    }

    /// Says whether there was anything to do.
    pub fn collect_slice(&mut self) -> bool {
        let lua = self.interpreter.lua();
        if self.cycles_owed == 0 || lua.heap_bytes() <= IDLE_HEAP {
            return false;
        }
        if lua.collect(u8::MAX) {
            // A cycle only halves the table of strings and the stacks, so it goes on while that helps.
            let before = std::mem::replace(&mut self.collected_bytes, lua.heap_bytes());
            self.cycles_owed -= u8::from(self.collected_bytes.abs_diff(before) < before / 16);
        }
        true
    }

    pub fn load(&mut self, source: &Arc<[u8]>, code_start: usize) -> Result<Library, Failure> {
        self.was_used = true;
        let lua = self.interpreter.lua();
        if lua.compile(&source[code_start..], b"@user_function").is_err() {
            let complaint = lua.bytes(-1).unwrap_or_default();
            let failure = Failure::joined(&[b"ERR Error compiling function: ", complaint]);
            self.interpreter.tidy();
            return Err(failure);
        }
        self.last_slot += 1;
        let slot = self.last_slot;
        lua.push_table(0, 0);
        lua.set_element(CALLABLES, slot);
        lua.context().registrations.replace(Some(Registrations {
            functions: BTreeMap::new(),
            slot,
            origin: Arc::new(Origin {
                source: Arc::clone(source),
                code_start,
                json: Arc::clone(&lua.context().json),
                is_loaded: true.into(),
                traits: OnceLock::new(),
                may_wait: OnceLock::new(),
            }),
            text_bytes: 0,
        }));
        push_globals_for_loading(lua);
        frozen::redirect(lua, GLOBALS);

        let outcome = self.interpreter.run_quietly(&mut Loading(Instant::now()));

        let lua = self.interpreter.lua();
        lua.push_copy(REAL_GLOBALS);
        frozen::redirect(lua, GLOBALS);
        let functions = lua.context().registrations.take().expect("it was set above").functions;
        let opening = b"ERR Error registering functions: ";
        outcome.map_err(|failure| Failure::joined(&[opening, &failure.text]))?;
        if functions.is_empty() {
            return Err("ERR No functions registered".into());
        }
        Ok(Library { source: Arc::clone(source), functions, slot })
    }

    /// `slot` is where this engine has the function's library.
    pub fn run(
        &mut self,
        function: &Function,
        slot: i32,
        inputs: Inputs<'_>,
        dispatcher: &mut dyn Dispatcher,
        reply: &mut Reply,
    ) -> Result<(), Failure> {
        self.was_used = true;
        let lua = self.interpreter.lua();
        lua.push_element(CALLABLES, slot);
        if lua.type_of(-1) != Type::Table {
            lua.pop(1);
            return Err(NOT_FOUND.into());
        }
        lua.push_element(-1, function.position);
        interpreter::push_strings(lua, inputs.keys);
        interpreter::push_strings(lua, inputs.arguments);
        self.interpreter.run(function.name.as_bytes(), 2, dispatcher, reply)
    }

    pub fn forget(&mut self, slot: i32) {
        self.was_used = true;
        self.interpreter.lua().push_nil();
        self.interpreter.lua().set_element(CALLABLES, slot);
    }
}

/// While a library is loaded its only globals are `redis` and `server`, which can register and log.
fn push_globals_for_loading(lua: Lua<'_>) {
    lua.push_table(0, 1);
    api::define_globals(lua, |lua| {
        api::push_log_and_version(lua);
        lua.push_copy(CALLABLES);
        lua.push_closure(native(registration::register), 1);
        lua.set_field(-2, "register_function");
        sandbox::refuse_unknown_names(lua);
    });
    sandbox::refuse_unknown_names(lua);
}

/// Stands in for the server while a library is loaded, since that instant.
struct Loading(Instant);

const NOT_WHILE_LOADING: &str = "ERR Commands cannot be used while a library is being loaded";

impl Dispatcher for Loading {
    fn call(&mut self, _: &[&[u8]], reply: &mut Reply) {
        reply.error(NOT_WHILE_LOADING.as_bytes());
    }

    fn permits(&mut self, _: &[&[u8]]) -> Result<bool, &'static str> {
        Err(NOT_WHILE_LOADING)
    }

    fn propagate_to(&mut self, _: Targets) {}

    fn poll(&mut self) -> Result<(), &'static str> {
        if self.0.elapsed() < MAX_LOAD_TIME { Ok(()) } else { Err(LOAD_TIMEOUT) }
    }
}
