//! Setting, incrementing and deleting fields.

use super::{Names, UPDATES, prefetch_field};
use crate::engine::journal;
use crate::engine::prelude::*;
use minium_base::float::Extended;
use minium_base::integer;
use minium_types::value::hash::{Field, Hash, Limits};

const INCREMENTS: &[KeySpec] = &[KeySpec::at(1, "RW access update")];

pub const COMMANDS: &[Command] = &[
    Command::new("hset", -4, "write denyoom fast @hash", hset)
        .keys(UPDATES)
        .prefetch(prefetch_field)
        .usage("<key> (<field> <value>)...")
        .about("2.0.0", "Stores fields, and counts those that are new."),
    Command::new("hmset", -4, "write denyoom fast @hash", hmset)
        .keys(UPDATES)
        .prefetch(prefetch_field)
        .usage("<key> (<field> <value>)...")
        .about("2.0.0", "Stores fields, and replies OK."),
    Command::new("hsetnx", 4, "write denyoom fast @hash", hsetnx)
        .keys(&[KeySpec::at(1, "RW insert")])
        .prefetch(prefetch_field)
        .journaled(Journaled::After(|db, _, words| db.record(&[b"HSET"], &words[1..])))
        .usage("<key> <field> <value>")
        .about("2.0.0", "Stores a field unless its name is taken."),
    Command::new("hincrby", 4, "write denyoom fast @hash", hincrby)
        .keys(INCREMENTS)
        .prefetch(prefetch_field)
        .journaled(Journaled::After(record_increment))
        .usage("<key> <field> <increment:int>")
        .about("2.0.0", "Adds an integer to a field, which starts at 0."),
    Command::new("hincrbyfloat", 4, "write denyoom fast @hash", hincrbyfloat)
        .keys(INCREMENTS)
        .journaled(Journaled::After(record_increment))
        .usage("<key> <field> <increment:float>")
        .about("2.6.0", "Adds a decimal number to a field, which starts at 0."),
    Command::new("hdel", -3, "write fast @hash", hdel)
        .keys(&[KeySpec::at(1, "RW delete")])
        .prefetch(prefetch_field)
        .journaled(Journaled::After(record_hdel))
        .usage("<key> <field>...")
        .about("2.0.0", "Removes fields, and the key with the last of them."),
];

pub const HSET: Event = Event(Class::Hash, "hset");
pub const HDEL: Event = Event(Class::Hash, "hdel");

#[inline(always)]
pub fn limits(db: &Db<'_>) -> Limits {
    let config = db.config();
    Limits { fields: config.hash_max_listpack_entries, len: config.hash_max_listpack_value }
}

/// Returns how many of the fields are new.
#[inline(always)]
fn set_fields(db: &mut Db<'_>, args: &Args<'_>) -> Result<usize, Error> {
    let (pairs, []) = args.from(2).as_chunks() else { return Err(Error::Arity) };
    let (key, limits, now) = (args.key(1), limits(db), db.now());
    let hash = db.slot(key).or_insert_with(Hash::default)?;
    hash.expect(pairs.len(), limits);
    let mut added = 0;
    for [name, value] in pairs {
        added += usize::from(hash.set(Field::lasting(name, value), limits, now));
    }
    db.changed_fields(key, HSET, pairs.iter().map(|[name, _]| name));
    Ok(added)
}

fn hset(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    reply.count(set_fields(db, args)?);
    Ok(())
}

fn hmset(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    set_fields(db, args)?;
    reply.ok();
    Ok(())
}

fn hsetnx(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (key, limits, now) = (args.key(1), limits(db), db.now());
    let hash = db.slot(key).or_insert_with(Hash::default)?;
    let is_free = hash.get(args[2], now).is_none();
    if is_free {
        hash.set(Field::lasting(args[2], args[3]), limits, now);
        db.changed_fields(key, HSET, [args[2]]);
    }
    reply.flag(is_free);
    Ok(())
}

fn hincrby(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (key, name, step) = (args.key(1), args[2], args[3].integer()?);
    let (limits, now) = (limits(db), db.now());
    // Nothing below can fail on a hash that was only just made.
    let hash = db.slot(key).or_insert_with(Hash::default)?;
    let old = hash.get(name, now).unwrap_or(Field::lasting(name, b"0"));
    let current =
        integer::parse(old.value).ok_or(Error::Fixed("ERR hash value is not an integer"))?;
    let sum = current.checked_add(step).ok_or(Error::OVERFLOW)?;

    let mut digits = itoa::Buffer::new();
    let value = digits.format(sum).as_bytes();
    hash.set(Field { name, value, deadline: old.deadline }, limits, now);
    db.changed_fields(key, Event(Class::Hash, "hincrby"), [name]);
    reply.integer(sum);
    Ok(())
}

fn hincrbyfloat(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (key, name) = (args.key(1), args[2]);
    let step = Extended::parse(args[3]).ok_or(Error::NOT_FLOAT)?;
    if !step.is_finite() {
        return Err(Error::Fixed("ERR value is NaN or Infinity"));
    }
    let (limits, now) = (limits(db), db.now());
    // Nothing below can fail on a hash that was only just made.
    let hash = db.slot(key).or_insert_with(Hash::default)?;
    let old = hash.get(name, now).unwrap_or(Field::lasting(name, b"0"));
    let sum = Extended::parse(old.value)
        .ok_or(Error::Fixed("ERR hash value is not a float"))?
        .checked_add(step)
        .ok_or(Error::Fixed("ERR increment would produce NaN or Infinity"))?
        .to_text();

    hash.set(Field { name, value: &sum, deadline: old.deadline }, limits, now);
    db.changed_fields(key, Event(Class::Hash, "hincrbyfloat"), [name]);
    reply.bulk(&sum);
    Ok(())
}

fn hdel(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (key, now) = (args.key(1), db.now());
    let (mut removed, mut names, is_observed) = (0, Names::new(), db.effects.is_observed);
    if let Some(hash) = db.get_mut::<Hash>(key)? {
        let len_before = hash.len();
        for &name in args.from(2) {
            let len = hash.len();
            removed += usize::from(hash.remove(name, now));
            if is_observed && hash.len() < len {
                names.push(name);
            }
        }
        // A lapsed field goes too, without being counted.
        if hash.len() < len_before {
            let is_empty = hash.is_empty();
            db.lost_fields(key, HDEL, &names, is_empty);
        }
    }
    reply.count(removed);
    Ok(())
}

/// An increment may have started from a field that had lapsed, which it will not have in a replay.
fn record_increment(db: &mut Db<'_>, _: &Command, words: &[&[u8]]) {
    let (key, name) = (words[1], words[2]);
    let hash = db.stored(Key::new(key)).and_then(|record| record.collection::<Hash>().ok());
    let field = hash.and_then(|hash| hash.get(name, db.now())).expect("it was just set");
    let (value, deadline) = (field.value.to_vec(), field.deadline.map(|time| time.to_string()));
    db.record(&[b"HSET", key, name, &value], &[]);
    if let Some(time) = deadline {
        db.record(&[b"HPEXPIREAT", key, time.as_bytes(), b"FIELDS", b"1", name], &[]);
    }
}

fn record_hdel(db: &mut Db<'_>, command: &Command, words: &[&[u8]]) {
    match db.stored(Key::new(words[1])) {
        Some(_) => journal::as_sent(db, command, words),
        None => db.record(&[b"DEL", words[1]], &[]),
    }
}
