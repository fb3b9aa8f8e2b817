//! A large hash: its fields in `Members`, and an index that orders those with deadlines.

use super::Field;
use crate::encoding::members::{Member, Members};
use minium_base::hash::hash;
use minium_base::{UnixMs, memory};
use std::collections::btree_map::{BTreeMap, Entry};

/// What an entry of the index costs in nodes that are two-thirds full. The map does not say.
const BYTES_PER_DEADLINE: usize = 36;

#[derive(Clone)]
pub struct Table {
    members: Members,
    /// How many fields have each deadline and hash of the name: one, unless hashes collide.
    /// A hash is smaller than a copy of the name, and finds the field as well.
    deadlines: BTreeMap<(UnixMs, u64), u32>,
}

impl<'a> From<&'a Member> for Field<'a> {
    #[inline(always)]
    fn from(member: &'a Member) -> Self {
        let (name, value) = member.pair();
        Self { name, value, deadline: member.deadline() }
    }
}

impl Table {
    pub fn of<'a>(fields: impl Iterator<Item = Field<'a>>, len: usize) -> Self {
        let mut table = Self { members: Members::with_capacity(len), deadlines: BTreeMap::new() };
        for field in fields {
            table.put(field);
        }
        table
    }

    #[inline(always)]
    pub fn members(&self) -> &Members {
        &self.members
    }

    /// Any other change would leave the index behind.
    pub fn members_to_freeze(&mut self) -> &mut Members {
        &mut self.members
    }

    /// Counts the box that the table is in.
    pub fn heap_bytes(&self) -> usize {
        memory::footprint(size_of::<Self>())
            + self.members.heap_bytes()
            + self.deadlines.len() * BYTES_PER_DEADLINE
    }

    pub fn relocate_piece(&mut self, cursor: &mut u64) -> Option<usize> {
        self.members.relocate_piece(cursor)
    }

    /// Returns the field's old deadline, if it was there.
    #[inline]
    pub fn put(&mut self, field: Field<'_>) -> Option<Option<UnixMs>> {
        let old = self.members.put(field.name, field.value, field.deadline);
        if old.flatten() != field.deadline {
            self.reindex(field.name, old.flatten(), field.deadline);
        }
        old
    }

    pub fn set_deadline(&mut self, name: &[u8], deadline: Option<UnixMs>) {
        if let Some(old) = self.members.set_deadline(name, deadline) {
            self.reindex(name, old, deadline);
        }
    }

    /// Returns the field's deadline, if it was there.
    pub fn remove(&mut self, name: &[u8]) -> Option<Option<UnixMs>> {
        let deadline = self.members.remove(name)?.deadline();
        self.reindex(name, deadline, None);
        Some(deadline)
    }

    fn reindex(&mut self, name: &[u8], old: Option<UnixMs>, new: Option<UnixMs>) {
        if old == new {
            return;
        }
        if let Some(old) = old {
            self.unindex((old, hash(name)));
        }
        if let Some(new) = new {
            *self.deadlines.entry((new, hash(name))).or_default() += 1;
        }
    }

    fn unindex(&mut self, key: (UnixMs, u64)) {
        match self.deadlines.entry(key) {
            Entry::Occupied(entry) if *entry.get() == 1 => drop(entry.remove()),
            Entry::Occupied(mut entry) => *entry.get_mut() -= 1,
            Entry::Vacant(_) => unreachable!("every deadline is in the index"),
        }
    }

    #[inline]
    pub fn next_deadline(&self) -> Option<UnixMs> {
        self.deadlines.first_key_value().map(|(&(deadline, _), _)| deadline)
    }

    /// The fields that have not lapsed, found without passing the others, if all are in the index.
    pub fn live_by_index(&self, now: UnixMs) -> Option<impl Iterator<Item = Field<'_>>> {
        let field = |(&(deadline, hash), _)| {
            self.members.find_due(deadline, hash).expect("an indexed field").into()
        };
        (self.deadlines.len() == self.members.len())
            .then(|| self.deadlines.range((now, 0)..).map(field))
    }

    pub fn expire(&mut self, now: UnixMs, most: usize, mut before: impl FnMut(&[u8])) -> usize {
        let mut count = 0;
        while count < most
            && let Some((&(deadline, hash), _)) = self.deadlines.first_key_value()
            && deadline < now
        {
            let member = self.members.remove_due(deadline, hash).expect("an indexed field");
            before(Field::from(&member).name);
            self.unindex((deadline, hash));
            count += 1;
        }
        count
    }
}
