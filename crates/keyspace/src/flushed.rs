//! A table that was flushed while a snapshot still needed it. It is no longer data, so it is walked
//! to learn how much of the data account is really the snapshot's.

use super::Table;
use super::state::reclaim::Unmeasured;
use minium_base::memory::{Account, budget};
use minium_types::encoding::segmented::Place;

/// A few tenths of a millisecond's work.
const RECORDS_PER_SLICE: usize = 4000;

pub struct FlushedTable {
    pub table: Table,
    /// What has been moved to the snapshot account.
    bytes: usize,
    measuring: Option<(Place, Unmeasured)>,
}

impl FlushedTable {
    pub fn new(table: Table) -> Self {
        let (packed, measuring) = (
            table.packed_bytes(),
            Some((Place::default(), table.keyspace.reclaimer.expect_unmeasured())),
        );
        let mut flushed = Self { table, bytes: 0, measuring };
        flushed.count(packed);
        flushed
    }

    fn count(&mut self, bytes: usize) {
        budget::set_aside(bytes as isize);
        Account::Data.transfer(Account::Snapshot, bytes as isize);
        self.bytes += bytes;
    }

    pub fn is_measured(&self) -> bool {
        self.measuring.is_none()
    }

    pub fn measure_slice(&mut self) {
        let (records, mut bytes) = (self.table.records(), 0);
        let Some((mut next, unmeasured)) = self.measuring.take() else { return };
        let mut places =
            std::iter::from_fn(|| records.first_from(next).inspect(|place| next = place.next()));
        for place in places.by_ref().take(RECORDS_PER_SLICE) {
            bytes += records.at(place).value().map_or(0, |value| value.heap_bytes());
        }
        let rest = places.next();
        self.count(bytes);
        self.measuring = rest.map(|place| (place, unmeasured));
    }
}

impl Drop for FlushedTable {
    fn drop(&mut self) {
        self.table.take_all().reclaim(self.is_measured().then_some(self.bytes));
        Account::Snapshot.transfer(Account::Data, self.bytes as isize);
        budget::set_aside(-(self.bytes as isize));
    }
}
