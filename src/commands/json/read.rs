//! Reading values, and facts about them.

use super::replies::{Answer, Format, NEEDS_RESP3, WRONG_FORMAT, print_matches};
use super::{NO_ARRAY, NO_KEY, NO_PATH, READ, document, integer, optional_path, prefetch};
use crate::engine::Client;
use crate::engine::prelude::*;
use hashbrown::HashSet;
use minium_json::path::{self, Matches, is_legacy};
use minium_json::{Budget, Document, Json, Parsed, View};
use smallvec::SmallVec;

const FLAGS: &str = "readonly @json";

pub const COMMANDS: &[Command] = &[
    Command::new("json.get", -2, FLAGS, get)
        .keys(READ)
        .prefetch(prefetch)
        .with(&[Property::Quick])
        .usage(
            "<key> [INDENT <indent>] [NEWLINE <newline>] [SPACE <space>] \
             [FORMAT (STRING | EXPAND1 | EXPAND)] [<path>]...",
        )
        .about("1.0.0", "Reads the values at some paths of a document, as text."),
    Command::new("json.mget", -3, FLAGS, mget)
        .keys(&[KeySpec::range(1, -2, 1, "RO access")])
        .usage("<key>... <path>")
        .about("1.0.0", "Reads one path of several documents at one instant."),
    Command::new("json.resp", -2, FLAGS, resp)
        .keys(READ)
        .usage("<key> [<path>]")
        .about("1.0.0", "Reads values of a document as nested replies."),
    Command::new("json.type", -2, FLAGS, type_of)
        .keys(READ)
        .usage("<key> [<path>]")
        .about("1.0.0", "Names the types of values in a document."),
    Command::new("json.strlen", -2, FLAGS, strlen)
        .keys(READ)
        .usage("<key> [<path>]")
        .about("1.0.0", "Counts the bytes of strings in a document."),
    Command::new("json.arrlen", -2, FLAGS, arrlen)
        .keys(READ)
        .usage("<key> [<path>]")
        .about("1.0.0", "Counts the elements of arrays in a document."),
    Command::new("json.arrindex", -4, FLAGS, arrindex)
        .keys(READ)
        .usage("<key> <path> <value> [<start:int> [<stop:int>]]")
        .about("1.0.0", "Finds where a value first comes in arrays of a document."),
    Command::new("json.objlen", -2, FLAGS, objlen)
        .keys(READ)
        .usage("<key> [<path>]")
        .about("1.0.0", "Counts the members of objects in a document."),
    Command::new("json.objkeys", -2, FLAGS, objkeys)
        .keys(READ)
        .usage("<key> [<path>]")
        .about("1.0.0", "Lists the names in objects of a document."),
    Command::container(
        "json.debug",
        &[
            Command::new("json.debug|memory", -3, FLAGS, memory)
                .keys(&[KeySpec::at(2, "RO")])
                .usage("<key> [<path>]")
                .about("1.0.0", "Gives the bytes that values take in a document."),
            Command::on_client("json.debug|help", 2, "@json", help)
                .about("1.0.0", "Lists the subcommands."),
        ],
    )
    .about("1.0.0", "Inspects documents."),
];

const NO_OBJECT: Error = Error::Fixed("ERR Path does not exist or not an object");

/// For the commands to which a path that cannot be read is one that matches nothing.
fn select_if_valid<'d>(
    document: &'d Document,
    path: &[u8],
    budget: &mut Budget,
) -> Result<Option<Matches<'d>>, Error> {
    match path::select(document.root(), path, budget) {
        Err(minium_json::Error::Path(_)) => Ok(None),
        matches => Ok(Some(matches?)),
    }
}

