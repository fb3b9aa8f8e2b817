//! A command's usage as the arguments in COMMAND DOCS, from which redis-cli draws its hints.

use crate::engine::table::usage::split_type;
use minium_base::resp::Reply;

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

pub fn parse(mut usage: &'static str) -> Vec<Argument> {
    sequence(&mut usage)
}

fn skip(rest: &mut &'static str, mark: &str) -> bool {
    rest.trim_start().strip_prefix(mark).map(|after| *rest = after).is_some()
}

fn sequence(rest: &mut &'static str) -> Vec<Argument> {
    let mut arguments = Vec::<Argument>::new();
    let mut is_apart = false;
    while let Some(mut argument) = item(rest) {
        // A keyword belongs to the value that must follow it.
        let takes_keyword = argument.keyword.is_none() && !argument.is_optional && !is_apart;
        let is_keyword = |last: &mut Argument| last.kind == "pure-token" && !last.is_optional;
        if let Some(keyword) = arguments.pop_if(|last| takes_keyword && is_keyword(last)) {
            argument.keyword = keyword.keyword;
        }
        arguments.push(argument);
        is_apart = skip(rest, ",");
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
            rest.trim_start().split([' ', ']', ')', '|', ',']).next().filter(|w| !w.is_empty())?;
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
