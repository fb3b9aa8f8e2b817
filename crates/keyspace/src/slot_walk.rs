//! Visits the keys of some hash slots, in every database, a slice at a time.

use crate::{AllShards, Key, Record};
use minium_base::slots::{Slot, SlotSet};
use minium_types::encoding::segmented::is_scanned;

/// Looking into this many tables that have nothing costs about as much as one visit.
const LOOKS_PER_VISIT: usize = 16;

/// A key that is there from the first slice to the last is visited exactly once.
pub struct SlotWalk {
    /// Those that are not finished, from the last to the first.
    slots: Vec<Slot>,
    db: usize,
    shard: usize,
    cursor: u32,
}

impl SlotWalk {
    pub fn new(slots: &SlotSet) -> Self {
        let mut slots = Vec::from_iter(slots.iter());
        slots.reverse();
        Self { slots, db: 0, shard: 0, cursor: 0 }
    }

    pub fn is_done(&self) -> bool {
        self.slots.is_empty()
    }

    /// Whether the walk has gone by the place of a key of its slots, in a server of so many shards.
    pub fn has_passed(&self, (slot, db): (Slot, usize), key: Key<'_>, shards: usize) -> bool {
        let Some(&next) = self.slots.last() else { return true };
        let (table, current) = ((slot, db, key.shard(shards)), (next, self.db, self.shard));
        table < current || table == current && is_scanned(self.cursor, key.hash)
    }

    /// Visits about `count` records, expired ones too, each with its slot and its database.
    pub fn advance<'a>(
        &mut self,
        db: &'a AllShards<'_>,
        count: usize,
        mut visit: impl FnMut(Slot, usize, &'a Record),
    ) {
        let (shards, mut looks_left) = (db.shards(), count * LOOKS_PER_VISIT);
        while let Some(&slot) = self.slots.last().filter(|_| looks_left > 0) {
            let (tables, wanted) = (&shards[self.shard].tables, looks_left / LOOKS_PER_VISIT);
            looks_left -= 1;
            self.cursor = tables[self.db].scan_slot((slot, self.cursor), wanted, |record| {
                looks_left = looks_left.saturating_sub(LOOKS_PER_VISIT);
                visit(slot, self.db, record);
            });
            if self.cursor == 0 {
                self.shard = (self.shard + 1) % shards.len();
                self.db = (self.db + usize::from(self.shard == 0)) % tables.len();
                self.slots.pop_if(|_| (self.db, self.shard) == (0, 0));
            }
        }
    }
}
