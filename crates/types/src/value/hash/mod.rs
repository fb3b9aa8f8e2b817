//! The hash type: fields with values, and perhaps deadlines, in one of three encodings.
//!
//! ```text
//! listpack     | name | value | name | value | ...
//! listpackex   | name | value | deadline | ...       once a field has been given a deadline
//! hashtable    `Members`, and an index of deadlines  once there is too much for a listpack
//! ```
//!
//! A hash only ever moves down this list. A field has *lapsed* from its deadline until
//! `expire_fields` removes it. Methods that take the time pass over lapsed fields; others do not.

mod table;
mod timed;

#[cfg(test)]
mod tests;

use crate::encoding::listpack::{self, Listpack};
use crate::encoding::members::Members;
use minium_base::UnixMs;
use table::Table;
use timed::Timed;

/// The latest deadline that a field can have.
pub const LAST_DEADLINE: UnixMs = (1 << 46) - 1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Field<'a> {
    pub name: &'a [u8],
    pub value: &'a [u8],
    /// From 0 to `LAST_DEADLINE`.
    pub deadline: Option<UnixMs>,
}

impl<'a> Field<'a> {
    #[inline(always)]
    pub fn lasting(name: &'a [u8], value: &'a [u8]) -> Self {
        Self { name, value, deadline: None }
    }

    #[inline(always)]
    pub fn is_live(&self, now: UnixMs) -> bool {
        is_live(self.deadline, now)
    }
}

#[inline(always)]
fn is_live(deadline: Option<UnixMs>, now: UnixMs) -> bool {
    deadline.is_none_or(|deadline| deadline >= now)
}

/// The most fields that a listpack holds, and its longest name or value.
#[derive(Clone, Copy)]
pub struct Limits {
    pub fields: usize,
    pub len: usize,
}

#[derive(Clone)]
pub struct Hash(Encoding);

#[derive(Clone)]
enum Encoding {
    Pairs(Listpack),
    Timed(Timed),
    Table(Box<Table>),
}

impl Default for Hash {
    fn default() -> Self {
        Self(Encoding::Pairs(Listpack::default()))
    }
}

impl Hash {
    /// The hash that setting `fields`, whose names differ, one by one would make, if it is a listpack.
    pub fn packed(fields: &[Field<'_>], limits: Limits) -> Option<Self> {
        let fits = |field: &Field<'_>| field.name.len().max(field.value.len()) <= limits.len;
        if fields.len() > limits.fields || !fields.iter().all(fits) {
            None
        } else if fields.iter().any(|field| field.deadline.is_some()) {
            Some(Self(Encoding::Timed(Timed::of(fields)?)))
        } else {
            let pairs = Vec::from_iter(fields.iter().map(|field| [field.name, field.value]));
            Some(Self(Encoding::Pairs(Listpack::of(pairs.as_flattened())?)))
        }
    }

    pub fn encoding(&self) -> &'static str {
        match self.0 {
            Encoding::Pairs(_) => "listpack",
            Encoding::Timed(_) => "listpackex",
            Encoding::Table(_) => "hashtable",
        }
    }

    pub fn heap_bytes(&self) -> usize {
        match &self.0 {
            Encoding::Pairs(pack) | Encoding::Timed(Timed(pack)) => pack.heap_bytes(),
            Encoding::Table(table) => table.heap_bytes(),
        }
    }

    pub(crate) fn large(&self) -> Option<&Members> {
        if let Encoding::Table(large) = &self.0 { Some(large.members()) } else { None }
    }

    pub(crate) fn large_mut(&mut self) -> Option<&mut Members> {
        if let Encoding::Table(large) = &mut self.0 {
            Some(large.members_to_freeze())
        } else {
            None
        }
    }

    pub(super) fn relocate_piece(&mut self, cursor: &mut u64) -> Option<usize> {
        let Encoding::Table(large) = &mut self.0 else { return None };
        large.relocate_piece(cursor)
    }

    pub fn allocations(&self) -> usize {
        if self.is_packed() { 1 } else { self.len() }
    }

    /// Whether the hash is in a listpack, where reaching a field means walking to it.
    #[inline]
    pub fn is_packed(&self) -> bool {
        !matches!(self.0, Encoding::Table(_))
    }

    #[inline]
    pub fn len(&self) -> usize {
        match &self.0 {
            Encoding::Pairs(pack) => pack.len() / 2,
            Encoding::Timed(timed) => timed.len(),
            Encoding::Table(table) => table.members().len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn get(&self, name: &[u8], now: UnixMs) -> Option<Field<'_>> {
        let field = match &self.0 {
            Encoding::Pairs(pack) => {
                let (name, value_at) = pack.get(pack.find(name, 2)?);
                return Some(Field::lasting(name, pack.get(value_at).0));
            }
            Encoding::Timed(timed) => timed.get(name)?,
            Encoding::Table(table) => table.members().find(name)?.into(),
        };
        field.is_live(now).then_some(field)
    }

    pub fn iter(&self) -> impl Iterator<Item = Field<'_>> {
        let (mut pairs, mut timed, mut members) = (None, None, None);
        match &self.0 {
            Encoding::Pairs(pack) => pairs = Some(pack.iter()),
            Encoding::Timed(pack) => timed = Some(pack.iter()),
            Encoding::Table(table) => members = Some(table.members().iter()),
        }
        std::iter::from_fn(move || match (&mut pairs, &mut timed) {
            (Some(pairs), _) => Some(Field::lasting(pairs.next()?, pairs.next()?)),
            (_, Some(timed)) => timed.next(),
            _ => members.as_mut()?.next().map(Field::from),
        })
    }

