//! How operators start, watch and cancel atomic slot migrations, in Redis's words and in Valkey's.

use super::{membership, parse_slot, parse_slots, refusal};
use crate::engine::Client;
use crate::engine::prelude::*;
use crate::engine::slot_migrations::{Part, Phase, SlotMigration};
use minium_base::slots::SlotSet;
use minium_base::{integer, random_id};
use minium_cluster::{Cluster, NodeId};

/// The one node that has the slots, if Redis's protocol may move them.
pub fn source_of(cluster: &Cluster, slots: &SlotSet) -> Result<NodeId, Error> {
    let unowned = cluster.nodes().fold(slots.clone(), |free, node| &free - &node.slots);
    let owners = Vec::from_iter(cluster.owners_of(slots));
    let cause = match (unowned.iter().next(), &owners[..]) {
        _ if cluster.myself().is_replica => "slot migration not allowed on replica.",
        _ if cluster.is_importing_keys() || cluster.is_migrating_keys() => {
            "all slot states must be STABLE to start a slot migration task."
        }
        (Some(slot), _) => return Err(refusal(format!("slot has no owner: {slot}"))),
        (None, [owner]) => return Ok(owner.id),
        (None, _) => "slots belong to different source nodes",
    };
    Err(refusal(cause.into()))
}

pub fn migration(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let (membership, unknown) = (membership(client)?, Error::Fixed("ERR unknown argument"));
    if args[2].is("import") {
        let (slots, cluster) = (parse_slots(args.from(3), 2)?, membership.lock(client.host));
        let nodes = (source_of(&cluster, &slots)?, cluster.myself().id);
        drop(cluster);
        let active = membership.migrations.active();
        let clash = active.iter().find(|it| it.is_import && it.slots.overlaps(&slots));
        if let Some(other) = clash.filter(|it| it.progress().phase != Phase::Retrying) {
            let is_shared =
                |range: &_| other.slots.overlaps(&SlotSet::from_iter(Clone::clone(range)));
            let range = SlotSet::from_iter(
                slots.ranges().into_iter().find(is_shared).into_iter().flatten(),
            );
            return Err(refusal(format!(
                "overlapping import exists for slot range: {}",
                range.to_text("")
            )));
        } else if nodes.0 == nodes.1 {
            return Err(Error::Fixed("ERR this node is already the owner of the slot range"));
        } else if active.iter().any(|other| other.progress().phase != Phase::Retrying) {
            return Err(Error::Fixed("ERR another ASM task is already in progress"));
        }
        active.iter().for_each(|failed| _ = failed.cancel("new import requested", db.now()));
        let migration = SlotMigration::new(random_id(), slots, true, nodes, db.now());
        reply.text(&migration.id);
        membership.start_migration(migration, Part::Pull, client.config);
        return Ok(());
    } else if !args[2].is("status") && !args[2].is("cancel") {
        return Err(unknown);
    }
    let mut chosen = membership.migrations.list(client.config.cluster_slot_migration_log_max_len);
    match args.from(3) {
        [all] if all.is("all") => {}
        [option, id] if option.is("id") => chosen.retain(|it| it.id.as_bytes() == *id),
        [word] | [word, _] if !word.is("all") && !word.is("id") => return Err(unknown),
        _ => return Err(Error::Arity),
    }
    if args[2].is("cancel") {
        reply.count(chosen.iter().filter(|it| it.cancel("user request", db.now())).count());
    } else {
        reply.array(chosen.len());
        chosen.iter().for_each(|migration| describe_as_redis(migration, reply));
    }
    Ok(())
}

fn write_texts(fields: &[(&str, &str)], reply: &mut Reply) {
    fields.iter().flat_map(|(name, text)| [name, text]).for_each(|text| reply.text(text));
}

fn write_numbers(fields: &[(&str, i64)], reply: &mut Reply) {
    for (name, number) in fields {
        reply.text(name);
        reply.integer(*number);
    }
}

