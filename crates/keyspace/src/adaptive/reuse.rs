//! How soon keys are used again, by their count of uses and their idle time.
//!
//! A sample of keys is followed, whether they stay in the cache or not. Each adds the time that it waits
//! to the **exposure** of its class and age, and a hit when it is used. Their ratio is the hazard rate.
//! Commands record none of this: a use is noticed when eviction next looks at the key.

use super::TURNOVER;
use crate::access::USE;
use minium_base::memory::Account;

pub const CLASSES: usize = 11;
/// Four to each doubling of the idle time, up to 64 turnovers.
pub const AGES: usize = 48;

/// In hits a tick.
pub type Densities = [[f32; AGES]; CLASSES];

/// The sample has between half this and this many of the cache's keys, or else all of them.
const MAX_SAMPLED: usize = 4096;
/// So as many keys are followed for each that is in the cache.
const WAYS: usize = 4;
const MIN_BUCKETS: usize = 64;

const TICKS_PER_STEP: i64 = TURNOVER / 8;
/// Keeps a tiny cache from spending its time on learning.
const MIN_LOOKS_PER_STEP: usize = 1024;
/// How much of the evidence outlasts a step.
const RETAINED: f32 = 0.97;
/// How much the evidence of the class below counts. The keys of a loop all move up a class together,
/// into one of which nothing is yet known.
const BORROWED: f32 = 0.3;
/// How many hits' worth of evidence `assumed_hazard` counts as.
const ASSUMED_HITS: f32 = 0.1;

/// The least weight of each class but the first.
const CLASS_STARTS: [u8; CLASSES - 1] = [5, 7, 9, 11, 14, 17, 22, 32, 56, 104];
const _: () = assert!(CLASS_STARTS[0] == USE + 1);

#[inline]
pub fn class_of(weight: u8) -> usize {
    CLASS_STARTS.iter().filter(|&&start| weight >= start).count()
}

#[inline]
pub fn age_of(idle: u16) -> usize {
    let shift = (idle | 8).ilog2() - 2;
    ((shift as usize - 1) * 4 + usize::from(idle >> shift)).min(AGES - 1)
}

/// The idle time at which an age begins.
fn start_of(age: usize) -> u16 {
    (if age < 4 { age * 2 } else { (4 + age % 4) << (age / 4) }) as u16
}

/// Where there is no evidence: more uses are better, and so are later ones.
fn assumed_hazard(class: usize, age: usize) -> f32 {
    (class + 1) as f32 / (8.0 * (f32::from(start_of(age)) + TURNOVER as f32 / 4.0))
}

#[derive(Clone, Copy, Default)]
struct Followed {
    /// 0 if the place is free.
    fingerprint: u16,
    class: u8,
    used_at: u16,
    /// The idle time up to which its exposure has been counted.
    counted: u16,
}

struct Evidence {
    hits: [[f32; AGES]; CLASSES],
    /// In ticks.
    exposure: [[f32; AGES]; CLASSES],
}

impl Evidence {
    /// Counts the wait of `key` up to `time`, and says how long it was. One that has outlived the last age
    /// is dropped, before its time wraps.
    fn expose(&mut self, key: &mut Followed, time: u16) -> Option<u16> {
        let idle = time.wrapping_sub(key.used_at);
        if idle >= start_of(AGES) {
            key.fingerprint = 0;
            return None;
        }
        while key.counted < idle {
            let age = age_of(key.counted);
            let end = start_of(age + 1).min(idle);
            self.exposure[usize::from(key.class)][age] += f32::from(end - key.counted);
            key.counted = end;
        }
        Some(idle)
    }

    fn densities(&self) -> Densities {
        let (mut hits, mut exposure) = ([0.0; AGES], [0.0; AGES]);
        std::array::from_fn(|class| {
            best_densities(std::array::from_fn(|age| {
                hits[age] = hits[age] * BORROWED + self.hits[class][age];
                exposure[age] = exposure[age] * BORROWED + self.exposure[class][age];
                (hits[age] + ASSUMED_HITS)
                    / (exposure[age] + ASSUMED_HITS / assumed_hazard(class, age))
            }))
        })
    }
}

/// For a key of each age, the most hits a tick that keeping it until some later age would give.
fn best_densities(hazards: [f32; AGES]) -> [f32; AGES] {
    // The chance that a key which reaches an age is used at that age.
    let chances: [f32; AGES] = std::array::from_fn(|age| {
        -(-hazards[age] * f32::from(start_of(age + 1) - start_of(age))).exp_m1()
    });
    std::array::from_fn(|from| {
        let (mut waiting, mut hits, mut ticks, mut best) = (1.0, 0.0, 0.0, hazards[from]);
        for (chance, hazard) in chances.iter().zip(hazards).skip(from) {
            hits += waiting * chance;
            ticks += waiting * chance / hazard;
            best = best.max(hits / ticks);
            waiting *= 1.0 - chance;
            if waiting < 0.001 {
                break;
            }
        }
        best
    })
}

pub struct Reuse {
    followed: Box<[[Followed; WAYS]]>,
    sample_bits: u32,
    /// The next bucket to have its exposure counted. Nothing else would come to keys that have left.
    cursor: usize,
    evidence: Evidence,
    stepped_at: i64,
    /// Since the last step: how many keys were looked at, and the sum of their `log_size`.
    looks: usize,
    sizes: i64,
}

