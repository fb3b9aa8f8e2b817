//! What HOTKEYS START gathers: the keys whose commands take the most time and the most bytes.

use hashbrown::{HashMap, HashTable};
use minium_base::UnixMs;
use minium_base::cpu_time::CpuTime;
use minium_base::memory::Account;
use minium_base::slots::SlotSet;
use minium_keyspace::Key;
use smallvec::SmallVec;
use std::ops::AddAssign;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

/// A shard's candidates for one metric are thinned when there are this many, or their names are this long.
const MAX_CANDIDATES: usize = 1024;
const MAX_NAME_BYTES: usize = 256 << 10;
/// A longer key is not tracked.
const LONGEST_KEY: usize = 16 << 10;

#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub nanos: u64,
    pub bytes: u64,
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        *self = Self { nanos: self.nanos + other.nanos, bytes: self.bytes + other.bytes };
    }
}

struct Candidate {
    hash: u64,
    db: usize,
    name: SmallVec<[u8; 32]>,
    /// Since it became a candidate.
    seen: u64,
    /// The most that it can have had before.
    unseen: u64,
}

/// Space-Saving, with the lighter half dropped at once so that an update takes constant time. A key
/// with over 2 / `MAX_CANDIDATES` of the weight is never dropped.
#[derive(Default)]
pub struct HeavyHitters {
    candidates: HashTable<Candidate>,
    name_bytes: usize,
    /// The most that a key which is no candidate can have had.
    floor: u64,
}

impl HeavyHitters {
    pub fn add(&mut self, db: usize, key: Key<'_>, weight: u64) {
        let is_it = |candidate: &Candidate| candidate.db == db && *candidate.name == *key.bytes;
        if let Some(candidate) = self.candidates.find_mut(key.hash, is_it) {
            candidate.seen += weight;
        } else if key.bytes.len() <= LONGEST_KEY {
            let _account = Account::Server.enter();
            if self.candidates.len() >= MAX_CANDIDATES || self.name_bytes >= MAX_NAME_BYTES {
                self.thin();
            }
            let name = SmallVec::from_slice(key.bytes);
            self.name_bytes += name.len();
            let candidate =
                Candidate { hash: key.hash, db, name, seen: weight, unseen: self.floor };
            self.candidates.insert_unique(key.hash, candidate, |candidate| candidate.hash);
        }
    }

    fn thin(&mut self) {
        let mut bounds = Vec::from_iter(self.candidates.iter().map(|it| it.seen + it.unseen));
        let middle = bounds.len() / 2;
        self.floor = *bounds.select_nth_unstable(middle).1;
        self.candidates.retain(|it| it.seen + it.unseen > self.floor);
        self.name_bytes = self.candidates.iter().map(|it| it.name.len()).sum();
    }
}

/// Of the commands that have keys.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub all: Cost,
    pub in_slots: Cost,
    pub sampled: Cost,
    /// What tracking itself has taken.
    pub own_nanos: u64,
}

#[derive(Default)]
#[repr(align(128))]
pub struct ShardCounts {
    pub totals: Totals,
    pub by_time: HeavyHitters,
    pub by_bytes: HeavyHitters,
}

pub struct Settings {
    pub tracks_time: bool,
    pub tracks_bytes: bool,
    pub count: usize,
    pub duration_ms: Option<i64>,
    /// One command in this many is sampled.
    pub sample_ratio: u32,
    pub slots: Option<SlotSet>,
}

pub struct Tracking {
    pub settings: Settings,
    pub started_at: UnixMs,
    pub cpu_at_start: CpuTime,
    ends_at: AtomicI64,
    /// Each is locked only by whoever holds its shard.
    shards: Box<[Mutex<ShardCounts>]>,
}

impl Tracking {
    pub fn start(settings: Settings, shards: usize, now: UnixMs) -> Self {
        let _account = Account::Server.enter();
        Self {
            ends_at: settings.duration_ms.map_or(UnixMs::MAX, |duration| now + duration).into(),
            settings,
            started_at: now,
            cpu_at_start: CpuTime::of_the_process(),
            shards: (0..shards).map(|_| Mutex::default()).collect(),
        }
    }

    #[inline]
    pub fn is_active(&self, now: UnixMs) -> bool {
        now < self.ends_at.load(Relaxed)
    }

    pub fn stop(&self, now: UnixMs) {
        self.ends_at.fetch_min(now, Relaxed);
    }

    pub fn duration_ms(&self, now: UnixMs) -> i64 {
        (now.min(self.ends_at.load(Relaxed)) - self.started_at).max(0)
    }

    pub fn shard(&self, index: usize) -> MutexGuard<'_, ShardCounts> {
        self.shards[index].lock().unwrap()
    }

    pub fn totals(&self) -> Totals {
        let mut sum = Totals::default();
        for totals in (0..self.shards.len()).map(|index| self.shard(index).totals) {
            sum.all += totals.all;
            sum.in_slots += totals.in_slots;
            sum.sampled += totals.sampled;
            sum.own_nanos += totals.own_nanos;
        }
        sum
    }

    /// The heaviest of the keys that `is_visible` passes, first to last. A name counts for every database.
    pub fn hottest(
        &self,
        metric: fn(&ShardCounts) -> &HeavyHitters,
        is_visible: impl Fn(usize, &[u8]) -> bool,
    ) -> Vec<(Vec<u8>, u64)> {
        let shards = Vec::from_iter((0..self.shards.len()).map(|index| self.shard(index)));
        let mut weights = HashMap::<&[u8], u64>::new();
        for shard in &shards {
            let candidates = metric(shard).candidates.iter();
            for candidate in candidates.filter(|it| is_visible(it.db, &it.name)) {
                *weights.entry(&candidate.name[..]).or_default() += candidate.seen;
            }
        }
        let mut weights = Vec::from_iter(weights);
        let order = |&(name, weight): &(_, u64)| (std::cmp::Reverse(weight), name);
        if weights.len() > self.settings.count {
            weights.select_nth_unstable_by_key(self.settings.count, order);
            weights.truncate(self.settings.count);
        }
        weights.sort_unstable_by_key(order);
        weights.into_iter().map(|(name, weight)| (name.to_vec(), weight)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_turns_hot_late_is_found_among_many_cold_ones() {
        let mut hitters = HeavyHitters::default();
        for number in 0..40_000u32 {
            hitters.add(0, Key::new(&number.to_ne_bytes()), 10);
            if number >= 20_000 && number % 100 == 0 {
                hitters.add(0, Key::new(b"hot"), 10);
            }
            assert!(hitters.candidates.len() <= MAX_CANDIDATES);
        }
        let heaviest = hitters.candidates.iter().max_by_key(|it| it.seen).unwrap();
        assert_eq!(&heaviest.name[..], b"hot");
        assert!((1900..=2000).contains(&heaviest.seen), "{}", heaviest.seen);
    }
}
