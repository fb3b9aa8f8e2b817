//! Fails a command that needs a shard which is not held. That is a fault in the server: a table entry
//! that leaves out a key, or a script whose keys were worked out wrongly.

use super::table::{Route, Run};
use super::{Args, Command, Error, Outcome};
use minium_base::log;
use minium_keyspace::Db;

const TEXT: &str = "ERR The command tried to access a key that was not declared";
const MAX_LOGGED_BYTES: usize = 128;

/// Before a command in a script or a transaction runs, where only some shards are held.
#[inline(never)]
pub fn check_nested(db: &mut Db<'_>, command: &Command, args: &Args<'_>) -> Outcome {
    if matches!(command.route, Route::FirstKey) && command.has_keys() {
        db.require(args.key(1));
    } else {
        command.for_each_key(args, |position| db.require(args.key(position)));
    }
    check(db, command.name)?;
    // What a script calls is checked in its turn.
    if !matches!(command.run, Run::Script(_)) && command.may_hold_every_shard(args) {
        log::warning(format_args!(
            "Refused {}, which needs shards that are not held",
            command.name
        ));
        return Err(Error::Fixed(TEXT));
    }
    Ok(())
}

/// After `doer`, usually a command, has run. An error takes the place of its reply.
#[inline(always)]
pub fn check(db: &mut Db<'_>, doer: &str) -> Outcome {
    if db.has_undeclared_key() { Err(fail(db, doer)) } else { Ok(()) }
}

#[cold]
fn fail(db: &mut Db<'_>, doer: &str) -> Error {
    let key = db.take_undeclared_key().unwrap_or_default();
    let key = log::user_data(&key[..key.len().min(MAX_LOGGED_BYTES)]);
    log::warning(format_args!("Failed {doer}, which reached for the undeclared key \"{key}\""));
    Error::Fixed(TEXT)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::journal;
    use crate::engine::prelude::*;
    use minium_base::Targets;
    use minium_base::config::Config;
    use minium_keyspace::{Effects, KeyspaceState, Shard};

    /// Writes its second key and then its first, whichever of them its entry declares.
    fn set_both(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
        for key in [args.key(2), args.key(1)] {
            db.slot(key).set_string(b"value", None);
            db.changed(key, Event::RESTORE);
        }
        reply.ok();
        Ok(())
    }

    const BARE: Command = Command::new("setboth", 3, "write", set_both);
    const CARELESS: Command = BARE.keys(&[KeySpec::at(1, "OW update")]);
    const HONEST: Command = BARE.keys(&[KeySpec::range(1, 2, 1, "OW update")]);

    /// Holds one shard of four, and gives a key of that shard and a key of another.
    fn on_one_shard(test: impl FnOnce(&mut Db<'_>, &[u8], &[u8])) {
        let (config, mut effects) = (Config { shards: 4, ..Config::default() }, Effects::default());
        let name_on = |shard| {
            let mut names = (0..).map(|number| format!("key:{number}").into_bytes());
            names.find(|name| Key::new(name).shard(4) == shard).unwrap()
        };
        let mut shards = [Shard::new(1, 1, &KeyspaceState::start(&config).unwrap())];
        effects.journal.on = Targets::ALL;
        test(&mut Db::new(&mut shards, &config, &mut effects, 1), &name_on(1), &name_on(2));
    }

    fn is_refused(outcome: Outcome) -> bool {
        matches!(outcome, Err(Error::Fixed(TEXT)))
    }

    #[test]
    fn a_handler_that_uses_an_undeclared_key_fails_and_leaves_nothing() {
        on_one_shard(|db, own, stray| {
            for (second, fails) in [(stray, true), (own, false)] {
                let words = [b"setboth", own, second];
                let args = Args::new(&words);
                assert!(check_nested(db, &CARELESS, &args).is_ok());
                let run = |db: &mut Db<'_>| set_both(db, &args, &mut Reply::new(false));
                assert!(journal::around(db, &CARELESS, &words, run).is_ok());
                assert_eq!(is_refused(check(db, CARELESS.name)), fails);
                assert_eq!(db.tables().all(|table| table.is_empty()), fails);
                assert_eq!(db.effects.journal.is_blank(), fails);
            }
        });
    }

    #[test]
    fn a_nested_command_is_refused_unless_its_shards_are_held() {
        on_one_shard(|db, own, stray| {
            let mut nest = |command: &Command, first: &[u8], second: &[u8]| {
                check_nested(db, command, &Args::new(&[b"setboth", first, second]))
            };
            assert!(is_refused(nest(&CARELESS, stray, own)));
            assert!(is_refused(nest(&HONEST, own, stray)));
            assert!(is_refused(nest(&BARE.route(Route::Everywhere), own, own)));
            assert!(nest(&HONEST, own, own).is_ok());
        });
    }
}
