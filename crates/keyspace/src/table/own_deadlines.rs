//! The deadlines that clients set on a writable replica.
//!
//! A replica does not sweep, since its primary deletes what expires. The primary knows nothing of
//! these, so they are listed here, and the replica removes their keys and fields itself.

use hashbrown::HashMap;
use minium_base::UnixMs;
use std::collections::BTreeSet;
use std::sync::Arc;

/// The deadlines of one key that are a client's.
#[derive(Clone, Copy, Default)]
pub(crate) struct Owned {
    pub key: Option<UnixMs>,
    /// The next of a hash's fields. Once a client has set one, all count as the replica's.
    pub field: Option<UnixMs>,
}

impl Owned {
    pub fn due(self) -> Option<UnixMs> {
        self.key.into_iter().chain(self.field).min()
    }
}

/// Those of one table.
#[derive(Default)]
pub(crate) struct OwnDeadlines {
    by_key: HashMap<Arc<[u8]>, Owned>,
    by_time: BTreeSet<(UnixMs, Arc<[u8]>)>,
}

impl OwnDeadlines {
    /// A deadline has passed only when its whole millisecond has.
    pub fn next_sweep(&self) -> UnixMs {
        self.by_time.first().map_or(UnixMs::MAX, |(due, _)| due.saturating_add(1))
    }

    pub fn first_due(&self, now: UnixMs) -> Option<(Arc<[u8]>, Owned)> {
        let (_, key) = self.by_time.first().filter(|(due, _)| *due < now)?;
        Some((Arc::clone(key), self.by_key[key]))
    }

    pub fn is_empty(&self) -> bool {
        self.by_key.is_empty()
    }

    pub fn insert(&mut self, key: &[u8], owned: Owned, due: UnixMs) {
        let key = Arc::from(key);
        self.by_key.insert(Arc::clone(&key), owned);
        self.by_time.insert((due, key));
    }

    pub fn take(&mut self, key: &[u8]) -> Option<Owned> {
        let (key, owned) = self.by_key.remove_entry(key)?;
        self.by_time.remove(&(owned.due()?, key));
        Some(owned)
    }
}
