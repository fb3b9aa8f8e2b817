//! The server's side of loaded modules. `minium-modules` has their interface.

mod entry;
mod host;
pub mod list;
mod server;

pub use entry::{apart, run_while_busy, tell_apart};
pub use host::{check, note_client, resume_jobs, start};

use super::table;
use super::{BackgroundHost, Caller, Host};
use minium_keyspace::Db;
use minium_modules::{Event, Loading, Stage};

/// Makes the table, and every user's rules, follow the modules.
pub fn follow_changes(host: &dyn Host) {
    table::loaded::refresh();
    host.users().follow_catalogue(table::catalogue(), &host.config());
    host.spread_new_rules();
}

/// `line` is a path and the module's arguments. Every shard is held.
pub fn load(
    caller: &mut Caller<'_>,
    db: &mut Db<'_>,
    line: &[Vec<u8>],
    takes_all: bool,
) -> Result<(), String> {
    let loaded = caller
        .with_modules(db, |server| minium_modules::load(server, &line[0], &line[1..], takes_all));
    loaded.map_err(|cause| format!("Could not load the module {}: {cause}", line[0].escape_ascii()))
}

/// Tells modules of `flush`, which empties every database.
pub fn around_flush(host: &dyn Host, db: &mut Db<'_>, flush: impl FnOnce(&mut Db<'_>)) {
    let event = |has_ended| Event::Flush { db: None, is_sync: false, has_ended };
    tell_apart(host, db, &event(false));
    flush(db);
    tell_apart(host, db, &event(true));
}

/// Tells modules that a load is about to begin, or is over, and waits until they have heard.
pub fn tell_of_load(host: &dyn BackgroundHost, stage: Loading) {
    if !minium_modules::loaded().is_empty() || !Stage::Serving.is_now() {
        host.hold_every_shard(move |host, db| tell_apart(host, db, &Event::Loading(stage)));
    }
}

/// The `loadmodule` lines that would load today's modules.
pub fn lines() -> Vec<Vec<Vec<u8>>> {
    let line = |module: &minium_modules::Module| {
        [std::slice::from_ref(&module.path), &module.arguments].concat()
    };
    minium_modules::loaded().into_iter().map(line).collect()
}
