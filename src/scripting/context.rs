//! What an interpreter's natives share, and how a running script is stopped.

use super::functions::registration::Registrations;
use super::library::cjson;
use super::lua::{Lua, Raised};
use crate::resp::Reply;
use std::cell::{Cell, RefCell};
use std::sync::Arc;

/// How much a script does between polls, in instructions of Lua's or their like.
pub const POLL_INTERVAL: i32 = 10_000;
/// A heap under this size is collected less often than Lua would.
pub const SMALL_HEAP: usize = 4 << 20;
/// The most bytes that a buffer keeps between uses.
const BUFFER_KEPT: usize = 64 << 10;

#[derive(Default)]
pub struct Context {
    /// Where `redis.call` has its reply written. Its protocol is the one set by `redis.setresp`.
    pub reply: RefCell<Reply>,
    text: Cell<Vec<u8>>,
    /// The error with which the script has been stopped.
    pub stopped: Cell<Option<&'static str>>,
    /// Where the error that ends the script was raised, as `source:line`.
    pub error_site: Cell<Option<Vec<u8>>>,
    work: Cell<usize>,
    pub has_tuned_collector: Cell<bool>,
    pub random: Cell<u64>,
    pub json: Arc<cjson::Settings>,
    /// `Some` while a library is being loaded.
    pub registrations: RefCell<Option<Registrations>>,
}

impl Context {
    pub fn new(json: Arc<cjson::Settings>) -> Self {
        Self { json, random: fastrand::u64(..).into(), ..Self::default() }
    }

    /// Lends an empty buffer.
    #[inline]
    pub fn with_text<T>(&self, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let mut text = self.text.take();
        let result = write(&mut text);
        recycle(&mut text);
        self.text.set(text);
        result
    }
}

#[inline]
pub fn recycle(buffer: &mut Vec<u8>) {
    buffer.clear();
    buffer.shrink_to(BUFFER_KEPT);
}

impl Lua<'_> {
    /// Lets the server attend to its clients, and raises an error if the script is to stop.
    pub fn poll(self) -> Result<(), Raised> {
        self.pace_collector();
        let stopped = &self.context().stopped;
        let verdict = || self.with_dispatcher(|dispatcher| dispatcher.poll()).err();
        let Some(error) = stopped.get().or_else(verdict) else { return Ok(()) };
        stopped.set(Some(error));
        // Whatever catches the error meets it again at its next instruction.
        self.poll_every(1);
        Err(self.raise_reply(error))
    }

    /// Says whether the heap is large.
    pub fn pace_collector(self) -> bool {
        let is_large = self.heap_bytes() >= SMALL_HEAP;
        self.collect_at(if is_large { 200 } else { 400 });
        is_large
    }

    /// Counts work that the hook cannot see, since a native does it.
    #[inline]
    pub fn spend(self, instructions: usize) -> Result<(), Raised> {
        let context = self.context();
        let work = context.work.get() + instructions;
        if work < POLL_INTERVAL as usize && context.stopped.get().is_none() {
            context.work.set(work);
            return Ok(());
        }
        context.work.set(0);
        self.poll()
    }
}