/// What Redis calls a phase, and what Valkey does.
fn names(migration: &SlotMigration, phase: Phase) -> [&'static str; 2] {
    match (phase, migration.is_import) {
        (Phase::Connecting, true) => ["connecting", "waiting-for-ack"],
        (Phase::Connecting, false) => ["wait-rdbchannel", "connecting"],
        (Phase::Snapshot, true) => ["accumulate-buffer", "receiving-snapshot"],
        (Phase::Snapshot, false) => ["send-bulk-and-stream", "snapshotting"],
        (Phase::Stream, true) => ["wait-stream-eof", "waiting-for-paused"],
        (Phase::Stream, false) => ["send-stream", "replicating"],
        (Phase::Frozen, true) => ["takeover", "failover-requested"],
        (Phase::Frozen, false) => ["handoff", "failover-paused"],
        (Phase::Committed, true) => ["takeover", "failover-granted"],
        (Phase::Committed, false) => ["stream-eof", "failover-granted"],
        (Phase::Retrying, _) => ["failed", "cleaning-up"],
        (Phase::Completed, _) => ["completed", "success"],
        (Phase::Failed, _) => ["failed", "failed"],
        (Phase::Cancelled, _) => ["canceled", "cancelled"],
    }
}

fn describe_as_redis(migration: &SlotMigration, reply: &mut Reply) {
    let progress = migration.progress();
    let texts = [
        ("id", &*migration.id),
        ("slots", &migration.slots.to_text(" ")),
        ("source", &progress.source.to_string()),
        ("dest", &progress.target.to_string()),
        ("operation", if migration.is_import { "import" } else { "migrate" }),
        ("state", names(migration, progress.phase)[0]),
        ("last_error", &progress.error),
    ];
    let frozen_at = progress.frozen_at.filter(|_| progress.phase == Phase::Completed);
    let numbers = [
        ("retries", progress.retries as i64),
        ("create_time", migration.created),
        ("start_time", progress.started.unwrap_or(-1)),
        ("end_time", if progress.phase.is_over() { progress.updated } else { -1 }),
        ("write_pause_ms", frozen_at.map_or(0, |since| progress.updated - since)),
    ];
    reply.map(texts.len() + numbers.len());
    write_texts(&texts, reply);
    write_numbers(&numbers, reply);
}

pub fn list(client: &mut Client<'_>, _: &Args<'_>, reply: &mut Reply) -> Outcome {
    let all = membership(client)?.migrations.list(client.config.cluster_slot_migration_log_max_len);
    reply.array(all.len());
    for migration in all {
        let progress = migration.progress();
        let texts = [
            ("name", &*migration.id),
            ("operation", if migration.is_import { "IMPORT" } else { "EXPORT" }),
            ("slot_ranges", &migration.slots.to_text(" ")),
            ("target_node", &progress.target.to_string()),
            ("source_node", &progress.source.to_string()),
        ];
        let times = [
            ("create_time", migration.created),
            ("last_update_time", progress.updated),
            ("last_ack_time", progress.last_heard),
        ];
        reply.map(texts.len() + times.len() + 4);
        write_texts(&texts, reply);
        write_numbers(&times.map(|(name, millis)| (name, millis / 1000)), reply);
        let state = names(&migration, progress.phase)[1];
        write_texts(&[("state", state), ("message", &progress.error)], reply);
        // There is no forked process, and so nothing for it to copy.
        write_numbers(
            &[("cow_size", 0), ("remaining_repl_size", progress.unsent_bytes as i64)],
            reply,
        );
    }
    Ok(())
}

pub fn cancel_exports(client: &mut Client<'_>, _: &Args<'_>, reply: &mut Reply) -> Outcome {
    let mut exports = membership(client)?.migrations.active();
    exports.retain(|migration| !migration.is_import);
    if exports.is_empty() {
        return Err(Error::Fixed("ERR No migrations ongoing"));
    }
    exports.iter().for_each(|export| _ = export.cancel("user request", client.host.now()));
    reply.ok();
    Ok(())
}

