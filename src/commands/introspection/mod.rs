//! COMMAND.

mod arguments;

use crate::engine::prelude::*;
use crate::engine::table::flags::{COMMAND_FLAGS, KEY_FLAGS};
use crate::engine::table::key_spec::{Begin, Find};
use crate::engine::{Client, table};
use minium_base::glob;
use minium_modules::definition::{Definition, Node};

const FLAGS: &str = "loading stale @connection";
const ANY_ORDER: &str = "nondeterministic_output_order";

const SUBCOMMANDS: &[Command] = &[
    Command::on_client("command|count", 2, FLAGS, count).about("2.8.13", "Counts the commands."),
    Command::on_client("command|info", -2, FLAGS, info)
        .tips(ANY_ORDER)
        .usage("[<command-name>]...")
        .about("2.8.13", "Gives commands' arity, flags and key positions."),
    Command::on_client("command|docs", -2, FLAGS, docs)
        .tips(ANY_ORDER)
        .usage("[<command-name>]...")
        .about("7.0.0", "Says what commands do."),
    Command::on_client("command|list", -2, FLAGS, list)
        .tips(ANY_ORDER)
        .usage(
            "[FILTERBY (MODULE <module-name> | ACLCAT <category> | PATTERN \
             <pattern:pattern>)]",
        )
        .about("7.0.0", "Names the commands."),
    Command::on_client("command|getkeys", -3, FLAGS, |_, args, reply| {
        keys_of(args.from(2), false, reply)
    })
    .with(&[Property::QuotesCommand])
    .usage("<command> [<arg>]...")
    .about("2.8.13", "Picks the keys out of a command."),
    Command::on_client("command|getkeysandflags", -3, FLAGS, |_, args, reply| {
        keys_of(args.from(2), true, reply)
    })
    .with(&[Property::QuotesCommand])
    .usage("<command> [<arg>]...")
    .about("7.0.0", "Picks the keys out of a command, with what it does to each."),
    Command::help("command|help", FLAGS, "5.0.0"),
];

pub const COMMANDS: &[&[Command]] = &[&[Command::on_client("command", -1, FLAGS, info)
    .subcommands(SUBCOMMANDS)
    .tips(ANY_ORDER)
    .with(&[Property::OnSentinel])
    .about("2.8.13", "Describes every command.")]];

/// Every top-level command that `rename-command` has not removed.
fn offered() -> impl Iterator<Item = &'static Command> {
    table::all().map(|(_, command)| command).filter(|command| table::is_offered(command))
}

fn count(_: &mut Client<'_>, _: &Args<'_>, reply: &mut Reply) -> Outcome {
    reply.count(offered().count());
    Ok(())
}

/// The commands named after the subcommand, or all of them if none is.
fn chosen(args: &Args<'_>) -> Vec<Option<&'static Command>> {
    match args.get(2..) {
        Some(names @ [_, ..]) => names.iter().map(|name| table::find_by_full_name(name)).collect(),
        _ => offered().map(Some).collect(),
    }
}

fn info(_: &mut Client<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let commands = chosen(args);
    reply.array(commands.len());
    for command in commands {
        match command {
            Some(command) => write_info(command, reply),
            None => reply.null(),
        }
    }
    Ok(())
}

fn write_names<'a>(names: impl Iterator<Item = &'a str> + Clone, reply: &mut Reply) {
    reply.set(names.clone().count());
    names.for_each(|name| reply.simple(name));
}

fn write_info(command: &Command, reply: &mut Reply) {
    let flags = table::loaded::flag_names(command.flags);
    let (flags, definition) =
        (flags.iter().map(String::as_str), command.loaded().map(|it| it.definition));
    reply.array(10);
    reply.text(command.name);
    reply.integer(command.arity.into());
    write_names(flags.clone().filter(|name| !name.starts_with('@')), reply);
    definition
        .map_or_else(|| key_range(command), |it| it.key_range().0)
        .into_iter()
        .for_each(|number| reply.integer(number as i64));
    write_names(flags.filter(|name| name.starts_with('@')), reply);
    reply.set(command.tips.split_whitespace().count());
    command.tips.split_whitespace().for_each(|tip| reply.text(tip));
    if let Some(definition) = definition {
        Node::Set(definition.details().key_specs.iter().map(|it| it.describe()).collect())
            .write(reply);
    } else {
        reply.set(command.keys.len());
        command.keys.iter().for_each(|spec| write_key_spec(spec, reply));
    }
    if command.subcommands.is_empty() {
        reply.set(0)
    } else {
        reply.array(command.subcommands.len())
    }
    command.subcommands.iter().for_each(|subcommand| write_info(subcommand, reply));
}

/// The first key, the last and the step, for clients that predate key specs.
fn key_range(command: &Command) -> [isize; 3] {
    let mut ranges = command.keys.iter().filter_map(|spec| match (spec.begin, spec.find) {
        (Begin::Index(first), Find::Range { last, step, .. }) => Some([
            first as isize,
            if last < 0 { last } else { first as isize + last },
            step as isize,
        ]),
        _ => None,
    });
    let first = ranges.next().unwrap_or_default();
    ranges.fold(first, |all, next| if next[0] == all[1] + 1 { [all[0], next[1], 1] } else { all })
}

