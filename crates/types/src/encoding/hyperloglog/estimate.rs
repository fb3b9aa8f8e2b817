//! Otmar Ertl's estimator for HyperLogLog, which needs no table of corrections for bias.
//!
//! The order of the floating-point operations is part of the format: it decides the last digit of
//! the estimate, which is cached in the string.

use super::{HIGHEST_RANK, REGISTERS};
use minium_base::vectorise::vectorise;
use std::f64::consts::LN_2;

/// How many registers hold each rank. Six bits can spell more ranks than a hash can give.
pub struct Histogram([usize; 64]);

impl Default for Histogram {
    fn default() -> Self {
        Self([0; 64])
    }
}

impl Histogram {
    /// Few ranks occur, so a vector pass for each beats one pass that increments counters.
    pub fn of(ranks: &[u8; REGISTERS]) -> Self {
        let mut histogram = Self::default();
        vectorise(
            #[inline(always)]
            || {
                // A rare high rank then costs extra passes over its own block only.
                for block in ranks.as_chunks::<2048>().0 {
                    let (mut lowest, mut highest) = (u8::MAX, 0);
                    for &rank in block {
                        (lowest, highest) = (lowest.min(rank), highest.max(rank));
                    }
                    // Indexing by `rank` would make the compiler compare in lanes of 64 bits.
                    let totals = &mut histogram.0[lowest.into()..=highest.into()];
                    for (rank, total) in (lowest..).zip(totals) {
                        // Counts that fit in a byte let the compiler use every lane.
                        let mut counts = [0u8; 64];
                        for row in block.as_chunks::<64>().0 {
                            for (count, &other) in counts.iter_mut().zip(row) {
                                *count += u8::from(other == rank);
                            }
                        }
                        *total +=
                            counts.iter().map(|&count| u32::from(count)).sum::<u32>() as usize;
                    }
                }
            },
        );
        histogram
    }

    pub fn add(&mut self, rank: u8, registers: usize) {
        self.0[usize::from(rank)] += registers;
    }

    pub fn estimate(&self) -> i64 {
        let all = REGISTERS as f64;
        let saturated = all * tau(1.0 - self.0[HIGHEST_RANK] as f64 / all);
        let ordinary = self.0[1..HIGHEST_RANK]
            .iter()
            .rfold(saturated, |sum, &count| (sum + count as f64) / 2.0);
        let harmonic_sum = ordinary + all * sigma(self.0[0] as f64 / all);
        (0.5 / LN_2 * all * all / harmonic_sum).round() as i64
    }
}

/// Adds terms to `sum` until one is too small to change it.
fn converge(mut sum: f64, mut next_term: impl FnMut() -> f64) -> f64 {
    loop {
        let next = sum + next_term();
        if next == sum {
            return sum;
        }
        sum = next;
    }
}

/// The correction for the share of registers that are empty: x + Σ x^(2^k) 2^(k-1), from k = 1.
fn sigma(share: f64) -> f64 {
    if share == 1.0 {
        return f64::INFINITY;
    }
    let (mut power, mut weight) = (share, 0.5);
    converge(share, || {
        (power, weight) = (power * power, weight * 2.0);
        power * weight
    })
}

/// The correction for the share that are not saturated: (1 - x - Σ (1 - x^(2^-k))² 2^-k) / 3.
fn tau(share: f64) -> f64 {
    if share == 0.0 {
        return 0.0;
    }
    let (mut root, mut weight) = (share, 1.0);
    let sum = converge(1.0 - share, || {
        (root, weight) = (root.sqrt(), weight / 2.0);
        -(1.0 - root) * (1.0 - root) * weight
    });
    sum / 3.0
}
