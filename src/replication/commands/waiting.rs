//! WAIT and WAITAOF. Each waits for its own connection's last write.

use crate::engine::args::deadline_after_millis;
use crate::engine::client_info::JournalPosition;
use crate::engine::prelude::*;
use crate::engine::replication::AckWait;
use crate::engine::{Caller, Host, durability};
use minium_base::integer;
use minium_keyspace::journal::Targets;
use minium_keyspace::waiters::{Wait, Waiter};
use std::sync::Arc;

const TIPS: &str = "request_policy:all_shards response_policy:agg_min";

pub const COMMANDS: &[Command] = &[
    Command::on_host("wait", 3, "blocking @connection", wait)
        .tips(TIPS)
        .on_wait(|host, waiter| begin(host, waiter, false))
        .on_timeout(|host, waiter, reply| end(host, waiter, false, reply))
        .usage("<numreplicas:int> <timeout:int>")
        .about("3.0.0", "Waits until replicas have the earlier writes."),
    Command::on_host("waitaof", 4, "blocking @connection", waitaof)
        .tips(TIPS)
        .on_wait(|host, waiter| begin(host, waiter, true))
        .on_timeout(|host, waiter, reply| end(host, waiter, true, reply))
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
    let position = last_write_of(caller.host(), caller.client_info().owner.id);
    write_acks(caller.host(), position, false, reply);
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
    if !db.effects.is_nested {
        return Err(wait.into());
    }
    // It cannot wait, so its batch is not answered until the log is synced.
    db.effects.journal.wants_sync |= db.effects.journal.on.has(Targets::FILE);
    reply.array(2);
    reply.flag(caller.host().server_state().persistence.aof.has_on_disk(0));
    let position = last_write_of(caller.host(), caller.client_info().owner.id);
    write_acks(caller.host(), position, true, reply);
    Ok(())
}

fn last_write_of(host: &dyn Host, client: u64) -> JournalPosition {
    let server_state = host.server_state();
    let own = server_state.clients.lock().unwrap().get(&client).map(|it| it.last_write());
    let own = own.unwrap_or_else(|| server_state.journal_end());
    // It may be of a stream that a full sync has since replaced with a shorter one.
    let stream = own.stream.min(server_state.replication.state().backlog.end());
    JournalPosition { stream, ..own }
}

/// The writes before it in its pipeline have been answered by now.
fn begin(host: &dyn Host, waiter: &Arc<Waiter>, is_for_disk: bool) {
    let count = |at: usize| integer::parse(&waiter.words[at]).map_or(0, |it| it.max(0) as usize);
    let (replicas, needs_own_disk) =
        if is_for_disk { (count(2), count(1) == 1) } else { (count(1), false) };
    let (server_state, position) = (host.server_state(), last_write_of(host, waiter.owner.id));
    let mut state = server_state.replication.state();
    let waiter = Arc::downgrade(waiter);
    state.waits.push(AckWait { waiter, position, replicas, is_for_disk, needs_own_disk });
    if state.count_acks(position.stream, is_for_disk) < replicas {
        state.ask_for_acks();
    }
    drop(state);
    if needs_own_disk && server_state.persistence.aof.log.synced() < position.log {
        server_state.persistence.aof.log.request_background_sync(position.log);
    }
    durability::serve_ack_waits(host);
}

/// Writes the reply of either command, as things stand.
fn end(host: &dyn Host, waiter: &Waiter, is_for_disk: bool, reply: &mut Reply) {
    let mut state = host.server_state().replication.state();
    let own = state.waits.iter().position(|wait| std::ptr::eq(waiter, wait.waiter.as_ptr()));
    let own = own.map(|index| state.waits.swap_remove(index).position);
    drop(state);
    let position = own.unwrap_or_else(|| last_write_of(host, waiter.owner.id));
    if is_for_disk {
        reply.array(2);
        reply.flag(host.server_state().persistence.aof.has_on_disk(position.log));
    }
    write_acks(host, position, is_for_disk, reply);
}

fn write_acks(host: &dyn Host, position: JournalPosition, is_for_disk: bool, reply: &mut Reply) {
    reply.count(host.server_state().replication.state().count_acks(position.stream, is_for_disk));
}
