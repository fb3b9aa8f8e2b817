//! The sorted set commands.

pub(super) mod add;
mod algebra;
mod interval;
mod members;
mod pop;
mod ranges;
mod sampling;

use crate::engine::prelude::*;
use minium_types::value::sorted_set::{Entry, SortedSet};
use minium_types::value::{Collection, Value};
use std::ops::Range;

pub const COMMANDS: &[&[Command]] = &[
    add::COMMANDS,
    members::COMMANDS,
    ranges::COMMANDS,
    pop::COMMANDS,
    algebra::COMMANDS,
    sampling::COMMANDS,
];

const READ: &[KeySpec] = &[KeySpec::at(1, "RO access")];

const fn event(name: &'static str) -> Event {
    Event(Class::SortedSet, name)
}

/// Prefetches for a command whose word at `MEMBER` is usually a member.
pub(super) fn prefetch_member<const MEMBER: usize>(value: &Value, words: &[&[u8]], round: u8) {
    if let (Some(set), Some(member)) = (SortedSet::of(value), words.get(MEMBER)) {
        set.prefetch(member, round);
    }
}

/// How a reply lists members.
#[derive(Clone, Copy, PartialEq)]
enum Listing {
    Members,
    /// Each member, then its score.
    Flat,
    /// An array of two for each member and its score.
    Pairs,
}

impl Listing {
    /// The usual listing: scores are paired with their members only in RESP3.
    fn new(with_scores: bool, reply: &Reply) -> Self {
        match (with_scores, reply.resp3) {
            (false, _) => Self::Members,
            (true, false) => Self::Flat,
            (true, true) => Self::Pairs,
        }
    }

    fn begin(self, members: usize, reply: &mut Reply) {
        reply.array(if self == Self::Flat { members * 2 } else { members });
    }

    #[inline]
    fn write(self, (member, score): Entry<'_>, reply: &mut Reply) {
        if self == Self::Pairs {
            reply.array(2);
        }
        reply.bulk(member);
        if self != Self::Members {
            reply.double(score);
        }
    }

    fn write_range(self, set: &SortedSet, ranks: Range<usize>, reverse: bool, reply: &mut Reply) {
        self.begin(ranks.len(), reply);
        set.visit(ranks, reverse, |entry| self.write(entry, reply));
    }
}

/// Replaces whatever `key` holds with `set`, or deletes it if that is empty, and replies with its size.
pub(super) fn store(
    db: &mut Db<'_>,
    key: Key<'_>,
    set: SortedSet,
    event: Event,
    reply: &mut Reply,
) {
    reply.count(set.len());
    if set.is_empty() {
        db.delete(key);
    } else {
        db.slot(key).set(set, None);
        db.replaced(key, event);
    }
}

/// The ranks of the members that are at `positions` when `ranks` is read in one direction.
fn within(ranks: Range<usize>, positions: Range<usize>, reverse: bool) -> Range<usize> {
    let (start, end) = (positions.start.min(ranks.len()), positions.end.min(ranks.len()));
    if reverse {
        ranks.end - end..ranks.end - start
    } else {
        ranks.start + start..ranks.start + end
    }
}

/// Removes `ranks`, or says that they are the whole set. The caller then deletes its key instead,
/// which frees a large set off the hot path.
fn remove_unless_all(set: &mut SortedSet, ranks: Range<usize>) -> bool {
    let is_all = ranks.len() == set.len();
    if !is_all {
        set.remove_range(ranks);
    }
    is_all
}
