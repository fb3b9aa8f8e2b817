//! Reading or writing fields, and removing them or changing their deadlines, in one step.
//!
//! These are journaled as HSET, HDEL, HPEXPIREAT and HPERSIST, which a Redis 7.4 replica knows too.

use super::expiry::{FIELDS_TWICE, HPERSIST, NO_FIELDS, SECOND, TOO_FEW_FIELDS};
use super::expiry::{Scale, finish, parse_names, unknown_argument};
use super::write::{HDEL, HSET, limits};
use super::{Names, UPDATES};
use crate::engine::prelude::*;
use minium_base::UnixMs;
use minium_types::value::Value;
use minium_types::value::hash::{Field, Hash};

pub const COMMANDS: &[Command] = &[
    Command::new("hgetdel", -5, "write fast @hash", hgetdel)
        .keys(&[KeySpec::at(1, "RW access delete")])
        .prefetch(prefetch_last::<1>)
        .journaled(Journaled::ByHandler)
        .usage("<key> FIELDS (<numfields:int> <field>...)")
        .about("8.0.0", "Reads fields and removes them."),
    Command::new("hgetex", -5, "write fast @hash", hgetex)
        .keys(&[KeySpec::at(1, "RW access update")])
        .prefetch(prefetch_last::<1>)
        .journaled(Journaled::ByHandler)
        .usage(
            "<key> [EX <seconds:int> | PX <milliseconds:int> | EXAT <unix-time-seconds:time> | \
             PXAT <unix-time-milliseconds:time> | PERSIST] FIELDS (<numfields:int> <field>...)",
        )
        .about("8.0.0", "Reads fields and changes their deadlines."),
    Command::new("hsetex", -6, "write denyoom fast @hash", hsetex)
        .keys(UPDATES)
        .prefetch(prefetch_last::<2>)
        .journaled(Journaled::ByHandler)
        .usage(
            "<key> [NX | XX] [FNX | FXX] [EX <seconds:int> | PX <milliseconds:int> | EXAT \
             <unix-time-seconds:time> | PXAT <unix-time-milliseconds:time> | KEEPTTL] FIELDS \
             (<numfields:int> (<field> <value>)...)",
        )
        .about("8.0.0", "Stores fields with a deadline, if all pass a condition."),
];

/// For a command that mostly ends in its fields, each of `WORDS` words.
fn prefetch_last<const WORDS: usize>(value: &Value, words: &[&[u8]], round: u8) {
    if let (Value::Hash(hash), Some(last)) = (value, words.last_chunk::<WORDS>()) {
        hash.prefetch(last[0], round);
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Expiry {
    At(UnixMs),
    Keep,
    Persist,
}

#[derive(Default)]
struct Options<'a> {
    expiry: Option<Expiry>,
    key_must_exist: Option<bool>,
    fields_must_exist: Option<bool>,
    /// Names, each with its value for HSETEX.
    fields: &'a [&'a [u8]],
}

impl<'a> Options<'a> {
    /// Reads the words after the key, in any order. Valkey passes on a repeated expiry option, of
    /// which the last counts.
    fn parse(
        mut words: &'a [&'a [u8]],
        is_set: bool,
        (now, is_replay): (UnixMs, bool),
    ) -> Result<Self, Error> {
        let (command, alternative, instead) = match is_set {
            true => ("hsetex", "KEEPTTL", Expiry::Keep),
            false => ("hgetex", "PERSIST", Expiry::Persist),
        };
        let scales = [("ex", now, SECOND), ("px", now, 1), ("exat", 0, SECOND), ("pxat", 0, 1)];
        let mut options = Self::default();
        while let Some(word) = words.split_off_first() {
            let scale = scales.iter().find(|(name, ..)| word.is(name));
            if word.is("fields") {
                if !options.fields.is_empty() {
                    return Err(FIELDS_TWICE);
                }
                let count = match words.split_off_first().ok_or(Error::Arity)?.integer() {
                    Ok(count @ 1..=0x7fff_ffff) => count as usize,
                    _ => return Err(Error::Fixed("ERR invalid number of fields")),
                };
                let count = if is_set { 2 * count } else { count };
                options.fields = words.split_off(..count).ok_or(TOO_FEW_FIELDS)?;
            } else if scale.is_some() || word.is(alternative) {
                if options.expiry.is_some() && !is_replay {
                    let choices = format_args!("EX, PX, EXAT, PXAT or {alternative}");
                    return Err(only_one_of(choices));
                }
                options.expiry = Some(match scale {
                    None => instead,
                    Some(&(_, origin, unit)) => {
                        let missing = Error::Fixed("ERR missing expire time");
                        let time = words.split_off_first().ok_or(missing)?;
                        Expiry::At(Scale::new(origin, unit).deadline(time, command, is_replay)?)
                    }
                });
            } else if is_set && (word.is("fnx") || word.is("fxx")) {
                if options.fields_must_exist.replace(word.is("fxx")).is_some() {
                    return Err(only_one_of("FXX or FNX"));
                }
            } else if is_set && (word.is("nx") || word.is("xx")) {
                if options.key_must_exist.replace(word.is("xx")) == Some(word.is("nx")) {
                    return Err(Error::SYNTAX);
                }
            } else {
                return Err(unknown_argument(word));
            }
        }
        if options.fields.is_empty() { Err(NO_FIELDS) } else { Ok(options) }
    }
}

