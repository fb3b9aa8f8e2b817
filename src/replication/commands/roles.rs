//! REPLICAOF, FAILOVER and ROLE.

use super::host_name;
use crate::engine::mode_change::set_primary;
use crate::engine::prelude::*;
use crate::engine::replication::link::Stage;
use crate::engine::replication::{Failover, Replica};
use crate::engine::{Client, Host, pause};
use minium_base::log;

const CHANGES_ROLE: &str = "admin noscript stale no_async_loading";

pub const COMMANDS: &[Command] = &[
    Command::on_server("replicaof", 3, CHANGES_ROLE, replicaof)
        .usage("(<host> <port:int> | NO ONE)")
        .about("5.0.0", "Follows another server, or stops following."),
    Command::on_server("slaveof", 3, CHANGES_ROLE, replicaof)
        .usage("(<host> <port:int> | NO ONE)")
        .about("1.0.0", "The old name of REPLICAOF."),
    Command::on_server("failover", -1, "admin noscript stale", failover)
        .usage("[TO (<host> <port:int> [FORCE])] [ABORT] [TIMEOUT <milliseconds:int>]")
        .about("6.2.0", "Changes places with a replica, without losing a write."),
    Command::on_server("role", 1, "noscript loading stale fast @admin @dangerous", role)
        .about("2.8.12", "Tells whether this is a primary or a replica, and how far it has come."),
];

fn replicaof(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    if client.config.cluster_enabled {
        return Err(Error::Fixed("ERR REPLICAOF not allowed in cluster mode."));
    }
    let state = client.host.server_state().replication.state();
    if state.failover.is_some() {
        return Err(Error::Fixed("ERR REPLICAOF not allowed while failing over."));
    }
    let has_stopped = matches!(state.link.stage, Stage::Stopped(_));
    drop(state);
    let mode = client.host.server_state().mode();
    if args[1].is("no") && args[2].is("one") {
        if mode.is_replica() {
            set_primary(client.host, db, None);
        }
    } else if client.session.is_replica {
        return Err(Error::Fixed("ERR Command is not valid when client is a replica."));
    } else {
        let port = args[2].integer().ok().and_then(|port| u16::try_from(port).ok());
        let (port, name) =
            (port.ok_or(Error::Fixed("ERR Invalid master port"))?, host_name(args[1])?);
        let is_same =
            |(old, old_port): (&str, u16)| old.eq_ignore_ascii_case(&name) && old_port == port;
        if mode.primary().is_some_and(is_same) && !has_stopped {
            reply.simple("OK Already connected to specified master");
            return Ok(());
        }
        set_primary(client.host, db, Some((name, port)));
        client.session.awaits_every_core = true;
    }
    reply.ok();
    Ok(())
}

/// Lets writes go on. Unless it `has_succeeded`, the server is a primary again.
pub fn end_failover(host: &dyn Host, db: &mut AllShards<'_>, has_succeeded: bool) {
    let Some(failover) = host.server_state().replication.state().failover.take() else { return };
    if failover.is_in_progress && !has_succeeded {
        set_primary(host, db, None);
    }
    pause::change(host, db, |pause| pause.is_for_failover = false);
    log::notice(format_args!(
        "FAILOVER {}",
        if has_succeeded { "is done" } else { "is called off" }
    ));
}

fn parse_failover(mut words: &[&[u8]], now: i64) -> Result<Failover, Error> {
    let mut plan =
        Failover { target: None, deadline: None, is_forced: false, is_in_progress: false };
    while !words.is_empty() {
        words = match words {
            [option, millis, rest @ ..] if option.is("timeout") && plan.deadline.is_none() => {
                let millis @ 1.. = millis.integer()? else {
                    return Err(Error::Fixed("ERR FAILOVER timeout must be greater than 0"));
                };
                plan.deadline = Some(now.saturating_add(millis));
                rest
            }
            [option, name, port, rest @ ..] if option.is("to") && plan.target.is_none() => {
                let port = u16::try_from(port.integer()?).unwrap_or(0);
                plan.target = Some((String::from_utf8_lossy(name).into(), port));
                rest
            }
            [option, rest @ ..] if option.is("force") && !plan.is_forced => {
                plan.is_forced = true;
                rest
            }
            _ => return Err(Error::SYNTAX),
        };
    }
    Ok(plan)
}

fn failover(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    if client.config.cluster_enabled {
        return Err(Error::Fixed("ERR FAILOVER not allowed in cluster mode."));
    }
    let mut state = client.host.server_state().replication.state();
    if args.len() == 2 && args[1].is("abort") {
        state.failover.as_ref().ok_or(Error::Fixed("ERR No failover in progress."))?;
        drop(state);
        end_failover(client.host, db, false);
        reply.ok();
        return Ok(());
    }
    let plan = parse_failover(args.from(1), db.now())?;
    let target = plan.target.as_ref().map(|(name, port)| {
        let is_it = |it: &&Replica| {
            it.greeting.host.eq_ignore_ascii_case(name) && it.greeting.port == *port
        };
        state.replicas.iter().find(is_it).map(Replica::is_online)
    });
    let refusal = match target {
        _ if state.failover.is_some() => Some("already in progress."),
        _ if state.mode.is_replica() => Some("is not valid when server is a replica."),
        _ if state.replicas.is_empty() => Some("requires connected replicas."),
        _ if plan.is_forced && (plan.deadline.is_none() || target.is_none()) => {
            Some("with force option requires both a timeout and target HOST and IP.")
        }
        Some(None) => Some("target HOST and PORT is not a replica."),
        Some(Some(false)) => Some("target replica is not online."),
        _ => None,
    };
    if let Some(refusal) = refusal {
        return Err(format!("ERR FAILOVER {refusal}").into());
    }
    state.ask_for_acks();
    state.failover = Some(plan);
    drop(state);
    pause::change(client.host, db, |pause| pause.is_for_failover = true);
    client.session.awaits_every_core = true;
    reply.ok();
    Ok(())
}

fn role(
    client: &mut Client<'_>,
    _: &mut AllShards<'_>,
    _: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let state = client.host.server_state().replication.state();
    if let Some((name, port)) = state.mode.primary() {
        reply.array(5);
        reply.text("slave");
        reply.text(name);
        reply.count(port.into());
        reply.text(match state.link.stage {
            Stage::Waiting | Stage::Stopped(_) => "connect",
            Stage::Connecting => "connecting",
            Stage::Greeting => "handshake",
            Stage::Syncing => "sync",
            Stage::Up => "connected",
        });
        reply.integer(if state.link.is_up() { state.backlog.end() as i64 } else { -1 });
        return Ok(());
    }
    reply.array(3);
    reply.text("master");
    reply.integer(state.backlog.end() as i64);
    let online = state.replicas.iter().filter(|replica| replica.is_online());
    reply.array(online.clone().count());
    for Replica { greeting, acked, .. } in online {
        reply.bulks(&[&greeting.host, &greeting.port.to_string(), &acked.to_string()]);
    }
    Ok(())
}
