//! A node's part in a take-over by another process.

use super::decisions;
use crate::engine::membership::BusState;
use crate::engine::{BackgroundHost, Host};
use minium_base::UnixMs;
use minium_base::config::Config;
use minium_cluster::Cluster;
use std::io;
use std::sync::Arc;

/// All that the node knows, or nothing outside a cluster. Fails while that would not be enough to go on.
pub fn state(host: &dyn Host) -> io::Result<Option<String>> {
    let Some(membership) = &host.server_state().cluster else { return Ok(None) };
    let (migrations, cluster) = (membership.migrations.active(), membership.lock(host));
    if !migrations.is_empty() || !cluster.transit.incoming.is_empty() {
        Err(io::Error::other("a slot migration is running"))
    } else if cluster.is_failing_over() {
        Err(io::Error::other("a manual failover is under way"))
    } else {
        Ok(Some(cluster.for_successor()))
    }
}

pub fn set_bus_state(host: &dyn Host, state: BusState) {
    if let Some(membership) = &host.server_state().cluster {
        *membership.bus_state.lock().unwrap() = state;
        host.wake_bus();
    }
}

/// Stops the bus, and returns once the server has followed all that it decided.
pub fn suspend(
    host: &dyn BackgroundHost,
    wait_until: impl FnOnce(&dyn Fn() -> bool) -> io::Result<()>,
) -> io::Result<()> {
    let Some(membership) = &host.server_state().cluster else { return Ok(()) };
    set_bus_state(host, BusState::Suspending);
    wait_until(&|| membership.bus_state() == BusState::Suspended)?;
    host.hold_every_shard(decisions::install);
    Ok(())
}

/// A node that knows nothing yet.
pub(super) fn blank(config: Arc<Config>, now: UnixMs) -> Cluster {
    let seed =
        u64::from_str_radix(&minium_base::random_id()[..16], 16).expect("hexadecimal digits");
    Cluster::new(config, now, seed)
}

/// The node whose `state` this is.
pub(super) fn read(config: Arc<Config>, now: UnixMs, state: &str) -> Result<Cluster, String> {
    let mut cluster = blank(config, now);
    cluster
        .succeed(state)
        .map_err(|cause| format!("the cluster's state is unreadable: {cause}"))?;
    Ok(cluster)
}

/// Replaces all that the node knows with the old process's last `state`.
pub fn adopt(host: &dyn BackgroundHost, state: &str) -> Result<(), String> {
    let membership = host.server_state().cluster.as_ref().ok_or("this is no cluster's node")?;
    let cluster = read(host.config(), host.now(), state)?;
    *membership.lock(host) = cluster;
    host.hold_every_shard(decisions::install);
    Ok(())
}
