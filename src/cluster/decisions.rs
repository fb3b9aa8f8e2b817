//! How the cluster's state machine is consulted, and how its decisions reach the server.

use crate::engine::membership::{Chore, Membership};
use crate::engine::mode_change::{self, set_primary};
use crate::engine::session::ClusterFlags;
use crate::engine::{Command, Host, blocking, pause, redirection};
use minium_base::slots::{SlotMap, slot_of};
use minium_cluster::{Cluster, Node};
use minium_keyspace::{AllShards, Event};
use std::sync::{Arc, MutexGuard};

impl Membership {
    /// The state machine, as of now.
    pub fn lock(&self, host: &dyn Host) -> MutexGuard<'_, Cluster> {
        self.lock_at(&host.server_state().replication, host.now())
    }
}

/// The host and port that a node is to replicate from.
pub fn primary_address(cluster: &Cluster) -> Option<(String, u16)> {
    cluster.my_primary().map(|primary| data_address(cluster, primary))
}

/// Where a node is reached for replication, and to move slots.
pub fn data_address(cluster: &Cluster, Node { address, .. }: &Node) -> (String, u16) {
    let (port, tls_port) = address.client_ports(cluster.config.tls_cluster);
    (address.host.clone(), if cluster.config.tls_replication { tls_port } else { port })
}

/// Brings the slots, the role and the pause up to date, in one instant.
pub fn install(host: &dyn Host, db: &mut AllShards<'_>) {
    let Some(membership) = &host.server_state().cluster else { return };
    let mut cluster = membership.lock(host);
    let (reopened, has_lost) = (cluster.take_reopened(), !cluster.transit.lost.is_empty());
    let (map, primary, wants_pause) =
        (cluster.slot_map(), primary_address(&cluster), cluster.wants_pause());
    let is_replica = cluster.myself().is_replica;
    drop(cluster);

    if db.slot_map().is_none_or(|old| **old != map) {
        redirect_waiters(host, db, &map);
        membership.slot_usage.reset(|slot| !map.serves(slot));
        mode_change::change(host, db, |mode| mode.slot_map = Some(Arc::new(map)));
    }
    let mode = host.server_state().mode();
    if mode.primary != primary && is_replica == primary.is_some() {
        set_primary(host, db, primary);
    }
    if !is_replica {
        db.empty_slots(&reopened, Event::LOST_WITH_SLOT);
    }
    if has_lost {
        membership.add_chore(Chore::Trim);
    }
    if mode.pause.is_for_failover != wants_pause {
        pause::change(host, db, |pause| pause.is_for_failover = wants_pause);
    }
}

fn redirect_waiters(host: &dyn Host, db: &mut AllShards<'_>, map: &SlotMap) {
    let waiters = host.server_state().keyspace.blocked.all();
    for waiter in waiters.iter().filter(|it| !it.wait.keys.is_empty() || it.wait.module.is_some()) {
        let words = Vec::from_iter(waiter.words.iter());
        let command = Command::of(waiter);
        let client_info =
            host.server_state().clients.lock().unwrap().get(&waiter.owner.id).cloned();
        let approach = client_info.map(|it| it.origin.approach()).unwrap_or_default();
        let cluster_flags = ClusterFlags { is_asking: true, reads_replica: true, approach };
        if let Err(error) =
            redirection::check(host, map, db.config(), cluster_flags, None, |visit| {
                visit(command, &words)
            })
        {
            blocking::interrupt(host, db, waiter, Some(error));
        }
    }
    let is_served = |name: &[u8]| map.serves(slot_of(name));
    host.end_sharded_channels(
        host.subscriptions().edit_channels(|channels| channels.end_sharded(is_served)),
    );
}
