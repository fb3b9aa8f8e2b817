//! Keeps a writable replica's lists of its clients' deadlines.

use super::Shard;
use crate::table::own_deadlines::Owned;
use crate::{Effects, Event, Key, Record};
use minium_types::value::Value;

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
            let list = table.own_deadlines.get_or_insert_default();
            list.insert(key.bytes, owned, due);
            self.next_own_sweep = self.next_own_sweep.min(list.next_sweep());
        } else {
            table.own_deadlines.take_if(|list| list.is_empty());
        }
    }
}
