//! Union, intersection and difference. A plain set may be an input, with every score 1.

use super::{Listing, event, store};
use crate::engine::prelude::*;
use hashbrown::HashTable;
use minium_base::float;
use minium_base::hash::hash;
use minium_types::value::set::Set;
use minium_types::value::sorted_set::{Entry, SortedSet, compare};
use std::ops::Range;

const INPUTS: &[KeySpec] = &[KeySpec::counted(1, "RO access")];
const TARGET_AND_INPUTS: &[KeySpec] =
    &[KeySpec::at(1, "OW update"), KeySpec::counted(2, "RO access")];

pub const COMMANDS: &[Command] = &[
    Command::new("zunion", -3, "readonly @sortedset", |db, args, reply| {
        list(db, args, Operation::Union, "zunion", reply)
    })
    .keys(INPUTS)
    .usage(
        "<numkeys:int> <key>... [WEIGHTS <weight:int>...] [AGGREGATE (SUM | MIN | \
             MAX | COUNT)] [WITHSCORES]",
    )
    .about("6.2.0", "Lists the members that are in any of several sorted sets."),
    Command::new("zinter", -3, "readonly @sortedset", |db, args, reply| {
        list(db, args, Operation::Intersection, "zinter", reply)
    })
    .keys(INPUTS)
    .usage(
        "<numkeys:int> <key>... [WEIGHTS <weight:int>...] [AGGREGATE (SUM | MIN | \
             MAX | COUNT)] [WITHSCORES]",
    )
    .about("6.2.0", "Lists the members that are in all of several sorted sets."),
    Command::new("zdiff", -3, "readonly @sortedset", |db, args, reply| {
        list(db, args, Operation::Difference, "zdiff", reply)
    })
    .keys(INPUTS)
    .usage("<numkeys:int> <key>... [WITHSCORES]")
    .about("6.2.0", "Lists the members that only the first of several sorted sets has."),
    Command::new("zunionstore", -4, "write denyoom @sortedset", |db, args, reply| {
        save(db, args, Operation::Union, "zunionstore", reply)
    })
    .keys(TARGET_AND_INPUTS)
    .usage(
        "<destination:key> <numkeys:int> <key:key2>... [WEIGHTS <weight:int>...] \
             [AGGREGATE (SUM | MIN | MAX | COUNT)]",
    )
    .about("2.0.0", "Saves the members that are in any of several sorted sets."),
    Command::new("zinterstore", -4, "write denyoom @sortedset", |db, args, reply| {
        save(db, args, Operation::Intersection, "zinterstore", reply)
    })
    .keys(TARGET_AND_INPUTS)
    .usage(
        "<destination:key> <numkeys:int> <key:key2>... [WEIGHTS <weight:int>...] \
             [AGGREGATE (SUM | MIN | MAX | COUNT)]",
    )
    .about("2.0.0", "Saves the members that are in all of several sorted sets."),
    Command::new("zdiffstore", -4, "write denyoom @sortedset", |db, args, reply| {
        save(db, args, Operation::Difference, "zdiffstore", reply)
    })
    .keys(TARGET_AND_INPUTS)
    .usage("<destination:key> <numkeys:int> <key:key2>...")
    .about("6.2.0", "Saves the members that only the first of several sorted sets has."),
    Command::new("zintercard", -3, "readonly @sortedset", zintercard)
        .keys(INPUTS)
        .usage("<numkeys:int> <key>... [LIMIT <limit:int>]")
        .about("7.0.0", "Counts the members that are in all of several sorted sets."),
];

#[derive(Clone, Copy, PartialEq)]
enum Operation {
    Union,
    Intersection,
    Difference,
}

#[derive(Clone, Copy, PartialEq)]
enum Aggregate {
    Sum,
    Min,
    Max,
    /// A sum in which every score is 1.
    Count,
}

impl Aggregate {
    fn parse(word: &[u8]) -> Result<Self, Error> {
        let names =
            [("sum", Self::Sum), ("min", Self::Min), ("max", Self::Max), ("count", Self::Count)];
        names.into_iter().find(|(name, _)| word.is(name)).map(|named| named.1).ok_or(Error::SYNTAX)
    }

    /// `score` may be NaN, but neither `total` nor the result is.
    fn apply(self, total: f64, score: f64) -> f64 {
        match self {
            Self::Sum | Self::Count => nan_to_zero(total + score),
            Self::Min if score < total => score,
            Self::Max if score > total => score,
            _ => total,
        }
    }
}

