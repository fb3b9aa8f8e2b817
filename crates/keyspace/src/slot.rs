//! A key that has been looked up for writing, whether or not it exists.

use super::record::{Record, WrongType};
use super::state::reclaim::Cause;
use super::table::{Detached, Table, big_keys};
use super::{Access, Key};
use minium_base::UnixMs;
use minium_types::encoding::segmented::Place;
use minium_types::value::{Collection, Value};
use std::ops::Range;

/// Whoever changes anything through a slot must then call `Db::changed`.
pub struct Slot<'a> {
    pub(crate) table: &'a mut Table,
    pub(crate) next_sweep: &'a mut UnixMs,
    pub(crate) key: Key<'a>,
    pub(crate) place: Option<Place>,
    pub(crate) access: Access,
}

impl<'a> Slot<'a> {
    #[inline(always)]
    pub fn exists(&self) -> bool {
        self.place.is_some()
    }

    #[inline(always)]
    pub fn record(&self) -> Option<&Record> {
        self.place.map(|place| self.table.records.at(place))
    }

    #[inline(always)]
    pub fn deadline(&self) -> Option<UnixMs> {
        self.record().and_then(Record::deadline)
    }

    #[inline(always)]
    pub fn string(&self) -> Result<Option<&[u8]>, WrongType> {
        self.record().map(Record::string).transpose()
    }

    #[inline(always)]
    pub fn get_mut<T: Collection>(&mut self) -> Result<Option<&mut T>, WrongType> {
        self.place.map(|place| collection_at(self.table, place)).transpose()
    }

