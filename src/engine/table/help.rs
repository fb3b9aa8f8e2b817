//! The HELP subcommand that every container has.

use super::{Command, find, usage};
use crate::engine::{Args, Client, Outcome};
use minium_base::resp::Reply;

impl Command {
    /// The HELP of a container, such as `object|help`, which lists its subcommands' summaries.
    pub const fn help(name: &'static str, flags: &str, since: &'static str) -> Self {
        Self::on_client(name, 2, flags, help).about(since, "Lists the subcommands.")
    }
}

fn help(_: &mut Client<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let container = find(args[0]).expect("HELP was found through its container");
    reply.array(1 + 2 * container.subcommands.len());
    let name = container.name.to_ascii_uppercase();
    reply.simple(&format!("{name} <subcommand> [<argument> ...], where the subcommand is one of:"));
    for subcommand in container.subcommands {
        let own_name = subcommand.name[name.len() + 1..].to_ascii_uppercase();
        reply.simple(format!("{own_name} {}", usage::synopsis(subcommand.usage)).trim_end());
        reply.simple(&format!("    {}", subcommand.summary));
    }
    Ok(())
}
