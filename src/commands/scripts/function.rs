//! FCALL and FUNCTION.

use super::confinement::{counts_acks, stays_with_keys};
use super::dispatch::Invocation;
use super::{MAY_WRITE, READ_KEYS, READS, WRITTEN_KEYS, dumping, inputs, scripting};
use crate::commands::keys::flush_mode;
use crate::engine::prelude::*;
use crate::engine::{Busy, Caller, Client, Host};
use minium_base::{glob, integer};
use minium_lua::functions::{Function, Policy, run_in_copy};

const ALL_SHARDS: &str = "request_policy:all_shards response_policy:all_succeeded";
const BY_FUNCTION: Route = Route::ByScript(|host, words| {
    let function = scripting(host).functions.find(words[1]);
    function.is_none_or(|function| !function.traits(stays_with_keys).is_confined)
});

pub const COMMANDS: &[Command] = &[
    Command::script("fcall", -3, MAY_WRITE, fcall::<false>)
        .keys(WRITTEN_KEYS)
        .route(BY_FUNCTION)
        .loops_if(may_loop)
        .counts_acks_if(may_count_acks)
        .with(&[Property::CallsFunction])
        .script_flags(|host, words| Some(scripting(host).functions.find(words[1])?.flags))
        .usage("<function> <numkeys:int> [<key>]... [<arg>]...")
        .about("7.0.0", "Calls a function."),
    Command::script("fcall_ro", -3, READS, fcall::<true>)
        .keys(READ_KEYS)
        .route(BY_FUNCTION)
        .loops_if(may_loop)
        .counts_acks_if(may_count_acks)
        .with(&[Property::CallsFunction])
        .script_flags(|host, words| Some(scripting(host).functions.find(words[1])?.flags))
        .usage("<function> <numkeys:int> [<key>]... [<arg>]...")
        .about("7.0.0", "Calls a function that is declared not to write."),
    Command::container(
        "function",
        &[
            Command::on_server("function|delete", 3, "write noscript @scripting", delete)
                .with(&[Property::ChangesFunctions])
                .tips(ALL_SHARDS)
                .usage("<library-name>")
                .about("7.0.0", "Removes a library."),
            Command::on_server("function|dump", 2, "noscript @scripting", dumping::dump)
                .with(&[Property::ShowsData])
                .about("7.0.0", "Gives every library, in the form that FUNCTION RESTORE takes."),
            Command::on_server(
                "function|restore",
                -3,
                "write denyoom noscript @scripting",
                dumping::restore,
            )
            .with(&[Property::ChangesFunctions])
            .tips(ALL_SHARDS)
            .usage("<serialized-value> [FLUSH | APPEND | REPLACE]")
            .about("7.0.0", "Adds the libraries that FUNCTION DUMP gave."),
            Command::on_server("function|flush", -2, "write noscript @scripting", flush)
                .with(&[Property::ChangesFunctions])
                .tips(ALL_SHARDS)
                .usage("[ASYNC | SYNC]")
                .about("7.0.0", "Removes every library."),
            Command::on_server(
                "function|kill",
                2,
                "noscript allow_busy @scripting",
                |client, _, args, reply| kill(client, args, reply),
            )
            .tips("request_policy:all_shards response_policy:one_succeeded")
            .with(&[Property::Repeatable])
            .while_busy(kill)
            .about("7.0.0", "Stops a slow function that has not written."),
            Command::on_server("function|list", -2, "noscript @scripting", list)
                .with(&[Property::ShowsData])
                .tips("nondeterministic_output_order")
                .usage("[LIBRARYNAME <library-name-pattern>] [WITHCODE]")
                .about("7.0.0", "Describes the libraries and their functions."),
            Command::on_server("function|load", -3, "write denyoom noscript @scripting", load)
                .with(&[Property::ChangesFunctions])
                .tips(ALL_SHARDS)
                .usage("[REPLACE] <function-code>")
                .about("7.0.0", "Adds or replaces a library."),
            Command::on_server(
                "function|stats",
                2,
                "noscript allow_busy @scripting",
                |client, _, args, reply| stats(client, args, reply),
            )
            .tips("nondeterministic_output request_policy:all_shards response_policy:special")
            .while_busy(stats)
            .about("7.0.0", "Counts the functions, and describes one that is slow."),
            Command::help("function|help", "loading stale @scripting", "7.0.0"),
        ],
    )
    .about("7.0.0", "Manages libraries of functions."),
];

fn may_loop(host: &dyn Host, words: &[&[u8]]) -> bool {
    let function = scripting(host).functions.find(words[1]);
    function.is_none_or(|function| function.traits(stays_with_keys).may_loop)
}

fn may_count_acks(host: &dyn Host, words: &[&[u8]]) -> bool {
    scripting(host).functions.find(words[1]).is_none_or(|function| function.may_wait(counts_acks))
}