impl Reuse {
    pub fn new() -> Box<Self> {
        let _account = Account::Server.enter();
        let evidence = Evidence { hits: [[0.0; AGES]; CLASSES], exposure: [[0.0; AGES]; CLASSES] };
        let (followed, sample_bits, cursor, stepped_at, looks, sizes) = Default::default();
        Box::new(Self { followed, sample_bits, cursor, evidence, stepped_at, looks, sizes })
    }

    /// Fits the sample to a cache of so many keys, and returns how many bits choose it. A change loses
    /// track of the keys, so a small one is not made.
    pub fn fit(&mut self, keys: usize) -> u32 {
        let (wanted, buckets) = ((keys >> self.sample_bits).max(MIN_BUCKETS), self.followed.len());
        if !(buckets * 2 / 3..=buckets * 3 / 2).contains(&wanted) {
            let _account = Account::Server.enter();
            self.sample_bits = keys.div_ceil(MAX_SAMPLED).next_power_of_two().ilog2();
            let buckets = (keys >> self.sample_bits).max(MIN_BUCKETS);
            (self.followed, self.cursor) = (vec![Default::default(); buckets].into(), 0);
        }
        self.sample_bits
    }

    pub fn note_size(&mut self, log_size: i64) {
        (self.looks, self.sizes) = (self.looks + 1, self.sizes + log_size);
    }

    pub fn typical_size(&self) -> Option<i64> {
        self.sizes.checked_div(self.looks as i64)
    }

    pub fn observe(&mut self, identity: u64, class: usize, idle: u16, is_new: bool, now: i64) {
        let Self { followed, evidence, cursor, .. } = self;
        let (now, fingerprint) = (now as u16, (identity as u16).max(1));
        let used_at = now.wrapping_sub(idle);
        *cursor = if *cursor + 1 < followed.len() { *cursor + 1 } else { 0 };
        for key in followed[*cursor].iter_mut().filter(|key| key.fingerprint != 0) {
            evidence.expose(key, now);
        }

        // The sample has made the leading bits 0.
        let index = (usize::from((identity >> 16) as u16) * followed.len()) >> 16;
        let bucket = &mut followed[index];
        let place = match bucket.iter_mut().find(|key| key.fingerprint == fingerprint) {
            Some(key) if key.used_at == used_at && !is_new => return,
            Some(key) => {
                if let Some(waited) = evidence.expose(key, used_at) {
                    evidence.hits[usize::from(key.class)][age_of(waited)] += 1.0;
                }
                key
            }
            None => {
                let staleness = |key: &&mut Followed| {
                    let idle = i64::from(now.wrapping_sub(key.used_at));
                    (key.fingerprint == 0, idle - i64::from(key.class) * TURNOVER / 4)
                };
                bucket.iter_mut().max_by_key(staleness).expect("a bucket has places")
            }
        };
        *place = Followed { fingerprint, class: class as u8, used_at, counted: idle };
    }

    pub fn is_due(&self, now: i64) -> bool {
        now >= self.stepped_at + TICKS_PER_STEP && self.looks >= MIN_LOOKS_PER_STEP
    }

    /// Takes a step: says what the evidence shows, and discounts it.
    pub fn learn(&mut self, now: i64) -> Densities {
        let densities = self.evidence.densities();
        let Evidence { hits, exposure } = &mut self.evidence;
        for count in hits.as_flattened_mut().iter_mut().chain(exposure.as_flattened_mut()) {
            // Arithmetic on subnormal numbers is slow.
            *count = if *count < 1e-6 { 0.0 } else { *count * RETAINED };
        }
        (self.stepped_at, self.looks, self.sizes) = (now, 0, 0);
        densities
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ages_cover_every_idle_time_in_order() {
        for age in 0..AGES {
            assert!((start_of(age)..start_of(age + 1)).all(|idle| age_of(idle) == age), "{age}");
        }
        assert_eq!((start_of(0), age_of(u16::MAX)), (0, AGES - 1));
    }

    #[test]
    fn with_no_evidence_more_and_later_uses_are_better() {
        let densities = Reuse::new().learn(0);
        assert!(densities.iter().all(|class| class.is_sorted_by(|young, old| young > old)));
        assert!((0..AGES).all(|age| densities.is_sorted_by_key(|class| class[age])));
    }

    #[test]
    fn a_key_in_a_loop_gains_until_its_turn_and_one_that_is_never_used_has_nothing() {
        let (mut reuse, mut random) = (Reuse::new(), fastrand::Rng::with_seed(1));
        reuse.fit(1000);
        let looping = Vec::from_iter((0..500).map(|_| random.u64(..)));
        // The clock's 16 bits wrap on the way.
        for now in 64_000..67_000 {
            reuse.observe(looping[now as usize % 500], 1, 0, false, now);
            reuse.observe(random.u64(..), 8, 0, true, now);
        }
        let densities = reuse.learn(67_000);
        let [early, late, overdue] = [10, 400, 700].map(|idle| densities[1][age_of(idle)]);
        assert!((0.6..1.1).contains(&(early * 500.0)) && late > early * 3.0, "{early} {late}");
        assert!(overdue < early && densities[8][age_of(10)] < early / 10.0, "{densities:?}");
    }
}