fn only_one_of(choices: impl std::fmt::Display) -> Error {
    format!("ERR Only one of {choices} arguments can be specified").into()
}

fn hgetdel(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (key, now, is_replay) = (args.key(1), db.now(), db.is_replaying());
    let mut hash = db.get_mut::<Hash>(key)?;
    let (names, mut removed) = (parse_names(args.from(2), is_replay)?, Names::new());
    reply.array(names.len());
    for &name in names {
        let field = hash.as_ref().and_then(|hash| hash.get(name, now));
        reply.bulk_or_null(field.map(|field| field.value));
        if let (true, Some(hash)) = (field.is_some(), &mut hash) {
            hash.remove(name, now);
            removed.push(name);
        }
    }
    let is_empty = hash.is_some_and(|hash| hash.is_empty());
    finish(db, key, HDEL, &removed, is_empty);
    Ok(())
}

fn hgetex(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (key, now, clock) = (args.key(1), db.now(), (db.wall_clock(), db.is_replaying()));
    let mut slot = db.slot(key);
    let hash = slot.get_mut::<Hash>()?;
    let Options { expiry, fields, .. } = Options::parse(args.from(2), false, clock)?;
    reply.array(fields.len());
    let Some(hash) = hash else {
        fields.iter().for_each(|_| reply.null());
        return Ok(());
    };
    if expiry.is_some() {
        hash.allow_deadlines();
    }
    let mut changed = Names::new();
    for &name in fields {
        let field = hash.get(name, now);
        reply.bulk_or_null(field.map(|field| field.value));
        match (field.map(|field| field.deadline), expiry) {
            (Some(_), Some(Expiry::At(time))) if time <= now => _ = hash.remove(name, now),
            (Some(_), Some(Expiry::At(time))) => hash.set_deadline(name, Some(time)),
            (Some(Some(_)), Some(Expiry::Persist)) => hash.set_deadline(name, None),
            _ => continue,
        }
        changed.push(name);
    }
    let is_empty = hash.is_empty();
    let event = match expiry {
        Some(Expiry::At(time)) if time <= now => HDEL,
        Some(Expiry::At(_)) => {
            slot.reschedule();
            Event::FIELDS_EXPIRE
        }
        _ => HPERSIST,
    };
    finish(db, key, event, &changed, is_empty);
    Ok(())
}

fn hsetex(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let options = Options::parse(args.from(2), true, (db.wall_clock(), db.is_replaying()))?;
    let (key, limits, now, pairs) =
        (args.key(1), limits(db), db.now(), options.fields.as_chunks().0);
    let mut slot = db.slot(key);
    let hash = slot.get_mut::<Hash>()?;
    let has = |name| hash.as_ref().is_some_and(|hash| hash.get(name, now).is_some());
    let is_allowed = options.key_must_exist.is_none_or(|must| must == hash.is_some())
        && (options.fields_must_exist)
            .is_none_or(|must| pairs.iter().all(|[name, _]| has(name) == must));
    reply.flag(is_allowed);
    if !is_allowed {
        return Ok(());
    }

    if !slot.exists() {
        slot.set(Hash::default(), None);
    }
    let hash = slot.get_mut::<Hash>()?.expect("it exists");
    hash.expect(pairs.len(), limits);
    for [name, value] in pairs {
        let deadline = match options.expiry {
            Some(Expiry::At(time)) => Some(time),
            Some(Expiry::Keep) => hash.get(name, now).and_then(|field| field.deadline),
            _ => None,
        };
        hash.set(Field { name, value, deadline }, limits, now);
    }
    let names = pairs.iter().map(|[name, _]| *name);
    let Some(Expiry::At(time)) = options.expiry else {
        db.changed_fields(key, HSET, names);
        record_with_old_deadlines(db, key, options.fields);
        return Ok(());
    };

    let names = Names::from_iter(names);
    if time <= now {
        names.iter().for_each(|name| _ = hash.remove(name, now));
    }
    let is_empty = hash.is_empty();
    slot.reschedule();
    db.changed_fields(key, HSET, &names);
    if time > now && db.effects.journal.is_on() {
        db.record(&[b"HSET", key.bytes], options.fields);
    }
    finish(db, key, if time <= now { HDEL } else { Event::FIELDS_EXPIRE }, &names, is_empty);
    Ok(())
}

/// KEEPTTL may have met a field that had lapsed, which it will not have in a replay.
fn record_with_old_deadlines(db: &mut Db<'_>, key: Key<'_>, pairs: &[&[u8]]) {
    if !db.effects.journal.is_on() {
        return;
    }
    db.record(&[b"HSET", key.bytes], pairs);
    let now = db.now();
    db.record_from(key, |record, write| {
        let hash = record.collection::<Hash>().expect("it was just set");
        for name in pairs.iter().step_by(2) {
            if let Some(time) = hash.get(name, now).and_then(|field| field.deadline) {
                let mut digits = itoa::Buffer::new();
                let time = digits.format(time).as_bytes();
                write(&[b"HPEXPIREAT", key.bytes, time, b"FIELDS", b"1", name]);
            }
        }
    });
}
