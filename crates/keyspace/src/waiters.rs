//! Blocked clients, queued first come first served on each of their keys.

use super::wait_graph::Declaration;
use super::{OwnedKey, ShardSet};
use hashbrown::{HashMap, HashSet};
use minium_base::UnixMs;
use minium_types::value::Kind;
use std::any::Any;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

/// Every blocked client's waiter.
#[derive(Default)]
#[repr(align(128))]
pub struct BlockedClients {
    arrivals: AtomicU64,
    by_client: Mutex<BTreeMap<u64, Arc<Waiter>>>,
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

    pub fn all(&self) -> Vec<Arc<Waiter>> {
        self.by_client.lock().unwrap().values().cloned().collect()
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
    /// Words to replace before it is run again, such as XREAD's `$`.
    pub rewrites: Vec<(usize, Vec<u8>)>,
}

impl Wait {
    /// For a command that something other than a key ends.
    pub fn without_keys(deadline: Option<UnixMs>) -> Self {
        Self { keys: 0..0, kind: Kind::String, minds_loss: false, deadline, rewrites: Vec::new() }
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
    pub words: Vec<Vec<u8>>,
    pub db: usize,
    pub call_mode: CallMode,
    /// Every shard that the command needs, its destination's too.
    pub shards: ShardSet,
    pub owner: ClientHandle,
    /// The connection is to be closed after the reply.
    pub is_last: AtomicBool,
    /// From 1, once it is among the `BlockedClients`.
    arrival: u64,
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
        let mut words: Vec<Vec<u8>> = words.iter().map(|word| word.to_vec()).collect();
        for (position, word) in wait.rewrites.drain(..) {
            words[position] = word;
        }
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
        self.words[self.wait.keys.clone()].iter().map(Vec::as_slice)
    }

    /// The words of a wait on streams, as if it had named only `key`.
    pub fn words_for_stream(&self, key: &[u8]) -> Vec<&[u8]> {
        let index = self.keys().position(|own| own == key).expect("it waits on the key");
        let Range { start, end } = self.wait.keys;
        (0..start).chain([start + index, end + index]).map(|at| &self.words[at][..]).collect()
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

    /// Its place in the queue of each of its keys.
    pub fn turn(&self) -> Turn {
        (self.wait.kind, self.arrival)
    }
}

pub type Turn = (Kind, u64);
type Queue = BTreeMap<Turn, Arc<Waiter>>;

/// One shard's waiters.
#[derive(Default)]
pub struct Waiters {
    by_db: HashMap<usize, HashMap<Vec<u8>, Queue>>,
    /// When a key's waiters are to run again, although nothing has changed it.
    alarms: HashMap<(usize, Box<[u8]>), UnixMs>,
    next_alarm: Option<UnixMs>,
}

impl Waiters {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.by_db.is_empty()
    }

    pub fn add(&mut self, key: &[u8], waiter: &Arc<Waiter>) {
        let queue = self.by_db.entry(waiter.db).or_default().entry_ref(key).or_default();
        queue.insert(waiter.turn(), Arc::clone(waiter));
    }

    pub fn remove(&mut self, key: &[u8], waiter: &Waiter) {
        let Some(queues) = self.by_db.get_mut(&waiter.db) else { return };
        let Some(queue) = queues.get_mut(key) else { return };
        queue.remove(&waiter.turn());
        if queue.is_empty() {
            queues.remove(key);
        }
        if queues.is_empty() {
            self.by_db.remove(&waiter.db);
        }
    }

    /// Takes the waiter off whichever of its keys are on this shard.
    pub fn forget(&mut self, waiter: &Waiter) {
        waiter.keys().for_each(|key| self.remove(key, waiter));
    }

    /// The key's waiters will run again at `time`, or at an earlier alarm that is already set.
    pub fn set_alarm(&mut self, db: usize, key: &[u8], time: UnixMs) {
        let alarm = self.alarms.entry((db, key.into())).or_insert(time);
        *alarm = time.min(*alarm);
        self.next_alarm = Some(time.min(self.next_alarm()));
    }

    pub(crate) fn next_alarm(&self) -> UnixMs {
        self.next_alarm.unwrap_or(UnixMs::MAX)
    }

    /// Takes off the alarms that are due, and returns their keys.
    pub(crate) fn ring(&mut self, now: UnixMs) -> Vec<OwnedKey> {
        let due = self.alarms.extract_if(|_, time| *time <= now);
        let keys = due.map(|((db, name), _)| OwnedKey { db, name }).collect();
        self.next_alarm = self.alarms.values().copied().min();
        keys
    }

    pub fn is_awaited(&self, db: usize, key: &[u8]) -> bool {
        self.by_db.get(&db).is_some_and(|queues| queues.contains_key(key))
    }

    pub fn awaited_keys(&self, db: usize) -> impl Iterator<Item = OwnedKey> {
        let names = self.by_db.get(&db).into_iter().flat_map(HashMap::keys);
        names.map(move |name| OwnedKey { db, name: name[..].into() })
    }

    /// The first waiter for `kind` on `key` that arrived after `arrival`.
    pub fn next(&self, key: &OwnedKey, (kind, arrival): Turn) -> Option<Arc<Waiter>> {
        let queue = self.by_db.get(&key.db)?.get(&*key.name)?;
        queue
            .range((kind, arrival + 1)..=(kind, u64::MAX))
            .next()
            .map(|(_, waiter)| Arc::clone(waiter))
    }
}
