//! Function libraries. They share one interpreter, since a library may keep state between calls.
//! One that is shown to keep none can also run in a copy that the calling thread has.

mod copies;
mod engine;
mod registration;

use super::context::Traits;
use super::interface::{Dispatcher, Failure, Inputs, Purpose};
use super::key_analysis::{self, Call};
use super::{budget, header};
use engine::{Engine, LOAD_TIMEOUT, NOT_FOUND};
use hashbrown::{HashMap, HashSet};
use minium_base::memory::Account;
use minium_base::resp::Reply;
use smallvec::SmallVec;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub use super::context::Function;
pub use copies::run_in_copy;

/// A function, in a handle that is copied without touching memory that other cores use.
pub type Handle = Rc<Arc<Function>>;

thread_local! {
    /// What this thread has found, by name in lower case.
    static MEMO: RefCell<HashMap<Box<[u8]>, Handle>> = RefCell::default();
}

/// How long one call of `collect_garbage` goes on while functions are being called, and otherwise.
const BUSY_COLLECTION_TIME: Duration = Duration::from_millis(5);
const IDLE_COLLECTION_TIME: Duration = Duration::from_millis(200);
/// The cycle under way may have marked what has since become garbage, so it takes another.
const CYCLES_TO_COLLECT_ALL: u8 = 2;

pub struct Library {
    pub source: Arc<[u8]>,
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

    /// The function called `name`, in any letter case. A thread must ask only one `Functions`.
    pub fn find(&self, name: &[u8]) -> Option<Handle> {
        let lower: SmallVec<[u8; 64]> = name.iter().map(u8::to_ascii_lowercase).collect();
        let is_loaded = |function: &Handle| function.origin.is_loaded.load(Relaxed);
        MEMO.with_borrow_mut(|memo| {
            if let Some(function) = memo.get(&*lower).filter(|function| is_loaded(function)) {
                return Some(Rc::clone(function));
            }
            let function = Rc::new(self.catalogue.lock().unwrap().functions.get(&*lower)?.clone());
            if memo.remove(&*lower).is_some() || memo.len() == memo.capacity() {
                memo.retain(|_, function| is_loaded(function));
                memo.reserve(memo.len());
            }
            memo.insert((*lower).into(), Rc::clone(&function));
            Some(function)
        })
    }

    /// Loads all the libraries and returns their names, or fails and changes nothing.
    pub fn load(
        &self,
        sources: &[impl AsRef<[u8]>],
        policy: Policy,
    ) -> Result<Vec<String>, Failure> {
        let _account = Account::Scripts.enter();
        let mut engine = self.engine.lock().unwrap();
        let engine = engine.get_or_insert_with(|| Engine::new(Arc::default()));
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
            let source: Arc<[u8]> = source.as_ref().into();
            let library = engine.load(&source, source.len() - code.len())?;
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
        let old = std::mem::take(&mut *self.catalogue.lock().unwrap());
        old.functions.values().for_each(|function| function.origin.is_loaded.store(false, Relaxed));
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
        let engine = engine.as_mut().ok_or(NOT_FOUND)?;
        engine.run(function, function.library_slot, inputs, dispatcher, reply)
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

impl Function {
    /// As for a script, of its whole library.
    pub fn may_wait(&self, waits: fn(&[u8]) -> bool) -> bool {
        let code = &self.origin.source[self.origin.code_start..];
        *self.origin.may_wait.get_or_init(|| key_analysis::may_call(code, waits))
    }

    /// `stays_with_keys` judges each command that its library may call.
    pub fn traits(&self, stays_with_keys: fn(&Call<'_>) -> bool) -> Traits {
        *self.origin.traits.get_or_init(|| {
            let analysis = key_analysis::analyse(&self.origin.source[self.origin.code_start..]);
            Traits {
                is_confined: analysis
                    .as_ref()
                    .is_some_and(|it| !it.keeps_state && it.calls.iter().all(stays_with_keys)),
                may_loop: analysis.is_none_or(|it| it.may_loop),
            }
        })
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
        for (lower, function) in &library.functions {
            self.functions.remove(lower.as_bytes());
            function.origin.is_loaded.store(false, Relaxed);
        }
        Some(library)
    }
}
