//! What the server's role restricts.

use super::restrictions::Restrictions;
use super::server_state::ServerState;
use minium_base::UnixMs;

/// Brings the restrictions up to date with the role, the settings, the link and the replicas.
pub fn restrict(server_state: &ServerState, now: UnixMs) {
    let mut state = server_state.replication.state();
    state.good_replicas = state.count_good_replicas(now);
    let (config, is_replica) = (&state.config, state.mode.is_replica());
    let has_few = state.good_replicas.is_some_and(|it| it < config.min_replicas_to_write);
    let is_stale = is_replica && !state.link.is_up() && !config.replica_serve_stale_data;
    server_state.restrictions.set(Restrictions::READ_ONLY, is_replica && config.replica_read_only);
    server_state.restrictions.set(Restrictions::FEW_REPLICAS, !is_replica && has_few);
    server_state.restrictions.set(Restrictions::STALE, is_stale);
}
