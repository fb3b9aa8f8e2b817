//! How the server becomes a replica or a primary, and what its role restricts.

use super::Host;
use super::restrictions::Restrictions;
use super::server_state::ServerState;
use minium_base::config::Config;
use minium_base::{UnixMs, log, random_id};
use minium_keyspace::Db;
use minium_keyspace::journal::Targets;

/// `db` holds every shard. A server stops following at once, but starts only when every core has
/// finished the writes that it had accepted.
pub fn set_primary(host: &dyn Host, db: &mut Db<'_>, primary: Option<(String, u16)>) {
    change_role(host, db, primary, None);
}

/// At the primary's own request, which is now to follow this server.
pub fn take_over_from_primary(host: &dyn Host, db: &mut Db<'_>) {
    change_role(host, db, None, Some(host.config().replicaof.join(" ")));
}

fn change_role(
    host: &dyn Host,
    db: &mut Db<'_>,
    primary: Option<(String, u16)>,
    retired_primary: Option<String>,
) {
    if primary.is_none() && db.is_following() {
        let mut state = host.server_state().replication.state();
        if let Some(applied) = state.applied.take() {
            state.history.branch(random_id(), applied.offset);
        }
        state.drop_replicas("this server has become a primary", |_| true);
        db.set_following(false);
        db.set_journaled(Targets::REPLICAS, state.is_streaming);
    }
    match &primary {
        Some((name, port)) => log::notice(format_args!("Becoming a replica of {name}:{port}")),
        None => log::notice(format_args!("Becoming a primary")),
    }
    let mut config = Config::clone(&host.config());
    config.replicaof = primary.map_or(Vec::new(), |(name, port)| vec![name, port.to_string()]);
    config.runtime.role_epoch += 1;
    config.runtime.retired_primary = retired_primary;
    host.reconfigure(config).expect("nothing that can fail has changed");
}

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
