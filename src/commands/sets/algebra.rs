//! Union, intersection and difference. A missing key is an empty set.

use super::{event, write_member, write_set};
use crate::engine::prelude::*;
use minium_base::config::Config;
use minium_types::value::set::{Element, Set};
use smallvec::SmallVec;
use std::ptr;

const INPUTS: &[KeySpec] = &[KeySpec::range(1, -1, 1, "RO access")];
const TARGET_AND_INPUTS: &[KeySpec] =
    &[KeySpec::at(1, "OW update"), KeySpec::range(2, -1, 1, "RO access")];

pub const COMMANDS: &[Command] = &[
    Command::new("sinter", -2, "readonly @set", sinter)
        .keys(INPUTS)
        .tips("nondeterministic_output_order")
        .usage("<key>...")
        .about("1.0.0", "Lists the members that are in all of several sets."),
    Command::new("sintercard", -3, "readonly @set", sintercard)
        .keys(&[KeySpec::counted(1, "RO access")])
        .usage("<numkeys:int> <key>... [LIMIT <limit:int>]")
        .about("7.0.0", "Counts the members that are in all of several sets."),
    Command::new("sinterstore", -3, "write denyoom @set", |db, args, reply| {
        save(db, args, intersection, "sinterstore", reply)
    })
    .keys(TARGET_AND_INPUTS)
    .usage("<destination:key> <key:key2>...")
    .about("1.0.0", "Saves the members that are in all of several sets."),
    Command::new("sunion", -2, "readonly @set", |db, args, reply| list(db, args, union, reply))
        .keys(INPUTS)
        .tips("nondeterministic_output_order")
        .usage("<key>...")
        .about("1.0.0", "Lists the members that are in any of several sets."),
    Command::new("sunionstore", -3, "write denyoom @set", |db, args, reply| {
        save(db, args, union, "sunionstore", reply)
    })
    .keys(TARGET_AND_INPUTS)
    .usage("<destination:key> <key:key2>...")
    .about("1.0.0", "Saves the members that are in any of several sets."),
    Command::new("sdiff", -2, "readonly @set", |db, args, reply| list(db, args, difference, reply))
        .keys(INPUTS)
        .tips("nondeterministic_output_order")
        .usage("<key>...")
        .about("1.0.0", "Lists the members that only the first of several sets has."),
    Command::new("sdiffstore", -3, "write denyoom @set", |db, args, reply| {
        save(db, args, difference, "sdiffstore", reply)
    })
    .keys(TARGET_AND_INPUTS)
    .usage("<destination:key> <key:key2>...")
    .about("1.0.0", "Saves the members that only the first of several sets has."),
];

type Sets<'a> = SmallVec<[&'a Set; 8]>;

struct Inputs<'a> {
    /// The sets that exist, in the order that they were named.
    sets: Sets<'a>,
    has_first: bool,
    has_all: bool,
}

impl<'a> Inputs<'a> {
    /// Every key's type is checked, even when an earlier one has settled the result.
    fn look_up(db: &'a Db<'_>, keys: &[&[u8]]) -> Result<Self, Error> {
        let mut sets = Sets::from_iter(db.get(Key::new(keys[0]))?);
        let has_first = !sets.is_empty();
        for key in &keys[1..] {
            sets.extend(db.get(Key::new(key))?);
        }
        Ok(Self { has_first, has_all: sets.len() == keys.len(), sets })
    }

    /// Walks the smallest set, and asks the smaller of the others first, as the likelier to refuse.
    fn common_members(mut self) -> impl Iterator<Item = Element<'a>> {
        self.sets.sort_by_key(|set| set.len());
        self.sets.dedup_by_key(|set| ptr::from_ref(*set));
        let smallest = self.has_all.then(|| self.sets.remove(0));
        let numbers = smallest.and_then(|smallest| sift_intsets(smallest, &self.sets, true));
        let candidates = smallest.filter(|_| numbers.is_none()).into_iter().flat_map(Set::iter);
        let common =
            candidates.filter(move |&member| self.sets.iter().all(|set| set.contains(member)));
        numbers.into_iter().flatten().map(Element::Integer).chain(common)
    }
}

