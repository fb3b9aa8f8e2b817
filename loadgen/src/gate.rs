//! The verdict on two servers that are measured in the same rounds.
//!
//! No number of rounds can settle a change that is just at the tolerance, so the gate only tells
//! no change from twice the tolerance, and takes the side that the estimate is on. Rounds go on
//! until the interval rules out the other side.

use std::time::Duration;

use crate::stats::Estimate;
use crate::verdict::Verdict;

/// Looking after every other round gives chance many tries, so an early end needs a wider interval.
const EARLY_WIDENING: f64 = 2.0;

/// `worst` is the ratio at the tolerance: below 1 for throughput, and above it for latency.
pub fn verdict(ratio: Estimate, worst: f64, is_last_look: bool) -> Verdict {
    let tolerance = worst.max(1e-9).ln();
    let harm = ratio.value.ln() * tolerance.signum();
    let widening = if is_last_look { 1.0 } else { EARLY_WIDENING };
    let margin = (ratio.high / ratio.value).ln() * widening;
    if harm > tolerance.abs() && harm - margin > 0.0 {
        Verdict::Fail
    } else if harm <= tolerance.abs() && harm + margin < 2.0 * tolerance.abs() {
        Verdict::Pass
    } else {
        Verdict::TooNoisy
    }
}

pub const TOLERANCE: f64 = 0.025;
pub const ROUNDS: u32 = 10;
pub const MAX_ROUNDS: u32 = 1000;
/// A machine's speed drifts less between two short turns, and more of them fit in a run.
pub const DURATION: Duration = Duration::from_millis(25);

#[cfg(test)]
mod tests {
    use super::*;

    /// Rounds whose throughput varies by `noise`, and one in twenty by three times that.
    fn gate(speed: f64, noise: f64, rng: &mut fastrand::Rng) -> Verdict {
        let mut round = |speed: f64| {
            let deviation = if rng.u8(..20) == 0 { 3.0 * noise } else { noise };
            speed * (deviation * (0..3).map(|_| 2.0 * rng.f64() - 1.0).sum::<f64>()).exp()
        };
        let (mut old, mut new) = (Vec::new(), Vec::new());
        loop {
            old.push(round(1.0));
            new.push(round(speed));
            if old.len() >= ROUNDS as usize && old.len().is_multiple_of(2) {
                let is_last = old.len() == MAX_ROUNDS as usize;
                match verdict(Estimate::paired_ratio(&new, &old), 1.0 - TOLERANCE, is_last) {
                    Verdict::TooNoisy if !is_last => {}
                    verdict => return verdict,
                }
            }
        }
    }

    #[test]
    fn it_passes_no_change_and_catches_five_percent() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (noise, runs) in [(0.005, 500), (0.02, 500), (0.06, 200), (0.15, 50)] {
            let mut count = |speed, wanted| {
                (0..runs).filter(|_| gate(speed, noise, &mut rng) == wanted).count()
            };
            let (passed, caught) = (count(1.0, Verdict::Pass), count(0.95, Verdict::Fail));
            assert!(passed.min(caught) * 50 >= runs * 49, "at {noise}: {passed} and {caught}");
        }
    }

    #[test]
    fn it_admits_noise_that_its_rounds_cannot_overcome() {
        let mut rng = fastrand::Rng::with_seed(1);
        let unclear = (0..20).filter(|_| gate(1.0, 3.0, &mut rng) == Verdict::TooNoisy).count();
        assert!(unclear >= 16, "{unclear}");
    }

    #[test]
    fn only_a_rise_in_latency_fails() {
        let verdict = |ratio: f64| verdict(Estimate::of(&[ratio, ratio * 1.001]), 1.25, true);
        assert_eq!([0.5, 1.2, 1.3].map(verdict), [Verdict::Pass, Verdict::Pass, Verdict::Fail]);
    }
}
