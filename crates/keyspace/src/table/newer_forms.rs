//! Counts the keys whose stored form needs more than the oldest version of the RDB format. A
//! snapshot that goes straight to a replica must name its version before it has met any key.

use super::Table;
use crate::{Key, Record};
use minium_types::rdb;
use minium_types::value::Kind;

/// Invariant: it counts just those of its table's records that are flagged as counted.
#[derive(Default)]
pub(crate) struct NewerForms {
    /// Hashes that have a field with a deadline.
    hashes: usize,
    others: usize,
}

impl NewerForms {
    /// Call it after a change to a record's value.
    #[inline]
    pub(crate) fn recount(&mut self, record: &Record) {
        if let Some(value) = record.value() {
            self.set(record, rdb::version_for(rdb::tag_of(Some(value))) > rdb::VERSION);
        }
    }

    /// Call it before a record loses its value.
    #[inline]
    pub(crate) fn forget(&mut self, record: &Record) {
        self.set(record, false);
    }

    #[inline]
    fn set(&mut self, record: &Record, is_newer: bool) {
        if record.is_counted() != is_newer {
            self.toggle(record);
        }
    }

    #[cold]
    fn toggle(&mut self, record: &Record) {
        let count = if record.kind() == Kind::Hash { &mut self.hashes } else { &mut self.others };
        *count = if record.is_counted() { *count - 1 } else { *count + 1 };
        record.toggle_counted();
    }
}

impl Table {
    /// How many hashes have a field with a deadline.
    pub fn hashes_with_deadlines(&self) -> usize {
        self.newer_forms.hashes
    }

    /// One of Redis's versions of the RDB format that holds all its keys.
    pub fn rdb_version(&self) -> u16 {
        match self.newer_forms {
            NewerForms { others: 1.., .. } => rdb::NEWEST_VERSION,
            NewerForms { hashes: 1.., .. } => rdb::VERSION_WITH_FIELD_DEADLINES,
            _ => rdb::VERSION,
        }
    }

    #[inline(never)]
    pub(crate) fn recount_form(&mut self, key: Key<'_>) {
        if let Some(place) = self.locate(key) {
            self.newer_forms.recount(self.records.at(place));
        }
    }
}
