//! The TOPK commands.

use super::{READ, WRITTEN, byte_limit, changed_ok, write_facts};
use crate::engine::prelude::*;
use minium_base::{float, integer};
use minium_sketches::top_k::{Shape, TopK};

pub const COMMANDS: &[Command] = &[
    Command::new("topk.reserve", -3, "write denyoom fast @topk", reserve)
        .keys(WRITTEN)
        .usage("<key> <topk:int> [<width:int> <depth:int> <decay:float>]")
        .about("2.0.0", "Makes an empty list of the most frequent items."),
    Command::new("topk.add", -3, "write denyoom @topk", add)
        .keys(WRITTEN)
        .usage("<key> <item>...")
        .about("2.0.0", "Counts items, and names those that they push out of a top-k list."),
    Command::new("topk.incrby", -4, "write denyoom @topk", incrby)
        .keys(WRITTEN)
        .usage("<key> (<item> <increment:int>)...")
        .about("2.0.0", "Is like TOPK.ADD, but counts each item several times."),
    Command::new("topk.query", -3, "readonly @topk", query)
        .keys(READ)
        .usage("<key> <item>...")
        .about("2.0.0", "Says which of several items are in a top-k list."),
    Command::new("topk.count", -3, "readonly @topk", count)
        .keys(READ)
        .usage("<key> <item>...")
        .about("2.0.0", "Estimates how often a top-k list has seen some items."),
    Command::new("topk.list", -2, "readonly @topk", list)
        .keys(READ)
        .usage("<key> [WITHCOUNT]")
        .about("2.0.0", "Lists the most frequent items, the highest first."),
    Command::new("topk.info", 2, "readonly fast @topk", info)
        .keys(READ)
        .usage("<key>")
        .about("2.0.0", "Gives the shape of a top-k list."),
];

const NO_KEY: Error = Error::Fixed("TopK: key does not exist");
/// The module's has these spaces too.
const BAD_INCREMENT: &[u8] =
    b"TopK: increment must be an integer greater or equal to 0              \
    \x20             and smaller or equal to 100,000";

fn parse_shape(words: &[&[u8]]) -> Result<Shape, Error> {
    let size = |word, error| {
        let size = integer::parse(word).and_then(|size| u32::try_from(size).ok());
        size.filter(|&size| size > 0).ok_or(Error::Fixed(error))
    };
    let k = size(words[0], "TopK: invalid k")?;
    let [_, width, depth, decay] = *words else {
        return Ok(Shape { k, width: 8, depth: 7, decay: 0.9 });
    };
    let (width, depth) = (size(width, "TopK: invalid width")?, size(depth, "TopK: invalid depth")?);
    let decay = float::parse(decay).filter(|&decay| 0.0 < decay && decay <= 1.0);
    let decay = decay.ok_or(Error::Fixed("TopK: invalid decay value. must be '<= 1' & '> 0'"))?;
    Ok(Shape { k, width, depth, decay })
}

fn reserve(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    if !matches!(args.len(), 3 | 6) {
        return Err(Error::Arity);
    }
    let (key, limit) = (args.key(1), byte_limit(db));
    let mut slot = db.slot(key);
    if slot.exists() {
        return Err(Error::Fixed("TopK: key already exists"));
    }
    let list = TopK::new(parse_shape(args.from(2))?, limit);
    slot.set(
        list.ok_or(Error::Fixed("ERR Insufficient memory to create topk data structure"))?,
        None,
    );
    changed_ok(db, key, reply)
}

fn add(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let list = db.slot(args.key(1)).into_mut::<TopK>()?.ok_or(NO_KEY)?;
    reply.array(args.from(2).len());
    args.from(2).iter().for_each(|item| reply.bulk_or_null(list.add(item, 1).as_deref()));
    db.changed(args.key(1), Event::UNANNOUNCED);
    Ok(())
}

/// At a bad increment, the array of answers ends early, with an error.
fn incrby(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (pairs, []) = args.from(2).as_chunks() else { return Err(Error::Arity) };
    let list = db.slot(args.key(1)).into_mut::<TopK>()?.ok_or(NO_KEY)?;
    let counted = pairs.iter().map_while(|&[item, word]| {
        Some((item, integer::parse(word).filter(|it| (0..=100_000).contains(it))? as u32))
    });
    let good = counted.clone().count();
    reply.array(pairs.len().min(good + 1));
    counted.for_each(|(item, times)| reply.bulk_or_null(list.add(item, times).as_deref()));
    if good < pairs.len() {
        reply.error(BAD_INCREMENT);
    }
    if good > 0 {
        db.changed(args.key(1), Event::UNANNOUNCED);
    }
    Ok(())
}

fn query(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let list = db.get::<TopK>(args.key(1))?.ok_or(NO_KEY)?;
    reply.array(args.from(2).len());
    args.from(2).iter().for_each(|item| reply.boolean(list.is_listed(item)));
    Ok(())
}

fn count(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let list = db.get::<TopK>(args.key(1))?.ok_or(NO_KEY)?;
    reply.array(args.from(2).len());
    args.from(2).iter().for_each(|item| reply.integer(list.estimate(item).into()));
    Ok(())
}

fn list(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let with_counts = match args.from(2) {
        [] => false,
        [word] if word.is("withcount") => true,
        [_] => return Err(Error::Fixed("WITHCOUNT keyword expected")),
        _ => return Err(Error::Arity),
    };
    let items = db.get::<TopK>(args.key(1))?.ok_or(NO_KEY)?.list();
    reply.array(items.len() << usize::from(with_counts));
    for (item, count) in items {
        reply.bulk(item);
        if with_counts {
            reply.integer(count.into());
        }
    }
    Ok(())
}

fn info(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let Shape { k, width, depth, decay } = db.get::<TopK>(args.key(1))?.ok_or(NO_KEY)?.shape();
    reply.map(4);
    write_facts(reply, &[("k", k.into()), ("width", width.into()), ("depth", depth.into())]);
    reply.simple("decay");
    reply.double(decay);
    Ok(())
}
