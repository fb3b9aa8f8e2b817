//! The BF commands, with the replies of the RedisBloom module.

use super::filter::{Bloom, Full, Shape};
use crate::engine::prelude::*;
use minium_base::{float, integer};
use minium_types::value::{Collection, Value};
use std::num::NonZeroU16;
use std::ops::RangeInclusive;

pub const WRITTEN: &[KeySpec] = &[KeySpec::at(1, "RW access update")];
pub const READ: &[KeySpec] = &[KeySpec::at(1, "RO access")];

pub const COMMANDS: &[Command] = &[
    Command::new("bf.reserve", -4, "write denyoom fast @bloom", reserve)
        .keys(WRITTEN)
        .usage("<key> <rate:float> <capacity:int> [EXPANSION <factor:int>] [NONSCALING]")
        .about("1.0.0", "Makes an empty Bloom filter with a given error rate and capacity."),
    Command::new("bf.add", 3, "write denyoom @bloom", add)
        .keys(WRITTEN)
        .prefetch(prefetch_item)
        .usage("<key> <item>")
        .about("1.0.0", "Puts one item in a Bloom filter."),
    Command::new("bf.madd", -3, "write denyoom @bloom", madd)
        .keys(WRITTEN)
        .usage("<key> <item>...")
        .about("1.0.0", "Puts several items in a Bloom filter."),
    Command::new("bf.insert", -4, "write denyoom @bloom", insert)
        .keys(WRITTEN)
        .usage(
            "<key> [CAPACITY <capacity:int>] [ERROR <rate:float>] [EXPANSION \
             <factor:int>] [NOCREATE] [NONSCALING] ITEMS <item>...",
        )
        .about("1.0.0", "Puts items in a Bloom filter, and says how to make one that is missing."),
    Command::new("bf.exists", 3, "readonly fast @bloom", exists)
        .keys(READ)
        .prefetch(prefetch_item)
        .usage("<key> <item>")
        .about("1.0.0", "Says whether a Bloom filter may have seen an item."),
    Command::new("bf.mexists", -3, "readonly fast @bloom", mexists)
        .keys(READ)
        .usage("<key> <item>...")
        .about("1.0.0", "Says which of several items a Bloom filter may have seen."),
    Command::new("bf.card", 2, "readonly fast @bloom", card)
        .keys(READ)
        .usage("<key>")
        .about("2.4.4", "Counts the items that a Bloom filter took as new."),
    Command::new("bf.info", -2, "readonly fast @bloom", info)
        .keys(READ)
        .usage("<key> [CAPACITY | SIZE | FILTERS | ITEMS | EXPANSION]")
        .about("1.0.0", "Describes the size and fullness of a Bloom filter."),
    Command::new("bf.debug", 2, "readonly fast @bloom", debug)
        .keys(READ)
        .usage("<key>")
        .about("1.0.0", "Describes each layer of a Bloom filter."),
];

const CAPACITIES: RangeInclusive<i64> = 1..=1 << 30;
const EXPANSIONS: RangeInclusive<i64> = 0..=1 << 15;
pub const IS_FULL: &str = "ERR non scaling filter is full";
pub const NOT_FOUND: Error = Error::Fixed("ERR not found");

impl From<Full> for Error {
    fn from(full: Full) -> Self {
        Error::Fixed(match full {
            Full::NotScalable => IS_FULL,
            Full::NextLayerTooLarge => "ERR problem inserting into filter",
        })
    }
}

/// A rate above a quarter is accepted, and taken as a quarter.
fn error_rate(rate: f64) -> Option<f64> {
    (0.0 < rate && rate < 1.0).then(|| rate.min(0.25))
}

fn capacity(number: i64) -> Option<u64> {
    CAPACITIES.contains(&number).then_some(number as u64)
}

/// An expansion of 0 is valid, and asks for a filter that does not scale.
fn expansion(number: i64) -> Option<Option<NonZeroU16>> {
    EXPANSIONS.contains(&number).then(|| NonZeroU16::new(number as u16))
}

/// A layer may be as large as a string, so that a filter asks no more of memory than SETBIT can.
pub fn layer_limit(db: &Db<'_>) -> usize {
    db.config().proto_max_bulk_len
}

