//! How a running script lets the server attend to its clients, and how it is stopped.

use super::lua::{Lua, Raised};

/// How much a script does between polls, in instructions of Lua's or their like.
pub const POLL_INTERVAL: i32 = 10_000;
/// A heap under this size is collected less often than Lua would.
pub const SMALL_HEAP: usize = 4 << 20;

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

    /// Has this coroutine, and those that it creates, poll at that interval.
    pub fn poll_every(self, instructions: i32) {
        self.set_hook(instructions, |lua| lua.poll().map(|()| 0));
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
