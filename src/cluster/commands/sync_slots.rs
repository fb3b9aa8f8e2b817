//! CLUSTER SYNCSLOTS: how another node opens a migration, and how a primary tells its replicas of one.
//!
//! The command that opens one waits for ever, and its socket passes to the migration's thread.

use super::migrations::{check_node, owner_of, source_of, take_ranges};
use super::{membership, parse_slots, refusal};
use crate::acl::Login;
use crate::cluster::slot_migration::MINIUM;
use crate::engine::Client;
use crate::engine::prelude::*;
use crate::engine::slot_migrations::{Part, SharedConnection, SlotMigration};
use minium_base::slots::SlotSet;
use minium_cluster::NodeId;
use minium_keyspace::waiters::Wait;
use std::sync::mpsc::{self, Sender};

const PULL_SIGNALS: [&str; 5] = ["sync", "rdbchannel", "stream-eof", "fail", "conf"];

pub fn log_in_as_node(client: &mut Client<'_>, given: &[u8]) -> Outcome {
    let alone = "ERR Cannot authenticate as an internal connection on non-cluster instances";
    let secret = membership(client).or(Err(Error::Fixed(alone)))?.lock(client.host).secret();
    let login =
        secret.and_then(|it| Login::as_node(client.host.users(), client.config, &it, given));
    client.session.set_login(login.ok_or(Error::Fixed("WRONGPASS invalid internal password"))?);
    client.session.cluster_peer.get_or_insert_default().is_internal = true;
    Ok(())
}

pub fn sync_slots(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    if db.is_replaying() {
        // A log's news is out of date, and `nodes.conf` has what matters of it.
        if db.is_following() && membership(client).is_ok() {
            hear_primary(client, args.from(2));
        }
        reply.ok();
        return Ok(());
    }
    membership(client)?;
    let is_internal = client.session.cluster_peer.as_ref().is_some_and(|peer| peer.is_internal);
    match args.from(2) {
        _ if db.effects.is_nested => {
            Err(Error::Fixed("ERR CLUSTER SYNCSLOTS cannot run inside a transaction or a script"))
        }
        [signal, words @ ..] if signal.is("establish") && !is_internal => {
            establish(client, db, words)
        }
        [signal, ..] if !is_internal && PULL_SIGNALS.iter().any(|name| signal.is(name)) => {
            client.session.is_closing = true;
            Err(Error::Fixed(
                "ERR CLUSTER SYNCSLOTS subcommands are only allowed for internal clients",
            ))
        }
        [signal, options @ ..] if signal.is("conf") => {
            configure(client, options).map(|()| reply.ok())
        }
        [signal, id, ranges @ ..] if signal.is("sync") && !ranges.is_empty() => {
            sync(client, db, parse_id(id)?, parse_slots(ranges, 2)?)
        }
        [signal, id] if signal.is("rdbchannel") => {
            let active = membership(client)?.migrations.active();
            let found = active.iter().find(|migration| migration.id.as_bytes() == *id);
            let sender = found.and_then(|migration| migration.progress().awaits_connection.take());
            leave_to(client, sender.ok_or(Error::Fixed("ERR No slot migration task in progress"))?)
        }
        _ => Err(Error::SYNTAX),
    }
}

fn leave_to(client: &mut Client<'_>, thread: Sender<SharedConnection>) -> Outcome {
    client.session.cluster_peer.get_or_insert_default().wanted_by = Some(thread);
    Err(Wait::without_keys(None).into())
}

/// It has the form of a node's id, and so can stand in a log.
fn parse_id(word: &[u8]) -> Result<String, Error> {
    NodeId::parse(word).map(|id| id.to_string()).ok_or(Error::Fixed("ERR Invalid task id"))
}

fn configure(client: &mut Client<'_>, options: &[&[u8]]) -> Outcome {
    let (options @ [_, ..], []) = options.as_chunks() else { return Err(Error::Arity) };
    let cluster = membership(client)?.lock(client.host);
    let peer = client.session.cluster_peer.get_or_insert_default();
    for [name, value] in options {
        if name.is("node-id") {
            let unknown = |_| Error::joined(&[b"ERR Node ", value, b" not found in cluster"]);
            peer.id = Some(cluster.find(value).map_err(unknown)?.id);
        } else if name.is("capa") {
            peer.is_minium |= value.is(MINIUM);
        } else {
            return Err(Error::joined(&[b"ERR Unknown option ", name]));
        }
    }
    Ok(())
}

