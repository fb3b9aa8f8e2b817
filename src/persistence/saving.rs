//! The commands that put the data on disk, and what the server does in their name.

use crate::engine::prelude::*;
use crate::engine::server_state::REDIS_VERSION;
use crate::engine::server_state::ServerState;
use crate::engine::stats::Counter;
use crate::engine::{Client, Host, modules};
use minium_base::log;
use minium_lua::functions::Policy;
use minium_modules::{Event as ModuleEvent, Saving};
use minium_storage::{Destination, Purpose, SnapshotOptions};
use minium_types::rdb::module::{AFTER_KEYS, BEFORE_KEYS};
use std::io;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, channel};

const IN_PROGRESS: Error = Error::Fixed("ERR Background save already in progress");

pub const COMMANDS: &[Command] = &[
    Command::on_server("save", 1, "admin noscript no_async_loading no_multi", save)
        .about("1.0.0", "Writes a snapshot, while every other command waits."),
    Command::on_server("bgsave", -1, "admin noscript no_async_loading", bgsave)
        .usage("[SCHEDULE | CANCEL]")
        .about("1.0.0", "Writes a snapshot, while other commands go on."),
    Command::on_server("bgrewriteaof", 1, "admin noscript no_async_loading", bgrewriteaof)
        .about("1.0.0", "Replaces the append-only file with a shorter one."),
    Command::on_client("lastsave", 1, "loading stale fast @admin @dangerous", lastsave)
        .tips("nondeterministic_output")
        .about("1.0.0", "Tells when the last snapshot was completed."),
];

fn options(host: &dyn Host, db: &mut Db<'_>) -> SnapshotOptions {
    let notes = [("redis-ver", REDIS_VERSION), ("minium-ver", env!("CARGO_PKG_VERSION"))];
    let mut notes = Vec::from(notes.map(|(name, value)| (name, value.into())));
    let state = host.server_state().replication.state();
    // In the middle of a primary's transaction, the data is at no offset.
    let position = state.position().filter(|_| !db.effects.is_nested);
    notes.extend(position.into_iter().flat_map(|position| position.to_notes(&state.history.id)));
    drop(state);
    let libraries = host.server_state().scripting.functions.libraries();
    SnapshotOptions {
        config: host.config(),
        notes,
        libraries: libraries.iter().map(|(_, it)| it.source.to_vec()).collect(),
        auxiliary: modules::apart(host, db, || {
            [BEFORE_KEYS, AFTER_KEYS].map(minium_modules::save_auxiliary)
        }),
        changes: host.server_state().total(Counter::Changes) + db.effects.tally.changes,
        keeps_expired: false,
    }
}

/// Says whether the snapshot is on disk.
pub fn save_now(host: &dyn Host, db: &mut AllShards<'_>) -> bool {
    save_as(host, db, false)
}

/// Like `save_now`, with the keys that are past their deadline too.
pub fn save_with_expired(host: &dyn Host, db: &mut AllShards<'_>) -> bool {
    save_as(host, db, true)
}

fn save_as(host: &dyn Host, db: &mut AllShards<'_>, keeps_expired: bool) -> bool {
    modules::tell_apart(host, db, &ModuleEvent::Saving(Saving::InForeground));
    let options = SnapshotOptions { keeps_expired, ..options(host, db) };
    host.server_state().persistence.save(db, options)
}

/// Tells modules of a snapshot that is about to begin, unless one is under way.
fn announce(host: &dyn Host, db: &mut Db<'_>, stage: Saving) {
    if !host.server_state().persistence.is_saving() {
        modules::tell_apart(host, db, &ModuleEvent::Saving(stage));
    }
}

/// Says whether a snapshot began, which it does unless one is under way.
pub fn save_in_background(host: &dyn Host, db: &mut AllShards<'_>) -> bool {
    announce(host, db, Saving::InBackground);
    let options = options(host, db);
    let has_begun =
        host.server_state().persistence.save_in_background(db, options, Purpose::Background);
    if has_begun {
        log::notice(format_args!("Background saving started"));
    }
    has_begun
}

/// Begins the base of an append-only file, unless a snapshot is under way.
pub fn begin_base(
    host: &dyn Host,
    db: &mut AllShards<'_>,
    path: PathBuf,
    predecessor: PathBuf,
    is_rdb: bool,
) -> Option<Receiver<io::Result<()>>> {
    let is_first = host.server_state().persistence.is_loading();
    announce(host, db, if is_first { Saving::FirstAppendOnlyFile } else { Saving::AppendOnlyFile });
    let (mut options, (outcome, receiver)) = (options(host, db), channel());
    options.notes.push(("aof-base", "1".into()));
    let purpose = Purpose::Base { path, predecessor, is_rdb, outcome };
    host.server_state().persistence.save_in_background(db, options, purpose).then_some(receiver)
}

