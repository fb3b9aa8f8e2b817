//! The deadlines of fields: HEXPIRE, HTTL, HPERSIST and their relatives.

use super::write::HDEL;
use super::{READS_VALUES, UPDATES};
use crate::engine::prelude::*;
use crate::engine::table::DataHandler;
use minium_base::UnixMs;
use minium_types::value::hash::{Hash, LAST_DEADLINE};

const fn setter(name: &'static str, run: DataHandler, summary: &'static str) -> Command {
    Command::new(name, -6, "write denyoom fast @hash", run)
        .keys(UPDATES)
        .journaled(Journaled::ByHandler)
        .about("7.4.0", summary)
}

const fn getter(name: &'static str, run: DataHandler, summary: &'static str) -> Command {
    Command::new(name, -5, "readonly fast @hash", run).keys(READS_VALUES).about("7.4.0", summary)
}

pub const COMMANDS: &[Command] = &[
    setter(
        "hexpire",
        |db, args, reply| expire(db, args, reply, Scale::new(db.wall_clock(), SECOND), "hexpire"),
        "Gives fields a number of seconds to live.",
    )
    .usage(
        "<key> <seconds:int> [NX | XX | GT | LT] FIELDS (<numfields:int> \
             <field>...)",
    ),
    setter(
        "hpexpire",
        |db, args, reply| expire(db, args, reply, Scale::new(db.wall_clock(), 1), "hpexpire"),
        "Gives fields a number of milliseconds to live.",
    )
    .usage(
        "<key> <milliseconds:int> [NX | XX | GT | LT] FIELDS (<numfields:int> \
             <field>...)",
    ),
    setter(
        "hexpireat",
        |db, args, reply| expire(db, args, reply, Scale::new(0, SECOND), "hexpireat"),
        "Gives fields a deadline, in Unix seconds.",
    )
    .usage(
        "<key> <unix-time-seconds:time> [NX | XX | GT | LT] FIELDS \
             (<numfields:int> <field>...)",
    ),
    setter(
        "hpexpireat",
        |db, args, reply| expire(db, args, reply, Scale::new(0, 1), "hpexpireat"),
        "Gives fields a deadline, in Unix milliseconds.",
    )
    .usage(
        "<key> <unix-time-milliseconds:time> [NX | XX | GT | LT] FIELDS \
             (<numfields:int> <field>...)",
    ),
    getter(
        "httl",
        |db, args, reply| report(db, args, reply, Scale::new(db.wall_clock(), SECOND)),
        "Says how many seconds fields have left.",
    )
    .usage("<key> FIELDS (<numfields:int> <field>...)"),
    getter(
        "hpttl",
        |db, args, reply| report(db, args, reply, Scale::new(db.wall_clock(), 1)),
        "Says how many milliseconds fields have left.",
    )
    .usage("<key> FIELDS (<numfields:int> <field>...)"),
    getter(
        "hexpiretime",
        |db, args, reply| report(db, args, reply, Scale::new(0, SECOND)),
        "Reads the deadlines of fields, in Unix seconds.",
    )
    .usage("<key> FIELDS (<numfields:int> <field>...)"),
    getter(
        "hpexpiretime",
        |db, args, reply| report(db, args, reply, Scale::new(0, 1)),
        "Reads the deadlines of fields, in Unix milliseconds.",
    )
    .usage("<key> FIELDS (<numfields:int> <field>...)"),
    Command::new("hpersist", -5, "write fast @hash", hpersist)
        .keys(UPDATES)
        .journaled(Journaled::ByHandler)
        .usage("<key> FIELDS (<numfields:int> <field>...)")
        .about("7.4.0", "Takes the deadlines off fields."),
];

// What the reply says of each field.
const NO_FIELD: i64 = -2;
const NO_DEADLINE: i64 = -1;
const CONDITION_UNMET: i64 = 0;
const CHANGED: i64 = 1;
const DELETED: i64 = 2;

const SECOND: i64 = 1000;

/// How a command counts time: from `origin`, in steps of `unit` milliseconds.
#[derive(Clone, Copy)]
struct Scale {
    origin: UnixMs,
    unit: i64,
}

impl Scale {
    fn new(origin: UnixMs, unit: i64) -> Self {
        Self { origin, unit }
    }

    fn deadline(self, time: i64) -> Option<UnixMs> {
        time.checked_mul(self.unit)?.checked_add(self.origin).filter(|&at| at <= LAST_DEADLINE)
    }

    /// Rounds up, unlike the commands for keys.
    fn time(self, deadline: UnixMs) -> i64 {
        (deadline - self.origin + self.unit - 1) / self.unit
    }
}

/// Whether a field's old deadline may give way to a new one.
type Condition = fn(Option<UnixMs>, UnixMs) -> bool;

const CONDITIONS: [(&str, Condition); 4] = [
    ("nx", |old, _| old.is_none()),
    ("xx", |old, _| old.is_some()),
    ("gt", |old, new| old.is_some_and(|old| new > old)),
    ("lt", |old, new| old.is_none_or(|old| new < old)),
];

