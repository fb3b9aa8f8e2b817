//! Turns the keys of some slots, and the writes to them, into one stream of commands for another node.
//!
//! There is no snapshot of one instant. A walk sends each key as it finds it, and from then on the
//! key's writes are forwarded. A write to a key that is yet to be sent is dropped. So at every point
//! of the stream, the target has just the keys that were sent, as they are here.
//!
//! A write that mixes the two kinds cannot be repeated there. The keys that it changed are removed from
//! the target, and the next slice sends them all, with the write's other keys.
//!
//! A large value is frozen, as a snapshot would freeze it, and counts as sent from then on. Later writes
//! wait behind it in the stream.

mod output;

pub use output::Next;

use crate::aof_rewrite::AofRewrite;
use crate::exports::Export;
use crate::snapshot_queue::SnapshotQueue;
use crate::value_save::{ValueSave, is_large};
use crate::{AllShards, Key, OwnedKey, Record, SlotWalk};
use minium_base::config::Config;
use minium_base::memory::Account;
use minium_base::slots::{SlotSet, slot_of};
use minium_types::value::Value;
use output::Output;
use smallvec::SmallVec;
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

/// A slice ends after about this much output, or else after so many steps.
const SLICE_BYTES: usize = 64 << 10;
const STEPS_PER_SLICE: usize = 8;
const KEYS_PER_STEP: usize = 64;
const LARGE_STEPS_PER_SLICE: usize = 2;

/// What the command table knows of a recorded write.
pub struct Write {
    /// The position of each key, and whether it may have changed.
    pub keys: SmallVec<[(usize, bool); 4]>,
    pub reach: Reach,
    /// It belongs to a type that Redis has only as a module.
    pub is_module: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    OwnKeys,
    /// Its keys' names, in any database.
    AnyDatabase,
    /// It may have read keys that it does not name.
    AnyKey,
}

pub struct SlotExport {
    slots: SlotSet,
    describe: fn(&[&[u8]]) -> Option<Write>,
    /// The target passes over a command that fails, and may have neither modules nor databases.
    is_for_redis: bool,
    config: Arc<Config>,
    state: Mutex<State>,
}

struct State {
    walk: SlotWalk,
    /// Passed by the walk, and not yet sent.
    owed: BTreeSet<OwnedKey>,
    /// To be sent by the next slice, whatever that takes.
    urgent: BTreeSet<OwnedKey>,
    /// Sent before the walk came to them.
    early: BTreeSet<OwnedKey>,
    out: Output,
    failure: Option<&'static str>,
}

/// How the sending of the keys stands.
#[derive(Clone, Copy, PartialEq)]
pub enum Progress {
    More,
    /// A snapshot has frozen the next value, and has yet to finish with it.
    HeldUp,
    Done,
}

fn needs_module(record: &Record) -> bool {
    matches!(record.value(), Some(Value::Module(module)) if !module.0.is_part_of_redis())
}

impl SlotExport {
    pub fn new(
        slots: SlotSet,
        describe: fn(&[&[u8]]) -> Option<Write>,
        is_for_redis: bool,
        config: Arc<Config>,
    ) -> Self {
        let state = Mutex::new(State::new(&slots));
        Self { slots, describe, is_for_redis, config, state }
    }

    /// Sends one slice of the keys. All that came before must have been taken.
    pub fn advance(&self, db: &mut AllShards<'_>) -> Progress {
        let (_account, state) = (Account::Journal.enter(), &mut *self.state.lock().unwrap());
        for key in std::mem::take(&mut state.urgent) {
            self.send(state, db, &key);
            if !self.is_passed(state, &key) {
                state.early.insert(key);
            }
        }
        let full_at = state.out.queued() + SLICE_BYTES;
        for _ in 0..STEPS_PER_SLICE {
            if state.out.queued() >= full_at {
                break;
            } else if state.owed.first().is_some_and(|key| is_being_saved(db, key)) {
                return Progress::HeldUp;
            } else if state.owed.is_empty() {
                self.walk(state, db, full_at);
            }
            for _ in 0..KEYS_PER_STEP {
                let is_due = |key| state.out.queued() < full_at && !is_being_saved(db, key);
                if state.owed.first().is_some_and(is_due)
                    && let Some(key) = state.owed.pop_first()
                {
                    self.send(state, db, &key);
                }
            }
        }
        if state.is_done() { Progress::Done } else { Progress::More }
    }

    fn walk(&self, state: &mut State, db: &AllShards<'_>, full_at: usize) {
        let mut found = Vec::with_capacity(2 * KEYS_PER_STEP);
        state.walk.advance(db, KEYS_PER_STEP, |_, index, record| found.push((index, record)));
        for (index, record) in found {
            let key = || OwnedKey { db: index, name: record.key().into() };
            if !state.early.is_empty() && state.early.remove(&key()) || record.has_expired(db.now())
            {
                continue;
            } else if record.footprint() <= SLICE_BYTES && state.out.queued() < full_at {
                self.send_whole(state, index, record);
            } else {
                state.owed.insert(key());
            }
        }
    }

    fn send_whole(&self, state: &mut State, db: usize, record: &Record) {
        self.check_target(state, db, needs_module(record));
        state.out.write(db, |out| AofRewrite::write_whole(out, record, &self.config));
    }

