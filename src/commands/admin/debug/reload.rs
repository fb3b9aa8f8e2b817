//! DEBUG RELOAD.

use crate::base::log;
use crate::commands::Client;
use crate::commands::admin::saving;
use crate::commands::prelude::*;
use crate::scripting::functions;

pub fn reload(
    client: &mut Client<'_>,
    db: &mut Db<'_>,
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
    if !nosave && !saving::save_now(client.host, db) {
        return Err(Error::Fixed("ERR"));
    }
    if !noflush {
        let changes = db.effects.tally.changes;
        (0..client.config.databases).for_each(|index| db.other(index).flush());
        db.effects.tally.changes = changes;
        functions::flush();
    }
    let (persistence, now) = (&client.host.status().persistence, db.now());
    let loaded = persistence.load(db.shards_mut(), client.config, now, merge);
    let outcome = loaded.and_then(|loaded| saving::install_libraries(&loaded.libraries, true));
    outcome.map_err(|cause| {
        log::warning(format_args!("{cause}"));
        Error::Fixed("ERR Error trying to load the RDB dump, check server logs.")
    })?;
    reply.ok();
    Ok(())
}
