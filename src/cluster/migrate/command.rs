//! MIGRATE's table entry, and its handler.

use super::options::{Migration, key_positions};
use super::transfer::{Sender, delete, dump};
use crate::engine::Client;
use crate::engine::prelude::*;
use crate::engine::secrets::follows;
use minium_keyspace::waiters::Wait;

pub const COMMANDS: &[Command] =
    &[Command::on_server("migrate", -6, "write @keyspace @dangerous", migrate)
        .keys(&[
            KeySpec::at(3, "RW access delete"),
            KeySpec::all_after_last("keys", "RW access delete incomplete"),
        ])
        .find_keys_with(|words, visit| key_positions(words).for_each(visit))
        .tips("nondeterministic_output")
        .with(&[Property::MigratesKeys])
        .journaled(Journaled::ByHandler)
        .secrets(|words, at| follows(words, at, "auth", 1) || follows(words, at, "auth2", 2))
        .on_wait(|host, waiter| host.start_migration(waiter))
        .usage(
            "<host> <port:int> (<key> | \"\") <destination-db:int> <timeout:int> \
             [COPY] [REPLACE] [AUTH <password> | AUTH2 (<username> <password>)] [KEYS \
             <key:key2>...]",
        )
        .about("2.6.0", "Moves or copies keys to another server.")];

fn migrate(
    _: &mut Client<'_>,
    db: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let migration = Migration::parse(args.from(0))?;
    if migration.keys.iter().all(|key| db.read(Key::new(key)).is_none()) {
        reply.simple("NOKEY");
        return Ok(());
    } else if !db.effects.is_nested {
        return Err(Wait::without_keys(None).into());
    }
    // Nothing may come between the commands of a transaction or a script, so every shard waits.
    let (keys, mut accepted) = (migration.keys.iter().map(|key| key.to_vec()), Vec::new());
    let (sent, requests) = dump(db, keys.collect(), migration.replaces);
    let outcome = Sender::default().send((&migration, db.config()), sent, &requests, &mut accepted);
    if !migration.copies {
        delete(db, &accepted);
    }
    outcome.map(|()| reply.ok())
}
