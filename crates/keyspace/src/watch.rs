//! WATCH: which connections want to know that a key has changed.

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

/// One shard's watched keys.
pub struct Watches {
    keyspace: Arc<KeyspaceState>,
    by_db: HashMap<usize, HashMap<Box<[u8]>, Watchers>>,
}

impl Watches {
    pub(crate) fn new(keyspace: &Arc<KeyspaceState>) -> Self {
        Self { keyspace: Arc::clone(keyspace), by_db: HashMap::new() }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.by_db.is_empty()
    }

    pub(crate) fn add(&mut self, db: usize, key: &[u8], watch: &Arc<Watch>) {
        let _account = Account::Clients.enter();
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

    pub(crate) fn break_where(&mut self, db: usize, test: impl Fn(Key<'_>) -> bool) {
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
        }
    }
}