fn write_key_spec(spec: &KeySpec, reply: &mut Reply) {
    let open = |reply: &mut Reply, name: &str, kind: &str, fields: usize| {
        reply.text(name);
        reply.map(2);
        ["type", kind, "spec"].into_iter().for_each(|text| reply.text(text));
        reply.map(fields);
    };
    let numbers = |reply: &mut Reply, fields: &[(&str, isize)]| {
        for &(name, number) in fields {
            reply.text(name);
            reply.integer(number as i64);
        }
    };
    reply.map(3);
    reply.text("flags");
    write_names(KEY_FLAGS.names(spec.flags), reply);
    match spec.begin {
        Begin::Index(index) => {
            open(reply, "begin_search", "index", 1);
            numbers(reply, &[("index", index as isize)]);
        }
        Begin::Keyword { keyword, .. } | Begin::LastKeyword(keyword) => {
            open(reply, "begin_search", "keyword", 2);
            reply.text("keyword");
            reply.text(&keyword.to_ascii_uppercase());
            let from =
                if let Begin::Keyword { from, .. } = spec.begin { from as isize } else { -2 };
            numbers(reply, &[("startfrom", from)]);
        }
        Begin::Unknown => open(reply, "begin_search", "unknown", 0),
    }
    match spec.find {
        Find::Range { last, step, limit } => {
            open(reply, "find_keys", "range", 3);
            numbers(
                reply,
                &[("lastkey", last), ("keystep", step as isize), ("limit", limit as isize)],
            );
        }
        Find::Counted { step } => {
            open(reply, "find_keys", "keynum", 3);
            numbers(reply, &[("keynumidx", 0), ("firstkey", 1), ("keystep", step as isize)]);
        }
        Find::Unknown => open(reply, "find_keys", "unknown", 0),
    }
}

fn docs(_: &mut Client<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    write_docs(&chosen(args).into_iter().flatten().collect::<Vec<_>>(), reply);
    Ok(())
}

fn write_docs(commands: &[&Command], reply: &mut Reply) {
    reply.map(commands.len());
    for command in commands {
        let top = command.parent().unwrap_or(command);
        let group = table::all()
            .find(|&(_, other)| std::ptr::eq(other, top))
            .map_or("", |(group, _)| group);
        reply.text(command.name);
        if let Some(loaded) = command.loaded() {
            write_module_docs(command, loaded.definition, reply);
            continue;
        }
        let arguments = arguments::parse(command.usage);
        reply.map(
            3 + usize::from(!arguments.is_empty()) + usize::from(!command.subcommands.is_empty()),
        );
        ["summary", command.summary, "since", command.since, "group", group]
            .into_iter()
            .for_each(|text| reply.text(text));
        if !arguments.is_empty() {
            reply.text("arguments");
            arguments::write(&arguments, reply);
        }
        if !command.subcommands.is_empty() {
            reply.text("subcommands");
            write_docs(&command.subcommands.iter().collect::<Vec<_>>(), reply);
        }
    }
}

fn write_module_docs(command: &Command, definition: &Definition, reply: &mut Reply) {
    let details = definition.details();
    reply.map(2 + details.docs.len() + usize::from(!command.subcommands.is_empty()));
    for (name, value) in &details.docs {
        reply.text(name);
        value.write(reply);
    }
    ["group", "module", "module", definition.module.name()]
        .into_iter()
        .for_each(|text| reply.text(text));
    if !command.subcommands.is_empty() {
        reply.text("subcommands");
        write_docs(&command.subcommands.iter().collect::<Vec<_>>(), reply);
    }
}

fn list(_: &mut Client<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let mut commands: Vec<_> =
        offered().flat_map(|command| [command].into_iter().chain(command.subcommands)).collect();
    match args.from(2) {
        [] => {}
        [option, kind, wanted] if option.is("filterby") => match &kind.to_ascii_lowercase()[..] {
            b"module" => commands.retain(|command| {
                command.loaded().is_some_and(|it| it.definition.module.name().as_bytes() == *wanted)
            }),
            b"pattern" => commands
                .retain(|command| glob::matches_ignoring_case(wanted, command.name.as_bytes())),
            b"aclcat" => commands.retain(|command| {
                table::catalogue().category(wanted).is_some_and(|bit| command.flags & bit != 0)
            }),
            _ => return Err(Error::SYNTAX),
        },
        _ => return Err(Error::SYNTAX),
    }
    reply.bulks(&commands.iter().map(|command| command.name).collect::<Vec<_>>());
    Ok(())
}

fn keys_of(words: &[&[u8]], with_flags: bool, reply: &mut Reply) -> Outcome {
    let command =
        table::resolve(words).map_err(|_| Error::Fixed("ERR Invalid command specified"))?;
    if command.keys.iter().all(|spec| spec.flags & const { KEY_FLAGS.parse("not_key") } != 0) {
        return Err(Error::Fixed("ERR The command has no key arguments"));
    }
    if !command.accepts(words.len()) {
        return Err(Error::Fixed("ERR Invalid number of arguments specified for command"));
    }
    let mut positions = Vec::new();
    command.for_each_key(words, |position| positions.push(position));
    if positions.is_empty()
        && command.flags & const { COMMAND_FLAGS.parse("no_mandatory_keys") } == 0
    {
        return Err(Error::Fixed("ERR Invalid arguments specified for command"));
    }
    reply.array(positions.len());
    for position in positions {
        if with_flags {
            reply.array(2);
        }
        reply.bulk(words[position]);
        if with_flags {
            write_names(KEY_FLAGS.names(command.key_flags(words, position)), reply);
        }
    }
    Ok(())
}
