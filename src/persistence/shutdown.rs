//! SHUTDOWN, and what is saved on the way out.

use super::saving::save_now;
use super::succession;
use crate::engine::pending_stop::PendingStop;
use crate::engine::prelude::*;
use crate::engine::restrictions::Restrictions;
use crate::engine::{Client, Host, blocking, pause};
use minium_base::config::Config;
use minium_base::log;
use minium_keyspace::waiters::Wait;

const FAILED: Error = Error::Fixed("ERR Errors trying to SHUTDOWN. Check logs.");

pub const COMMANDS: &[Command] = &[Command::on_server(
    "shutdown",
    -1,
    "admin noscript loading stale no_multi allow_busy",
    shutdown,
)
.with(&[Property::WaitsForShutdown, Property::OnSentinel])
.allow_busy_if(|words| words.iter().any(|word| word.is("nosave")))
.usage("[([NOSAVE | SAVE] [NOW] [FORCE] [SAFE] [FAILOVER]) | ABORT]")
.while_busy(shutdown_while_busy)
.about("1.0.0", "Stops the server, after a snapshot if there are save rules.")];

/// How to stop, from SHUTDOWN's options or from a `shutdown-on-` directive.
#[derive(Clone, Copy)]
pub struct Stop {
    saves: bool,
    /// Stop even if the save fails.
    is_forced: bool,
    /// SAFE was asked for, and this node serves slots.
    is_unsafe: bool,
    hands_over: bool,
    /// How long to wait for replicas to catch up.
    timeout_ms: i64,
}

impl Stop {
    pub fn new(host: &dyn Host, config: &Config, has: impl Fn(&str) -> bool) -> Self {
        let is_wanted = has("save") || !has("nosave") && !config.save.is_empty();
        let is_wanted = is_wanted && !config.is_sentinel();
        // Until the file is loaded, it is the only whole copy of the data.
        let saves = is_wanted && !host.server_state().persistence.is_loading();
        let timeout_ms = if has("now") { 0 } else { config.shutdown_timeout as i64 * 1000 };
        let slot_map = host.server_state().mode().slot_map.clone();
        let has_slots = slot_map.is_some_and(|map| map.owners.contains(&Some(map.myself)));
        let (is_forced, hands_over) = (has("force"), has("failover") && has_slots);
        Self {
            saves,
            is_forced,
            is_unsafe: has("safe") && has_slots && !is_forced,
            hands_over,
            timeout_ms,
        }
    }

    /// Whether it can be carried out without the shards.
    pub fn is_immediate(self, host: &dyn Host) -> bool {
        !(self.saves || self.is_unsafe || self.hands_over)
            && (self.is_forced || is_journal_complete(host))
            && !self.must_wait(host)
    }

    /// Only a snapshot of a settled stream can say where replicas are to go on from.
    fn must_wait(self, host: &dyn Host) -> bool {
        let (restrictions, state) =
            (host.server_state().restrictions.get(), host.server_state().replication.state());
        let has_cause = self.saves || self.timeout_ms > 0 && !state.replicas.is_empty();
        let is_free = !restrictions.is_busy() && !restrictions.has(Restrictions::LOADING);
        has_cause && is_free && state.is_streaming && !state.mode.is_replica()
    }

    /// Says whether the server is stopping, or `None` if `finish_if_due` is to decide later.
    pub fn begin(self, host: &dyn Host, db: &mut AllShards<'_>) -> Option<bool> {
        if self.is_unsafe || !self.must_wait(host) {
            return Some(self.carry_out(host, db));
        }
        host.server_state().replication.state().ask_for_acks();
        let deadline = host.now() + self.timeout_ms;
        *host.server_state().pending_stop.lock().unwrap() = Some(PendingStop {
            saves: self.saves,
            is_forced: self.is_forced,
            hands_over: self.hands_over,
            deadline,
        });
        pause::change(host, db, |pause| pause.is_for_shutdown = true);
        None
    }

