//! How far a group has read, and from that its lag, without counting entries.
//!
//! Think of every entry that was ever added as numbered from 1. A group that knows the number of
//! its last entry lags by `entries_added` less that number, unless an entry ahead of it was deleted.
//! One that does not know can learn it at either end of the log.

use super::{Id, Log};

#[derive(Clone, Copy, Default)]
pub struct Progress {
    /// The last entry that was delivered.
    pub last_id: Id,
    /// That entry's number, if it is known.
    pub entries_read: Option<u64>,
}

impl Progress {
    /// `entries_read` for a group that was stored without it.
    pub fn estimate(last_id: Id, log: &Log) -> Option<u64> {
        if log.is_empty() {
            Some(log.entries_added)
        } else {
            number_of(last_id, log, log.first_id())
        }
    }

    /// Moves on to `id`, the next entry of `log`, whose oldest entry is `first_id`.
    #[inline]
    pub(super) fn advance(&mut self, id: Id, log: &Log, first_id: Id) {
        self.entries_read = match self.entries_read {
            Some(read) if self.last_id >= first_id && !self.has_gap_ahead(log) => {
                Some(read.wrapping_add(1))
            }
            unchanged if log.entries_added == 0 => unchanged,
            _ => number_of(id, log, first_id),
        };
        self.last_id = id;
    }

    /// How many entries are still to be delivered, if that is known. Counters that a client has
    /// set wrongly can make it negative.
    pub fn lag(&self, log: &Log) -> Option<i64> {
        let first_id = log.first_id();
        if log.entries_added == 0 || log.is_empty() {
            return Some(0);
        } else if self.last_id < first_id && log.max_deleted_id < first_id {
            return Some(log.len() as i64);
        }
        let counted = self.entries_read.filter(|_| !self.has_gap_ahead(log));
        let read = counted.or_else(|| number_of(self.last_id, log, first_id))?;
        Some(log.entries_added.wrapping_sub(read) as i64)
    }

    fn has_gap_ahead(&self, log: &Log) -> bool {
        log.max_deleted_id != Id::ZERO && log.max_deleted_id >= self.last_id
    }
}

/// The number of the last entry at or before `id`, in a log that is not empty.
fn number_of(id: Id, log: &Log, first_id: Id) -> Option<u64> {
    if id != Id::ZERO && id < log.max_deleted_id {
        None
    } else if id == log.last_id {
        Some(log.entries_added)
    } else if id <= first_id && log.max_deleted_id < first_id {
        let gone = log.entries_added.wrapping_sub(log.len() as u64);
        Some(gone.wrapping_add(u64::from(id == first_id)))
    } else {
        None
    }
}
