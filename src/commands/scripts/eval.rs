//! EVAL and its variants, and SCRIPT.

use super::confinement::{counts_acks, stays_with_keys};
use super::dispatch::Invocation;
use super::{MAY_WRITE, READ_KEYS, READS, WRITTEN_KEYS, inputs, scripting};
use crate::commands::keys::flush_mode;
use crate::engine::prelude::*;
use crate::engine::table::quotable;
use crate::engine::{Busy, Caller, Client, Host};
use minium_base::hash::hash;
use minium_lua::cache::{By, Digest, Handle};
use minium_lua::{flags_of_script, key_analysis};

const NO_SCRIPT: Error = Error::Fixed("NOSCRIPT No matching script. Please use EVAL.");
const ALL_NODES: &str = "request_policy:all_nodes response_policy:all_succeeded";
const BY_SOURCE: Route = Route::ByScript(|host, words| may_touch_any_key(host, By::Source, words));
const BY_DIGEST: Route = Route::ByScript(|host, words| may_touch_any_key(host, By::Digest, words));

pub const COMMANDS: &[Command] = &[
    Command::script("eval", -3, MAY_WRITE, eval::<false>)
        .keys(WRITTEN_KEYS)
        .route(BY_SOURCE)
        .loops_if(|host, words| find(host, By::Source, words[1]).is_none_or(|it| it.may_loop))
        .counts_acks_if(source_counts_acks)
        .script_flags(|_, words| flags_of_script(words[1]))
        .usage("<script> <numkeys:int> [<key>]... [<arg>]...")
        .about("2.6.0", "Runs a Lua script."),
    Command::script("eval_ro", -3, READS, eval::<true>)
        .keys(READ_KEYS)
        .route(BY_SOURCE)
        .loops_if(|host, words| find(host, By::Source, words[1]).is_none_or(|it| it.may_loop))
        .counts_acks_if(source_counts_acks)
        .script_flags(|_, words| flags_of_script(words[1]))
        .usage("<script> <numkeys:int> [<key>]... [<arg>]...")
        .about("7.0.0", "Runs a Lua script, which may not write."),
    Command::script("evalsha", -3, MAY_WRITE, evalsha::<false>)
        .keys(WRITTEN_KEYS)
        .route(BY_DIGEST)
        .loops_if(|host, words| find(host, By::Digest, words[1]).is_none_or(|it| it.may_loop))
        .counts_acks_if(digest_counts_acks)
        .script_flags(|host, words| find(host, By::Digest, words[1])?.flags)
        .usage("<sha1> <numkeys:int> [<key>]... [<arg>]...")
        .about("2.6.0", "Runs a cached script."),
    Command::script("evalsha_ro", -3, READS, evalsha::<true>)
        .keys(READ_KEYS)
        .route(BY_DIGEST)
        .loops_if(|host, words| find(host, By::Digest, words[1]).is_none_or(|it| it.may_loop))
        .counts_acks_if(digest_counts_acks)
        .script_flags(|host, words| find(host, By::Digest, words[1])?.flags)
        .usage("<sha1> <numkeys:int> [<key>]... [<arg>]...")
        .about("7.0.0", "Runs a cached script, which may not write."),
    // Holding every shard gives these their place among the scripts that use the cache.
    Command::container(
        "script",
        &[
            Command::on_client("script|debug", -3, "noscript @scripting", debug)
                .usage("(YES | SYNC | NO) [<engine>]")
                .about("3.2.0", "Accepts NO. There is no debugger to turn on."),
            Command::on_host("script|exists", -3, "noscript @scripting", exists)
                .route(Route::Everywhere)
                .tips("request_policy:all_shards response_policy:agg_logical_and")
                .usage("<sha1>...")
                .about("2.6.0", "Says which scripts are cached."),
            Command::on_host("script|flush", -2, "noscript @scripting", flush)
                .route(Route::Everywhere)
                .tips(ALL_NODES)
                .with(&[Property::Replayed])
                .usage("[ASYNC | SYNC]")
                .about("2.6.0", "Empties the script cache."),
            Command::on_server(
                "script|kill",
                2,
                "noscript allow_busy @scripting",
                |client, _, args, reply| kill(client, args, reply),
            )
            .tips("request_policy:all_shards response_policy:one_succeeded")
            .with(&[Property::Repeatable])
            .while_busy(kill)
            .about("2.6.0", "Stops a slow script that has not written."),
            Command::on_host("script|load", 3, "noscript stale @scripting", load)
                .route(Route::Everywhere)
                .tips(ALL_NODES)
                .with(&[Property::Replayed])
                .usage("<script>")
                .about("2.6.0", "Caches a script without running it."),
            Command::on_host("script|show", 3, "noscript stale @scripting", show)
                .route(Route::Everywhere)
                .usage("<sha1>")
                .about("8.0.0", "Gives the source of a cached script."),
            Command::help("script|help", "loading stale @scripting", "5.0.0"),
        ],
    )
    .about("2.6.0", "Manages the script cache."),
];

