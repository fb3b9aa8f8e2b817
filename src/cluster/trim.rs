//! Removes the keys of slots that have gone, a slice at a time.

use super::decisions::install;
use crate::engine::membership::Membership;
use crate::engine::{BackgroundHost, Host};
use minium_base::slots::SlotSet;
use minium_keyspace::{AllShards, Event, OwnedKey, SlotWalk, Table};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

const KEYS_PER_SLICE: usize = 500;
/// How soon it looks again while writes are paused, or while a replica waits for its primary's deletions.
const PATIENCE: Duration = Duration::from_millis(200);

/// A removal that is under way.
pub struct Trim {
    slots: SlotSet,
    walk: SlotWalk,
}

/// Runs one slice, if any is due. Returns how long to wait before the next call.
pub fn advance(host: &dyn BackgroundHost, current: &mut Option<Trim>) -> Duration {
    if current.is_none() && membership(host).lock(host).transit.lost.is_empty() {
        return Duration::MAX;
    }
    let mut trim = current.take();
    let rest;
    (rest, *current) = host.hold_every_shard(move |host, db| (step(host, db, &mut trim), trim));
    rest
}

fn membership(host: &dyn Host) -> &Membership {
    host.server_state().cluster.as_ref().expect("it was prepared")
}

fn step(host: &dyn Host, db: &mut AllShards<'_>, current: &mut Option<Trim>) -> Duration {
    let (membership, counts) = (membership(host), &membership(host).migrations.trims);
    let cluster = membership.lock(host);
    let is_replica = cluster.myself().is_replica || host.server_state().mode().is_replica();
    // A slot is served until the shards have heard that it is lost.
    let lost = db.hidden_slots().map(|hidden| hidden & &cluster.transit.lost).unwrap_or_default();
    drop(cluster);
    if is_replica || lost.is_empty() {
        counts.cancelled.fetch_add(current.take().is_some().into(), Relaxed);
        reveal_empty(host, db, &lost);
        return PATIENCE;
    } else if db.is_paused() {
        return PATIENCE;
    }
    let trim = current.get_or_insert_with(|| {
        let in_use = db.all_tables().flat_map(Table::slots_in_use);
        let keys = in_use.filter(|(slot, _)| lost.contains(*slot)).map(|(_, keys)| keys as u64);
        counts.keys.store(keys.sum(), Relaxed);
        counts.removed.store(0, Relaxed);
        counts.started.fetch_add(1, Relaxed);
        Trim { walk: SlotWalk::new(&lost), slots: lost.clone() }
    });
    let mut keys = Vec::new();
    trim.walk.advance(db, KEYS_PER_SLICE, |slot, db, record| {
        keys.extend(lost.contains(slot).then(|| OwnedKey { db, name: record.key().into() }))
    });
    db.remove_keys(&keys, Event::LOST_WITH_SLOT);
    counts.removed.fetch_add(keys.len() as u64, Relaxed);
    if let Some(trim) = current.take_if(|trim| trim.walk.is_done()) {
        counts.completed.fetch_add(1, Relaxed);
        reveal_empty(host, db, &(&trim.slots & &lost));
    }
    Duration::ZERO
}

fn reveal_empty(host: &dyn Host, db: &mut AllShards<'_>, slots: &SlotSet) {
    if let Some(emptied) = (slots - &db.slots_in_use()).unless_empty() {
        membership(host).lock(host).mark_emptied(&emptied);
        install(host, db);
    }
}
