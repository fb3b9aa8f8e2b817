//! A table's keys whose values have long reads under way.

use super::Table;
use crate::{Key, Record};
use minium_base::UnixMs;
use minium_base::memory::Account;
use minium_types::encoding::segmented::Place;
use minium_types::value::Value;
use std::collections::VecDeque;

/// A shard's `next_sweep`, while one of its tables has any. No setting for expiry puts that off.
pub(crate) const READS_ARE_DUE: UnixMs = UnixMs::MIN;

/// They take turns. The reads go with the value, so a key here may have lost them.
pub(crate) type LongReads = VecDeque<Box<[u8]>>;

impl Table {
    /// Call it when the value at `place` may have gained a read, or have brought one from another key.
    #[inline]
    pub(crate) fn note_long_reads(&mut self, place: Place, next_sweep: &mut UnixMs) {
        let record = self.records.at_mut(place);
        if record.value_mut().is_some_and(Value::is_being_read) {
            let _account = Account::Clients.enter();
            if !self.long_reads.iter().any(|name| **name == *record.key()) {
                self.long_reads.push_back(record.key().into());
            }
            *next_sweep = READS_ARE_DUE;
        }
    }

    /// Writes one slice of one read.
    pub(crate) fn advance_long_read(&mut self) {
        let Some(name) = self.long_reads.pop_front() else { return };
        let record = self.locate(Key::new(&name)).map(|place| self.records.at_mut(place));
        if record.and_then(Record::value_mut).is_some_and(Value::advance_read) {
            self.long_reads.push_back(name);
        } else if self.long_reads.is_empty() {
            self.long_reads.shrink_to_fit();
        }
    }
}
