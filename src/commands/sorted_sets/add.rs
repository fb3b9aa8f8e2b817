//! Adding members and changing their scores.

use super::{event, prefetch_member};
use crate::engine::prelude::*;
use minium_types::value::sorted_set::{Entry, SortedSet};
use smallvec::SmallVec;

pub const COMMANDS: &[Command] = &[
    Command::new("zadd", -4, "write denyoom fast @sortedset", zadd)
        .keys(&[KeySpec::at(1, "RW update")])
        .prefetch(prefetch_member::<3>)
        .usage("<key> [NX | XX] [GT | LT] [CH] [INCR] (<score:float> <member>)...")
        .about("1.2.0", "Puts members in a sorted set, or gives them new scores."),
    Command::new("zincrby", 4, "write denyoom fast @sortedset", zincrby)
        .keys(&[KeySpec::at(1, "RW access update")])
        .prefetch(prefetch_member::<3>)
        .usage("<key> <increment:int> <member>")
        .about("1.2.0", "Adds to a member's score, which starts at zero."),
];

#[derive(Clone, Copy, Default)]
pub struct AddOptions {
    /// NX
    pub only_new: bool,
    /// XX
    pub only_existing: bool,
    /// GT
    pub only_higher: bool,
    /// LT
    pub only_lower: bool,
    /// CH: the reply counts changed scores as well as new members.
    pub count_changed: bool,
    /// INCR: the score is a step, and the reply is the sum.
    pub increment: bool,
}

impl AddOptions {
    /// Sets the option that `word` names, if it is one that GEOADD has too.
    #[inline]
    pub fn accept_basic(&mut self, word: &[u8]) -> bool {
        *match word {
            _ if word.is("nx") => &mut self.only_new,
            _ if word.is("xx") => &mut self.only_existing,
            _ if word.is("ch") => &mut self.count_changed,
            _ => return false,
        } = true;
        true
    }

    /// Sets the option that `word` names, if it names one.
    #[inline]
    fn accept(&mut self, word: &[u8]) -> bool {
        *match word {
            _ if word.is("gt") => &mut self.only_higher,
            _ if word.is("lt") => &mut self.only_lower,
            _ if word.is("incr") => &mut self.increment,
            _ => return self.accept_basic(word),
        } = true;
        true
    }

    fn check(self, members: usize) -> Outcome {
        let Self { only_new, only_existing, only_higher, only_lower, increment, .. } = self;
        Err(Error::Fixed(if only_new && only_existing {
            "ERR XX and NX options at the same time are not compatible"
        } else if (only_new && (only_higher || only_lower)) || (only_higher && only_lower) {
            "ERR GT, LT, and/or NX options at the same time are not compatible"
        } else if increment && members > 1 {
            "ERR INCR option supports a single increment-element pair"
        } else {
            return Ok(());
        }))
    }

    /// The score that a member is to have, unless an option rules it out. A sum may be NaN.
    #[inline]
    fn outcome(self, old: Option<f64>, given: f64) -> Option<f64> {
        let Some(old) = old else { return (!self.only_existing).then_some(given) };
        let new = if self.increment { old + given } else { given };
        let is_barred = (self.only_higher && new <= old) || (self.only_lower && new >= old);
        (!self.only_new && !is_barred).then_some(new)
    }
}

fn zadd(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    parse_and_add(db, args, AddOptions::default(), reply)
}

fn zincrby(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    parse_and_add(db, args, AddOptions { increment: true, ..AddOptions::default() }, reply)
}

fn parse_and_add(
    db: &mut Db<'_>,
    args: &Args<'_>,
    mut options: AddOptions,
    reply: &mut Reply,
) -> Outcome {
    let option_count = args.from(2).iter().take_while(|word| options.accept(word)).count();
    let (pairs @ [_, ..], []) = args.from(2 + option_count).as_chunks() else {
        return Err(Error::SYNTAX);
    };
    options.check(pairs.len())?;
    let mut entries = SmallVec::<[Entry<'_>; 16]>::with_capacity(pairs.len());
    for &[score, member] in pairs {
        entries.push((member, score.float()?));
    }
    add(db, args.key(1), &entries, options, reply)
}

/// Does what ZADD does, and replies as it does. There is at least one entry.
#[inline]
pub fn add(
    db: &mut Db<'_>,
    key: Key<'_>,
    entries: &[Entry<'_>],
    options: AddOptions,
    reply: &mut Reply,
) -> Outcome {
    let (config, slot) = (db.config(), db.slot(key));
    let (mut added, mut changed, mut last_score) = (0, 0, None);
    if slot.exists() || !options.only_existing {
        let set = slot.or_insert_with(SortedSet::default)?;
        set.expect(entries.len(), config);
        for &(member, given) in entries {
            set.update(member, config, |old| {
                last_score = options.outcome(old, given);
                let new = last_score.filter(|&new| !new.is_nan() && old != Some(new))?;
                *if old.is_some() { &mut changed } else { &mut added } += 1;
                Some(new)
            });
        }
    }
    match last_score {
        _ if !options.increment => {
            reply.count(if options.count_changed { added + changed } else { added })
        }
        Some(sum) if sum.is_nan() => {
            return Err(Error::Fixed("ERR resulting score is not a number (NaN)"));
        }
        Some(sum) => reply.double(sum),
        None => reply.null(),
    }
    if added + changed > 0 {
        db.changed(key, event(if options.increment { "zincr" } else { "zadd" }));
    }
    Ok(())
}
