//! A run of stream entries in one allocation.
//!
//! ```text
//! node    | count | name ... | entry | entry | ...
//!
//! entry   | size | flags | ms | seq | value ...              | size, reversed |   SHARES_NAMES
//!         | size | flags | ms | seq | count | name value ... | size, reversed |   otherwise
//!                <------------------ size ------------------->
//! ```
//!
//! `flags` is one byte. Every number is a varint, and a name or a value is its length and then its
//! bytes. The node opens with the field names of its first entry, which most entries repeat and so
//! leave out. `ms` counts from the node's first ID, and so does `seq` within that millisecond.
//!
//! The size at each end lets a search step over an entry in either direction without reading its
//! fields, so a reader near the end of a stream does not walk the whole node. The counts are kept
//! outside the bytes, so adding an entry only appends. Deleting one only sets a flag.
//!
//! Invariants: IDs rise, deleted entries included, and `start` is at a live entry or at the end.

mod entry;
mod id;
#[cfg(test)]
mod tests;
mod varint;
mod weight;

pub use entry::{Entry, Fields};
pub use id::Id;

use entry::{Run, take_string};
use minium_base as base;
use minium_base::{bytes, memory};

const DELETED: u8 = 1;
const SHARES_NAMES: u8 = 2;

/// The most that a node weighs, and the most bytes of names and values in one entry.
pub const MAX_BYTES: usize = 1 << 30;
/// A larger buffer is not kept for the next node.
const MAX_REUSED_BYTES: usize = 8192;

/// When a node is full. Zero means no limit.
#[derive(Clone, Copy)]
pub struct Limits {
    pub bytes: usize,
    pub entries: usize,
}

/// Wherever a method takes `words`, they are an entry's names and values, alternating.
#[derive(Clone, Default)]
pub struct Node {
    bytes: Vec<u8>,
    first_id: Id,
    last_id: Id,
    /// The offset of the first live entry.
    start: usize,
    /// Without the two counts below, whose weight varies.
    weight: usize,
    live: u32,
    deleted: u32,
}

impl Node {
    /// How many live entries it has.
    #[inline]
    pub fn len(&self) -> usize {
        self.live as usize
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.live == 0
    }

    /// Whether it has never had an entry.
    #[inline]
    pub fn is_blank(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The first ID that it was given, though that entry may have been deleted since.
    #[inline]
    pub fn first_id(&self) -> Id {
        self.first_id
    }

    /// The last ID that it was given, though that entry may have been deleted since.
    #[inline]
    pub fn last_id(&self) -> Id {
        self.last_id
    }

    pub fn heap_bytes(&self) -> usize {
        memory::footprint(self.bytes.capacity())
    }

    /// Starts loading what `push` will touch.
    #[inline]
    pub fn prefetch(&self) {
        let end = self.bytes.as_ptr_range().end;
        for address in [self.bytes.as_ptr(), end, end.wrapping_add(64)] {
            base::prefetch(address);
        }
    }

    /// Whether an entry with `payload` bytes of names and values belongs in a new node.
    #[inline]
    pub fn is_full(&self, payload: usize, limits: Limits) -> bool {
        let (live, deleted) = (self.live as usize, self.deleted as usize);
        let weight = self.weight + weight::of_count(live) + weight::of_count(deleted);
        let most_bytes = if limits.bytes == 0 { MAX_BYTES } else { limits.bytes.min(MAX_BYTES) };
        weight + payload >= most_bytes || (limits.entries != 0 && live + deleted >= limits.entries)
    }

    /// Appends an entry, whose `id` is above `last_id`.
    #[inline]
    pub fn push(&mut self, id: Id, words: &[&[u8]]) {
        debug_assert!(id > self.last_id && words.len().is_multiple_of(2));
        if self.is_blank() {
            self.open(id, words);
        }
        let pairs = words.as_chunks::<2>().0;
        let shares_names = self.has_names_of(pairs);
        let ms = id.ms - self.first_id.ms;
        let seq = id.seq - if ms == 0 { self.first_id.seq } else { 0 };
        let strings: usize = if shares_names {
            pairs.iter().map(|[_, value]| string_size(value)).sum()
        } else {
            varint::size(pairs.len() as u64) + words.iter().copied().map(string_size).sum::<usize>()
        };
        let size = 1 + varint::size(ms) + varint::size(seq) + strings;

        self.reserve(size + 2 * varint::size(size as u64));
        let bytes = &mut self.bytes;
        varint::push(bytes, size as u64);
        bytes.push(if shares_names { SHARES_NAMES } else { 0 });
        varint::push(bytes, ms);
        varint::push(bytes, seq);
        if shares_names {
            pairs.iter().for_each(|[_, value]| push_string(bytes, value));
        } else {
            varint::push(bytes, pairs.len() as u64);
            words.iter().for_each(|word| push_string(bytes, word));
        }
        varint::push_reversed(bytes, size as u64);

        self.weight += weight::of_entry(self.first_id, id, words, shares_names);
        self.last_id = id;
        self.live += 1;
    }

    /// The field names that the node opens with. It is not blank.
    pub fn names(&self) -> impl Iterator<Item = &[u8]> {
        let mut names = &self.bytes[..];
        (0..varint::take(&mut names)).map(move |_| take_string(&mut names))
    }

    /// Gives a blank node its first ID and its names.
    #[cold]
    pub fn open(&mut self, id: Id, words: &[&[u8]]) {
        varint::push(&mut self.bytes, words.len() as u64 / 2);
        words.iter().step_by(2).for_each(|name| push_string(&mut self.bytes, name));
        self.first_id = id;
        self.start = self.bytes.len();
        self.weight = weight::of_header(words);
    }

    #[inline(always)]
    fn has_names_of(&self, pairs: &[[&[u8]; 2]]) -> bool {
        let mut names = &self.bytes[..];
        varint::take(&mut names) == pairs.len() as u64
            && pairs.iter().all(|[name, _]| bytes::equal(take_string(&mut names), name))
    }

    /// Doubles to a size that the allocator gives whole, unless one entry needs more than that.
    #[inline(always)]
    fn reserve(&mut self, more: usize) {
        let (len, capacity) = (self.bytes.len(), self.bytes.capacity());
        if capacity - len < more {
            std::hint::cold_path();
            let doubled = (capacity + 1).next_power_of_two();
            self.bytes.reserve_exact(memory::footprint(len + more).max(doubled) - len);
        }
    }

    /// Moves the entries to a node with no spare room, and leaves this one blank. It keeps a
    /// buffer of the usual size, so a growing stream allocates once for each node.
    pub fn seal(&mut self) -> Node {
        let mut sealed = std::mem::take(self);
        if sealed.bytes.len() > MAX_REUSED_BYTES {
            sealed.bytes.shrink_to_fit();
        } else {
            let exact = sealed.bytes.clone();
            self.bytes = std::mem::replace(&mut sealed.bytes, exact);
            self.bytes.clear();
        }
        sealed
    }

    #[inline(always)]
    fn run(&self, start: usize, end: usize) -> Run<'_> {
        Run { node: &self.bytes, base: self.first_id, rest: &self.bytes[start..end] }
    }