fn get(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    // The commonest request, in which the one word cannot be an option.
    if let [_, _, path @ [b'$' | b'.', ..]] = **args {
        let Some(document) = document(db, args.key(1))? else {
            reply.null();
            return Ok(());
        };
        let mut answer = Answer::new(db, reply);
        return match path::find_plain(document.root(), path) {
            Some(json) => answer.text(|printer| print_matches(printer, &[json], is_legacy(path))),
            None => get_paths(document, &[path], Format::String, answer),
        };
    }
    let (mut answer, mut format) = (Answer::new(db, reply), Format::String);
    let (mut words, mut paths) = (args.from(2).iter().copied(), SmallVec::<[&[u8]; 4]>::new());
    while let Some(word) = words.next() {
        let mut argument = || words.next().ok_or(Error::Arity);
        if word.is("indent") {
            answer.style.indent = argument()?;
        } else if word.is("newline") {
            answer.style.newline = argument()?;
        } else if word.is("space") {
            answer.style.space = argument()?;
        } else if word.is("format") {
            if !answer.reply.resp3 && paths.is_empty() {
                return Err(NEEDS_RESP3);
            }
            match Format::parse(argument()?)? {
                Format::Strings => return Err(WRONG_FORMAT),
                chosen if answer.reply.resp3 => format = chosen,
                _ => {}
            }
        } else if !word.is("noescape") {
            paths.push(word);
        }
    }
    match document(db, args.key(1))? {
        Some(document) if paths.is_empty() => get_paths(document, &[b"."], format, answer)?,
        Some(document) => get_paths(document, &paths, format, answer)?,
        None => answer.reply.null(),
    }
    Ok(())
}

fn get_paths(
    document: &Document,
    paths: &[&[u8]],
    format: Format,
    mut answer: Answer<'_>,
) -> Outcome {
    let (budget, are_legacy) = (&mut Budget::default(), paths.iter().all(|path| is_legacy(path)));
    if format != Format::String {
        answer.reply.array(paths.len());
        return paths.iter().try_for_each(|path| {
            let matches = select_if_valid(document, path, budget)?.unwrap_or_default();
            answer.reply.array(matches.len());
            matches.into_iter().try_for_each(|json| answer.in_format(json, format))
        });
    } else if let [path] = paths {
        return answer.matches(&path::select(document.root(), path, budget)?, are_legacy);
    }
    let (mut members, mut seen) = (Vec::with_capacity(paths.len()), HashSet::new());
    for &path in paths.iter().filter(|path| seen.insert(**path)) {
        match select_if_valid(document, path, budget)? {
            Some(matches) if are_legacy && matches.is_empty() => return Err(NO_PATH),
            matches => members.extend(matches.map(|matches| (path, matches))),
        }
    }
    answer.text(|printer| {
        printer.object(members.into_iter(), |printer, it| print_matches(printer, &it, are_legacy))
    })
}

fn mget(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (path, keys) = args.from(1).split_last().expect("a path");
    let (mut answer, budget) = (Answer::new(db, reply), &mut Budget::default());
    let compiled = path::Path::new(path).ok();
    answer.reply.array(keys.len());
    for key in keys {
        let found = db.get::<Document>(Key::new(key)).unwrap_or(None).zip(compiled.as_ref());
        match found.map(|(document, path)| path.select(document.root(), budget)).transpose()? {
            Some(matches) if !(matches.is_empty() && is_legacy(path)) => {
                answer.matches(&matches, is_legacy(path))?;
            }
            _ => answer.reply.null(),
        }
    }
    Ok(())
}

/// What a command that tells one fact about each match does when there is none to tell. `None`
/// stands for a null reply.
struct Lacks {
    /// With a JSONPath. With a legacy path, a missing key gets null.
    key: Option<Error>,
    /// With a legacy path, like the next.
    path: Option<Error>,
    wrong_type: Error,
}

