//! The hit ratio that other values of `maxmemory` would give.
//!
//! Keys are sampled by hash, as in SHARDS, and their traffic is played to a miniature cache for each
//! size. Each is a real table under the real policy, so the curve holds for any policy. Only misses are
//! scaled up from the sample: hits depend too much on whether a few hot keys fall in it.

use crate::adaptive::INDEX_BYTES;
use crate::eviction_pool::EvictionPool;
use crate::state::reclaim::Cause;
use crate::{Access, Db, Key, KeyspaceState, Record, Table};
use minium_base::UnixMs;
use minium_base::config::Config;
use minium_base::memory::{Account, Usage};
use minium_types::encoding::segmented::Place;

/// The sizes, in percent of `maxmemory`.
pub const PERCENTS: [usize; 7] = [25, 50, 75, 100, 150, 200, 400];
const PRESENT: usize = 3;

/// The sample is halved when the miniature of the present size has more keys than this.
const MAX_KEYS: usize = 4096;
/// Earlier reads count half after this many more misses or reads in the sample, whichever is first.
const MISSES_PER_HALF_LIFE: usize = 4 * MAX_KEYS;
const READS_PER_HALF_LIFE: usize = 128 * MAX_KEYS;
/// After this many uses in the sample, the server's fixed costs are measured again.
const USES_PER_MEASUREMENT: usize = 1024;
/// How many keys are checked for expiry whenever one is added.
const CHECKED_PER_INSERT: usize = 4;

/// Stands for a key of one database.
#[derive(Clone, Copy)]
pub struct KeyId(u64);

impl KeyId {
    #[inline]
    pub fn new(db: usize, hash: u64) -> Self {
        let hash = hash.wrapping_add(db as u64);
        Self((hash ^ hash >> 31).wrapping_mul(0x94D0_49BB_1331_11EB))
    }

    /// Whether it is in a sample of one key in 2 to the power of `bits`.
    #[inline]
    pub fn is_sampled(self, bits: u32) -> bool {
        self.0.leading_zeros() >= bits
    }

    fn of(record: &Record) -> Self {
        Self(u64::from_ne_bytes(record.key().try_into().expect("a miniature's key")))
    }
}

/// A key as the real cache holds it.
#[derive(Clone, Copy)]
pub struct Stored {
    bytes: u32,
    deadline: Option<UnixMs>,
}

impl Stored {
    /// It leaves no trace, even if the key has expired.
    pub fn find(db: &Db<'_>, key: Key<'_>) -> Option<Self> {
        let record = db.stored(key).filter(|record| !record.has_expired(db.now()))?;
        let bytes = (record.footprint() + INDEX_BYTES).try_into().unwrap_or(u32::MAX);
        Some(Self { bytes, deadline: record.deadline() })
    }
}

/// What one command did with a key of the sample.
pub struct Use {
    pub id: KeyId,
    pub is_read: bool,
    pub existed: bool,
    pub after: Option<Stored>,
}

/// Each of its records holds the size of the key that it stands for.
struct Miniature {
    tables: [Table; 1],
    pool: EvictionPool,
    bytes: usize,
    capacity: usize,
    expiry_cursor: Place,
    /// Scaled up to all keys.
    misses: f64,
}

fn size_in(record: &Record) -> usize {
    let bytes = record.string().ok().and_then(|bytes| bytes.try_into().ok());
    u32::from_ne_bytes(bytes.expect("a miniature's value")) as usize
}

impl Miniature {
    fn new(config: &Config) -> Self {
        let tables = [Table::new(&KeyspaceState::detached(config, size_in))];
        let (pool, bytes, capacity, expiry_cursor, misses) = Default::default();
        Self { tables, pool, bytes, capacity, expiry_cursor, misses }
    }

    fn remove(&mut self, place: Place) {
        self.bytes -= size_in(self.tables[0].records().at(place));
        self.tables[0].remove(place, Cause::Server);
    }

    fn remove_id(&mut self, id: KeyId) {
        if let Some(place) = self.tables[0].locate(Key::new(&id.0.to_ne_bytes())) {
            self.remove(place);
        }
    }