/// No snapshot may be under way.
pub fn begin_for_replicas(
    host: &dyn Host,
    db: &mut AllShards<'_>,
    destination: Destination,
    keeps_expired: bool,
) -> Receiver<io::Result<()>> {
    announce(host, db, Saving::InBackground);
    let (options, (outcome, receiver)) = (options(host, db), channel());
    host.server_state().persistence.save_in_background(
        db,
        SnapshotOptions { keeps_expired, ..options },
        Purpose::Replicas { destination, outcome },
    );
    receiver
}

/// Adds the libraries of a file that was loaded. An error follows the file's name.
pub fn install_libraries(
    server_state: &ServerState,
    sources: &[Vec<u8>],
    replaces: bool,
) -> Result<(), String> {
    if !sources.is_empty() {
        let loaded = server_state
            .scripting
            .functions
            .load(sources, if replaces { Policy::Replace } else { Policy::Append });
        loaded.map_err(|failure| format!(": a library fails: {}", failure.text.escape_ascii()))?;
    }
    Ok(())
}

/// After FLUSHALL, so that no restart brings the keys back.
pub fn forget_flushed(host: &dyn Host, db: &mut AllShards<'_>) {
    let persistence = &host.server_state().persistence;
    let has_rules = !host.config().save.is_empty();
    if persistence.is_loading() {
        return;
    } else if has_rules && db.effects.is_nested {
        // A snapshot in the middle of a transaction would hold half of it.
        return host.run_everywhere(Box::new(forget_flushed));
    }
    if has_rules {
        save_now(host, db);
    } else if let Some(Purpose::Background) = persistence.purpose() {
        persistence.abandon(db);
    }
}

fn save(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    _: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    if client.host.server_state().persistence.purpose().is_some_and(|purpose| purpose.is_bgsave()) {
        return Err(IN_PROGRESS);
    }
    save_now(client.host, db).then(|| reply.ok()).ok_or(Error::Fixed("ERR"))
}

fn bgsave(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    if matches!(args.from(1), [word] if word.is("cancel")) {
        return cancel_bgsave(client.host, db).map(|outcome| reply.simple(outcome));
    }
    if args.len() > 2 || !args.from(1).iter().all(|word| word.is("schedule")) {
        return Err(Error::SYNTAX);
    }
    let (persistence, must_wait) = (&client.host.server_state().persistence, db.effects.is_nested);
    match persistence.purpose() {
        Some(purpose) if purpose.is_bgsave() => return Err(IN_PROGRESS),
        Some(_) if args.len() == 1 && !must_wait => {
            return Err(Error::Fixed(
                "ERR Another child process is active (AOF?): can't BGSAVE right now. Use BGSAVE \
                 SCHEDULE in order to schedule a BGSAVE whenever possible.",
            ));
        }
        None if !must_wait => {
            save_in_background(client.host, db);
            reply.simple("Background saving started");
        }
        _ => {
            persistence.state().is_scheduled = true;
            persistence.wake_persistence_thread();
            reply.simple("Background saving scheduled");
        }
    }
    Ok(())
}

fn cancel_bgsave(host: &dyn Host, db: &mut AllShards<'_>) -> Result<&'static str, Error> {
    let persistence = &host.server_state().persistence;
    if let Some(Purpose::Background) = persistence.purpose() {
        persistence.abandon(db);
        Ok("Background saving cancelled")
    } else if std::mem::take(&mut persistence.state().is_scheduled) {
        Ok("Scheduled background saving cancelled")
    } else {
        Err(Error::Fixed("ERR Background saving is currently not in progress or scheduled"))
    }
}

fn bgrewriteaof(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    _: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let persistence = &client.host.server_state().persistence;
    let must_wait = persistence.is_saving() || db.effects.is_nested;
    let state = &mut persistence.aof.state();
    if state.rewrite_started_at.is_some() || state.is_requested && !must_wait {
        return Err(Error::Fixed("ERR Background append only file rewriting already in progress"));
    }
    state.is_requested = true;
    persistence.wake_persistence_thread();
    let outcome = if must_wait { "scheduled" } else { "started" };
    reply.simple(&format!("Background append only file rewriting {outcome}"));
    Ok(())
}

fn lastsave(client: &mut Client<'_>, _: &Args<'_>, reply: &mut Reply) -> Outcome {
    reply.integer(client.host.server_state().persistence.state().last_save / 1000);
    Ok(())
}
