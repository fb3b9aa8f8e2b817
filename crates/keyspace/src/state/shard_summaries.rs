//! What each shard has to evict, for all to see, so that the server's coldest keys go first
//! whichever shard they are on.

use crate::ShardSet;
use crate::adaptive::DOUBLING;
use minium_base::UnixMs;
use minium_base::config::{Config, Victims};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize, Ordering::Relaxed};

/// The key with the least is evicted first.
pub(crate) type Rank = i64;

/// Only the holder of a shard writes its summary.
#[repr(align(128))]
struct Summary {
    /// How many of its keys the policy may evict.
    keys: AtomicUsize,
    /// Of its next victim.
    rank: AtomicI64,
    /// It has gained many keys since it last looked for victims.
    is_stale: AtomicBool,
}

pub struct ShardSummaries(Box<[Summary]>);

impl ShardSummaries {
    /// Until a shard has published it is taken to have the best victim, and so is asked first.
    pub(super) fn new(shards: usize) -> Self {
        let unknown = |_| Summary { keys: 1.into(), rank: 0.into(), is_stale: true.into() };
        Self((0..shards).map(unknown).collect())
    }

    #[inline]
    pub(crate) fn publish(&self, shard: usize, keys: usize, rank: Rank, is_stale: bool) {
        let summary = &self.0[shard];
        summary.keys.store(keys, Relaxed);
        summary.rank.store(rank, Relaxed);
        summary.is_stale.store(is_stale, Relaxed);
    }

    /// The shards that have keys to evict: each one's index, keys and rank.
    fn evictable(&self) -> impl Iterator<Item = (usize, usize, Rank)> + Clone {
        let summaries = self.0.iter().enumerate();
        summaries
            .map(|(shard, summary)| (shard, summary.keys.load(Relaxed), summary.rank.load(Relaxed)))
            .filter(|&(_, keys, _)| keys > 0)
    }

    /// How many keys the policy may evict.
    pub(crate) fn all_keys(&self) -> usize {
        self.evictable().map(|(_, keys, _)| keys).sum()
    }

    pub(crate) fn has_victims(&self, config: &Config) -> bool {
        config.may_evict() && self.evictable().next().is_some()
    }

    pub(crate) fn has_keys(&self, shard: usize) -> bool {
        self.0[shard].keys.load(Relaxed) > 0
    }

    /// The worst rank that `shard` may evict, given what the others have.
    pub(crate) fn max_rank_for(&self, shard: usize, config: &Config, now: UnixMs) -> Rank {
        let others = self.evictable().filter(|&(other, ..)| other != shard);
        others.map(|(.., rank)| rank).min().map_or(Rank::MAX, |best| tolerated(best, config, now))
    }

    /// Those of `evictable` whose victims are about as good as any.
    fn best(&self, config: &Config, now: UnixMs) -> impl Iterator<Item = (usize, usize, Rank)> {
        let best = self.evictable().map(|(.., rank)| rank).min().unwrap_or(0);
        let max_rank = tolerated(best, config, now);
        self.evictable().filter(move |&(.., rank)| rank <= max_rank)
    }

    /// One of the shards `among` that have the best victims, in proportion to their keys.
    pub(crate) fn choose(&self, among: ShardSet, config: &Config, now: UnixMs) -> Option<usize> {
        let (mut chosen, mut all_keys) = (None, 0);
        for (shard, keys, _) in self.best(config, now).filter(|&(shard, ..)| among.contains(shard))
        {
            all_keys += keys;
            if fastrand::usize(..all_keys) < keys {
                chosen = Some(shard);
            }
        }
        chosen
    }

    /// Whether a shard that is being written to should make the room itself. One with fewer keys than
    /// its equals does so less often, or its keys would have shorter lives.
    pub(crate) fn should_evict_locally(&self, shard: usize, config: &Config, now: UnixMs) -> bool {
        let (count, all_keys) = self
            .best(config, now)
            .fold((0, 0), |(count, all), (_, keys, _)| (count + 1, all + keys));
        fastrand::usize(..all_keys.max(1)) < self.0[shard].keys.load(Relaxed) * count
    }

    /// The shards to send an eviction task to.
    pub fn shards_to_ask(&self, config: &Config, now: UnixMs) -> ShardSet {
        let stale = (0..self.0.len()).filter(|&shard| self.0[shard].is_stale.load(Relaxed));
        stale.chain(self.choose(ShardSet::all(self.0.len()), config, now)).collect()
    }
}

/// The worst rank that is about as good a victim as one of `best`. Without this slack, only one
/// shard at a time could evict.
fn tolerated(best: Rank, config: &Config, now: UnixMs) -> Rank {
    match config.maxmemory_policy.victims {
        Victims::LeastRecent | Victims::SoonestToExpire => {
            best.saturating_add((best.abs_diff(now) / 16) as Rank)
        }
        Victims::Adaptive => best.saturating_add(DOUBLING / 2),
        _ => best,
    }
}