/// Reads `FIELDS count name...`, which has at least two words.
fn parse_names<'a>(
    words: &'a [&'a [u8]],
    bad_count: &'static str,
) -> Result<&'a [&'a [u8]], Error> {
    if !words[0].is("fields") {
        return Err(Error::Fixed(
            "ERR Mandatory argument FIELDS is missing or not at the right position",
        ));
    }
    if words[1].at_least(1, Error::Fixed(bad_count))? != words.len() - 2 {
        return Err(Error::Fixed(
            "ERR The `numfields` parameter must match the number of arguments",
        ));
    }
    Ok(&words[2..])
}

const COUNT_NOT_POSITIVE: &str = "ERR Number of fields must be a positive integer";

fn expire(
    db: &mut Db<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
    scale: Scale,
    command: &str,
) -> Outcome {
    let (key, now) = (args.key(1), db.now());
    let mut changed = db.effects.journal.is_on().then(Vec::new);
    let mut slot = db.slot(key);
    let hash = slot.get_mut::<Hash>()?;
    let time @ 0.. = args[2].integer()? else {
        return Err(Error::Fixed("ERR invalid expire time, must be >= 0"));
    };
    let deadline = scale.deadline(time).ok_or_else(|| Error::invalid_expire_time(command))?;
    let condition = CONDITIONS.iter().find(|(name, _)| args[3].is(name)).map(|&(_, holds)| holds);
    let names = parse_names(
        args.from(if condition.is_some() { 4 } else { 3 }),
        "ERR Parameter `numFields` should be greater than 0",
    )?;

    reply.array(names.len());
    let Some(hash) = hash else {
        names.iter().for_each(|_| reply.integer(NO_FIELD));
        return Ok(());
    };
    hash.allow_deadlines();
    let mut event = None;
    for &name in names {
        reply.integer(match hash.get(name, now).map(|field| field.deadline) {
            None => NO_FIELD,
            Some(old) if condition.is_some_and(|holds| !holds(old, deadline)) => CONDITION_UNMET,
            Some(_) if deadline <= now => {
                hash.remove(name, now);
                event = Some(HDEL);
                changed.iter_mut().for_each(|changed| changed.push(name));
                DELETED
            }
            Some(_) => {
                hash.set_deadline(name, Some(deadline));
                event = Some(Event::FIELDS_EXPIRE);
                changed.iter_mut().for_each(|changed| changed.push(name));
                CHANGED
            }
        });
    }
    if let Some(event) = event {
        let is_empty = hash.is_empty();
        slot.reschedule();
        db.shrank(key, event, is_empty);
        if let Some(names) = changed {
            record_fields(db, key, &names);
        }
    }
    Ok(())
}

fn report(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply, scale: Scale) -> Outcome {
    let (hash, now) = (db.get::<Hash>(args.key(1))?, db.now());
    let names = parse_names(args.from(2), COUNT_NOT_POSITIVE)?;
    reply.array(names.len());
    for name in names {
        reply.integer(
            match hash.and_then(|hash| hash.get(name, now)).map(|field| field.deadline) {
                Some(None) => NO_DEADLINE,
                Some(Some(deadline)) if deadline > now => scale.time(deadline).max(0),
                _ => NO_FIELD,
            },
        );
    }
    Ok(())
}

fn hpersist(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (key, now) = (args.key(1), db.now());
    let mut changed = db.effects.journal.is_on().then(Vec::new);
    let mut hash = db.get_mut::<Hash>(key)?;
    let names = parse_names(args.from(2), COUNT_NOT_POSITIVE)?;
    let mut is_changed = false;
    reply.array(names.len());
    for &name in names {
        let old = hash.as_ref().and_then(|hash| hash.get(name, now)).map(|field| field.deadline);
        reply.integer(match (&mut hash, old) {
            (Some(hash), Some(Some(_))) => {
                hash.set_deadline(name, None);
                is_changed = true;
                changed.iter_mut().for_each(|changed| changed.push(name));
                CHANGED
            }
            (_, Some(None)) => NO_DEADLINE,
            _ => NO_FIELD,
        });
    }
    if is_changed {
        db.changed(key, Event(Class::Hash, "hpersist"));
        if let Some(names) = changed {
            record_fields(db, key, &names);
        }
    }
    Ok(())
}

/// Records what has become of some fields, all of which were changed in the same way.
fn record_fields(db: &mut Db<'_>, key: Key<'_>, names: &[&[u8]]) {
    let Some(hash) = db.stored(key).and_then(|record| record.collection::<Hash>().ok()) else {
        return db.record(&[b"DEL", key.bytes], &[]);
    };
    let (key, count) = (key.bytes, names.len().to_string());
    match hash.get(names[0], db.now()).map(|field| field.deadline.map(|time| time.to_string())) {
        None => db.record(&[b"HDEL", key], names),
        Some(None) => db.record(&[b"HPERSIST", key, b"FIELDS", count.as_bytes()], names),
        Some(Some(time)) => {
            db.record(&[b"HPEXPIREAT", key, time.as_bytes(), b"FIELDS", count.as_bytes()], names)
        }
    }
}