fn create(shape: Shape, limit: usize) -> Result<Bloom, Error> {
    Bloom::new(shape, limit).ok_or(Error::Fixed("ERR Insufficient memory to create filter"))
}

fn prefetch_item(value: &Value, words: &[&[u8]], round: u8) {
    if let (Some(bloom), [_, _, item], 0) = (Bloom::of(value), words, round) {
        bloom.prefetch(item);
    }
}

/// Words that are not options are ignored, as they are by the module.
fn parse_reserve(args: &Args<'_>) -> Result<Shape, Error> {
    let options = args.from(4);
    if options.len() > 3 {
        return Err(Error::Arity);
    }
    let rate = float::parse(args[2]).ok_or(Error::Fixed("ERR bad error rate"))?;
    let error_rate = error_rate(rate)
        .ok_or(Error::Fixed("ERR error rate must be in the range (0.000000, 1.000000)"))?;
    let capacity = capacity(integer::parse(args[3]).ok_or(Error::Fixed("ERR bad capacity"))?)
        .ok_or(Error::Fixed("ERR capacity must be in the range [1, 1073741824]"))?;
    let scales = !options.iter().any(|word| word.is("nonscaling"));
    let expansion = match options.iter().position(|word| word.is("expansion")) {
        None => Shape::default().expansion.filter(|_| scales),
        Some(at) => {
            let word = options.get(at + 1).ok_or(Error::Fixed("ERR no expansion"))?;
            let number = integer::parse(word).ok_or(Error::Fixed("ERR bad expansion"))?;
            if !scales && number != 0 {
                return Err(Error::Fixed("Nonscaling filters cannot expand"));
            }
            expansion(number)
                .ok_or(Error::Fixed("ERR expansion must be in the range [0, 32768]"))?
        }
    };
    Ok(Shape { capacity, error_rate, expansion })
}

fn reserve(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (key, shape, limit) = (args.key(1), parse_reserve(args)?, layer_limit(db));
    let mut slot = db.slot(key);
    if slot.get_mut::<Bloom>()?.is_some() {
        return Err(Error::Fixed("ERR item exists"));
    }
    slot.set(create(shape, limit)?, None);
    db.changed(key, Event::UNANNOUNCED);
    reply.ok();
    Ok(())
}

/// Answers for each item in turn, up to the first that does not fit. A missing filter is made in
/// `shape`, if there is one.
fn add_items(
    db: &mut Db<'_>,
    key: Key<'_>,
    shape: Option<Shape>,
    items: &[&[u8]],
    mut answer: impl FnMut(bool),
) -> Result<Option<Full>, Error> {
    let limit = layer_limit(db);
    let mut slot = db.slot(key);
    if !slot.exists() {
        slot.set(create(shape.ok_or(NOT_FOUND)?, limit)?, None);
    }
    let (bloom, mut changed) = (slot.into_mut::<Bloom>()?.ok_or(NOT_FOUND)?, false);
    let outcome = items.iter().try_for_each(|item| {
        let is_new = bloom.insert(item, limit)?;
        changed |= is_new;
        answer(is_new);
        Ok(())
    });
    if changed {
        db.changed(key, Event::UNANNOUNCED);
    }
    Ok(outcome.err())
}

fn add(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let answer = |is_new| reply.boolean(is_new);
    let full = add_items(db, args.key(1), Some(Shape::default()), args.from(2), answer)?;
    full.map_or(Ok(()), |full| Err(full.into()))
}

/// If the filter fills up, the array of answers ends early, with an error.
fn add_several(
    db: &mut Db<'_>,
    key: Key<'_>,
    shape: Option<Shape>,
    items: &[&[u8]],
    reply: &mut Reply,
) -> Outcome {
    let (start, mut answers) = (reply.mark(), 0);
    let full = add_items(db, key, shape, items, |is_new| {
        reply.boolean(is_new);
        answers += 1;
    })?;
    if let Some(full) = full {
        Error::from(full).write("", reply);
        answers += 1;
    }
    reply.insert_at(start, |reply| reply.array(answers));
    Ok(())
}

