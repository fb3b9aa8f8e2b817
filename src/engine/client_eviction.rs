//! `maxmemory-clients`: closes the connections that hold the most.

use super::client_info::ClientInfo;
use super::host::Host;
use super::server_state::ServerState;
use minium_base::config::Config;
use minium_base::log;
use minium_keyspace::waiters::ClientHandle;
use std::sync::atomic::Ordering::Relaxed;

/// A lower `maxmemory-clients` would shut out the operator who came to raise it.
const MIN_LIMIT: usize = 128 << 10;

pub fn limit(config: &Config) -> Option<usize> {
    let allowance = config.maxmemory_clients;
    let bytes = if allowance.is_percent {
        config.maxmemory / 100 * allowance.amount
    } else {
        allowance.amount
    };
    (bytes > 0).then(|| bytes.max(MIN_LIMIT))
}

/// Closes the largest connections until the rest are inside `maxmemory-clients`.
pub fn enforce_limit(host: &dyn Host, config: &Config) {
    if let Some(limit) =
        limit(config).filter(|&limit| host.server_state().client_totals.bytes() > limit)
    {
        choose_victims(host.server_state(), limit).into_iter().for_each(|owner| evict(host, owner));
    }
}

pub fn evict(host: &dyn Host, owner: ClientHandle) {
    let id = owner.id;
    log::warning(format_args!("Closed client {id}, the largest, to keep within maxmemory-clients"));
    host.server_state().client_totals.evicted.fetch_add(1, Relaxed);
    host.disconnect(owner);
}

/// The registry stays locked, so that two cores do not each make the same room.
fn choose_victims(server_state: &ServerState, limit: usize) -> Vec<ClientHandle> {
    let clients = server_state.clients.lock().unwrap();
    let open = clients.values().filter(|client_info| !client_info.memory.is_exempt.load(Relaxed));
    let mut by_size: Vec<(usize, &ClientInfo)> = open
        .map(|client_info| (client_info.memory.held().total(), &**client_info))
        .filter(|(size, _)| *size > 0)
        .collect();
    by_size.sort_unstable_by_key(|(size, _)| *size);
    let mut victims = Vec::new();
    while server_state.client_totals.bytes() > limit
        && let Some((_, client_info)) = by_size.pop()
    {
        client_info.memory.retire();
        victims.push(client_info.owner);
    }
    victims
}