/// Fails if Valkey's protocol may not move any slot from or to this node.
pub fn check_node(cluster: &Cluster) -> Outcome {
    Err(Error::Fixed(if cluster.myself().is_replica {
        "ERR Slot migration can only be used on primary nodes."
    } else if cluster.is_importing_keys() {
        "ERR Slots are being manually imported"
    } else if cluster.is_migrating_keys() {
        "ERR Slots are being manually migrated"
    } else {
        return Ok(());
    }))
}

/// Takes the ranges that follow SLOTSRANGE off `words`.
pub fn take_ranges(words: &mut &[&[u8]]) -> Result<SlotSet, Error> {
    let mut ranges = Vec::new();
    while words.first().is_some_and(|word| integer::parse(word).is_some()) {
        let first = parse_slot(words[0])?;
        let last = words.get(1).ok_or(Error::Fixed("ERR No end slot for final slot range"))?;
        let last = parse_slot(last)?;
        if first > last {
            return Err(refusal(format!(
                "Start slot number {first} is greater than end slot number {last}."
            )));
        } else if let Some((low, high)) =
            ranges.iter().find(|it: &&(_, _)| it.0 <= last && first <= it.1)
        {
            return Err(refusal(format!(
                "Slot range {first}-{last} overlaps with previous range {low}-{high}."
            )));
        }
        ranges.push((first, last));
        *words = &words[2..];
    }
    let slots = SlotSet::from_iter(ranges.into_iter().flat_map(|(first, last)| first..=last));
    slots.unless_empty().ok_or(Error::Fixed("ERR No slot ranges specified"))
}

/// The one node that has the slots, with Valkey's refusals.
pub fn owner_of(cluster: &Cluster, slots: &SlotSet) -> Result<NodeId, Error> {
    let unowned = cluster.nodes().fold(slots.clone(), |free, node| &free - &node.slots);
    match (unowned.iter().next(), &Vec::from_iter(cluster.owners_of(slots))[..]) {
        (Some(slot), _) => Err(refusal(format!("Slot {slot} has no node served."))),
        (None, [owner]) => Ok(owner.id),
        (None, _) => Err(Error::Fixed("ERR Requested slots span multiple shards")),
    }
}

pub fn migrate_slots(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let membership = membership(client)?;
    let (active, cluster) = (membership.migrations.active(), membership.lock(client.host));
    check_node(&cluster)?;
    let (me, mut words, mut exports) = (cluster.myself().id, args.from(2), Vec::new());
    while let Some(keyword) = words.split_off_first() {
        let slots = if keyword.is("slotsrange") {
            take_ranges(&mut words)?
        } else {
            return Err(Error::SYNTAX);
        };
        let busy = active.iter().filter_map(|it| (&it.slots & &slots).iter().next()).min();
        if owner_of(&cluster, &slots)? != me {
            return Err(Error::Fixed("ERR Slots are not served by this node."));
        } else if let Some(slot) = busy {
            return Err(refusal(format!("I am already migrating slot {slot}.")));
        } else if exports.iter().any(|(others, _)| slots.overlaps(others)) {
            return Err(Error::Fixed("ERR Slot ranges in migrations overlap"));
        }
        let name = match words.split_off(..2) {
            Some([keyword, name]) if keyword.is("node") => name,
            _ => return Err(Error::SYNTAX),
        };
        let kind: &[u8] = if name.len() == 40 { b"ERR Unknown" } else { b"ERR Invalid" };
        let target =
            cluster.find(name).map_err(|_| Error::joined(&[kind, b" node name: ", name]))?;
        if target.id == me {
            return Err(Error::Fixed("ERR Target node can not be this node."));
        }
        exports.push((slots, target.id));
    }
    drop(cluster);
    for (slots, target) in exports {
        let migration = SlotMigration::new(random_id(), slots, false, (me, target), db.now());
        membership.start_migration(migration, Part::Push, client.config);
    }
    reply.ok();
    Ok(())
}
