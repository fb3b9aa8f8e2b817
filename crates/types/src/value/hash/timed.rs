//! The listpackex: a listpack of three elements to a field, in order of deadline.
//!
//! ```text
//! | name | value | deadline | ... | name | value | (empty) | ...
//!                  seven 7-bit digits, least first    fields with none come last
//! ```
//!
//! The next deadline is the first, and expiry cuts off a prefix. Clients see the order, and it is
//! Redis's. The digits keep the listpack ASCII, which it searches faster.

use super::Field;
use crate::encoding::listpack::{Iter, Listpack};
use minium_base::UnixMs;
use std::ops::Range;

const STRIDE: usize = 3;
const DIGITS: usize = 7;

#[derive(Clone)]
pub struct Timed(pub(super) Listpack);

fn next_field<'a>(elements: &mut Iter<'a>) -> Option<Field<'a>> {
    let (name, value, digits) = (elements.next()?, elements.next()?, elements.next()?);
    let deadline = digits.iter().rfold(0, |deadline, &digit| deadline << 7 | UnixMs::from(digit));
    Some(Field { name, value, deadline: (!digits.is_empty()).then_some(deadline) })
}

fn digits_of(deadline: Option<UnixMs>) -> Option<[u8; DIGITS]> {
    deadline.map(|time| std::array::from_fn(|at| (time >> (7 * at)) as u8 & 0x7f))
}

impl Timed {
    /// As inserting each in turn would order them: a field goes before others with its deadline.
    pub fn of(fields: &[Field<'_>]) -> Option<Self> {
        let order = |(index, field): (isize, &Field<'_>)| match field.deadline {
            Some(deadline) => (deadline, -index),
            None => (UnixMs::MAX, index),
        };
        let mut sorted =
            Vec::from_iter((0..).zip(fields).map(|it| (order(it), digits_of(it.1.deadline))));
        sorted.sort_unstable_by_key(|it| it.0);
        let elements = sorted.iter().map(|((_, index), digits)| {
            let field = fields[index.unsigned_abs()];
            [field.name, field.value, digits.as_slice().as_flattened()]
        });
        Listpack::of(Vec::from_iter(elements).as_flattened()).map(Self)
    }

    pub fn of_lasting<'a>(fields: impl Iterator<Item = Field<'a>>) -> Self {
        let mut pack = Listpack::default();
        pack.push(&Vec::from_iter(fields.flat_map(|field| [field.name, field.value, b""])));
        Self(pack)
    }

    pub fn len(&self) -> usize {
        self.0.len() / STRIDE
    }

    pub fn iter(&self) -> impl Iterator<Item = Field<'_>> {
        let mut elements = self.0.iter();
        std::iter::from_fn(move || next_field(&mut elements))
    }

    fn find(&self, name: &[u8]) -> Option<(Field<'_>, Range<usize>)> {
        let start = self.0.find(name, STRIDE)?;
        let mut elements = self.0.iter_from(start);
        Some((next_field(&mut elements)?, start..elements.offset()))
    }

    pub fn get(&self, name: &[u8]) -> Option<Field<'_>> {
        self.find(name).map(|(field, _)| field)
    }

    /// How many of the first `most` fields have deadlines before `time`, and where they end.
    fn due_before(&self, time: UnixMs, most: usize) -> (usize, usize) {
        let (mut elements, mut count, mut end) = (self.0.iter(), 0, 0);
        while count < most && next_field(&mut elements).is_some_and(|field| !field.is_live(time)) {
            (count, end) = (count + 1, elements.offset());
        }
        (count, end)
    }

    fn write(&mut self, positions: Range<usize>, Field { name, value, deadline }: Field<'_>) {
        let digits = digits_of(deadline);
        let removed = if positions.is_empty() { 0 } else { STRIDE };
        self.0.splice(positions, removed, &[name, value, digits.as_slice().as_flattened()]);
    }

    fn insert(&mut self, field: Field<'_>) {
        let at = field.deadline.map_or(self.0.end(), |time| self.due_before(time, usize::MAX).1);
        self.write(at..at, field);
    }

    /// Returns the field's old deadline, if it was there.
    pub fn put(&mut self, field: Field<'_>) -> Option<Option<UnixMs>> {
        let Some((Field { deadline, .. }, positions)) = self.find(field.name) else {
            self.insert(field);
            return None;
        };
        if deadline == field.deadline {
            self.write(positions, field);
        } else {
            self.0.splice(positions, STRIDE, &[]);
            self.insert(field);
        }
        Some(deadline)
    }

    pub fn set_deadline(&mut self, name: &[u8], deadline: Option<UnixMs>) {
        if let Some((field, positions)) = self.find(name) {
            let value = field.value.to_vec();
            self.0.splice(positions, STRIDE, &[]);
            self.insert(Field { name, value: &value, deadline });
        }
    }

    /// Returns the field's deadline, if it was there.
    pub fn remove(&mut self, name: &[u8]) -> Option<Option<UnixMs>> {
        let (Field { deadline, .. }, positions) = self.find(name)?;
        self.0.splice(positions, STRIDE, &[]);
        Some(deadline)
    }

    pub fn expire(&mut self, now: UnixMs, most: usize) -> usize {
        let (count, end) = self.due_before(now, most);
        self.0.splice(0..end, count * STRIDE, &[]);
        count
    }
}
