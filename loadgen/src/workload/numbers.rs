//! The numbers that stand in for `__rand_int__`, each drawn in constant time.

use std::sync::Arc;

use fastrand::Rng;

use super::{Distribution, Load};

#[derive(Clone)]
pub enum Numbers {
    Uniform { keyspace: u64 },
    Zipf(Arc<[Column]>),
    Sequential { next: u64, keyspace: u64 },
}

impl Numbers {
    pub fn new(load: &Load) -> Self {
        let keyspace = load.keyspace.unwrap_or(1);
        match load.distribution {
            Distribution::Uniform => Self::Uniform { keyspace },
            Distribution::Zipf => Self::Zipf(zipf_columns(keyspace, load.zipf_exponent).into()),
            Distribution::Sequential => Self::Sequential { next: 0, keyspace },
        }
    }

    /// Makes a sequence go on as if `drawn` numbers had been taken from its start.
    pub fn resume_after(&mut self, drawn: u64) {
        if let Self::Sequential { next, keyspace } = self {
            *next = drawn % *keyspace;
        }
    }

    #[inline(always)]
    pub fn draw(&mut self, rng: &mut Rng) -> u64 {
        match self {
            Self::Uniform { keyspace } => below(*keyspace, rng),
            Self::Zipf(columns) => {
                let column = &columns[below(columns.len() as u64, rng) as usize];
                let band = column.bands[usize::from(rng.u64(..) > column.threshold)];
                band.first + below(band.width, rng)
            }
            Self::Sequential { next, keyspace } => {
                let number = *next;
                *next = if number + 1 == *keyspace { 0 } else { number + 1 };
                number
            }
        }
    }
}

/// Without a rejection step; the bias is under one in ten million for the largest keyspace.
#[inline(always)]
fn below(bound: u64, rng: &mut Rng) -> u64 {
    ((u128::from(rng.u64(..)) * u128::from(bound)) >> 64) as u64
}

/// Neighbouring ranks that are treated as equally likely.
#[derive(Clone, Copy)]
struct Band {
    first: u64,
    width: u64,
}

/// One column of an alias table: a draw up to `threshold` takes the first band.
#[derive(Clone)]
pub struct Column {
    threshold: u64,
    bands: [Band; 2],
}

/// The first 256 ranks have a band each, and later bands span under 1% of their rank. That keeps
/// the table in cache for any keyspace, and spares each draw the powers of an exact method.
fn zipf_columns(keyspace: u64, exponent: f64) -> Vec<Column> {
    let (mut columns, mut heights, mut first) = (Vec::new(), Vec::new(), 0);
    while first < keyspace {
        let width = (first / 128).clamp(1, keyspace - first);
        let middle_rank = first as f64 + (width + 1) as f64 / 2.0;
        heights.push(width as f64 * middle_rank.powf(-exponent));
        columns.push(Column { threshold: u64::MAX, bands: [Band { first, width }; 2] });
        first += width;
    }
    let mean = heights.iter().sum::<f64>() / heights.len() as f64;
    let (mut short, mut tall): (Vec<_>, Vec<_>) =
        (0..heights.len()).partition(|&i| heights[i] < mean);
    while let (Some(taker), Some(giver)) = (short.pop(), tall.pop()) {
        columns[taker].threshold = (heights[taker] / mean * u64::MAX as f64) as u64;
        columns[taker].bands[1] = columns[giver].bands[0];
        heights[giver] -= mean - heights[taker];
        if heights[giver] < mean { short.push(giver) } else { tall.push(giver) }
    }
    columns
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zipf_draws_follow_the_law_from_head_to_tail() {
        const DRAWS: usize = 200_000;
        for (keyspace, exponent) in [(1, 0.99), (10, 2.0), (100_000, 0.99), (100_000, 0.5)] {
            let mut numbers = Numbers::Zipf(zipf_columns(keyspace, exponent).into());
            let mut rng = Rng::with_seed(1);
            let drawn: Vec<_> = (0..DRAWS).map(|_| numbers.draw(&mut rng)).collect();
            assert!(drawn.iter().all(|&number| number < keyspace));
            let mass =
                |ranks: u64| (1..=ranks).map(|rank| (rank as f64).powf(-exponent)).sum::<f64>();
            for ranks in [1, 2, 10, 300, 5000, 60_000].map(|ranks| ranks.min(keyspace)) {
                let share =
                    drawn.iter().filter(|&&number| number < ranks).count() as f64 / DRAWS as f64;
                let law = mass(ranks) / mass(keyspace);
                assert!(
                    (share - law).abs() < 0.005,
                    "top {ranks} of {keyspace}: {share} for {law}"
                );
            }
        }
    }

    #[test]
    fn a_sequence_wraps_around() {
        let mut numbers = Numbers::Sequential { next: 0, keyspace: 3 };
        numbers.resume_after(4);
        assert_eq!([(); 4].map(|()| numbers.draw(&mut Rng::with_seed(0))), [1, 2, 0, 1]);
    }
}
