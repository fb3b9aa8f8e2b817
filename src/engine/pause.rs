//! CLIENT PAUSE: which commands must wait, and the switch that makes them.

use super::mode::{Mode, Pause};
use super::table::{Command, Property};
use super::{Host, Session, mode_change};
use minium_base::slots::{SlotSet, slot_of};
use minium_keyspace::AllShards;
use std::collections::HashSet;
use std::sync::Arc;

/// Whether a command must wait. During a pause, a write waits even to be queued in a transaction.
pub fn holds_back(
    host: &dyn Host,
    mode: &Mode,
    session: &Session,
    command: &Command,
    words: &[&[u8]],
) -> bool {
    let must_wait = |command: &Command, words: &[&[u8]]| {
        let may_be_migrating = |keys: &Arc<HashSet<Vec<u8>>>| {
            let mut is_named = command.holds_every_shard(host, words);
            command.for_each_key(words, |position| is_named |= keys.contains(words[position]));
            is_named
        };
        let may_be_frozen = |slots: &SlotSet| {
            let mut is_named = command.may_hold_every_shard(words);
            command.for_each_key(words, |at| is_named |= slots.contains(slot_of(words[at])));
            is_named
        };
        command.may_replicate(host, words)
            && (mode.pause.is_on()
                || mode.migrating_keys.as_ref().is_some_and(may_be_migrating)
                || mode.frozen_slots().is_some_and(may_be_frozen))
    };
    // A take-over waits for a busy script, so SCRIPT KILL must not wait for the take-over.
    let is_leaving =
        mode.pause.is_for_takeover && !host.server_state().restrictions.get().is_busy();
    let mut waits = mode.pause.all_until.is_some() || is_leaving || must_wait(command, words);
    if let Some(transaction) =
        session.transaction.as_ref().filter(|_| command.has(Property::RunsTransaction))
    {
        transaction.for_each(|command, words| waits |= must_wait(command, words));
    }
    waits && !session.is_replica
}

/// Changes the pause.
pub fn change(host: &dyn Host, db: &mut AllShards<'_>, edit: impl FnOnce(&mut Pause)) {
    mode_change::change(host, db, |mode| edit(&mut mode.pause));
}

/// Holds back the writes to some keys, or lets them go on.
pub fn hold_keys(host: &dyn Host, db: &mut AllShards<'_>, keys: Option<Arc<HashSet<Vec<u8>>>>) {
    mode_change::change(host, db, |mode| mode.migrating_keys = keys);
}

/// Ends whatever part of the pause has run its time.
pub fn end_if_due(host: &dyn Host, db: &mut AllShards<'_>) {
    let now = host.now();
    change(host, db, |pause| {
        pause.writes_until.take_if(|until| *until < now);
        pause.all_until.take_if(|until| *until < now);
    });
}
