//! The subcommands of CLUSTER that only read.

use super::membership;
use super::{parse_slot, refusal};
use crate::engine::membership::Membership;
use crate::engine::prelude::*;
use crate::engine::{Client, Host};
use minium_base::slots::Slot;
use minium_cluster::wire::TYPE_NAMES;
use minium_cluster::{Approach, Cluster, Health, Node, NodeId};
use minium_keyspace::Table;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

const ZONE: &str = "availability-zone";

pub fn info(
    client: &mut Client<'_>,
    _: &mut AllShards<'_>,
    _: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    reply.verbatim(info_text(membership(client)?, client.host).as_bytes());
    Ok(())
}

pub fn info_text(membership: &Membership, host: &dyn Host) -> String {
    let cluster = membership.lock(host);
    let slots = |test: fn(&Node) -> bool| {
        cluster.nodes().filter(|it| test(it)).map(|it| it.slots.len()).sum::<usize>()
    };
    let mut text = format!("cluster_state:{}\r\n", if cluster.is_up() { "ok" } else { "fail" });
    let mut field = |name: &str, value: u64| text += &format!("cluster_{name}:{value}\r\n");
    field("slots_assigned", slots(|_| true) as u64);
    field("slots_ok", slots(|node| node.health == Health::Good) as u64);
    field("slots_pfail", slots(|node| node.health == Health::Suspected) as u64);
    field("slots_fail", slots(Node::has_failed) as u64);
    for (name, voters_only) in [("nodes", false), ("voting_nodes", true)] {
        let nodes = cluster.nodes().filter(|node| node.is_voter() || !voters_only);
        let suspected = nodes.clone().filter(|node| node.health == Health::Suspected);
        field(&format!("{name}_pfail"), suspected.count() as u64);
        field(&format!("{name}_fail"), nodes.filter(|node| node.has_failed()).count() as u64);
    }
    field("known_nodes", cluster.nodes().len() as u64);
    field("size", cluster.nodes().filter(|node| node.is_voter()).count() as u64);
    field("current_epoch", cluster.current_epoch());
    field("my_epoch", cluster.head_of(cluster.myself()).epoch);
    for (counts, way) in cluster.traffic.iter().zip(["sent", "received"]) {
        for (name, &count) in TYPE_NAMES.iter().zip(counts).filter(|(_, count)| **count > 0) {
            field(&format!("stats_messages_{name}_{way}"), count);
        }
        field(&format!("stats_messages_{way}"), counts.iter().sum());
    }
    for (bytes, way) in membership.bus_bytes.iter().zip(["sent", "received"]) {
        for (kind, count) in
            [("", &bytes.all), ("pubsub_", &bytes.pubsub), ("module_", &bytes.module)]
        {
            field(&format!("stats_{kind}bytes_{way}"), count.load(Relaxed));
        }
    }
    text += &format!(
        "total_cluster_links_buffer_limit_exceeded:{}\r\n",
        membership.overflowed_links.load(Relaxed)
    );
    let trims = &membership.migrations.trims;
    let [started, completed, cancelled, keys, removed] =
        [&trims.started, &trims.completed, &trims.cancelled, &trims.keys, &trims.removed]
            .map(|count| count.load(Relaxed));
    let figures = [
        ("active_tasks", membership.migrations.active().len() as u64),
        ("active_trim_running", started.saturating_sub(completed + cancelled)),
        ("active_trim_current_job_keys", keys),
        ("active_trim_current_job_trimmed", removed),
        ("stats_active_trim_started", started),
        ("stats_active_trim_completed", completed),
        ("stats_active_trim_cancelled", cancelled),
    ];
    text.extend(figures.map(|(name, value)| format!("cluster_slot_migration_{name}:{value}\r\n")));
    text
}

pub fn nodes(
    client: &mut Client<'_>,
    _: &mut AllShards<'_>,
    _: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let (cluster, approach) =
        (membership(client)?.lock(client.host), client.session.cluster_flags.approach);
    reply.verbatim(
        String::from_iter(cluster.nodes().map(|node| cluster.describe(node, approach) + "\n"))
            .as_bytes(),
    );
    Ok(())
}

