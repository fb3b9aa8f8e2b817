//! What a run of commands did besides reply, kept as data for whoever must act on it.

use super::journal::Journal;
use super::readers::ClientIds;
use super::undeclared::Undeclared;
use super::waiters::Waiter;
use super::{Event, Interest, Key, OwnedKey};
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::sync::Arc;

/// Something that clients are to be sent a push about.
pub enum Notice {
    Event(OwnedKey, Event),
    /// The fields of a hash that the event before it concerns.
    Fields(OwnedKey, Event, Vec<Box<[u8]>>),
    /// Cached copies of a key are out of date.
    Stale {
        name: Box<[u8]>,
        readers: ClientIds,
        is_clients_doing: bool,
    },
    /// The server will no longer tell a key's readers when it changes.
    Forgotten {
        name: Box<[u8]>,
        readers: ClientIds,
    },
    /// Every cached key is out of date.
    Flush,
}

/// Counts for INFO.
#[derive(Default)]
pub struct Tally {
    pub hits: Cell<u64>,
    pub misses: Cell<u64>,
    pub changes: u64,
    pub expired_keys: u64,
    pub expired_fields: u64,
}

#[derive(Default)]
pub struct Effects {
    pub tally: Tally,
    pub interest: Interest,
    pub journal: Journal,
    /// The command is one of a transaction's or a script's.
    pub is_nested: bool,
    /// How far `Db::now` is behind the clock, during a replay.
    pub(crate) time_set_back: i64,
    /// The hash of a key that is known to be on a held shard, or 0, and that shard's position.
    pub(crate) placed: Cell<(u64, usize)>,
    /// Whether anybody might need to hear of a change, so that one test in each write covers all.
    pub is_observed: bool,
    /// Likewise for a lookup or a string's replacement, which most modules' subscriptions leave out.
    pub(crate) is_set_observed: bool,
    /// Whether any list below has anything, so that one test after each command covers all.
    pub unsettled: Cell<bool>,
    /// The running command has reached for a key whose shard is not held.
    pub(crate) undeclared: OnceCell<Box<Undeclared>>,
    pub notices: Vec<Notice>,
    /// Keys that the command found missing, while that is announced.
    pub(crate) missed: RefCell<Vec<OwnedKey>>,
    /// Keys that the command may be about to create, while that is announced.
    pub absent: Vec<OwnedKey>,
    /// The type of what the last lookup for writing found, while anybody is observing.
    pub(crate) found_type: Option<&'static str>,
    /// Keys that a read found expired. They are removed once its command is over.
    pub(crate) found_expired: RefCell<Vec<OwnedKey>>,
    /// Changed keys that clients are blocked on.
    pub ready: VecDeque<OwnedKey>,
    /// Served waiters that are still queued on shards which were not held.
    pub still_queued: Vec<Arc<Waiter>>,
    /// Waiters that now have their reply.
    pub served: Vec<Arc<Waiter>>,
}

impl Effects {
    /// Follows the notice of `event` with the fields that it concerns, if anybody wants them.
    #[cold]
    pub(crate) fn note_fields<T: AsRef<[u8]>>(
        &mut self,
        (db, key): (usize, Key<'_>),
        event: Event,
        names: impl IntoIterator<Item = T>,
    ) {
        if self.interest.wants_fields(event) {
            let names = names.into_iter().map(|name| name.as_ref().into()).collect();
            self.notices.push(Notice::Fields(
                OwnedKey { db, name: key.bytes.into() },
                event,
                names,
            ));
            self.unsettled.set(true);
        }
    }
}
