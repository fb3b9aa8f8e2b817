//! The commands of replication, and what a server's role forbids.

mod roles;
mod syncing;
pub mod waiting;

pub use roles::{end_failover, set_primary};

use crate::engine::prelude::*;
use crate::engine::restrictions::Restrictions;
use crate::engine::server_state::ServerState;
use minium_base::UnixMs;

pub const COMMANDS: &[&[Command]] = &[roles::COMMANDS, syncing::COMMANDS];

pub const STALE: Error = Error::Fixed(
    "MASTERDOWN Link with MASTER is down and replica-serve-stale-data is set to 'no'.",
);

/// Brings the restrictions up to date with the settings, the link and the replicas.
pub fn restrict(server_state: &ServerState, now: UnixMs) {
    let mut state = server_state.replication.state();
    state.good_replicas = state.count_good_replicas(now);
    let (config, is_replica) = (&state.config, state.config.is_replica());
    let has_few = state.good_replicas.is_some_and(|it| it < config.min_replicas_to_write);
    let is_stale = is_replica && !state.link.is_up() && !config.replica_serve_stale_data;
    server_state.restrictions.set(Restrictions::READ_ONLY, is_replica && config.replica_read_only);
    server_state.restrictions.set(Restrictions::FEW_REPLICAS, !is_replica && has_few);
    server_state.restrictions.set(Restrictions::STALE, is_stale);
}

/// Fails if the server's role forbids writes.
#[inline]
pub fn check_write(restrictions: Restrictions) -> Outcome {
    if restrictions.has(Restrictions::FEW_REPLICAS) {
        Err(Error::Fixed("NOREPLICAS Not enough good replicas to write."))
    } else if restrictions.has(Restrictions::READ_ONLY) {
        Err(Error::Fixed("READONLY You can't write against a read only replica."))
    } else {
        Ok(())
    }
}

/// A host's name, which will stand in INFO and in the configuration file.
fn host_name(word: &[u8]) -> Result<String, Error> {
    let is_valid = !word.is_empty() && minium_base::words::is_plain_name(word);
    is_valid
        .then(|| String::from_utf8_lossy(word).into())
        .ok_or(Error::Fixed("ERR Invalid host name"))
}
