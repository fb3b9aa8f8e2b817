//! 95% confidence intervals over rounds.
//!
//! They are Student intervals on logarithms: timing noise multiplies, and a ratio's interval then
//! does not depend on which of the two is on top. Each needs at least two rounds.

use serde::{Deserialize, Serialize};

/// A geometric mean and its interval.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Estimate {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

impl Estimate {
    pub fn of(samples: &[f64]) -> Self {
        let Logs { mean, variance_of_mean, freedom } = Logs::of(samples);
        Self::around(mean, variance_of_mean, freedom)
    }

    /// Of `top / bottom`, measured in the same rounds, so that drift between rounds cancels.
    pub fn paired_ratio(top: &[f64], bottom: &[f64]) -> Self {
        Self::of(&top.iter().zip(bottom).map(|(top, bottom)| top / bottom).collect::<Vec<_>>())
    }

    /// Of `top / bottom`, measured at different times (Welch's interval).
    pub fn unpaired_ratio(top: &[f64], bottom: &[f64]) -> Self {
        let (top, bottom) = (Logs::of(top), Logs::of(bottom));
        let variance = top.variance_of_mean + bottom.variance_of_mean;
        let part = |logs: &Logs| logs.variance_of_mean.powi(2) / logs.freedom;
        Self::around(
            top.mean - bottom.mean,
            variance,
            variance.powi(2) / (part(&top) + part(&bottom)),
        )
    }

    fn around(mean: f64, variance: f64, freedom: f64) -> Self {
        let margin = student_t(freedom as usize) * variance.sqrt();
        Self { value: mean.exp(), low: (mean - margin).exp(), high: (mean + margin).exp() }
    }

    pub fn show(self, figure: impl Fn(f64) -> String) -> String {
        format!("{} ({} to {})", figure(self.value), figure(self.low), figure(self.high))
    }
}

pub fn geometric_mean(samples: &[f64]) -> f64 {
    Logs::of(samples).mean.exp()
}

struct Logs {
    mean: f64,
    variance_of_mean: f64,
    freedom: f64,
}

impl Logs {
    fn of(samples: &[f64]) -> Self {
        let count = samples.len() as f64;
        let logs = || samples.iter().map(|sample| sample.max(1e-9).ln());
        let mean = logs().sum::<f64>() / count;
        let variance = logs().map(|log| (log - mean).powi(2)).sum::<f64>() / (count - 1.0);
        Self { mean, variance_of_mean: variance / count, freedom: count - 1.0 }
    }
}

/// The 97.5th percentile of Student's distribution, to within 0.2%.
fn student_t(freedom: usize) -> f64 {
    match freedom {
        0 | 1 => 12.706,
        2 => 4.303,
        3 => 3.182,
        4 => 2.776,
        5 => 2.571,
        _ => 1.96 + 2.372 / freedom as f64 + 3.2 / (freedom as f64).powi(2),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_match_the_tables() {
        for (freedom, t) in [(6, 2.447), (9, 2.262), (20, 2.086), (100, 1.984)] {
            assert!((student_t(freedom) / t - 1.0).abs() < 0.002, "{freedom}");
        }
    }

    #[test]
    fn intervals_hold_the_truth_nineteen_times_in_twenty() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut rounds = |truth: f64, count| -> Vec<f64> {
            let mut noise = || (0..12).map(|_| rng.f64() - 0.5).sum::<f64>() / 10.0;
            (0..count).map(|_| truth * noise().exp()).collect()
        };
        let (mut paired, mut unpaired) = (0, 0);
        let holds = |estimate: Estimate| i32::from(estimate.low < 2.0 && 2.0 < estimate.high);
        for _ in 0..4000 {
            paired += holds(Estimate::paired_ratio(&rounds(200.0, 5), &rounds(100.0, 5)));
            unpaired += holds(Estimate::unpaired_ratio(&rounds(200.0, 5), &rounds(100.0, 8)));
        }
        assert!(
            (3750..3880).contains(&paired) && (3750..3880).contains(&unpaired),
            "{paired} {unpaired}"
        );
    }
}
