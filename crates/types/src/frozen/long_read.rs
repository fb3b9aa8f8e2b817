//! Lists so much of a collection that writing it in one go would be a stall.
//!
//! The collection is frozen, and carries the read with it wherever it goes. Whoever holds it calls
//! `Value::advance_read` between commands. A reply that cannot wait gets the same walk at once.

use super::Freezable;
use crate::encoding::{members, quicklist, skiplist};
use crate::value::Value;
use crate::value::hash::{Field, Hash};
use crate::value::list::List;
use crate::value::set::Set;
use crate::value::sorted_set::SortedSet;
use minium_base::memory::Account;
use minium_base::resp::Reply;
use std::ops::Range;

/// How much of a value's memory one slice covers: a tenth of a millisecond's work or two.
const SLICE_BYTES: usize = 128 << 10;
/// For lists whose nodes are compressed.
const MAX_PER_SLICE: usize = 8192;
/// A read of no more slices than this is not long.
const MAX_AT_ONCE: usize = 8;

#[inline]
fn per_slice(len: usize, heap_bytes: usize) -> usize {
    (len / heap_bytes.div_ceil(SLICE_BYTES).max(1)).clamp(1, MAX_PER_SLICE)
}

#[inline]
fn is_long(count: usize, len: usize, heap_bytes: usize) -> bool {
    (heap_bytes > MAX_AT_ONCE * SLICE_BYTES || count > MAX_AT_ONCE * MAX_PER_SLICE)
        && count > MAX_AT_ONCE * per_slice(len, heap_bytes)
}

/// `write_slice` says whether its slice was the last.
fn start<C: Freezable>(
    collection: Option<&mut C>,
    mut walk: C::Walk,
    reply: &mut Reply,
    write_slice: impl Fn(&mut C::Walk, &C, &mut Reply) -> bool + Send + 'static,
) {
    let collection = collection.expect("only the large form has long reads");
    let _account = Account::Clients.enter();
    let Some(mut writer) = reply.defer() else {
        while !write_slice(&mut walk, collection, reply) {}
        return;
    };
    let mut slice = Reply::new(reply.resp3);
    let step = move |walk: &mut C::Walk, collection: &C| {
        writer.write_slice(|bytes| {
            std::mem::swap(bytes, &mut slice.bytes);
            let is_last = write_slice(walk, collection, &mut slice);
            std::mem::swap(bytes, &mut slice.bytes);
            is_last
        })
    };
    collection.start_read(walk, Box::new(step));
}

impl Set {
    #[inline]
    pub fn is_long_read(&self) -> bool {
        self.large().is_some_and(|it| is_long(it.len(), it.len(), it.heap_bytes()))
    }

    /// Writes each member. Ask `is_long_read` first, as for the other types.
    pub fn start_long_read(&mut self, reply: &mut Reply) {
        let count = per_slice(self.len(), self.heap_bytes());
        start(
            self.large_mut(),
            members::frozen::Walk::new(false),
            reply,
            move |walk, set, reply| walk.read(set, count, |member| reply.bulk(member.name())),
        );
    }
}

impl Hash {
    #[inline]
    pub fn is_long_read(&self) -> bool {
        self.large().is_some_and(|it| is_long(it.len(), it.len(), it.heap_bytes()))
    }

    /// Clients pair HKEYS with HVALS, so the order does not depend on what changes meanwhile.
    pub fn start_long_read(
        &mut self,
        reply: &mut Reply,
        write: impl Fn(&mut Reply, Field<'_>) + Send + 'static,
    ) {
        let count = per_slice(self.len(), self.heap_bytes());
        let walk = members::frozen::Walk::new(true);
        start(self.large_mut(), walk, reply, move |walk, hash, reply| {
            walk.read(hash, count, |member| write(reply, member.into()))
        });
    }
}

impl List {
    #[inline]
    pub fn is_long_read(&self, count: usize) -> bool {
        self.large().is_some_and(|it| is_long(count, it.len(), it.heap_bytes()))
    }

    pub fn start_long_read(&mut self, indexes: Range<usize>, reply: &mut Reply) {
        let count = per_slice(self.len(), self.heap_bytes());
        let walk = quicklist::frozen::Walk::new(indexes);
        start(self.large_mut(), walk, reply, move |walk, list, reply| {
            walk.read(list, count, |element| reply.bulk(element))
        });
    }
}

impl SortedSet {
    #[inline]
    pub fn is_long_read(&self, count: usize) -> bool {
        count > MAX_AT_ONCE
            && self.large().is_some_and(|it| is_long(count, it.len(), it.heap_bytes()))
    }

    pub fn start_long_read(
        &mut self,
        (ranks, reverse): (Range<usize>, bool),
        reply: &mut Reply,
        write: impl Fn(&mut Reply, (&[u8], f64)) + Send + 'static,
    ) {
        let count = per_slice(self.len(), self.heap_bytes());
        let walk = skiplist::frozen::Walk::new(ranks, reverse);
        start(self.large_mut(), walk, reply, move |walk, set, reply| {
            walk.read(set, count, |member, score| write(reply, (member, score)))
        });
    }
}

impl Value {
    pub fn is_being_read(&mut self) -> bool {
        fn has_reads(collection: &mut impl Freezable) -> bool {
            collection.tracker().has_reads()
        }
        match self {
            Value::List(list) => list.large_mut().is_some_and(has_reads),
            Value::Set(set) => set.large_mut().is_some_and(has_reads),
            Value::Hash(hash) => hash.large_mut().is_some_and(has_reads),
            Value::SortedSet(set) => set.large_mut().is_some_and(has_reads),
            Value::Module(module) => module.0.is_being_read(),
            _ => false,
        }
    }

    /// Writes one slice of its oldest long read, and says whether any is left.
    pub fn advance_read(&mut self) -> bool {
        match self {
            Value::List(list) => list.large_mut().is_some_and(Freezable::advance_read),
            Value::Set(set) => set.large_mut().is_some_and(Freezable::advance_read),
            Value::Hash(hash) => hash.large_mut().is_some_and(Freezable::advance_read),
            Value::SortedSet(set) => set.large_mut().is_some_and(Freezable::advance_read),
            Value::Module(module) => module.0.advance_read(),
            _ => false,
        }
    }
}
