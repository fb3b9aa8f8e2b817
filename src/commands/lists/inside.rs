//! Reading and editing a list by index or by value.

use super::{LEFT, end, event, limit, prefetch, storable};
use crate::engine::args::index_range;
use crate::engine::prelude::*;
use minium_types::value::list::{End, List};
use std::ops::ControlFlow;

const READ: &[KeySpec] = &[KeySpec::at(1, "RO access")];

pub const COMMANDS: &[Command] = &[
    Command::new("llen", 2, "readonly fast @list", llen)
        .keys(&[KeySpec::at(1, "RO")])
        .usage("<key>")
        .about("1.0.0", "Counts the elements of a list."),
    Command::new("lindex", 3, "readonly @list", lindex)
        .keys(READ)
        .usage("<key> <index:int>")
        .about("1.0.0", "Reads the element at an index."),
    Command::new("lrange", 4, "readonly @list", lrange)
        .keys(READ)
        .prefetch(prefetch::<LEFT>)
        .usage("<key> <start:int> <stop:int>")
        .about("1.0.0", "Reads the elements between two indexes."),
    Command::new("lpos", -3, "readonly @list", lpos)
        .keys(READ)
        .usage(
            "<key> <element> [RANK <rank:int>] [COUNT <num-matches:int>] [MAXLEN \
             <len:int>]",
        )
        .about("6.0.6", "Finds where a value occurs in a list."),
    Command::new("lset", 4, "write denyoom @list", lset)
        .keys(&[KeySpec::at(1, "RW update")])
        .usage("<key> <index:int> <element>")
        .about("1.0.0", "Replaces the element at an index."),
    Command::new("linsert", 5, "write denyoom @list", linsert)
        .keys(&[KeySpec::at(1, "RW insert")])
        .usage("<key> (BEFORE | AFTER) <pivot> <element>")
        .about("2.2.0", "Adds an element next to the first that has a given value."),
    Command::new("lrem", 4, "write @list", lrem)
        .keys(&[KeySpec::at(1, "RW delete")])
        .usage("<key> <count:int> <element>")
        .about("1.0.0", "Removes the elements that have a given value, or some of them."),
    Command::new("ltrim", 4, "write @list", ltrim)
        .keys(&[KeySpec::at(1, "RW delete")])
        .usage("<key> <start:int> <stop:int>")
        .about("1.0.0", "Keeps only the elements between two indexes."),
];

/// The place that an index names, counting from the tail if it is negative.
fn place(index: &[u8], list: &List) -> Result<Option<usize>, Error> {
    let index = index.integer()?;
    Ok(index_range(index, index, list.len()).next())
}

/// A number whose sign says which end to start from.
fn from_either_end(word: &[u8]) -> Result<(End, usize), Error> {
    let number = word.integer_in(-i64::MAX..=i64::MAX)?;
    Ok((end(number >= 0), number.unsigned_abs() as usize))
}

fn zero_for_all(count: usize) -> usize {
    if count == 0 { usize::MAX } else { count }
}

fn llen(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    reply.count(db.get(args.key(1))?.map_or(0, List::len));
    Ok(())
}

fn lindex(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    match db.get::<List>(args.key(1))? {
        Some(list) if let Some(index) = place(args[2], list)? => {
            list.visit(index..index + 1, |element| reply.bulk(element));
        }
        _ => reply.null(),
    }
    Ok(())
}

fn lrange(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (first, last) = (args[2].integer()?, args[3].integer()?);
    let list = db.get::<List>(args.key(1))?;
    let indexes = index_range(first, last, list.map_or(0, List::len));
    reply.array(indexes.len());
    match list {
        Some(list) if list.is_long_read(indexes.len()) => {
            db.read_long(args.key(1), |list: &mut List| list.start_long_read(indexes, reply))
        }
        Some(list) => list.visit(
            indexes,
            #[inline(always)]
            |element| reply.bulk(element),
        ),
        None => {}
    }
    Ok(())
}

const ZERO_RANK: Error = Error::Fixed(
    "ERR RANK can't be zero: use 1 to start from the first match, 2 from the second ... or use \
     negative to start from the end of the list",
);

fn lpos(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (mut end, mut rank, mut count, mut span) = (End::Front, 1, None, 0);
    for option in args.from(3).chunks(2) {
        match option {
            [name, number] if name.is("rank") => {
                (end, rank) = from_either_end(number)?;
                if rank == 0 {
                    return Err(ZERO_RANK);
                }
            }
            [name, number] if name.is("count") => {
                count = Some(number.at_least(0, Error::Fixed("ERR COUNT can't be negative"))?);
            }
            [name, number] if name.is("maxlen") => {
                span = number.at_least(0, Error::Fixed("ERR MAXLEN can't be negative"))?;
            }
            _ => return Err(Error::SYNTAX),
        }
    }
    let (start, wanted, mut found) = (reply.mark(), count.map_or(1, zero_for_all), 0);
    if let Some(list) = db.get::<List>(args.key(1))? {
        list.search(end, args[2], zero_for_all(span), |index| {
            if rank > 1 {
                rank -= 1;
            } else {
                reply.count(index);
                found += 1;
            }
            if found < wanted { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
    }
    if count.is_some() {
        reply.insert_at(start, |reply| reply.array(found));
    } else if found == 0 {
        reply.null();
    }
    Ok(())
}

fn lset(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (key, element, limit) = (args.key(1), storable(args[3])?, limit(db));
    let list = db.get_mut::<List>(key)?.ok_or(Error::NO_SUCH_KEY)?;
    let index = place(args[2], list)?.ok_or(Error::Fixed("ERR index out of range"))?;
    list.set(index, element, limit);
    db.changed(key, event("lset"));
    reply.ok();
    Ok(())
}

fn linsert(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (key, element, limit) = (args.key(1), storable(args[4])?, limit(db));
    let offset =
        ["before", "after"].iter().position(|side| args[2].is(side)).ok_or(Error::SYNTAX)?;
    let Some(list) = db.get_mut::<List>(key)? else {
        reply.count(0);
        return Ok(());
    };
    let mut pivot = None;
    list.search(End::Front, args[3], usize::MAX, |index| {
        pivot = Some(index);
        ControlFlow::Break(())
    });
    match pivot {
        Some(pivot) => {
            list.insert(pivot + offset, element, limit);
            reply.count(list.len());
            db.changed(key, event("linsert"));
        }
        None => reply.integer(-1),
    }
    Ok(())
}

fn lrem(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (key, (end, most), limit) = (args.key(1), from_either_end(args[2])?, limit(db));
    let mut removed = 0;
    if let Some(list) = db.get_mut::<List>(key)? {
        removed = list.remove_equal(end, args[3], zero_for_all(most), limit);
        if removed > 0 {
            let is_emptied = list.is_empty();
            db.shrank(key, event("lrem"), is_emptied);
        }
    }
    reply.count(removed);
    Ok(())
}

fn ltrim(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (key, first, last, limit) =
        (args.key(1), args[2].integer()?, args[3].integer()?, limit(db));
    if let Some(list) = db.get_mut::<List>(key)? {
        let kept = index_range(first, last, list.len());
        // A list that goes whole is left to deletion, which frees a large one on another thread.
        if !kept.is_empty() {
            list.trim(kept.clone(), limit);
        }
        // Redis announces a trim even if it removed nothing.
        db.shrank(key, event("ltrim"), kept.is_empty());
    }
    reply.ok();
    Ok(())
}
