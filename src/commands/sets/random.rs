//! Members chosen at random.

use super::{event, write_member};
use crate::commands::picks::{Picks, Pool, chooser};
use crate::engine::prelude::*;
use minium_base::config::Config;
use minium_types::value::set::{Element, Set};
use smallvec::SmallVec;
use std::hash::Hash;

pub const COMMANDS: &[Command] = &[
    Command::new("srandmember", -2, "readonly @set", srandmember)
        .keys(&[KeySpec::at(1, "RO access")])
        .tips("nondeterministic_output")
        .usage("<key> [<count:int>]")
        .about("1.0.0", "Picks members of a set by chance, and leaves them there."),
    Command::new("spop", -2, "write fast @set", spop)
        .keys(&[KeySpec::at(1, "RW access delete")])
        .tips("nondeterministic_output")
        .journaled(Journaled::ByHandler)
        .usage("<key> [<count:int>]")
        .about("1.0.0", "Picks members of a set by chance, and takes them out."),
];

impl<'a> Pool for &'a Set {
    type Element = Element<'a>;

    fn size(self) -> usize {
        self.len()
    }

    fn elements(self) -> impl Iterator<Item = Element<'a>> {
        self.iter()
    }

    fn draw(self) -> Element<'a> {
        self.random()
    }

    fn draws_slowly(self) -> bool {
        self.is_listpack()
    }

    fn identity(element: Element<'a>) -> impl Hash + Eq {
        element
    }
}

fn optional_count<'a>(args: &Args<'a>) -> Result<Option<&'a [u8]>, Error> {
    match args.from(2) {
        [] => Ok(None),
        [count] => Ok(Some(count)),
        _ => Err(Error::SYNTAX),
    }
}

fn srandmember(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let picks = optional_count(args)?.map(Picks::parse).transpose()?;
    match (db.get::<Set>(args.key(1))?, picks) {
        (None, None) => reply.null(),
        (None, Some(_)) => reply.array(0),
        (Some(set), None) => write_member(reply, set.random()),
        (Some(set), Some(picks)) => {
            reply.array(picks.among(set.len()));
            picks.write(set, db.config(), reply, write_member)?;
        }
    }
    Ok(())
}

fn spop(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    if db.effects.journal.is_on() {
        pop_and_record(db, args, reply)
    } else {
        pop(db, args, reply, |_| {})
    }
}

#[inline(never)]
fn pop_and_record(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (mut bytes, mut spans) = (SmallVec::<[u8; 128]>::new(), SmallVec::<[_; 4]>::new());
    pop(db, args, reply, |member| {
        spans.push(bytes.len()..bytes.len() + member.len());
        bytes.extend_from_slice(member);
    })?;
    if !spans.is_empty() {
        let members = SmallVec::<[_; 4]>::from_iter(spans.into_iter().map(|span| &bytes[span]));
        db.record(&[b"SREM", args[1]], &members);
    }
    Ok(())
}

/// Shows `note` each member that it takes.
#[inline(always)]
fn pop(
    db: &mut Db<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
    mut note: impl FnMut(&[u8]),
) -> Outcome {
    let (key, config) = (args.key(1), db.config());
    let count = optional_count(args)?.map(|count| count.at_least(0, Error::NOT_POSITIVE));
    let count = count.transpose()?;
    let Some(set) = db.get_mut::<Set>(key)?.filter(|_| count != Some(0)) else {
        if count.is_some() {
            reply.set(0)
        } else {
            reply.null()
        }
        return Ok(());
    };
    let takes_all = count.unwrap_or(1) >= set.len();
    if let Some(count) = count {
        reply.set(count.min(set.len()));
    }
    let mut take = |member: &[u8]| {
        reply.bulk(member);
        note(member);
    };
    match count {
        None => set.pop(|member| member.spell(take)),
        Some(_) if takes_all => set.for_each(take),
        Some(count) => pop_some(set, count, config, &mut take),
    }
    db.shrank(key, event("spop"), takes_all);
    Ok(())
}

/// A table that loses this many members for each that it keeps is rebuilt, and may become a listpack.
const POPS_PER_SURVIVOR: usize = 5;
/// Each pop from a small set moves its bytes, so beyond this many one pass over it is cheaper.
const MAX_SEPARATE_POPS: usize = 4;

fn pop_some(set: &mut Set, count: usize, config: &Config, take: &mut impl FnMut(&[u8])) {
    let survivors = set.len() - count;
    let takes_one_pass = if set.is_table() {
        count >= survivors * POPS_PER_SURVIVOR
    } else {
        count > MAX_SEPARATE_POPS
    };
    if takes_one_pass {
        let mut is_chosen = chooser(count, set.len());
        set.retain(config, |member| {
            let is_popped = is_chosen();
            if is_popped {
                member.spell(&mut *take);
            }
            !is_popped
        });
    } else {
        (0..count).for_each(|_| set.pop(|member| member.spell(&mut *take)));
    }
}
