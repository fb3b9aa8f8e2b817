//! A hash table that grows and shrinks one small segment at a time, so it never pauses to rehash.
//!
//! ```text
//! hash   63     57 56 55                 24 23      11 10      0
//!        | tag    |  | position            |          | bucket  |
//!          hashbrown    picks the segment               hashbrown
//!
//! directory   [ 0 | 0 | 1 | 2 ]      indexed by the position's leading bits
//!               |___|   |   |
//! segments    [   A   | B | C ]      each a hashbrown table that owns one range of positions
//! ```
//!
//! A full segment splits its range in two, and two sparse neighbours merge. An element's position
//! never changes, nor does its tag, so a cursor made of them survives both.
//!
//! The table does not know how to hash its elements: calls that may move them take a `hasher`.
//! It is tuned for elements of four, six or eight bytes.

mod allocator;
mod tags;
mod walk;

#[cfg(test)]
mod tests;

pub use walk::is_scanned;

use allocator::SegmentAllocator;
use hashbrown::HashTable;
use minium_base::{memory, prefetch};

const SEGMENT_BUCKETS: usize = 2048;
const SEGMENT_CAPACITY: usize = SEGMENT_BUCKETS / 8 * 7;
/// Neighbours merge when together they are this small.
const MERGE_AT: usize = SEGMENT_CAPACITY / 2;
/// Colliding hashes could otherwise double the directory without end.
const MAX_DIRECTORY_ENTRIES_PER_SEGMENT: usize = 16;
/// No segment's range is narrower, so that a scan's cursor can leave these bits out.
const MIN_WIDTH_BITS: u32 = 8;

/// The time in a segment that nothing is due in.
pub const NEVER: i64 = i64::MAX;

pub type Buckets<T> = HashTable<T, SegmentAllocator>;

pub struct Segmented<T> {
    directory: Vec<u32>,
    /// A position shifted right by this is an index into the directory.
    shift: u32,
    segments: Vec<Segment<T>>,
    len: usize,
}

struct Segment<T> {
    buckets: Buckets<T>,
    /// The address of hashbrown's control bytes, once it has held an element.
    control: usize,
    /// The range of positions is `start..start + (1 << width_bits)`.
    start: u32,
    width_bits: u32,
    /// See `Segmented::sweep`.
    due: i64,
}

/// Where an element is, until the next insertion or removal.
#[derive(Clone, Copy, Default)]
pub struct Place {
    segment: u32,
    bucket: u32,
}

/// Bends evenly spread hashes so that one end of the range is twice as dense as the other.
/// Segments then fill at different times, and memory per element is the same at every size.
#[inline(always)]
pub fn position(hash: u64) -> u32 {
    let even = (hash >> 24) as u32;
    let bend = (u64::from(even) * u64::from(!even)) >> 32;
    even + ((bend * 11) >> 5) as u32
}

impl<T> Segment<T> {
    fn new(start: u32, width_bits: u32, capacity: usize, due: i64) -> Self {
        let buckets = Buckets::with_capacity_in(capacity, SegmentAllocator);
        Self { buckets, control: 0, start, width_bits, due }
    }

    fn end(&self) -> u64 {
        u64::from(self.start) + (1 << self.width_bits)
    }

    #[inline]
    fn insert(&mut self, hash: u64, element: T, hasher: impl Fn(&T) -> u64) -> u32 {
        let entry = self.buckets.insert_unique(hash, element, hasher);
        let bucket = entry.bucket_index();
        // hashbrown lays buckets out backwards from its control bytes.
        self.control = std::ptr::from_ref(entry.get()).addr() + (bucket + 1) * size_of::<T>();
        bucket as u32
    }

    /// Moves the elements to a new table, which has no tombstones.
    fn rebuild(&mut self, capacity: usize, hasher: &impl Fn(&T) -> u64) {
        let fresh = Self::new(self.start, self.width_bits, capacity, self.due);
        for (hash, element) in std::mem::replace(self, fresh).into_hashed(hasher) {
            self.insert(hash, element, hasher);
        }
    }

