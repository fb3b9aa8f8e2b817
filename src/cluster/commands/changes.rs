//! The subcommands of CLUSTER that change something.

use super::membership;
use super::{install, parse_slot, parse_slots, refusal};
use crate::engine::Client;
use crate::engine::args::deadline_after_millis;
use crate::engine::prelude::*;
use minium_base::integer;
use minium_cluster::{Address, Cluster, Refusal, Takeover};
use std::net::IpAddr;

fn change(
    client: &Client<'_>,
    db: &mut AllShards<'_>,
    reply: &mut Reply,
    edit: impl FnOnce(&mut Cluster) -> Result<(), Refusal>,
) -> Outcome {
    let mut cluster = membership(client)?.lock(client.host);
    edit(&mut cluster).map_err(refusal)?;
    cluster.conclude();
    drop(cluster);
    install(client.host, db);
    client.host.wake_bus();
    reply.ok();
    Ok(())
}

fn has_keys(db: &Db<'_>) -> bool {
    db.all_tables().any(|table| !table.is_empty())
}

fn flush_all(db: &mut Db<'_>) {
    (0..db.config().databases).for_each(|index| db.other(index).flush());
    db.record(&[b"FLUSHALL"], &[]);
}

pub fn meet(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    membership(client)?;
    if args.len() > 5 {
        return Err(Error::subcommand_syntax(args));
    }
    let number = |word, kind: &[u8]| {
        integer::parse(word)
            .ok_or_else(|| Error::joined(&[b"ERR Invalid ", kind, b" port specified: ", word]))
    };
    let port = number(args[3], b"base")?;
    let bus_port =
        args.get(4).map_or(Ok(port.saturating_add(10_000)), |word| number(word, b"bus"))?;
    let host = str::from_utf8(args[2]).ok().and_then(|host| host.parse::<IpAddr>().ok());
    let (Some(host), Ok(port @ 1..), Ok(bus_port @ 1..)) =
        (host, u16::try_from(port), u16::try_from(bus_port))
    else {
        return Err(Error::joined(&[
            b"ERR Invalid node address specified: ",
            args[2],
            b":",
            args[3],
        ]));
    };
    change(client, db, reply, |cluster| {
        cluster.meet(Address { host: host.to_string(), port, other_port: 0, bus_port });
        Ok(())
    })
}

pub fn forget(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    change(client, db, reply, |cluster| cluster.forget(args[2]))
}

pub fn slots<const ADDS: bool, const IN_RANGES: bool>(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    membership(client)?;
    let slots = parse_slots(args.from(2), 1 + usize::from(IN_RANGES))?;
    change(client, db, reply, |cluster| {
        if ADDS { cluster.add_slots(&slots) } else { cluster.delete_slots(&slots) }
    })
}

pub fn flush_slots(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    _: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let has_keys = has_keys(db);
    change(client, db, reply, |cluster| match has_keys {
        true => Err("DB must be empty to perform CLUSTER FLUSHSLOTS.".into()),
        false => cluster.delete_slots(&cluster.myself().slots.clone()),
    })
}

pub fn set_slot(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    if membership(client)?.lock(client.host).myself().is_replica {
        return Err(Error::Fixed("ERR Please use SETSLOT only with masters."));
    }
    let slot = parse_slot(args[2])?;
    if membership(client)?.migrations.active().iter().any(|it| it.slots.contains(slot)) {
        return Err(refusal(format!(
            "Slot {slot} is in an atomic slot migration: cancel that first"
        )));
    }
    let is_hidden = db.hidden_slots().is_some_and(|hidden| hidden.contains(slot));
    let has_keys = !is_hidden && db.all_tables().any(|table| table.count_in_slot(slot) > 0);
    // It bounds a wait for replicas, which are not told of the change here.
    let words = match args.from(3) {
        [_, .., option] if option.is("timeout") => {
            return Err(Error::Fixed("ERR Missing timeout value"));
        }
        [words @ .., option, millis] if option.is("timeout") => {
            let invalid = Error::Fixed("ERR timeout is not an integer or out of range");
            deadline_after_millis(integer::parse(millis).ok_or(invalid)?, db.now())?;
            words
        }
        words => words,
    };
    change(client, db, reply, |cluster| match words {
        [action, node] if action.is("migrating") => cluster.begin_migrating(slot, node),
        [action, node] if action.is("importing") => cluster.begin_importing(slot, node),
        [action, node] if action.is("node") => cluster.give_slot(slot, node, has_keys),
        [action] if action.is("stable") => {
            cluster.stabilise(slot);
            Ok(())
        }
        _ => Err("Invalid CLUSTER SETSLOT action or number of arguments. Try CLUSTER HELP".into()),
    })
}

pub fn replicate(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let has_keys = has_keys(db);
    match args.from(2) {
        [node] => change(client, db, reply, |cluster| cluster.replicate(node, has_keys)),
        [no, one] if no.is("no") && one.is("one") => {
            let mut was_replica = false;
            change(client, db, reply, |cluster| {
                was_replica = cluster.myself().is_replica;
                cluster.stop_replicating();
                Ok(())
            })?;
            if was_replica {
                flush_all(db);
            }
            Ok(())
        }
        _ => Err(Error::subcommand_syntax(args)),
    }
}

pub fn failover(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let takeover = match args.from(2) {
        [] => Takeover::Agreed,
        [option] if option.is("force") => Takeover::WithoutPrimary,
        [option] if option.is("takeover") => Takeover::WithoutVotes,
        [_] => return Err(Error::SYNTAX),
        _ => return Err(Error::subcommand_syntax(args)),
    };
    change(client, db, reply, |cluster| cluster.fail_over(takeover))
}

pub fn bump_epoch(
    client: &mut Client<'_>,
    _: &mut AllShards<'_>,
    _: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let mut cluster = membership(client)?.lock(client.host);
    let outcome = if cluster.bump_epoch() { "BUMPED" } else { "STILL" };
    reply.simple(&format!("{outcome} {}", cluster.myself().epoch));
    client.host.wake_bus();
    Ok(())
}

pub fn set_epoch(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let epoch = args[2].integer()?;
    change(client, db, reply, |cluster| match epoch {
        0..0x4000_0000_0000_0000 => cluster.set_epoch(epoch as u64),
        _ => Err(format!("Invalid config epoch specified: {epoch}")),
    })
}

pub fn save(
    client: &mut Client<'_>,
    _: &mut AllShards<'_>,
    _: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let saved = membership(client)?.save();
    saved
        .map(|()| reply.ok())
        .map_err(|error| refusal(format!("error saving the cluster node config: {error}")))
}

pub fn reset(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let is_hard = match args.from(2) {
        [] => false,
        [kind] if kind.is("hard") || kind.is("soft") => kind.is("hard"),
        [_] => return Err(Error::SYNTAX),
        _ => return Err(Error::subcommand_syntax(args)),
    };
    let has_keys = has_keys(db);
    change(client, db, reply, |cluster| {
        if has_keys && !cluster.myself().is_replica {
            return Err("CLUSTER RESET can't be called with master nodes containing keys".into());
        }
        cluster.reset(is_hard);
        Ok(())
    })?;
    if has_keys {
        flush_all(db);
    }
    Ok(())
}
