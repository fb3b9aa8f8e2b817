//! CLIENT PAUSE: which commands must wait, and the switch that makes them.

use super::admission::Restrictions;
use super::table::{Command, Run, flags::COMMAND_FLAGS};
use super::{Host, Session, scripts};
use crate::config::{Config, Pause};
use crate::keyspace::Db;

/// Whether `pause` holds a command back. A write waits even to be queued in a transaction.
pub fn holds_back(pause: Pause, session: &Session, command: &Command, words: &[&[u8]]) -> bool {
    let mut may_write = may_replicate(command, words);
    if let Some(transaction) = session.transaction.as_ref().filter(|_| command.name == "exec") {
        transaction.for_each(|command, words| may_write |= may_replicate(command, words));
    }
    !session.is_replica && (pause.all_until.is_some() || pause.is_on() && may_write)
}

/// Whether a replica could hear of the command.
pub fn may_replicate(command: &Command, words: &[&[u8]]) -> bool {
    command.flags & const { COMMAND_FLAGS.parse("write") } != 0
        || matches!(command.name, "pfcount" | "publish" | "spublish")
        || matches!(command.run, Run::Script(_)) && scripts::may_write(command, words)
}

/// Changes the pause. `db` holds every shard.
pub fn change(host: &dyn Host, db: &mut Db<'_>, edit: impl FnOnce(&mut Pause)) {
    let mut config = Config::clone(&host.config());
    edit(&mut config.runtime.pause);
    let is_on = config.runtime.pause.is_on();
    db.suspend_sweeps(config.runtime.suspends_sweeps());
    host.reconfigure(config).expect("no directive has changed");
    host.status().restrictions.set(Restrictions::PAUSED, is_on);
}

/// Ends whatever part of the pause has run its time.
pub fn end_if_due(host: &dyn Host, db: &mut Db<'_>) {
    let now = host.now();
    change(host, db, |pause| {
        pause.writes_until.take_if(|until| *until < now);
        pause.all_until.take_if(|until| *until < now);
    });
}