/// If `others` are intsets, the numbers of `first` that are in each of `others` if `are_members`, or else in none.
fn sift_intsets(first: &Set, others: &[&Set], are_members: bool) -> Option<Vec<i64>> {
    let others: SmallVec<[_; 8]> =
        others.iter().map(|set| set.as_intset()).collect::<Option<_>>()?;
    let mut numbers = match first.as_intset() {
        Some(numbers) => Vec::from_iter(numbers.iter()),
        // Its other members are in no intset, and a table has no order to keep.
        None if are_members && first.is_table() && !others.is_empty() => {
            let mut numbers = Vec::with_capacity(first.len());
            first.iter().for_each(|member| numbers.extend(member.integer()));
            numbers.sort_unstable();
            numbers
        }
        None => return None,
    };
    others.iter().for_each(|other| other.sift(&mut numbers, are_members));
    Some(numbers)
}

type Operation = fn(Inputs<'_>, &Config) -> Set;

fn intersection(inputs: Inputs<'_>, config: &Config) -> Set {
    Set::from_distinct(&Vec::from_iter(inputs.common_members()), config)
}

fn union(inputs: Inputs<'_>, config: &Config) -> Set {
    // The numbers are copied before repeats are dropped, so this is for a few sets only.
    if !inputs.sets.spilled() && inputs.sets.iter().all(|set| set.as_intset().is_some()) {
        let mut numbers = Vec::new();
        inputs
            .sets
            .iter()
            .filter_map(|set| set.as_intset())
            .for_each(|set| numbers.extend(set.iter()));
        // A stable sort merges the runs that it finds.
        numbers.sort();
        numbers.dedup();
        return Set::from_ascending(&numbers, config);
    }
    collect(inputs.sets.iter().flat_map(|set| set.iter()), config)
}

fn difference(mut inputs: Inputs<'_>, config: &Config) -> Set {
    let Some((&mut first, others)) = inputs.sets.split_first_mut() else { return Set::default() };
    if !inputs.has_first || others.iter().any(|&other| ptr::eq(first, other)) {
        return Set::default();
    }
    // Either ask the others about each member, which on average stops half way, or walk them all.
    let questions = first.len().saturating_mul(1 + others.len()) / 2;
    if questions <= first.len() + others.iter().map(|other| other.len()).sum::<usize>() {
        if let Some(numbers) = sift_intsets(first, others, false) {
            return Set::from_ascending(&numbers, config);
        }
        others.sort_by_key(|other| std::cmp::Reverse(other.len()));
        let is_alone = |&member: &Element<'_>| !others.iter().any(|other| other.contains(member));
        return collect(first.iter().filter(is_alone), config);
    }
    let mut rest = collect(first.iter(), config);
    for member in others.iter().flat_map(|other| other.iter()) {
        if rest.remove(member) && rest.is_empty() {
            break;
        }
    }
    rest
}

fn collect<'a>(members: impl Iterator<Item = Element<'a>>, config: &Config) -> Set {
    let mut set = Set::default();
    members.for_each(|member| {
        set.insert(member, config);
    });
    set
}

fn list(db: &Db<'_>, args: &Args<'_>, operation: Operation, reply: &mut Reply) -> Outcome {
    write_set(reply, &operation(Inputs::look_up(db, args.from(1))?, db.config()));
    Ok(())
}

fn save(
    db: &mut Db<'_>,
    args: &Args<'_>,
    operation: Operation,
    command: &'static str,
    reply: &mut Reply,
) -> Outcome {
    let (target, set) = (args.key(1), operation(Inputs::look_up(db, args.from(2))?, db.config()));
    reply.count(set.len());
    if set.is_empty() {
        db.delete(target);
    } else {
        db.slot(target).set(set, None);
        db.replaced(target, event(command));
    }
    Ok(())
}

fn sinter(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (members, start) = (Inputs::look_up(db, args.from(1))?.common_members(), reply.mark());
    let len = members.inspect(|&member| write_member(reply, member)).count();
    reply.insert_at(start, |reply| reply.set(len));
    Ok(())
}

fn sintercard(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let count = args[1].at_least(1, Error::Fixed("ERR numkeys should be greater than 0"))?;
    let (keys, options) = (args.from(2).split_at_checked(count))
        .ok_or(Error::Fixed("ERR Number of keys can't be greater than number of args"))?;
    let mut limit = 0;
    for option in options.chunks(2) {
        limit = match option {
            [name, limit] if name.is("limit") => {
                limit.at_least(0, Error::Fixed("ERR LIMIT can't be negative"))?
            }
            _ => return Err(Error::SYNTAX),
        };
    }
    let members = Inputs::look_up(db, keys)?.common_members();
    reply.count(members.take(if limit == 0 { usize::MAX } else { limit }).count());
    Ok(())
}
