//! The two words that bound a range of ranks, scores or names.

use super::within;
use crate::engine::args::index_range;
use crate::engine::prelude::*;
use minium_base::float;
use minium_base::float::c::parse_leniently;
use minium_types::value::sorted_set::SortedSet;
use std::ops::{Bound, Range};

#[derive(Clone, Copy, PartialEq)]
pub enum By {
    Rank,
    Score,
    Name,
}

pub enum Interval<'a> {
    Ranks {
        first: i64,
        last: i64,
        reverse: bool,
    },
    Scores((Bound<f64>, Bound<f64>)),
    Names((Bound<&'a [u8]>, Bound<&'a [u8]>)),
    /// From `+`, or up to `-`.
    Nothing,
}

impl<'a> Interval<'a> {
    /// In reverse, ranks count from the highest score, and the upper score or name is given first.
    pub fn parse(by: By, first: &'a [u8], last: &'a [u8], reverse: bool) -> Result<Self, Error> {
        let (min, max) = if reverse { (last, first) } else { (first, last) };
        match by {
            By::Rank => Ok(Self::Ranks { first: first.integer()?, last: last.integer()?, reverse }),
            By::Score => (score_bound(min).zip(score_bound(max)).map(Self::Scores))
                .ok_or(Error::Fixed("ERR min or max is not a float")),
            By::Name => match name_bound(min).zip(name_bound(max)) {
                Some(_) if min[0] == b'+' || max[0] == b'-' => Ok(Self::Nothing),
                Some(bounds) => Ok(Self::Names(bounds)),
                None => Err(Error::Fixed("ERR min or max not valid string range item")),
            },
        }
    }

    pub fn ranks_in(&self, set: &SortedSet) -> Range<usize> {
        match *self {
            Self::Ranks { first, last, reverse } => {
                within(0..set.len(), index_range(first, last, set.len()), reverse)
            }
            Self::Scores(bounds) => set.ranks_by_score(bounds),
            Self::Names(bounds) => set.ranks_by_name(bounds),
            Self::Nothing => 0..0,
        }
    }
}

fn score_bound(word: &[u8]) -> Option<Bound<f64>> {
    let limit = |text| float::parse(text).or_else(|| parse_leniently(text));
    match word {
        [b'(', text @ ..] => limit(text).map(Bound::Excluded),
        text => limit(text).map(Bound::Included),
    }
}

fn name_bound(word: &[u8]) -> Option<Bound<&[u8]>> {
    match word {
        [b'-' | b'+'] | [b'-' | b'+', 0, ..] => Some(Bound::Unbounded),
        [b'[', name @ ..] => Some(Bound::Included(name)),
        [b'(', name @ ..] => Some(Bound::Excluded(name)),
        _ => None,
    }
}
