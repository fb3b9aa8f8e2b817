//! Which clients have read, and so may have cached, each key of a shard. As in Redis, a name
//! stands for that key in every database.

use super::KeyspaceState;
use minium_base::memory::Account;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub type ClientIds = BTreeSet<u64>;

/// A tree, which grows without a pause. The hash comes first, so that names are seldom compared
/// and so that the order is a random one to evict in.
pub struct Readers {
    by_key: BTreeMap<(u64, Box<[u8]>), ClientIds>,
    pairs: usize,
    last_evicted: u64,
    keyspace: Arc<KeyspaceState>,
}

impl Readers {
    pub(crate) fn new(keyspace: &Arc<KeyspaceState>) -> Self {
        Self { by_key: BTreeMap::new(), pairs: 0, last_evicted: 0, keyspace: Arc::clone(keyspace) }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.by_key.is_empty()
    }

    pub(crate) fn add(&mut self, key: super::Key<'_>, client: u64) {
        let _account = Account::Clients.enter();
        let clients = self.by_key.entry((key.hash, key.bytes.into())).or_default();
        self.keyspace.counts.tracked.keys.fetch_add(clients.is_empty().into(), Relaxed);
        if clients.insert(client) {
            self.pairs += 1;
            self.keyspace.counts.tracked.pairs.fetch_add(1, Relaxed);
        }
    }

    pub(crate) fn take(&mut self, key: super::Key<'_>) -> ClientIds {
        if self.is_empty() {
            return ClientIds::new();
        }
        let clients = self.by_key.remove(&(key.hash, key.bytes.into()));
        clients.inspect(|clients| self.discount(1, clients.len())).unwrap_or_default()
    }

    /// Forgets some key, and returns it with its readers.
    pub(crate) fn evict(&mut self) -> Option<(Box<[u8]>, ClientIds)> {
        let next = self.by_key.range((self.last_evicted, Box::default())..).next();
        let key = next.or(self.by_key.first_key_value())?.0.clone();
        let clients = self.by_key.remove(&key)?;
        self.last_evicted = key.0;
        self.discount(1, clients.len());
        Some((key.1, clients))
    }

    pub(crate) fn clear(&mut self) {
        self.discount(self.by_key.len(), self.pairs);
        self.keyspace.reclaimer.free_part(self.by_key.len(), std::mem::take(&mut self.by_key));
    }

    fn discount(&mut self, keys: usize, pairs: usize) {
        self.pairs -= pairs;
        self.keyspace.counts.tracked.keys.fetch_sub(keys, Relaxed);
        self.keyspace.counts.tracked.pairs.fetch_sub(pairs, Relaxed);
    }
}
