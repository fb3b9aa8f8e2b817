//! Records what a command did, in a form that does the same whenever and wherever it is run again.
//!
//! Most commands are recorded as they came. One that reads the clock or draws lots is recorded by
//! its result instead. Replay lets nothing expire, so each expiry is recorded too, as a DEL.

use super::prelude::*;
use super::table::Run;
use super::table::flags::COMMAND_FLAGS;
use minium_keyspace::Record;
use minium_types::value::hash::Hash;
use minium_types::value::list::List;
use minium_types::value::stream::Stream;

/// Calls `run`, which is one command, and records it if it changed anything.
#[inline(always)]
pub fn around<T>(
    db: &mut Db<'_>,
    command: &Command,
    words: &[&[u8]],
    reply: &mut Reply,
    run: impl FnOnce(&mut Db<'_>, &mut Reply) -> T,
) -> T {
    let (changes, start) = (db.effects.tally.changes, reply.bytes.len());
    let outcome = run(db, reply);
    if db.effects.journal.is_on() && db.effects.tally.changes != changes {
        record(db, command, words, &reply.bytes[start..]);
    }
    outcome
}

pub fn record(db: &mut Db<'_>, command: &Command, words: &[&[u8]], reply: &[u8]) {
    // Keys that the command found expired must be gone before it is run again.
    if db.effects.unsettled.get() {
        db.settle_reads();
    }
    // What a script or a transaction runs is recorded piece by piece.
    if matches!(command.run, Run::Script(_) | Run::Prepared(_)) {
        return;
    }
    match command.name {
        "set" if words.len() == 3 => as_it_came(db, command, words),
        "set" => set(db, words[1], words[2]),
        "setex" | "psetex" => set(db, words[1], words[3]),
        "expire" | "pexpire" | "expireat" | "pexpireat" | "getex" => deadline(db, words[1]),
        "restore" | "restore-asking" => restore(db, words),
        "spop" => db.record(&[b"SREM", words[1]], &Vec::from_iter(strings_in(reply))),
        "sort" => sort(db, command, words),
        "xadd" => xadd(db, words, reply),
        "xtrim" => db.record(&[b"XTRIM", words[1], b"MAXLEN", &stream_len(db, words[1])], &[]),
        // These record themselves, since their replies do not tell all that they did.
        "xreadgroup" | "xclaim" | "xautoclaim" => {}
        "hsetnx" => db.record(&[b"HSET"], &words[1..]),
        "hincrby" | "hincrbyfloat" => field(db, words[1], words[2]),
        "hdel" if find(db, words[1]).is_none() => db.record(&[b"DEL", words[1]], &[]),
        "hexpire" | "hpexpire" | "hexpireat" | "hpexpireat" | "hpersist" => {
            field_deadlines(db, words, reply)
        }
        "pfcount" | "pfdebug" => as_it_came(db, command, words),
        _ if command.flags & const { COMMAND_FLAGS.parse("write") } != 0 => {
            as_it_came(db, command, words)
        }
        _ => {}
    }
}

/// Under its own name, since it may have been renamed, or be one piece of a split command.
#[inline(always)]
fn as_it_came(db: &mut Db<'_>, command: &Command, words: &[&[u8]]) {
    if words[0].is(command.name) {
        return db.record(words, &[]);
    }
    let name = command.name.split_once('|').map_or(command.name, |(container, _)| container);
    db.record(&[name.as_bytes()], &words[1..]);
}

/// Even if it has expired.
fn find<'a>(db: &'a Db<'_>, key: &[u8]) -> Option<&'a Record> {
    db.stored(Key::new(key))
}

fn set(db: &mut Db<'_>, key: &[u8], value: &[u8]) {
    match find(db, key).map(Record::deadline) {
        None => db.record(&[b"DEL", key], &[]),
        Some(None) => db.record(&[b"SET", key, value], &[]),
        Some(Some(time)) => db.record(
            &[b"SET", key, value, b"PXAT", itoa::Buffer::new().format(time).as_bytes()],
            &[],
        ),
    }
}

fn deadline(db: &mut Db<'_>, key: &[u8]) {
    match find(db, key).map(Record::deadline) {
        None => db.record(&[b"DEL", key], &[]),
        Some(None) => db.record(&[b"PERSIST", key], &[]),
        Some(Some(time)) => {
            db.record(&[b"PEXPIREAT", key, itoa::Buffer::new().format(time).as_bytes()], &[])
        }
    }
}

fn restore(db: &mut Db<'_>, words: &[&[u8]]) {
    match find(db, words[1]).map(|record| record.deadline().unwrap_or(0).to_string()) {
        None => db.record(&[b"DEL", words[1]], &[]),
        Some(time) => {
            db.record(&[b"RESTORE", words[1], time.as_bytes(), words[3], b"ABSTTL"], &words[4..])
        }
    }
}

/// The order of equal elements may follow a table's, which differs from one process to the next.
fn sort(db: &mut Db<'_>, command: &Command, words: &[&[u8]]) {
    let mut target = words[1];
    command.for_each_key(words, |position| target = words[position]);
    db.record(&[b"DEL", target], &[]);
    db.record_from(Key::new(target), |record, write| {
        let list: &List = record.collection().expect("it was just stored");
        write(&Vec::from_iter([b"RPUSH", target].into_iter().chain(list.iter())));
    });
}

fn stream_len(db: &Db<'_>, key: &[u8]) -> Vec<u8> {
    let stream = find(db, key).and_then(|record| record.collection::<Stream>().ok());
    stream.map_or(0, |stream| stream.log().len()).to_string().into_bytes()
}

/// How much `~` trims depends on where nodes end, so the length that it came to is recorded.
fn xadd(db: &mut Db<'_>, words: &[&[u8]], reply: &[u8]) {
    let (key, mut rest, mut trims) = (words[1], &words[2..], false);
    let fields = loop {
        trims |= rest[0].is("maxlen") || rest[0].is("minid");
        rest = match rest {
            [option, rest @ ..] if option.is("nomkstream") => rest,
            [option, b"~" | b"=", _, rest @ ..] if option[0].is_ascii_alphabetic() => rest,
            [option, _, rest @ ..] if option[0].is_ascii_alphabetic() => rest,
            _ => break &rest[1..],
        };
    };
    let id = strings_in(reply).next().expect("the new entry's ID");
    if trims {
        db.record(&[b"XADD", key, b"MAXLEN", &stream_len(db, key), id], fields);
    } else {
        db.record(&[b"XADD", key, id], fields);
    }
}

/// An increment may have started from a field that had lapsed, which it will not have in a replay.
fn field(db: &mut Db<'_>, key: &[u8], name: &[u8]) {
    let hash = find(db, key).and_then(|record| record.collection::<Hash>().ok());
    let field = hash.and_then(|hash| hash.get(name, db.now())).expect("it was just set");
    let (value, deadline) = (field.value.to_vec(), field.deadline.map(|time| time.to_string()));
    db.record(&[b"HSET", key, name, &value], &[]);
    if let Some(time) = deadline {
        db.record(&[b"HPEXPIREAT", key, time.as_bytes(), b"FIELDS", b"1", name], &[]);
    }
}

/// The reply has a number for each field, which is above zero for those that changed.
fn field_deadlines(db: &mut Db<'_>, words: &[&[u8]], reply: &[u8]) {
    let (key, outcomes) = (words[1], reply.split(|&byte| byte == b':').skip(1));
    let Some(hash) = find(db, key).and_then(|record| record.collection::<Hash>().ok()) else {
        return db.record(&[b"DEL", key], &[]);
    };
    let names = words[words.len() - outcomes.clone().count()..].iter().zip(outcomes);
    let changed = names.filter(|(_, outcome)| matches!(outcome[0], b'1' | b'2'));
    let names = Vec::from_iter(changed.map(|(&name, _)| name));
    let count = names.len().to_string();
    match hash.get(names[0], db.now()).map(|field| field.deadline.map(|time| time.to_string())) {
        None => db.record(&[b"HDEL", key], &names),
        Some(None) => db.record(&[b"HPERSIST", key, b"FIELDS", count.as_bytes()], &names),
        Some(Some(time)) => {
            db.record(&[b"HPEXPIREAT", key, time.as_bytes(), b"FIELDS", count.as_bytes()], &names)
        }
    }
}

/// The strings in a reply that is one string, or a collection of them.
fn strings_in(mut reply: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let line = reply.split_off(..memchr::memchr(b'$', reply)?).map(|_| reply)?;
        let end = memchr::memchr(b'\r', line)?;
        let len = line[1..end].integer().ok()? as usize;
        Some(&reply.split_off(..end + 2 + len)?[end + 2..])
    })
}
