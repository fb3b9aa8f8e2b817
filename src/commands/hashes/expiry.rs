//! The deadlines of fields: HEXPIRE, HTTL, HPERSIST and their relatives.

use super::write::HDEL;
use super::{Names, READS_VALUES, UPDATES};
use crate::engine::prelude::*;
use crate::engine::table::DataHandler;
use minium_base::UnixMs;
use minium_types::value::hash::{Hash, LAST_DEADLINE};

const fn setter(name: &'static str, run: DataHandler, summary: &'static str) -> Command {
    Command::new(name, -6, "write fast @hash", run)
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
    .tips("nondeterministic_output")
    .usage("<key> FIELDS (<numfields:int> <field>...)"),
    getter(
        "hpttl",
        |db, args, reply| report(db, args, reply, Scale::new(db.wall_clock(), 1)),
        "Says how many milliseconds fields have left.",
    )
    .tips("nondeterministic_output")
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

pub const HPERSIST: Event = Event(Class::Hash, "hpersist");

// What the reply says of each field.
const NO_FIELD: i64 = -2;
const NO_DEADLINE: i64 = -1;
const CONDITION_UNMET: i64 = 0;
const CHANGED: i64 = 1;
const DELETED: i64 = 2;

pub const SECOND: i64 = 1000;

/// How a command counts time: from `origin`, in steps of `unit` milliseconds.
#[derive(Clone, Copy)]
pub struct Scale {
    origin: UnixMs,
    unit: i64,
}

impl Scale {
    pub fn new(origin: UnixMs, unit: i64) -> Self {
        Self { origin, unit }
    }

    /// Valkey has later deadlines than `LAST_DEADLINE`, which a replay brings forward to that.
    pub fn deadline(self, time: &[u8], command: &str, is_replay: bool) -> Result<UnixMs, Error> {
        let time @ 0.. = time.integer()? else {
            return Err(Error::Fixed("ERR invalid expire time, must be >= 0"));
        };
        (time.checked_mul(self.unit).and_then(|millis| millis.checked_add(self.origin)))
            .filter(|&deadline| deadline <= LAST_DEADLINE || is_replay)
            .map(|deadline| deadline.min(LAST_DEADLINE))
            .ok_or_else(|| Error::invalid_expire_time(command))
    }

    /// Rounds up, unlike the commands for keys.
    fn time(self, deadline: UnixMs) -> i64 {
        (deadline - self.origin + self.unit - 1) / self.unit
    }
}

/// What NX, XX, GT and LT ask of a field's old deadline.
#[derive(Clone, Copy, Default)]
struct Conditions {
    none: bool,
    some: bool,
    earlier: bool,
    later: bool,
}

impl Conditions {
    /// Redis takes only one. Valkey also takes XX with GT or LT, and sends that to its replicas.
    fn contradict(self) -> bool {
        self.none && (self.some || self.earlier || self.later) || self.earlier && self.later
    }

    fn allow(self, old: Option<UnixMs>, new: UnixMs) -> bool {
        match old {
            None => !self.some && !self.earlier,
            Some(old) => !self.none && (!self.earlier || old < new) && (!self.later || old > new),
        }
    }
}

pub const FIELDS_TWICE: Error = Error::Fixed("ERR FIELDS keyword specified multiple times");
pub const NO_FIELDS: Error = Error::Fixed("ERR missing FIELDS argument");
pub const TOO_FEW_FIELDS: Error = Error::Fixed("ERR wrong number of arguments");

pub fn unknown_argument(word: &[u8]) -> Error {
    Error::joined(&[b"ERR unknown argument: ", word])
}

/// Reads what follows the time of HEXPIRE, in any order.
fn parse_expire<'a>(mut words: &'a [&'a [u8]]) -> Result<(Conditions, &'a [&'a [u8]]), Error> {
    const NO_COUNT: &str = "ERR FIELDS requires at least numfields and one field argument";
    const BAD_COUNT: &str = "ERR Parameter `numFields` should be greater than 0";
    let (mut conditions, mut names) = (Conditions::default(), None);
    while let Some(word) = words.split_off_first() {
        match words {
            _ if word.is("fields") && names.is_some() => return Err(FIELDS_TWICE),
            [] | [_] if word.is("fields") => return Err(Error::Fixed(NO_COUNT)),
            [count, rest @ ..] if word.is("fields") => {
                let count = count.at_least(1, Error::Fixed(BAD_COUNT))?;
                words = rest;
                names = Some(words.split_off(..count).ok_or(TOO_FEW_FIELDS)?);
            }
            _ if word.is("nx") => conditions.none = true,
            _ if word.is("xx") => conditions.some = true,
            _ if word.is("gt") => conditions.earlier = true,
            _ if word.is("lt") => conditions.later = true,
            _ => return Err(unknown_argument(word)),
        }
    }
    let names = names.ok_or(NO_FIELDS)?;
    if conditions.contradict() {
        return Err(Error::Fixed("ERR Multiple condition flags specified"));
    }
    Ok((conditions, names))
}

/// Reads `FIELDS count name...`, which has at least two words. Valkey passes on any word
/// that it was given for FIELDS.
pub fn parse_names<'a>(words: &'a [&'a [u8]], is_replay: bool) -> Result<&'a [&'a [u8]], Error> {
    const BAD_COUNT: &str = "ERR Number of fields must be a positive integer";
    if !words[0].is("fields") && !is_replay {
        return Err(Error::Fixed(
            "ERR Mandatory argument FIELDS is missing or not at the right position",
        ));
    }
    if words[1].at_least(1, Error::Fixed(BAD_COUNT))? != words.len() - 2 {
        return Err(Error::Fixed(
            "ERR The `numfields` parameter must match the number of arguments",
        ));
    }
    Ok(&words[2..])
}

fn expire(
    db: &mut Db<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
    scale: Scale,
    command: &str,
) -> Outcome {
    let (key, now, is_replay) = (args.key(1), db.now(), db.is_replaying());
    let mut slot = db.slot(key);
    let hash = slot.get_mut::<Hash>()?;
    let deadline = scale.deadline(args[2], command, is_replay)?;
    let (conditions, names) = parse_expire(args.from(3))?;

    reply.array(names.len());
    let Some(hash) = hash else {
        names.iter().for_each(|_| reply.integer(NO_FIELD));
        return Ok(());
    };
    hash.allow_deadlines();
    let mut changed = Names::new();
    for &name in names {
        reply.integer(match hash.get(name, now).map(|field| field.deadline) {
            None => NO_FIELD,
            Some(old) if !conditions.allow(old, deadline) => CONDITION_UNMET,
            Some(_) if deadline <= now => {
                hash.remove(name, now);
                changed.push(name);
                DELETED
            }
            Some(_) => {
                hash.set_deadline(name, Some(deadline));
                changed.push(name);
                CHANGED
            }
        });
    }
    let is_empty = hash.is_empty();
    slot.reschedule();
    let event = if deadline <= now { HDEL } else { Event::FIELDS_EXPIRE };
    finish(db, key, event, &changed, is_empty);
    Ok(())
}

fn report(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply, scale: Scale) -> Outcome {
    let (hash, now) = (db.get::<Hash>(args.key(1))?, db.now());
    let names = parse_names(args.from(2), false)?;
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
    let (key, now, is_replay) = (args.key(1), db.now(), db.is_replaying());
    let mut hash = db.get_mut::<Hash>(key)?;
    let names = parse_names(args.from(2), is_replay)?;
    let mut changed = Names::new();
    reply.array(names.len());
    for &name in names {
        let old = hash.as_ref().and_then(|hash| hash.get(name, now)).map(|field| field.deadline);
        reply.integer(match (&mut hash, old) {
            (Some(hash), Some(Some(_))) => {
                hash.set_deadline(name, None);
                changed.push(name);
                CHANGED
            }
            (_, Some(None)) => NO_DEADLINE,
            _ => NO_FIELD,
        });
    }
    finish(db, key, HPERSIST, &changed, false);
    Ok(())
}

/// Announces and records what has become of some fields, all of which were changed in the same way.
pub fn finish(db: &mut Db<'_>, key: Key<'_>, event: Event, names: &[&[u8]], is_empty: bool) {
    if names.is_empty() {
        return;
    }
    db.lost_fields(key, event, names, is_empty);
    if !db.effects.journal.is_on() {
        return;
    }
    let Some(hash) = db.stored(key).and_then(|record| record.collection::<Hash>().ok()) else {
        return db.record(&[b"DEL", key.bytes], &[]);
    };
    let (mut count, mut digits) = (itoa::Buffer::new(), itoa::Buffer::new());
    let (key, count) = (key.bytes, count.format(names.len()).as_bytes());
    match hash.get(names[0], db.now()).map(|field| field.deadline) {
        None => db.record(&[b"HDEL", key], names),
        Some(None) => db.record(&[b"HPERSIST", key, b"FIELDS", count], names),
        Some(Some(time)) => {
            let time = digits.format(time).as_bytes();
            db.record(&[b"HPEXPIREAT", key, time, b"FIELDS", count], names)
        }
    }
}
