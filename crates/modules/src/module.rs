//! A loaded module, and the list of them.

use crate::ffi::Opaque;
use crate::scope;
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, OnceLock};

pub const HANDLES_IO_ERRORS: c_int = 1 << 0;
pub const SIGNALS_CHANGES_ITSELF: c_int = 1 << 1;
pub const HANDLES_ASYNC_LOAD: c_int = 1 << 2;
pub const TAKES_NESTED_EVENTS: c_int = 1 << 3;

/// It is never freed, since commands that are queued may still name it after it has gone.
#[derive(Default)]
pub struct Module {
    pub path: Vec<u8>,
    pub arguments: Vec<Vec<u8>>,
    pub(crate) library: Opaque,
    pub(crate) get_api: Opaque,
    pub(crate) name: OnceLock<String>,
    pub(crate) version: AtomicI32,
    pub(crate) options: AtomicI32,
    pub(crate) is_loading: AtomicBool,
    pub(crate) is_gone: AtomicBool,
    pub(crate) is_shard_safe: AtomicBool,
    pub(crate) has_types: AtomicBool,
    /// How many blocked clients it has yet to let go of.
    pub(crate) blocks: AtomicUsize,
    /// How many of its calls are under way.
    pub(crate) calls: AtomicUsize,
    /// Those whose shared functions it has.
    pub(crate) uses: Mutex<Vec<&'static Module>>,
}

static LOADED: Mutex<Vec<&'static Module>> = Mutex::new(Vec::new());

/// In the order that they were loaded.
pub fn loaded() -> Vec<&'static Module> {
    LOADED.lock().unwrap().clone()
}

/// Whether any of them has a data type.
pub fn has_types() -> bool {
    loaded().iter().any(|module| module.has_types.load(SeqCst))
}

pub(crate) fn edit_list(edit: impl FnOnce(&mut Vec<&'static Module>)) {
    edit(&mut LOADED.lock().unwrap());
}

pub(crate) fn find(name: &[u8]) -> Option<&'static Module> {
    loaded().into_iter().find(|module| module.name().as_bytes() == name)
}

impl PartialEq for Module {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Module {
    pub fn name(&self) -> &str {
        self.name.get().map_or("module", String::as_str)
    }

    pub fn version(&self) -> i32 {
        self.version.load(SeqCst)
    }

    #[inline]
    pub fn is_gone(&self) -> bool {
        self.is_gone.load(SeqCst)
    }

    /// Whether its commands run on their keys' shards, several at a time.
    #[inline]
    pub fn is_shard_safe(&self) -> bool {
        self.is_shard_safe.load(SeqCst)
    }

    pub(crate) fn is_loading(&self) -> bool {
        self.is_loading.load(SeqCst)
    }

    pub(crate) fn has_option(&self, option: c_int) -> bool {
        self.options.load(SeqCst) & option != 0
    }

    pub(crate) fn users(&self) -> Vec<&'static Module> {
        let uses_this = |other: &&Module| other.uses.lock().unwrap().contains(&self);
        loaded().into_iter().filter(uses_this).collect()
    }

    /// Runs some of its code, unless it has been unloaded.
    #[inline]
    pub(crate) fn run<T>(&self, code: impl FnOnce() -> T) -> Option<T> {
        let run = || (!self.is_gone()).then(code);
        if self.is_shard_safe() { run() } else { scope::exclusively(run) }
    }

    /// `run`, for code that a thread with no shard calls, while the module may be being unloaded.
    pub(crate) fn run_anywhere<T>(&self, code: impl FnOnce() -> T) -> Option<T> {
        scope::exclusively(|| self.run(code))
    }
}