fn nan_to_zero(score: f64) -> f64 {
    if score.is_nan() { 0.0 } else { score }
}

enum Members<'a> {
    None,
    Plain(&'a Set),
    Sorted(&'a SortedSet),
}

/// Its scores are weighted, so one is NaN where zero meets infinity.
struct Input<'a> {
    members: Members<'a>,
    weight: f64,
    ignores_scores: bool,
}

impl Input<'_> {
    fn weigh(&self, score: f64) -> f64 {
        if self.ignores_scores { self.weight } else { score * self.weight }
    }

    fn len(&self) -> usize {
        match self.members {
            Members::None => 0,
            Members::Plain(set) => set.len(),
            Members::Sorted(set) => set.len(),
        }
    }

    fn score(&self, member: &[u8]) -> Option<f64> {
        match self.members {
            Members::None => None,
            Members::Plain(set) => set.contains(member).then_some(self.weight),
            Members::Sorted(set) => set.score(member).map(|score| self.weigh(score)),
        }
    }

    /// Visits members for as long as `visit` returns true.
    fn visit_while(&self, mut visit: impl FnMut(&[u8], f64) -> bool) -> bool {
        match self.members {
            Members::None => true,
            Members::Plain(set) => {
                set.iter().all(|member| member.spell(|member| visit(member, self.weight)))
            }
            Members::Sorted(set) => set.iter().all(|entry| visit(entry.0, self.weigh(entry.1))),
        }
    }

    fn for_each(&self, mut visit: impl FnMut(&[u8], f64)) {
        self.visit_while(|member, score| {
            visit(member, score);
            true
        });
    }
}

/// Looks up the keys whose count is the first of `words`, and returns the words after them too.
fn inputs<'d, 'w>(
    db: &'d Db<'_>,
    words: &'w [&'w [u8]],
    command: &str,
) -> Result<(Vec<Input<'d>>, &'w [&'w [u8]]), Error> {
    let count = words[0].integer()?;
    if count < 1 {
        return Err(format!("ERR at least 1 input key is needed for '{command}' command").into());
    }
    let (keys, options) = words[1..].split_at_checked(count as usize).ok_or(Error::SYNTAX)?;
    let look_up = |key: &&[u8]| {
        let members = match db.read(Key::new(key)) {
            None => Members::None,
            Some(record) => (record.collection().map(Members::Sorted))
                .or_else(|_| record.collection().map(Members::Plain))?,
        };
        Ok(Input { members, weight: 1.0, ignores_scores: false })
    };
    Ok((keys.iter().map(look_up).collect::<Result<_, Error>>()?, options))
}

/// A result as it is built. Its names share one buffer.
#[derive(Default)]
struct Scored {
    names: Vec<u8>,
    entries: Vec<(Range<usize>, f64)>,
}

impl Scored {
    fn push(&mut self, member: &[u8], score: f64) {
        self.entries.push((self.names.len()..self.names.len() + member.len(), score));
        self.names.extend_from_slice(member);
    }

    fn name(&self, position: usize) -> &[u8] {
        &self.names[self.entries[position].0.clone()]
    }

    fn entries(&self) -> Vec<Entry<'_>> {
        self.entries.iter().map(|(name, score)| (&self.names[name.clone()], *score)).collect()
    }
}

struct Union {
    scored: Scored,
    positions: HashTable<usize>,
}

