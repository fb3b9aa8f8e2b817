//! The scripts that the server knows. There is one cache, under a lock. Each thread remembers what
//! it has found there, so that running a known script takes neither the lock nor a SHA-1.

use super::budget::{self, SpareSlot};
use super::context::JsonSettings;
use super::digest::digest;
use super::header::{self, Flags};
use super::interface::{Dispatcher, Failure, Inputs, Purpose};
use super::interpreter::{
    self, ARGV_NAME, CALLABLES, IDLE_HEAP, Interpreter, KEYS_NAME, REAL_GLOBALS,
};
use super::key_analysis::{self, Call};
use super::lua::{Lua, Raised};
use hashbrown::{HashMap, HashTable};
use minium_base::hash::hash;
use minium_base::memory::Account;
use minium_base::resp::Reply;
use slab::Slab;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, Weak};

pub use super::digest::Digest;

/// More scripts than this are freed on another thread.
const MAX_FREED_IN_PLACE: usize = 64;
/// Compiled code, with the garbage that the collector allows beside it, may be this many times its source.
const HEAP_PER_SOURCE_BYTE: usize = 16;
/// How many scripts are kept that only EVAL brought. Those of SCRIPT LOAD stay until a flush.
const MAX_EVICTABLE: usize = 500;

pub struct Script {
    pub digest: Digest,
    /// `None` if it has no `#!` line.
    pub flags: Option<Flags>,
    /// It can touch no key but those in KEYS.
    pub is_confined: bool,
    pub may_loop: bool,
    may_wait: OnceLock<bool>,
    pub source: Box<[u8]>,
    code_start: usize,
    /// Its place in each interpreter's table, which a later script may take over.
    slot: usize,
    is_cached: AtomicBool,
    /// The cache's `clock` at its last use.
    used_at: AtomicU64,
}

/// How a command names a script.
#[derive(Clone, Copy, PartialEq)]
pub enum By {
    Source,
    Digest,
}

/// A script, in a handle that is copied without touching memory that other cores use.
pub type Handle = Rc<Arc<Script>>;

/// A thread must use only one, since its memo and its interpreter belong to that.
#[derive(Default)]
pub struct Cache {
    contents: Mutex<Contents>,
    /// Moves only when a script arrives, so that most uses write nothing.
    clock: AtomicU64,
    flushes: AtomicU64,
}

pub struct Usage {
    pub scripts: usize,
    pub cache_bytes: usize,
    pub heap_bytes: usize,
    pub evictions: u64,
}

#[derive(Default)]
struct Contents {
    scripts: Slab<Arc<Script>>,
    slots: HashMap<Digest, usize>,
    /// In the order of their arrival.
    evictable: Vec<usize>,
    source_bytes: usize,
    evictions: u64,
    json: Arc<JsonSettings>,
}

/// What one thread has found, by the hash of the word that named it.
#[derive(Default)]
struct Memo {
    found: HashTable<(u64, By, Handle)>,
    flushes: u64,
}

/// One thread's interpreter.
struct Runner {
    interpreter: Interpreter,
    /// The script that is compiled in each slot, with the length of its source.
    compiled: Vec<(Weak<Script>, usize)>,
    source_bytes: usize,
    flushes: u64,
}

thread_local! {
    static MEMO: RefCell<Memo> = RefCell::default();
    static RUNNER: Cell<Option<Box<Runner>>> = const { Cell::new(None) };
    /// Where the runner waits instead, if its heap has grown. Another is made if it has gone.
    static SPARE_RUNNER: SpareSlot<Box<Runner>> = SpareSlot::new();
}

impl Script {
    /// Whether it may call a command that `waits`, which must always be the same function.
    pub fn may_wait(&self, waits: fn(&[u8]) -> bool) -> bool {
        *self
            .may_wait
            .get_or_init(|| key_analysis::may_call(&self.source[self.code_start..], waits))
    }
}

impl Cache {
    /// The cached script that `word`, whose hash is `word_hash`, names.
    #[inline]
    pub fn find(&self, by: By, word: &[u8], word_hash: u64) -> Option<Handle> {
        let is_wanted = |(_, named_by, script): &(u64, By, Handle)| {
            let name = if by == By::Source { &*script.source } else { &script.digest };
            *named_by == by && name == word && script.is_cached.load(Relaxed)
        };
        MEMO.with_borrow_mut(|memo| match memo.found.find(word_hash, is_wanted) {
            Some((.., script)) => Some(Rc::clone(script)),
            None => memo.ask_cache(self, by, word),
        })
    }

