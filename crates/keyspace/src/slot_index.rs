//! In a cluster, the keys of each hash slot, so that a slot can be moved without scanning the table.

use super::table::{Table, rehash};
use super::{Key, Record};
use hashbrown::HashMap;
use minium_base::slots::{Slot, slot_of};
use minium_types::encoding::segmented::Segmented;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static IS_IN_USE: AtomicBool = AtomicBool::new(false);

/// Call it before any table has a key.
pub fn index_keys_by_slot() {
    IS_IN_USE.store(true, Relaxed);
}

/// It holds the keys' hashes, which stay true when records move.
#[derive(Default)]
pub(crate) struct SlotIndex(HashMap<Slot, Segmented<u64>>);

impl SlotIndex {
    #[inline(always)]
    pub fn add(&mut self, key: Key<'_>) {
        #[cold]
        fn add(index: &mut SlotIndex, key: Key<'_>) {
            index.0.entry(slot_of(key.bytes)).or_default().insert(key.hash, key.hash, |hash| *hash);
        }
        if IS_IN_USE.load(Relaxed) {
            add(self, key);
        }
    }

    #[inline(always)]
    pub fn remove(&mut self, record: &Record) {
        #[cold]
        fn remove(index: &mut SlotIndex, record: &Record) {
            let (slot, hash) = (slot_of(record.key()), rehash(record));
            let hashes = index.0.get_mut(&slot).expect("every key is indexed");
            let place = hashes.locate(hash, |other| *other == hash).expect("every key is indexed");
            hashes.remove(place, |hash| *hash);
            if hashes.is_empty() {
                index.0.remove(&slot);
            }
        }
        if !self.0.is_empty() {
            remove(self, record);
        }
    }
}

impl Table {
    pub fn slots_in_use(&self) -> impl Iterator<Item = Slot> {
        self.by_slot.0.keys().copied()
    }

    pub fn count_in_slot(&self, slot: Slot) -> usize {
        self.by_slot.0.get(&slot).map_or(0, Segmented::len)
    }

    /// Those that have expired too.
    pub fn keys_in_slot(&self, slot: Slot) -> impl Iterator<Item = &[u8]> {
        let hashes = self.by_slot.0.get(&slot).into_iter().flat_map(Segmented::iter);
        hashes.filter_map(|&hash| self.records.find(hash, |it| rehash(it) == hash)).map(Record::key)
    }
}
