//! Pushing and popping at the ends of a list, and waiting for something to pop.

use super::{ENDS, LEFT, POPPED, RIGHT, end, limit, popped, prefetch, pushed, storable, wait};
use crate::commands::multi_pop::MultiPop;
use crate::engine::args::deadline_after_seconds;
use crate::engine::prelude::*;
use minium_types::value::list::{End, List};
use std::ops::Range;

const PUSHED: &[KeySpec] = &[KeySpec::at(1, "RW insert")];

pub const COMMANDS: &[Command] = &[
    Command::new("lpush", -3, "write denyoom fast @list", push::<LEFT, true>)
        .keys(PUSHED)
        .prefetch(prefetch::<LEFT>)
        .usage("<key> <element>...")
        .about("1.0.0", "Adds elements at the head of a list."),
    Command::new("rpush", -3, "write denyoom fast @list", push::<RIGHT, true>)
        .keys(PUSHED)
        .prefetch(prefetch::<RIGHT>)
        .usage("<key> <element>...")
        .about("1.0.0", "Adds elements at the tail of a list."),
    Command::new("lpushx", -3, "write denyoom fast @list", push::<LEFT, false>)
        .keys(PUSHED)
        .usage("<key> <element>...")
        .about("2.2.0", "Does as LPUSH does, unless there is no such list."),
    Command::new("rpushx", -3, "write denyoom fast @list", push::<RIGHT, false>)
        .keys(PUSHED)
        .usage("<key> <element>...")
        .about("2.2.0", "Does as RPUSH does, unless there is no such list."),
    Command::new("lpop", -2, "write fast @list", pop::<LEFT>)
        .keys(&[KeySpec::at(1, POPPED)])
        .prefetch(prefetch::<LEFT>)
        .usage("<key> [<count:int>]")
        .about("1.0.0", "Takes elements from the head of a list."),
    Command::new("rpop", -2, "write fast @list", pop::<RIGHT>)
        .keys(&[KeySpec::at(1, POPPED)])
        .prefetch(prefetch::<RIGHT>)
        .usage("<key> [<count:int>]")
        .about("1.0.0", "Takes elements from the tail of a list."),
    Command::new("blpop", -3, "write blocking @list", blocking_pop::<LEFT>)
        .keys(&[KeySpec::range(1, -2, 1, POPPED)])
        .usage("<key>... <timeout:float>")
        .about("2.0.0", "Takes the head of the first list that has one, waiting if need be."),
    Command::new("brpop", -3, "write blocking @list", blocking_pop::<RIGHT>)
        .keys(&[KeySpec::range(1, -2, 1, POPPED)])
        .usage("<key>... <timeout:float>")
        .about("2.0.0", "Takes the tail of the first list that has one, waiting if need be."),
    Command::new("lmpop", -4, "write @list", lmpop)
        .keys(&[KeySpec::counted(1, POPPED)])
        .usage("<numkeys:int> <key>... (LEFT | RIGHT) [COUNT <count:int>]")
        .about("7.0.0", "Takes elements from one end of the first list that has any."),
    Command::new("blmpop", -5, "write blocking @list", blmpop)
        .keys(&[KeySpec::counted(2, POPPED)])
        .usage("<timeout:float> <numkeys:int> <key>... (LEFT | RIGHT) [COUNT <count:int>]")
        .about("7.0.0", "Does as LMPOP does, waiting for elements if need be."),
];

fn push<const IS_LEFT: bool, const CREATES: bool>(
    db: &mut Db<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let (key, elements, limit) = (args.key(1), args.from(2), limit(db));
    elements.iter().try_for_each(|element| storable(element).map(drop))?;
    let slot = db.slot(key);
    if !CREATES && !slot.exists() {
        reply.count(0);
        return Ok(());
    }
    let list = slot.or_insert_with(List::default)?;
    list.push(end(IS_LEFT), elements, limit);
    reply.count(list.len());
    db.changed(key, pushed(end(IS_LEFT)));
    Ok(())
}

/// Replies with up to `count` elements from the first of `keys` that exists, and says whether any
/// does. `begin` writes what comes before the elements, given the key and their number.
#[inline(always)]
fn pop_first(
    db: &mut Db<'_>,
    args: &Args<'_>,
    keys: Range<usize>,
    (end, count): (End, usize),
    reply: &mut Reply,
    begin: impl FnOnce(&[u8], usize, &mut Reply),
) -> Result<bool, Error> {
    let limit = limit(db);
    for key in keys.map(|position| args.key(position)) {
        let Some(list) = db.get_mut::<List>(key)? else { continue };
        begin(key.bytes, count.min(list.len()), reply);
        if count > 0 {
            list.pop(end, count, limit, |element| reply.bulk(element));
            let is_emptied = list.is_empty();
            db.shrank(key, popped(end), is_emptied);
        }
        return Ok(true);
    }
    Ok(false)
}

fn pop<const IS_LEFT: bool>(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let count = match args.from(2) {
        [] => None,
        [count] => Some(count.at_least(0, Error::NOT_POSITIVE)?),
        _ => return Err(Error::Arity),
    };
    let begin = |_: &[u8], taken, reply: &mut Reply| {
        if count.is_some() {
            reply.array(taken);
        }
    };
    if !pop_first(db, args, 1..2, (end(IS_LEFT), count.unwrap_or(1)), reply, begin)? {
        if count.is_some() { reply.null_array() } else { reply.null() }
    }
    Ok(())
}

fn blocking_pop<const IS_LEFT: bool>(
    db: &mut Db<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let keys = 1..args.len() - 1;
    let deadline = deadline_after_seconds(args[keys.end], db.now())?;
    let begin = |key: &[u8], _, reply: &mut Reply| {
        reply.array(2);
        reply.bulk(key);
    };
    let found = pop_first(db, args, keys.clone(), (end(IS_LEFT), 1), reply, begin)?;
    if found { Ok(()) } else { wait(keys, deadline) }
}

fn pop_several(
    db: &mut Db<'_>,
    args: &Args<'_>,
    request: &MultiPop<End>,
    reply: &mut Reply,
) -> Result<bool, Error> {
    let begin = |key: &[u8], taken, reply: &mut Reply| {
        reply.array(2);
        reply.bulk(key);
        reply.array(taken);
    };
    pop_first(db, args, request.keys.clone(), (request.end, request.count), reply, begin)
}

fn lmpop(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    if !pop_several(db, args, &MultiPop::parse(args, 1, ENDS)?, reply)? {
        reply.null_array();
    }
    Ok(())
}

fn blmpop(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let request = MultiPop::parse(args, 2, ENDS)?;
    let deadline = deadline_after_seconds(args[1], db.now())?;
    if pop_several(db, args, &request, reply)? { Ok(()) } else { wait(request.keys, deadline) }
}
