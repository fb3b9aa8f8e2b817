//! Reading and replacing one whole string: GET, SET and their relatives.

use super::SET;
use super::conditional::Comparison;
use super::options::{Grammar, Options, Unit};
use crate::commands::keys::record_deadline;
use crate::engine::journal;
use crate::engine::prelude::*;
use crate::engine::table::flags::KEY_FLAGS;
use minium_base::UnixMs;
use minium_base::bulk::{self, Bulk};
use minium_keyspace::{Record, Slot};
use minium_types::value::Value;
use std::sync::Arc;

// The SETs lack the `fast` flag only because they may have a large value to free.
pub const COMMANDS: &[Command] = &[
    Command::new("get", 2, "readonly fast @string", get)
        .keys(&[KeySpec::at(1, "RO access")])
        .usage("<key>")
        .about("1.0.0", "Reads a string."),
    Command::new("set", -3, "write denyoom @string", set)
        .keys(&[KeySpec::at(1, "RW access update variable_flags")])
        .with(&[Property::Quick])
        .key_flags_from(set_key_flags)
        .journaled(Journaled::After(record_set))
        .usage(
            "<key> <value> [NX | XX | IFEQ <ifeq-value> | IFNE <ifne-value> | IFDEQ \
             <ifdeq-digest:int> | IFDNE <ifdne-digest:int>] [GET] [EX <seconds:int> | PX \
             <milliseconds:int> | EXAT <unix-time-seconds:time> | PXAT <unix-time-milliseconds:time> | \
             KEEPTTL]",
        )
        .about("1.0.0", "Stores a string, with an optional condition and deadline."),
    Command::new("setnx", 3, "write denyoom fast @string", setnx)
        .keys(&[KeySpec::at(1, "OW insert")])
        .usage("<key> <value>")
        .about("1.0.0", "Stores a string unless the key is taken."),
    Command::new("setex", 4, "write denyoom @string", |db, args, reply| {
        setex(db, args, reply, Unit::Seconds, "setex")
    })
    .keys(&[KeySpec::at(1, "OW update")])
    .with(&[Property::Quick])
    .journaled(Journaled::After(|db, _, words| record_value(db, words[1], words[3])))
    .usage("<key> <seconds:int> <value>")
    .about("2.0.0", "Stores a string for a number of seconds."),
    Command::new("psetex", 4, "write denyoom @string", |db, args, reply| {
        setex(db, args, reply, Unit::Millis, "psetex")
    })
    .keys(&[KeySpec::at(1, "OW update")])
    .with(&[Property::Quick])
    .journaled(Journaled::After(|db, _, words| record_value(db, words[1], words[3])))
    .usage("<key> <milliseconds:int> <value>")
    .about("2.6.0", "Stores a string for a number of milliseconds."),
    Command::new("getset", 3, "write denyoom fast @string", getset)
        .keys(&[KeySpec::at(1, "RW access update")])
        .usage("<key> <value>")
        .about("1.0.0", "Stores a string and gives back the old one."),
    Command::new("getdel", 2, "write fast @string", getdel)
        .keys(&[KeySpec::at(1, "RW access delete")])
        .usage("<key>")
        .about("6.2.0", "Reads a string and removes its key."),
    Command::new("getex", -2, "write fast @string", getex)
        .keys(&[KeySpec::at(1, "RW access update")])
        .journaled(Journaled::After(record_deadline))
        .usage(
            "<key> [EX <seconds:int> | PX <milliseconds:int> | EXAT \
             <unix-time-seconds:time> | PXAT <unix-time-milliseconds:time> | PERSIST]",
        )
        .about("6.2.0", "Reads a string and changes its deadline."),
];

fn get(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    match db.read(args.key(1)) {
        Some(record) => reply_with(record, record.string()?, reply),
        None => reply.null(),
    }
    Ok(())
}

/// Replies with a record's `string`, which is lent if it is long.
#[inline(always)]
pub fn reply_with(record: &Record, string: &[u8], reply: &mut Reply) {
    if string.len() >= *bulk::LENGTHS.start()
        && let Some(Value::Bulk(bulk)) = record.value()
    {
        std::hint::cold_path();
        return reply.lend(bulk);
    }
    reply.bulk(string);
}

/// Stores a string with no deadline, whatever the key held.
#[inline(always)]
pub fn store(db: &mut Db<'_>, key: Key<'_>, string: &[u8]) {
    if string.len() >= *bulk::LENGTHS.start() {
        return store_long(db, key, string);
    }
    db.slot(key).set_string(string, None);
    db.replaced(key, SET);
}

#[cold]
#[inline(never)]
fn store_long(db: &mut Db<'_>, key: Key<'_>, string: &[u8]) {
    let requests = db.long_requests;
    set_long(db.slot(key), string, None, requests);
    db.replaced(key, SET);
}

