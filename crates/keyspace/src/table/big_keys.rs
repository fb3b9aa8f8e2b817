//! A table's biggest keys, noted as they are written, at no cost to a short string.
//!
//! A value that is stored whole is weighed then. One that is edited in place is weighed about once in
//! every `STRIDE` bytes that such edits allocate, as a heap profiler samples, so it cannot grow far unseen.
//! Nothing is done when a key goes: its entry is dropped when it is next looked at.

use super::{Table, rehash};
use crate::record::LONGEST_PACKED;
use crate::{Key, Record};
use minium_base::memory::Account;
use minium_types::value::Value;
use std::cell::Cell;

/// A value is big if it owns more memory than this.
const MAX_SMALL: usize = LONGEST_PACKED;
pub const MAX_KEPT: usize = 128;
const STRIDE: isize = 2048;

thread_local! {
    /// The thread's count of data when the latest edit began.
    static BEFORE_EDIT: Cell<isize> = const { Cell::new(0) };
    /// How much more edits may allocate before a value is weighed.
    static UNTIL_WEIGHING: Cell<isize> = const { Cell::new(0) };
}

#[inline(always)]
pub fn begin_edit() {
    BEFORE_EDIT.set(Account::Data.of_this_thread());
}

/// Whether the value that has just been edited is to be weighed.
#[inline(always)]
pub fn is_weighing_due() -> bool {
    let grown = Account::Data.of_this_thread() - BEFORE_EDIT.get();
    grown > 0 && {
        UNTIL_WEIGHING.set(UNTIL_WEIGHING.get() - grown);
        UNTIL_WEIGHING.get() <= 0
    }
}

fn owned_bytes(record: &Record) -> usize {
    record.value().map_or(0, Value::heap_bytes)
}

/// Hashes, and what their keys owned when they were last weighed. The smallest is first.
#[derive(Default)]
pub struct BigKeys {
    entries: Vec<(u64, usize)>,
    /// Which entry is the next to be weighed again.
    turn: usize,
}

impl BigKeys {
    fn set(&mut self, hash: u64, bytes: usize) {
        if let Some(position) = self.entries.iter().position(|entry| entry.0 == hash) {
            self.entries.remove(position);
        }
        if bytes > MAX_SMALL {
            let position = self.entries.partition_point(|entry| entry.1 < bytes);
            self.entries.insert(position, (hash, bytes));
        }
    }
}

impl Table {
    /// After `is_weighing_due`.
    #[cold]
    pub(crate) fn weigh(&mut self, key: Key<'_>) {
        // At random, so that keys which are written in rotation all have their turn.
        UNTIL_WEIGHING.set(fastrand::isize(STRIDE / 2..STRIDE * 3 / 2));
        self.note_size(key.hash, self.find(key).map_or(0, owned_bytes));
    }

    #[inline]
    pub(super) fn note_size(&mut self, hash: u64, owned_bytes: usize) {
        if owned_bytes > MAX_SMALL {
            self.note_big(hash, owned_bytes);
        }
    }

    #[inline(never)]
    fn note_big(&mut self, hash: u64, bytes: usize) {
        let mut big = self.big_keys.take().unwrap_or_default();
        if big.entries.len() == MAX_KEPT {
            // One in rotation may have gone or shrunk, and so make room.
            big.turn = (big.turn + 1) % MAX_KEPT;
            let (other, noted) = big.entries[big.turn];
            let found = self.find_by_hash(other).map_or(0, owned_bytes);
            if found != noted {
                big.set(other, found);
            }
        }
        if big.entries.len() < MAX_KEPT || bytes > big.entries[0].1 {
            big.set(hash, bytes);
            big.entries.drain(..big.entries.len().saturating_sub(MAX_KEPT));
        }
        self.big_keys = Some(big);
    }

    fn noted_hashes(&self) -> impl Iterator<Item = u64> {
        self.big_keys.iter().flat_map(|big| &big.entries).map(|&(hash, _)| hash)
    }

    /// Those of the noted keys that are still there, and still big.
    pub(crate) fn big_records(&self) -> impl Iterator<Item = &Record> {
        let found = self.noted_hashes().filter_map(|hash| self.find_by_hash(hash));
        found.filter(|record| owned_bytes(record) > MAX_SMALL)
    }

    /// Whether it is among `big_records`.
    pub(crate) fn is_noted_as_big(&self, record: &Record) -> bool {
        owned_bytes(record) > MAX_SMALL && {
            let hash = rehash(record);
            self.noted_hashes().any(|noted| noted == hash)
        }
    }
}