    /// Hashes everything first, in a loop tight enough for its cache misses to overlap.
    fn into_hashed(self, hasher: &impl Fn(&T) -> u64) -> impl Iterator<Item = (u64, T)> {
        let hashes: Vec<u64> = self.buckets.iter().map(hasher).collect();
        hashes.into_iter().zip(self.buckets)
    }
}

impl<T> Default for Segmented<T> {
    fn default() -> Self {
        Self::with_capacity(0)
    }
}

impl<T> Segmented<T> {
    /// Makes room for `capacity` elements, or for one segment's worth if that is less.
    pub fn with_capacity(capacity: usize) -> Self {
        let segment = Segment::new(0, 32, capacity.min(SEGMENT_CAPACITY), NEVER);
        Self { directory: vec![0], shift: 32, segments: vec![segment], len: 0 }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The table's own memory, without whatever its elements point to.
    pub fn heap_bytes(&self) -> usize {
        let buckets = |segment: &Segment<T>| match segment.buckets.allocation_size() {
            0 => 0,
            size => allocator::footprint(size),
        };
        memory::footprint(self.directory.capacity() * size_of::<u32>())
            + memory::footprint(self.segments.capacity() * size_of::<Segment<T>>())
            + self.segments.iter().map(buckets).sum::<usize>()
    }

    #[inline(always)]
    fn index_at(&self, position: u32) -> usize {
        self.directory[(u64::from(position) >> self.shift) as usize] as usize
    }

    #[inline(always)]
    fn segment_for(&self, hash: u64) -> &Segment<T> {
        &self.segments[self.index_at(position(hash))]
    }

    /// The first step of a prefetched lookup: starts loading the buckets where `hash` belongs.
    #[inline(always)]
    pub fn prefetch(&self, hash: u64) {
        let segment = self.segment_for(hash);
        let bucket = hash as usize & segment.buckets.num_buckets().wrapping_sub(1);
        prefetch(segment.control.wrapping_add(bucket) as *const u8);
        prefetch(segment.control.wrapping_sub((bucket + 1) * size_of::<T>()) as *const u8);
    }

    /// The second step: the element that a lookup will most likely find, if it finds any.
    #[inline(always)]
    pub fn likely(&self, hash: u64) -> Option<&T> {
        self.segment_for(hash).buckets.iter_hash(hash).next()
    }

    #[inline(always)]
    pub fn find(&self, hash: u64, is_match: impl FnMut(&T) -> bool) -> Option<&T> {
        self.segment_for(hash).buckets.find(hash, is_match)
    }

    #[inline(always)]
    pub fn locate(&self, hash: u64, is_match: impl FnMut(&T) -> bool) -> Option<Place> {
        let segment = self.index_at(position(hash));
        let bucket = self.segments[segment].buckets.find_bucket_index(hash, is_match)?;
        Some(Place { segment: segment as u32, bucket: bucket as u32 })
    }

    #[inline(always)]
    pub fn at(&self, place: Place) -> &T {
        let buckets = &self.segments[place.segment as usize].buckets;
        buckets.get_bucket(place.bucket as usize).expect("a current place")
    }

    #[inline(always)]
    pub fn at_mut(&mut self, place: Place) -> &mut T {
        let buckets = &mut self.segments[place.segment as usize].buckets;
        buckets.get_bucket_mut(place.bucket as usize).expect("a current place")
    }

    /// Adds an element that is not in the table yet.
    #[inline]
    pub fn insert(&mut self, hash: u64, element: T, hasher: impl Fn(&T) -> u64) -> Place {
        let mut index = self.index_at(position(hash));
        let buckets = &self.segments[index].buckets;
        if buckets.len() == buckets.capacity() && buckets.num_buckets() >= SEGMENT_BUCKETS {
            self.make_room(index, &hasher);
            index = self.index_at(position(hash));
        }
        self.len += 1;
        Place { segment: index as u32, bucket: self.segments[index].insert(hash, element, hasher) }
    }

    #[inline]
    pub fn remove(&mut self, place: Place, hasher: impl Fn(&T) -> u64) -> T {
        let buckets = &mut self.segments[place.segment as usize].buckets;
        let entry = buckets.get_bucket_entry(place.bucket as usize).ok().expect("a current place");
        let element = entry.remove().0;
        self.len -= 1;
        if buckets.len() <= buckets.num_buckets() / 4 {
            self.compact(place.segment as usize, &hasher);
        }
        element
    }

    /// Splits or rebuilds a segment that hashbrown would otherwise double.
    #[cold]
    fn make_room(&mut self, index: usize, hasher: &impl Fn(&T) -> u64) {
        let segment = &mut self.segments[index];
        if segment.buckets.len() < SEGMENT_CAPACITY / 8 * 7 {
            return segment.rebuild(SEGMENT_CAPACITY, hasher);
        }
        let (start, width_bits, due) = (segment.start, segment.width_bits, segment.due);
        if width_bits == self.shift {
            let most = self.segments.len() * MAX_DIRECTORY_ENTRIES_PER_SEGMENT;
            if self.shift == MIN_WIDTH_BITS || self.directory.len() >= most {
                return;
            }
            self.directory = self.directory.iter().flat_map(|&entry| [entry; 2]).collect();
            self.shift -= 1;
        }
        let half = |start| Segment::new(start, width_bits - 1, SEGMENT_CAPACITY, due);
        let middle = start + (1 << (width_bits - 1));
        let whole = std::mem::replace(&mut self.segments[index], half(start));
        self.segments.push(half(middle));
        let halves = [index, self.segments.len() - 1];
        self.enter_in_directory(halves[1]);
        for (hash, element) in whole.into_hashed(hasher) {
            let half = halves[usize::from(position(hash) >= middle)];
            self.segments[half].insert(hash, element, hasher);
        }
    }

    /// Merges a sparse segment with its neighbour, or shrinks it if it is the only one.
    fn compact(&mut self, mut index: usize, hasher: &impl Fn(&T) -> u64) {
        while self.segments.len() > 1 {
            let segment = &self.segments[index];
            let other = self.index_at(segment.start ^ (1 << segment.width_bits));
            let neighbour = &self.segments[other];
            if neighbour.width_bits != segment.width_bits
                || neighbour.buckets.len() + segment.buckets.len() > MERGE_AT
            {
                return;
            }
            let gone = index.max(other);
            index = index.min(other);
            let absorbed = self.segments.swap_remove(gone);
            if gone < self.segments.len() {
                self.enter_in_directory(gone);
            }
            let kept = &mut self.segments[index];
            kept.start = kept.start.min(absorbed.start);
            kept.width_bits += 1;
            kept.due = kept.due.min(absorbed.due);
            if kept.buckets.capacity() < MERGE_AT {
                kept.rebuild(SEGMENT_CAPACITY, hasher);
            }
            for (hash, element) in absorbed.into_hashed(hasher) {
                kept.insert(hash, element, hasher);
            }
            self.enter_in_directory(index);
        }
        if self.directory.len() > 1 {
            (self.directory, self.shift) = (vec![0], 32);
            self.segments.shrink_to_fit();
        }
        let only = &mut self.segments[0];
        if only.buckets.num_buckets() > 16 && self.len <= only.buckets.num_buckets() / 8 {
            only.rebuild(self.len * 2, hasher);
        }
    }

    fn enter_in_directory(&mut self, index: usize) {
        let segment = &self.segments[index];
        let entries = (u64::from(segment.start) >> self.shift) as usize
            ..(segment.end() >> self.shift) as usize;
        self.directory[entries].fill(index as u32);
    }
}
