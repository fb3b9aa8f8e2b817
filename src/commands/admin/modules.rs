//! MODULE.

use crate::engine::prelude::*;
use crate::engine::{Caller, Client, modules};
use minium_base::log;

const CHANGES: &str = "admin noscript no_async_loading";

pub const COMMANDS: &[Command] = &[Command::container(
    "module",
    &[
        Command::on_client("module|list", 2, "admin noscript", list)
            .tips("nondeterministic_output_order")
            .about("4.0.0", "Lists the modules, loaded and built in."),
        Command::on_host("module|load", -3, CHANGES, load)
            .route(Route::Everywhere)
            .with(&[Property::ChangesCommands])
            .usage("<path> [<arg>]...")
            .about("4.0.0", "Loads a module."),
        Command::on_host("module|loadex", -3, CHANGES, loadex)
            .route(Route::Everywhere)
            .with(&[Property::ChangesCommands])
            .secrets(|words, at| at >= 5 && words[at - 2].is("config"))
            .usage("<path> [CONFIG (<name> <value>)]... [ARGS <args>...]")
            .about("7.0.0", "Loads a module, with values for its settings."),
        Command::on_host("module|unload", 3, CHANGES, unload)
            .route(Route::Everywhere)
            .with(&[Property::ChangesCommands])
            .usage("<name>")
            .about("4.0.0", "Unloads a module that has no data types."),
        Command::help("module|help", "loading stale", "5.0.0"),
    ],
)
.about("4.0.0", "Manages modules.")];

fn list(_: &mut Client<'_>, _: &Args<'_>, reply: &mut Reply) -> Outcome {
    modules::list::write(true, reply);
    Ok(())
}

fn check_allowed(caller: &Caller<'_>, db: &Db<'_>) -> Outcome {
    if db.config().enable_module_command.admits(caller.client_info().origin.is_local) {
        return Ok(());
    }
    Err(Error::Fixed(
        "ERR MODULE command not allowed. Start the server with enable-module-command set to yes, \
         or to local for connections from this machine.",
    ))
}

fn load(caller: &mut Caller<'_>, db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    load_with(caller, db, args.from(2), Vec::new()).map(|()| reply.ok())
}

fn loadex(caller: &mut Caller<'_>, db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (mut settings, mut rest) = (Vec::new(), args.from(3));
    while let [option, name, value, after @ ..] = rest
        && option.is("config")
    {
        settings.push((name.to_vec(), value.to_vec()));
        rest = after;
    }
    if rest.split_off_first().is_some_and(|option| !option.is("args")) {
        return Err(Error::SYNTAX);
    }
    load_with(caller, db, &[&[args[2]], rest].concat(), settings).map(|()| reply.ok())
}

fn load_with(
    caller: &mut Caller<'_>,
    db: &mut Db<'_>,
    line: &[&[u8]],
    settings: Vec<(Vec<u8>, Vec<u8>)>,
) -> Outcome {
    check_allowed(caller, db)?;
    minium_modules::offer_settings(settings);
    let outcome =
        modules::load(caller, db, &Vec::from_iter(line.iter().map(|word| word.to_vec())), true);
    minium_modules::offer_settings(Vec::new());
    outcome.map(|()| modules::follow_changes(caller.host())).map_err(|cause| {
        log::warning(format_args!("{cause}"));
        Error::Fixed("ERR Error loading the extension. Please check the server logs.")
    })
}

fn unload(caller: &mut Caller<'_>, db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    check_allowed(caller, db)?;
    if modules::list::is_built_in(args[2]) {
        return Err(Error::Fixed("ERR Error unloading module: the module can't be unloaded"));
    }
    let outcome = caller.with_modules(db, |server| {
        minium_modules::run_due(server);
        minium_modules::unload(server, args[2])
    });
    outcome.map_err(|cause| format!("ERR Error unloading module: {cause}"))?;
    modules::follow_changes(caller.host());
    reply.ok();
    Ok(())
}
