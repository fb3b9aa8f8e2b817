//! A table's large values that a snapshot or a slot migration has begun with, and has yet to finish.

use super::Table;
use crate::state::reclaim::{Cause, Reclaimer};
use crate::value_save::ValueSave;
use crate::{Key, Record};
use minium_base::memory::{Account, budget};
use minium_types::encoding::segmented::Place;
use minium_types::value::Value;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

/// How many removed values of a table may wait to be written. Writers that outrun the disk would
/// otherwise double the memory.
const MAX_REMOVED: usize = 8;

#[derive(Default)]
pub(crate) struct Saving(Option<Box<Saves>>);

/// Invariant: each key in `live` holds the value that its save is of.
#[derive(Default)]
struct Saves {
    live: BTreeMap<Box<[u8]>, Box<ValueSave>>,
    /// The one of those that was last advanced. Each that has begun takes a buffer from the storage thread.
    current: Box<[u8]>,
    removed: VecDeque<(RemovedValue, Box<ValueSave>)>,
}

/// A value that only the snapshot still needs, and that counts as the snapshot's memory.
struct RemovedValue {
    value: Value,
    bytes: usize,
}

impl RemovedValue {
    fn new(value: Value) -> Self {
        let bytes = value.heap_bytes();
        budget::set_aside(bytes as isize);
        Account::Data.transfer(Account::Snapshot, bytes as isize);
        Self { value, bytes }
    }

    fn free(mut self, table: &Table) {
        let value = std::mem::replace(&mut self.value, Value::String(Vec::new()));
        table.keyspace.reclaimer.free_value(value, Cause::Unlink);
    }
}

impl Drop for RemovedValue {
    fn drop(&mut self) {
        Account::Snapshot.transfer(Account::Data, self.bytes as isize);
        budget::set_aside(-(self.bytes as isize));
    }
}

impl Saving {
    /// It may stay so for a moment after the last save has left.
    #[inline(always)]
    pub fn is_on(&self) -> bool {
        self.0.is_some()
    }

    pub fn add(&mut self, key: &[u8], save: Box<ValueSave>) {
        let _account = Account::Snapshot.enter();
        self.0.get_or_insert_default().live.insert(key.into(), save);
    }

    pub fn has(&self, record: &Record) -> bool {
        self.0.as_ref().is_some_and(|saves| saves.live.contains_key(record.key()))
    }

    /// A value has one save at a time. Where the next cannot wait, this ends the last at one go.
    pub fn finish_for(&mut self, record: &mut Record, reclaimer: &Reclaimer) {
        if let Some(save) = self.take(record) {
            save.finish(value_of(record), reclaimer);
        }
    }

    /// Call it when the record's value leaves its key.
    pub fn take(&mut self, record: &Record) -> Option<Box<ValueSave>> {
        self.0.as_mut().filter(|_| record.value().is_some())?.live.remove(record.key())
    }
}

impl Table {
    /// Call it before the collection at `place` changes.
    #[cold]
    pub(crate) fn before_change_while_saving(&mut self, place: Place) {
        let record = self.records.at_mut(place);
        let save = self.saving.0.as_ref().and_then(|saves| saves.live.get(record.key()));
        if save.is_some_and(|save| !save.is_frozen()) {
            self.saving.finish_for(record, &self.keyspace.reclaimer);
        }
    }

    /// Call it before the bytes at any of `changed` change in the string at `place`.
    #[cold]
    pub(crate) fn before_edit_while_saving(
        &mut self,
        place: Place,
        changed: impl IntoIterator<Item = Range<usize>>,
    ) {
        let record = self.records.at(place);
        let save = self.saving.0.as_mut().and_then(|saves| saves.live.get_mut(record.key()));
        if let (Some(save), Ok(string)) = (save, record.string()) {
            changed.into_iter().for_each(|range| save.before_edit(string, range));
        }
    }

    /// `discard`, while some value is being saved.
    #[cold]
    pub(super) fn discard_while_saving(&mut self, record: Record, cause: Cause) {
        let save = self.saving.take(&record);
        let Some(value) = self.free(record) else { return };
        let (Some(save), Some(saves)) = (save, &mut self.saving.0) else {
            return self.keyspace.reclaimer.free_value(value, cause);
        };
        let _account = Account::Snapshot.enter();
        saves.removed.push_back((RemovedValue::new(value), save));
        let smallest = (0..saves.removed.len()).min_by_key(|&index| saves.removed[index].0.bytes);
        if saves.removed.len() > MAX_REMOVED
            && let Some((mut removed, save)) = smallest.and_then(|it| saves.removed.remove(it))
        {
            save.finish(&mut removed.value, &self.keyspace.reclaimer);
            removed.free(self);
        }
    }

    /// Writes one slice of a chosen value, and says whether there was one. Removed ones go first, since
    /// that frees them.
    pub(crate) fn advance_saving(&mut self, is_chosen: impl Fn(&ValueSave) -> bool) -> bool {
        let Some(mut saves) = self.saving.0.take() else { return false };
        let removed = saves.removed.iter().position(|(_, save)| is_chosen(save));
        let mut live = saves.live.get_key_value(&saves.current).into_iter().chain(&saves.live);
        let live = live.find(|(_, save)| is_chosen(save)).map(|(key, _)| key.clone());
        if let Some((mut removed, save)) = removed.and_then(|index| saves.removed.remove(index)) {
            match save.advance(&mut removed.value, &self.keyspace.reclaimer) {
                Some(save) => saves.removed.push_front((removed, save)),
                None => removed.free(self),
            }
        } else if let Some((key, save)) = live.as_ref().and_then(|it| saves.live.remove_entry(it)) {
            let place = self.locate(Key::new(&key)).expect("a save goes with its value");
            let value = value_of(self.records.at_mut(place));
            if let Some(save) = save.advance(value, &self.keyspace.reclaimer) {
                saves.current.clone_from(&key);
                saves.live.insert(key, save);
            }
        }
        self.saving.0 = Some(saves).filter(|it| !it.live.is_empty() || !it.removed.is_empty());
        removed.is_some() || live.is_some()
    }
}

fn value_of(record: &mut Record) -> &mut Value {
    record.value_mut().expect("only a `Value` is large")
}