    /// Says whether that was a read which would have missed.
    fn play(&mut self, used: &Use, config: &Config, now: UnixMs) -> bool {
        let (name, [table]) = (used.id.0.to_ne_bytes(), &mut self.tables);
        let key = Key::new(&name);
        let (place, access) =
            (table.locate(key), Access::new(config, now, || table.keyspace.tuner.now()));
        let found = place.map(|place| table.records().at(place));
        let (old_bytes, live) = (found.map_or(0, size_in), found.filter(|it| !it.has_expired(now)));
        match live {
            Some(record) if used.is_read => record.touch(&access, config, now),
            Some(record) if used.existed => record.touch_to_write(&access, config, now),
            // The real cache is being refilled after a miss that this one did not have.
            _ => {}
        }
        let is_miss = used.is_read && live.is_none();
        match (used.after, place) {
            (Some(Stored { bytes, deadline }), _) => {
                table.store_string(place, key, (&bytes.to_ne_bytes(), false), deadline, access);
                let added = (bytes as usize).saturating_sub(old_bytes);
                self.pool.note_added_bytes(added, self.capacity, &table.keyspace.tuner);
                self.bytes = self.bytes + bytes as usize - old_bytes;
                if added > 0 {
                    self.remove_some_expired(now);
                    self.make_room(used.id, config, now);
                }
            }
            (None, Some(place)) if used.existed || !used.is_read => self.remove(place),
            (None, _) => {}
        }
        is_miss
    }

    fn remove_some_expired(&mut self, now: UnixMs) {
        for _ in 0..CHECKED_PER_INSERT.min(self.tables[0].deadlines().0) {
            let place = self.tables[0].records().first_from(self.expiry_cursor);
            self.expiry_cursor = place.map_or(Place::default(), Place::next);
            if let Some(place) =
                place.filter(|&it| self.tables[0].records().at(it).has_expired(now))
            {
                self.remove(place);
            }
        }
    }

    /// If nothing can be evicted, the write that made `latest` is taken as refused.
    fn make_room(&mut self, latest: KeyId, config: &Config, now: UnixMs) {
        while self.bytes + self.pool.history_bytes() > self.capacity {
            let Self { pool, tables, .. } = self;
            pool.publish(&tables[0].keyspace.summaries, 0, tables, config.maxmemory_policy);
            if config.may_evict()
                && (pool.peek(tables, config, now).is_none() || pool.needs_round())
            {
                pool.run_round(tables, config, now);
            }
            let Some((_, victim, _)) = pool.peek(tables, config, now) else {
                return self.remove_id(latest);
            };
            pool.pop(victim);
            let victim = KeyId::of(victim);
            self.remove_id(victim);
        }
    }
}

struct Model {
    /// The server's, as for one shard.
    config: Config,
    miniatures: [Miniature; PERCENTS.len()],
    sample_bits: u32,
    /// Of all keys.
    reads: f64,
    /// In the sample, since earlier reads were last discounted.
    recent_reads: usize,
    recent_misses: usize,
    /// Uses in the sample until the next measurement.
    until_measurement: usize,
}

fn for_one_shard(config: &Config) -> Config {
    Config { shards: 1, cluster_enabled: false, ..config.clone() }
}

impl Model {
    fn new(config: &Config) -> Box<Self> {
        let config = for_one_shard(config);
        let miniatures = PERCENTS.map(|_| Miniature::new(&config));
        let (sample_bits, reads, recent_reads, recent_misses, until_measurement) =
            Default::default();
        Box::new(Self {
            config,
            miniatures,
            sample_bits,
            reads,
            recent_reads,
            recent_misses,
            until_measurement,
        })
    }

    fn discount(&mut self, factor: f64) {
        (self.reads, self.recent_reads, self.recent_misses) = (self.reads * factor, 0, 0);
        self.miniatures.iter_mut().for_each(|miniature| miniature.misses *= factor);
    }

    fn measure_capacities(&mut self, keyspace: &KeyspaceState) {
        let usage = Usage::measure();
        let fixed = keyspace.memory_limit.counted(&usage).saturating_sub(usage[Account::Data]);
        for (miniature, percent) in self.miniatures.iter_mut().zip(PERCENTS) {
            let limit = (self.config.maxmemory / 100).saturating_mul(percent);
            miniature.capacity = limit.saturating_sub(fixed) >> self.sample_bits;
        }
        self.until_measurement = USES_PER_MEASUREMENT;
    }

