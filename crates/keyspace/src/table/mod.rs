//! One database's keys on one shard: the index, and the slab that holds the records.

pub(crate) mod big_keys;
pub(crate) mod long_reads;
pub(crate) mod newer_forms;
pub(crate) mod own_deadlines;
pub(crate) mod saving;
pub(crate) mod schedule;
mod slot_index;

use crate::record::{Content, LONGEST_PACKED, LONGEST_SHORT, Record};
use crate::slab::Slab;
use crate::state::KeyspaceState;
use crate::state::reclaim::{Cause, MAX_FREED_IN_PLACE};
use crate::value_save::ValueSave;
use crate::{Access, Key};
use big_keys::BigKeys;
use long_reads::LongReads;
use minium_base::bulk::Bulk;
use minium_base::hash::hash;
use minium_base::{UnixMs, bytes};
use minium_types::encoding::segmented::{Place, Segmented};
use minium_types::value::{Module, Value};
use newer_forms::NewerForms;
use own_deadlines::OwnDeadlines;
use saving::Saving;
use schedule::Schedule;
use slot_index::SlotIndex;
use smallvec::SmallVec;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// Invariant: every record in `records` was made with `slab`.
pub struct Table {
    pub(crate) records: Segmented<Record>,
    pub(crate) slab: Slab,
    pub(crate) schedule: Schedule,
    pub(crate) newer_forms: NewerForms,
    /// Where sampling for eviction goes on from.
    pub(crate) sample_cursor: Place,
    pub(crate) by_slot: SlotIndex,
    pub(crate) own_deadlines: Option<Box<OwnDeadlines>>,
    pub(crate) saving: Saving,
    pub(crate) long_reads: LongReads,
    big_keys: Option<Box<BigKeys>>,
    pub(crate) keyspace: Arc<KeyspaceState>,
}

/// A key's value, on its way to another key.
pub enum Detached {
    Packed {
        bytes: SmallVec<[u8; 128]>,
        is_text: bool,
    },
    Value(Value),
    /// A large one, which a snapshot has yet to finish with.
    Saving(Value, Box<ValueSave>),
}

impl Detached {
    pub fn copy_of(record: &Record) -> Self {
        record.value().map_or_else(|| Self::packed(record), |value| Self::Value(value.clone()))
    }

    /// COPY's copy for another key, or else its error.
    pub fn copy_to(record: &Record, db: usize, key: &[u8]) -> Result<Self, &'static str> {
        Ok(match record.value() {
            Some(Value::Module(module)) => Self::Value(Module(module.0.copy_to(db, key)?).into()),
            _ => Self::copy_of(record),
        })
    }

    /// Call it before the value is given to another key.
    #[inline]
    pub fn move_to(&mut self, db: usize, key: &[u8]) {
        if let Self::Value(Value::Module(module)) = self {
            module.0.move_to(db, key);
        }
    }

    fn packed(record: &Record) -> Self {
        let bytes = SmallVec::from_slice(record.string().unwrap_or_default());
        Self::Packed { bytes, is_text: record.is_text() }
    }
}

pub(crate) fn rehash(record: &Record) -> u64 {
    hash(record.key())
}

impl Table {
    pub(crate) fn new(keyspace: &Arc<KeyspaceState>) -> Self {
        Self {
            records: Segmented::default(),
            slab: Slab::default(),
            schedule: Schedule::default(),
            newer_forms: NewerForms::default(),
            sample_cursor: Place::default(),
            by_slot: SlotIndex::new(keyspace.indexes_slots),
            own_deadlines: None,
            saving: Saving::default(),
            long_reads: LongReads::new(),
            big_keys: None,
            keyspace: Arc::clone(keyspace),
        }
    }

    /// Moves everything out, and leaves this table empty.
    pub(crate) fn take_all(&mut self) -> Self {
        std::mem::replace(self, Self::new(&self.keyspace))
    }

    /// Whether it is as good as a new one.
    pub(crate) fn is_unused(&self) -> bool {
        self.is_empty() && self.slab.is_unused() && !self.saving.is_on()
    }

    /// Has the reclaim thread free it.
    pub(crate) fn free_lazily(self) {
        let is_small = self.len() <= MAX_FREED_IN_PLACE;
        if !self.is_empty() {
            let bytes = is_small.then(|| self.records.iter().map(Record::footprint).sum());
            self.reclaim(bytes);
        }
    }

