//! Function libraries. They share one interpreter, since a library may keep state between calls.

mod registration;

use super::context::Registrations;
use super::interface::{Dispatcher, Failure, Inputs, Purpose};
use super::interpreter::{self, CALLABLES, IDLE_HEAP, Interpreter, REAL_GLOBALS};
use super::lua::{GLOBALS, Lua, Type, native};
use super::{api, budget, frozen, header, sandbox};
use hashbrown::{HashMap, HashSet};
use minium_base::Targets;
use minium_base::memory::Account;
use minium_base::resp::Reply;
use smallvec::SmallVec;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub use super::context::Function;

const MAX_LOAD_TIME: Duration = Duration::from_millis(500);
const LOAD_TIMEOUT: &str = "ERR FUNCTION LOAD timeout";
/// How long one call of `collect_garbage` goes on while functions are being called, and otherwise.
const BUSY_COLLECTION_TIME: Duration = Duration::from_millis(5);
const IDLE_COLLECTION_TIME: Duration = Duration::from_millis(200);
/// The cycle under way may have marked what has since become garbage, so it takes another.
const CYCLES_TO_COLLECT_ALL: u8 = 2;

pub struct Library {
    pub source: Box<[u8]>,
    /// By name in lower case.
    pub functions: BTreeMap<String, Arc<Function>>,
    /// Where its functions' table is, among the interpreter's callables.
    slot: i32,
}

/// What to do about the libraries that are already there.
#[derive(Clone, Copy, PartialEq)]
pub enum Policy {
    /// Keep them, and fail if one has the name of a new one.
    Append,
    Replace,
    Flush,
}

#[derive(Clone, Default)]
struct Catalogue {
    libraries: BTreeMap<String, Arc<Library>>,
    /// By name in lower case.
    functions: HashMap<Box<[u8]>, Arc<Function>>,
}

struct Engine {
    interpreter: Interpreter,
    last_slot: i32,
    /// Of the collector's, before no garbage can be left.
    cycles_owed: u8,
    /// The heap when the last of those ended.
    collected_bytes: usize,
    was_used: bool,
}

#[derive(Default)]
pub struct Functions {
    /// Held while a function runs or the libraries change, and taken before `catalogue`.
    engine: Mutex<Option<Engine>>,
    /// Never held for long, so that it can be read while a function runs.
    catalogue: Mutex<Catalogue>,
}

pub struct Usage {
    pub libraries: usize,
    pub functions: usize,
    pub catalogue_bytes: usize,
    pub heap_bytes: usize,
}

impl Functions {
    /// Every library, in order of name.
    pub fn libraries(&self) -> Vec<(String, Arc<Library>)> {
        self.catalogue.lock().unwrap().libraries.clone().into_iter().collect()
    }

    /// The function called `name`, in any letter case.
    pub fn find(&self, name: &[u8]) -> Option<Arc<Function>> {
        let lower: SmallVec<[u8; 64]> = name.iter().map(u8::to_ascii_lowercase).collect();
        self.catalogue.lock().unwrap().functions.get(&*lower).cloned()
    }

    /// Loads all the libraries and returns their names, or fails and changes nothing.
    pub fn load(
        &self,
        sources: &[impl AsRef<[u8]>],
        policy: Policy,
    ) -> Result<Vec<String>, Failure> {
        let _account = Account::Scripts.enter();
        let mut engine = self.engine.lock().unwrap();
        let engine = engine.get_or_insert_with(Engine::new);
        let mut added = Catalogue::default();
        let first_slot = engine.last_slot + 1;
        let loaded = sources.iter().try_for_each(|source| {
            let (name, code) = header::of_library(source.as_ref())?;
            if added.libraries.contains_key(&name)
                || policy == Policy::Append
                    && self.catalogue.lock().unwrap().libraries.contains_key(&name)
            {
                return Err(format!("ERR Library '{name}' already exists").as_str().into());
            }
            let library = engine.load(source.as_ref(), code)?;
            added.check(&library, |_| false)?;
            added.insert(name, Arc::new(library));
            Ok(())
        });
        let catalogue = &mut *self.catalogue.lock().unwrap();
        let doomed: Vec<_> = match policy {
            Policy::Flush => catalogue.libraries.keys().cloned().collect(),
            _ => added.libraries.keys().cloned().collect(),
        };
        let old = doomed.iter().filter_map(|name| catalogue.libraries.get(name));
        let doomed_slots: HashSet<_> = old.map(|library| library.slot).collect();
        let is_doomed = |slot| doomed_slots.contains(&slot);
        loaded
            .and_then(|()| {
                added.libraries.values().try_for_each(|new| catalogue.check(new, is_doomed))
            })
            .inspect_err(|_| {
                (first_slot..=engine.last_slot).for_each(|slot| engine.forget(slot))
            })?;
        for old in doomed.iter().filter_map(|name| catalogue.remove(name)) {
            engine.forget(old.slot);
        }
        let names = added.libraries.keys().cloned().collect();
        added.libraries.into_iter().for_each(|(name, library)| catalogue.insert(name, library));
        Ok(names)
    }

