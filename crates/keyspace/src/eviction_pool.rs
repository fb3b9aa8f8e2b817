//! One shard's next victims: the best of those that it has sampled.
//!
//! Samples are taken by a cursor that goes round each table, not at random. Every key is therefore
//! looked at once in each pass, and no cold key lingers for want of being drawn.

use crate::adaptive::{self, History, Tuner};
use crate::state::{Rank, ShardSummaries};
use crate::table::rehash;
use crate::{Record, Table};
use arrayvec::ArrayVec;
use minium_base::UnixMs;
use minium_base::config::{Config, Policy, Victims};
use minium_types::encoding::segmented::Place;
use std::cmp::Reverse;

/// How many victims one round of sampling is for.
pub const ROUND: usize = 16;
const MAX_KEPT: usize = 4 * ROUND;
/// Where few keys have deadlines, a round passes over this many others at most.
const MAX_PASSED_OVER: usize = 16 << 10;
const LOADED_AT_ONCE: usize = 32;

#[derive(Clone, Copy)]
struct Candidate {
    rank: Rank,
    /// Orders equal ranks.
    tiebreak: u16,
    db: u16,
    hash: u64,
}

#[derive(Default)]
pub struct EvictionPool {
    /// The best last.
    candidates: Vec<Candidate>,
    /// The policy that the ranks are of.
    policy: Policy,
    /// How many more may be taken before the next round.
    left_in_round: usize,
    keys_at_last_round: usize,
    /// What the shard has added since it last advanced the adaptive policy's clock.
    added_bytes: usize,
    history: History,
}

/// Ranks taken at different times can be compared. Only an adaptive one changes with time.
#[inline]
fn rank(record: &Record, config: &Config, now: UnixMs, tuner: &Tuner) -> Option<Rank> {
    let policy = config.maxmemory_policy;
    let deadline = if policy.is_volatile { record.deadline()? } else { 0 };
    match policy.victims {
        Victims::None => None,
        Victims::Random => Some(0),
        Victims::SoonestToExpire => Some(deadline),
        Victims::LeastRecent => Some(record.last_used(now)),
        Victims::LeastFrequent => Some(record.fades_at(now, config)),
        Victims::Adaptive => Some(tuner.rank(record)),
    }
}

fn evictable(table: &Table, policy: Policy) -> usize {
    if policy.is_volatile { table.deadlines().0 } else { table.len() }
}

impl EvictionPool {
    /// Brings the summary of the shard that has `tables` up to date, and says whether it is stale.
    pub fn publish(
        &mut self,
        summaries: &ShardSummaries,
        shard: usize,
        tables: &[Table],
        policy: Policy,
    ) -> bool {
        if self.policy != policy {
            *self = Self { policy, ..Self::default() };
        }
        let keys = tables.iter().map(|table| evictable(table, policy)).sum();
        let is_stale = keys > self.keys_at_last_round + self.keys_at_last_round / 32;
        if keys == 0 {
            self.history.fit(0, 0);
        }
        self.keys_at_last_round = self.keys_at_last_round.min(keys);
        let rank = self.candidates.last().map_or(0, |best| best.rank);
        summaries.publish(shard, keys, rank, is_stale);
        is_stale
    }

    pub fn needs_round(&self) -> bool {
        self.left_in_round == 0 || self.candidates.is_empty()
    }

    /// Samples each database in proportion to its keys.
    pub fn run_round(&mut self, tables: &mut [Table], config: &Config, now: UnixMs) {
        let keys = tables.iter().map(|table| evictable(table, self.policy)).sum();
        (self.left_in_round, self.keys_at_last_round) = (ROUND, keys);
        if self.policy.is_adaptive() {
            let keyspace = &tables[0].keyspace;
            keyspace.tuner.prepare(|| keyspace.summaries.all_keys());
            self.history.fit(keys, keyspace.tuner.typical_bytes());
        }
        for (db, table) in tables.iter_mut().enumerate() {
            let own = evictable(table, self.policy);
            if own > 0 {
                let count = (ROUND * config.maxmemory_samples * own).div_ceil(keys).min(own);
                table.sample_cursor = self.sample(db as u16, table, count, config, now);
            }
        }
    }

