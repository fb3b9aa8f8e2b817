//! The sorted set: a listpack while it is small, and a skiplist from then on.
//!
//! Members are ordered by score, and by their bytes where scores are equal. No score is NaN. Every
//! kind of range is first turned into a range of ranks, which the other methods take.

mod packed;

use crate::encoding::listpack;
use crate::encoding::skiplist::{self, Skiplist};
use minium_base::config::Config;
use minium_base::memory::footprint;
use packed::Packed;
use smallvec::SmallVec;
use std::cmp::Ordering;
use std::ops::{Bound, Range, RangeBounds};

/// A member and its score.
pub type Entry<'a> = (&'a [u8], f64);

#[derive(Clone)]
pub struct SortedSet(Form);

#[derive(Clone)]
enum Form {
    Small(Packed),
    Large(Box<Skiplist>),
}

impl Default for SortedSet {
    fn default() -> Self {
        Self(Form::Small(Packed::default()))
    }
}

/// The order of a sorted set.
pub fn compare(left: &Entry<'_>, right: &Entry<'_>) -> Ordering {
    left.1.partial_cmp(&right.1).expect("no score is NaN").then_with(|| left.0.cmp(right.0))
}

impl SortedSet {
    /// A set of `entries`, whose members are distinct, in the smallest form that may hold them.
    pub fn from_entries(mut entries: Vec<Entry<'_>>, config: &Config) -> Self {
        entries.sort_unstable_by(compare);
        let lengths = entries.iter().map(|(member, _)| member.len());
        let is_small = entries.len() <= config.zset_max_listpack_entries
            && lengths.clone().all(|len| len <= config.zset_max_listpack_value)
            && lengths.map(|len| len + 16).sum::<usize>() < listpack::MAX_BYTES;
        if is_small { Self(Form::Small(Packed::from_sorted(&entries))) } else { large(entries) }
    }

