//! Taking the members with the lowest or the highest scores, and waiting for some if asked.

use super::{Listing, event, remove_unless_all, within};
use crate::commands::multi_pop::MultiPop;
use crate::engine::args::deadline_after_seconds;
use crate::engine::prelude::*;
use minium_base::UnixMs;
use minium_keyspace::waiters::Wait;
use minium_types::value::Kind;
use minium_types::value::sorted_set::SortedSet;
use std::ops::Range;

const POPPED: &str = "RW access delete";

pub const COMMANDS: &[Command] = &[
    Command::new("zpopmin", -2, "write fast @sortedset", zpop::<false>)
        .keys(&[KeySpec::at(1, POPPED)])
        .usage("<key> [<count:int>]")
        .about("5.0.0", "Takes the members with the lowest scores."),
    Command::new("zpopmax", -2, "write fast @sortedset", zpop::<true>)
        .keys(&[KeySpec::at(1, POPPED)])
        .usage("<key> [<count:int>]")
        .about("5.0.0", "Takes the members with the highest scores."),
    Command::new("bzpopmin", -3, "write blocking fast @sortedset", bzpop::<false>)
        .keys(&[KeySpec::range(1, -2, 1, POPPED)])
        .usage("<key>... <timeout:float>")
        .about("5.0.0", "Takes the member with the lowest score, waiting for one if need be."),
    Command::new("bzpopmax", -3, "write blocking fast @sortedset", bzpop::<true>)
        .keys(&[KeySpec::range(1, -2, 1, POPPED)])
        .usage("<key>... <timeout:float>")
        .about("5.0.0", "Takes the member with the highest score, waiting for one if need be."),
    Command::new("zmpop", -4, "write @sortedset", zmpop)
        .keys(&[KeySpec::counted(1, POPPED)])
        .usage("<numkeys:int> <key>... (MIN | MAX) [COUNT <count:int>]")
        .about("7.0.0", "Takes members from one end of the first sorted set that has any."),
    Command::new("bzmpop", -5, "write blocking @sortedset", bzmpop)
        .keys(&[KeySpec::counted(2, POPPED)])
        .usage("<timeout:float> <numkeys:int> <key>... (MIN | MAX) [COUNT <count:int>]")
        .about("7.0.0", "Does as ZMPOP does, waiting for members if need be."),
];

/// Takes up to `count` members from the first of `keys` that exists, and says whether any does.
/// `begin` writes what comes before the members, given the key and their number.
fn pop(
    db: &mut Db<'_>,
    args: &Args<'_>,
    keys: Range<usize>,
    (highest, count): (bool, usize),
    listing: Listing,
    reply: &mut Reply,
    begin: impl FnOnce(&[u8], usize, &mut Reply),
) -> Result<bool, Error> {
    for key in keys.map(|position| args.key(position)) {
        let Some(set) = db.get_mut::<SortedSet>(key)? else { continue };
        let ranks = within(0..set.len(), 0..count, highest);
        begin(key.bytes, ranks.len(), reply);
        if count > 0 {
            set.visit(ranks.clone(), highest, |entry| listing.write(entry, reply));
            let is_emptied = remove_unless_all(set, ranks);
            db.shrank(key, event(if highest { "zpopmax" } else { "zpopmin" }), is_emptied);
        }
        return Ok(true);
    }
    Ok(false)
}

fn wait(keys: Range<usize>, deadline: Option<UnixMs>) -> Outcome {
    Err(Wait::new(keys, Kind::SortedSet, deadline).into())
}

fn zpop<const HIGHEST: bool>(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (count, listing) = match args.from(2) {
        [] => (1, Listing::Flat),
        [count] => (count.at_least(0, Error::NOT_POSITIVE)?, Listing::new(true, reply)),
        _ => return Err(Error::SYNTAX),
    };
    let begin = |_: &[u8], taken, reply: &mut Reply| listing.begin(taken, reply);
    if !pop(db, args, 1..2, (HIGHEST, count), listing, reply, begin)? {
        reply.array(0);
    }
    Ok(())
}

fn bzpop<const HIGHEST: bool>(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let keys = 1..args.len() - 1;
    let deadline = deadline_after_seconds(args[keys.end], db.now())?;
    let begin = |key: &[u8], _, reply: &mut Reply| {
        reply.array(3);
        reply.bulk(key);
    };
    let popped = pop(db, args, keys.clone(), (HIGHEST, 1), Listing::Flat, reply, begin)?;
    if popped { Ok(()) } else { wait(keys, deadline) }
}

const ENDS: [(&str, bool); 2] = [("min", false), ("max", true)];

fn pop_several(
    db: &mut Db<'_>,
    args: &Args<'_>,
    request: &MultiPop<bool>,
    reply: &mut Reply,
) -> Result<bool, Error> {
    let begin = |key: &[u8], taken, reply: &mut Reply| {
        reply.array(2);
        reply.bulk(key);
        reply.array(taken);
    };
    pop(db, args, request.keys.clone(), (request.end, request.count), Listing::Pairs, reply, begin)
}

fn zmpop(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    if !pop_several(db, args, &MultiPop::parse(args, 1, ENDS)?, reply)? {
        reply.null_array();
    }
    Ok(())
}

fn bzmpop(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let request = MultiPop::parse(args, 2, ENDS)?;
    let deadline = deadline_after_seconds(args[1], db.now())?;
    if pop_several(db, args, &request, reply)? { Ok(()) } else { wait(request.keys, deadline) }
}
