//! CLUSTER, and the commands by which a client asks for more than a node's own slots.

mod changes;
mod migrations;
mod removal;
mod reports;
mod slot_stats;
mod sync_slots;

use super::decisions::install;
use crate::engine::membership::Membership;
pub use reports::info_text;
pub(super) use slot_stats::count_memory;
pub use sync_slots::log_in_as_node;

use crate::engine::Client;
use crate::engine::prelude::*;
use crate::engine::session::ClusterFlags;
use minium_base::integer;
use minium_base::slots::{SLOTS, Slot, SlotSet, slot_of};

pub const DISABLED: Error = Error::Fixed("ERR This instance has cluster support disabled");
const VARIES: &str = "nondeterministic_output";
const CHANGES: &str = "admin stale no_async_loading";
const FLUSHES: &str = "write admin no_async_loading @keyspace";

const fn report(
    name: &'static str,
    arity: i32,
    flags: &str,
    run: crate::engine::table::ServerHandler,
) -> Command {
    Command::on_server(name, arity, flags, run).tips(VARIES)
}

pub const COMMANDS: &[&[Command]] = &[&[
    Command::on_client("asking", 1, "fast @connection", |client, _, reply| {
        set_cluster_flags(client, reply, |cluster_flags| cluster_flags.is_asking = true)
    })
    .with(&[Property::KeepsAsking])
    .about("3.0.0", "Lets the next command use a slot that is being imported."),
    Command::on_client("readonly", 1, "loading stale fast @connection", |client, _, reply| {
        set_cluster_flags(client, reply, |cluster_flags| cluster_flags.reads_replica = true)
    })
    .about("3.0.0", "Lets this connection read from a replica."),
    Command::on_client("readwrite", 1, "loading stale fast @connection", |client, _, reply| {
        set_cluster_flags(client, reply, |cluster_flags| cluster_flags.reads_replica = false)
    })
    .about("3.0.0", "Undoes READONLY."),
    Command::on_server("trimslots", -5, "write @keyspace @dangerous", removal::trim_slots)
        .with(&[Property::UsesEveryDatabase])
        .journaled(Journaled::ByHandler)
        .usage("RANGES (<numranges:int> (<startslot:int> <endslot:int>)...)")
        .about("8.4.0", "Deletes the keys of slots that this node does not serve."),
    Command::container(
        "cluster",
        &[
            report("cluster|info", 2, "loading stale", reports::info)
                .about("3.0.0", "Sums up the cluster's state."),
            report("cluster|nodes", 2, "loading stale", reports::nodes)
                .about("3.0.0", "Describes each node."),
            report("cluster|slots", 2, "loading stale", reports::slots)
                .about("3.0.0", "Says who serves each range of slots."),
            report("cluster|shards", 2, "loading stale", reports::shards)
                .about("7.0.0", "Describes each primary with its replicas."),
            report("cluster|links", 2, "loading stale", reports::links)
                .about("7.0.0", "Describes the connections of the bus."),
            report("cluster|replicas", 3, "admin loading stale", reports::replicas)
                .usage("<node-id>")
                .about("5.0.0", "Describes a node's replicas."),
            report("cluster|slaves", 3, "admin loading stale", reports::replicas)
                .usage("<node-id>")
                .about("3.0.0", "The old name of REPLICAS."),
            report(
                "cluster|count-failure-reports",
                3,
                "admin loading stale",
                reports::failure_reports,
            )
            .usage("<node-id>")
            .about("3.0.0", "Counts the primaries that say a node is failing."),
            report("cluster|myshardid", 2, "loading stale", reports::my_shard)
                .about("7.2.0", "Tells the id that this node shares with its primary or replicas."),
            Command::on_server("cluster|myid", 2, "loading stale", reports::my_id)
                .about("3.0.0", "Tells this node's id."),
            Command::on_client("cluster|keyslot", 3, "loading stale", keyslot)
                .usage("<key:string>")
                .about("3.0.0", "Tells a key's slot."),
            Command::on_server("cluster|countkeysinslot", 3, "stale", reports::count_keys)
                .with(&[Property::ShowsData])
                .usage("<slot:int>")
                .about("3.0.0", "Counts the keys here that are in a slot."),
            report("cluster|getkeysinslot", 4, "stale", reports::keys)
                .with(&[Property::ShowsData])
                .usage("<slot:int> <count:int>")
                .about("3.0.0", "Lists keys here that are in a slot."),
            Command::on_server("cluster|slot-stats", -4, "loading stale", slot_stats::slot_stats)
                .tips("nondeterministic_output request_policy:all_shards")
                .on_wait(slot_stats::begin_wait)
                .usage(
                    "(SLOTSRANGE (<start-slot:int> <end-slot:int>) | ORDERBY (<metric> \
                     [LIMIT <limit:int>] [ASC | DESC]))",
                )
                .about("8.2.0", "Tells what this node's slots hold, and what they have cost."),
            Command::on_server("cluster|flushslot", -3, FLUSHES, removal::flush_slot)
                .with(&[Property::UsesEveryDatabase])
                .journaled(Journaled::ByHandler)
                .usage("<slot:int> [ASYNC | SYNC]")
                .about("9.0.0", "Deletes a slot's keys from every database."),
            Command::on_server("cluster|migration", -4, CHANGES, migrations::migration)
                .usage(
                    "(IMPORT (<start-slot:int> <end-slot:int>)... | CANCEL (ID <task-id> | ALL) | \
                     STATUS ([ID <task-id>] | [ALL]))",
                )
                .about("8.4.0", "Fetches whole slots from another node, or shows or cancels that."),
            Command::on_server("cluster|migrateslots", -4, CHANGES, migrations::migrate_slots)
                .usage("(SLOTSRANGE, (<start-slot:int> <end-slot:int>)... NODE, <node-id>)...")
                .about("9.0.0", "Sends whole slots to other nodes."),
            Command::on_client("cluster|getslotmigrations", 2, CHANGES, migrations::list)
                .about("9.0.0", "Describes the migrations of whole slots, past and present."),
            Command::on_client("cluster|cancelslotmigrations", 2, CHANGES, migrations::cancel_exports)
                .about("9.0.0", "Stops sending whole slots."),
            report("cluster|syncslots", -3, CHANGES, sync_slots::sync_slots)
                .with(&[Property::Replayed, Property::SteersMigration])
                .usage(
                    "(SYNC (<task-id> (<start-slot:int> <end-slot:int>)...) | RDBCHANNEL <task-id> | \
                     SNAPSHOT-EOF | STREAM-EOF | ACK (<state> <offset:int>) | FAIL <error> | \
                     CONF (<option>... <value>...))",
                )
                .about("8.4.0", "Lets nodes tell each other how a migration of whole slots stands."),
            Command::on_server("cluster|meet", -4, CHANGES, changes::meet)
                .usage("<ip> <port:int> [<cluster-bus-port:int>]")
                .about("3.0.0", "Joins this node to another."),
            Command::on_server("cluster|forget", 3, CHANGES, changes::forget)
                .usage("<node-id>")
                .about("3.0.0", "Removes a node."),
            Command::on_server("cluster|addslots", -3, CHANGES, changes::slots::<true, false>)
                .usage("<slot:int>...")
                .about("3.0.0", "Takes slots that have no owner."),
            Command::on_server("cluster|addslotsrange", -4, CHANGES, changes::slots::<true, true>)
                .usage("(<start-slot:int> <end-slot:int>)...")
                .about("7.0.0", "Takes ranges of slots that have no owner."),
            Command::on_server("cluster|delslots", -3, CHANGES, changes::slots::<false, false>)
                .usage("<slot:int>...")
                .about("3.0.0", "Forgets who owns slots."),
            Command::on_server("cluster|delslotsrange", -4, CHANGES, changes::slots::<false, true>)
                .usage("(<start-slot:int> <end-slot:int>)...")
                .about("7.0.0", "Forgets who owns ranges of slots."),
            Command::on_server("cluster|flushslots", 2, CHANGES, changes::flush_slots)
                .about("3.0.0", "Gives up every slot."),
            Command::on_server("cluster|setslot", -4, CHANGES, changes::set_slot)
                .usage(
                    "<slot:int> (IMPORTING <node-id> | MIGRATING <node-id> | NODE <node-id> | \
             STABLE) [TIMEOUT <timeout:int>]",
                )
                .about("3.0.0", "Begins, ends or calls off the move of a slot."),
            Command::on_server("cluster|replicate", -3, CHANGES, changes::replicate)
                .usage("(<node-id> | (NO ONE))")
                .about("3.0.0", "Makes this node a replica of another, or an empty primary."),
            Command::on_server("cluster|failover", -2, CHANGES, changes::failover)
                .usage("[FORCE | TAKEOVER]")
                .about("3.0.0", "Has this replica take its primary's place."),
            report("cluster|bumpepoch", 2, CHANGES, changes::bump_epoch)
                .about("3.0.0", "Takes the latest epoch, without asking."),
            Command::on_server("cluster|set-config-epoch", 3, CHANGES, changes::set_epoch)
                .usage("<config-epoch:int>")
                .about("3.0.0", "Gives a new node its first epoch."),
            Command::on_server("cluster|saveconfig", 2, CHANGES, changes::save)
                .about("3.0.0", "Writes the cluster's configuration file."),
            Command::on_server("cluster|reset", -2, "admin noscript stale", changes::reset)
                .usage("[HARD | SOFT]")
                .about("3.0.0", "Takes this node out of its cluster."),
            Command::help("cluster|help", "loading stale", "5.0.0"),
        ],
    )
    .about("3.0.0", "Describes and changes the cluster."),
]];

