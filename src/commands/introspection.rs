//! COMMAND, and the HELP of every container.

use super::{Args, Client, Outcome, table};
use crate::resp::Reply;

pub fn help(_: &mut Client<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let container = table::find(args[0]).expect("HELP was found through its container");
    reply.array(1 + 2 * container.subcommands.len());
    let name = container.name.to_ascii_uppercase();
    reply.simple(&format!("{name} <subcommand> [<argument> ...], where the subcommand is one of:"));
    for subcommand in container.subcommands {
        reply.simple(&subcommand.name[name.len() + 1..].to_ascii_uppercase());
        reply.simple(&format!("    {}", subcommand.summary));
    }
    Ok(())
}