    /// Says whether there was such a library.
    pub fn delete(&self, name: &[u8]) -> bool {
        let mut engine = self.engine.lock().unwrap();
        let library = self.catalogue.lock().unwrap().remove(&String::from_utf8_lossy(name));
        engine.as_mut().zip(library).map(|(engine, library)| engine.forget(library.slot)).is_some()
    }

    pub fn flush(&self) {
        let mut engine = self.engine.lock().unwrap();
        *self.catalogue.lock().unwrap() = Catalogue::default();
        if let Some(engine) = engine.take() {
            engine.interpreter.retire();
        }
    }

    /// Collects for a while, in slices between which functions can run.
    pub(super) fn collect_garbage(&self) {
        let (started, mut allowed) = (Instant::now(), IDLE_COLLECTION_TIME);
        while started.elapsed() < allowed {
            let Ok(mut engine) = self.engine.try_lock() else { return };
            let Some(owing) = engine.as_mut() else { return };
            if std::mem::take(&mut owing.was_used) {
                (allowed, owing.cycles_owed) = (BUSY_COLLECTION_TIME, CYCLES_TO_COLLECT_ALL);
            }
            if !owing.collect_slice() {
                return;
            }
            drop(engine);
            // The lock is not fair, so a core that waits for it must be given time to wake.
            std::thread::sleep(Duration::from_micros(50));
        }
    }

    /// Runs a function, and writes its result. The libraries must not have changed since it was found.
    pub fn run(
        &self,
        function: &Function,
        inputs: Inputs<'_>,
        dispatcher: &mut dyn Dispatcher,
        reply: &mut Reply,
    ) -> Result<(), Failure> {
        let mut engine = self.engine.lock().unwrap();
        let Engine { interpreter, was_used, .. } =
            engine.as_mut().ok_or("ERR Function not found")?;
        *was_used = true;
        let lua = interpreter.lua();
        lua.push_element(CALLABLES, function.library_slot);
        if lua.type_of(-1) != Type::Table {
            lua.pop(1);
            return Err("ERR Function not found".into());
        }
        lua.push_element(-1, function.position);
        interpreter::push_strings(lua, inputs.keys);
        interpreter::push_strings(lua, inputs.arguments);
        interpreter.run(function.name.as_bytes(), 2, dispatcher, reply)
    }

    pub fn usage(&self) -> Usage {
        let Catalogue { libraries, functions } = &*self.catalogue.lock().unwrap();
        let source_bytes: usize = libraries.values().map(|library| library.source.len()).sum();
        Usage {
            libraries: libraries.len(),
            functions: functions.len(),
            catalogue_bytes: source_bytes
                + libraries.len() * size_of::<Library>()
                + functions.len() * size_of::<Function>(),
            heap_bytes: budget::heap_bytes(Purpose::Functions),
        }
    }
}

/// Whether a load failed for want of time or memory, so that another try may succeed.
pub fn may_pass(failure: &Failure) -> bool {
    let says = |text: &&str| memchr::memmem::find(&failure.text, text.as_bytes()).is_some();
    [LOAD_TIMEOUT, "not enough memory"].iter().any(says)
}

impl Catalogue {
    /// Fails if a function's name is taken by a library whose slot is not doomed.
    fn check(&self, library: &Library, is_doomed: impl Fn(i32) -> bool) -> Result<(), Failure> {
        for (lower, function) in &library.functions {
            if self.functions.get(lower.as_bytes()).is_some_and(|old| !is_doomed(old.library_slot))
            {
                return Err(format!("ERR Function {} already exists", function.name)
                    .as_str()
                    .into());
            }
        }
        Ok(())
    }

    fn insert(&mut self, name: String, library: Arc<Library>) {
        for (lower, function) in &library.functions {
            self.functions.insert(lower.as_bytes().into(), Arc::clone(function));
        }
        self.libraries.insert(name, library);
    }

    fn remove(&mut self, name: &str) -> Option<Arc<Library>> {
        let library = self.libraries.remove(name)?;
        library.functions.keys().for_each(|lower| _ = self.functions.remove(lower.as_bytes()));
        Some(library)
    }
}

impl Engine {
    fn new() -> Self {
        Self {
            interpreter: Interpreter::new(Purpose::Functions, Arc::default()),
            last_slot: 0,
            cycles_owed: 0,
            collected_bytes: 0,
            was_used: false,
        }
    }

    /// Says whether there was anything to do.
    fn collect_slice(&mut self) -> bool {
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

    fn load(&mut self, source: &[u8], code: &[u8]) -> Result<Library, Failure> {
        self.was_used = true;
        let lua = self.interpreter.lua();
        if lua.compile(code, b"@user_function").is_err() {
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
        Ok(Library { source: source.into(), functions, slot })
    }

    fn forget(&mut self, slot: i32) {
        self.was_used = true;
        self.interpreter.lua().push_nil();
        self.interpreter.lua().set_element(CALLABLES, slot);
    }
}

/// While a library is loaded its only global is `redis`, which can register and log.
fn push_globals_for_loading(lua: Lua<'_>) {
    lua.push_table(0, 1);
    api::push_log_and_version(lua);
    lua.push_copy(CALLABLES);
    lua.push_closure(native(registration::register), 1);
    lua.set_field(-2, "register_function");
    sandbox::refuse_unknown_names(lua);
    frozen::freeze(lua);
    lua.set_field(-2, "redis");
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
