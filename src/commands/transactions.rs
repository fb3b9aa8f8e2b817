//! MULTI, EXEC and WATCH. A transaction is queued on its connection's core, and then runs as one
//! command that holds the shards of all its keys, the watched ones too.

use crate::engine::Client;
use crate::engine::prelude::*;
use crate::engine::transaction::Job;
use std::sync::Arc;

const FLAGS: &str = "noscript loading stale fast allow_busy @transaction";

pub const COMMANDS: &[&[Command]] = &[&[
    Command::on_client("multi", 1, FLAGS, multi)
        .with(&[Property::NotQueued, Property::BeginsTransaction])
        .about("1.2.0", "Starts queueing commands."),
    Command::prepared("exec", 1, "noscript loading stale skip_slowlog @transaction", exec)
        .with(&[Property::NotQueued, Property::RunsTransaction])
        .about("1.2.0", "Runs the queued commands as one."),
    Command::on_client("discard", 1, FLAGS, discard)
        .with(&[Property::NotQueued])
        .about("2.0.0", "Drops the queued commands."),
    Command::prepared("watch", -2, FLAGS, watch)
        .keys(&[KeySpec::range(1, -1, 1, "RO")])
        .with(&[Property::NotQueued])
        .usage("<key>...")
        .about("2.2.0", "Makes the next EXEC fail if one of the keys changes first."),
    Command::on_client("unwatch", 1, FLAGS, unwatch).about("2.2.0", "Stops watching every key."),
]];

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