    /// The offset of the first entry from `start` on whose ID is at least `id`, or the end.
    fn seek(&self, id: Id) -> usize {
        let end = self.bytes.len();
        if id <= self.first_id {
            return self.start;
        } else if id > self.last_id {
            return end;
        }
        let mut run = self.run(self.start, end);
        let mut left = run.rest.len();
        if id.number() - self.first_id.number() < self.last_id.number() - id.number() {
            while run.next().is_some_and(|entry| entry.id < id) {
                left = run.rest.len();
            }
            end - left
        } else {
            while run.next_back().is_some_and(|entry| entry.id >= id) {
                left = run.rest.len();
            }
            self.start + left
        }
    }

    /// The live entries whose IDs are at least `id`, oldest first.
    #[inline]
    pub fn entries_from(&self, id: Id) -> impl Iterator<Item = Entry<'_>> {
        self.run(self.seek(id), self.bytes.len()).filter(Entry::is_live)
    }

    /// The live entries whose IDs are at most `id`, newest first.
    #[inline]
    pub fn entries_back_from(&self, id: Id) -> impl Iterator<Item = Entry<'_>> {
        let end = id.next().map_or(self.bytes.len(), |after| self.seek(after));
        self.run(self.start, end).rev().filter(Entry::is_live)
    }

    pub fn get(&self, id: Id) -> Option<Entry<'_>> {
        self.live_entry_at(self.seek(id), id)
    }

    fn live_entry_at(&self, offset: usize, id: Id) -> Option<Entry<'_>> {
        self.run(offset, self.bytes.len()).next().filter(|entry| entry.id == id && entry.is_live())
    }

    /// Deletes an entry, and says whether it was there.
    pub fn remove(&mut self, id: Id) -> bool {
        let offset = self.seek(id);
        if self.live_entry_at(offset, id).is_none() {
            return false;
        }
        let size = varint::take(&mut &self.bytes[offset..]);
        self.bytes[offset + varint::size(size)] |= DELETED;
        self.live -= 1;
        self.deleted += 1;
        self.remove_while(|_| false);
        true
    }

    /// Deletes live entries, oldest first, while `is_unwanted` holds. Returns how many.
    #[inline]
    pub fn remove_while(&mut self, mut is_unwanted: impl FnMut(Id) -> bool) -> usize {
        let mut run = self.run(self.start, self.bytes.len());
        let (mut left, mut removed) = (run.rest.len(), 0);
        while let Some(entry) = run.next()
            && (!entry.is_live() || is_unwanted(entry.id))
        {
            removed += u32::from(entry.is_live());
            left = run.rest.len();
        }
        self.start = self.bytes.len() - left;
        self.live -= removed;
        self.deleted += removed;
        removed as usize
    }
}

#[inline(always)]
fn string_size(string: &[u8]) -> usize {
    varint::size(string.len() as u64) + string.len()
}

#[inline(always)]
fn push_string(bytes: &mut Vec<u8>, string: &[u8]) {
    varint::push(bytes, string.len() as u64);
    bytes::append(bytes, [string]);
}