    /// The fields that have not lapsed, in any order.
    pub fn live_fields(&self, now: UnixMs) -> Vec<Field<'_>> {
        if let Encoding::Table(table) = &self.0
            && let Some(fields) = table.live_by_index(now)
        {
            return fields.collect();
        }
        self.iter().filter(|field| field.is_live(now)).collect()
    }

    /// Visits about `count` fields from `cursor` on, or all of a listpack. Returns the next cursor.
    pub fn scan<'a>(&'a self, cursor: u64, count: usize, mut visit: impl FnMut(Field<'a>)) -> u64 {
        if let Encoding::Table(table) = &self.0 {
            return table.members().scan(cursor, count, |member| visit(member.into()));
        }
        self.iter().for_each(visit);
        0
    }

    /// Each field is equally likely.
    pub fn random(&self) -> Option<Field<'_>> {
        match &self.0 {
            Encoding::Table(table) => table.members().random().map(Field::from),
            _ => self.iter().nth(fastrand::usize(..self.len().max(1))),
        }
    }

    /// Starts loading what a lookup of `name` will need, in rounds 0 and 1.
    #[inline(always)]
    pub fn prefetch(&self, name: &[u8], round: u8) {
        match &self.0 {
            Encoding::Table(table) => table.members().prefetch(name, round),
            Encoding::Pairs(pack) | Encoding::Timed(Timed(pack)) if round == 0 => pack.prefetch(),
            _ => {}
        }
    }

    /// Leaves the listpack at once if it could not hold `fields` fields.
    #[inline]
    pub fn expect(&mut self, fields: usize, limits: Limits) {
        if fields > limits.fields && self.is_packed() {
            self.unpack();
        }
    }

    /// Adds a field, or replaces its value and deadline. Says whether it is new.
    #[inline]
    pub fn set(&mut self, field: Field<'_>, limits: Limits, now: UnixMs) -> bool {
        let old_deadline = match &mut self.0 {
            Encoding::Table(table) => table.put(field),
            _ => self.put_in_listpack(field, limits),
        };
        !old_deadline.is_some_and(|deadline| is_live(deadline, now))
    }

    /// Returns the field's old deadline, if it was there.
    fn put_in_listpack(&mut self, field: Field<'_>, limits: Limits) -> Option<Option<UnixMs>> {
        let Field { name, value, deadline } = field;
        if let Encoding::Pairs(pack) | Encoding::Timed(Timed(pack)) = &self.0
            && (name.len().max(value.len()) > limits.len
                || pack.end() + name.len() + value.len() > listpack::MAX_BYTES)
        {
            self.unpack();
        } else if deadline.is_some() {
            self.allow_deadlines();
        }
        let old_deadline = match &mut self.0 {
            Encoding::Pairs(pack) => match pack.find(name, 2) {
                Some(name_at) => {
                    let value_at = pack.get(name_at).1;
                    pack.splice(value_at..pack.get(value_at).1, 1, &[value]);
                    Some(None)
                }
                None => {
                    pack.push(&[name, value]);
                    None
                }
            },
            Encoding::Timed(timed) => timed.put(field),
            Encoding::Table(table) => table.put(field),
        };
        self.expect(self.len(), limits);
        old_deadline
    }

    /// Says whether there was such a field, and it had not lapsed.
    pub fn remove(&mut self, name: &[u8], now: UnixMs) -> bool {
        let old_deadline = match &mut self.0 {
            Encoding::Pairs(pack) => pack.find(name, 2).map(|name_at| {
                pack.splice(name_at..pack.get(pack.get(name_at).1).1, 2, &[]);
                None
            }),
            Encoding::Timed(timed) => timed.remove(name),
            Encoding::Table(table) => table.remove(name),
        };
        old_deadline.is_some_and(|deadline| is_live(deadline, now))
    }

    /// Does nothing to a field that is not there.
    pub fn set_deadline(&mut self, name: &[u8], deadline: Option<UnixMs>) {
        self.allow_deadlines();
        match &mut self.0 {
            Encoding::Pairs(_) => unreachable!("deadlines were just allowed"),
            Encoding::Timed(timed) => timed.set_deadline(name, deadline),
            Encoding::Table(table) => table.set_deadline(name, deadline),
        }
    }

    /// Turns a listpack into a listpackex.
    pub fn allow_deadlines(&mut self) {
        if let Encoding::Pairs(_) = self.0 {
            self.0 = Encoding::Timed(Timed::of_lasting(self.iter()));
        }
    }

    #[cold]
    fn unpack(&mut self) {
        self.0 = Encoding::Table(Box::new(Table::of(self.iter(), self.len())));
    }

    /// The earliest deadline of any field.
    #[inline]
    pub fn next_deadline(&self) -> Option<UnixMs> {
        match &self.0 {
            Encoding::Pairs(_) => None,
            Encoding::Timed(timed) => timed.iter().next()?.deadline,
            Encoding::Table(table) => table.next_deadline(),
        }
    }

    #[inline]
    pub fn has_lapsed_fields(&self, now: UnixMs) -> bool {
        !is_live(self.next_deadline(), now)
    }

    /// Removes up to `most` lapsed fields, the earliest first, and says how many. `before` is
    /// shown each one's name.
    pub fn expire_fields(
        &mut self,
        now: UnixMs,
        most: usize,
        mut before: impl FnMut(&[u8]),
    ) -> usize {
        match &mut self.0 {
            Encoding::Pairs(_) => 0,
            Encoding::Timed(timed) => {
                let lapsed = timed.iter().take(most).take_while(|field| !field.is_live(now));
                lapsed.for_each(|field| before(field.name));
                timed.expire(now, most)
            }
            Encoding::Table(table) => table.expire(now, most, before),
        }
    }
}
