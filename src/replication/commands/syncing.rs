//! What a replica sends its primary: REPLCONF, and PSYNC or SYNC.

use super::host_name;
use crate::engine::mode_change::take_over_from_primary;
use crate::engine::prelude::*;
use crate::engine::replication::{Phase, Replica};
use crate::engine::role::restrict;
use crate::engine::table::quotable;
use crate::engine::{Client, durability};
use minium_base::log;
use minium_lua::functions::Functions;
use minium_types::rdb::{self, Output, file};

const SYNCS: &str = "admin noscript no_async_loading no_multi";

pub const COMMANDS: &[Command] = &[
    Command::on_client("replconf", -1, "admin noscript loading stale allow_busy", replconf)
        .with(&[Property::AsksForAck])
        .about("3.0.0", "Lets a replica describe itself, and say how far it has come."),
    Command::on_server("psync", -3, SYNCS, sync)
        .with(&[Property::StartsStream])
        .usage("<replicationid> <offset:int>")
        .about(
            "2.8.0",
            "Asks for the stream of writes from an offset on, or else for a snapshot first.",
        ),
    Command::on_server("sync", 1, SYNCS, sync)
        .with(&[Property::StartsStream])
        .about("1.0.0", "Asks for a snapshot, and then for the stream of writes."),
];

fn replconf(client: &mut Client<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (options, []) = args.from(1).as_chunks() else { return Err(Error::SYNTAX) };
    for [name, value] in options {
        if name.is("ack") {
            let synced =
                options.get(1).filter(|[name, _]| name.is("fack")).map(|[_, synced]| *synced);
            acknowledge(client, value, synced);
            return Ok(());
        }
        let greeting = client.session.greeting.get_or_insert_default();
        match &name.to_ascii_lowercase()[..] {
            b"getack" => return Ok(()),
            b"version" => {}
            b"listening-port" => greeting.port = value.integer()? as u16,
            b"ip-address" => greeting.host = host_name(value)?,
            b"capa" => {
                greeting.takes_end_mark |= value.is("eof");
                greeting.takes_new_id |= value.is("psync2");
                greeting.takes_rdb_channel |= value.is("rdb-channel-repl");
                greeting.takes_dual_channel |= value.is("dual-channel");
            }
            b"rdb-channel" => greeting.is_snapshot_channel = value.integer_in(0..=1)? == 1,
            option @ (b"main-ch-client-id" | b"set-rdb-client-id") => {
                let (id, state) =
                    (value.integer()?, client.host.server_state().replication.state());
                let is_known = match option {
                    b"main-ch-client-id" => state.awaits_channel(id as u64),
                    _ => state.has_reservation(id as u64),
                };
                greeting.partner = Some(is_known.then_some(id as u64).ok_or_else(|| unknown(id))?);
            }
            b"rdb-only" => greeting.wants_snapshot_only = value.integer_in(0..=1)? == 1,
            b"rdb-filter-only" if value.is("functions") => greeting.wants_functions_only = true,
            b"rdb-filter-only" => {
                let quoted = quotable(value, usize::MAX);
                return Err(Error::joined(&[b"ERR Unrecognized rdb-filter-only option: ", quoted]));
            }
            _ => {
                let quoted = quotable(name, usize::MAX);
                return Err(Error::joined(&[b"ERR Unrecognized REPLCONF option: ", quoted]));
            }
        }
    }
    reply.ok();
    Ok(())
}

fn unknown(partner: i64) -> Error {
    format!("ERR Unrecognized RDB client id: {partner}").into()
}

fn acknowledge(client: &Client<'_>, acked: &[u8], synced: Option<&[u8]>) {
    let offset = |word: &[u8]| word.integer().map_or(0, |offset| offset.max(0) as u64);
    let (server_state, now) = (client.host.server_state(), client.host.now());
    let mut state = server_state.replication.state();
    let Some(replica) = state.replica(client.session.client_info.owner.id) else { return };
    replica.acked = replica.acked.max(offset(acked));
    replica.synced = replica.synced.max(synced.map_or(0, offset));
    replica.last_heard = now;
    if matches!(replica.phase, Phase::Loading | Phase::Buffering) {
        replica.phase = Phase::Online;
    }
    if replica.is_online() && !std::mem::replace(&mut replica.is_in_step, true) {
        replica.announce(true);
        let Replica { greeting, acked, .. } = replica;
        log::notice(format_args!("The replica {greeting} is in sync, at offset {acked}"));
    }
    let is_handing_over = state.mode.pause.is_for_handover();
    drop(state);
    restrict(server_state, now);
    durability::serve_ack_waits(client.host);
    if is_handing_over {
        server_state.replication.wake_controller();
    }
}