/// `tell` replies for one match, or says that it is of the wrong type.
fn describe(
    db: &Db<'_>,
    (key, path): (Key<'_>, &[u8]),
    reply: &mut Reply,
    lacks: Lacks,
    mut tell: impl FnMut(&mut Answer<'_>, Json<'_>, &mut Budget) -> Result<bool, Error>,
) -> Outcome {
    let (mut answer, budget) = (Answer::new(db, reply), &mut Budget::default());
    let lack = match document(db, key)? {
        None => lacks.key.filter(|_| !is_legacy(path)),
        Some(document) if is_legacy(path) => {
            let matches = match lacks.path {
                Some(_) => path::select(document.root(), path, budget)?,
                None => select_if_valid(document, path, budget)?.unwrap_or_default(),
            };
            match matches.first() {
                Some(&json) if tell(&mut answer, json, budget)? => return Ok(()),
                Some(_) => Some(lacks.wrong_type),
                None => lacks.path,
            }
        }
        Some(document) => {
            let matches = path::select(document.root(), path, budget)?;
            answer.reply.array(matches.len());
            for json in matches {
                answer.check_len()?;
                if !tell(&mut answer, json, budget)? {
                    answer.reply.null();
                }
            }
            return Ok(());
        }
    };
    answer.reply.null();
    lack.map_or(Ok(()), Err)
}

fn lengths(
    db: &Db<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
    lacks: Lacks,
    len: fn(View<'_>) -> Option<usize>,
) -> Outcome {
    describe(db, (args.key(1), optional_path(args)), reply, lacks, |answer, json, _| {
        Ok(len(json.view()).map(|len| answer.reply.count(len)).is_some())
    })
}

fn strlen(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    const NOT_STRING: Error = Error::Fixed("WRONGTYPE wrong type of path value - expected string");
    let lacks = Lacks { key: Some(NO_KEY), path: Some(NO_PATH), wrong_type: NOT_STRING };
    lengths(
        db,
        args,
        reply,
        lacks,
        |it| if let View::String(it) = it { Some(it.len()) } else { None },
    )
}

fn arrlen(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let lacks = Lacks { key: Some(NO_KEY), path: Some(NO_PATH), wrong_type: NO_ARRAY };
    lengths(db, args, reply, lacks, |it| if let View::Array(len) = it { Some(len) } else { None })
}

fn objlen(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    const NOT_OBJECT: Error = Error::Fixed("WRONGTYPE wrong type of path value - expected object");
    let lacks = Lacks { key: Some(NO_OBJECT), path: None, wrong_type: NOT_OBJECT };
    lengths(db, args, reply, lacks, |it| if let View::Object(len) = it { Some(len) } else { None })
}

fn objkeys(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let lacks = Lacks { key: Some(NO_KEY), path: None, wrong_type: NO_OBJECT };
    describe(db, (args.key(1), optional_path(args)), reply, lacks, |answer, json, _| {
        let View::Object(len) = json.view() else { return Ok(false) };
        answer.reply.array(len);
        json.entries().for_each(|(name, _)| answer.reply.bulk(name));
        Ok(true)
    })
}

fn type_of(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    if reply.resp3 {
        reply.array(1);
    }
    let lacks = Lacks { key: None, path: None, wrong_type: NO_PATH };
    describe(db, (args.key(1), optional_path(args)), reply, lacks, |answer, json, _| {
        answer.reply.text(json.type_name());
        Ok(true)
    })
}

fn resp(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let lacks = Lacks { key: None, path: Some(NO_PATH), wrong_type: NO_PATH };
    describe(db, (args.key(1), optional_path(args)), reply, lacks, |answer, json, _| {
        answer.nested(json).map(|()| true)
    })
}

fn arrindex(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    const NOT_ARRAY: Error = Error::Fixed("WRONGTYPE wrong type of path value - expected array");
    let [start, end] = [4, 5].map(|at| args.get(at).map_or(Ok(0), |word| integer(word)));
    let range = [start?, end?];
    if args.len() > 6 {
        return Err(Error::Arity);
    }
    let wanted = Parsed::operand(args[3])?;
    if db.peek(args.key(1)).is_none() {
        return document(db, args.key(1)).and(Err(NO_PATH));
    }
    let lacks = Lacks { key: Some(NO_PATH), path: Some(NO_PATH), wrong_type: NOT_ARRAY };
    describe(db, (args.key(1), args[2]), reply, lacks, |answer, json, budget| {
        let View::Array(_) = json.view() else { return Ok(false) };
        let index = json.index_of(wanted.json(), range, budget)?;
        answer.reply.integer(index.map_or(-1, |index| index as i64));
        Ok(true)
    })
}

fn memory(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let path = args.get(3).copied().unwrap_or(b".");
    let matches = match document(db, args.key(2))? {
        Some(document) => Some(path::select(document.root(), path, &mut Budget::default())?),
        None => None,
    };
    match (matches, is_legacy(path)) {
        (None, true) => reply.count(0),
        (None, false) => reply.array(0),
        (Some(matches), true) => reply.count(matches.first().ok_or(NO_PATH)?.size()),
        (Some(matches), false) => {
            reply.array(matches.len());
            matches.iter().for_each(|json| reply.count(json.size()));
        }
    }
    Ok(())
}

fn help(_: &mut Client<'_>, _: &Args<'_>, reply: &mut Reply) -> Outcome {
    reply.bulks(&[
        "MEMORY <key> [path] - reports memory usage",
        "HELP                - this message",
    ]);
    Ok(())
}
