//! The CF commands.

use super::{READ, WRITTEN, byte_limit, changed_ok, write_facts};
use crate::engine::prelude::*;
use minium_base::integer;
use minium_sketches::cuckoo::{Cuckoo, Full, MAX_LAYERS, Shape};
use std::ops::RangeInclusive;

const INSERT_USAGE: &str = "<key> [CAPACITY <capacity:int>] [NOCREATE] ITEMS <item>...";

pub const COMMANDS: &[Command] = &[
    Command::new("cf.reserve", -3, "write denyoom fast @cuckoo", reserve)
        .keys(WRITTEN)
        .usage("<key> <capacity:int> [BUCKETSIZE <size:int>] [MAXITERATIONS <moves:int>] [EXPANSION <factor:int>]")
        .about("1.0.0", "Makes an empty cuckoo filter with a given capacity."),
    Command::new("cf.add", 3, "write denyoom @cuckoo", add::<false>)
        .keys(WRITTEN)
        .usage("<key> <item>")
        .about("1.0.0", "Puts an item in a cuckoo filter, even if it is there already."),
    Command::new("cf.addnx", 3, "write denyoom @cuckoo", add::<true>)
        .keys(WRITTEN)
        .usage("<key> <item>")
        .about("1.0.0", "Puts an item in a cuckoo filter, unless it seems to be there."),
    Command::new("cf.insert", -4, "write denyoom @cuckoo", insert::<false>)
        .keys(WRITTEN)
        .usage(INSERT_USAGE)
        .about("1.0.0", "Puts items in a cuckoo filter, and says how to make one that is missing."),
    Command::new("cf.insertnx", -4, "write denyoom @cuckoo", insert::<true>)
        .keys(WRITTEN)
        .usage(INSERT_USAGE)
        .about("1.0.0", "Is like CF.INSERT, but leaves out items that seem to be there."),
    Command::new("cf.exists", 3, "readonly fast @cuckoo", exists)
        .keys(READ)
        .usage("<key> <item>")
        .about("1.0.0", "Says whether a cuckoo filter may have an item."),
    Command::new("cf.mexists", -3, "readonly fast @cuckoo", mexists)
        .keys(READ)
        .usage("<key> <item>...")
        .about("1.0.0", "Says which of several items a cuckoo filter may have."),
    Command::new("cf.count", 3, "readonly fast @cuckoo", count)
        .keys(READ)
        .usage("<key> <item>")
        .about("1.0.0", "Estimates how many times an item is in a cuckoo filter."),
    Command::new("cf.del", 3, "write fast @cuckoo", del)
        .keys(WRITTEN)
        .usage("<key> <item>")
        .about("1.0.0", "Takes an item out of a cuckoo filter once."),
    Command::new("cf.compact", 2, "write @cuckoo", compact)
        .keys(WRITTEN)
        .usage("<key>")
        .about("2.0.0", "Frees the layers that a cuckoo filter no longer needs."),
    Command::new("cf.info", 2, "readonly fast @cuckoo", info)
        .keys(READ)
        .usage("<key>")
        .about("1.0.0", "Describes the size and fullness of a cuckoo filter."),
    Command::new("cf.debug", 2, "readonly fast @cuckoo", debug)
        .keys(READ)
        .usage("<key>")
        .about("1.0.0", "Describes a cuckoo filter in one line."),
    Command::new("cf.scandump", 3, "readonly fast @cuckoo", scandump)
        .keys(READ)
        .usage("<key> <iterator:int>")
        .about("1.0.0", "Reads a cuckoo filter a piece at a time, from an iterator of 0."),
    Command::new("cf.loadchunk", 4, "write denyoom @cuckoo", loadchunk)
        .keys(WRITTEN)
        .usage("<key> <iterator:int> <data>")
        .about("1.0.0", "Builds a cuckoo filter from the pieces that CF.SCANDUMP gave."),
];

const DEFAULT_CAPACITY: i64 = 1024;
const MAX_CAPACITY: i64 = 1 << 30;
const CHUNK_BYTES: usize = 1 << 20;
const NOT_FOUND: Error = Error::Fixed("ERR not found");
const EXISTS: Error = Error::Fixed("ERR item exists");
const BAD_CAPACITY: Error = Error::Fixed("Bad capacity");
const BAD_POSITION: Error = Error::Fixed("Invalid position");

