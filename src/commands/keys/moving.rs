//! Giving a value another name or database.

use super::database_index;
use crate::engine::prelude::*;
use minium_base::bytes;
use minium_keyspace::Detached;

const SAME_KEY: Error = Error::Fixed("ERR source and destination objects are the same");

pub const COMMANDS: &[Command] = &[
    Command::new("rename", 3, "write @keyspace", rename)
        .keys(&[KeySpec::at(1, "RW access delete"), KeySpec::at(2, "OW update")])
        .usage("<key> <newkey:key2>")
        .about("1.0.0", "Gives a key another name, replacing any key of that name."),
    Command::new("renamenx", 3, "write fast @keyspace", renamenx)
        .keys(&[KeySpec::at(1, "RW access delete"), KeySpec::at(2, "OW insert")])
        .usage("<key> <newkey:key2>")
        .about("1.0.0", "Gives a key another name, if that is free."),
    Command::new("copy", -3, "write denyoom @keyspace", copy)
        .keys(&[KeySpec::at(1, "RO access"), KeySpec::at(2, "OW update")])
        .with(&[Property::CrossesDatabases])
        .named_databases(|words| (4..words.len()).filter(|&at| words[at - 1].is("db")).collect())
        .usage("<source:key> <destination:key2> [DB <destination-db:int>] [REPLACE]")
        .about("6.2.0", "Duplicates a key, with its deadline."),
    Command::new("move", 3, "write fast @keyspace", move_to_database)
        .keys(&[KeySpec::at(1, "RW access update")])
        .with(&[Property::CrossesDatabases])
        .named_databases(|_| vec![2])
        .usage("<key> <db:int>")
        .about("1.0.0", "Transfers a key to another database."),
];

fn rename(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    try_rename(db, args.key(1), args.key(2), true)?;
    reply.ok();
    Ok(())
}

fn renamenx(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    reply.flag(try_rename(db, args.key(1), args.key(2), false)?);
    Ok(())
}

fn try_rename(db: &mut Db<'_>, from: Key<'_>, to: Key<'_>, replaces: bool) -> Result<bool, Error> {
    if !db.slot(from).exists() {
        return Err(Error::NO_SUCH_KEY);
    }
    if from.bytes == to.bytes || !replaces && db.slot(to).exists() {
        return Ok(false);
    }
    let (mut value, deadline) = db.slot(from).take().ok_or(Error::NO_SUCH_KEY)?;
    value.move_to(db.index(), to.bytes);
    db.slot(to).put(value, deadline);
    db.arrived(to, Event::RENAME_TO, |db| db.changed(from, Event(Class::Generic, "rename_from")));
    Ok(true)
}

fn copy(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (from, to) = (args.key(1), args.key(2));
    let (mut target, mut replaces, mut words) = (db.index(), false, args.from(3).iter());
    while let Some(word) = words.next() {
        if word.is("replace") {
            replaces = true;
        } else if word.is("db") {
            target = database_index(words.next().ok_or(Error::SYNTAX)?, db.config())?;
        } else {
            return Err(Error::SYNTAX);
        }
    }
    if target == db.index() && bytes::equal(from.bytes, to.bytes) {
        return Err(SAME_KEY);
    }
    let is_free = replaces || !db.other(target).slot(to).exists();
    let source = db.read(from).filter(|_| is_free);
    reply.flag(source.is_some());
    if let Some(record) = source {
        let value = Detached::copy_to(record, target, to.bytes).map_err(Error::Fixed)?;
        let deadline = record.deadline();
        let db = &mut db.other(target);
        db.slot(to).put(value, deadline);
        db.arrived(to, Event::COPY_TO, |_| {});
    }
    Ok(())
}

fn move_to_database(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    super::refuse_if_one_database("MOVE", db.config())?;
    let (key, target) = (args.key(1), database_index(args[2], db.config())?);
    if target == db.index() {
        return Err(SAME_KEY);
    }
    let taken = if db.other(target).slot(key).exists() { None } else { db.slot(key).take() };
    reply.flag(taken.is_some());
    if let Some((mut value, deadline)) = taken {
        value.move_to(target, key.bytes);
        db.other(target).slot(key).put(value, deadline);
        db.changed(key, Event(Class::Generic, "move_from"));
        db.other(target).changed(key, Event::MOVE_TO);
    }
    Ok(())
}
