//! FUNCTION. No library can be loaded, so the registry is always empty.

use super::Client;
use super::keys::flush_mode;
use super::prelude::*;

pub const COMMANDS: &[&[Command]] = &[&[Command::container(
    "function",
    &[
        Command::on_client("function|flush", -2, "write noscript @scripting", flush)
            .tips("request_policy:all_shards response_policy:all_succeeded")
            .about("7.0.0", "Removes every library."),
        Command::help("function|help", "loading stale @scripting", "7.0.0"),
    ],
)
.about("7.0.0", "Manages libraries of functions.")]];

fn flush(_: &mut Client<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    flush_mode(args.from(2))
        .ok_or(Error::Fixed("ERR FUNCTION FLUSH only supports SYNC|ASYNC option"))?;
    reply.ok();
    Ok(())
}
