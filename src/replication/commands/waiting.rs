//! WAIT and WAITAOF. Each waits for every write that came before it, whichever client made it.

use crate::engine::args::deadline_after_millis;
use crate::engine::prelude::*;
use crate::engine::replication::AckWait;

use crate::engine::{Caller, Host, blocking};
use minium_base::integer;
use minium_keyspace::journal::Targets;
use minium_keyspace::waiters::{Wait, Waiter};
use std::sync::Arc;

const TIPS: &str = "request_policy:all_shards response_policy:agg_min";

pub const COMMANDS: &[Command] = &[
    Command::on_host("wait", 3, "blocking @connection", wait)
        .tips(TIPS)
        .on_wait(|host, waiter| begin(host, waiter, &waiter.words[1], false))
        .on_timeout(|host, waiter, reply| write_counts(host, Some(waiter), false, reply))
        .usage("<numreplicas:int> <timeout:int>")
        .about("3.0.0", "Waits until replicas have the earlier writes."),
    Command::on_host("waitaof", 4, "blocking @connection", waitaof)
        .tips(TIPS)
        .on_wait(|host, waiter| begin(host, waiter, &waiter.words[2], true))
        .on_timeout(|host, waiter, reply| write_counts(host, Some(waiter), true, reply))
        .usage("<numlocal:int> <numreplicas:int> <timeout:int>")
        .about("7.2.0", "Waits until earlier writes are synced to append-only files."),
];

fn parse_timeout(word: &[u8], db: &Db<'_>) -> Result<Wait, Error> {
    let invalid = Error::Fixed("ERR timeout is not an integer or out of range");
    let deadline = deadline_after_millis(integer::parse(word).ok_or(invalid)?, db.now())?;
    Ok(Wait::without_keys(deadline))
}

fn wait(caller: &mut Caller<'_>, db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    if caller.host().server_state().mode().is_replica() {
        return Err(Error::Fixed(
            "ERR WAIT cannot be used with replica instances. Writes to a replica go no further.",
        ));
    }
    args[1].integer()?;
    let wait = parse_timeout(args[2], db)?;
    if !db.effects.is_nested {
        return Err(wait.into());
    }
    write_counts(caller.host(), None, false, reply);
    Ok(())
}

fn waitaof(
    caller: &mut Caller<'_>,
    db: &mut Db<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let (local, _) = (args[1].integer_in(0..=1)?, args[2].at_least(0, Error::NOT_POSITIVE)?);
    let wait = parse_timeout(args[3], db)?;
    if caller.host().server_state().mode().is_replica() {
        return Err(Error::Fixed(
            "ERR WAITAOF cannot be used with replica instances. Writes to a replica go no further.",
        ));
    }
    if local == 1 && !caller.host().config().appendonly {
        return Err(Error::Fixed(
            "ERR WAITAOF cannot be used when numlocal is set but appendonly is disabled.",
        ));
    }
    // The batch is not answered, and so the wait does not begin, until that sync is over.
    db.effects.journal.wants_sync |= db.effects.journal.on.has(Targets::FILE);
    if !db.effects.is_nested {
        return Err(wait.into());
    }
    write_counts(caller.host(), None, true, reply);
    Ok(())
}

fn begin(host: &dyn Host, waiter: &Arc<Waiter>, wanted: &[u8], is_for_disk: bool) {
    let replicas = integer::parse(wanted).map_or(0, |count| count.max(0) as usize);
    let mut state = host.server_state().replication.state();
    let offset = state.last_write;
    state.waits.push(AckWait { waiter: Arc::downgrade(waiter), offset, replicas, is_for_disk });
    if state.count_acks(offset, is_for_disk) < replicas {
        state.ask_for_acks();
    }
    drop(state);
    serve_satisfied(host);
}

pub(super) fn serve_satisfied(host: &dyn Host) {
    let satisfied = host.server_state().replication.state().satisfied_waiters();
    for waiter in satisfied {
        if let Some(claim) = waiter.claim() {
            let reply = blocking::give_up(&waiter, None, host);
            claim.serve(reply, &host.server_state().keyspace.blocked);
            host.tell_served(waiter.owner);
        }
    }
}

/// The reply of either command, as things stand.
fn write_counts(host: &dyn Host, waiter: Option<&Waiter>, is_for_disk: bool, reply: &mut Reply) {
    let server_state = host.server_state();
    if is_for_disk {
        let aof = &server_state.persistence.aof;
        reply.array(2);
        reply.flag(aof.state().is_live && !aof.log.has_failed());
    }
    let mut state = server_state.replication.state();
    let is_own = |wait: &AckWait| waiter.is_some_and(|own| std::ptr::eq(own, wait.waiter.as_ptr()));
    let own = state.waits.iter().position(is_own).map(|index| state.waits.swap_remove(index));
    reply.count(state.count_acks(own.map_or(state.last_write, |own| own.offset), is_for_disk));
}
