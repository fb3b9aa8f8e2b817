//! Holds connections to their limits while their replies and pushes are still being made.
//!
//! A connection's core checks the limits when it is handed output, but a pipeline, a transaction or
//! a script can make any amount before that. One that is found to be over is closed at once, and the
//! rest of its output is dropped as it is made. Its commands still run.

use super::client_eviction;
use super::stats::Counter;
use super::{ClientInfo, Host};
use crate::pubsub::{Pushes, Recipients};
use minium_base::config::Config;
use minium_base::log;
use minium_base::resp::Reply;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// Output is charged in steps of this size, so that ordinary replies take no lock.
const REPLY_STEP: usize = 64 << 10;
pub const PUSH_STEP: usize = 1 << 20;

/// How long a buffer of replies may get before `ReplyCharges::charge` must be called.
#[inline]
pub fn uncharged_bytes(config: &Config, has_listener: bool) -> usize {
    let has_limit =
        config.client_output_buffer_limit.normal.hard > 0 || config.maxmemory_clients.amount > 0;
    if has_limit || has_listener { REPLY_STEP } else { usize::MAX }
}

/// Follows one buffer of replies, in which each connection's stand together.
pub struct ReplyCharges {
    pub uncharged_bytes: usize,
    /// The running command's reply will never be sent, as after CLIENT REPLY OFF.
    pub is_silent: bool,
    client: u64,
    counted_to: usize,
    uncharged: usize,
    is_closed: bool,
}

impl Default for ReplyCharges {
    #[inline]
    fn default() -> Self {
        let (is_silent, client, counted_to, uncharged, is_closed) = Default::default();
        Self { uncharged_bytes: usize::MAX, is_silent, client, counted_to, uncharged, is_closed }
    }
}

impl ReplyCharges {
    /// Charges `client` for the reply that begins at `start`, or drops that.
    pub fn charge(
        &mut self,
        (host, config): (&dyn Host, &Config),
        client: u64,
        reply: &mut Reply,
        start: usize,
    ) {
        if self.is_silent {
            return reply.truncate(start);
        }
        if self.client != client {
            *self = Self { client, uncharged_bytes: self.uncharged_bytes, ..Self::default() };
        }
        self.uncharged += reply.bytes.len().saturating_sub(start.max(self.counted_to));
        if self.uncharged > REPLY_STEP && !self.is_closed {
            reply.is_charged = true;
            self.is_closed = !admit(host, config, client, std::mem::take(&mut self.uncharged));
        }
        if self.is_closed {
            reply.truncate(start);
        }
        self.counted_to = reply.bytes.len();
    }
}

/// Says whether the connection is still open.
fn admit(host: &dyn Host, config: &Config, client: u64, bytes: usize) -> bool {
    let Some(client_info) = find(host, client) else { return false };
    client_info.memory.add_unfinished(bytes);
    let held = client_info.memory.held();
    if held.output + held.unfinished > hard_limit(host, config, client) {
        close_for_output(host, &client_info);
    }
    client_eviction::enforce_limit(host, config);
    !client_info.memory.is_retired()
}

/// Call it before a connection is handed charged replies. Says whether they are whole.
pub fn end_charges(host: &dyn Host, client_info: &ClientInfo) -> bool {
    client_info.memory.clear_unfinished();
    !client_info.memory.is_retired() && find(host, client_info.owner.id).is_some()
}

/// Closes the connections that `pushes` would put over a limit, and drops what is only for them.
#[cold]
pub fn check_pushes(host: &dyn Host, config: &Config, pushes: &mut Pushes) {
    let mut closed = Vec::new();
    for (&client, &bytes) in pushes.bytes_by_recipient() {
        let client_info = find(host, client).filter(|client_info| !client_info.memory.is_retired());
        match client_info.as_deref().map(|client_info| (client_info, client_info.memory.held())) {
            Some((client_info, held)) if held.output + bytes > hard_limit(host, config, client) => {
                close_for_output(host, client_info)
            }
            Some((client_info, held))
                if client_eviction::limit(config)
                    .is_some_and(|most| held.total() + bytes > most)
                    && !client_info.memory.is_exempt.load(Relaxed) =>
            {
                client_info.memory.retire();
                client_eviction::evict(host, client_info.owner)
            }
            Some(_) => continue,
            None => {}
        }
        closed.push(client);
    }
    let is_wanted = |to: &Recipients| to.iter().any(|it| closed.binary_search(&it.id).is_err());
    if !closed.is_empty() {
        pushes.retain(|push| is_wanted(&push.to));
    }
}

fn find(host: &dyn Host, client: u64) -> Option<Arc<ClientInfo>> {
    host.server_state().clients.lock().unwrap().get(&client).cloned()
}

fn hard_limit(host: &dyn Host, config: &Config, client: u64) -> usize {
    let limits = &config.client_output_buffer_limit;
    let is_subscribed = host.subscriptions().channels().counts_of(client) != [0; 3];
    if is_subscribed { limits.pubsub.most_bytes() } else { limits.normal.most_bytes() }
}

fn close_for_output(host: &dyn Host, client_info: &ClientInfo) {
    if client_info.memory.retire() {
        log_closing(client_info, "client-output-buffer-limit");
        host.server_state().cores[0].add(Counter::OutputLimitDisconnections, 1);
        host.disconnect(client_info.owner);
    }
}

pub fn log_closing(client_info: &ClientInfo, limit: &str) {
    let (id, address) = (client_info.origin.id, &client_info.origin.address);
    log::warning(format_args!("Closed client {id} at {address}, which was over {limit}"));
}
