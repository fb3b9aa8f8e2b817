//! The rules of `check` on misses and errors. Both are quick to serve, so more of them look like speed.

use crate::report::Summary;
use crate::verdict::Verdict;

#[derive(Clone, Copy, PartialEq)]
pub enum Share {
    Misses,
    Errors,
}

/// The most that is allowed where none is expected, and there is no baseline to say otherwise.
pub const DEFAULT_BOUND: f64 = 0.01;

impl Share {
    pub const ALL: [Self; 2] = [Self::Misses, Self::Errors];

    pub fn name(self) -> &'static str {
        match self {
            Self::Misses => "misses",
            Self::Errors => "errors",
        }
    }

    /// As a share of all replies.
    pub fn of(self, result: &Summary) -> f64 {
        let count = if self == Self::Misses { result.misses } else { result.errors };
        count as f64 / replies(result)
    }

    pub fn verdict(self, result: &Summary, bound: f64) -> Verdict {
        if self.of(result) <= bound { Verdict::Pass } else { Verdict::Fail }
    }

    /// The baseline's share, with room for drift and for the chance of drawing other keys.
    pub fn bound_from(self, baseline: &Summary, result: &Summary) -> f64 {
        let (before, counts) = (self.of(baseline), [replies(baseline), replies(result)]);
        let pooled = (before * counts[0] + self.of(result) * counts[1]) / (counts[0] + counts[1]);
        let deviation = (pooled * (1.0 - pooled) * (1.0 / counts[0] + 1.0 / counts[1])).sqrt();
        // Of the rarer side, so that losing the hits of a cache that mostly misses still shows.
        let drift = (0.05 * before.min(1.0 - before)).max(0.001);
        // However short the run, chance must not excuse losing everything.
        (before + drift + (3.0 * deviation).min((1.0 - before) / 2.0)).min(1.0)
    }
}

fn replies(result: &Summary) -> f64 {
    (result.answered + result.errors).max(1) as f64
}

pub fn show(share: f64) -> String {
    format!("{:.2}%", share * 100.0)
}