fn madd(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    add_several(db, args.key(1), Some(Shape::default()), args.from(2), reply)
}

fn insert(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (mut shape, mut may_create, mut scales) = (Shape::default(), true, true);
    let mut words = args.from(2).iter();
    while let Some(option) = words.next().filter(|word| !word.is("items")) {
        let mut argument = || words.next().copied().ok_or(Error::Arity);
        if option.is("error") {
            let rate = float::parse(argument()?).and_then(error_rate);
            shape.error_rate = rate.ok_or(Error::Fixed("Bad error rate"))?;
        } else if option.is("capacity") {
            let capacity = integer::parse(argument()?).and_then(capacity);
            shape.capacity = capacity.ok_or(Error::Fixed("Bad capacity"))?;
        } else if option.is("expansion") {
            let expansion = integer::parse(argument()?).and_then(expansion);
            shape.expansion = expansion.ok_or(Error::Fixed("Bad expansion"))?;
        } else if option.is("nocreate") {
            may_create = false;
        } else if option.is("nonscaling") {
            scales = false;
        } else {
            return Err(Error::Fixed("Unknown argument received"));
        }
    }
    let items = words.as_slice();
    if items.is_empty() {
        return Err(Error::Arity);
    }
    shape.expansion = shape.expansion.filter(|_| scales);
    add_several(db, args.key(1), may_create.then_some(shape), items, reply)
}

/// As in the module, a key of another type has seen nothing, and is no error.
fn exists(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let bloom = db.get::<Bloom>(args.key(1)).unwrap_or(None);
    for item in args.from(2) {
        reply.boolean(bloom.is_some_and(|bloom| bloom.contains(item)));
    }
    Ok(())
}

fn mexists(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    reply.array(args.from(2).len());
    exists(db, args, reply)
}

fn card(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    reply.integer(db.get::<Bloom>(args.key(1))?.map_or(0, Bloom::items) as i64);
    Ok(())
}

/// The size that the module reports: the bits, 64 bytes for each layer and 32 for the chain.
fn nominal_size(bloom: &Bloom) -> usize {
    32 + bloom.layers().iter().map(|layer| 64 + layer.bytes().len()).sum::<usize>()
}

fn info(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    if args.len() > 3 {
        return Err(Error::Arity);
    }
    let bloom = db.get::<Bloom>(args.key(1))?.ok_or(NOT_FOUND)?;
    let facts = [
        ("capacity", "Capacity", Some(bloom.capacity() as i64)),
        ("size", "Size", Some(nominal_size(bloom) as i64)),
        ("filters", "Number of filters", Some(bloom.layers().len() as i64)),
        ("items", "Number of items inserted", Some(bloom.items() as i64)),
        ("expansion", "Expansion rate", bloom.expansion().map(|factor| factor.get().into())),
    ];
    let chosen = match args.get(2) {
        None => &facts[..],
        Some(word) => {
            let fact = facts.iter().find(|(option, ..)| word.is(option));
            std::slice::from_ref(fact.ok_or(Error::Fixed("Invalid information value"))?)
        }
    };
    let is_labelled = reply.resp3 || chosen.len() > 1;
    if is_labelled {
        reply.map(chosen.len())
    } else {
        reply.array(1)
    }
    for &(_, label, number) in chosen {
        if is_labelled {
            reply.simple(label);
        }
        match number {
            Some(number) => reply.integer(number),
            None => reply.null(),
        }
    }
    Ok(())
}

fn debug(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let bloom = db.get::<Bloom>(args.key(1))?.ok_or(NOT_FOUND)?;
    reply.array(1 + bloom.layers().len());
    reply.text(&format!("size:{}", bloom.items()));
    for layer in bloom.layers() {
        let (bytes, probes, rate) = (layer.bytes().len(), layer.probes(), layer.error_rate());
        let (bits, capacity, items) = (8 * bytes, layer.capacity(), layer.items());
        let text = format!(
            "bytes:{bytes} bits:{bits} hashes:{probes} hashwidth:64 capacity:{capacity} size:{items} ratio:"
        );
        reply.bulk(&[text.as_bytes(), &float::c::format(rate, 6)].concat());
    }
    Ok(())
}
