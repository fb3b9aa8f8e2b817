//! The CMS commands.

use super::{MERGED, READ, WRITTEN, byte_limit, changed_ok, write_facts};
use crate::engine::prelude::*;
use minium_base::{float, integer};
use minium_sketches::count_min::CountMin;

pub const COMMANDS: &[Command] = &[
    Command::new("cms.initbydim", 4, "write denyoom fast @cms", init_by_dimensions)
        .keys(WRITTEN)
        .usage("<key> <width:int> <depth:int>")
        .about("2.0.0", "Makes an empty count-min sketch of a given size."),
    Command::new("cms.initbyprob", 4, "write denyoom fast @cms", init_by_error)
        .keys(WRITTEN)
        .usage("<key> <error:float> <probability:float>")
        .about("2.0.0", "Makes an empty count-min sketch that keeps within a given error."),
    Command::new("cms.incrby", -4, "write denyoom @cms", incrby)
        .keys(WRITTEN)
        .usage("<key> (<item> <increment:int>)...")
        .about("2.0.0", "Adds to the counts of items in a count-min sketch."),
    Command::new("cms.query", -3, "readonly @cms", query)
        .keys(READ)
        .usage("<key> <item>...")
        .about("2.0.0", "Estimates the counts of items in a count-min sketch."),
    Command::new("cms.merge", -4, "write denyoom @cms", merge)
        .keys(MERGED)
        .usage("<destination:key> <numkeys:int> <source:key2>... [WEIGHTS <weight:int>...]")
        .about("2.0.0", "Makes a count-min sketch the weighted sum of others."),
    Command::new("cms.info", 2, "readonly fast @cms", info)
        .keys(READ)
        .usage("<key>")
        .about("2.0.0", "Gives the size and the total of a count-min sketch."),
];

const NO_KEY: Error = Error::Fixed("CMS: key does not exist");

fn create(
    db: &mut Db<'_>,
    key: Key<'_>,
    shape: impl FnOnce() -> Result<(u64, u64), Error>,
    reply: &mut Reply,
) -> Outcome {
    let limit = byte_limit(db);
    let mut slot = db.slot(key);
    if slot.exists() {
        return Err(Error::Fixed("CMS: key already exists"));
    }
    let (width, depth) = shape()?;
    if !width.checked_mul(depth).is_some_and(|count| (1..=i64::MAX as u64).contains(&count)) {
        return Err(Error::Fixed("CMS: invalid init arguments"));
    }
    let sketch = CountMin::new(width, depth, limit);
    slot.set(sketch.ok_or(Error::Fixed("CMS: Insufficient memory to create the key"))?, None);
    changed_ok(db, key, reply)
}

fn init_by_dimensions(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let size = |at: usize, error| args[at].at_least(1, Error::Fixed(error)).map(|it| it as u64);
    let shape = || Ok((size(2, "CMS: invalid width")?, size(3, "CMS: invalid depth")?));
    create(db, args.key(1), shape, reply)
}

fn init_by_error(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let share = |at: usize, error| {
        float::parse(args[at]).filter(|&it| 0.0 < it && it < 1.0).ok_or(Error::Fixed(error))
    };
    let shape = || {
        let error = share(2, "CMS: invalid overestimation value")?;
        Ok(CountMin::dimensions(error, share(3, "CMS: invalid prob value")?))
    };
    create(db, args.key(1), shape, reply)
}

fn incrby(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (pairs, []) = args.from(2).as_chunks() else { return Err(Error::Arity) };
    let sketch = db.slot(args.key(1)).into_mut::<CountMin>()?.ok_or(NO_KEY)?;
    let count = |word| {
        let count = integer::parse(word).ok_or(Error::Fixed("CMS: Cannot parse number"))?;
        u64::try_from(count).or(Err(Error::Fixed("CMS: Number cannot be negative")))
    };
    pairs.iter().try_for_each(|&[_, word]| count(word).map(drop))?;
    reply.array(pairs.len());
    for &[item, word] in pairs {
        match sketch.add(item, count(word)?) {
            u32::MAX => reply.error(b"CMS: INCRBY overflow"),
            estimate => reply.integer(estimate.into()),
        }
    }
    db.changed(args.key(1), Event::UNANNOUNCED);
    Ok(())
}

fn query(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let sketch = db.get::<CountMin>(args.key(1))?.ok_or(NO_KEY)?;
    reply.array(args.from(2).len());
    args.from(2).iter().for_each(|item| reply.integer(sketch.estimate(item).into()));
    Ok(())
}

fn merge(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let key = args.key(1);
    let shape = db.slot(key).into_mut::<CountMin>()?.ok_or(NO_KEY)?.shape();
    let count = match integer::parse(args[2]).ok_or(Error::Fixed("CMS: invalid numkeys"))? {
        ..=0 => return Err(Error::Fixed("CMS: Number of keys must be positive")),
        count => count as usize,
    };
    let (keys, weights) = match args.from(3).split_at_checked(count) {
        Some((keys, [])) => (keys, None),
        Some((keys, [word, rest @ ..])) if word.is("weights") && rest.len() == count => {
            (keys, Some(rest))
        }
        _ if args.from(3).iter().any(|word| word.is("weights")) => {
            return Err(Error::Fixed("CMS: wrong number of keys/weights"));
        }
        _ => return Err(Error::Fixed("CMS: wrong number of keys")),
    };
    let source = |(index, name): (usize, &&[u8])| {
        let weight = weights.map_or(Some(1), |weights| integer::parse(weights[index]));
        let weight = weight.ok_or(Error::Fixed("CMS: invalid weight value"))?;
        let source = db.get::<CountMin>(Key::new(name))?.ok_or(NO_KEY)?;
        (source.shape() == shape)
            .then_some((source, weight))
            .ok_or(Error::Fixed("CMS: width/depth is not equal"))
    };
    let sources = keys.iter().enumerate().map(source).collect::<Result<Vec<_>, _>>()?;
    let sum = CountMin::sum(&sources).ok_or(Error::Fixed("CMS: MERGE overflow"))?;
    let mut slot = db.slot(key);
    slot.set(sum, slot.deadline());
    changed_ok(db, key, reply)
}

fn info(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let sketch = db.get::<CountMin>(args.key(1))?.ok_or(NO_KEY)?;
    let (width, depth) = sketch.shape();
    reply.map(3);
    write_facts(
        reply,
        &[("width", width.into()), ("depth", depth.into()), ("count", sketch.total())],
    );
    Ok(())
}
