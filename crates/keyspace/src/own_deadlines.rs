//! The deadlines that clients set on a writable replica.
//!
//! A replica does not sweep, since its primary deletes what expires. The primary knows nothing of
//! these, so they are listed here, and the replica removes their keys and fields itself.

use super::{Effects, Event, Key, Record, Shard};
use hashbrown::HashMap;
use minium_base::UnixMs;
use minium_types::value::Value;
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
    fn due(self) -> Option<UnixMs> {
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

    fn take(&mut self, key: &[u8]) -> Option<Owned> {
        let (key, owned) = self.by_key.remove_entry(key)?;
        self.by_time.remove(&(owned.due()?, key));
        Some(owned)
    }
}

impl Shard {
    /// Brings the list up to date with a change to a key of a replica.
    pub(crate) fn note_own_deadlines(
        &mut self,
        db: usize,
        key: Key<'_>,
        event: Event,
        effects: &Effects,
    ) {
        let table = &mut self.tables[db];
        let old = table.own_deadlines.as_mut().and_then(|list| list.take(key.bytes));
        let (old, record) = (old.unwrap_or_default(), table.find(key));
        let is_clients = effects.time_set_back == 0;
        let is = |other: Event| is_clients && (event.1 == other.1 || event.brings_whole_key());
        let owned = Owned {
            key: record
                .and_then(Record::deadline)
                .filter(|&deadline| is(Event::EXPIRE) || old.key == Some(deadline)),
            field: record
                .and_then(Record::value)
                .and_then(Value::next_field_deadline)
                .filter(|_| is(Event::FIELDS_EXPIRE) || old.field.is_some()),
        };
        if let Some(due) = owned.due() {
            let (list, key) = (table.own_deadlines.get_or_insert_default(), Arc::from(key.bytes));
            list.by_key.insert(Arc::clone(&key), owned);
            list.by_time.insert((due, key));
            self.next_own_sweep = self.next_own_sweep.min(list.next_sweep());
        } else {
            table.own_deadlines.take_if(|list| list.by_key.is_empty());
        }
    }
}