impl Union {
    fn of(inputs: &[Input<'_>], aggregate: Aggregate) -> Self {
        let largest = inputs.iter().map(Input::len).max().unwrap_or(0);
        let mut union =
            Self { scored: Scored::default(), positions: HashTable::with_capacity(largest) };
        for input in inputs {
            input.for_each(|member, score| union.add(member, nan_to_zero(score), aggregate));
        }
        union
    }

    fn position(&self, member: &[u8]) -> Option<usize> {
        self.positions.find(hash(member), |&at| self.scored.name(at) == member).copied()
    }

    fn add(&mut self, member: &[u8], score: f64, aggregate: Aggregate) {
        if let Some(position) = self.position(member) {
            let total = &mut self.scored.entries[position].1;
            *total = aggregate.apply(*total, score);
        } else {
            let hasher = |&at: &usize| hash(self.scored.name(at));
            self.positions.insert_unique(hash(member), self.scored.entries.len(), hasher);
            self.scored.push(member, score);
        }
    }
}

/// `inputs` has the smallest first.
fn intersection(inputs: &[Input<'_>], aggregate: Aggregate) -> Scored {
    let mut scored = Scored::default();
    inputs[0].for_each(|member, score| {
        let combine = |total, other: &Input<'_>| Some(aggregate.apply(total, other.score(member)?));
        if let Some(total) = inputs[1..].iter().try_fold(nan_to_zero(score), combine) {
            scored.push(member, total);
        }
    });
    scored
}

fn difference(first: &Input<'_>, others: &[Input<'_>]) -> Scored {
    // Many small sets are merged, so that each member is not looked up in every one.
    let lookups = first.len().saturating_mul(others.len());
    let is_worth_merging = lookups / 2 > first.len() + others.iter().map(Input::len).sum::<usize>();
    let merged = is_worth_merging.then(|| Union::of(others, Aggregate::Min));
    let mut scored = Scored::default();
    first.for_each(|member, score| {
        let is_elsewhere = match &merged {
            Some(union) => union.position(member).is_some(),
            None => others.iter().any(|other| other.score(member).is_some()),
        };
        if !is_elsewhere {
            scored.push(member, score);
        }
    });
    scored
}

/// Works out the result for the words from the count of keys on, and whether they have WITHSCORES.
fn compute(
    db: &Db<'_>,
    words: &[&[u8]],
    operation: Operation,
    command: &str,
    may_have_scores: bool,
) -> Result<(Scored, bool), Error> {
    let (mut inputs, mut options) = inputs(db, words, command)?;
    let (mut aggregate, mut with_scores) = (Aggregate::Sum, false);
    let combines = operation != Operation::Difference;
    while let [option, rest @ ..] = options {
        options = match rest {
            _ if option.is("weights") && combines && rest.len() >= inputs.len() => {
                for (input, weight) in inputs.iter_mut().zip(rest) {
                    input.weight = float::parse(weight)
                        .ok_or(Error::Fixed("ERR weight value is not a float"))?;
                }
                &rest[inputs.len()..]
            }
            [name, rest @ ..] if option.is("aggregate") && combines => {
                aggregate = Aggregate::parse(name)?;
                rest
            }
            _ if option.is("withscores") && may_have_scores => {
                with_scores = true;
                rest
            }
            _ => return Err(Error::SYNTAX),
        };
    }
    if combines {
        inputs.iter_mut().for_each(|input| input.ignores_scores = aggregate == Aggregate::Count);
        // Sums round as Redis's do only if they are taken in the same order.
        inputs.sort_by_key(Input::len);
    }
    let scored = match operation {
        Operation::Union => Union::of(&inputs, aggregate).scored,
        Operation::Intersection => intersection(&inputs, aggregate),
        Operation::Difference => difference(&inputs[0], &inputs[1..]),
    };
    Ok((scored, with_scores))
}

fn list(
    db: &mut Db<'_>,
    args: &Args<'_>,
    operation: Operation,
    command: &str,
    reply: &mut Reply,
) -> Outcome {
    let (scored, with_scores) = compute(db, args.from(1), operation, command, true)?;
    let (mut entries, listing) = (scored.entries(), Listing::new(with_scores, reply));
    entries.sort_unstable_by(compare);
    listing.begin(entries.len(), reply);
    entries.into_iter().for_each(|entry| listing.write(entry, reply));
    Ok(())
}

fn save(
    db: &mut Db<'_>,
    args: &Args<'_>,
    operation: Operation,
    command: &'static str,
    reply: &mut Reply,
) -> Outcome {
    let (scored, _) = compute(db, args.from(2), operation, command, false)?;
    let set = SortedSet::from_entries(scored.entries(), db.config());
    store(db, args.key(1), set, event(command), reply);
    Ok(())
}

fn zintercard(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (mut inputs, options) = inputs(db, args.from(1), "zintercard")?;
    let mut limit = 0;
    for option in options.chunks(2) {
        limit = match option {
            [option, limit] if option.is("limit") => {
                limit.at_least(0, Error::Fixed("ERR LIMIT can't be negative"))?
            }
            _ => return Err(Error::SYNTAX),
        };
    }
    inputs.sort_by_key(Input::len);
    let mut count = 0;
    inputs[0].visit_while(|member, _| {
        count += usize::from(inputs[1..].iter().all(|other| other.score(member).is_some()));
        limit == 0 || count < limit
    });
    reply.count(count);
    Ok(())
}