    fn halve_sample(&mut self) {
        (self.sample_bits, self.until_measurement) = (self.sample_bits + 1, 0);
        for miniature in &mut self.miniatures {
            let ids = miniature.tables[0].records().iter().map(KeyId::of);
            let dropped = Vec::from_iter(ids.filter(|id| !id.is_sampled(self.sample_bits)));
            dropped.into_iter().for_each(|id| miniature.remove_id(id));
        }
    }

    fn play(&mut self, used: &Use, keyspace: &KeyspaceState, now: UnixMs) {
        if !used.id.is_sampled(self.sample_bits) {
            return;
        }
        if self.until_measurement == 0 {
            self.measure_capacities(keyspace);
        }
        self.until_measurement -= 1;
        for (index, miniature) in self.miniatures.iter_mut().enumerate() {
            if miniature.play(used, &self.config, now) {
                miniature.misses += f64::from(self.sample_bits).exp2();
                self.recent_misses += usize::from(index == PRESENT);
            }
        }
        self.recent_reads += usize::from(used.is_read);
        if self.recent_misses >= MISSES_PER_HALF_LIFE || self.recent_reads >= READS_PER_HALF_LIFE {
            self.discount(0.5);
        }
        let [.., largest] = &self.miniatures;
        if self.miniatures[PRESENT].tables[0].len() > MAX_KEYS
            || largest.tables[0].len() > 5 * MAX_KEYS
        {
            self.halve_sample();
        }
    }
}

/// Empty while `miss-ratio-curve` is off, or there is no `maxmemory`.
#[derive(Default)]
pub struct MissCurve(Option<Box<Model>>);

impl MissCurve {
    /// Tables count as data, which the miniatures are not.
    fn edit(&mut self, edit: impl FnOnce(&mut Option<Box<Model>>)) {
        let (_account, before) = (Account::Data.enter(), Account::Data.of_this_thread());
        edit(&mut self.0);
        Account::Data.transfer(Account::Server, Account::Data.of_this_thread() - before);
    }

    /// It starts afresh under another limit or policy.
    pub fn configure(&mut self, config: &Config) {
        let limit_and_policy = |config: &Config| (config.maxmemory, config.maxmemory_policy);
        self.edit(|model| match model {
            _ if !config.miss_ratio_curve || config.maxmemory == 0 => *model = None,
            Some(model) if limit_and_policy(&model.config) == limit_and_policy(config) => {
                model.config = for_one_shard(config)
            }
            _ => *model = Some(Model::new(config)),
        });
    }

    /// For `KeyId::is_sampled`. `None` while it is off.
    pub fn sample_bits(&self) -> Option<u32> {
        self.0.as_ref().map(|model| model.sample_bits)
    }

    /// `uses` are the sample's part of a run of commands, which made `reads` in all.
    pub fn play(&mut self, uses: &[Use], reads: u64, keyspace: &KeyspaceState, now: UnixMs) {
        self.edit(|model| {
            let Some(model) = model else { return };
            model.reads += reads as f64;
            uses.iter().for_each(|used| model.play(used, keyspace, now));
        });
    }

    /// After a flush.
    pub fn forget_keys(&mut self) {
        self.edit(|model| *model = model.as_ref().map(|old| Model::new(&old.config)));
    }

    pub fn forget_reads(&mut self) {
        self.0.iter_mut().for_each(|model| model.discount(0.0));
    }

    /// At each of `PERCENTS`. `None` until there has been a read.
    pub fn hit_ratios(&self) -> Option<[f64; PERCENTS.len()]> {
        let model = self.0.as_ref().filter(|model| model.reads > 0.0)?;
        Some(model.miniatures.each_ref().map(|it| (1.0 - it.misses / model.reads).max(0.0)))
    }
}

/// Changes whenever a database is emptied.
pub fn flushes(db: &Db<'_>) -> u64 {
    db.shards().first().map_or(0, |shard| shard.flushes)
}