fn sync(client: &mut Client<'_>, db: &Db<'_>, id: String, slots: SlotSet) -> Outcome {
    let (membership, peer) = (membership(client)?, client.session.cluster_peer.as_ref());
    let (target, is_to_minium) = peer.map_or((None, false), |peer| (peer.id, peer.is_minium));
    let (active, cluster) = (membership.migrations.active(), membership.lock(client.host));
    let (source, me) = (source_of(&cluster, &slots)?, cluster.myself().id);
    let target = target.and_then(|id| cluster.node(id)).filter(|it| !it.is_replica && it.id != me);
    let target = target.ok_or(Error::Fixed("ERR Destination node is not a master"))?.id;
    drop(cluster);
    if source != me {
        return Err(Error::Fixed("ERR This node is not the owner of the slots"));
    } else if active.iter().any(|other| other.slots.overlaps(&slots) || other.id == id) {
        return Err(Error::Fixed("ERR Another ASM task is already in progress"));
    }
    let ((sender, arrivals), nodes) = (mpsc::channel(), (me, target));
    let migration = SlotMigration::new(id, slots, false, nodes, db.now());
    migration.progress().awaits_connection = Some(sender.clone());
    membership.start_migration(migration, Part::Serve { arrivals, is_to_minium }, client.config);
    leave_to(client, sender)
}

/// The source's id, the migration's, and the slots.
fn parse_establish<'a>(mut words: &[&'a [u8]]) -> Result<(&'a [u8], &'a [u8], SlotSet), Error> {
    let (mut source, mut name, mut slots) = (None, None, None);
    while let Some(keyword) = words.split_off_first() {
        if keyword.is("slotsrange") {
            slots = Some(take_ranges(&mut words)?);
        } else if keyword.is("source") {
            source = words.split_off_first();
        } else if keyword.is("name") {
            name = words.split_off_first();
        } else {
            return Err(Error::SYNTAX);
        }
    }
    source
        .zip(name)
        .zip(slots)
        .map(|((source, name), slots)| (*source, *name, slots))
        .ok_or(Error::SYNTAX)
}

fn establish(client: &mut Client<'_>, db: &Db<'_>, words: &[&[u8]]) -> Outcome {
    let membership = membership(client)?;
    let (active, cluster) = (membership.migrations.active(), membership.lock(client.host));
    check_node(&cluster)?;
    let (source, name, slots) = parse_establish(words)?;
    let unknown = Error::Fixed("ERR Target node does not know the source node");
    let nodes = (cluster.find(source).or(Err(unknown))?.id, cluster.myself().id);
    let cause = if nodes.0 == nodes.1 {
        "Source node is target node itself"
    } else if owner_of(&cluster, &slots)? != nodes.0 {
        "Target node does not agree about current slot ownership"
    } else if active.iter().any(|other| other.slots.overlaps(&slots)) {
        "Slot is already being imported on the target by a different migration"
    } else {
        drop(cluster);
        let ((sender, arrivals), user) = (mpsc::channel(), client.session.restricted_user());
        let migration = SlotMigration::new(parse_id(name)?, slots, true, nodes, db.now());
        membership.start_migration(migration, Part::Accept { arrivals, user }, client.config);
        return leave_to(client, sender);
    };
    Err(refusal(cause.into()))
}

/// How an import on a replica's primary stands.
enum News {
    Begun,
    Completed,
    Failed,
}

fn hear_primary(client: &Client<'_>, words: &[&[u8]]) -> Option<()> {
    let membership = membership(client).ok()?;
    let mut begun = membership.migrations.on_primary.lock().unwrap();
    let (news, slots) = match words {
        [signal, option, task] if signal.is("conf") && option.is("asm-task") => {
            let fields = Vec::from_iter(str::from_utf8(task).ok()?.split(':'));
            let [_, _, _, "import", state, ranges, ..] = fields[..] else { return None };
            let news = match state {
                "completed" => News::Completed,
                "failed" | "canceled" => News::Failed,
                _ => News::Begun,
            };
            (news, SlotSet::from_text(ranges, " ")?)
        }
        [signal, words @ ..] if signal.is("establish") => {
            let (_, name, slots) = parse_establish(words).ok()?;
            begun.retain(|(_, others)| !others.overlaps(&slots));
            begun.push((name.to_vec(), slots.clone()));
            (News::Begun, slots)
        }
        [signal, words @ ..] if signal.is("finish") => {
            let value_of =
                |name| words.as_chunks().0.iter().find(|[it, _]| it.is(name)).map(|it| it[1]);
            let (name, has_succeeded) = (value_of("name")?, value_of("state")?.is("success"));
            let at = begun.iter().position(|(own, _)| own == name)?;
            (if has_succeeded { News::Completed } else { News::Failed }, begun.remove(at).1)
        }
        _ => return None,
    };
    drop(begun);
    let mut cluster = membership.lock(client.host);
    match news {
        News::Begun => cluster.begin_receiving(&slots),
        News::Completed => cluster.end_receiving(&slots),
        News::Failed => cluster.mark_lost(&slots),
    }
    client.host.wake_bus();
    Some(())
}
