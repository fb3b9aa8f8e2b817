//! What a run of commands did besides reply, kept as data for whoever must act on it.

use super::ShardSet;
use super::waiters::Waiter;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::sync::Arc;

/// The classes of `notify-keyspace-events`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Generic,
    String,
    List,
    Set,
    Hash,
    SortedSet,
    Stream,
    Module,
    Expired,
    /// A change that Redis does not announce, such as XACK.
    Unannounced,
}

/// A change to a key, under the name that Redis's keyspace notifications give it.
#[derive(Clone, Copy)]
pub struct Event(pub Class, pub &'static str);

impl Event {
    pub const DEL: Event = Event(Class::Generic, "del");
    pub const EXPIRE: Event = Event(Class::Generic, "expire");
    pub const PERSIST: Event = Event(Class::Generic, "persist");
    pub const UNANNOUNCED: Event = Event(Class::Unannounced, "");
}

/// A key's name and database, kept past the command that named it.
#[derive(Clone, PartialEq, Eq)]
pub struct OwnedKey {
    pub db: usize,
    pub name: Box<[u8]>,
}

/// Counts for INFO.
#[derive(Default)]
pub struct Tally {
    pub hits: Cell<u64>,
    pub misses: Cell<u64>,
    pub changes: u64,
    pub errors: u64,
    pub expired_keys: u64,
    pub expired_fields: u64,
}

#[derive(Default)]
pub struct Effects {
    pub tally: Tally,
    /// Whether `lapsed` or `ready` has anything, so that one test after each command covers both.
    pub unsettled: Cell<bool>,
    /// Keys that a read found expired. They are removed once its command is over.
    pub(super) lapsed: RefCell<Vec<OwnedKey>>,
    /// Changed keys that clients are blocked on.
    pub ready: VecDeque<OwnedKey>,
    /// Ready keys whose next waiter needs shards that were not held.
    pub deferred: Vec<OwnedKey>,
    /// The shards that `deferred` needs.
    pub wanted: ShardSet,
    /// Waiters that now have their reply.
    pub served: Vec<Arc<Waiter>>,
}