fn create(capacity: i64, shape: Shape, limit: usize) -> Result<Cuckoo, Error> {
    Cuckoo::new(capacity as u64, shape, limit)
        .ok_or(Error::Fixed("ERR Insufficient memory to create filter"))
}

/// Words that are not options are ignored, as they are by the module.
fn reserve(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (options, []) = args.from(3).as_chunks() else { return Err(Error::Arity) };
    let capacity = integer::parse(args[2]).ok_or(BAD_CAPACITY)?;
    let option = |name: &str, default: u16, range: RangeInclusive<i64>| -> Result<u16, Error> {
        let Some([_, word]) = options.iter().find(|[word, _]| word.is(name)) else {
            return Ok(default);
        };
        let number = integer::parse(word).ok_or_else(|| format!("Couldn't parse {name}"))?;
        let complaint =
            || format!("{name}: value must be in the range [{}, {}]", range.start(), range.end());
        Ok(range.contains(&number).then_some(number as u16).ok_or_else(complaint)?)
    };
    let default = Shape::default();
    let shape = Shape {
        max_moves: option("MAXITERATIONS", default.max_moves, 1..=65535)?,
        bucket_size: option("BUCKETSIZE", default.bucket_size.into(), 1..=255)? as u8,
        expansion: option("EXPANSION", default.expansion, 0..=32768)?,
    };
    if !(2 * i64::from(shape.bucket_size)..=MAX_CAPACITY).contains(&capacity) {
        return Err(Error::Fixed("Capacity must be in the range [2 * BUCKETSIZE, 1073741824]"));
    }
    let (key, limit) = (args.key(1), byte_limit(db));
    let mut slot = db.slot(key);
    if slot.get_mut::<Cuckoo>()?.is_some() {
        return Err(EXISTS);
    }
    slot.set(create(capacity, shape, limit)?, None);
    changed_ok(db, key, reply)
}

