//! CONFIG: the settings, at run time.

use crate::engine::client_eviction;
use crate::engine::prelude::*;
use crate::engine::{Caller, Client, mode_change, modules, promotion, unsaved};
use crate::persistence::relocation;
use minium_base::config::Config;
use minium_base::log;
use minium_keyspace::eviction;
use minium_modules::settings;

const ADMIN: &str = "admin noscript loading stale";
const ALL_NODES: &str = "request_policy:all_nodes response_policy:all_succeeded";

pub const COMMANDS: &[Command] = &[Command::container(
    "config",
    &[
        Command::on_host("config|get", -3, ADMIN, get)
            .usage("<parameter>...")
            .about("2.0.0", "Reads the settings that match patterns."),
        Command::on_server("config|set", -4, ADMIN, set)
            .tips(ALL_NODES)
            .secrets(is_secret_value)
            .usage("(<parameter> <value>)...")
            .about("2.0.0", "Changes settings, all or none."),
        Command::on_server("config|resetstat", 2, ADMIN, resetstat)
            .tips(ALL_NODES)
            .about("2.0.0", "Sets INFO's counts back to zero."),
        Command::on_server("config|rewrite", 2, ADMIN, rewrite)
            .tips(ALL_NODES)
            .about("2.8.0", "Saves the settings in the file that the server started with."),
        Command::help("config|help", "loading stale", "5.0.0"),
    ],
)
.about("2.0.0", "Reads and changes settings.")];

fn get(caller: &mut Caller<'_>, _: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    // Not the batch's settings, which a CONFIG SET with a lesser ticket may have replaced.
    let config = caller.host().config();
    let mut found = config.get(args.from(2));
    found.extend(settings::get(args.from(2)));
    reply.map(found.len());
    for (name, value) in found {
        reply.bulk(&name);
        reply.bulk(&value);
    }
    Ok(())
}

fn set(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let (changes, []) = args.from(2).as_chunks() else { return Err(Error::SYNTAX) };
    let (host, old) = (client.host, client.config);
    let is_local = client.session.client_info.origin.is_local;
    let (modules_own, own): (Vec<_>, Vec<_>) =
        changes.iter().partition(|[name, _]| settings::is_setting(name));
    let new = old.with(&own, is_local)?;
    let set_in_modules = |db: &mut Db<'_>, changes: &[settings::Assignment]| {
        let (may_set_protected, is_loading) = (
            old.enable_protected_configs.admits(is_local),
            host.server_state().persistence.is_loading(),
        );
        modules::apart(host, db, || settings::set(changes, may_set_protected, is_loading))
    };
    let undo = set_in_modules(
        db,
        &Vec::from_iter(modules_own.iter().map(|[name, value]| (name.to_vec(), value.to_vec()))),
    )?;
    apply(client, db, new, changes).inspect_err(|_| _ = set_in_modules(db, &undo))?;
    let names = changes.iter().map(|[name, _]| name.to_ascii_lowercase());
    minium_modules::events::post(minium_modules::Event::Settings(names.collect()));
    reply.ok();
    Ok(())
}

fn apply(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    new: Config,
    changes: &[[&[u8]; 2]],
) -> Outcome {
    let (host, old) = (client.host, client.config);
    relocation::follow(host, old, &new)?;
    if let Err(refusal) = host.reconfigure(new.clone()) {
        if let Err(error) = relocation::follow(host, &new, old) {
            log::warning(format_args!("Could not move back: {}", error.text("").escape_ascii()));
        }
        return Err(refusal.into());
    }
    let mode = host.server_state().mode();
    promotion::record((old, &mode), (&new, &mode));
    client.session.awaits_every_core |= changes.iter().any(|[name, _]| name.is("requirepass"));
    if new.import_mode != old.import_mode {
        mode_change::change(host, db, |mode| mode.is_importing = new.import_mode);
    }
    // The very next write may need to know what every shard has to evict.
    let config = client.host.config();
    eviction::publish(&mut db.with_config(&config));
    client_eviction::enforce_limit(client.host, &config);
    Ok(())
}

fn rewrite(
    client: &mut Client<'_>,
    _: &mut AllShards<'_>,
    _: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let path = client.config.file.as_deref();
    let path = path.ok_or(Error::Fixed("ERR The server is running without a config file"))?;
    let mut config = client.config.clone();
    (config.source.modules, config.source.module_settings) =
        (modules::lines(), settings::changed());
    config.rewrite(path, |saved| client.host.users().lines_for(saved)).map_err(|cause| {
        log::warning(format_args!("CONFIG REWRITE failed: {cause}"));
        format!("ERR Rewriting config file: {cause}")
    })?;
    unsaved::note_saved(client.host, |name| config.aclfile.is_empty() || !unsaved::is_user(name));
    log::notice(format_args!("Rewrote {}", path.display()));
    reply.ok();
    Ok(())
}

fn resetstat(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    _: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    client.host.server_state().cores[0].absorb(&mut db.effects.tally);
    client.host.server_state().reset();
    super::memory::reset_counts(&client.host.server_state().keyspace);
    reply.ok();
    Ok(())
}

fn is_secret_value(words: &[&[u8]], at: usize) -> bool {
    let names_user = |name: &[u8]| name.is("masteruser") || name.is("primaryuser");
    at >= 3
        && (minium_base::config::is_secret(words[at - 1])
            || names_user(words[at - 1])
            || settings::is_secret(words[at - 1]))
}
