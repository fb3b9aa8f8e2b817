//! What `check` and `capacity` conclude.

use serde::{Deserialize, Serialize};

use crate::stats::Estimate;
use crate::verdict::Verdict;

/// One rule of `check`, held against one result.
#[derive(Serialize, Deserialize)]
pub struct Finding {
    pub test: String,
    pub server: String,
    pub rule: String,
    pub measured: String,
    /// For a rule on speed: the figure, or its ratio to the baseline's.
    pub estimate: Option<Estimate>,
    pub verdict: Verdict,
}

#[derive(Serialize, Deserialize)]
pub struct Capacity {
    pub server: String,
    pub test: String,
    pub limits: String,
    /// The highest rate that each search found, or 0.
    pub rounds: Vec<f64>,
    /// Their geometric mean, or 0 if any is.
    pub rps: f64,
    pub interval: Option<Estimate>,
}

impl Capacity {
    pub fn new(server: &str, test: &str, limits: &str, rounds: Vec<f64>) -> Self {
        let estimate = rounds.iter().all(|&rate| rate > 0.0).then(|| Estimate::of(&rounds));
        Self {
            server: server.into(),
            test: test.into(),
            limits: limits.into(),
            rps: estimate.map_or(0.0, |estimate| estimate.value),
            interval: estimate.filter(|_| rounds.len() > 1),
            rounds,
        }
    }
}
