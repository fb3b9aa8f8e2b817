//! The commands about the server itself.

mod config;
mod debug;
mod info;
mod latency;
mod lolwut;
mod memory;
mod modules;
mod slowlog;

pub use info::info_text;

use super::prelude::*;
use super::{Client, keys};
use crate::base::log;
use std::time::SystemTime;

pub const COMMANDS: &[&[Command]] = &[
    OWN,
    keys::ON_DATABASES,
    config::COMMANDS,
    debug::COMMANDS,
    info::COMMANDS,
    latency::COMMANDS,
    lolwut::COMMANDS,
    slowlog::COMMANDS,
    memory::COMMANDS,
    modules::COMMANDS,
];

const OWN: &[Command] = &[
    Command::on_client("time", 1, "loading stale fast", time)
        .tips("nondeterministic_output")
        .about("2.6.0", "Reads the server's clock."),
    Command::on_server(
        "shutdown",
        -1,
        "admin noscript loading stale no_multi allow_busy",
        shutdown,
    )
    .about("1.0.0", "Stops the server."),
];

fn time(_: &mut Client<'_>, _: &Args<'_>, reply: &mut Reply) -> Outcome {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    reply.array(2);
    reply.bulk_integer(now.as_secs());
    reply.bulk_integer(now.subsec_micros());
    Ok(())
}

fn shutdown(client: &mut Client<'_>, _: &mut Db<'_>, args: &Args<'_>, _: &mut Reply) -> Outcome {
    let (words, options) = (args.from(1), ["save", "nosave", "now", "force", "abort"]);
    let [save, nosave, now, force, abort] =
        options.map(|option| words.iter().any(|word| word.is(option)));
    let are_known = words.iter().all(|word| options.iter().any(|option| word.is(option)));
    if !are_known || save && nosave || abort && (save || nosave || now || force) {
        return Err(Error::SYNTAX);
    }
    if abort {
        return Err(Error::Fixed("ERR No shutdown in progress."));
    }
    if save && !force {
        log::warning(format_args!("Refused SHUTDOWN SAVE, since minium cannot save"));
        return Err(Error::Fixed("ERR Errors trying to SHUTDOWN. Check logs."));
    }
    log::warning(format_args!("A client asked the server to stop"));
    client.session.is_closing = true;
    client.host.shut_down();
    Ok(())
}