pub fn replicas(
    client: &mut Client<'_>,
    _: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let (cluster, approach) =
        (membership(client)?.lock(client.host), client.session.cluster_flags.approach);
    let node = cluster.find(args[2]).map_err(refusal)?;
    if node.is_replica {
        return Err(Error::Fixed("ERR The specified node is not a master"));
    }
    reply.bulks(&Vec::from_iter(
        cluster.replicas_of(node.id).map(|it| cluster.describe(it, approach)),
    ));
    Ok(())
}

fn offset_of(cluster: &Cluster, node: &Node) -> u64 {
    if node.id == cluster.myself().id { cluster.data.offset } else { node.offset }
}

pub fn slots(
    client: &mut Client<'_>,
    _: &mut AllShards<'_>,
    _: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let cluster = membership(client)?.lock(client.host);
    let ranges = cluster
        .nodes()
        .flat_map(|node| node.slots.ranges().into_iter().map(move |it| (it.into_inner(), node)));
    let (ranges, kind) =
        (BTreeMap::from_iter(ranges), client.config.cluster_preferred_endpoint_type);
    let approach = client.session.cluster_flags.approach;
    reply.array(ranges.len());
    for ((first, last), primary) in ranges {
        // One with no offset has yet to get any data.
        let replicas = cluster
            .replicas_of(primary.id)
            .filter(|it| !it.has_failed() && offset_of(&cluster, it) > 0);
        reply.array(3 + replicas.clone().count());
        [first, last].into_iter().for_each(|slot| reply.count(slot.into()));
        for node in [primary].into_iter().chain(replicas) {
            let (port, tls_port) = cluster.ports_of(node);
            reply.array(4);
            reply.bulk_or_null(
                Some(cluster.endpoint_of(node, approach).as_bytes())
                    .filter(|_| kind != "unknown-endpoint"),
            );
            reply.count(if approach.is_tls { tls_port } else { port }.into());
            reply.bulk(node.id.bytes());
            let names = [
                ("ip", node.host_for(approach)),
                ("hostname", &node.hostname),
                (ZONE, &node.for_clients.zone),
            ];
            let others = names
                .iter()
                .filter(|(name, value)| *name != kind && (*name == "ip" || !value.is_empty()));
            reply.map(others.clone().count());
            others
                .for_each(|(name, value)| [name, value].into_iter().for_each(|it| reply.text(it)));
        }
    }
    Ok(())
}

pub fn shards(
    client: &mut Client<'_>,
    _: &mut AllShards<'_>,
    _: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let cluster = membership(client)?.lock(client.host);
    let mut shards = BTreeMap::<NodeId, Vec<&Node>>::new();
    let members = cluster.nodes().filter(|node| node.handshake.is_none());
    members.for_each(|node| shards.entry(cluster.head_of(node).shard).or_default().push(node));
    reply.array(shards.len());
    for mut nodes in shards.into_values() {
        nodes.sort_by_key(|node| (!node.is_voter(), node.is_replica));
        let ranges = Vec::from_iter(nodes.iter().flat_map(|node| node.slots.ranges()));
        reply.map(2);
        reply.text("slots");
        reply.array(2 * ranges.len());
        ranges
            .iter()
            .flat_map(|range| [range.start(), range.end()])
            .for_each(|&slot| reply.count(slot.into()));
        reply.text("nodes");
        reply.array(nodes.len());
        nodes.into_iter().for_each(|node| {
            describe_member(&cluster, node, client.session.cluster_flags.approach, reply)
        });
    }
    Ok(())
}

