//! Setting, merging and removing values.

use super::{NO_KEY, WRITTEN, WRONG_TYPE, optional_path, prefetch};
use crate::engine::prelude::*;
use minium_json::path::is_root;
use minium_json::{Budget, Document, Parsed, Precision, Presence, View};
use minium_types::module::ModuleValue;

pub const COMMANDS: &[Command] = &[
    Command::new("json.set", -4, "write denyoom @json", set)
        .keys(WRITTEN)
        .prefetch(prefetch)
        .with(&[Property::Quick])
        .usage("<key> <path> <value> [NX | XX] [FPHA (BF16 | FP16 | FP32 | FP64)]")
        .about("1.0.0", "Stores a document, replaces values in it, or adds a member to an object."),
    Command::new("json.mset", -4, "write denyoom @json", mset)
        .keys(&[KeySpec::range(1, -1, 3, "RW access update")])
        .usage("(<key> <path> <value>)...")
        .about("2.6.0", "Stores values in several documents at one instant."),
    Command::new("json.merge", -4, "write denyoom @json", merge)
        .keys(WRITTEN)
        .usage("<key> <path> <value>")
        .about("2.6.0", "Applies a merge patch to values in a document."),
    Command::new("json.del", -2, "write @json", del)
        .keys(WRITTEN)
        .usage("<key> [<path>]")
        .about("1.0.0", "Removes values from a document, and the key if that leaves it empty."),
    Command::new("json.forget", -2, "write @json", del)
        .keys(WRITTEN)
        .usage("<key> [<path>]")
        .about("1.0.0", "Is another name for JSON.DEL."),
    Command::new("json.clear", -2, "write @json", clear)
        .keys(WRITTEN)
        .usage("<key> [<path>]")
        .about("2.0.0", "Empties arrays and objects in a document, and sets numbers to 0."),
];

const NOT_AT_ROOT: Error = Error::Fixed("ERR new objects must be created at the root");

/// The word after FORMAT.
fn check_format(word: Option<&&[u8]>) -> Outcome {
    match *word.ok_or(Error::Arity)? {
        b"JSON" | b"STRING" => Ok(()),
        b"BSON" => Err(Error::Fixed("ERR minium does not read BSON")),
        _ => Err(Error::Fixed("ERR wrong format")),
    }
}

#[cold]
fn parse_options(words: &[&[u8]]) -> Result<(Presence, Option<Precision>), Error> {
    let (mut words, mut presence, mut precision) = (words.iter(), Presence::Any, None);
    while let Some(word) = words.next() {
        if presence == Presence::Any && (word.is("nx") || word.is("xx")) {
            presence = if word.is("nx") { Presence::Absent } else { Presence::Present };
        } else if word.is("format") {
            check_format(words.next())?;
        } else if word.is("fpha") {
            let word = words.next().ok_or(Error::Arity)?;
            let named = Precision::NAMES.iter().find(|(name, _)| word.is(name));
            precision = Some(named.ok_or(Error::Fixed("ERR invalid FPHA type"))?.1);
        } else {
            return Err(Error::SYNTAX);
        }
    }
    Ok((presence, precision))
}

/// Says whether it stored the value. The key keeps its deadline.
#[inline(always)]
fn store(
    db: &mut Db<'_>,
    (key, path): (Key<'_>, &[u8]),
    value: &Parsed,
    presence: Presence,
    budget: &mut Budget,
) -> Result<bool, Error> {
    let mut slot = db.slot(key);
    match (slot.get_mut::<Document>().map_err(|_| WRONG_TYPE)?, presence) {
        (None, Presence::Present) => return Ok(false),
        (None, _) if !is_root(path) => return Err(NOT_AT_ROOT),
        // A large document is replaced as a whole value, so that another thread may free it.
        (Some(document), _)
            if !is_root(path) || presence == Presence::Absent || document.allocations() == 1 =>
        {
            return Ok(document.set(path, value, presence, budget)?);
        }
        _ => slot.set(value.to_document(), slot.deadline()),
    }
    Ok(true)
}

#[inline(always)]
fn conclude(
    db: &mut Db<'_>,
    key: Key<'_>,
    event: &'static str,
    is_done: bool,
    reply: &mut Reply,
) -> Outcome {
    if is_done {
        db.changed(key, Event(Class::Module, event));
        reply.ok();
    } else {
        reply.null();
    }
    Ok(())
}

fn set(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (presence, precision) = match args.from(4) {
        [] => (Presence::Any, None),
        options => parse_options(options)?,
    };
    let (key, mut value) = (args.key(1), Parsed::default());
    value.read(args[3], precision)?;
    let is_stored = store(db, (key, args[2]), &value, presence, &mut Budget::default())?;
    conclude(db, key, "json.set", is_stored, reply)
}

/// Every triple is checked against the documents as they were, and then each is applied in turn.
fn mset(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (triples, []) = args.from(1).as_chunks() else { return Err(Error::Arity) };
    let (mut values, budget) = (Vec::with_capacity(triples.len()), &mut Budget::default());
    for &[key, path, value] in triples {
        match db.slot(Key::new(key)).record().map(|record| record.collection::<Document>()) {
            Some(document) => document.map_err(|_| WRONG_TYPE)?.check_set(path, budget)?,
            None if is_root(path) => {}
            None => return Err(NOT_AT_ROOT),
        }
        values.push(Parsed::new(value)?);
    }
    let budget = &mut Budget::default();
    for (&[key, path, _], value) in triples.iter().zip(&values) {
        let key = Key::new(key);
        match store(db, (key, path), value, Presence::Any, budget) {
            Ok(true) => db.changed(key, Event(Class::Module, "json.mset")),
            Err(error) if budget.is_spent() => return Err(error),
            // An earlier triple may have taken away what the path matched.
            _ => {}
        }
    }
    reply.ok();
    Ok(())
}

fn merge(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    for option in args.from(4).chunks(2) {
        if option[0].is("format") {
            check_format(option.get(1))?
        } else {
            return Err(Error::SYNTAX);
        }
    }
    let (key, path, patch) = (args.key(1), args[2], Parsed::new(args[3])?);
    let mut slot = db.slot(key);
    let is_merged = match slot.get_mut::<Document>().map_err(|_| WRONG_TYPE)? {
        Some(document) => document.merge(path, &patch, &mut Budget::default())?,
        None if is_root(path) => {
            slot.set(patch.to_document(), None);
            true
        }
        None => return Err(NOT_AT_ROOT),
    };
    conclude(db, key, "json.merge", is_merged, reply)
}

fn del(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (key, path) = (args.key(1), optional_path(args));
    let mut slot = db.slot(key);
    let (removed, is_empty) = match slot.get_mut::<Document>().map_err(|_| WRONG_TYPE)? {
        None => (0, false),
        Some(_) if is_root(path) => (1, true),
        Some(document) => {
            let removed = document.remove(path, &mut Budget::default())?;
            (removed, matches!(document.root().view(), View::Array(0) | View::Object(0)))
        }
    };
    if removed > 0 {
        if is_empty {
            slot.remove();
        }
        db.changed(key, Event(Class::Module, "json.del"));
    }
    reply.count(removed);
    Ok(())
}

fn clear(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    if args.len() > 3 {
        return Err(Error::Arity);
    }
    let key = args.key(1);
    let document = db.slot(key).into_mut::<Document>().map_err(|_| WRONG_TYPE)?.ok_or(NO_KEY)?;
    let cleared = document.clear(optional_path(args), &mut Budget::default())?;
    if cleared > 0 {
        db.changed(key, Event(Class::Module, "json.clear"));
    }
    reply.count(cleared);
    Ok(())
}
