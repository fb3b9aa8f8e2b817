//! The commands that change how connections are served: MONITOR, and CLIENT REPLY, PAUSE and the like.

use crate::engine::args::deadline_after_millis;
use crate::engine::client_eviction;
use crate::engine::prelude::*;
use crate::engine::session::Replies;
use crate::engine::{Client, pause};
use std::sync::atomic::Ordering::Relaxed;

const OWN: &str = "noscript loading stale @connection";
const ADMIN: &str = "admin noscript loading stale @connection";

pub const MONITOR: &[Command] =
    &[Command::on_server("monitor", 1, "admin noscript loading stale", monitor)
        .with(&[Property::StartsStream])
        .about("1.0.0", "Streams every command that the server runs.")];

pub const REPLY: Command = Command::on_client("client|reply", 3, OWN, reply)
    .with(&[Property::SetsReplyMode])
    .usage("(ON | OFF | SKIP)")
    .about("3.2.0", "Turns this connection's replies on or off, or skips the next.");
pub const NO_EVICT: Command = Command::on_client("client|no-evict", 3, ADMIN, no_evict)
    .usage("(ON | OFF)")
    .about("7.0.0", "Exempts this connection from maxmemory-clients.");
pub const NO_TOUCH: Command = Command::on_client("client|no-touch", 3, OWN, no_touch)
    .usage("(ON | OFF)")
    .with(&[Property::NotOnSentinel])
    .about("7.2.0", "Keeps this connection's commands from counting as use of their keys.");
pub const CAPA: Command =
    Command::on_client("client|capa", -3, "noscript loading stale allow_busy @connection", capa)
        .usage("<capability>...")
        .about("8.0.0", "With REDIRECT, has a replica send this connection to its primary.");
pub const IMPORT_SOURCE: Command =
    Command::on_server("client|import-source", 3, OWN, import_source)
        .usage("(ON | OFF)")
        .about("8.1.0", "Under import-mode, lets this connection use keys that have expired.");
pub const PAUSE: Command = Command::on_server("client|pause", -3, ADMIN, begin_pause)
    .usage("<timeout:int> [WRITE | ALL]")
    .about("3.0.0", "Holds back all commands, or only writes, for some milliseconds.");
pub const UNPAUSE: Command =
    Command::on_server("client|unpause", 2, ADMIN, end_pause).about("6.2.0", "Ends a pause early.");

fn monitor(
    client: &mut Client<'_>,
    _: &mut AllShards<'_>,
    _: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    client.session.set_monitor(client.host, true);
    client.session.update_profile();
    reply.ok();
    Ok(())
}

/// The router drops this reply too, unless replies are now on.
fn reply(client: &mut Client<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let replies = &mut client.session.replies;
    *replies = match &args[2].to_ascii_lowercase()[..] {
        b"on" => Replies::On,
        b"skip" if *replies != Replies::Off => Replies::SkipNext,
        b"skip" | b"off" => Replies::Off,
        _ => return Err(Error::SYNTAX),
    };
    reply.ok();
    Ok(())
}

fn is_on(word: &[u8]) -> Result<bool, Error> {
    if word.is("on") || word.is("off") { Ok(word.is("on")) } else { Err(Error::SYNTAX) }
}

fn no_evict(client: &mut Client<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    client.session.client_info.memory.is_exempt.store(is_on(args[2])?, Relaxed);
    client_eviction::enforce_limit(client.host, client.config);
    reply.ok();
    Ok(())
}

fn no_touch(client: &mut Client<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    client.session.is_no_touch = is_on(args[2])?;
    client.session.update_profile();
    reply.ok();
    Ok(())
}

/// A capability that minium does not know is one that it makes no use of.
fn capa(client: &mut Client<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    client.session.follows_redirects |= args.from(2).iter().any(|word| word.is("redirect"));
    client.session.update_profile();
    reply.ok();
    Ok(())
}

fn import_source(
    client: &mut Client<'_>,
    _: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    if !client.config.import_mode && !args[2].is("off") {
        return Err(Error::Fixed("ERR Server is not in import mode"));
    }
    client.session.is_import_source = is_on(args[2])?;
    client.session.update_profile();
    reply.ok();
    Ok(())
}

fn begin_pause(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let is_for_all = match args.from(3) {
        [] => true,
        [mode] if mode.is("all") || mode.is("write") => mode.is("all"),
        [_] => return Err(Error::Fixed("ERR CLIENT PAUSE mode must be WRITE or ALL")),
        _ => return Err(Error::subcommand_syntax(args)),
    };
    let millis = args[2].integer();
    let millis =
        millis.map_err(|_| Error::Fixed("ERR timeout is not an integer or out of range"))?;
    let deadline = deadline_after_millis(millis, client.host.now())?;
    pause::change(client.host, db, |pause| {
        let until = if is_for_all { &mut pause.all_until } else { &mut pause.writes_until };
        *until = deadline.max(*until);
    });
    // Other cores may have parsed writes that are yet to run.
    client.session.awaits_every_core = true;
    reply.ok();
    Ok(())
}

fn end_pause(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    _: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    pause::change(client.host, db, |pause| (pause.writes_until, pause.all_until) = (None, None));
    reply.ok();
    Ok(())
}
