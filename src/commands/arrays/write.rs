//! Storing and removing values by index.

use super::{Span, UPDATES, index};
use crate::engine::prelude::*;
use minium_types::encoding::array_slice::Slice;
use minium_types::value::array::Array;
use smallvec::SmallVec;

const DELETES: &[KeySpec] = &[KeySpec::at(1, "RW delete")];

pub const COMMANDS: &[Command] = &[
    Command::new("arset", -4, "write denyoom fast @array", arset)
        .keys(UPDATES)
        .usage("<key> <index:int> <value>...")
        .about("8.8.0", "Stores values from an index on, and counts those that are new."),
    Command::new("armset", -4, "write denyoom fast @array", armset)
        .keys(UPDATES)
        .usage("<key> (<index:int> <value>)...")
        .about("8.8.0", "Stores values at several indexes, and counts those that are new."),
    Command::new("ardel", -3, "write fast @array", ardel)
        .keys(DELETES)
        .usage("<key> <index:int>...")
        .about("8.8.0", "Removes the values at some indexes, and the key with the last of them."),
    Command::new("ardelrange", -4, "write @array", ardelrange)
        .keys(DELETES)
        .usage("<key> (<start:int> <end:int>)...")
        .about("8.8.0", "Removes the values in some ranges, and the key with the last of them."),
];

type Few<T> = SmallVec<[T; 16]>;

fn pairs<'a>(args: &Args<'a>) -> Result<&'a [[&'a [u8]; 2]], Error> {
    match args.from(2).as_chunks() {
        (pairs, []) => Ok(pairs),
        _ => Err(Error::Arity),
    }
}

fn arset(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (key, first, values) = (args.key(1), index(args[2])?, args.from(3));
    if first.checked_add(values.len() as u64).is_none() {
        return Err(Error::Fixed("ERR array index overflow"));
    }
    reply.count(db.slot(key).or_insert_with(Array::default)?.set(first, values));
    db.changed(key, Event(Class::Array, "arset"));
    Ok(())
}

fn armset(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (key, pairs) = (args.key(1), pairs(args)?);
    let indexes = pairs.iter().map(|[word, _]| index(word)).collect::<Result<Few<_>, _>>()?;
    let array = db.slot(key).or_insert_with(Array::default)?;
    reply.count(indexes.iter().zip(pairs).map(|(&at, [_, value])| array.set(at, &[value])).sum());
    db.changed(key, Event(Class::Array, "armset"));
    Ok(())
}

fn ardel(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let indexes = args.from(2).iter().map(|word| index(word)).collect::<Result<Few<_>, _>>()?;
    shrink(db, args.key(1), "ardel", reply, |array| {
        indexes.iter().for_each(|&index| _ = array.remove(index));
    })
}

fn ardelrange(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let spans = pairs(args)?.iter().map(|[start, end]| Span::parse(start, end));
    let (spans, mut emptied) = (spans.collect::<Result<Few<_>, _>>()?, Vec::new());
    shrink(db, args.key(1), "ardelrange", reply, |array| {
        spans.iter().for_each(|span| array.remove_range(span.indexes(), &mut emptied));
    })?;
    db.keyspace().reclaimer.free_part(emptied.iter().map(Slice::allocations).sum(), emptied);
    Ok(())
}

/// Replies with how many values `remove` took.
fn shrink(
    db: &mut Db<'_>,
    key: Key<'_>,
    event: &'static str,
    reply: &mut Reply,
    remove: impl FnOnce(&mut Array),
) -> Outcome {
    let (before, after) = db.get_mut::<Array>(key)?.map_or((0, 0), |array| {
        let before = array.count();
        remove(array);
        (before, array.count())
    });
    if after < before {
        db.shrank(key, Event(Class::Array, event), after == 0);
    }
    reply.count(before - after);
    Ok(())
}