/// The primary has stepped down, and asks this server to take its place.
fn take_over(client: &Client<'_>, db: &mut AllShards<'_>, id: &[u8]) -> Outcome {
    if !client.host.server_state().mode().is_replica() {
        return Err(Error::Fixed("ERR PSYNC FAILOVER can't be sent to a master."));
    }
    if !id.is(&client.host.server_state().replication.state().history.id)
        || client.config.cluster_enabled
    {
        return Err(Error::Fixed("ERR PSYNC FAILOVER replid must match my replid."));
    }
    take_over_from_primary(client.host, db);
    Ok(())
}

fn sync(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    if client.session.is_replica || client.session.is_listening() {
        return Err(Error::Fixed("ERR SYNC and PSYNC are invalid with pending output"));
    }
    if args.get(3).is_some_and(|word| word.is("failover")) {
        take_over(client, db, args[1])?;
    }
    let asked = args.get(2).map(|next| next.integer()).transpose()?;
    let (replication, client_info) =
        (&client.host.server_state().replication, &client.session.client_info);
    let mut state = replication.state();
    if state.failover.is_some() {
        return Err(Error::Fixed("NOMASTERLINK Can't SYNC while failing over"));
    } else if state.mode.is_replica() && !state.link.is_up() {
        return Err(Error::Fixed("NOMASTERLINK Can't SYNC while not connected with my master"));
    }
    let mut greeting = *client.session.greeting.take().unwrap_or_default();
    if greeting.wants_functions_only {
        write_functions(&client.host.server_state().scripting.functions, reply);
        client.session.is_closing = true;
        return Ok(());
    }
    if greeting.host.is_empty() {
        let (address, _) = client_info.origin.address.rsplit_once(':').unwrap_or_default();
        greeting.host = address.trim_matches(['[', ']']).into();
    }
    greeting.is_old = asked.is_none();
    greeting.wants_snapshot_only |= greeting.is_snapshot_channel;
    let main = greeting.partner.filter(|_| greeting.is_snapshot_channel);
    if let Some(main) = main.filter(|&main| !state.awaits_channel(main)) {
        return Err(unknown(main as i64));
    }

    // A replica names the next byte that it wants, counting from 1.
    let offset = asked.and_then(|next| u64::try_from(next).ok()?.checked_sub(1));
    let offset = match offset {
        None => Err("it has nothing to go on from"),
        Some(_) if greeting.is_snapshot_channel => Err("it wants only a snapshot"),
        Some(offset) if !state.is_streaming || !state.history.continues(args[1], offset) => {
            Err("its data is of another history")
        }
        Some(offset) if !(state.backlog.start()..=state.backlog.end()).contains(&offset) => {
            Err("the backlog does not reach its offset; see repl-backlog-size")
        }
        Some(offset) => Ok(offset),
    };
    let answer = match offset {
        Ok(offset) => format!("a partial sync, from offset {offset}"),
        Err(cause) => format!("a full sync, as {cause}"),
    };
    if !greeting.is_snapshot_channel {
        log::notice(format_args!("The replica {greeting} asks to sync, and gets {answer}"));
    }
    let (offset, config) = (offset.ok(), client.config);
    let may_pair = asked.is_some() && !greeting.wants_snapshot_only && config.repl_diskless_sync;
    let mut phase = Phase::Waiting;
    state.counts.refused_partial_syncs +=
        u64::from(offset.is_none() && asked.is_some() && args[1] != b"?");
    if offset.is_some() {
        state.counts.partial_syncs += 1;
        let id = if greeting.takes_new_id { &state.history.id } else { "" };
        reply.simple(format!("CONTINUE {id}").trim_end());
        phase = Phase::Online;
    } else if may_pair && greeting.takes_rdb_channel && config.repl_rdb_channel {
        reply.simple(&format!("RDBCHANNELSYNC {}", client_info.owner.id));
        phase = Phase::Pairing;
    } else if may_pair && greeting.takes_dual_channel && config.dual_channel_replication_enabled {
        // It stays an ordinary client until its next PSYNC.
        reply.simple("DUALCHANNELSYNC");
        client.session.greeting = Some(greeting.into());
        return Ok(());
    } else {
        state.counts.full_syncs += 1;
    }
    state.add_replica(Replica::new(client_info.owner, greeting, phase, offset, db.now()));
    drop(state);
    client.session.is_replica = true;
    client.session.update_profile();
    replication.wake_controller();
    Ok(())
}

/// A snapshot with no keys, for `redis-cli --functions-rdb`.
fn write_functions(functions: &Functions, reply: &mut Reply) {
    let mut out = Output::default();
    out.bytes.extend(file::header(rdb::VERSION));
    functions
        .libraries()
        .iter()
        .for_each(|(_, library)| file::write_library(&mut out, &library.source));
    out.bytes.push(file::END);
    out.bytes.extend(rdb::Checksum::of(&out.bytes).to_le_bytes());
    reply.raw(format!("${}\r\n", out.bytes.len()).as_bytes());
    reply.raw(&out.bytes);
}