    /// Compiles a script and caches it. `stays_with_keys` judges each command that it may call.
    pub fn load(
        &self,
        source: &[u8],
        stays_with_keys: fn(&Call<'_>) -> bool,
    ) -> Result<Handle, Failure> {
        let _account = Account::Scripts.enter();
        let (flags, code) = header::of_script(source)?;
        let mut runner = Runner::take(self);
        let loaded = compile(runner.interpreter.lua(), code).map(|()| {
            let analysis = key_analysis::analyse(code);
            let script = self.contents.lock().unwrap().insert(Script {
                digest: digest(source),
                flags,
                is_confined: analysis
                    .as_ref()
                    .is_some_and(|it| it.calls.iter().all(stays_with_keys)),
                may_loop: analysis.is_none_or(|it| it.may_loop),
                may_wait: OnceLock::new(),
                source: source.into(),
                code_start: source.len() - code.len(),
                slot: 0,
                is_cached: true.into(),
                used_at: self.clock.fetch_add(1, Relaxed).into(),
            });
            runner.keep(&script);
            Rc::new(script)
        });
        runner.interpreter.tidy();
        runner.put_back();
        loaded
    }

    /// Keeps a script from being evicted.
    pub fn pin(&self, script: &Script) {
        if script.is_cached.load(Relaxed) {
            self.contents.lock().unwrap().evictable.retain(|&slot| slot != script.slot);
        }
    }

    pub fn pinned(&self) -> Vec<Arc<Script>> {
        let contents = self.contents.lock().unwrap();
        let evictable = hashbrown::HashSet::<usize>::from_iter(contents.evictable.iter().copied());
        let pinned = contents.scripts.iter().filter(|(slot, _)| !evictable.contains(slot));
        pinned.map(|(_, script)| Arc::clone(script)).collect()
    }

    /// Evicts the least recently used of the scripts that are not pinned, if there are too many.
    pub fn trim(&self) {
        let contents = &mut *self.contents.lock().unwrap();
        while contents.evictable.len() > MAX_EVICTABLE {
            let used_at =
                |&index: &usize| contents.scripts[contents.evictable[index]].used_at.load(Relaxed);
            let oldest = (0..contents.evictable.len()).min_by_key(used_at).expect("there are many");
            let script = contents.scripts.remove(contents.evictable.remove(oldest));
            script.is_cached.store(false, Relaxed);
            contents.slots.remove(&script.digest);
            contents.source_bytes -= script.source.len();
            contents.evictions += 1;
        }
    }

    /// Forgets every script. Other threads drop their interpreters when they next need them.
    pub fn flush(&self) {
        let contents = &mut *self.contents.lock().unwrap();
        contents.scripts.iter().for_each(|(_, script)| script.is_cached.store(false, Relaxed));
        let old = std::mem::take(contents);
        contents.evictions = old.evictions;
        self.flushes.fetch_add(1, Relaxed);
        MEMO.take();
        if old.scripts.len() > MAX_FREED_IN_PLACE {
            budget::discard(old);
        }
        if let Some(runner) = RUNNER.take().or_else(|| SPARE_RUNNER.with(SpareSlot::take)) {
            runner.interpreter.retire();
        }
    }

    pub fn usage(&self) -> Usage {
        let contents = self.contents.lock().unwrap();
        let scripts = contents.scripts.len();
        Usage {
            scripts,
            cache_bytes: contents.source_bytes
                + scripts * (size_of::<Script>() + size_of::<Digest>()),
            heap_bytes: budget::heap_bytes(Purpose::Scripts),
            evictions: contents.evictions,
        }
    }

    pub fn reset_evictions(&self) {
        self.contents.lock().unwrap().evictions = 0;
    }

    /// Runs a script, and writes its result.
    #[inline]
    pub fn run(
        &self,
        script: &Arc<Script>,
        inputs: Inputs<'_>,
        dispatcher: &mut dyn Dispatcher,
        reply: &mut Reply,
    ) -> Result<(), Failure> {
        let now = self.clock.load(Relaxed);
        if script.used_at.load(Relaxed) != now {
            script.used_at.store(now, Relaxed);
        }
        let mut runner = Runner::take(self);
        let outcome = runner.run(script, inputs, dispatcher, reply);
        runner.put_back();
        outcome
    }
}

impl Memo {
    #[cold]
    fn ask_cache(&mut self, cache: &Cache, by: By, word: &[u8]) -> Option<Handle> {
        let digest = if by == By::Source { digest(word) } else { parse_digest(word)? };
        let script = Rc::new(cache.contents.lock().unwrap().get(&digest)?);
        let flushes = cache.flushes.load(Relaxed);
        if self.found.len() == self.found.capacity() || self.flushes != flushes {
            self.found.retain(|(.., script)| script.is_cached.load(Relaxed));
            self.found.reserve(self.found.len(), |entry| entry.0);
            self.flushes = flushes;
        }
        // Other spellings of a digest are too many to remember.
        if by == By::Source || word == digest {
            self.found
                .insert_unique(hash(word), (hash(word), by, Rc::clone(&script)), |entry| entry.0);
        }
        Some(script)
    }
}

fn parse_digest(word: &[u8]) -> Option<Digest> {
    Digest::try_from(word).ok().map(|digest| digest.map(|digit| digit.to_ascii_lowercase()))
}

impl Contents {
    fn get(&self, digest: &Digest) -> Option<Arc<Script>> {
        Some(Arc::clone(&self.scripts[*self.slots.get(digest)?]))
    }