fn describe_member(cluster: &Cluster, node: &Node, approach: Approach, reply: &mut Reply) {
    let ((port, tls_port), offset) = (cluster.ports_of(node), offset_of(cluster, node));
    let ports = [("port", port), ("tls-port", tls_port)].into_iter().filter(|port| port.1 != 0);
    let hostname = Some(["hostname", &node.hostname]).filter(|_| !node.hostname.is_empty());
    let zone = Some([ZONE, &node.for_clients.zone]).filter(|[_, zone]| !zone.is_empty());
    reply.map(6 + ports.clone().count() + hostname.iter().len() + zone.iter().len());
    reply.text("id");
    reply.bulk(node.id.bytes());
    for (name, port) in ports {
        reply.text(name);
        reply.count(port.into());
    }
    let names = ["ip", node.host_for(approach), "endpoint", cluster.endpoint_of(node, approach)]
        .into_iter()
        .chain(hostname.into_iter().flatten());
    let role = if node.is_replica { "replica" } else { "master" };
    names.chain(["role", role, "replication-offset"]).for_each(|text| reply.text(text));
    reply.integer(offset as i64);
    reply.text("health");
    reply.text(match offset {
        _ if node.has_failed() => "fail",
        0 if node.is_replica => "loading",
        _ => "online",
    });
    zone.into_iter().flatten().for_each(|text| reply.text(text));
}

pub fn links(
    client: &mut Client<'_>,
    _: &mut AllShards<'_>,
    _: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let membership = membership(client)?;
    let (cluster, figures) = (membership.lock(client.host), membership.links.lock().unwrap());
    let ends = cluster.nodes().flat_map(|node| {
        [("to", node.id, node.link.map(|it| it.id)), ("from", node.id, node.inbound)]
    });
    let links = Vec::from_iter(
        ends.filter_map(|(direction, id, link)| Some((direction, id, figures.get(&link?)?))),
    );
    reply.array(links.len());
    for (direction, id, link) in links {
        reply.map(6);
        ["direction", direction, "node", &id.to_string(), "create-time"]
            .into_iter()
            .for_each(|it| reply.text(it));
        reply.integer(link.opened);
        ["events", if link.unsent > 0 { "rw" } else { "r" }]
            .into_iter()
            .for_each(|it| reply.text(it));
        for (name, bytes) in
            [("send-buffer-allocated", link.capacity), ("send-buffer-used", link.unsent)]
        {
            reply.text(name);
            reply.count(bytes);
        }
    }
    Ok(())
}

pub fn failure_reports(
    client: &mut Client<'_>,
    _: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let cluster = membership(client)?.lock(client.host);
    cluster.find(args[2]).map(|node| reply.count(cluster.count_reports(node))).map_err(refusal)
}

pub fn my_id(
    client: &mut Client<'_>,
    _: &mut AllShards<'_>,
    _: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    membership(client).map(|it| reply.bulk(it.lock(client.host).myself().id.bytes()))
}

pub fn my_shard(
    client: &mut Client<'_>,
    _: &mut AllShards<'_>,
    _: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    membership(client).map(|it| reply.bulk(it.lock(client.host).myself().shard.bytes()))
}

/// None if the slot is hidden.
fn tables_with<'a>(db: &'a Db<'_>, slot: Slot) -> impl Iterator<Item = &'a Table> {
    db.tables().filter(move |_| db.hidden_slots().is_none_or(|hidden| !hidden.contains(slot)))
}

pub fn count_keys(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    membership(client).and(args[2].integer())?;
    let slot = parse_slot(args[2]).or(Err(Error::Fixed("ERR Invalid slot")))?;
    reply.count(tables_with(db, slot).map(|table| table.count_in_slot(slot)).sum());
    Ok(())
}

pub fn keys(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let most = membership(client).and(args[2].integer()).and(args[3].integer())?;
    let (Ok(slot), Ok(most)) = (parse_slot(args[2]), usize::try_from(most)) else {
        return Err(Error::Fixed("ERR Invalid slot or number of keys"));
    };
    reply.bulks(&Vec::from_iter(
        tables_with(db, slot).flat_map(|table| table.keys_in_slot(slot)).take(most),
    ));
    Ok(())
}