fn membership<'a>(client: &Client<'a>) -> Result<&'a Membership, Error> {
    client.host.server_state().cluster.as_ref().ok_or(DISABLED)
}

fn set_cluster_flags(
    client: &mut Client<'_>,
    reply: &mut Reply,
    edit: fn(&mut ClusterFlags),
) -> Outcome {
    if !client.session.follows_redirects {
        membership(client)?;
    }
    edit(&mut client.session.cluster_flags);
    client.session.update_profile();
    reply.ok();
    Ok(())
}

fn keyslot(client: &mut Client<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    membership(client).map(|_| reply.count(slot_of(args[2]).into()))
}

pub fn parse_slot(word: &[u8]) -> Result<Slot, Error> {
    let slot = integer::parse(word).filter(|slot| (0..SLOTS as i64).contains(slot));
    slot.map(|slot| slot as Slot).ok_or(Error::Fixed("ERR Invalid or out of range slot"))
}

/// With `width` 2, each pair of words is a range.
fn parse_slots(words: &[&[u8]], width: usize) -> Result<SlotSet, Error> {
    if !words.len().is_multiple_of(width) {
        return Err(Error::Arity);
    }
    let mut slots = SlotSet::default();
    for range in words.chunks(width) {
        let (first, last) = (parse_slot(range[0])?, parse_slot(range[width - 1])?);
        if first > last {
            return Err(refusal(format!(
                "start slot number {first} is greater than end slot number {last}"
            )));
        }
        for slot in first..=last {
            if slots.contains(slot) {
                return Err(refusal(format!("Slot {slot} specified multiple times")));
            }
            slots.insert(slot);
        }
    }
    Ok(slots)
}

fn refusal(cause: minium_cluster::Refusal) -> Error {
    format!("ERR {cause}").into()
}
