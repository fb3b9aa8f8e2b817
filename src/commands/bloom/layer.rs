//! A Bloom filter of fixed size: one layer of a scalable filter.
//!
//! ```text
//! byte  0                 1
//!      +-----------------+-----------------------+
//! bit  | 7 6 5 4 3 2 1 0 | 15 14 13 12 11 10 9 8 | ...    a whole number of 64-bit words
//!      +-----------------+-----------------------+
//! ```
//!
//! An item sets the bits `start + i * step`, modulo their number, for each of the layer's probes.
//! Sizes and hashes are those of RedisBloom, so both give the same answers, false positives
//! included. The hash has no secret key, since the bits must outlive the process.

use minium_base::prefetch;
use minium_types::encoding::murmur;
use std::f64::consts::LN_2;

/// A few more than the least error rate calls for.
const MAX_PROBES: u64 = 1100;

/// An item's hashes, which serve for every layer.
#[derive(Clone, Copy)]
pub struct Fingerprint {
    start: u64,
    step: u64,
}

impl Fingerprint {
    #[inline]
    pub fn of(item: &[u8]) -> Self {
        let start = murmur::hash(item, murmur::MULTIPLIER);
        Self { start, step: murmur::hash(item, start) }
    }
}

#[derive(Clone)]
pub struct Layer {
    bits: Box<[u8]>,
    probes: u64,
    error_rate: f64,
    capacity: u64,
    len: u64,
}

impl Layer {
    /// A layer that errs at `error_rate` once it has `capacity` items, if `byte_limit` allows it.
    pub fn new(capacity: u64, error_rate: f64, byte_limit: usize) -> Option<Self> {
        let bits_per_item = -error_rate.ln() / (LN_2 * LN_2);
        // The cast saturates, so a rate that has dwindled to 0 is refused too.
        let words = ((capacity as f64 * bits_per_item) as usize).div_ceil(64).max(1);
        (words <= byte_limit / 8).then(|| Self {
            bits: vec![0; words * 8].into(),
            probes: (bits_per_item * LN_2).ceil() as u64,
            error_rate,
            capacity,
            len: 0,
        })
    }

    /// A layer that was stored, if its parts make sense.
    pub fn from_parts(
        bits: Box<[u8]>,
        probes: u64,
        error_rate: f64,
        capacity: u64,
        len: u64,
    ) -> Option<Self> {
        let is_sound = !bits.is_empty()
            && (1..=MAX_PROBES).contains(&probes)
            && (error_rate > 0.0 && error_rate < 1.0)
            && capacity >= len.max(1);
        is_sound.then_some(Self { bits, probes, error_rate, capacity, len })
    }

    pub fn probes(&self) -> u64 {
        self.probes
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bits
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.bits
    }

    pub fn bits_per_item(&self) -> f64 {
        -self.error_rate.ln() / (LN_2 * LN_2)
    }

    pub fn error_rate(&self) -> f64 {
        self.error_rate
    }

    pub fn capacity(&self) -> u64 {
        self.capacity
    }

    /// How many items were inserted.
    pub fn items(&self) -> u64 {
        self.len
    }

    /// The byte and the mask of each of an item's bits.
    #[inline]
    pub fn places(&self, item: Fingerprint) -> impl Iterator<Item = (usize, u8)> + use<> {
        let bits = self.bits.len() as u64 * 8;
        (0..self.probes).map(move |probe| {
            let bit = item.start.wrapping_add(item.step.wrapping_mul(probe)) % bits;
            ((bit / 8) as usize, 1 << (bit % 8))
        })
    }

    #[inline]
    pub fn contains(&self, item: Fingerprint) -> bool {
        self.places(item).all(|(byte, mask)| self.bits[byte] & mask != 0)
    }

    #[inline]
    pub fn insert(&mut self, item: Fingerprint) {
        self.places(item).for_each(|(byte, mask)| self.bits[byte] |= mask);
        self.len += 1;
    }

    pub fn prefetch(&self, item: Fingerprint) {
        self.places(item).for_each(|(byte, _)| prefetch(&raw const self.bits[byte]));
    }
}
