//! What each shard has to evict, for all to see, so that the server's coldest keys go first
//! whichever shard they are on.

use super::Rank;
use crate::{MAX_SHARDS, ShardSet};
use minium_base::UnixMs;
use minium_base::config::{Config, Victims};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize, Ordering::Relaxed};

/// Only the holder of a shard writes its offer.
#[repr(align(128))]
pub struct Offer {
    /// How many of its keys the policy may evict.
    pub keys: AtomicUsize,
    /// Of its next victim.
    pub rank: AtomicI64,
    /// It has gained many keys since it last looked for victims.
    pub is_stale: AtomicBool,
}

/// Until a shard has spoken it is taken to have the best victim, and so is asked first.
pub static OFFERS: [Offer; MAX_SHARDS] = [const {
    Offer { keys: AtomicUsize::new(1), rank: AtomicI64::new(0), is_stale: AtomicBool::new(true) }
}; _];

/// The shards that have keys to evict: each one's index, keys and rank.
fn offers(config: &Config) -> impl Iterator<Item = (usize, usize, Rank)> + Clone {
    let offers = OFFERS[..config.shards].iter().enumerate();
    offers
        .map(|(shard, offer)| (shard, offer.keys.load(Relaxed), offer.rank.load(Relaxed)))
        .filter(|&(_, keys, _)| keys > 0)
}

pub fn has_victims(config: &Config) -> bool {
    config.maxmemory_policy.victims != Victims::None && offers(config).next().is_some()
}

pub fn has_keys(shard: usize) -> bool {
    OFFERS[shard].keys.load(Relaxed) > 0
}

/// The worst rank that is about as good a victim as one of `best`. Without this slack, only one
/// shard at a time could evict.
fn tolerated(best: Rank, config: &Config, now: UnixMs) -> Rank {
    match config.maxmemory_policy.victims {
        Victims::LeastRecent | Victims::SoonestToExpire => {
            best.saturating_add((best.abs_diff(now) / 16) as Rank)
        }
        _ => best,
    }
}

/// The worst rank that `shard` may evict, given what the others have.
pub fn bar_for(shard: usize, config: &Config, now: UnixMs) -> Rank {
    let others = offers(config).filter(|&(other, ..)| other != shard);
    others.map(|(.., rank)| rank).min().map_or(Rank::MAX, |best| tolerated(best, config, now))
}

fn contenders(config: &Config, now: UnixMs) -> impl Iterator<Item = (usize, usize, Rank)> + Clone {
    let best = offers(config).map(|(.., rank)| rank).min().unwrap_or(0);
    let bar = tolerated(best, config, now);
    offers(config).filter(move |&(.., rank)| rank <= bar)
}

/// One of the shards `among` that have the best victims, in proportion to their keys.
pub fn choose(among: ShardSet, config: &Config, now: UnixMs) -> Option<usize> {
    let (mut chosen, mut all_keys) = (None, 0);
    for (shard, keys, _) in contenders(config, now).filter(|&(shard, ..)| among.contains(shard)) {
        all_keys += keys;
        if fastrand::usize(..all_keys) < keys {
            chosen = Some(shard);
        }
    }
    chosen
}

/// Whether a shard that is being written to should make the room itself. One with fewer keys than
/// its equals does so less often, or its keys would have shorter lives.
pub fn is_turn_of(shard: usize, config: &Config, now: UnixMs) -> bool {
    let (count, all_keys) =
        contenders(config, now).fold((0, 0), |(count, all), (_, keys, _)| (count + 1, all + keys));
    fastrand::usize(..all_keys.max(1)) < OFFERS[shard].keys.load(Relaxed) * count
}

/// The shards to send an order to evict to.
pub fn shards_to_ask(config: &Config, now: UnixMs) -> ShardSet {
    let stale = (0..config.shards).filter(|&shard| OFFERS[shard].is_stale.load(Relaxed));
    stale.chain(choose(ShardSet::all(config.shards), config, now)).collect()
}
