//! Blocked clients, and what each waits for.

use super::ShardSet;
use super::wait_graph::Declaration;
use hashbrown::{HashMap, HashSet};
use minium_base::UnixMs;
use minium_types::value::Kind;
use smallvec::SmallVec;
use std::any::Any;
use std::ops::{Index, Range};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

/// Every blocked client's waiter.
#[derive(Default)]
#[repr(align(128))]
pub struct BlockedClients {
    arrivals: AtomicU64,
    by_client: Mutex<HashMap<u64, Arc<Waiter>>>,
}

impl BlockedClients {
    /// Lists a waiter until it is served, and numbers it after all that came before.
    pub fn add(&self, mut waiter: Waiter) -> Arc<Waiter> {
        waiter.arrival = self.arrivals.fetch_add(1, Relaxed) + 1;
        let waiter = Arc::new(waiter);
        self.by_client.lock().unwrap().insert(waiter.owner.id, Arc::clone(&waiter));
        waiter
    }

    /// How many clients are blocked.
    pub fn count(&self) -> usize {
        self.by_client.lock().unwrap().len()
    }

    /// How many of them have a timeout.
    pub fn count_timed(&self) -> usize {
        self.by_client
            .lock()
            .unwrap()
            .values()
            .filter(|waiter| waiter.wait.deadline.is_some())
            .count()
    }

    /// How many keys the blocked clients whose waits pass `test` are waiting on.
    pub fn count_keys(&self, test: impl Fn(&Wait) -> bool) -> usize {
        let waiting = self.by_client.lock().unwrap();
        let waiters = waiting.values().filter(|waiter| test(&waiter.wait));
        let keys = waiters.flat_map(|waiter| waiter.keys().map(|key| (waiter.db, key)));
        keys.collect::<HashSet<_>>().len()
    }

    /// In order of client id.
    pub fn all(&self) -> Vec<Arc<Waiter>> {
        let mut all = Vec::from_iter(self.by_client.lock().unwrap().values().cloned());
        all.sort_unstable_by_key(|waiter| waiter.owner.id);
        all
    }

    pub fn of_client(&self, id: u64) -> Option<Arc<Waiter>> {
        self.by_client.lock().unwrap().get(&id).cloned()
    }
}

/// The connection that a command came from.
#[derive(Clone, Copy)]
pub struct ClientHandle {
    pub id: u64,
    /// Its number on whichever core has it, which a later connection may reuse.
    pub token: u32,
}

/// What a blocking command that found nothing waits for. It is run again when that may have come.
pub struct Wait {
    /// The positions of the keys among the command's words.
    pub keys: Range<usize>,
    /// The command is run again only while one of its keys holds this type.
    pub kind: Kind,
    /// Also run it again when a key stops holding that type. Streams only.
    pub minds_loss: bool,
    /// `None` waits for ever.
    pub deadline: Option<UnixMs>,
    /// Words to replace before it is run again, in order, such as XREAD's `$`.
    pub rewrites: Vec<(usize, Vec<u8>)>,
    pub module: Option<Box<ModuleWait>>,
}

/// A wait that a loaded module ends.
pub struct ModuleWait {
    /// The module's name for it.
    pub block: u64,
    /// Requests that were routed behind it, and are to be parsed again.
    pub unrun: Mutex<Vec<u8>>,
}

impl Wait {
    pub fn new(keys: Range<usize>, kind: Kind, deadline: Option<UnixMs>) -> Self {
        Self { keys, kind, minds_loss: false, deadline, rewrites: Vec::new(), module: None }
    }

    /// For a command that is to run again whenever its key changes, whatever that then holds. Those who
    /// mind the loss of a stream are queued so already.
    pub fn for_any_change(keys: Range<usize>, deadline: Option<UnixMs>) -> Self {
        Self { minds_loss: true, ..Self::new(keys, Kind::Stream, deadline) }
    }

    /// For a command that something other than a key ends.
    pub fn without_keys(deadline: Option<UnixMs>) -> Self {
        Self::new(0..0, Kind::String, deadline)
    }
}

