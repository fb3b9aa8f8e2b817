//! Records what a command did, in a form that does the same whenever and wherever it is run again.
//!
//! Most commands are recorded as they came. One that reads the clock or draws lots is recorded by
//! its result instead, as its entry says. Replay lets nothing expire, so each expiry is recorded
//! too, as an UNLINK or a DEL.

use super::Word;
use super::table::{Command, Journaled};
use minium_keyspace::Db;

/// Calls `run`, which is one command, and records it if it changed anything.
#[inline(always)]
pub fn around<T>(
    db: &mut Db<'_>,
    command: &Command,
    words: &[&[u8]],
    run: impl FnOnce(&mut Db<'_>) -> T,
) -> T {
    let changes = db.effects.tally.changes;
    let outcome = run(db);
    if db.effects.journal.is_on() && db.effects.tally.changes != changes {
        record(db, command, words);
    }
    outcome
}

pub fn record(db: &mut Db<'_>, command: &Command, words: &[&[u8]]) {
    // Keys that the command found expired must be gone before it is run again.
    if db.effects.unsettled.get() {
        if db.has_undeclared_key() {
            return;
        }
        db.settle_reads();
    }
    record_settled(db, command, words);
}

/// `record`, for a command that has left nothing unsettled.
#[inline(always)]
pub fn record_settled(db: &mut Db<'_>, command: &Command, words: &[&[u8]]) {
    match command.journaled {
        Journaled::AsSent => as_sent(db, command, words),
        Journaled::After(record) => record(db, command, words),
        Journaled::ByHandler => {}
    }
}

/// Under its own name, since it may have been renamed, or be one piece of a split command.
#[inline(always)]
pub fn as_sent(db: &mut Db<'_>, command: &Command, words: &[&[u8]]) {
    if words[0].is(command.name) {
        return db.record(words, &[]);
    }
    let name = command.name.split_once('|').map_or(command.name, |(container, _)| container);
    db.record(&[name.as_bytes()], &words[1..]);
}
