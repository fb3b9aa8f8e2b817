//! Changing numbers, booleans and strings.

use super::replies::{self, length};
use super::{WRITTEN, prefetch, update};
use crate::engine::prelude::*;
use minium_json::Arithmetic;
use minium_json::path::is_legacy;
use minium_json::text::write_number;

pub const COMMANDS: &[Command] = &[
    Command::new("json.numincrby", 4, "write @json", incrby)
        .keys(WRITTEN)
        .prefetch(prefetch)
        .usage("<key> <path> <value:float>")
        .about("1.0.0", "Adds to numbers in a document."),
    Command::new("json.nummultby", 4, "write @json", multby)
        .keys(WRITTEN)
        .usage("<key> <path> <value:float>")
        .about("1.0.0", "Multiplies numbers in a document."),
    Command::new("json.numpowby", 4, "write @json", powby)
        .keys(WRITTEN)
        .usage("<key> <path> <value:float>")
        .about("1.0.0", "Raises numbers in a document to a power."),
    Command::new("json.toggle", 3, "write @json", toggle)
        .keys(WRITTEN)
        .usage("<key> <path>")
        .about("2.0.0", "Flips booleans in a document."),
    Command::new("json.strappend", -3, "write denyoom @json", strappend)
        .keys(WRITTEN)
        .usage("<key> [<path>] <value>")
        .about("1.0.0", "Lengthens strings in a document."),
];

fn incrby(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    calculate(db, args, (Arithmetic::Add, "json.numincrby"), reply)
}

fn multby(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    calculate(db, args, (Arithmetic::Multiply, "json.nummultby"), reply)
}

fn powby(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    calculate(db, args, (Arithmetic::Power, "json.numpowby"), reply)
}

/// In RESP3 the reply is an array of numbers for either kind of path. In RESP2 it is JSON.
fn calculate(
    db: &mut Db<'_>,
    args: &Args<'_>,
    (arithmetic, event): (Arithmetic, &'static str),
    reply: &mut Reply,
) -> Outcome {
    const NO_NUMBER: Error = Error::Fixed("ERR Path does not exist or does not contains a number");
    let path = args[2];
    let numbers = update(db, args.key(1), event, |it, budget| {
        it.calculate(path, arithmetic, args[3], budget)
    })?;
    if reply.resp3 {
        return replies::outcomes(reply, (b"$", NO_NUMBER), numbers, |reply, number| {
            replies::number(reply, number);
            Ok(())
        });
    }
    let (start, out) = (reply.mark(), &mut reply.bytes);
    if is_legacy(path) {
        write_number(out, numbers.into_iter().flatten().next_back().ok_or(NO_NUMBER)?);
    } else {
        out.push(b'[');
        for (index, number) in numbers.into_iter().enumerate() {
            out.extend((index > 0).then_some(b','));
            match number {
                Some(number) => write_number(out, number),
                None => out.extend_from_slice(b"null"),
            }
        }
        out.push(b']');
    }
    let len = reply.len_since(start);
    reply.insert_at(start, |reply| {
        [b"$", itoa::Buffer::new().format(len).as_bytes(), b"\r\n"]
            .into_iter()
            .for_each(|it| reply.raw(it));
    });
    reply.raw(b"\r\n");
    Ok(())
}

fn toggle(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    const NO_BOOLEAN: Error = Error::Fixed("ERR Path does not exist or not a bool");
    let path = args[2];
    let flags = update(db, args.key(1), "json.toggle", |it, budget| it.toggle(path, budget))?;
    replies::outcomes(reply, (path, NO_BOOLEAN), flags, |reply, flag| {
        if is_legacy(path) {
            reply.text(if flag { "true" } else { "false" })
        } else {
            reply.flag(flag)
        }
        Ok(())
    })
}

fn strappend(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    const NO_STRING: Error = Error::Fixed("ERR Path does not exist or not a string");
    let (path, suffix) = args.get(3).map_or((&b"."[..], args[2]), |suffix| (args[2], suffix));
    let lens = update(db, args.key(1), "json.strappend", |it, budget| {
        it.append_to_strings(path, suffix, budget)
    })?;
    replies::outcomes(reply, (path, NO_STRING), lens, length)
}