/// How a connection wants a command answered.
#[derive(Clone, Copy)]
pub struct CallMode {
    pub resp3: bool,
    /// It caches what it reads.
    pub is_tracked: bool,
    /// CLIENT NO-TOUCH is on.
    pub is_no_touch: bool,
}

/// A blocked client's command.
pub struct Waiter {
    /// Its entry in the command table, whose type belongs to a higher layer.
    pub command: &'static (dyn Any + Send + Sync),
    pub wait: Wait,
    pub words: Words,
    pub db: usize,
    pub call_mode: CallMode,
    /// Every shard that the command needs, its destination's too.
    pub shards: ShardSet,
    pub owner: ClientHandle,
    /// The connection is to be closed after the reply.
    pub is_last: AtomicBool,
    /// From 1, once it is among the `BlockedClients`.
    pub arrival: u64,
    state: Mutex<State>,
}

enum State {
    Waiting { _declaration: Option<Arc<Declaration>> },
    Served(Vec<u8>),
    Over,
}

/// The sole right to end a wait, which decides among its keys, its timeout and a disconnect.
pub struct Claim<'a> {
    state: MutexGuard<'a, State>,
    client_id: u64,
}

impl Claim<'_> {
    pub fn serve(mut self, reply: Vec<u8>, blocked: &BlockedClients) {
        *self.state = State::Served(reply);
        blocked.by_client.lock().unwrap().remove(&self.client_id);
    }
}

impl Waiter {
    pub fn new(
        mut wait: Wait,
        (command, words): (&'static (dyn Any + Send + Sync), &[&[u8]]),
        db: usize,
        call_mode: CallMode,
        shards: ShardSet,
        owner: ClientHandle,
        declaration: Option<Arc<Declaration>>,
    ) -> Self {
        let rewrites = std::mem::take(&mut wait.rewrites);
        let words = Words::new(words.iter().enumerate().map(|(position, &word)| {
            let found = rewrites.binary_search_by_key(&position, |(at, _)| *at);
            found.map_or(word, |index| &rewrites[index].1)
        }));
        let state = Mutex::new(State::Waiting { _declaration: declaration });
        Self {
            command,
            wait,
            words,
            db,
            call_mode,
            shards,
            owner,
            is_last: false.into(),
            arrival: 0,
            state,
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = &[u8]> {
        self.wait.keys.clone().map(|position| &self.words[position])
    }

    /// The words of a wait on streams, as if it had named only `key`.
    pub fn words_for_stream(&self, key: &[u8]) -> Vec<&[u8]> {
        let index = self.keys().position(|own| own == key).expect("it waits on the key");
        let Range { start, end } = self.wait.keys;
        (0..start).chain([start + index, end + index]).map(|at| &self.words[at]).collect()
    }

    /// `None` if the wait has already ended.
    pub fn claim(&self) -> Option<Claim<'_>> {
        let state = self.state.lock().unwrap();
        matches!(*state, State::Waiting { .. }).then_some(Claim { state, client_id: self.owner.id })
    }

    /// The reply, once, if the wait has ended.
    pub fn take_reply(&self) -> Option<Vec<u8>> {
        let state = &mut *self.state.lock().unwrap();
        let State::Served(reply) = state else { return None };
        let reply = std::mem::take(reply);
        *state = State::Over;
        Some(reply)
    }
}

/// A command's words, back to back.
pub struct Words {
    bytes: SmallVec<[u8; 64]>,
    ends: SmallVec<[usize; 6]>,
}

impl Words {
    fn new<'a>(words: impl Iterator<Item = &'a [u8]> + Clone) -> Self {
        let mut bytes = SmallVec::with_capacity(words.clone().map(<[u8]>::len).sum());
        let append = |word| {
            bytes.extend_from_slice(word);
            bytes.len()
        };
        Self { ends: words.map(append).collect(), bytes }
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.ends.len()).map(|position| &self[position])
    }
}

impl Index<usize> for Words {
    type Output = [u8];

    #[inline]
    fn index(&self, position: usize) -> &[u8] {
        let start = position.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.bytes[start..self.ends[position]]
    }
}
