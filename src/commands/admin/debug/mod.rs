//! DEBUG: tools for tests, which `enable-debug-command` must allow.
//!
//! As in Redis, it is one command to COMMAND, ACL and the statistics, so it has a table of its own.

mod digest;
mod protocol;
mod reload;

pub use digest::digest_of_value;

use crate::engine::prelude::*;
use crate::engine::table::ServerHandler;
use crate::engine::{Client, mode_change};
use minium_base::{float, log};
use minium_types::rdb::payload;
use std::ops::RangeInclusive;
use std::time::Duration;

pub const COMMANDS: &[Command] =
    &[Command::on_server("debug", -2, "admin noscript loading stale", debug)
        .with(&[Property::ChangesFunctions])
        .usage("<subcommand> [<argument>]...")
        .about("1.0.0", "Tools for testing the server.")];

struct Tool {
    /// Its name, and then its arguments.
    usage: &'static str,
    arguments: RangeInclusive<usize>,
    run: ServerHandler,
    summary: &'static str,
}

const fn tool(
    usage: &'static str,
    arguments: RangeInclusive<usize>,
    run: ServerHandler,
    summary: &'static str,
) -> Tool {
    Tool { usage, arguments, run, summary }
}

/// What DUMP adds to a value: its type, a version and a checksum.
const DUMP_FRAMING: usize = 11;
const ANY: RangeInclusive<usize> = 0..=usize::MAX;

const TOOLS: &[Tool] = &[
    tool("DIGEST", 0..=0, digest::of_everything, "Gives a checksum of every database."),
    tool("DIGEST-VALUE [<key> ...]", ANY, digest::of_values, "Gives a checksum of each value."),
    tool("ERROR <text>", 1..=1, error, "Replies with that error."),
    tool("LOG <text>", 1..=1, write_to_log, "Writes a line to the log."),
    tool("OBJECT <key>", 1..=1, object, "Tells how a value is stored, even if it has expired."),
    tool("POPULATE <count> [<prefix>] [<size>]", 1..=3, populate, "Makes numbered string keys."),
    tool("PROTOCOL <type>", 1..=1, protocol::sample, "Replies with a sample of a RESP type."),
    tool(
        "RELOAD [MERGE] [NOFLUSH] [NOSAVE]",
        ANY,
        reload::reload,
        "Saves a snapshot and loads it.",
    ),
    tool("SET-ACTIVE-EXPIRE <0|1>", 1..=1, set_active_expire, "Stops or resumes active expiry."),
    tool("SLEEP <seconds>", 1..=1, sleep, "Holds every shard for that long."),
    tool("HELP", 0..=0, help, "Lists the subcommands."),
];

fn debug(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    if !client.config.enable_debug_command.admits(client.session.client_info.origin.is_local) {
        return Err(Error::Fixed(
            "ERR DEBUG command not allowed. Start the server with enable-debug-command set to \
             yes, or to local for connections from this machine.",
        ));
    }
    let is_meant = |tool: &&Tool| {
        tool.usage.split(' ').next().is_some_and(|name| args[1].is(name))
            && tool.arguments.contains(&(args.len() - 2))
    };
    let tool = TOOLS.iter().find(is_meant).ok_or_else(|| Error::subcommand_syntax(args))?;
    (tool.run)(client, db, args, reply)
}

fn help(_: &mut Client<'_>, _: &mut AllShards<'_>, _: &Args<'_>, reply: &mut Reply) -> Outcome {
    reply.array(1 + 2 * TOOLS.len());
    reply.simple("DEBUG <subcommand> [<argument> ...], where the subcommand is one of:");
    for tool in TOOLS {
        reply.simple(tool.usage);
        reply.simple(&format!("    {}", tool.summary));
    }
    Ok(())
}

fn error(_: &mut Client<'_>, _: &mut AllShards<'_>, args: &Args<'_>, _: &mut Reply) -> Outcome {
    Err(Error::joined(&[args[2]]))
}

fn write_to_log(
    _: &mut Client<'_>,
    _: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    log::warning(format_args!("DEBUG LOG: {}", String::from_utf8_lossy(args[2])));
    reply.ok();
    Ok(())
}

fn object(
    _: &mut Client<'_>,
    db: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let record = digest::stored(db, args.key(2)).ok_or(Error::NO_SUCH_KEY)?;
    let payload =
        payload::of_value(record.value(), record.string().unwrap_or_default(), db.config());
    let idle = record.idle_seconds(db.now());
    reply.simple(&format!(
        "Value at:{:p} refcount:1 encoding:{} serializedlength:{} lru:{} lru_seconds_idle:{idle}",
        record.key().as_ptr(),
        record.encoding(),
        payload.len() - DUMP_FRAMING,
        (db.now() / 1000 - i64::from(idle)) % (1 << 24),
    ));
    Ok(())
}

fn populate(
    _: &mut Client<'_>,
    db: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let count = args[2].at_least(0, Error::NOT_POSITIVE)?;
    let prefix = args.get(3).copied().unwrap_or(b"key");
    let size = args.get(4).map_or(Ok(0), |size| size.at_least(0, Error::NOT_POSITIVE))?;
    if size > db.config().proto_max_bulk_len {
        return Err(Error::STRING_TOO_LONG);
    }
    for number in 0..count {
        let name = [prefix, format!(":{number}").as_bytes()].concat();
        let mut value = format!("value:{number}").into_bytes();
        if size > 0 {
            value.resize(size, 0);
        }
        let key = Key::new(&name);
        let mut slot = db.slot(key);
        if !slot.exists() {
            slot.set_string(&value, None);
            db.changed(key, Event::UNANNOUNCED);
        }
    }
    reply.ok();
    Ok(())
}

fn set_active_expire(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let skips = args[2].integer()? == 0;
    mode_change::change(client.host, db, |mode| mode.skips_active_expiry = skips);
    reply.ok();
    Ok(())
}

fn sleep(_: &mut Client<'_>, _: &mut AllShards<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let seconds = float::parse(args[2]).ok_or(Error::NOT_FLOAT)?;
    std::thread::sleep(Duration::try_from_secs_f64(seconds).map_err(|_| Error::OUT_OF_RANGE)?);
    reply.ok();
    Ok(())
}
