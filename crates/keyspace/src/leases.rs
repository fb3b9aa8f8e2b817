//! One shard's leases. Each lets one client fill a key, while others wait or make do with its old value.

use crate::{Key, OwnedKey};
use hashbrown::HashTable;
use minium_base::UnixMs;
use std::collections::BTreeMap;

/// What one shard's leases may take.
const MAX_BYTES: usize = 64 << 20;
/// Besides its key's name.
const BYTES_EACH: usize = 128;
const MAX_PURGED_AT_ONCE: usize = 1000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lease {
    /// The first moment at which it no longer holds.
    pub deadline: UnixMs,
    /// Random, so that one from before a restart or a failover is refused too.
    pub token: u64,
}

struct Entry {
    hash: u64,
    key: OwnedKey,
    lease: Lease,
}

impl Entry {
    fn is_for(&self, db: usize, key: Key<'_>) -> bool {
        self.key.db == db && *self.key.name == *key.bytes
    }
}

/// Those that have timed out stay until they are purged.
#[derive(Default)]
pub(crate) struct Leases {
    entries: HashTable<Entry>,
    /// Each one's hash.
    by_deadline: BTreeMap<Lease, u64>,
    bytes: usize,
}

impl Leases {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn get(&self, db: usize, key: Key<'_>, now: UnixMs) -> Option<Lease> {
        let entry = self.entries.find(key.hash, |entry| entry.is_for(db, key))?;
        Some(entry.lease).filter(|lease| now < lease.deadline)
    }

    /// Replaces any that the key has. `None` if there are too many.
    pub fn grant(&mut self, db: usize, key: Key<'_>, deadline: UnixMs) -> Option<Lease> {
        self.end(db, key);
        self.bytes =
            Some(self.bytes + key.bytes.len() + BYTES_EACH).filter(|&it| it <= MAX_BYTES)?;
        let lease = Lease { deadline, token: fastrand::u64(..) };
        let entry = Entry { hash: key.hash, key: OwnedKey { db, name: key.bytes.into() }, lease };
        self.entries.insert_unique(key.hash, entry, |entry| entry.hash);
        self.by_deadline.insert(lease, key.hash);
        Some(lease)
    }

    pub fn end(&mut self, db: usize, key: Key<'_>) {
        self.remove(key.hash, |entry| entry.is_for(db, key));
    }

    pub fn end_all(&mut self, db: usize) {
        for entry in self.entries.extract_if(|entry| entry.key.db == db) {
            self.by_deadline.remove(&entry.lease);
            self.bytes -= entry.key.name.len() + BYTES_EACH;
        }
    }

    fn remove(&mut self, hash: u64, is_match: impl FnMut(&Entry) -> bool) {
        if let Ok(found) = self.entries.find_entry(hash, is_match) {
            let (entry, _) = found.remove();
            self.by_deadline.remove(&entry.lease);
            self.bytes -= entry.key.name.len() + BYTES_EACH;
        }
    }

    /// Forgets some that have timed out.
    pub fn purge(&mut self, now: UnixMs) {
        for _ in 0..MAX_PURGED_AT_ONCE {
            let first = self.by_deadline.first_entry().filter(|it| it.key().deadline <= now);
            let Some((lease, hash)) = first.map(|first| first.remove_entry()) else { break };
            self.remove(hash, |entry| entry.lease == lease);
        }
        if self.is_empty() {
            *self = Self::default();
        }
    }

    pub fn next_deadline(&self) -> UnixMs {
        self.by_deadline.first_key_value().map_or(UnixMs::MAX, |(lease, _)| lease.deadline)
    }
}
