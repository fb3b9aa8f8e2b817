//! MULTI, EXEC and WATCH. A transaction is queued on its connection's core, and then runs as one
//! command that holds the shards of all its keys, the watched ones too.

use crate::engine::prelude::*;
use crate::engine::table::Run;
use crate::engine::transaction::Transaction;
use crate::engine::{Caller, Client, output_limits};
use minium_keyspace::eviction;
use minium_keyspace::watch::Watch;
use std::sync::Arc;

const FLAGS: &str = "noscript loading stale fast allow_busy @transaction";

pub const COMMANDS: &[&[Command]] = &[&[
    Command::on_client("multi", 1, FLAGS, multi).about("1.2.0", "Starts queueing commands."),
    Command::prepared("exec", 1, "noscript loading stale skip_slowlog @transaction", exec)
        .about("1.2.0", "Runs the queued commands as one."),
    Command::on_client("discard", 1, FLAGS, discard).about("2.0.0", "Drops the queued commands."),
    Command::prepared("watch", -2, FLAGS, watch)
        .keys(&[KeySpec::range(1, -1, 1, "RO")])
        .about("2.2.0", "Makes the next EXEC fail if one of the keys changes first."),
    Command::on_client("unwatch", 1, FLAGS, unwatch).about("2.2.0", "Stops watching every key."),
]];

/// Whether the command waits for EXEC when it comes after MULTI.
pub fn is_queued(command: &Command) -> bool {
    !matches!(command.name, "exec" | "discard" | "multi" | "watch" | "quit" | "reset")
}

/// What a command took from its session when it was parsed, for use where its shards are held.
pub enum Job {
    Watch(Arc<Watch>),
    Exec(Box<Transaction>, Option<Arc<Watch>>),
}

fn multi(client: &mut Client<'_>, _: &Args<'_>, reply: &mut Reply) -> Outcome {
    if client.session.transaction.is_some() {
        return Err(Error::Fixed("ERR MULTI calls can not be nested"));
    }
    client.session.transaction = Some(Box::default());
    reply.ok();
    Ok(())
}

fn discard(client: &mut Client<'_>, _: &Args<'_>, reply: &mut Reply) -> Outcome {
    client.session.transaction.as_ref().ok_or(Error::Fixed("ERR DISCARD without MULTI"))?;
    client.session.end_transaction(client.host);
    reply.ok();
    Ok(())
}

fn unwatch(client: &mut Client<'_>, _: &Args<'_>, reply: &mut Reply) -> Outcome {
    client.session.end_transaction(client.host);
    reply.ok();
    Ok(())
}

fn watch(client: &mut Client<'_>, args: &Args<'_>) -> Result<Job, Error> {
    if client.session.transaction.is_some() {
        return Err(Error::Fixed("ERR WATCH inside MULTI is not allowed"));
    }
    let watch = client.session.watch.get_or_insert_default();
    args.from(1).iter().for_each(|key| watch.intend(client.session.db, key, client.config.shards));
    Ok(Job::Watch(Arc::clone(watch)))
}

fn exec(client: &mut Client<'_>, _: &Args<'_>) -> Result<Job, Error> {
    let session = &mut *client.session;
    let transaction = session.transaction.take().ok_or(Error::Fixed("ERR EXEC without MULTI"))?;
    if transaction.is_doomed {
        session.end_transaction(client.host);
        return Err(Error::Fixed("EXECABORT Transaction discarded because of previous errors."));
    }
    Ok(Job::Exec(transaction, session.watch.take()))
}

/// The reply to an EXEC that was refused.
pub fn aborted(cause: &Error) -> Error {
    let text = cause.text("exec");
    let cause = text.strip_prefix(b"ERR ").unwrap_or(&text);
    Error::joined(&[b"EXECABORT Transaction discarded because of: ", cause])
}

impl Job {
    /// Whether it must run on its connection's core, before any later command is parsed.
    pub fn needs_session(&self) -> bool {
        matches!(self, Self::Exec(queued, _) if queued.has(|run| matches!(run, Run::Client(_) | Run::Server(_))))
    }

    pub fn run(
        &self,
        caller: &mut Caller<'_>,
        db: &mut Db<'_>,
        args: &Args<'_>,
        reply: &mut Reply,
    ) -> Outcome {
        match self {
            Self::Watch(watch) => {
                (1..args.len()).for_each(|position| db.watch(args.key(position), watch));
                reply.ok();
            }
            Self::Exec(transaction, watch)
                if transaction.needs_memory() && eviction::is_full(db.config()) =>
            {
                watch.iter().for_each(|watch| _ = db.end_watch(watch));
                return Err(aborted(&Error::OUT_OF_MEMORY));
            }
            Self::Exec(_, Some(watch)) if !db.end_watch(watch) => reply.null_array(),
            Self::Exec(transaction, _) => {
                let needs_session = self.needs_session();
                reply.array(transaction.count());
                let uncharged = output_limits::uncharged_bytes(db.config());
                transaction.for_each(|command, words| {
                    let start = reply.bytes.len();
                    if needs_session {
                        // An earlier command of the transaction may have changed the settings.
                        let config = caller.host().config();
                        let mut current = db.with_config(&config);
                        caller.call_as_client(&mut current, command, words, reply);
                        let index = current.index();
                        db.select(index);
                    } else {
                        caller.call(db, command, words, reply);
                    }
                    if reply.bytes.len() > uncharged {
                        caller.charge_reply(
                            db.config(),
                            caller.client_info().owner.id,
                            reply,
                            start,
                        );
                    }
                });
            }
        }
        Ok(())
    }
}