fn find(host: &dyn Host, by: By, word: &[u8]) -> Option<Handle> {
    scripting(host).cache.find(by, word, hash(word))
}

/// A script that is not cached yet may be by the time that it runs, and may then touch any key.
fn may_touch_any_key(host: &dyn Host, by: By, words: &[&[u8]]) -> bool {
    find(host, by, words[1]).is_none_or(|script| !script.is_confined)
}

fn source_counts_acks(host: &dyn Host, words: &[&[u8]]) -> bool {
    match find(host, By::Source, words[1]) {
        Some(script) => script.may_wait(counts_acks),
        None => key_analysis::names_call(words[1], counts_acks),
    }
}

/// One that is not cached may be by a request before it.
fn digest_counts_acks(host: &dyn Host, words: &[&[u8]]) -> bool {
    find(host, By::Digest, words[1]).is_none_or(|script| script.may_wait(counts_acks))
}

fn eval<const IS_READ_ONLY: bool>(
    caller: &mut Caller<'_>,
    db: &mut Db<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    run(By::Source, IS_READ_ONLY, caller, db, args, reply)
}

fn evalsha<const IS_READ_ONLY: bool>(
    caller: &mut Caller<'_>,
    db: &mut Db<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    if args[1].len() != size_of::<Digest>() {
        return Err(NO_SCRIPT);
    }
    run(By::Digest, IS_READ_ONLY, caller, db, args, reply)
}

fn run(
    by: By,
    is_read_only: bool,
    caller: &mut Caller<'_>,
    db: &mut Db<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let inputs = inputs(args, args[2].integer()?)?;
    let cache = &caller.scripting().cache;
    let script = match cache.find(by, args[1], args.key(1).hash) {
        Some(script) => script,
        None if by == By::Digest => return Err(NO_SCRIPT),
        // A log names a script by its digest however long ago it gave the source.
        None if caller.is_replaying() => cache.load(args[1], stays_with_keys)?,
        None => cache.load(args[1], stays_with_keys).inspect(|_| cache.trim())?,
    };
    let (name, flags) = (&script.digest, script.flags);
    Invocation { kind: Busy::Script, name, flags, is_read_only, args }.start(
        caller,
        db,
        |dispatcher| cache.run(&script, inputs, dispatcher, reply),
    )
}

fn load(caller: &mut Caller<'_>, _: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    keep_script(caller.host(), args[2]).map(|digest| reply.bulk(&digest))
}

/// Caches a script until the next flush.
pub fn keep_script(host: &dyn Host, source: &[u8]) -> Result<Digest, Error> {
    let cache = &scripting(host).cache;
    let script =
        find(host, By::Source, source).map_or_else(|| cache.load(source, stays_with_keys), Ok)?;
    cache.pin(&script);
    Ok(script.digest)
}

fn exists(caller: &mut Caller<'_>, _: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    reply.array(args.len() - 2);
    args.from(2)
        .iter()
        .for_each(|digest| reply.flag(find(caller.host(), By::Digest, digest).is_some()));
    Ok(())
}

fn show(caller: &mut Caller<'_>, _: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let script = find(caller.host(), By::Digest, args[2]);
    reply.bulk(&script.ok_or(Error::Fixed("NOSCRIPT No matching script."))?.source);
    Ok(())
}

fn flush(caller: &mut Caller<'_>, _: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    flush_mode(args.from(2))
        .ok_or(Error::Fixed("ERR SCRIPT FLUSH only support SYNC|ASYNC option"))?;
    caller.scripting().cache.flush();
    reply.ok();
    Ok(())
}

fn kill(client: &mut Client<'_>, _: &Args<'_>, reply: &mut Reply) -> Outcome {
    scripting(client.host).slow.kill(Busy::Script)?;
    reply.ok();
    Ok(())
}

fn debug(_: &mut Client<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    match args.from(3) {
        [] => {}
        [engine] if engine.is("lua") => {}
        [engine] => {
            let (opening, name) =
                (b"ERR No scripting engine found with name '", quotable(engine, usize::MAX));
            return Err(Error::joined(&[opening, name, b"' to enable debug"]));
        }
        _ => return Err(Error::subcommand_syntax(args)),
    }
    match args[2] {
        mode if mode.is("no") => reply.ok(),
        mode if mode.is("yes") || mode.is("sync") => {
            return Err(Error::Fixed("ERR The Lua debugger is not supported"));
        }
        _ => return Err(Error::Fixed("ERR Use SCRIPT DEBUG YES/SYNC/NO")),
    }
    Ok(())
}
