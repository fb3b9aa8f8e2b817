//! Whether a server passes, which is also the exit status.

use serde::{Deserialize, Serialize};

use crate::stats::Estimate;

/// From best to worst, so that the greatest of several is the verdict on them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Pass,
    TooNoisy,
    Fail,
}

impl Verdict {
    pub fn words(self) -> &'static str {
        match self {
            Self::Pass => "pass",
            Self::TooNoisy => "too noisy to say",
            Self::Fail => "FAIL",
        }
    }

    /// Whether a figure is in the allowed range, as far as its confidence interval can tell.
    pub fn of(figure: Estimate, allowed: &std::ops::RangeInclusive<f64>) -> Self {
        if allowed.contains(&figure.low) && allowed.contains(&figure.high) {
            Self::Pass
        } else if figure.high < *allowed.start() || figure.low > *allowed.end() {
            Self::Fail
        } else {
            Self::TooNoisy
        }
    }
}