#[inline(always)]
pub fn set_word(
    mut slot: Slot<'_>,
    word: &[u8],
    deadline: Option<UnixMs>,
    requests: &[Arc<Vec<u8>>],
) {
    if word.len() >= *bulk::LENGTHS.start() {
        return set_long(slot, word, deadline, requests);
    }
    slot.set_string(word, deadline);
}

/// The word is not copied if it fills one of `requests`.
#[cold]
#[inline(never)]
fn set_long(mut slot: Slot<'_>, word: &[u8], deadline: Option<UnixMs>, requests: &[Arc<Vec<u8>>]) {
    match requests.iter().find_map(|request| Bulk::within(request, word)) {
        Some(bulk) => slot.set(Value::Bulk(bulk), deadline),
        None => slot.set_string(word, deadline),
    }
}

fn set(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    if args.len() > 3 {
        return set_with_options(db, args, reply);
    }
    store(db, args.key(1), args[2]);
    reply.ok();
    Ok(())
}

#[inline(never)]
fn set_with_options(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (key, options) = (args.key(1), Options::parse(args.from(3), Grammar::Set)?);
    let deadline = options.deadline(db.wall_clock(), "set")?;
    if options.get {
        reply.bulk_or_null(db.string(key)?);
    }
    let (requests, now) = (db.long_requests, db.now());
    let slot = db.slot(key);
    let mut is_allowed = options.must_exist.is_none_or(|must_exist| must_exist == slot.exists());
    if let Some(comparison) = options.comparison.filter(|_| is_allowed) {
        is_allowed = comparison.holds_for(slot.string()?)?;
    }
    if is_allowed && deadline.is_some_and(|deadline| deadline <= now) {
        db.delete(key);
    } else if is_allowed {
        let kept = if options.instead_of_expiry { slot.deadline() } else { deadline };
        set_word(slot, args[2], kept, requests);
        db.replaced(key, SET);
        if deadline.is_some() {
            db.changed(key, Event::EXPIRE);
        }
    }
    match (options.get, is_allowed) {
        (true, _) => {}
        (false, true) => reply.ok(),
        (false, false) => reply.null(),
    }
    Ok(())
}

fn setnx(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let is_free = !db.slot(args.key(1)).exists();
    if is_free {
        store(db, args.key(1), args[2]);
    }
    reply.flag(is_free);
    Ok(())
}

fn setex(
    db: &mut Db<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
    unit: Unit,
    command: &str,
) -> Outcome {
    let (key, deadline) = (args.key(1), unit.deadline(args[2], db.wall_clock(), command)?);
    let requests = db.long_requests;
    set_word(db.slot(key), args[3], Some(deadline), requests);
    db.replaced(key, SET);
    db.changed(key, Event::EXPIRE);
    reply.ok();
    Ok(())
}

fn getset(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    reply.bulk_or_null(db.string(args.key(1))?);
    store(db, args.key(1), args[2]);
    Ok(())
}

fn getdel(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    reply.bulk_or_null(db.string(args.key(1))?);
    db.delete(args.key(1));
    Ok(())
}

fn getex(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (key, options, now) = (args.key(1), Options::parse(args.from(2), Grammar::Get)?, db.now());
    let Some(string) = db.string(key)? else {
        reply.null();
        return Ok(());
    };
    let deadline = options.deadline(db.wall_clock(), "getex")?;
    reply.bulk(string);
    let mut slot = db.slot(key);
    match deadline {
        Some(deadline) if deadline <= now => _ = db.delete(key),
        Some(_) => {
            slot.set_deadline(deadline);
            db.changed(key, Event::EXPIRE);
        }
        None if options.instead_of_expiry && slot.deadline().is_some() => {
            slot.set_deadline(None);
            db.changed(key, Event::PERSIST);
        }
        None => {}
    }
    Ok(())
}

fn set_key_flags(words: &[&[u8]], _: usize) -> u64 {
    if words[3..].iter().any(|word| word.is("get")) {
        const { KEY_FLAGS.parse("RW access update") }
    } else if words[3..].iter().any(|word| Comparison::parse(word, b"").is_some()) {
        const { KEY_FLAGS.parse("RW update") }
    } else {
        const { KEY_FLAGS.parse("OW update") }
    }
}

fn record_set(db: &mut Db<'_>, command: &Command, words: &[&[u8]]) {
    match words {
        [_, _, _] => journal::as_sent(db, command, words),
        _ => record_value(db, words[1], words[2]),
    }
}

pub fn record_value(db: &mut Db<'_>, key: &[u8], value: &[u8]) {
    match db.stored(Key::new(key)).map(Record::deadline) {
        None => db.record(&[b"DEL", key], &[]),
        Some(None) => db.record(&[b"SET", key, value], &[]),
        Some(Some(time)) => db.record(
            &[b"SET", key, value, b"PXAT", itoa::Buffer::new().format(time).as_bytes()],
            &[],
        ),
    }
}