    /// Says whether the server is stopping.
    fn carry_out(self, host: &dyn Host, db: &mut AllShards<'_>) -> bool {
        self.stop_if_safe(host, !self.saves || self.is_unsafe || save_now(host, db))
    }

    fn stop_if_safe(self, host: &dyn Host, is_saved: bool) -> bool {
        if self.is_unsafe {
            log::warning(format_args!(
                "Not stopping, since this node serves slots and SAFE was asked for"
            ));
            return false;
        }
        let may_stop = self.is_forced || is_saved && is_journal_complete(host);
        if may_stop {
            if self.hands_over {
                succession::hand_over(host);
            }
            host.shut_down();
        } else {
            log::warning(format_args!("Not stopping, since the data is not all on disk"));
        }
        may_stop
    }
}

/// Carries out a pending stop if its time has come. The stream has settled.
pub fn finish_if_due(host: &dyn Host, db: &mut AllShards<'_>, replicas_have_all: bool) {
    let is_due = |pending: &mut PendingStop| replicas_have_all || host.now() >= pending.deadline;
    let Some(pending) = host.server_state().pending_stop.lock().unwrap().take_if(is_due) else {
        return;
    };
    if !replicas_have_all {
        log::warning(format_args!("Stopping, though a replica has not caught up"));
    }
    let PendingStop { saves, is_forced, hands_over, .. } = pending;
    let stop = Stop { saves, is_forced, is_unsafe: false, hands_over, timeout_ms: 0 };
    if !stop.carry_out(host, db) {
        cancel(host, db);
    }
}

fn cancel(host: &dyn Host, db: &mut AllShards<'_>) {
    pause::change(host, db, |pause| pause.is_for_shutdown = false);
    for waiter in host.server_state().keyspace.blocked.all() {
        if Command::of(&waiter).has(Property::WaitsForShutdown) {
            blocking::interrupt(host, db, &waiter, Some(FAILED));
        }
    }
}

/// Whether a restart would find every write, if it is to come from the append-only file.
fn is_journal_complete(host: &dyn Host) -> bool {
    let persistence = &host.server_state().persistence;
    !host.config().appendonly
        || persistence.is_loading()
        || persistence.aof.state().is_whole() && !persistence.aof.log.has_failed()
}

/// Gives a test for whether an option is there.
fn parse_options<'a>(args: &Args<'a>) -> Result<impl Fn(&str) -> bool + use<'a>, Error> {
    let (words, options) =
        (args.from(1), ["save", "nosave", "now", "force", "safe", "failover", "abort"]);
    let has = move |option: &str| words.iter().any(|word| word.is(option));
    let [save, nosave, others @ .., abort] = options.map(has);
    let are_known = words.iter().all(|word| options.iter().any(|option| word.is(option)));
    if !are_known || save && nosave || abort && (save || nosave || others.contains(&true)) {
        return Err(Error::SYNTAX);
    }
    Ok(has)
}

fn shutdown(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let has = parse_options(args)?;
    if has("failover") && !client.config.cluster_enabled {
        return Err(Error::Fixed("ERR SHUTDOWN FAILOVER is only supported in cluster mode."));
    }
    if has("abort") {
        let pending = client.host.server_state().pending_stop.lock().unwrap().take();
        pending.ok_or(Error::Fixed("ERR No shutdown in progress."))?;
        cancel(client.host, db);
        reply.ok();
        return Ok(());
    }
    log::warning(format_args!("A client asked the server to stop"));
    let is_stopping = Stop::new(client.host, client.config, has).begin(client.host, db);
    if !is_stopping.ok_or(Wait::without_keys(None))? {
        return Err(FAILED);
    }
    client.session.is_closing = true;
    Ok(())
}

/// It has NOSAVE, or it would not have been admitted.
fn shutdown_while_busy(client: &mut Client<'_>, args: &Args<'_>, _: &mut Reply) -> Outcome {
    let stop = Stop::new(client.host, client.config, parse_options(args)?);
    log::warning(format_args!("A client asked the server to stop"));
    if !stop.stop_if_safe(client.host, true) {
        return Err(FAILED);
    }
    client.session.is_closing = true;
    Ok(())
}
