//! WAITAOF, and the refusal of writes while the disk is failing.

use crate::base::integer;
use crate::commands::args::deadline_after_millis;
use crate::commands::prelude::*;
use crate::commands::status::Status;
use crate::commands::{Caller, Host};
use crate::config::Config;
use crate::keyspace::waiters::Wait;
use crate::value::Kind;

pub const COMMANDS: &[Command] = &[Command::on_host("waitaof", 4, "blocking @connection", waitaof)
    .tips("request_policy:all_shards response_policy:agg_min")
    .about("7.2.0", "Waits until earlier writes are synced to the append-only file.")];

/// Fails if writes are stopped.
pub fn check_disk(host: &dyn Host, config: &Config) -> Outcome {
    let persistence = &host.status().persistence;
    if persistence.stops_writes(config) {
        return Err(Error::Fixed(
            "MISCONF Redis is configured to save RDB snapshots, but the last one failed, for a \
             reason that is in the log. Writes resume when a save succeeds, or with \
             stop-writes-on-bgsave-error set to no.",
        ));
    }
    let cause = persistence.aof.log.has_failed().then(|| persistence.aof.log.error()).flatten();
    cause.map_or(Ok(()), |cause| {
        Err(format!("MISCONF Errors writing to the AOF file: {cause}").into())
    })
}

fn waitaof(
    caller: &mut Caller<'_>,
    db: &mut Db<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let (local, replicas) = (args[1].integer_in(0..=1)?, args[2].at_least(0, Error::NOT_POSITIVE)?);
    let millis = integer::parse(args[3])
        .ok_or(Error::Fixed("ERR timeout is not an integer or out of range"))?;
    let deadline = deadline_after_millis(millis, db.now())?;
    if local == 1 && !caller.host().config().appendonly {
        return Err(Error::Fixed(
            "ERR WAITAOF cannot be used when numlocal is set but appendonly is disabled.",
        ));
    }
    db.effects.journal.wants_sync |= db.effects.journal.is_on;
    // There are no replicas, so a wait for any can only time out.
    if replicas > 0 && !db.effects.is_nested {
        let (keys, rewrites) = (0..0, Default::default());
        return Err(Wait { keys, kind: Kind::String, minds_loss: false, deadline, rewrites }.into());
    }
    write_synced_counts(caller.host().status(), reply);
    Ok(())
}

/// WAITAOF's reply, which is held back until the sync that it asked for is over.
pub fn write_synced_counts(status: &Status, reply: &mut Reply) {
    let aof = &status.persistence.aof;
    reply.array(2);
    reply.flag(aof.state().is_live && !aof.log.has_failed());
    reply.integer(0);
}
