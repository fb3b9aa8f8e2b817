//! The `adaptive` eviction policy's clock, and its balance between recency and frequency.
//!
//! A key's rank is the time of its last use, plus a **credit** that grows with its count of uses. With
//! no credit that is LRU, and with a large one LFU. A key that a scan has read once has none, so it
//! soon goes.
//!
//! The credits tune themselves. Eviction is as good as it can be when every class of victim is equally
//! missed, so a sample of victims is remembered, and a class whose victims come back sooner than those
//! that were used once is given more credit. The sample's size is fixed, so no key costs more.
//!
//! Time is counted in **turnovers**, in each of which `maxmemory` is written. So a cache that turns
//! over in a second behaves like one that takes a week.

use minium_base::memory::Account;
use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};

/// Ticks in a turnover.
pub(crate) const TURNOVER: i64 = 256;
const TICK_BITS: u32 = 16;

const CLASSES: usize = 8;
/// In turnovers: about half of one for each doubling of the uses.
const FIRST_CREDITS: [f32; CLASSES] = [0.0, 0.5, 0.8, 1.05, 1.35, 1.7, 2.15, 2.65];
const MIN_CREDIT: f32 = 0.02;
const MAX_CREDIT: f32 = 32.0;

const REMEMBERED: usize = 8192;
/// A victim that comes back this many ticks later is missed half as much.
const HALF_LIFE: f32 = TURNOVER as f32 / 4.0;
const STEPS_PER_TURNOVER: usize = 16;
const MIN_VICTIMS_PER_STEP: usize = 64;
/// The most that a step changes the logarithm of a credit by.
const STEP: f32 = 0.1;
/// How much of the evidence outlasts a step.
const RETAINED: f32 = 0.9;

fn class_of(uses: u8) -> usize {
    match uses {
        ..=3 => usize::from(uses.max(1) - 1),
        4 => 3,
        5..8 => 4,
        8..14 => 5,
        14..28 => 6,
        _ => 7,
    }
}

/// A key is in the sample if this many of its hash's bits are 0, in a cache of so many keys.
fn sample_bits(keys: usize) -> u32 {
    keys.div_ceil(REMEMBERED).next_power_of_two().ilog2()
}

/// Where a key of the sample is remembered, and its fingerprint, which is never 0.
fn place_in_sample(hash: u64, keys: usize) -> Option<(usize, u16)> {
    let mixed = (hash ^ hash >> 29).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    (mixed.leading_zeros() >= sample_bits(keys))
        .then_some(((mixed >> 16) as usize % REMEMBERED, (mixed as u16).max(1)))
}

#[derive(Clone, Copy, Default)]
struct Victim {
    fingerprint: u16,
    class: u8,
    evicted_at: u32,
}

struct Evidence {
    victims: Box<[Victim]>,
    /// By class: how many were evicted, and how much they were missed.
    evicted: [f32; CLASSES],
    missed: [f32; CLASSES],
    since_step: usize,
    credits: [f32; CLASSES],
}

impl Evidence {
    fn new() -> Box<Self> {
        let _account = Account::Server.enter();
        let victims = vec![Victim::default(); REMEMBERED].into();
        let (evicted, missed, since_step) = Default::default();
        Box::new(Self { victims, evicted, missed, since_step, credits: FIRST_CREDITS })
    }

    fn step(&mut self) {
        let total = |counts: &[f32]| 1.0 + counts.iter().sum::<f32>();
        let mean = total(&self.missed) / total(&self.evicted);
        // A class with few victims comes out near the mean.
        let regret =
            |class: usize| ((self.missed[class] + 1.0) / (self.evicted[class] * mean + 1.0)).ln();
        for class in 1..CLASSES {
            let factor = (STEP * (regret(class) - regret(0)).clamp(-1.0, 1.0)).exp();
            self.credits[class] = (self.credits[class] * factor).clamp(MIN_CREDIT, MAX_CREDIT);
            // More uses never earn less.
            if let [fewer, more] = &mut self.credits[class - 1..=class]
                && *more < *fewer
            {
                *fewer = fewer.midpoint(*more);
                *more = *fewer;
            }
        }
        self.evicted.iter_mut().chain(&mut self.missed).for_each(|count| *count *= RETAINED);
        self.since_step = 0;
    }
}

/// All shards share one, so that their ranks can be compared.
#[repr(align(128))]
pub(crate) struct Tuner {
    /// In ticks, with `TICK_BITS` of fraction.
    clock: AtomicU64,
    /// In ticks.
    credits: [AtomicI64; CLASSES],
    evidence: Mutex<Option<Box<Evidence>>>,
}

fn in_ticks(turnovers: f32) -> i64 {
    (turnovers * TURNOVER as f32) as i64
}

impl Tuner {
    pub fn new() -> Self {
        let credits = FIRST_CREDITS.map(|credit| in_ticks(credit).into());
        Self { clock: 0.into(), credits, evidence: Mutex::default() }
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

    #[inline]
    pub fn credit(&self, uses: u8) -> i64 {
        self.credits[class_of(uses)].load(Relaxed)
    }

    /// `keys` is about how many the whole cache has.
    pub fn note_evicted(&self, hash: u64, uses: u8, keys: usize) {
        let Some((place, fingerprint)) = place_in_sample(hash, keys) else { return };
        let (class, mut evidence) = (class_of(uses), self.evidence.lock().unwrap());
        let evidence = evidence.get_or_insert_with(Evidence::new);
        evidence.victims[place] =
            Victim { fingerprint, class: class as u8, evicted_at: self.now() as u32 };
        evidence.evicted[class] += 1.0;
        evidence.since_step += 1;
        let period = (keys >> sample_bits(keys)) / STEPS_PER_TURNOVER;
        if evidence.since_step >= period.max(MIN_VICTIMS_PER_STEP) {
            evidence.step();
            for (shared, credit) in self.credits.iter().zip(evidence.credits) {
                shared.store(in_ticks(credit), Relaxed);
            }
        }
    }

    /// For a key that was made since eviction last looked at its place, and was used at `time`.
    pub fn note_added(&self, hash: u64, time: i64, keys: usize) {
        let Some((place, fingerprint)) = place_in_sample(hash, keys) else { return };
        let Some(evidence) = &mut *self.evidence.lock().unwrap() else { return };
        if evidence.victims[place].fingerprint == fingerprint {
            let Victim { class, evicted_at, .. } = std::mem::take(&mut evidence.victims[place]);
            let absence = ((time as u32).wrapping_sub(evicted_at) as i32).max(0);
            evidence.missed[usize::from(class)] += (-absence as f32 / HALF_LIFE).exp2();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credit_goes_to_whichever_victims_come_back() {
        let credit_if_missed = |missed_uses: u8| {
            let (tuner, mut random) = (Tuner::new(), fastrand::Rng::with_seed(1));
            for uses in [1, 2].into_iter().cycle().take(4000) {
                let hash = random.u64(..);
                tuner.note_evicted(hash, uses, 1000);
                if uses == missed_uses {
                    tuner.note_added(hash, tuner.now(), 1000);
                }
            }
            assert_eq!(tuner.credit(1), 0);
            tuner.credit(2)
        };
        let first = Tuner::new().credit(2);
        assert!(credit_if_missed(1) < first / 4 && credit_if_missed(2) > first * 2);
    }
}
