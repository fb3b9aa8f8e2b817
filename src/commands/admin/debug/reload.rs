//! DEBUG RELOAD.

use crate::engine::prelude::*;
use crate::engine::{Client, modules};
use crate::persistence::saving;
use minium_base::log;
use minium_modules::{Event as ModuleEvent, Loading};

pub fn reload(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let (words, options) = (args.from(2), ["merge", "noflush", "nosave"]);
    let [merge, noflush, nosave] = options.map(|option| words.iter().any(|word| word.is(option)));
    if !words.iter().all(|word| options.iter().any(|option| word.is(option))) {
        return Err(Error::Fixed(
            "ERR DEBUG RELOAD only supports the MERGE, NOFLUSH and NOSAVE options.",
        ));
    }
    // Whoever follows the writes has these keys until told of their expiry, so they expire as usual.
    let keeps_expired = db.effects.journal.is_on() || db.is_following();
    let save = if keeps_expired { saving::save_with_expired } else { saving::save_now };
    if !nosave && !save(client.host, db) {
        return Err(Error::Fixed("ERR"));
    }
    if !noflush {
        let changes = db.effects.tally.changes;
        modules::around_flush(client.host, db, |db| {
            (0..client.config.databases).for_each(|index| db.other(index).flush())
        });
        db.effects.tally.changes = changes;
        client.host.server_state().scripting.functions.flush();
    }
    modules::tell_apart(client.host, db, &ModuleEvent::Loading(Loading::Snapshot));
    let (persistence, now) = (&client.host.server_state().persistence, db.now());
    let loaded = persistence.load(db.shards_mut(), client.config, now, merge, keeps_expired);
    if nosave && client.config.appendonly {
        // The log knows nothing of what was loaded.
        persistence.aof.state().is_requested = true;
        persistence.wake_persistence_thread();
    }
    if keeps_expired && db.may_expire() {
        (0..client.config.databases).for_each(|index| remove_expired(&mut db.other(index)));
    }
    let outcome = loaded.and_then(|loaded| {
        saving::install_libraries(client.host.server_state(), &loaded.libraries, true)
    });
    let stage = if outcome.is_ok() { Loading::Ended } else { Loading::Failed };
    modules::tell_apart(client.host, db, &ModuleEvent::Loading(stage));
    outcome.map_err(|cause| {
        log::warning(format_args!("{cause}"));
        Error::Fixed("ERR Error trying to load the RDB dump, check server logs.")
    })?;
    reply.ok();
    Ok(())
}

fn remove_expired(db: &mut Db<'_>) {
    let records = db.tables().flat_map(|table| table.records().iter());
    let expired = records.filter(|record| record.has_expired(db.now()));
    for key in Vec::from_iter(expired.map(|record| record.key().to_vec())) {
        // Looking for a key to write to is what removes it.
        db.slot(Key::new(&key));
    }
}
