//! Moving one element from an end of one list to an end of another.

use super::{ENDS, POPPED, limit, popped, pushed, wait};
use crate::engine::args::deadline_after_seconds;
use crate::engine::prelude::*;
use minium_types::value::list::{End, List};
use smallvec::SmallVec;

const KEYS: &[KeySpec] = &[KeySpec::at(1, POPPED), KeySpec::at(2, "RW insert")];
const TAIL_TO_HEAD: (End, End) = (End::Back, End::Front);

pub const COMMANDS: &[Command] = &[
    Command::new("lmove", 5, "write denyoom @list", |db, args, reply| {
        lmove(db, args, named_ends(args)?, reply)
    })
    .keys(KEYS)
    .usage("<source:key> <destination:key2> (LEFT | RIGHT) (LEFT | RIGHT)")
    .about("6.2.0", "Moves an element from an end of one list to an end of another."),
    Command::new("rpoplpush", 3, "write denyoom @list", |db, args, reply| {
        lmove(db, args, TAIL_TO_HEAD, reply)
    })
    .keys(KEYS)
    .usage("<source:key> <destination:key2>")
    .about("1.2.0", "Moves the tail of one list to the head of another."),
    Command::new("blmove", 6, "write denyoom blocking @list", |db, args, reply| {
        blmove(db, args, named_ends(args)?, reply)
    })
    .keys(KEYS)
    .with(&[Property::NullWhenNested])
    .usage(
        "<source:key> <destination:key2> (LEFT | RIGHT) (LEFT | RIGHT) \
             <timeout:float>",
    )
    .about("6.2.0", "Does as LMOVE does, waiting for an element if need be."),
    Command::new("brpoplpush", 4, "write denyoom blocking @list", |db, args, reply| {
        blmove(db, args, TAIL_TO_HEAD, reply)
    })
    .keys(KEYS)
    .with(&[Property::NullWhenNested])
    .usage("<source:key> <destination:key2> <timeout:float>")
    .about("2.2.0", "Does as RPOPLPUSH does, waiting for an element if need be."),
];

fn named_ends(args: &Args<'_>) -> Result<(End, End), Error> {
    let named = |word: &[u8]| ENDS.into_iter().find(|(name, _)| word.is(name)).ok_or(Error::SYNTAX);
    Ok((named(args[3])?.1, named(args[4])?.1))
}

fn lmove(db: &mut Db<'_>, args: &Args<'_>, ends: (End, End), reply: &mut Reply) -> Outcome {
    if !transfer(db, args, ends, reply)? {
        reply.null();
    }
    Ok(())
}

fn blmove(db: &mut Db<'_>, args: &Args<'_>, ends: (End, End), reply: &mut Reply) -> Outcome {
    let deadline = deadline_after_seconds(args[args.len() - 1], db.now())?;
    if transfer(db, args, ends, reply)? { Ok(()) } else { wait(1..2, deadline) }
}

/// Replies with the element that it moved, and says whether there was one.
fn transfer(
    db: &mut Db<'_>,
    args: &Args<'_>,
    (from, to): (End, End),
    reply: &mut Reply,
) -> Result<bool, Error> {
    let (source, destination, limit) = (args.key(1), args.key(2), limit(db));
    // The destination's type matters only if there is something to move.
    let destination_type = db.peek(destination).map(|record| record.collection::<List>().map(drop));
    let Some(list) = db.get_mut::<List>(source)? else { return Ok(false) };
    destination_type.transpose()?;

    let mut element = SmallVec::<[u8; 256]>::new();
    list.pop(from, 1, limit, |taken| element.extend_from_slice(taken));
    let is_emptied = list.is_empty() && source.bytes != destination.bytes;
    db.slot(destination).or_insert_with(List::default)?.push(to, &[&element], limit);
    db.as_one_change(|db| {
        db.changed(destination, pushed(to));
        db.shrank(source, popped(from), is_emptied);
    });
    reply.bulk(&element);
    Ok(true)
}