fn fcall<const IS_READ_ONLY: bool>(
    caller: &mut Caller<'_>,
    db: &mut Db<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let functions = &caller.scripting().functions;
    let function = functions.find(args[1]).ok_or(Error::Fixed("ERR Function not found"))?;
    let key_count =
        integer::parse(args[2]).ok_or(Error::Fixed("ERR Bad number of keys provided"))?;
    let inputs = inputs(args, key_count)?;
    let (name, flags) = (function.name.as_bytes(), Some(function.flags));
    let holds_all = db.holds_every_shard();
    if !holds_all && !function.traits(stays_with_keys).is_confined {
        return Err(Error::Fixed("TRYAGAIN The function was replaced as it was being called"));
    }
    Invocation { kind: Busy::Function, name, flags, is_read_only: IS_READ_ONLY, args }.start(
        caller,
        db,
        |dispatcher| match holds_all {
            true => functions.run(&function, inputs, dispatcher, reply),
            false => run_in_copy(&function, inputs, dispatcher, reply),
        },
    )
}

fn load(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let (options, source) = args.from(2).split_at(args.len() - 3);
    if let Some(unknown) = options.iter().find(|option| !option.is("replace")) {
        return Err(Error::joined(&[b"ERR Unknown option given: ", unknown]));
    }
    let policy = if options.is_empty() { Policy::Append } else { Policy::Replace };
    reply.text(&scripting(client.host).functions.load(source, policy)?[0]);
    db.effects.tally.changes += 1;
    Ok(())
}

fn delete(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    if !scripting(client.host).functions.delete(args[2]) {
        return Err(Error::Fixed("ERR Library not found"));
    }
    db.effects.tally.changes += 1;
    reply.ok();
    Ok(())
}

fn flush(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    if args.len() > 3 {
        return Err(Error::subcommand_syntax(args));
    }
    flush_mode(args.from(2))
        .ok_or(Error::Fixed("ERR FUNCTION FLUSH only supports SYNC|ASYNC option"))?;
    scripting(client.host).functions.flush();
    db.effects.tally.changes += 1;
    reply.ok();
    Ok(())
}

fn kill(client: &mut Client<'_>, _: &Args<'_>, reply: &mut Reply) -> Outcome {
    scripting(client.host).slow.kill(Busy::Function)?;
    reply.ok();
    Ok(())
}

fn list(
    client: &mut Client<'_>,
    _: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let (mut words, mut with_code, mut pattern) = (args.from(2).iter(), false, None);
    while let Some(word) = words.next() {
        if word.is("withcode") && !with_code {
            with_code = true;
        } else if word.is("libraryname") && pattern.is_none() {
            let missing = Error::Fixed("ERR library name argument was not given");
            pattern = Some(words.next().ok_or(missing)?);
        } else {
            return Err(Error::joined(&[b"ERR Unknown argument ", word]));
        }
    }
    let mut libraries = scripting(client.host).functions.libraries();
    libraries.retain(|(name, _)| {
        pattern.is_none_or(|pattern| glob::matches_ignoring_case(pattern, name.as_bytes()))
    });
    reply.array(libraries.len());
    for (name, library) in libraries {
        reply.map(3 + usize::from(with_code));
        ["library_name", &name, "engine", "LUA", "functions"]
            .into_iter()
            .for_each(|text| reply.text(text));
        reply.array(library.functions.len());
        library.functions.values().for_each(|function| describe(function, reply));
        if with_code {
            reply.text("library_code");
            reply.bulk(&library.source);
        }
    }
    Ok(())
}

fn describe(function: &Function, reply: &mut Reply) {
    reply.map(3);
    ["name", &function.name, "description"].into_iter().for_each(|text| reply.text(text));
    reply.bulk_or_null(function.description.as_deref());
    reply.text("flags");
    reply.set(function.flags.names().count());
    function.flags.names().for_each(|name| reply.simple(name));
}

fn stats(client: &mut Client<'_>, _: &Args<'_>, reply: &mut Reply) -> Outcome {
    reply.map(2);
    reply.text("running_script");
    match scripting(client.host).slow.all().first() {
        None => reply.null(),
        Some(script) if script.kind == Busy::Script => return Err(script.kind.refusal()),
        Some(function) => {
            reply.map(3);
            reply.text("name");
            reply.bulk(&function.name);
            reply.text("command");
            reply.bulks(&function.command);
            reply.text("duration_ms");
            reply.integer(function.started.elapsed().as_millis() as i64);
        }
    }
    let usage = scripting(client.host).functions.usage();
    reply.text("engines");
    reply.map(1);
    reply.text("LUA");
    reply.map(2);
    reply.text("libraries_count");
    reply.count(usage.libraries);
    reply.text("functions_count");
    reply.count(usage.functions);
    Ok(())
}
