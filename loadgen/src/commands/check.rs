//! `check`: a server against limits and against a saved baseline.

use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};

use super::bench::Bench;
use crate::cli::Check;
use crate::limit::Limit;
use crate::report::table::Table;
use crate::report::{Metric, Report, Style, Summary};
use crate::shares::{self, Share};
use crate::stats::Estimate;
use crate::verdict::Verdict;
use crate::workload::Workload;

struct Finding {
    test: String,
    rule: String,
    measured: String,
    verdict: Verdict,
}

pub fn check(arguments: Check) -> Result<Verdict> {
    let Check { baseline, limits, tolerance, latency_tolerance, target, common, files } = arguments;
    let bench = Bench::with_intervals(common)?;
    let saved = baseline.as_deref().map(Report::read).transpose()?;
    let workloads = saved
        .iter()
        .flat_map(|saved| bench.plan.workloads.iter().map(move |workload| (saved, workload)));
    let baselines: Vec<_> =
        workloads.map(|(saved, workload)| baseline_of(saved, workload)).collect::<Result<_>>()?;
    let report = bench.measure(&[bench.target(&target)], &Style::default(), &files)?;

    let mut findings = Vec::new();
    for (index, result) in report.results.iter().enumerate() {
        findings.extend(limits.iter().map(|limit| against_limit(result, limit)));
        if let Some(baseline) = baselines.get(index) {
            let rules = [
                (Metric::RPS, -tolerance),
                (Metric::P50, latency_tolerance),
                (Metric::P99, latency_tolerance),
            ];
            findings.extend(
                rules.map(|(metric, change)| against_baseline(result, baseline, metric, change)),
            );
        }
        for share in Share::ALL {
            let is_limited = |limit: &Limit| matches!(limit, Limit::Share(its, _) if *its == share);
            let bound = match baselines.get(index) {
                _ if limits.iter().any(is_limited) => continue,
                Some(baseline) => share.bound_from(baseline, result),
                None if share == Share::Misses && !bench.plan.is_prefilled => continue,
                None => shares::DEFAULT_BOUND,
            };
            findings.push(against_limit(result, &Limit::Share(share, bound)));
        }
        // Latencies are then only lower bounds, and could pass a limit that they should not.
        if result.unsent > 0 {
            let (rule, measured) =
                ("every request is sent".into(), format!("{} were not", result.unsent));
            findings.push(Finding { test: result.label(), rule, measured, verdict: Verdict::Fail });
        }
    }

    let word = |verdict| match verdict {
        Verdict::Pass => "pass",
        Verdict::TooNoisy => "too noisy to say",
        Verdict::Fail => "FAIL",
    };
    let table = Table::default()
        .words("test", findings.iter().map(|finding| finding.test.clone()))
        .words("rule", findings.iter().map(|finding| finding.rule.clone()))
        .words("measured (95% confidence)", findings.iter().map(|finding| finding.measured.clone()))
        .words("verdict", findings.iter().map(|finding| word(finding.verdict).into()))
        .render();
    let verdict = findings.iter().map(|finding| finding.verdict).max().unwrap_or(Verdict::Pass);
    let advice = if verdict == Verdict::TooNoisy {
        "; try more --rounds, longer ones or a quieter machine"
    } else {
        ""
    };
    report.publish(
        &Style::default(),
        &files,
        &format!("\n{table}\nVerdict: {}{advice}\n", word(verdict)),
    )?;
    Ok(verdict)
}

fn baseline_of<'a>(saved: &'a Report, workload: &Workload) -> Result<&'a Summary> {
    let label = workload.label();
    let mut rows = saved
        .results
        .iter()
        .filter(|row| row.test == workload.name && row.offered_rps == workload.load.rate);
    let row = rows.next().with_context(|| format!("the baseline has no result for {label}"))?;
    ensure!(
        rows.all(|other| other.server == row.server),
        "the baseline has results from several servers"
    );
    let settings = workload.load.describe();
    ensure!(
        row.settings == settings,
        "the baseline was measured with {}, not with {settings}",
        row.settings
    );
    ensure!(
        row.commands == workload.describe_commands(),
        "the baseline's {label} ran other commands"
    );
    ensure!(
        row.rounds.len() >= 2,
        "the baseline has one round, so its noise is unknown; save it with --rounds 5"
    );
    Ok(row)
}

fn allowed(metric: Metric, bound: f64) -> RangeInclusive<f64> {
    if metric.is_latency() { 0.0..=bound } else { bound..=f64::INFINITY }
}

fn against_limit(result: &Summary, limit: &Limit) -> Finding {
    match *limit {
        Limit::Speed(metric, bound) => against_speed_limit(result, metric, bound),
        Limit::Share(share, bound) => Finding {
            test: result.label(),
            rule: format!("{} at most {}", share.name(), shares::show(bound)),
            measured: shares::show(share.of(result)),
            verdict: share.verdict(result, bound),
        },
    }
}

fn against_speed_limit(result: &Summary, metric: Metric, bound: f64) -> Finding {
    let estimate = Estimate::of(&metric.samples(&result.rounds));
    Finding {
        test: result.label(),
        rule: format!(
            "{} {} {}",
            metric.name,
            if metric.is_latency() { '<' } else { '>' },
            metric.show(bound)
        ),
        measured: estimate.show(|figure| metric.show(figure)),
        verdict: Verdict::of(estimate, &allowed(metric, bound)),
    }
}

/// `change` is the worst that is allowed, as a share of the baseline.
fn against_baseline(result: &Summary, baseline: &Summary, metric: Metric, change: f64) -> Finding {
    let ratio = Estimate::unpaired_ratio(
        &metric.samples(&result.rounds),
        &metric.samples(&baseline.rounds),
    );
    Finding {
        test: result.label(),
        rule: format!("{} within {} of baseline", metric.name, crate::units::change(1.0 + change)),
        measured: ratio.show(crate::units::change),
        verdict: Verdict::of(ratio, &allowed(metric, 1.0 + change)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_verdict_needs_the_whole_interval_on_one_side() {
        let verdict = |limit: &str, samples: &[f64]| {
            let Ok(Limit::Speed(metric, bound)) = limit.parse() else { panic!("{limit}") };
            Verdict::of(Estimate::of(samples), &allowed(metric, bound))
        };
        assert_eq!(verdict("p99<1ms", &[900.0, 910.0, 905.0]), Verdict::Pass);
        assert_eq!(verdict("p99 <= 0.5ms", &[900.0, 910.0, 905.0]), Verdict::Fail);
        assert_eq!(verdict("p99<1ms", &[500.0, 990.0, 700.0]), Verdict::TooNoisy);
        assert_eq!(verdict("rps>1k", &[900.0, 910.0, 905.0]), Verdict::Fail);
        assert_eq!(verdict("rps>1k", &[1001.0, 1001.0]), Verdict::Pass);
    }
}
