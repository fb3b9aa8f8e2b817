//! Merged centroids in order, and the estimates that they give.
//!
//! Half of a centroid's weight lies on each side of its mean, spread evenly towards its neighbour's. A
//! single observation lies exactly at its value, as do the least and the greatest.

use super::{Centroid, sort};
use minium_base::memory::footprint;
use std::f64::consts::TAU;

#[derive(Clone)]
pub struct Summary {
    pub(super) centroids: Box<[Centroid]>,
    /// The weight before each centroid, and then the total.
    before: Box<[f64]>,
    min: f64,
    max: f64,
}

/// Sorts them, and merges each into the last while that stays within the size for its quantile `q`:
/// `2π n ln(n) q (1 - q) / compression`, of `n` observations.
pub(super) fn merge_neighbours(centroids: &mut Vec<Centroid>, total: u64, compression: u64) {
    sort(centroids);
    let total = total as f64;
    let (scale, mut before) = (compression as f64 / (TAU * total * total.ln()), 0.0);
    let room_at = |weight: f64| weight / total * (1.0 - weight / total);
    centroids.dedup_by(|next, last| {
        let joint = (last.weight + next.weight) as f64;
        let fits = joint * scale <= room_at(before).min(room_at(before + joint));
        if fits {
            let shift = (next.mean - last.mean) * next.weight as f64 / joint;
            let mean = if shift.is_finite() {
                last.mean + shift
            } else {
                between(last.mean, last.weight as f64, next.mean, next.weight as f64)
            };
            *last = Centroid { mean: mean.min(next.mean), weight: last.weight + next.weight };
        } else {
            before += last.weight as f64;
        }
        fits
    });
}

/// The weighted mean of two values in order.
fn between(low: f64, low_weight: f64, high: f64, high_weight: f64) -> f64 {
    let total = low_weight + high_weight;
    let mut mean = (low * low_weight + high * high_weight) / total;
    if !mean.is_finite() {
        mean = low * (low_weight / total) + high * (high_weight / total);
    }
    mean.min(high).max(low)
}

/// The weight that is spread on each side of the mean.
fn spread(centroid: Centroid) -> f64 {
    if centroid.weight == 1 { 0.0 } else { centroid.weight as f64 / 2.0 }
}

impl Summary {
    pub(super) fn new(centroids: &[Centroid], [min, max]: [f64; 2]) -> Self {
        let mut sum = 0;
        let sums = centroids.iter().map(|centroid| {
            sum += centroid.weight;
            sum as f64
        });
        Self {
            centroids: centroids.into(),
            before: [0.0].into_iter().chain(sums).collect(),
            min,
            max,
        }
    }

    pub(super) fn heap_bytes(&self) -> usize {
        footprint(size_of_val(&*self.centroids)) + footprint(size_of_val(&*self.before))
    }

    fn total(&self) -> f64 {
        self.before[self.centroids.len()]
    }

    /// The rank at which the spread after the centroid at `index` starts.
    fn rank_after(&self, index: usize) -> f64 {
        self.before[index + 1] - spread(self.centroids[index])
    }

    /// The value below which this share of the observations lie. NaN without any.
    pub fn quantile(&self, share: f64) -> f64 {
        let (rank, total) = (share * self.total(), self.total());
        let (first, last) = match *self.centroids {
            [] => return f64::NAN,
            [only] => return only.mean,
            [first, .., last] => (first, last),
        };
        if rank < 1.0 {
            return self.min;
        } else if rank < spread(first) {
            return between(self.min, spread(first) - rank, first.mean, rank - 1.0);
        } else if rank >= total - 1.0 {
            return self.max;
        } else if total - rank <= spread(last) {
            return between(last.mean, total - rank - 1.0, self.max, spread(last) - (total - rank));
        }
        let within = self.before.partition_point(|&before| before <= rank) - 1;
        let centroid = self.centroids[within];
        if centroid.weight == 1 {
            return centroid.mean;
        }
        let left = within - usize::from(rank < self.rank_after(within));
        let [low, high] = [self.centroids[left], self.centroids[left + 1]];
        let end = self.before[left + 1] + spread(high);
        between(low.mean, end - rank, high.mean, rank - self.rank_after(left))
    }

    /// The share of the observations below `value`, with half of those equal to it. NaN without any.
    pub fn share_below(&self, value: f64) -> f64 {
        let total = self.total();
        let (first, last) = match *self.centroids {
            [] => return f64::NAN,
            _ if value < self.min => return 0.0,
            _ if value > self.max => return 1.0,
            [_] => return 0.5,
            [first, .., last] => (first, last),
        };
        let lower = self.centroids.partition_point(|centroid| centroid.mean < value);
        let equal = self.centroids[lower..].partition_point(|centroid| centroid.mean == value);
        // Halved, so that the distance between any two doubles is one.
        let part = |from: f64, to: f64| (value / 2.0 - from / 2.0) / (to / 2.0 - from / 2.0);
        let in_tail = |end: f64, centroid: Centroid| match value == end {
            true => 0.5,
            false => 1.0 + part(end, centroid.mean) * (centroid.weight as f64 / 2.0 - 1.0),
        };
        let rank = if equal > 0 {
            (self.before[lower] + self.before[lower + equal]) / 2.0
        } else if lower == 0 {
            in_tail(self.min, first)
        } else if lower == self.centroids.len() {
            total - in_tail(self.max, last)
        } else {
            let [low, high] = [self.centroids[lower - 1], self.centroids[lower]];
            self.rank_after(lower - 1) + (spread(low) + spread(high)) * part(low.mean, high.mean)
        };
        rank / total
    }

    /// How many observations are below `value`, or above it, with half of those equal to it. It is -1
    /// beyond the first of them, and -2 without any.
    pub fn rank(&self, value: f64, is_reversed: bool) -> i64 {
        let total = self.total();
        if total == 0.0 {
            return -2;
        } else if value < self.min || value > self.max {
            return if (value < self.min) == is_reversed { total as i64 } else { -1 };
        }
        let below = self.share_below(value) * total;
        (if is_reversed { total - below.round() } else { (below - 0.5).ceil() }) as i64
    }

    /// The observation with so many below it, or above it. Infinite past the last, and NaN without any.
    pub fn at_rank(&self, rank: u64, is_reversed: bool) -> f64 {
        let (rank, total) = (rank as f64, self.total());
        match is_reversed {
            _ if total == 0.0 => f64::NAN,
            false if rank >= total => f64::INFINITY,
            true if rank >= total => f64::NEG_INFINITY,
            true if rank == 0.0 => self.max,
            true => self.quantile((total - rank - 1.0) / total),
            false if rank == 0.0 => self.min,
            false => self.quantile(rank / total),
        }
    }

    /// The mean of the observations between two quantiles. NaN without any.
    pub fn trimmed_mean(&self, low: f64, high: f64) -> f64 {
        let (start, end) = ((low * self.total()).floor(), (high * self.total()).ceil());
        let (mut sum, mut count) = (0.0, 0.0);
        for (centroid, bounds) in self.centroids.iter().zip(self.before.windows(2)) {
            let weight = (bounds[1].min(end) - bounds[0].max(start)).max(0.0);
            (sum, count) = (sum + centroid.mean * weight, count + weight);
        }
        sum / count
    }
}