    pub fn encoding(&self) -> &'static str {
        if self.is_small() { "listpack" } else { "skiplist" }
    }

    pub fn is_small(&self) -> bool {
        matches!(self.0, Form::Small(_))
    }

    pub fn heap_bytes(&self) -> usize {
        match &self.0 {
            Form::Small(packed) => packed.listpack().heap_bytes(),
            Form::Large(list) => footprint(size_of::<Skiplist>()) + list.heap_bytes(),
        }
    }

    pub(crate) fn large(&self) -> Option<&Skiplist> {
        if let Form::Large(large) = &self.0 { Some(large) } else { None }
    }

    pub(crate) fn large_mut(&mut self) -> Option<&mut Skiplist> {
        if let Form::Large(large) = &mut self.0 { Some(large) } else { None }
    }

    pub(super) fn relocate_piece(&mut self, cursor: &mut u64) -> Option<usize> {
        let Form::Large(large) = &mut self.0 else { return None };
        large.relocate_piece(cursor)
    }

    pub fn allocations(&self) -> usize {
        match &self.0 {
            Form::Small(_) => 1,
            Form::Large(list) => list.allocations(),
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        match &self.0 {
            Form::Small(packed) => packed.len(),
            Form::Large(list) => list.len(),
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Starts loading what a lookup of `member` reads: call it with round 0, and later with 1.
    #[inline]
    pub fn prefetch(&self, member: &[u8], round: u8) {
        match &self.0 {
            Form::Small(packed) if round == 0 => packed.listpack().prefetch(),
            Form::Small(_) => {}
            Form::Large(list) => list.prefetch(member, round),
        }
    }

    #[inline]
    pub fn score(&self, member: &[u8]) -> Option<f64> {
        match &self.0 {
            Form::Small(packed) => packed.find(member).map(|found| found.score),
            Form::Large(list) => list.score(member),
        }
    }

    /// How many members come before this one, and its score.
    #[inline]
    pub fn rank(&self, member: &[u8]) -> Option<(usize, f64)> {
        match &self.0 {
            Form::Small(packed) => {
                packed.find(member).map(|found| (packed.rank(&found), found.score))
            }
            Form::Large(list) => list.rank(member),
        }
    }

    /// Takes the large form now if this many members would not fit the small one.
    #[inline]
    pub fn expect(&mut self, members: usize, config: &Config) {
        if members > config.zset_max_listpack_entries && self.is_small() {
            *self = large(self.iter());
        }
    }

    /// Shows `decide` the member's score, if it has one, and stores the score that it returns.
    #[inline]
    pub fn update(
        &mut self,
        member: &[u8],
        config: &Config,
        decide: impl FnOnce(Option<f64>) -> Option<f64>,
    ) {
        let packed = match &mut self.0 {
            Form::Small(packed) => packed,
            Form::Large(list) => return list.update(member, decide),
        };
        let found = packed.find(member);
        let Some(score) = decide(found.as_ref().map(|found| found.score)) else { return };
        let fits = packed.len() < config.zset_max_listpack_entries
            && member.len() <= config.zset_max_listpack_value
            && packed.listpack().end() + member.len() < listpack::MAX_BYTES;
        if found.is_some() || fits {
            packed.put(member, score, found);
        } else {
            *self = large(packed.iter().chain([(member, score)]));
        }
    }

    /// Adds a member, or changes its score.
    pub fn insert(&mut self, member: &[u8], score: f64, config: &Config) {
        self.update(member, config, |old| (old != Some(score)).then_some(score));
    }

    pub fn remove(&mut self, member: &[u8]) -> bool {
        match &mut self.0 {
            Form::Small(packed) => packed.find(member).map(|found| packed.remove(found)).is_some(),
            Form::Large(list) => list.remove(member),
        }
    }

    pub fn remove_range(&mut self, ranks: Range<usize>) {
        match &mut self.0 {
            Form::Small(packed) => packed.remove_range(ranks),
            Form::Large(list) => list.remove_range(ranks),
        }
    }

    pub fn ranks_by_score(&self, scores: impl RangeBounds<f64>) -> Range<usize> {
        self.ranks_between(scores, |&limit, or_equal| {
            let is_before = |score: f64| score < limit || (or_equal && score == limit);
            match &self.0 {
                Form::Small(packed) => packed.iter().take_while(|entry| is_before(entry.1)).count(),
                Form::Large(list) => list.partition_by_score(is_before),
            }
        })
    }

    /// The result has a meaning only if all scores are equal.
    pub fn ranks_by_name(&self, names: (Bound<&[u8]>, Bound<&[u8]>)) -> Range<usize> {
        self.ranks_between::<&[u8]>(names, |&limit, or_equal| {
            let is_before = |name: &[u8]| if or_equal { name <= limit } else { name < limit };
            match &self.0 {
                Form::Small(packed) => packed.iter().take_while(|entry| is_before(entry.0)).count(),
                Form::Large(list) => list.partition_by_name(is_before),
            }
        })
    }

    /// `count_below` counts the members below a limit, and those equal to it too if asked.
    fn ranks_between<T>(
        &self,
        bounds: impl RangeBounds<T>,
        count_below: impl Fn(&T, bool) -> usize,
    ) -> Range<usize> {
        let start = match bounds.start_bound() {
            Bound::Included(limit) => count_below(limit, false),
            Bound::Excluded(limit) => count_below(limit, true),
            Bound::Unbounded => 0,
        };
        let end = match bounds.end_bound() {
            Bound::Included(limit) => count_below(limit, true),
            Bound::Excluded(limit) => count_below(limit, false),
            Bound::Unbounded => self.len(),
        };
        start..end.max(start)
    }

    /// Every member, from the lowest score up.
    pub fn iter(&self) -> impl Iterator<Item = Entry<'_>> + Clone {
        self.range(0..self.len())
    }

    /// The members at `ranks`, which must all exist, from the lowest score up.
    #[inline]
    pub fn range(&self, ranks: Range<usize>) -> impl Iterator<Item = Entry<'_>> + Clone {
        match &self.0 {
            Form::Small(packed) => Iter::Small(packed.range(ranks)),
            Form::Large(list) => Iter::Large(list.range(ranks, false)),
        }
    }

    /// Like `range`, in either direction.
    #[inline]
    pub fn visit<'a>(&'a self, ranks: Range<usize>, reverse: bool, visit: impl FnMut(Entry<'a>)) {
        match &self.0 {
            // A listpack can be read only forwards.
            Form::Small(packed) if reverse => {
                let mut entries = SmallVec::<[Entry<'a>; 128]>::new();
                entries.extend(packed.range(ranks));
                entries.iter().rev().copied().for_each(visit);
            }
            Form::Small(packed) => packed.range(ranks).for_each(visit),
            Form::Large(list) => list.range(ranks, reverse).for_each(visit),
        }
    }

    /// Visits about `count` members from `cursor` on, and returns the next cursor, or 0 at the end.
    /// A small set is visited whole.
    pub fn scan(&self, cursor: u32, count: usize, mut visit: impl FnMut(&[u8], f64)) -> u32 {
        match &self.0 {
            Form::Small(packed) => {
                packed.iter().for_each(|(member, score)| visit(member, score));
                0
            }
            Form::Large(list) => list.scan(cursor, count, visit),
        }
    }
}

#[cold]
fn large<'a>(entries: impl IntoIterator<Item = Entry<'a>>) -> SortedSet {
    let mut list = Box::<Skiplist>::default();
    for (member, score) in entries {
        list.update(member, |_| Some(score));
    }
    SortedSet(Form::Large(list))
}

#[derive(Clone)]
enum Iter<'a> {
    Small(packed::Iter<'a>),
    Large(skiplist::Iter<'a>),
}

impl<'a> Iterator for Iter<'a> {
    type Item = Entry<'a>;

    #[inline]
    fn next(&mut self) -> Option<Entry<'a>> {
        match self {
            Self::Small(entries) => entries.next(),
            Self::Large(entries) => entries.next(),
        }
    }
}