    /// About how many allocations dropping it would free, or else some number over `limit`.
    pub fn allocations_up_to(&self, limit: usize) -> usize {
        if self.is_empty() || self.len() > limit {
            return self.len();
        }
        let values = self.records.iter().filter_map(Record::value);
        self.len() + values.map(Value::allocations).sum::<usize>()
    }

    /// `free_lazily`, given about how much it holds if that is known.
    pub(crate) fn reclaim(self, bytes: Option<usize>) {
        let reclaimer = Arc::clone(&self.keyspace.reclaimer);
        reclaimer.enqueue(self.len(), bytes, Box::new(self));
    }

    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// The index, for prefetching and walking. It includes records that have expired.
    #[inline(always)]
    pub fn records(&self) -> &Segmented<Record> {
        &self.records
    }

    /// Visits about `count` records; see `Segmented::scan`.
    pub fn scan<'a>(&'a self, cursor: u32, count: usize, visit: impl FnMut(&'a Record)) -> u32 {
        self.records.scan(cursor, count, rehash, visit)
    }

    #[inline(always)]
    pub(crate) fn find(&self, key: Key<'_>) -> Option<&Record> {
        self.records.find(key.hash, |record| bytes::equal(record.key(), key.bytes))
    }

    /// For those who keep no name, and can bear the rare wrong key.
    pub(crate) fn find_by_hash(&self, hash: u64) -> Option<&Record> {
        self.records.find(hash, |record| rehash(record) == hash)
    }

    #[inline(always)]
    pub(crate) fn locate(&self, key: Key<'_>) -> Option<Place> {
        self.records.locate(key.hash, |record| bytes::equal(record.key(), key.bytes))
    }

    #[inline(always)]
    pub(crate) fn store_string(
        &mut self,
        place: Option<Place>,
        key: Key<'_>,
        (bytes, is_text): (&[u8], bool),
        deadline: Option<UnixMs>,
        access: Access,
    ) -> Place {
        if bytes.len() > LONGEST_SHORT {
            return self.store_long_string(place, key, bytes, deadline, access);
        }
        if let Some(place) = place
            && (deadline.is_none() && self.records.at_mut(place).overwrite_plain(bytes, is_text)
                || self.overwrite(place, (bytes, is_text), deadline))
        {
            return place;
        }
        self.store(place, key, Content::Packed { bytes, is_text }, deadline, access)
    }

    /// Puts a string in place of another, if the record's size stays the same.
    #[inline(always)]
    fn overwrite(
        &mut self,
        place: Place,
        (bytes, is_text): (&[u8], bool),
        deadline: Option<UnixMs>,
    ) -> bool {
        let record = self.records.at_mut(place);
        let old_deadline = record.deadline();
        let fits = record.overwrite(bytes, is_text, deadline);
        if fits && old_deadline != deadline {
            let due = schedule::mark_at(record, deadline);
            self.schedule.count(old_deadline, deadline);
            self.plan_visit(place, due);
        }
        fits
    }

    #[inline(never)]
    fn store_long_string(
        &mut self,
        place: Option<Place>,
        key: Key<'_>,
        bytes: &[u8],
        deadline: Option<UnixMs>,
        access: Access,
    ) -> Place {
        if bytes.len() > LONGEST_PACKED {
            let bulk = Bulk::copy_of(bytes);
            let value = bulk.map_or_else(|| Value::String(bytes.to_vec()), Value::Bulk);
            return self.store_value(place, key, value, deadline, access);
        }
        place.filter(|&at| self.overwrite(at, (bytes, false), deadline)).unwrap_or_else(|| {
            self.store(place, key, Content::Packed { bytes, is_text: false }, deadline, access)
        })
    }

    /// `store`, for what is not packed into its record.
    pub(crate) fn store_value(
        &mut self,
        place: Option<Place>,
        key: Key<'_>,
        value: Value,
        deadline: Option<UnixMs>,
        access: Access,
    ) -> Place {
        let bytes = value.heap_bytes();
        let place = self.store(place, key, Content::Value(value), deadline, access);
        self.note_size(key.hash, bytes);
        place
    }

