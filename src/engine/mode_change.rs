//! The one way to change the server's role, pause or slots.

use super::mode::Mode;
use super::restrictions::Restrictions;
use super::{Host, promotion, role};
use minium_base::config::Config;
use minium_base::{log, random_id};
use minium_keyspace::AllShards;
use minium_keyspace::journal::Targets;
use std::sync::Arc;

/// Edits the mode in `ServerState`, and derives every copy from it.
///
/// | Copy | Why it exists |
/// |---|---|
/// | The shards' pause, slot map and `is_following` | They change at this batch's ticket |
/// | The replication state's `mode` | Its threads decide under that one lock |
/// | The `replicaof` directive | CONFIG GET and REWRITE show it, and `maxmemory` goes by it |
/// | The restrictions | The router tests one word |
/// | Each worker's snapshot | It is read at each turn, with no lock |
///
/// One step is left for later. The shards start following only when the writes that were accepted
/// before are in the stream, which the replication thread waits for.
pub fn change(host: &dyn Host, db: &mut AllShards<'_>, edit: impl FnOnce(&mut Mode)) {
    let server_state = host.server_state();
    // Held to the end, so that whoever reads the new mode finds its restrictions in force.
    let mut current = server_state.lock_mode();
    let mut mode = Mode::clone(&current);
    edit(&mut mode);
    let mode = Arc::new(mode);
    let old = std::mem::replace(&mut *current, Arc::clone(&mode));

    db.set_paused(mode.pause.is_on());
    db.suspend_sweeps(mode.skips_active_expiry || mode.is_importing || mode.pause.is_on());
    if let Some(map) = &mode.slot_map
        && old.slot_map.as_ref().is_none_or(|old| !Arc::ptr_eq(old, map))
    {
        db.set_slot_map(map);
    }
    let has_new_role = mode.role_epoch != old.role_epoch;
    if has_new_role {
        if !mode.is_replica() && db.is_following() {
            stop_following(host, db);
        }
        let config = host.config();
        promotion::record((&config, &old), (&config, &mode));
    }
    server_state.replication.set_mode(Arc::clone(&mode));
    role::restrict(server_state, host.now());
    let holds_back =
        mode.pause.is_on() || mode.migrating_keys.is_some() || mode.frozen_slots().is_some();
    server_state.restrictions.set(Restrictions::PAUSED, holds_back);
    if has_new_role {
        let mut config = Config::clone(&host.config());
        config.replicaof =
            mode.primary().map_or(Vec::new(), |(name, port)| vec![name.into(), port.to_string()]);
        host.reconfigure(config).expect("nothing that can fail has changed");
    }
    drop(current);
    if has_new_role && (mode.is_replica() || old.is_replica()) {
        let state = server_state.replication.state();
        let (history, offset) = (state.history.id.clone(), state.backlog.end());
        let primary = mode.primary().map(|(name, port)| (name.into(), port));
        minium_modules::events::post(minium_modules::Event::Role { primary, history, offset });
    }
    host.refresh_workers();
}

fn stop_following(host: &dyn Host, db: &mut AllShards<'_>) {
    let mut state = host.server_state().replication.state();
    if let Some(applied) = state.applied.take() {
        state.history.branch(random_id(), applied.offset);
    }
    state.drop_replicas("this server has become a primary", |_| true);
    db.set_following(false);
    db.set_journaled(Targets::REPLICAS, state.is_streaming);
}

/// Follows `primary`, or none.
pub fn set_primary(host: &dyn Host, db: &mut AllShards<'_>, primary: Option<(String, u16)>) {
    change_role(host, db, primary, None);
}

/// At the primary's own request, which is now to follow this server.
pub fn take_over_from_primary(host: &dyn Host, db: &mut AllShards<'_>) {
    change_role(host, db, None, Some(host.config().replicaof.join(" ")));
}

fn change_role(
    host: &dyn Host,
    db: &mut AllShards<'_>,
    primary: Option<(String, u16)>,
    retired_primary: Option<String>,
) {
    match &primary {
        Some((name, port)) => log::notice(format_args!("Becoming a replica of {name}:{port}")),
        None => log::notice(format_args!("Becoming a primary")),
    }
    change(host, db, |mode| {
        (mode.primary, mode.retired_primary) = (primary, retired_primary);
        mode.role_epoch += 1;
    });
}
