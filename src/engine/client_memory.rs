//! The memory that each connection holds, and all of them together.

use super::server_state::ServerState;
use super::{ClientInfo, Host};
use minium_base::config::Config;
use minium_base::log;
use minium_keyspace::waiters::ClientHandle;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

/// A lower `maxmemory-clients` would shut out the operator who came to raise it.
const MIN_LIMIT: usize = 128 << 10;

static TOTAL: AtomicUsize = AtomicUsize::new(0);
pub static EVICTED_CLIENTS: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Held {
    /// Requests that are unfinished, or waiting their turn.
    pub query: usize,
    /// Room for more of those, which no limit counts.
    pub query_free: usize,
    /// Its socket is not read until they have had it.
    pub is_paused: bool,
    /// Replies that the socket has not taken.
    pub output: usize,
    /// Long replies of a batch that is still running.
    pub unfinished: usize,
    /// The connection itself, and its transaction, watched keys, subscriptions and prefixes.
    pub state: usize,
}

impl Held {
    pub fn total(self) -> usize {
        self.query + self.output + self.unfinished + self.state
    }
}

/// A connection's core keeps this current, except for replies that are short or sent at once.
pub struct ClientMemory {
    /// `None` once the connection is on its way out.
    held: Mutex<Option<Held>>,
    /// CLIENT NO-EVICT.
    pub is_exempt: AtomicBool,
}

impl Default for ClientMemory {
    fn default() -> Self {
        Self { held: Mutex::new(Some(Held::default())), is_exempt: false.into() }
    }
}

impl ClientMemory {
    pub fn held(&self) -> Held {
        self.held.lock().unwrap().unwrap_or_default()
    }

    /// Sets all but what is unfinished, and says whether that is more than before.
    pub fn set(&self, new: Held) -> bool {
        self.update(|old| Held { unfinished: old.unfinished, ..new })
    }

    pub fn add_unfinished(&self, bytes: usize) {
        self.update(|old| Held { unfinished: old.unfinished + bytes, ..old });
    }

    pub fn clear_unfinished(&self) {
        self.update(|old| Held { unfinished: 0, ..old });
    }

    fn update(&self, change: impl FnOnce(Held) -> Held) -> bool {
        let Some(old) = &mut *self.held.lock().unwrap() else { return false };
        let new = change(*old);
        let before = std::mem::replace(old, new).total();
        if before != new.total() {
            TOTAL.fetch_add(new.total().wrapping_sub(before), Relaxed);
        }
        new.total() > before
    }

    /// Takes the connection out of the total, for good. Says whether it was still in it.
    pub fn retire(&self) -> bool {
        let held = self.held.lock().unwrap().take();
        held.inspect(|held| _ = TOTAL.fetch_sub(held.total(), Relaxed)).is_some()
    }

    pub fn is_retired(&self) -> bool {
        self.held.lock().unwrap().is_none()
    }
}

pub fn total() -> usize {
    TOTAL.load(Relaxed)
}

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
    if let Some(limit) = limit(config).filter(|&limit| total() > limit) {
        choose_victims(host.server_state(), limit).into_iter().for_each(|owner| evict(host, owner));
    }
}

pub fn evict(host: &dyn Host, owner: ClientHandle) {
    let id = owner.id;
    log::warning(format_args!("Closed client {id}, the largest, to keep within maxmemory-clients"));
    EVICTED_CLIENTS.fetch_add(1, Relaxed);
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
    while total() > limit
        && let Some((_, client_info)) = by_size.pop()
    {
        client_info.memory.retire();
        victims.push(client_info.owner);
    }
    victims
}
