//! Reads with a lease: of the clients that miss one key, one is told to compute it.

use super::SET;
use super::get_set::{record_value, reply_with, set_word};
use super::options::Unit;
use crate::engine::args::deadline_after_millis;
use crate::engine::prelude::*;
use minium_keyspace::Record;
use minium_keyspace::leases::Lease;
use minium_keyspace::waiters::Wait;

const LONGEST_LEASE_MS: i64 = 3_600_000;

// All are writes, so that only a primary has leases.
pub const COMMANDS: &[Command] = &[
    Command::new("lease.get", -3, "write fast blocking @string", get)
        .keys(&[KeySpec::at(1, "RW access update")])
        .on_timeout(|_, _, reply| write_busy(reply))
        .usage("<key> <lease-milliseconds:int> [BLOCK <milliseconds:int>] [REFRESH <milliseconds:int>]")
        .about("8.8.0", "Reads a string, or else gives one client a lease to compute it."),
    Command::new("lease.set", -4, "write denyoom @string", set)
        .keys(&[KeySpec::at(1, "OW update")])
        .with(&[Property::Quick])
        .journaled(Journaled::After(|db, _, words| record_value(db, words[1], words[3])))
        .usage(
            "<key> <token> <value> [EX <seconds:int> | PX <milliseconds:int> | EXAT \
             <unix-time-seconds:time> | PXAT <unix-time-milliseconds:time>]",
        )
        .about("8.8.0", "Stores a string if its lease still holds."),
    Command::new("lease.release", 3, "write fast @string", release)
        .keys(&[KeySpec::at(1, "RW update")])
        .usage("<key> <token>")
        .about("8.8.0", "Gives a lease up, so that another client may have it."),
];

fn token_of(lease: Lease) -> String {
    format!("{:016x}", lease.token)
}

fn holds(db: &Db<'_>, key: Key<'_>, token: &[u8]) -> bool {
    db.lease(key).is_some_and(|lease| token_of(lease).as_bytes() == token)
}

fn write_busy(reply: &mut Reply) {
    reply.array(3);
    reply.text("busy");
    reply.null();
    reply.null();
}

fn get(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (key, now) = (args.key(1), db.now());
    let duration = args[2].integer_in(1..=LONGEST_LEASE_MS)?;
    let (mut wait_until, mut refresh) = (None, 0);
    let (options, []) = args.from(3).as_chunks() else { return Err(Error::SYNTAX) };
    for [name, millis] in options {
        if name.is("block") {
            wait_until = Some(deadline_after_millis(millis.integer()?, now)?);
        } else if name.is("refresh") {
            refresh = millis.integer_in(0..=i64::MAX)?;
        } else {
            return Err(Error::SYNTAX);
        }
    }
    let found = db.peek(key);
    found.map(Record::string).transpose()?;
    let is_fresh = found.is_some_and(|it| it.deadline().is_none_or(|end| end - now >= refresh));
    let (status, lease) = match (db.lease(key), wait_until) {
        _ if is_fresh => ("hit", None),
        (None, _) => {
            let lease = db.grant_lease(key, now + duration);
            ("compute", Some(lease.ok_or(Error::Fixed("ERR too many leases are outstanding"))?))
        }
        (Some(_), _) if found.is_some() => ("stale", None),
        (Some(other), Some(deadline)) if !db.effects.is_nested => {
            let index = db.index();
            db.waiters_of(key).set_alarm(index, key.bytes, other.deadline);
            return Err(Wait::for_any_change(1..2, deadline).into());
        }
        (Some(_), _) => ("busy", None),
    };
    reply.array(3);
    reply.text(status);
    match db.read(key) {
        Some(record) => reply_with(record, record.string()?, reply),
        None => reply.null(),
    }
    reply.bulk_or_null(lease.map(token_of).as_ref().map(String::as_bytes));
    Ok(())
}

fn set(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let deadline = match args.from(4) {
        [] => None,
        [unit, amount] => {
            Some(Unit::named(unit).ok_or(Error::SYNTAX)?.deadline(amount, db.now(), "lease.set")?)
        }
        _ => return Err(Error::SYNTAX),
    };
    let (key, requests) = (args.key(1), db.long_requests);
    let is_held = holds(db, key, args[2]);
    // Either of these ends the lease, as any other write would.
    if is_held && deadline.is_some_and(|deadline| deadline <= db.now()) {
        db.delete(key);
    } else if is_held {
        set_word(db.slot(key), args[3], deadline, requests);
        db.replaced(key, SET);
        if deadline.is_some() {
            db.changed(key, Event::EXPIRE);
        }
    }
    reply.flag(is_held);
    Ok(())
}

fn release(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let is_held = holds(db, args.key(1), args[2]);
    if is_held {
        db.end_lease(args.key(1));
    }
    reply.flag(is_held);
    Ok(())
}
