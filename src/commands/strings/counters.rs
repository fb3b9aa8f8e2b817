//! Strings as numbers.

use crate::engine::prelude::*;
use minium_base::float::Extended;

const COUNTER: &[KeySpec] = &[KeySpec::at(1, "RW access update")];

pub const COMMANDS: &[Command] = &[
    Command::new("incr", 2, "write denyoom fast @string", |db, args, reply| {
        add(db, args, reply, 1)
    })
    .keys(COUNTER)
    .usage("<key>")
    .about("1.0.0", "Adds one to an integer."),
    Command::new("decr", 2, "write denyoom fast @string", |db, args, reply| {
        add(db, args, reply, -1)
    })
    .keys(COUNTER)
    .usage("<key>")
    .about("1.0.0", "Takes one from an integer."),
    Command::new("incrby", 3, "write denyoom fast @string", incrby)
        .keys(COUNTER)
        .usage("<key> <increment:int>")
        .about("1.0.0", "Adds to an integer."),
    Command::new("decrby", 3, "write denyoom fast @string", decrby)
        .keys(COUNTER)
        .usage("<key> <decrement:int>")
        .about("1.0.0", "Subtracts from an integer."),
    Command::new("incrbyfloat", 3, "write denyoom fast @string", incrbyfloat)
        .keys(COUNTER)
        .usage("<key> <increment:float>")
        .about("2.6.0", "Adds to a decimal number."),
];

fn incrby(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    add(db, args, reply, args[2].integer()?)
}

fn decrby(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let step =
        args[2].integer()?.checked_neg().ok_or(Error::Fixed("ERR decrement would overflow"))?;
    add(db, args, reply, step)
}

fn add(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply, step: i64) -> Outcome {
    let key = args.key(1);
    let mut slot = db.slot(key);
    let Some(sum) = slot.string()?.map_or(Ok(0), Word::integer)?.checked_add(step) else {
        return Err(Error::OVERFLOW);
    };
    let mut digits = itoa::Buffer::new();
    let digits = digits.format(sum).as_bytes();
    slot.set_string(digits, slot.deadline());
    db.changed(key, Event(Class::String, "incrby"));
    reply.integer_text(digits);
    Ok(())
}

fn incrbyfloat(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let key = args.key(1);
    let mut slot = db.slot(key);
    let number = |text| Extended::parse(text).ok_or(Error::NOT_FLOAT);
    let sum = number(slot.string()?.unwrap_or(b"0"))?.checked_add(number(args[2])?);
    let text = sum.ok_or(Error::Fixed("ERR increment would produce NaN or Infinity"))?.to_text();
    slot.set_text(&text, slot.deadline());
    db.changed(key, Event(Class::String, "incrbyfloat"));
    reply.bulk(&text);
    Ok(())
}