    fn insert(&mut self, script: Script) -> Arc<Script> {
        self.get(&script.digest).unwrap_or_else(|| {
            let script = Arc::new(Script { slot: self.scripts.vacant_key(), ..script });
            self.scripts.insert(Arc::clone(&script));
            self.slots.insert(script.digest, script.slot);
            self.evictable.push(script.slot);
            self.source_bytes += script.source.len();
            script
        })
    }
}

fn compile(lua: Lua<'_>, code: &[u8]) -> Result<(), Failure> {
    lua.compile(code, b"@user_script").map_err(|Raised| {
        let complaint = lua.bytes(-1).unwrap_or_default();
        Failure::joined(&[b"ERR Error compiling script (new function): ", complaint])
    })
}

impl Runner {
    #[inline]
    fn take(cache: &Cache) -> Box<Self> {
        let flushes = cache.flushes.load(Relaxed);
        match RUNNER.take().or_else(|| SPARE_RUNNER.with(SpareSlot::take)) {
            Some(runner) if runner.flushes == flushes => runner,
            stale => Self::replace(cache, stale, flushes),
        }
    }

    #[inline]
    fn put_back(self: Box<Self>) {
        let allowed = IDLE_HEAP + HEAP_PER_SOURCE_BYTE * self.source_bytes.min(IDLE_HEAP);
        if self.interpreter.lua().heap_bytes() <= allowed {
            RUNNER.set(Some(self));
        } else {
            SPARE_RUNNER.with(|slot| slot.put(self));
        }
    }

    #[cold]
    fn replace(cache: &Cache, stale: Option<Box<Self>>, flushes: u64) -> Box<Self> {
        if let Some(runner) = stale {
            runner.interpreter.retire();
        }
        let json = Arc::clone(&cache.contents.lock().unwrap().json);
        let interpreter = Interpreter::new(Purpose::Scripts, json);
        Box::new(Self { interpreter, compiled: Vec::new(), source_bytes: 0, flushes })
    }

    /// Pops the compiled form of `script` into its slot.
    fn keep(&mut self, script: &Arc<Script>) {
        self.interpreter.lua().set_element(CALLABLES, script.slot as i32 + 1);
        self.compiled.resize(self.compiled.len().max(script.slot + 1), (Weak::new(), 0));
        self.source_bytes += script.source.len();
        self.source_bytes -= self.compiled[script.slot].1;
        self.compiled[script.slot] = (Arc::downgrade(script), script.source.len());
    }

    #[inline]
    fn run(
        &mut self,
        script: &Arc<Script>,
        inputs: Inputs<'_>,
        dispatcher: &mut dyn Dispatcher,
        reply: &mut Reply,
    ) -> Result<(), Failure> {
        if self
            .compiled
            .get(script.slot)
            .is_none_or(|(kept, _)| kept.as_ptr() != Arc::as_ptr(script))
        {
            let compiled = compile(self.interpreter.lua(), &script.source[script.code_start..]);
            compiled.inspect_err(|_| self.interpreter.tidy())?;
            self.keep(script);
        }
        let lua = self.interpreter.lua();
        for (name, strings) in [(KEYS_NAME, inputs.keys), (ARGV_NAME, inputs.arguments)] {
            lua.push_copy(name);
            interpreter::push_strings(lua, strings);
            lua.set(REAL_GLOBALS);
        }
        lua.push_element(CALLABLES, script.slot as i32 + 1);
        self.interpreter.run(&script.digest, 0, dispatcher, reply)
    }
}
