//! Changing arrays.

use super::replies::{self, Answer, Format, NEEDS_RESP3, WRONG_FORMAT, length};
use super::{NO_ARRAY, NO_KEY, WRITTEN, WRONG_TYPE, integer, prefetch, update};
use crate::engine::prelude::*;
use minium_json::path::is_legacy;
use minium_json::{Budget, Document, Parsed};
use smallvec::SmallVec;

pub const COMMANDS: &[Command] = &[
    Command::new("json.arrappend", -3, "write denyoom @json", append)
        .keys(WRITTEN)
        .prefetch(prefetch)
        .usage("<key> <path> <value>...")
        .about("1.0.0", "Adds values at the end of arrays in a document."),
    Command::new("json.arrinsert", -5, "write denyoom @json", insert)
        .keys(WRITTEN)
        .usage("<key> <path> <index:int> <value>...")
        .about("1.0.0", "Adds values before an index of arrays in a document."),
    Command::new("json.arrpop", -2, "write @json", pop)
        .keys(WRITTEN)
        .usage("<key> [FORMAT (STRINGS | EXPAND1 | EXPAND)] [<path> [<index:int>]]")
        .about("1.0.0", "Takes an element from arrays in a document, by default the last."),
    Command::new("json.arrtrim", 5, "write @json", trim)
        .keys(WRITTEN)
        .usage("<key> <path> <start:int> <stop:int>")
        .about("1.0.0", "Cuts arrays in a document down to a range."),
];

fn add(
    db: &mut Db<'_>,
    args: &Args<'_>,
    index: Option<i64>,
    texts: &[&[u8]],
    reply: &mut Reply,
) -> Outcome {
    let values: SmallVec<[_; 1]> =
        texts.iter().map(|it| Parsed::new(it)).collect::<Result<_, _>>()?;
    let event = if index.is_some() { "json.arrinsert" } else { "json.arrappend" };
    let lens =
        update(db, args.key(1), event, |it, budget| it.insert(args[2], index, &values, budget))?;
    replies::outcomes(reply, (args[2], NO_ARRAY), lens, length)
}

fn append(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    if args.len() == 3 { Err(Error::Arity) } else { add(db, args, None, args.from(3), reply) }
}

fn insert(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    add(db, args, Some(integer(args[3])?), args.from(4), reply)
}

/// As in the module, an index that is no integer is taken as the last.
fn pop(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (format, rest) = match args.from(2) {
        [option, name, rest @ ..] if option.is("format") => match Format::parse(name)? {
            Format::String => return Err(WRONG_FORMAT),
            _ if !reply.resp3 => return Err(NEEDS_RESP3),
            format => (format, rest),
        },
        rest => (Format::Strings, rest),
    };
    let (key, path) = (args.key(1), rest.first().copied().unwrap_or(b"."));
    if is_legacy(path) && format != Format::Strings {
        return Err(Error::Fixed("Legacy paths are supported only with FORMAT STRINGS"));
    }
    let index = rest.get(1).and_then(|word| integer(word).ok()).unwrap_or(-1);
    let document = db.slot(key).into_mut::<Document>().map_err(|_| WRONG_TYPE)?.ok_or(NO_KEY)?;
    let popped = document.pop(path, index, &mut Budget::default())?;
    if popped.iter().flatten().any(Option::is_some) {
        db.changed(key, Event(Class::Module, "json.arrpop"));
    }
    replies::outcomes(reply, (path, NO_ARRAY), popped, |reply, element| {
        match element {
            Some(element) => Answer::without_limit(reply).in_format(element.root(), format)?,
            None => reply.null(),
        }
        Ok(())
    })
}

fn trim(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let range = [integer(args[3])?, integer(args[4])?];
    let lens =
        update(db, args.key(1), "json.arrtrim", |it, budget| it.trim(args[2], range, budget))?;
    replies::outcomes(reply, (args[2], NO_ARRAY), lens, length)
}
