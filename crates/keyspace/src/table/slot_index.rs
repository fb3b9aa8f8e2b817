//! In a cluster, the keys of each hash slot, so that a slot can be moved without scanning the table.

use super::{Table, rehash};
use crate::{Key, Record};
use hashbrown::HashMap;
use minium_base::slots::{Slot, slot_of};
use minium_types::encoding::segmented::Segmented;

/// It holds the keys' hashes, which stay true when records move.
pub(crate) struct SlotIndex {
    hashes: HashMap<Slot, Segmented<u64>>,
    is_in_use: bool,
}

impl SlotIndex {
    pub fn new(is_in_use: bool) -> Self {
        Self { hashes: HashMap::new(), is_in_use }
    }

    #[inline(always)]
    pub fn add(&mut self, key: Key<'_>) {
        #[cold]
        fn add(index: &mut SlotIndex, key: Key<'_>) {
            index.hashes.entry(slot_of(key.bytes)).or_default().insert(
                key.hash,
                key.hash,
                |hash| *hash,
            );
        }
        if self.is_in_use {
            add(self, key);
        }
    }

    #[inline(always)]
    pub fn remove(&mut self, record: &Record) {
        #[cold]
        fn remove(index: &mut SlotIndex, record: &Record) {
            let (slot, hash) = (slot_of(record.key()), rehash(record));
            let hashes = index.hashes.get_mut(&slot).expect("every key is indexed");
            let place = hashes.locate(hash, |other| *other == hash).expect("every key is indexed");
            hashes.remove(place, |hash| *hash);
            if hashes.is_empty() {
                index.hashes.remove(&slot);
            }
        }
        if !self.hashes.is_empty() {
            remove(self, record);
        }
    }
}

impl Table {
    /// Each slot that has keys, with their number.
    pub fn slots_in_use(&self) -> impl Iterator<Item = (Slot, usize)> {
        self.by_slot.hashes.iter().map(|(slot, hashes)| (*slot, hashes.len()))
    }

    pub fn count_in_slot(&self, slot: Slot) -> usize {
        self.by_slot.hashes.get(&slot).map_or(0, Segmented::len)
    }

    /// Those that have expired too.
    pub fn keys_in_slot(&self, slot: Slot) -> impl Iterator<Item = &[u8]> {
        let hashes = self.by_slot.hashes.get(&slot).into_iter().flat_map(Segmented::iter);
        hashes.filter_map(|&hash| self.records.find(hash, |it| rehash(it) == hash)).map(Record::key)
    }

    /// Like `scan`, over one slot.
    pub fn scan_slot<'a>(
        &'a self,
        (slot, cursor): (Slot, u32),
        count: usize,
        mut visit: impl FnMut(&'a Record),
    ) -> u32 {
        let Some(hashes) = self.by_slot.hashes.get(&slot) else { return 0 };
        let find = |&hash: &u64| self.records.find(hash, |it| rehash(it) == hash);
        hashes.scan(cursor, count, |hash| *hash, |hash| find(hash).into_iter().for_each(&mut visit))
    }
}