    /// Like `get_mut`, for as long as the database is borrowed.
    #[inline(always)]
    pub fn into_mut<T: Collection>(self) -> Result<Option<&'a mut T>, WrongType> {
        self.place.map(|place| collection_at(self.table, place)).transpose()
    }

    /// The key's collection, which `create` makes if the key does not exist. Do not leave it empty.
    #[inline(always)]
    pub fn or_insert_with<T: Collection>(
        mut self,
        create: impl FnOnce() -> T,
    ) -> Result<&'a mut T, WrongType> {
        let place = self.place.unwrap_or_else(|| self.store(create().into(), None));
        collection_at(self.table, place)
    }

    /// The key's string, to be edited in place; an empty one if the key does not exist. From now
    /// on its encoding is `raw`. Grow it with `value::lengthen` or `value::reserve`.
    ///
    /// Only the bytes at `changed` may change, and it must not shrink.
    #[inline]
    pub fn into_editable_string(
        self,
        changed: impl IntoIterator<Item = Range<usize>>,
    ) -> Result<&'a mut Vec<u8>, WrongType> {
        self.into_growing_string(changed, 0)
    }

    /// `into_editable_string`. If that takes a copy, the copy has room for `capacity` bytes.
    #[inline(always)]
    pub fn into_growing_string(
        mut self,
        changed: impl IntoIterator<Item = Range<usize>>,
        capacity: usize,
    ) -> Result<&'a mut Vec<u8>, WrongType> {
        let place = match self.place {
            Some(place)
                if matches!(self.table.records.at(place).value(), Some(Value::String(_))) =>
            {
                place
            }
            _ => {
                let bytes = self.string()?.unwrap_or_default();
                let mut string = Vec::with_capacity(capacity.max(bytes.len()));
                string.extend_from_slice(bytes);
                self.store(Value::String(string), self.deadline())
            }
        };
        if self.table.saving.is_on() {
            self.table.before_edit_while_saving(place, changed);
        }
        string_at(self.table, place)
    }

    /// Lengthens the key's string where it is packed, and says whether there was room.
    pub fn append_in_place(&mut self, tail: &[u8]) -> bool {
        self.place.is_some_and(|place| self.table.records.at_mut(place).append(tail))
    }

    /// Like `into_editable_string`, for a string that may change in any way.
    #[inline(always)]
    pub fn into_rewritable_string(self) -> Result<&'a mut Vec<u8>, WrongType> {
        if let Some(place) = self.place.filter(|_| !self.table.saving.is_on())
            && let Some(Value::String(_)) = self.table.records.at(place).value()
        {
            return string_at(self.table, place);
        }
        self.make_rewritable()
    }

    #[inline(never)]
    fn make_rewritable(mut self) -> Result<&'a mut Vec<u8>, WrongType> {
        if self.table.saving.is_on() && self.record().is_some_and(|it| self.table.saving.has(it)) {
            // The snapshot keeps the old one.
            self.store(Value::String(self.string()?.unwrap_or_default().to_vec()), self.deadline());
        }
        self.into_editable_string([])
    }

    /// Replaces whatever the key holds, and its deadline.
    #[inline(always)]
    pub fn set_string(&mut self, bytes: &[u8], deadline: Option<UnixMs>) {
        self.place = Some(self.table.store_string(
            self.place,
            self.key,
            (bytes, false),
            deadline,
            self.access,
        ));
        if deadline.is_some() {
            self.plan_sweep();
        }
    }

    /// Like `set_string`, for a string whose encoding is not `int` even if it spells an integer.
    pub fn set_text(&mut self, bytes: &[u8], deadline: Option<UnixMs>) {
        self.place = Some(self.table.store_string(
            self.place,
            self.key,
            (bytes, true),
            deadline,
            self.access,
        ));
        self.plan_sweep();
    }

    /// Replaces whatever the key holds, and its deadline.
    pub fn set(&mut self, value: impl Into<Value>, deadline: Option<UnixMs>) {
        self.store(value.into(), deadline);
    }

    fn store(&mut self, value: Value, deadline: Option<UnixMs>) -> Place {
        let place = self.table.store_value(self.place, self.key, value, deadline, self.access);
        self.plan_sweep();
        *self.place.insert(place)
    }

    /// Replaces whatever the key holds with what another held.
    pub fn put(&mut self, detached: Detached, deadline: Option<UnixMs>) {
        let place =
            self.table.store_detached(self.place, self.key, detached, deadline, self.access);
        self.table.note_long_reads(place, self.next_sweep);
        self.place = Some(place);
        self.plan_sweep();
    }

    /// Does nothing if the key does not exist.
    pub fn set_deadline(&mut self, deadline: Option<UnixMs>) {
        if let Some(place) = self.place {
            self.table.set_deadline(place, self.key, deadline, self.access);
            self.plan_sweep();
        }
    }

    /// Tells active expiry that a field of the key's hash has a new deadline.
    pub fn reschedule(&mut self) {
        if let Some(place) = self.place {
            self.table.reschedule(place);
            self.plan_sweep();
        }
    }

    /// Removes the key, and says whether it existed.
    #[inline]
    pub fn remove(&mut self) -> bool {
        self.remove_for(Cause::Server)
    }

    #[inline]
    pub fn remove_for(&mut self, cause: Cause) -> bool {
        self.place.take().map(|place| self.table.remove(place, cause)).is_some()
    }

    /// Removes the key, and returns its value and deadline.
    pub fn take(&mut self) -> Option<(Detached, Option<UnixMs>)> {
        let deadline = self.deadline();
        self.place.take().map(|place| (self.table.take(place), deadline))
    }

    #[inline]
    fn plan_sweep(&mut self) {
        *self.next_sweep = self.table.next_sweep().min(*self.next_sweep);
    }
}

#[inline(always)]
fn string_at(table: &mut Table, place: Place) -> Result<&mut Vec<u8>, WrongType> {
    big_keys::begin_edit();
    match table.records.at_mut(place).value_mut() {
        Some(Value::String(string)) => Ok(string),
        _ => Err(WrongType),
    }
}

#[inline(always)]
fn collection_at<T: Collection>(table: &mut Table, place: Place) -> Result<&mut T, WrongType> {
    if table.saving.is_on() {
        table.before_change_while_saving(place);
    }
    big_keys::begin_edit();
    table.records.at_mut(place).value_mut().and_then(T::of_mut).ok_or(WrongType)
}
