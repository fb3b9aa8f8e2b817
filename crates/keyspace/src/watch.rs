//! WATCH: which connections want to know that a key has changed.

use super::leases::Leases;
use super::{Key, KeyspaceState, OwnedKey, ShardSet};
use hashbrown::HashMap;
use minium_base::memory::Account;
use smallvec::SmallVec;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

/// One connection's keys, from its first WATCH to the EXEC, DISCARD or UNWATCH that ends it.
#[derive(Default)]
pub struct Watch {
    /// EXEC reads this holding the keys' shards, so every earlier change has set it by then.
    is_broken: AtomicBool,
    keys: Mutex<Keys>,
}

#[derive(Default)]
pub struct Keys {
    pub names: hashbrown::HashSet<OwnedKey>,
    pub shards: ShardSet,
    /// About what the names take, here and on their shards.
    pub bytes: usize,
}

impl Watch {
    pub fn keys(&self) -> MutexGuard<'_, Keys> {
        self.keys.lock().unwrap()
    }

    /// Records a key as WATCH is parsed. Its shard learns of it when that command runs.
    pub fn intend(&self, db: usize, name: &[u8], shards: usize) {
        let mut keys = self.keys();
        keys.shards.insert(Key::new(name).shard(shards));
        if keys.names.insert(OwnedKey { db, name: name.into() }) {
            keys.bytes += 2 * (name.len() + size_of::<OwnedKey>()) + size_of::<Watchers>();
        }
    }

    pub fn is_broken(&self) -> bool {
        self.is_broken.load(Relaxed)
    }

    /// A broken watch is not put on any further key.
    pub fn set_broken(&self) {
        self.is_broken.store(true, Relaxed);
    }
}

type Watchers = SmallVec<[Arc<Watch>; 1]>;

/// One shard's watched keys, and its leases, which a change likewise ends.
pub struct Watches {
    keyspace: Arc<KeyspaceState>,
    by_db: HashMap<usize, HashMap<Box<[u8]>, Watchers>>,
    leases: Leases,
    /// Of both, so that each run of commands has one thing to test.
    is_empty: bool,
}

impl Watches {
    pub(crate) fn new(keyspace: &Arc<KeyspaceState>) -> Self {
        let (by_db, leases) = Default::default();
        Self { keyspace: Arc::clone(keyspace), by_db, leases, is_empty: true }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.is_empty
    }

    #[inline]
    pub(crate) fn leases(&self) -> &Leases {
        &self.leases
    }

    pub(crate) fn edit_leases<T>(&mut self, edit: impl FnOnce(&mut Leases) -> T) -> T {
        let _account = Account::Clients.enter();
        let outcome = edit(&mut self.leases);
        self.is_empty = self.by_db.is_empty() && self.leases.is_empty();
        outcome
    }

    pub(crate) fn add(&mut self, db: usize, key: &[u8], watch: &Arc<Watch>) {
        let _account = Account::Clients.enter();
        self.is_empty = false;
        let watchers = self.by_db.entry(db).or_default().entry(key.into()).or_default();
        self.keyspace.counts.watched_keys.fetch_add(watchers.is_empty().into(), Relaxed);
        if !watchers.iter().any(|other| Arc::ptr_eq(other, watch)) {
            watchers.push(Arc::clone(watch));
        }
    }

    pub(crate) fn forget(&mut self, key: &OwnedKey, watch: &Arc<Watch>) {
        self.edit(key.db, &key.name, |all| all.retain(|other| !Arc::ptr_eq(other, watch)));
    }

    pub(crate) fn break_key(&mut self, db: usize, key: &[u8]) {
        self.edit(db, key, |all| all.drain(..).for_each(|watch| watch.set_broken()));
    }

    /// For a change to the whole database, which ends all its leases too.
    pub(crate) fn break_where(&mut self, db: usize, test: impl Fn(Key<'_>) -> bool) {
        self.edit_leases(|leases| leases.end_all(db));
        let names = self.by_db.get(&db).into_iter().flat_map(HashMap::keys);
        let names: Vec<_> = names.filter(|name| test(Key::new(name))).cloned().collect();
        names.iter().for_each(|name| self.break_key(db, name));
    }

    fn edit(&mut self, db: usize, key: &[u8], change: impl FnOnce(&mut Watchers)) {
        let Some(keys) = self.by_db.get_mut(&db) else { return };
        let Some(watchers) = keys.get_mut(key) else { return };
        change(watchers);
        if watchers.is_empty() {
            keys.remove(key);
            self.keyspace.counts.watched_keys.fetch_sub(1, Relaxed);
        }
        if keys.is_empty() {
            self.by_db.remove(&db);
            self.is_empty = self.by_db.is_empty() && self.leases.is_empty();
        }
    }
}
