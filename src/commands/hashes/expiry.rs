//! The deadlines of fields: HEXPIRE, HTTL, HPERSIST and their relatives.

use super::write::HDEL;
use super::{READS_VALUES, UPDATES};
use crate::engine::prelude::*;
use crate::engine::table::DataHandler;
use minium_base::UnixMs;
use minium_types::value::hash::{Hash, LAST_DEADLINE};

const fn setter(name: &'static str, run: DataHandler, summary: &'static str) -> Command {
    Command::new(name, -6, "write denyoom fast @hash", run).keys(UPDATES).about("7.4.0", summary)
}

const fn getter(name: &'static str, run: DataHandler, summary: &'static str) -> Command {
    Command::new(name, -5, "readonly fast @hash", run).keys(READS_VALUES).about("7.4.0", summary)
}

pub const COMMANDS: &[Command] = &[
    setter(
        "hexpire",
        |db, args, reply| expire(db, args, reply, Scale::new(db.wall_clock(), SECOND), "hexpire"),
        "Gives fields a number of seconds to live.",
    ),
    setter(
        "hpexpire",
        |db, args, reply| expire(db, args, reply, Scale::new(db.wall_clock(), 1), "hpexpire"),
        "Gives fields a number of milliseconds to live.",
    ),
    setter(
        "hexpireat",
        |db, args, reply| expire(db, args, reply, Scale::new(0, SECOND), "hexpireat"),
        "Gives fields a deadline, in Unix seconds.",
    ),
    setter(
        "hpexpireat",
        |db, args, reply| expire(db, args, reply, Scale::new(0, 1), "hpexpireat"),
        "Gives fields a deadline, in Unix milliseconds.",
    ),
    getter(
        "httl",
        |db, args, reply| report(db, args, reply, Scale::new(db.now(), SECOND)),
        "Says how many seconds fields have left.",
    ),
    getter(
        "hpttl",
        |db, args, reply| report(db, args, reply, Scale::new(db.now(), 1)),
        "Says how many milliseconds fields have left.",
    ),
    getter(
        "hexpiretime",
        |db, args, reply| report(db, args, reply, Scale::new(0, SECOND)),
        "Reads the deadlines of fields, in Unix seconds.",
    ),
    getter(
        "hpexpiretime",
        |db, args, reply| report(db, args, reply, Scale::new(0, 1)),
        "Reads the deadlines of fields, in Unix milliseconds.",
    ),
    Command::new("hpersist", -5, "write fast @hash", hpersist)
        .keys(UPDATES)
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
    for name in names {
        reply.integer(match hash.get(name, now).map(|field| field.deadline) {
            None => NO_FIELD,
            Some(old) if condition.is_some_and(|holds| !holds(old, deadline)) => CONDITION_UNMET,
            Some(_) if deadline <= now => {
                hash.remove(name, now);
                event = Some(HDEL);
                DELETED
            }
            Some(_) => {
                hash.set_deadline(name, Some(deadline));
                event = Some(Event::FIELDS_EXPIRE);
                CHANGED
            }
        });
    }
    if let Some(event) = event {
        let is_empty = hash.is_empty();
        slot.reschedule();
        db.shrank(key, event, is_empty);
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
                Some(Some(deadline)) if deadline > now => scale.time(deadline),
                _ => NO_FIELD,
            },
        );
    }
    Ok(())
}

fn hpersist(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (key, now) = (args.key(1), db.now());
    let mut hash = db.get_mut::<Hash>(key)?;
    let names = parse_names(args.from(2), COUNT_NOT_POSITIVE)?;
    let mut is_changed = false;
    reply.array(names.len());
    for name in names {
        let old = hash.as_ref().and_then(|hash| hash.get(name, now)).map(|field| field.deadline);
        reply.integer(match (&mut hash, old) {
            (Some(hash), Some(Some(_))) => {
                hash.set_deadline(name, None);
                is_changed = true;
                CHANGED
            }
            (_, Some(None)) => NO_DEADLINE,
            _ => NO_FIELD,
        });
    }
    if is_changed {
        db.changed(key, Event(Class::Hash, "hpersist"));
    }
    Ok(())
}
