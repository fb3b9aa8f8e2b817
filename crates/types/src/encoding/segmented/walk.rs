//! Ways to visit a table's elements: all at once, by cursor, at random, and by due time.

use super::tags::{Band, TAGS, tag_of};
use super::{Buckets, MIN_WIDTH_BITS, NEVER, Place, Segment, Segmented, position};

impl Place {
    /// Where a walk goes on from, after this place.
    #[inline]
    pub fn next(self) -> Self {
        Self { bucket: self.bucket + 1, ..self }
    }

    pub fn to_bits(self) -> u64 {
        u64::from(self.segment) << 32 | u64::from(self.bucket)
    }

    pub fn from_bits(bits: u64) -> Self {
        Self { segment: (bits >> 32) as u32, bucket: bits as u32 }
    }
}

/// Whether a `scan` that has come to `cursor` has gone by the place of an element with this hash.
pub fn is_scanned(cursor: u32, hash: u64) -> bool {
    let (band, tag) = (Band::from_byte((cursor >> 24) as u8), tag_of(hash));
    tag < band.first || tag < band.first + band.size && position(hash) < cursor << MIN_WIDTH_BITS
}

impl<T> Segmented<T> {
    /// The first element at `from` or after it, in the order of memory. Any place will do, but a
    /// walk that spans changes to the table may miss or repeat elements.
    #[inline]
    pub fn first_from(&self, from: Place) -> Option<Place> {
        self.first_in_segments(from, |_| true)
    }

    /// Like `first_from`, but passes over segments in which nothing is scheduled.
    #[inline]
    pub fn first_scheduled_from(&self, from: Place) -> Option<Place> {
        self.first_in_segments(from, |segment| segment.due != NEVER)
    }

    #[inline(always)]
    fn first_in_segments(
        &self,
        mut from: Place,
        is_wanted: impl Fn(&Segment<T>) -> bool,
    ) -> Option<Place> {
        loop {
            let segment = self.segments.get(from.segment as usize)?;
            let end = if is_wanted(segment) { segment.buckets.num_buckets() as u32 } else { 0 };
            let is_full = |&bucket: &u32| segment.buckets.get_bucket(bucket as usize).is_some();
            if let Some(bucket) = (from.bucket..end).find(is_full) {
                return Some(Place { bucket, ..from });
            }
            from = Place { segment: from.segment + 1, bucket: 0 };
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> + Clone {
        self.segments.iter().flat_map(|segment| segment.buckets.iter())
    }

    /// Empties the table, freeing each segment as it is passed.
    pub fn into_elements(self) -> impl Iterator<Item = T> {
        self.segments.into_iter().flat_map(|segment| segment.buckets)
    }

    /// A table of the same shape, whose elements must hash as those that they are made from.
    pub fn clone_with(&self, mut copy: impl FnMut(&T) -> T, hasher: impl Fn(&T) -> u64) -> Self {
        let segments = self.segments.iter().map(|segment| {
            let capacity = segment.buckets.capacity();
            let mut twin = Segment::new(segment.start, segment.width_bits, capacity, segment.due);
            for element in &segment.buckets {
                twin.insert(hasher(element), copy(element), &hasher);
            }
            twin
        });
        Self { directory: self.directory.clone(), segments: segments.collect(), ..*self }
    }

    /// Visits about `count` elements from `cursor` on, and returns the next cursor, or 0 at the end.
    /// A scan from 0 to 0 visits exactly once each element that was present throughout.
    ///
    /// It goes through all the segments for one band of tags, and then again for the next, since tags
    /// are found without hashing anything. A band is as wide as gives `count` elements in a segment.
    /// The cursor is the band, in its top byte, and the position that has been reached in it.
    pub fn scan<'a>(
        &'a self,
        cursor: u32,
        count: usize,
        hasher: impl Fn(&T) -> u64,
        mut visit: impl FnMut(&'a T),
    ) -> u32 {
        let count = count.clamp(1, u32::MAX as usize) as u64;
        let most_tags = count * u64::from(TAGS) / (self.len / self.segments.len()).max(1) as u64;
        let (mut band, mut from) =
            (Band::from_byte((cursor >> 24) as u8), cursor << MIN_WIDTH_BITS);
        let (mut steps, mut seen) = (0, 0);
        loop {
            if from == 0 {
                band = Band::starting_at(band.first, most_tags);
            }
            let segment = &self.segments[self.index_at(from)];
            let expected = segment.buckets.len() as u64 * u64::from(band.size) / u64::from(TAGS);
            if seen + expected.min(count) / 2 >= count || steps > count {
                return u32::from(band.to_byte()) << 24 | from >> MIN_WIDTH_BITS;
            }
            let width = 1u64 << segment.width_bits;
            let span = if expected <= 2 * count { width } else { width / expected * count + 1 };
            let end = u64::from(from) + span.next_multiple_of(1 << MIN_WIDTH_BITS);
            let range = u64::from(from)..segment.end().min(end);
            let is_whole = range.end - range.start == width;
            segment.for_each_in(band, |element| {
                if is_whole || range.contains(&u64::from(position(hasher(element)))) {
                    seen += 1;
                    visit(element);
                }
            });
            (from, steps) = (range.end as u32, steps + 1);
            if from == 0 {
                band.first += band.size;
                if band.first == TAGS {
                    return 0;
                }
            }
        }
    }

    /// The elements from `cursor` to the end of its segment, and the next cursor, or 0 at the end.
    pub fn rest_of_segment(&self, cursor: u32, hasher: impl Fn(&T) -> u64) -> (Vec<&T>, u32) {
        let segment = &self.segments[self.index_at(cursor)];
        let mut elements = Vec::from_iter(&segment.buckets);
        if cursor != segment.start {
            elements.retain(|element| position(hasher(element)) >= cursor);
        }
        (elements, segment.end() as u32)
    }

    /// Each element is equally likely.
    pub fn random(&self) -> Option<Place> {
        if self.is_empty() {
            return None;
        }
        loop {
            let segment = fastrand::usize(..self.segments.len());
            let buckets = &self.segments[segment].buckets;
            let bucket = fastrand::usize(..buckets.num_buckets());
            if buckets.get_bucket(bucket).is_some() {
                return Some(Place { segment: segment as u32, bucket: bucket as u32 });
            }
        }
    }

    /// Asks for the segment that holds `place` to be swept once the time is `due`.
    #[inline]
    pub fn schedule(&mut self, place: Place, due: i64) {
        let segment = &mut self.segments[place.segment as usize];
        segment.due = segment.due.min(due);
    }

    /// Looks at the segment at `cursor`. If it is due by `now`, `visit` gets its elements and the
    /// time it fell due, may change or remove them but not add any, and returns when it is next due.
    /// Returns that time, and the next cursor, which is 0 at the end.
    pub fn sweep(
        &mut self,
        cursor: u32,
        now: i64,
        hasher: impl Fn(&T) -> u64,
        visit: impl FnOnce(&mut Buckets<T>, i64) -> i64,
    ) -> (i64, u32) {
        let index = self.index_at(cursor);
        let segment = &mut self.segments[index];
        let next = segment.end() as u32;
        if segment.due > now {
            return (segment.due, next);
        }
        let before = segment.buckets.len();
        let due = visit(&mut segment.buckets, segment.due);
        segment.due = due;
        self.len -= before - segment.buckets.len();
        self.compact(index, &hasher);
        (due, next)
    }
}