    fn send(&self, state: &mut State, db: &mut AllShards<'_>, key: &OwnedKey) {
        let (now, table) = (db.now(), db.table_for(key));
        let Some(place) = table.locate(Key::new(&key.name)) else { return };
        let record = table.records.at_mut(place);
        if record.has_expired(now) {
            return;
        } else if !record.value().is_some_and(|value| is_large(value, SLICE_BYTES)) {
            return self.send_whole(state, key.db, record);
        }
        self.check_target(state, key.db, needs_module(record));
        table.saving.finish_for(record, &table.keyspace.reclaimer);
        let queue = Arc::new(SnapshotQueue::of_commands_without_limit());
        let save = ValueSave::begin(record, key.db, Vec::new(), (&queue, &self.config));
        table.saving.add(&key.name, save);
        state.out.push_large(key.db, queue, record.footprint());
    }

    /// Writes a slice of the large value that is next in the stream.
    pub fn write_large(&self, db: &mut AllShards<'_>) {
        let state = self.state.lock().unwrap();
        if let Some(queue) = state.out.large_values().next() {
            (0..LARGE_STEPS_PER_SLICE).for_each(|_| advance_save(db, queue));
        }
    }

    /// Thaws the values that are still frozen.
    pub fn abandon(&self, db: &mut AllShards<'_>) {
        for queue in self.state.lock().unwrap().out.large_values() {
            queue.cancel();
            advance_save(db, queue);
        }
    }

    fn check_target(&self, state: &mut State, db: usize, is_module: bool) {
        if self.is_for_redis && db != 0 {
            state.failure = Some("Redis has no database but 0 in a cluster");
        } else if self.is_for_redis && is_module {
            state.failure =
                Some("Redis might drop a key of a module type unseen: move its slot with MIGRATE");
        }
    }

    /// Says whether the write is to be forwarded. If not, it sees to it that the keys make up for that.
    fn sort_out(&self, state: &mut State, db: usize, words: &[&[u8]], write: &Write) -> bool {
        let databases = match write.reach {
            Reach::AnyDatabase => 0..self.config.databases,
            _ => db..db + 1,
        };
        let keys = write.keys.iter().flat_map(|&(at, is_changed)| {
            databases.clone().map(move |db| (OwnedKey { db, name: words[at].into() }, is_changed))
        });
        let keys = keys.map(|(key, is_changed)| (self.is_sent(state, &key), key, is_changed));
        let keys = SmallVec::<[_; 4]>::from_iter(keys);
        if write.reach != Reach::AnyKey && keys.iter().all(|(is_sent, ..)| *is_sent) {
            return true;
        } else if !keys.iter().any(|(is_sent, _, is_changed)| *is_sent && *is_changed) {
            return false;
        }
        for (is_sent, key, is_changed) in keys {
            if is_sent && !is_changed {
                continue;
            } else if is_sent {
                state.out.remove(&key);
            }
            state.owed.remove(&key);
            state.urgent.insert(key);
        }
        false
    }

    fn is_sent(&self, state: &State, key: &OwnedKey) -> bool {
        let is_due = state.owed.contains(key) || state.urgent.contains(key);
        !is_due && (self.is_passed(state, key) || state.early.contains(key))
    }

    fn is_passed(&self, state: &State, key: &OwnedKey) -> bool {
        let slot = slot_of(&key.name);
        state.walk.has_passed((slot, key.db), Key::new(&key.name), self.config.shards)
    }

    /// The next piece of the stream, or why it cannot go on.
    pub fn take(&self) -> Result<Next, &'static str> {
        let state = &mut *self.state.lock().unwrap();
        state.failure.map_or_else(|| state.out.take().ok_or("the data was flushed"), Err)
    }

    /// How many bytes wait to be taken.
    pub fn queued(&self) -> usize {
        self.state.lock().unwrap().out.queued()
    }

    /// Frees what it holds. Idle buffers may refer to it for long after.
    pub fn clear(&self) {
        let state =
            std::mem::replace(&mut *self.state.lock().unwrap(), State::new(&SlotSet::default()));
        drop(state);
    }
}

impl Export for SlotExport {
    fn see(&self, db: usize, words: &[&[u8]]) {
        let Some(write) = (self.describe)(words) else { return };
        if !write.keys.first().is_some_and(|&(at, _)| self.slots.contains(slot_of(words[at]))) {
            return;
        }
        let state = &mut *self.state.lock().unwrap();
        if state.failure.is_none() && (state.is_done() || self.sort_out(state, db, words, &write)) {
            self.check_target(state, db, write.is_module);
            if write.reach == Reach::AnyDatabase {
                self.check_target(state, self.config.databases - 1, false);
            }
            state.out.forward(db, words);
        }
        let limit = &self.config.client_output_buffer_limit.replica;
        if state.out.backlog() > limit.most_bytes() {
            state.failure = Some("the target is behind by more than client-output-buffer-limit");
        }
    }
}

impl State {
    fn new(slots: &SlotSet) -> Self {
        let (owed, urgent, early, out, failure) = Default::default();
        Self { walk: SlotWalk::new(slots), owed, urgent, early, out, failure }
    }

    fn is_done(&self) -> bool {
        self.walk.is_done() && self.owed.is_empty() && self.urgent.is_empty()
    }
}

fn is_being_saved(db: &mut AllShards<'_>, key: &OwnedKey) -> bool {
    let table = db.table_for(key);
    table.saving.is_on() && table.find(Key::new(&key.name)).is_some_and(|it| table.saving.has(it))
}

/// RENAME or MOVE may have taken the value to any table.
fn advance_save(db: &mut AllShards<'_>, queue: &Arc<SnapshotQueue>) {
    db.all_tables_mut().any(|table| table.advance_saving(|save| save.is_for(queue)));
}
