//! MODULE, for the tools that ask. minium loads none.

use crate::engine::Client;
use crate::engine::prelude::*;

const CHANGES: &str = "admin noscript no_async_loading";

pub const COMMANDS: &[Command] = &[Command::container(
    "module",
    &[
        Command::on_client("module|list", 2, "admin noscript", list)
            .tips("nondeterministic_output_order")
            .about("4.0.0", "Lists the loaded modules, of which there are none."),
        Command::on_client("module|load", -3, CHANGES, load)
            .usage("<path> [<arg>]...")
            .about("4.0.0", "Fails, since minium cannot load modules."),
        Command::on_client("module|loadex", -3, CHANGES, load)
            .usage("<path> [CONFIG (<name> <value>)]... [ARGS <args>...]")
            .about("7.0.0", "Fails, since minium cannot load modules."),
        Command::on_client("module|unload", 3, CHANGES, unload)
            .usage("<name>")
            .about("4.0.0", "Fails, since no module is loaded."),
        Command::help("module|help", "loading stale", "5.0.0"),
    ],
)
.about("4.0.0", "Reports on modules.")];

fn list(_: &mut Client<'_>, _: &Args<'_>, reply: &mut Reply) -> Outcome {
    reply.array(0);
    Ok(())
}

fn load(_: &mut Client<'_>, _: &Args<'_>, _: &mut Reply) -> Outcome {
    Err(Error::Fixed("ERR Error loading the extension: minium cannot load modules"))
}

fn unload(_: &mut Client<'_>, _: &Args<'_>, _: &mut Reply) -> Outcome {
    Err(Error::Fixed("ERR Error unloading module: no such module with that name"))
}
