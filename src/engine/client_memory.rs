//! The memory that each connection holds, and all of them together.

use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// Figures of all connections together.
#[derive(Default)]
pub struct ClientTotals {
    bytes: AtomicUsize,
    /// How many `maxmemory-clients` has closed.
    pub evicted: AtomicU64,
    /// How many are watching keys.
    pub watching: AtomicIsize,
}

impl ClientTotals {
    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Held {
    /// Requests that are unfinished, or waiting their turn.
    pub query: usize,
    /// Room for more of those, which no limit counts.
    pub query_free: usize,
    /// Its socket is not read until they have had it.
    pub is_paused: bool,
    /// Replies that the socket has not taken.
    pub output: usize,
    /// Long replies of a batch that is still running.
    pub unfinished: usize,
    /// The connection itself, and its transaction, watched keys, subscriptions and prefixes.
    pub state: usize,
}

impl Held {
    pub fn total(self) -> usize {
        self.query + self.output + self.unfinished + self.state
    }
}

/// A connection's core keeps this current, except for replies that are short or sent at once.
pub struct ClientMemory {
    /// `None` once the connection is on its way out.
    held: Mutex<Option<Held>>,
    /// CLIENT NO-EVICT.
    pub is_exempt: AtomicBool,
    totals: Arc<ClientTotals>,
}

impl ClientMemory {
    pub fn new(totals: &Arc<ClientTotals>) -> Self {
        let held = Mutex::new(Some(Held::default()));
        Self { held, is_exempt: false.into(), totals: Arc::clone(totals) }
    }

    pub fn held(&self) -> Held {
        self.held.lock().unwrap().unwrap_or_default()
    }

    /// Sets all but what is unfinished, and says whether that is more than before.
    pub fn set(&self, new: Held) -> bool {
        self.update(|old| Held { unfinished: old.unfinished, ..new })
    }

    pub fn add_unfinished(&self, bytes: usize) {
        self.update(|old| Held { unfinished: old.unfinished + bytes, ..old });
    }

    pub fn clear_unfinished(&self) {
        self.update(|old| Held { unfinished: 0, ..old });
    }

    fn update(&self, change: impl FnOnce(Held) -> Held) -> bool {
        let Some(old) = &mut *self.held.lock().unwrap() else { return false };
        let new = change(*old);
        let before = std::mem::replace(old, new).total();
        if before != new.total() {
            self.totals.bytes.fetch_add(new.total().wrapping_sub(before), Relaxed);
        }
        new.total() > before
    }

    /// Takes the connection out of the total, for good. Says whether it was still in it.
    pub fn retire(&self) -> bool {
        let held = self.held.lock().unwrap().take();
        held.inspect(|held| _ = self.totals.bytes.fetch_sub(held.total(), Relaxed)).is_some()
    }

    pub fn is_retired(&self) -> bool {
        self.held.lock().unwrap().is_none()
    }
}