    /// Makes a record for `key`, in place of the one at `place` if there is one.
    pub(crate) fn store(
        &mut self,
        place: Option<Place>,
        key: Key<'_>,
        content: Content<'_>,
        deadline: Option<UnixMs>,
        access: Access,
    ) -> Place {
        let may_be_due = deadline.is_some() || matches!(content, Content::Value(_));
        let access = place.map_or(access.first, |place| self.records.at(place).access());
        let record = Record::new(&mut self.slab, key.bytes, content, deadline, access);
        self.schedule.count(None, deadline);
        let place = match place {
            Some(place) => {
                let old = std::mem::replace(self.records.at_mut(place), record);
                self.discard(old, Cause::Server);
                place
            }
            None => {
                self.by_slot.add(key);
                self.records.insert(key.hash, record, rehash)
            }
        };
        if may_be_due {
            self.reschedule(place);
        }
        place
    }

    pub(crate) fn store_detached(
        &mut self,
        place: Option<Place>,
        key: Key<'_>,
        detached: Detached,
        deadline: Option<UnixMs>,
        access: Access,
    ) -> Place {
        match detached {
            Detached::Packed { bytes, is_text } => {
                self.store_string(place, key, (&bytes, is_text), deadline, access)
            }
            Detached::Value(value) => self.store_value(place, key, value, deadline, access),
            Detached::Saving(value, save) => {
                let place = self.store_value(place, key, value, deadline, access);
                self.saving.add(key.bytes, save);
                place
            }
        }
    }

    pub(crate) fn set_deadline(
        &mut self,
        place: Place,
        key: Key<'_>,
        deadline: Option<UnixMs>,
        access: Access,
    ) {
        let record = self.records.at_mut(place);
        let old_deadline = record.deadline();
        if deadline.is_some_and(|deadline| record.overwrite_deadline(deadline)) {
            self.schedule.count(old_deadline, deadline);
            self.reschedule(place);
        } else if deadline != old_deadline {
            let detached = self.detach(place);
            self.store_detached(Some(place), key, detached, deadline, access);
        }
    }

    /// Takes the value out of a record that is about to be freed.
    fn detach(&mut self, place: Place) -> Detached {
        let record = self.records.at_mut(place);
        self.newer_forms.forget(record);
        let Some(value) = record.value_mut() else { return Detached::packed(record) };
        let value = std::mem::replace(value, Value::String(Vec::new()));
        match self.saving.take(record) {
            Some(save) => Detached::Saving(value, save),
            None => Detached::Value(value),
        }
    }

    pub(crate) fn take(&mut self, place: Place) -> Detached {
        let detached = self.detach(place);
        self.remove(place, Cause::Server);
        detached
    }

    pub(crate) fn remove(&mut self, place: Place, cause: Cause) {
        let record = self.records.remove(place, rehash);
        self.by_slot.remove(&record);
        self.discard(record, cause);
    }

    /// Has active expiry visit the record at its next deadline, if it has one.
    #[inline]
    pub(crate) fn reschedule(&mut self, place: Place) {
        let note_field_deadline = || {
            let has_had = &self.keyspace.has_had_field_deadlines;
            if !has_had.load(Relaxed) {
                has_had.store(true, Relaxed);
            }
        };
        self.newer_forms.recount(self.records.at(place));
        let due = schedule::mark(self.records.at_mut(place), note_field_deadline);
        self.plan_visit(place, due);
    }

    #[inline(always)]
    fn plan_visit(&mut self, place: Place, tick: Option<i64>) {
        if let Some(due) = tick {
            self.records.schedule(place, due);
            self.schedule.bring_forward(due);
        }
    }

    /// `record` has just been taken out of `self.records`.
    #[inline]
    pub(crate) fn discard(&mut self, record: Record, cause: Cause) {
        if self.saving.is_on() {
            self.discard_while_saving(record, cause);
        } else if let Some(value) = self.free(record) {
            self.keyspace.reclaimer.free_value(value, cause);
        }
    }

    #[inline]
    fn free(&mut self, record: Record) -> Option<Value> {
        self.schedule.count(record.deadline(), None);
        self.newer_forms.forget(&record);
        // SAFETY: by the table's invariant, the record was made with this slab.
        unsafe { record.free(&mut self.slab) }
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        for record in std::mem::take(&mut self.records).into_elements() {
            self.free(record);
        }
    }
}
