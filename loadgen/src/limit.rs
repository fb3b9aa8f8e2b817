//! A limit that `check` is given, such as `p99<1ms`.

use std::str::FromStr;

use crate::report::Metric;
use crate::shares::Share;
use crate::units::{Count, Time};

#[derive(Clone)]
pub enum Limit {
    Speed(Metric, f64),
    Share(Share, f64),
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
