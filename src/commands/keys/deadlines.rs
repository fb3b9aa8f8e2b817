//! Setting, reading and clearing a key's deadline.

use crate::engine::prelude::*;
use crate::engine::table::quotable;
use minium_base::UnixMs;
use minium_keyspace::Record;

const SECONDS: i64 = 1000;
const MILLIS: i64 = 1;

macro_rules! setter {
    ($name:literal, $unit:ident, from_now: $from_now:literal) => {
        Command::new($name, -3, "write fast @keyspace", |db, args, reply| {
            expire(db, args, reply, $name, $unit, if $from_now { db.wall_clock() } else { 0 })
        })
        .keys(&[KeySpec::at(1, "RW update")])
        .journaled(Journaled::After(record_deadline))
    };
}

macro_rules! getter {
    ($name:literal, $unit:ident, from_now: $from_now:literal) => {
        Command::new($name, 2, "readonly fast @keyspace", |db, args, reply| {
            time_left(db, args, reply, $unit, if $from_now { db.wall_clock() } else { 0 })
        })
        .keys(const { &[KeySpec::at(1, "RO access")] })
        .tips(if $from_now { "nondeterministic_output" } else { "" })
    };
}

pub const COMMANDS: &[Command] = &[
    setter!("expire", SECONDS, from_now: true)
        .usage("<key> <seconds:int> [NX | XX | GT | LT]")
        .about("1.0.0", "Gives a key a number of seconds to live."),
    setter!("pexpire", MILLIS, from_now: true)
        .usage("<key> <milliseconds:int> [NX | XX | GT | LT]")
        .about("2.6.0", "Gives a key a number of milliseconds to live."),
    setter!("expireat", SECONDS, from_now: false)
        .usage("<key> <unix-time-seconds:time> [NX | XX | GT | LT]")
        .about("1.2.0", "Gives a key a deadline in Unix seconds."),
    setter!("pexpireat", MILLIS, from_now: false)
        .usage("<key> <unix-time-milliseconds:time> [NX | XX | GT | LT]")
        .about("2.6.0", "Gives a key a deadline in Unix milliseconds."),
    getter!("ttl", SECONDS, from_now: true)
        .usage("<key>")
        .about("1.0.0", "Tells how many seconds a key has left."),
    getter!("pttl", MILLIS, from_now: true)
        .usage("<key>")
        .about("2.6.0", "Tells how many milliseconds a key has left."),
    getter!("expiretime", SECONDS, from_now: false)
        .usage("<key>")
        .about("7.0.0", "Tells a key's deadline in Unix seconds."),
    getter!("pexpiretime", MILLIS, from_now: false)
        .usage("<key>")
        .about("7.0.0", "Tells a key's deadline in Unix milliseconds."),
    Command::new("persist", 2, "write fast @keyspace", persist)
        .keys(const { &[KeySpec::at(1, "RW update")] })
        .usage("<key>")
        .about("2.2.0", "Clears a key's deadline."),
];

#[derive(Default)]
struct Conditions {
    nx: bool,
    xx: bool,
    gt: bool,
    lt: bool,
}

impl Conditions {
    fn parse(words: &[&[u8]]) -> Result<Self, Error> {
        let mut all = Self::default();
        for word in words {
            let known = [
                ("nx", &mut all.nx),
                ("xx", &mut all.xx),
                ("gt", &mut all.gt),
                ("lt", &mut all.lt),
            ];
            let unknown =
                || Error::joined(&[b"ERR Unsupported option ", quotable(word, usize::MAX)]);
            *known.into_iter().find(|(name, _)| word.is(name)).ok_or_else(unknown)?.1 = true;
        }
        if all.nx && (all.xx || all.gt || all.lt) {
            Err(Error::Fixed("ERR NX and XX, GT or LT options at the same time are not compatible"))
        } else if all.gt && all.lt {
            Err(Error::Fixed("ERR GT and LT options at the same time are not compatible"))
        } else {
            Ok(all)
        }
    }

    fn allow(&self, old: Option<UnixMs>, new: UnixMs) -> bool {
        match old {
            None => !self.xx && !self.gt,
            Some(old) => !self.nx && (!self.gt || new > old) && (!self.lt || new < old),
        }
    }
}

fn expire(
    db: &mut Db<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
    name: &str,
    unit: i64,
    origin: UnixMs,
) -> Outcome {
    let (key, conditions, now) = (args.key(1), Conditions::parse(args.from(3))?, db.now());
    let deadline =
        args[2].integer()?.checked_mul(unit).and_then(|millis| millis.checked_add(origin));
    let deadline = deadline.ok_or_else(|| Error::invalid_expire_time(name))?;
    let mut slot = db.slot(key);
    let applies = slot.exists() && conditions.allow(slot.deadline(), deadline);
    if applies && deadline <= now {
        db.delete(key);
    } else if applies {
        slot.set_deadline(Some(deadline));
        db.changed(key, Event::EXPIRE);
    }
    reply.flag(applies);
    Ok(())
}

fn time_left(
    db: &mut Db<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
    unit: i64,
    origin: UnixMs,
) -> Outcome {
    let rounded =
        |deadline: UnixMs| deadline.saturating_sub(origin).max(0).saturating_add(unit / 2) / unit;
    reply.integer(
        db.inspect(args.key(1)).map_or(-2, |record| record.deadline().map_or(-1, rounded)),
    );
    Ok(())
}

fn persist(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let mut slot = db.slot(args.key(1));
    let had_deadline = slot.deadline().is_some();
    if had_deadline {
        slot.set_deadline(None);
        db.changed(args.key(1), Event::PERSIST);
    }
    reply.flag(had_deadline);
    Ok(())
}

/// Records what has become of the deadline of the key after the name.
pub fn record_deadline(db: &mut Db<'_>, _: &Command, words: &[&[u8]]) {
    let key = words[1];
    match db.stored(Key::new(key)).map(Record::deadline) {
        None => db.record(&[b"DEL", key], &[]),
        Some(None) => db.record(&[b"PERSIST", key], &[]),
        Some(Some(time)) => {
            db.record(&[b"PEXPIREAT", key, itoa::Buffer::new().format(time).as_bytes()], &[])
        }
    }
}