    /// Returns where the table's cursor has got to.
    fn sample(
        &mut self,
        db: u16,
        table: &Table,
        mut count: usize,
        config: &Config,
        now: UnixMs,
    ) -> Place {
        let (records, is_volatile) = (table.records(), self.policy.is_volatile);
        let first_from = |place| {
            if is_volatile {
                records.first_scheduled_from(place)
            } else {
                records.first_from(place)
            }
        };
        let (mut cursor, mut passed_over) = (table.sample_cursor, 0);
        while count > 0 && passed_over < MAX_PASSED_OVER {
            let mut loading = ArrayVec::<&Record, LOADED_AT_ONCE>::new();
            while loading.len() < count.min(loading.capacity()) && passed_over < MAX_PASSED_OVER {
                let place = first_from(cursor).or_else(|| first_from(Place::default()));
                let place = place.expect("the table has keys to evict");
                cursor = place.next();
                let record = records.at(place);
                if is_volatile && record.mark() == 0 {
                    passed_over += 1;
                } else {
                    record.prefetch();
                    loading.push(record);
                }
            }
            count -= loading.len();
            let tuner = &table.keyspace.tuner;
            if self.policy.is_adaptive() {
                self.learn_from(db, &loading, tuner);
            }
            for record in loading {
                if let Some(rank) = rank(record, config, now, tuner) {
                    self.consider(db, record, rank);
                }
            }
        }
        cursor
    }

    fn learn_from(&mut self, db: u16, records: &[&Record], tuner: &Tuner) {
        let mut keys = ArrayVec::<_, LOADED_AT_ONCE>::new();
        for record in records {
            let (identity, is_new) = (adaptive::identity(db, rehash(record)), record.take_is_new());
            if is_new {
                self.history.prefetch(identity);
            }
            keys.push((record, identity, is_new));
        }
        for (record, identity, is_new) in keys {
            if is_new && let Some(weight) = self.history.take(identity) {
                // It has faded a little while the key was away.
                record.set_weight(record.weight() + weight - (weight + fastrand::u8(..8)) / 8);
            }
            tuner.observe(identity, record, is_new);
        }
    }

    #[inline]
    fn consider(&mut self, db: u16, record: &Record, rank: Rank) {
        let is_full = self.candidates.len() == MAX_KEPT;
        let order = |candidate: &Candidate| Reverse((candidate.rank, candidate.tiebreak));
        let own = Reverse((rank, fastrand::u16(..)));
        if is_full && own <= order(&self.candidates[0]) {
            return;
        }
        let hash = rehash(record);
        if self
            .candidates
            .iter()
            .any(|kept| kept.hash == hash && kept.db == db && kept.rank == rank)
        {
            return;
        }
        if is_full {
            self.candidates.remove(0);
        }
        let position = self.candidates.partition_point(|kept| order(kept) < own);
        self.candidates.insert(position, Candidate { rank, tiebreak: own.0.1, db, hash });
    }

    /// The best candidate that has not been used or removed since it was sampled, with its database.
    pub fn peek<'t>(
        &mut self,
        tables: &'t [Table],
        config: &Config,
        now: UnixMs,
    ) -> Option<(usize, &'t Record, Rank)> {
        loop {
            let best = *self.candidates.last()?;
            let table = &tables[usize::from(best.db)];
            let (found, tuner) = (table.find_by_hash(best.hash), &table.keyspace.tuner);
            let holds = |rank| {
                rank == best.rank
                    || self.policy.is_adaptive() && rank <= best.rank + adaptive::LEEWAY
            };
            match found.filter(|record| rank(record, config, now, tuner).is_some_and(holds)) {
                Some(record) => return Some((best.db.into(), record, best.rank)),
                None => _ = self.candidates.pop(),
            }
        }
    }

    pub fn history_bytes(&self) -> usize {
        self.history.bytes()
    }

    /// For the adaptive policy. Shards share its clock, so each writes to that only now and then.
    pub fn note_added_bytes(&mut self, bytes: usize, capacity: usize, tuner: &Tuner) {
        self.added_bytes += bytes;
        if self.added_bytes >= capacity >> 12 {
            tuner.advance(std::mem::take(&mut self.added_bytes), capacity);
        }
    }

    /// Drops the candidate that `peek` gave, whose `record` is about to be evicted.
    pub fn pop(&mut self, record: &Record) {
        if let Some(victim) = self.candidates.pop().filter(|_| self.policy.is_adaptive()) {
            self.history.remember(adaptive::identity(victim.db, victim.hash), record.weight());
        }
        self.left_in_round = self.left_in_round.saturating_sub(1);
    }
}
