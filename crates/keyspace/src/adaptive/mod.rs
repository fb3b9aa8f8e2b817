//! The `adaptive` eviction policy: the key that promises the fewest hits for its memory goes first.
//!
//! That promise is a key's **hit density**, as in LHD. It is looked up by the key's count of uses and its
//! idle time, in a table that `reuse` learns from the traffic, and divided by the key's size. So the
//! policy acts as LRU where recency tells most, as LFU where frequency does, and keeps part of a loop
//! that does not fit. `history` lets a key that comes back go on from the count that it had.
//!
//! Time is counted in **turnovers**, in each of which `maxmemory` is written. So a cache that turns
//! over in a second behaves like one that takes a week.

mod history;
mod reuse;

pub(crate) use history::History;

use crate::Record;
use crate::access::USE;
use reuse::{AGES, CLASSES, Densities, Reuse, age_of, class_of};
use std::sync::Mutex;
use std::sync::atomic::{AtomicI32, AtomicI64, AtomicU32, AtomicU64, Ordering::Relaxed};

/// Ticks in a turnover.
pub(crate) const TURNOVER: i64 = 256;
const TICK_BITS: u32 = 16;

/// What twice the density, or half the size, adds to a rank.
pub(crate) const DOUBLING: i64 = 128;
/// A key stays a candidate until its rank has risen by more than this.
pub(crate) const LEEWAY: i64 = DOUBLING / 8;
/// Keeps ranks above 0, which stands for an unknown one.
const BASE_RANK: i64 = 128 * DOUBLING;

/// Size counts only from a quarter of the typical one to eight times that. Hits that come faster than
/// eviction looks at a key are not told apart, so a large key's density is too low.
const SMALLEST: i64 = -2 * DOUBLING;
const LARGEST: i64 = 3 * DOUBLING;
/// For the same reason, a key with this weight that was used this lately is not charged for its size.
const HOT_WEIGHT: u8 = 14 * USE;
const HOT_TICKS: i64 = TURNOVER / 8;

/// A key's share of a table that is two thirds full.
pub(crate) const INDEX_BYTES: usize = 13;

/// The logarithm in units of rank, taken as straight between powers of two.
#[inline]
fn log_size(bytes: usize) -> i64 {
    i64::from((bytes as f32).to_bits() >> (23 - DOUBLING.ilog2())) - 127 * DOUBLING
}

/// Shards and tables have used the bits of a key's hash, so these are new ones.
#[inline]
pub(crate) fn identity(db: u16, hash: u64) -> u64 {
    let mixed = (hash ^ hash >> 29).wrapping_add(db.into()).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    mixed ^ mixed >> 32
}

/// All shards share one, so that their ranks can be compared.
#[repr(align(128))]
pub(crate) struct Tuner {
    /// In ticks, with `TICK_BITS` of fraction.
    clock: AtomicU64,
    /// Logarithms, in units of rank.
    densities: [[AtomicI32; AGES]; CLASSES],
    /// The mean of `log_size`. It is 0 until keys have been seen, and then all count as equally large.
    typical_size: AtomicI64,
    /// A key is in the sample if this many of its identity's leading bits are 0.
    sample_bits: AtomicU32,
    /// The bytes that evicting a record would free.
    size_of: fn(&Record) -> usize,
    reuse: Mutex<Option<Box<Reuse>>>,
}

impl Tuner {
    pub fn new(size_of: fn(&Record) -> usize) -> Self {
        let densities = std::array::from_fn(|_| std::array::from_fn(|_| AtomicI32::new(0)));
        let (clock, typical_size, sample_bits, reuse) = Default::default();
        Self { clock, densities, typical_size, sample_bits, size_of, reuse }
    }

    #[inline]
    pub fn now(&self) -> i64 {
        (self.clock.load(Relaxed) >> TICK_BITS) as i64
    }

    /// `bytes` have been added to a cache of `capacity`.
    pub fn advance(&self, bytes: usize, capacity: usize) {
        let turnovers = (bytes as f64 / capacity.max(1) as f64).min(1.0);
        self.clock.fetch_add((turnovers * (TURNOVER << TICK_BITS) as f64) as u64, Relaxed);
    }

    /// All ranks rise with the clock, so that a shard which published one long ago is asked again.
    #[inline]
    pub fn rank(&self, record: &Record) -> i64 {
        let (now, weight) = (self.now(), record.weight());
        let idle = record.idle_ticks(now);
        let density = self.densities[class_of(weight)][age_of(idle)].load(Relaxed);
        let size = match self.typical_size.load(Relaxed) {
            0 => 0,
            _ if weight >= HOT_WEIGHT && i64::from(idle) < HOT_TICKS => SMALLEST,
            typical => (log_size((self.size_of)(record)) - typical).clamp(SMALLEST, LARGEST),
        };
        BASE_RANK + now + i64::from(density) - size
    }

    /// About how many bytes most keys take, or 1 if none has been seen.
    pub fn typical_bytes(&self) -> usize {
        (self.typical_size.load(Relaxed) as f32 / DOUBLING as f32).exp2() as usize
    }

    /// Call it before ranking a round of keys.
    pub fn prepare(&self, all_keys: impl FnOnce() -> usize) {
        // Another shard has it, and the next round will do as well.
        let Ok(mut reuse) = self.reuse.try_lock() else { return };
        if reuse.as_ref().is_some_and(|reuse| !reuse.is_due(self.now())) {
            return;
        }
        let reuse = reuse.get_or_insert_with(Reuse::new);
        self.sample_bits.store(reuse.fit(all_keys()), Relaxed);
        if let Some(size) = reuse.typical_size() {
            self.typical_size.store(size, Relaxed);
        }
        self.publish(&reuse.learn(self.now()));
    }

    fn publish(&self, densities: &Densities) {
        for (shared, density) in self.densities.as_flattened().iter().zip(densities.as_flattened())
        {
            shared.store((density.log2() * DOUBLING as f32) as i32, Relaxed);
        }
    }

    /// Eviction is looking at a key. `is_new` if it is the first time since the key was made.
    #[inline]
    pub fn observe(&self, identity: u64, record: &Record, is_new: bool) {
        if identity.leading_zeros() >= self.sample_bits.load(Relaxed)
            && let Some(reuse) = &mut *self.reuse.lock().unwrap()
        {
            let now = self.now();
            reuse.note_size(log_size((self.size_of)(record)));
            reuse.observe(identity, class_of(record.weight()), record.idle_ticks(now), is_new, now);
        }
    }
}
