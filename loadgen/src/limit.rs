//! A limit that `check` or `capacity` is given, such as `p99<1ms`.

use std::fmt;
use std::str::FromStr;

use crate::report::{Metric, Summary};
use crate::shares::{self, Share};
use crate::units::{Count, Time};

#[derive(Clone)]
pub enum Limit {
    Speed(Metric, f64),
    Share(Share, f64),
}

impl Limit {
    /// By the figures as they are, with no allowance for noise.
    pub fn is_kept_by(&self, result: &Summary) -> bool {
        match *self {
            Self::Speed(metric, bound) => {
                metric.allowed(bound).contains(&metric.of(&result.judged()))
            }
            Self::Share(share, bound) => share.of(result) <= bound,
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Speed(metric, bound) => {
                let sign = if metric.is_latency() { '<' } else { '>' };
                write!(out, "{} {sign} {}", metric.name, metric.show(bound))
            }
            Self::Share(share, bound) => {
                write!(out, "{} at most {}", share.name(), shares::show(bound))
            }
        }
    }
}

impl FromStr for Limit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let form = || {
            let names: Vec<_> = Metric::ALL[1..].iter().map(|metric| metric.name).collect();
            format!(
                "expected rps>N, misses<N%, errors<N%, or one of {} and then <TIME, as in p99<1ms",
                names.join(", ")
            )
        };
        let (name, bound) = text.split_once(['<', '>']).ok_or_else(form)?;
        let bound = bound.trim_start_matches('=').trim();
        let is_named = |share: &Share| share.name().eq_ignore_ascii_case(name.trim());
        if let Some(share) = Share::ALL.into_iter().find(is_named) {
            let percent = bound.strip_suffix('%').and_then(|percent| percent.trim().parse().ok());
            let percent = percent.filter(|n| (0.0..=100.0).contains(n) && text.contains('<'));
            return percent
                .map(|percent: f64| Self::Share(share, percent / 100.0))
                .ok_or_else(form);
        }
        let metric =
            Metric::ALL.into_iter().find(|metric| metric.name.eq_ignore_ascii_case(name.trim()));
        let metric =
            metric.filter(|metric| metric.is_latency() == text.contains('<')).ok_or_else(form)?;
        let bound = match metric.is_latency() {
            true if bound.parse::<f64>().is_ok() => {
                return Err("a latency needs a unit, as in p99<1ms".into());
            }
            true => bound.parse::<Time>()?.0.as_secs_f64() * 1e6,
            false => bound.parse::<Count>()?.0 as f64,
        };
        Ok(Self::Speed(metric, bound))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unclear_limits_are_refused() {
        for text in
            ["p99", "p99<1", "p99>1ms", "rps<5", "p42<1ms", "rps>fast", "misses<1", "errors>1%"]
        {
            assert!(text.parse::<Limit>().is_err(), "{text}");
        }
    }
}
