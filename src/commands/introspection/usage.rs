//! Each command's arguments, for HELP and for COMMAND DOCS, from which redis-cli draws its hints.
//!
//! `usages.txt` has a line for each command that takes any, written as a manual would write it:
//!
//! ```text
//! WORD           a keyword
//! <name>         any string; <name:int>, :float, :time and :pattern are of that type
//! <key>          a key of the first key spec; so is <name:key>, and <name:key2> is of the second
//! [a | b]        optional, with alternatives; (a | b) is required
//! a...           one or more
//! ```

use hashbrown::HashMap;
use minium_base::resp::Reply;
use std::sync::LazyLock;

#[derive(Default)]
pub struct Argument {
    name: String,
    kind: &'static str,
    key_spec: Option<usize>,
    keyword: Option<&'static str>,
    is_optional: bool,
    repeats: bool,
    repeats_keyword: bool,
    parts: Vec<Argument>,
}

fn text_of(command: &str) -> &'static str {
    static BY_NAME: LazyLock<HashMap<&str, &str>> = LazyLock::new(|| {
        include_str!("usages.txt").lines().filter_map(|line| line.split_once(' ')).collect()
    });
    BY_NAME.get(command).unwrap_or(&"")
}

/// The usage as people read it, without types.
pub fn synopsis(command: &str) -> String {
    let untyped = |piece: &'static str| match piece.strip_suffix('>') {
        Some(value) => format!("{}>", split_type(value).0),
        None => piece.into(),
    };
    text_of(command).split_inclusive('>').map(untyped).collect()
}

pub fn arguments(command: &str) -> Vec<Argument> {
    sequence(&mut text_of(command))
}

/// A value's name, its type in COMMAND DOCS, and its key spec.
fn split_type(value: &str) -> (&str, &'static str, Option<usize>) {
    match value.rsplit_once(':') {
        None if value == "key" => (value, "key", Some(0)),
        Some((name, "key")) => (name, "key", Some(0)),
        Some((name, "key2")) => (name, "key", Some(1)),
        Some((name, "key3")) => (name, "key", Some(2)),
        Some((name, "string")) => (name, "string", None),
        Some((name, "int")) => (name, "integer", None),
        Some((name, "float")) => (name, "double", None),
        Some((name, "time")) => (name, "unix-time", None),
        Some((name, "pattern")) => (name, "pattern", None),
        Some((name, "pattern2")) => (name, "pattern", Some(1)),
        _ => (value, "string", None),
    }
}

fn skip(rest: &mut &'static str, mark: &str) -> bool {
    rest.trim_start().strip_prefix(mark).map(|after| *rest = after).is_some()
}

fn sequence(rest: &mut &'static str) -> Vec<Argument> {
    let mut arguments = Vec::<Argument>::new();
    while let Some(mut argument) = item(rest) {
        // A keyword belongs to the value that must follow it.
        let takes_keyword = argument.keyword.is_none() && !argument.is_optional;
        let is_keyword = |last: &mut Argument| last.kind == "pure-token" && !last.is_optional;
        if let Some(keyword) = arguments.pop_if(|last| takes_keyword && is_keyword(last)) {
            argument.keyword = keyword.keyword;
        }
        arguments.push(argument);
    }
    arguments
}

fn item(rest: &mut &'static str) -> Option<Argument> {
    let mut argument = if skip(rest, "[") {
        Argument { is_optional: true, ..alternatives(rest, "]") }
    } else if skip(rest, "(") {
        alternatives(rest, ")")
    } else if skip(rest, "<") {
        let (value, after) = rest.split_once('>')?;
        *rest = after;
        let (name, kind, key_spec) = split_type(value);
        Argument { name: name.into(), kind, key_spec, ..Argument::default() }
    } else {
        let word =
            rest.trim_start().split([' ', ']', ')', '|']).next().filter(|w| !w.is_empty())?;
        skip(rest, word);
        let (name, keyword) = (word.to_ascii_lowercase(), Some(word.trim_matches('"')));
        Argument { name, kind: "pure-token", keyword, ..Argument::default() }
    };
    if skip(rest, "...") {
        (argument.repeats, argument.repeats_keyword) = (true, argument.keyword.is_some());
    }
    Some(argument)
}

fn alternatives(rest: &mut &'static str, closer: &str) -> Argument {
    let mut choices = vec![group("block", sequence(rest))];
    while skip(rest, "|") {
        choices.push(group("block", sequence(rest)));
    }
    skip(rest, closer);
    group("oneof", choices)
}

fn group(kind: &'static str, mut parts: Vec<Argument>) -> Argument {
    if parts.len() == 1 {
        return parts.remove(0);
    }
    let names: Vec<_> = parts.iter().map(|part| part.name.as_str()).collect();
    let name = names.join(if kind == "oneof" { "-or-" } else { "-" });
    Argument { name, kind, parts, ..Argument::default() }
}

pub fn write(arguments: &[Argument], reply: &mut Reply) {
    reply.array(arguments.len());
    for argument in arguments {
        let Argument { name, kind, key_spec, keyword, parts, .. } = argument;
        let flags = [
            (argument.is_optional, "optional"),
            (argument.repeats, "multiple"),
            (argument.repeats_keyword, "multiple_token"),
        ];
        let flags: Vec<_> = flags.iter().filter(|flag| flag.0).map(|flag| flag.1).collect();
        let extras = [key_spec.is_some(), keyword.is_some(), !flags.is_empty()];
        reply.map(3 + extras.into_iter().map(usize::from).sum::<usize>());
        ["name", name, "type", kind].into_iter().for_each(|text| reply.text(text));
        if parts.is_empty() {
            reply.text("display_text");
            reply.text(name);
        }
        if let Some(index) = key_spec {
            reply.text("key_spec_index");
            reply.count(*index);
        }
        if let Some(keyword) = keyword {
            reply.text("token");
            reply.text(keyword);
        }
        if !flags.is_empty() {
            reply.text("flags");
            super::write_names(flags.into_iter(), reply);
        }
        if !parts.is_empty() {
            reply.text("arguments");
            write(parts, reply);
        }
    }
}