/// Tells `answer` whether each item was added. A missing filter is made if there is a `capacity`.
fn add_items(
    db: &mut Db<'_>,
    (key, capacity): (Key<'_>, Option<i64>),
    items: &[&[u8]],
    only_new: bool,
    mut answer: impl FnMut(Result<bool, Full>) -> Outcome,
) -> Outcome {
    let limit = byte_limit(db);
    let mut slot = db.slot(key);
    if !slot.exists() {
        slot.set(create(capacity.ok_or(NOT_FOUND)?, Shape::default(), limit)?, None);
    }
    let (filter, mut changed) = (slot.into_mut::<Cuckoo>()?.ok_or(NOT_FOUND)?, false);
    if filter.layers() >= MAX_LAYERS {
        return Err(Error::Fixed("Maximum expansions reached"));
    }
    let outcome = items.iter().try_for_each(|item| {
        let is_left_out = only_new && filter.contains(item);
        let added = if is_left_out { Ok(false) } else { filter.insert(item, limit).map(|()| true) };
        changed |= added == Ok(true);
        answer(added)
    });
    if changed {
        db.changed(key, Event::UNANNOUNCED);
    }
    outcome
}

fn add<const ONLY_NEW: bool>(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    add_items(db, (args.key(1), Some(DEFAULT_CAPACITY)), args.from(2), ONLY_NEW, |added| {
        reply.boolean(added.map_err(|full| match full {
            Full::NotScalable => Error::Fixed("Filter is full"),
            Full::TooLarge => Error::Fixed("ERR Insufficient memory"),
        })?);
        Ok(())
    })
}

fn insert<const ONLY_NEW: bool>(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (mut capacity, mut may_create, mut words) = (DEFAULT_CAPACITY, true, args.from(2).iter());
    while let Some(option) = words.next().filter(|word| !word.is("items")) {
        if option.is("capacity") {
            capacity = integer::parse(words.next().ok_or(Error::Arity)?).ok_or(BAD_CAPACITY)?;
            if !(4..=MAX_CAPACITY).contains(&capacity) {
                return Err(Error::Fixed(
                    "Capacity must be in the range [cf-bucket-size * 2, 1073741824]",
                ));
            }
        } else if option.is("nocreate") {
            may_create = false;
        } else {
            return Err(Error::Fixed("Unknown argument received"));
        }
    }
    let items @ [_, ..] = words.as_slice() else { return Err(Error::Arity) };
    reply.array(items.len());
    add_items(db, (args.key(1), may_create.then_some(capacity)), items, ONLY_NEW, |added| {
        match added {
            _ if reply.resp3 && !ONLY_NEW => reply.boolean(added.is_ok()),
            Ok(is_added) => reply.flag(is_added),
            Err(_) => reply.integer(-1),
        }
        Ok(())
    })
}

/// As in the module, a key of another type has nothing, and is no error.
fn exists(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let filter = db.get::<Cuckoo>(args.key(1)).unwrap_or(None);
    args.from(2).iter().for_each(|item| reply.boolean(filter.is_some_and(|it| it.contains(item))));
    Ok(())
}

fn mexists(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    reply.array(args.from(2).len());
    exists(db, args, reply)
}

fn count(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    reply.count(db.get::<Cuckoo>(args.key(1)).unwrap_or(None).map_or(0, |it| it.count(args[2])));
    Ok(())
}

fn del(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let filter = db.slot(args.key(1)).into_mut::<Cuckoo>().unwrap_or(None);
    let is_removed = filter.ok_or(Error::Fixed("Not found"))?.remove(args[2]);
    if is_removed {
        db.changed(args.key(1), Event::UNANNOUNCED);
    }
    reply.boolean(is_removed);
    Ok(())
}

fn compact(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let filter = db.slot(args.key(1)).into_mut::<Cuckoo>().unwrap_or(None);
    filter.ok_or(Error::Fixed("Cuckoo filter was not found"))?.compact(true);
    changed_ok(db, args.key(1), reply)
}

fn info(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let filter = db.get::<Cuckoo>(args.key(1))?.ok_or(NOT_FOUND)?;
    let facts = [
        ("Size", filter.nominal_size() as u64),
        ("Number of buckets", filter.buckets() as u64),
        ("Number of filters", filter.layers() as u64),
        ("Number of items inserted", filter.items()),
        ("Number of items deleted", filter.deletions()),
        ("Bucket size", filter.shape().bucket_size.into()),
        ("Expansion rate", filter.shape().expansion.into()),
        ("Max iterations", filter.shape().max_moves.into()),
    ];
    reply.map(facts.len());
    write_facts(reply, &facts);
    Ok(())
}

fn debug(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let filter = db.get::<Cuckoo>(args.key(1))?.ok_or(NOT_FOUND)?;
    let Shape { bucket_size, max_moves, expansion } = filter.shape();
    let (buckets, items, deletions, layers) =
        (filter.buckets(), filter.items(), filter.deletions(), filter.layers());
    reply.text(&format!(
        "bktsize:{bucket_size} buckets:{buckets} items:{items} deletes:{deletions} \
         filters:{layers} max_iterations:{max_moves} expansion:{expansion}"
    ));
    Ok(())
}

/// After the header, each piece comes with one more than the offset at which it ends.
fn scandump(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let iterator = args[2].at_least(0, BAD_POSITION)?;
    let filter = db.get::<Cuckoo>(args.key(1))?.ok_or(NOT_FOUND)?;
    let mut write = |next, piece: Option<&[u8]>| {
        reply.array(2);
        reply.count(next);
        reply.bulk_or_null(piece);
    };
    match iterator.checked_sub(1).map(|offset| filter.rest_of_layer(offset)) {
        _ if filter.items() == 0 => write(0, None),
        None => write(1, Some(&filter.header())),
        Some(None) => write(0, None),
        Some(Some(rest)) => {
            let piece = &rest[..rest.len().min(CHUNK_BYTES)];
            write(iterator + piece.len(), Some(piece));
        }
    }
    Ok(())
}

fn loadchunk(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let iterator = integer::parse(args[2]).filter(|&it| it != 0).ok_or(BAD_POSITION)?;
    let (key, piece, limit) = (args.key(1), args[3], byte_limit(db));
    let mut slot = db.slot(key);
    match (slot.get_mut::<Cuckoo>()?, iterator) {
        (Some(_), 1) => return Err(EXISTS),
        (None, 1) => {
            let header = piece.try_into().or(Err(Error::Fixed("Invalid header")))?;
            let filter = Cuckoo::from_header(header, limit);
            slot.set(filter.ok_or(Error::Fixed("Couldn't create filter!"))?, None);
        }
        (None, _) => return Err(NOT_FOUND),
        (Some(filter), _) => {
            let offset =
                usize::try_from(iterator).ok().and_then(|it| it.checked_sub(piece.len() + 1));
            let loaded =
                offset.filter(|_| !piece.is_empty()).and_then(|it| filter.overwrite(it, piece));
            loaded.ok_or(Error::Fixed("Couldn't load chunk!"))?;
        }
    }
    changed_ok(db, key, reply)
}
