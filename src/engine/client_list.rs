//! A connection's line in CLIENT LIST and CLIENT INFO.

use super::client_info::Role;
use super::{ClientInfo, Host};
use minium_base::UnixMs;
use std::sync::atomic::Ordering::Relaxed;

pub fn is_subscribed(client_info: &ClientInfo, host: &dyn Host) -> bool {
    host.subscriptions().channels().counts_of(client_info.owner.id) != [0; 3]
}

/// The letters that say what it is and what it is doing.
pub fn flags(client_info: &ClientInfo, host: &dyn Host) -> String {
    let (origin, id) = (&client_info.origin, client_info.owner.id);
    let is_subscribed = is_subscribed(client_info, host);
    let trackers = host.subscriptions().trackers();
    let (tracker, profile) = (trackers.get(id), client_info.profile.lock().unwrap());
    let flags = [
        (profile.is_monitor, 'O'),
        (profile.role == Role::Replica, 'S'),
        (profile.role == Role::Primary, 'M'),
        (is_subscribed, 'P'),
        (profile.queued.is_some(), 'x'),
        (profile.is_postponed || host.server_state().keyspace.blocked.of_client(id).is_some(), 'b'),
        (tracker.is_some(), 't'),
        (tracker.is_some_and(|tracker| tracker.is_cut_off.load(Relaxed)), 'R'),
        (tracker.is_some_and(|tracker| !tracker.prefixes.is_empty()), 'B'),
        (profile.watch.as_ref().is_some_and(|watch| watch.is_broken()), 'd'),
        (origin.is_unix, 'U'),
        (profile.reads_replica, 'r'),
        (client_info.memory.is_exempt.load(Relaxed) && profile.role == Role::Client, 'e'),
        (profile.is_no_touch, 'T'),
        (profile.is_import_source, 'I'),
    ];
    let flags: String = flags.iter().filter(|flag| flag.0).map(|flag| flag.1).collect();
    if flags.is_empty() { "N".into() } else { flags }
}

pub fn describe(client_info: &ClientInfo, host: &dyn Host, now: UnixMs) -> String {
    let (origin, id, flags) = (&client_info.origin, client_info.owner.id, flags(client_info, host));
    let [channels, patterns, sharded] = host.subscriptions().channels().counts_of(id);
    let trackers = host.subscriptions().trackers();
    let (tracker, profile) = (trackers.get(id), client_info.profile.lock().unwrap());
    let held = client_info.memory.held();
    let (queued, queued_bytes) =
        profile.queued.map_or((-1, 0), |(count, bytes)| (count as i64, bytes));
    let output = held.output;
    let (reads, writes) =
        (if held.is_paused { "" } else { "r" }, if output > 0 { "w" } else { "" });
    // Arguments are parsed in place, and a connection has no reply buffer while it has no output.
    format!(
        "id={id} addr={} laddr={} fd={} name={} age={} idle={} flags={flags} db={} sub={channels} \
         psub={patterns} ssub={sharded} multi={queued} watch={} qbuf={} qbuf-free={} argv-mem=0 \
         multi-mem={queued_bytes} rbs=0 rbp=0 obl={output} oll=0 omem={output} tot-mem={} \
         events={reads}{writes} cmd={} user={} redir={} resp={} lib-name={} lib-ver={}{}\n",
        origin.address,
        origin.local_address,
        origin.fd,
        profile.name,
        (now - origin.connected_at) / 1000,
        (now - client_info.last_active()) / 1000,
        profile.db,
        profile.watch.as_ref().map_or(0, |watch| watch.keys().names.len()),
        held.query,
        held.query_free,
        held.total(),
        client_info.last_command().map_or("NULL", |command| command.name),
        String::from_utf8_lossy(&client_info.login.lock().unwrap().user().name),
        tracker.map_or(-1, |tracker| tracker.redirect.map_or(0, |target| target.id as i64)),
        2 + u8::from(profile.resp3),
        profile.library_name,
        profile.library_version,
        // Some of Redis's clients refuse a field that it lacks.
        if profile.follows_redirects { " capa=r" } else { "" },
    )
}
