//! `check`: servers against limits, and against the first of them or a saved baseline.

use anyhow::{Context, Result, ensure};

use super::bench::{Bench, Series};
use super::contender;
use crate::cli::Check;
use crate::gate;
use crate::limit::Limit;
use crate::report::{Figures, Files, Finding, Metric, Report, Style, Summary};
use crate::shares::{self, Share};
use crate::stats::Estimate;
use crate::units::change;
use crate::verdict::Verdict;
use crate::workload::Workload;

struct Rules {
    limits: Vec<Limit>,
    /// The worst ratio to the baseline that each metric may have.
    ratios: [(Metric, f64); 3],
    is_interleaved: bool,
}

pub fn check(arguments: Check) -> Result<Verdict> {
    let Check { servers, max_rounds, baseline, limits, target, mut common, .. } = arguments;
    let files = Files { junit: arguments.junit, ..arguments.files };
    let is_interleaved = !servers.is_empty();
    ensure!(servers.len() != 1, "check needs --server two or more times, or not at all");
    let (tolerance, rounds) =
        if is_interleaved { (gate::TOLERANCE, gate::ROUNDS) } else { (0.05, 5) };
    let (tolerance, rise) = (arguments.tolerance.unwrap_or(tolerance), arguments.latency_tolerance);
    ensure!(
        !is_interleaved || tolerance.min(rise) > 0.0,
        "with --server, a tolerance must be above 0"
    );
    let ratios =
        [(Metric::RPS, 1.0 - tolerance), (Metric::P50, 1.0 + rise), (Metric::P99, 1.0 + rise)];
    let rules = Rules { limits, ratios, is_interleaved };

    common.settings.default_duration = is_interleaved.then_some(gate::DURATION);
    let bench = Bench::with_intervals(common, rounds.min(max_rounds))?;
    let (servers, workloads) = (bench.servers(&servers, &target)?, &bench.plan.workloads);
    let saved = baseline.as_deref().map(Report::read).transpose()?;
    let baselines =
        saved.iter().flat_map(|saved| workloads.iter().map(|it| baseline_of(saved, it)));
    let baselines: Vec<_> = baselines.collect::<Result<_>>()?;
    let wants_more = |series: &[Series]| {
        let rounds = series[0].rounds.len();
        // A verdict is fair only once each process has gone first equally often.
        let is_fair = rounds.is_multiple_of(contender::cycle(&servers));
        is_interleaved && rounds < max_rounds as usize && (!is_fair || rules.is_undecided(series))
    };
    let mut report = bench.measure(&servers, &Style::default(), &files, &wants_more)?;

    if !report.interrupted {
        for (index, results) in report.results.chunks(servers.len()).enumerate() {
            let (first, judged) = results.split_at(usize::from(is_interleaved));
            let baseline = first.first().or(baselines.get(index).copied());
            let findings =
                judged.iter().flat_map(|it| rules.apply(it, baseline, &workloads[index]));
            report.findings.extend(findings);
        }
        report.verdict = report.findings.iter().map(|finding| finding.verdict).max();
    }
    report.publish(&Style::default(), &files)?;
    Ok(report.verdict.unwrap_or(Verdict::TooNoisy))
}

fn paired_ratio(metric: Metric, rounds: &[Figures], first: &[Figures]) -> Estimate {
    Estimate::paired_ratio(&metric.samples(rounds), &metric.samples(first))
}

impl Rules {
    fn is_undecided(&self, series: &[Series]) -> bool {
        let first = &series[0].rounds;
        let verdict = |other: &Series| {
            let verdict = |(metric, worst)| {
                gate::verdict(paired_ratio(metric, &other.rounds, first), worst, false)
            };
            self.ratios.map(verdict).into_iter().max()
        };
        series[1..].iter().any(|other| verdict(other) == Some(Verdict::TooNoisy))
    }

    fn apply(
        &self,
        result: &Summary,
        baseline: Option<&Summary>,
        workload: &Workload,
    ) -> Vec<Finding> {
        let mut findings = Vec::from_iter(self.limits.iter().map(|it| against_limit(result, it)));
        if let Some(baseline) = baseline {
            findings.extend(self.ratios.map(|rule| self.against_baseline(result, baseline, rule)));
        }
        for share in Share::ALL {
            let is_limited = |limit: &Limit| matches!(limit, Limit::Share(its, _) if *its == share);
            let bound = match baseline {
                _ if self.limits.iter().any(is_limited) => continue,
                Some(baseline) => share.bound_from(baseline, result),
                None if share == Share::Misses && !workload.is_prefilled => continue,
                None => shares::DEFAULT_BOUND,
            };
            findings.push(against_limit(result, &Limit::Share(share, bound)));
        }
        // Latencies are then only lower bounds, and could pass a limit that they should not.
        if result.unsent > 0 {
            let (rule, measured) = ("every request is sent", format!("{} were not", result.unsent));
            findings.push(finding(result, rule.into(), measured, Verdict::Fail));
        }
        findings
    }

    fn against_baseline(
        &self,
        result: &Summary,
        baseline: &Summary,
        rule: (Metric, f64),
    ) -> Finding {
        let (metric, worst) = rule;
        let (ratio, verdict) = if self.is_interleaved {
            let ratio = paired_ratio(metric, &result.rounds, &baseline.rounds);
            (ratio, gate::verdict(ratio, worst, true))
        } else {
            let [now, before] = [result, baseline].map(|it| metric.samples(&it.rounds));
            let ratio = Estimate::unpaired_ratio(&now, &before);
            (ratio, Verdict::of(ratio, &metric.allowed(worst)))
        };
        let other = if self.is_interleaved { &baseline.server } else { "baseline" };
        let rule = format!("{} within {} of {other}", metric.name, change(worst));
        Finding { estimate: Some(ratio), ..finding(result, rule, ratio.show(change), verdict) }
    }
}

fn baseline_of<'a>(saved: &'a Report, workload: &Workload) -> Result<&'a Summary> {
    let label = workload.label();
    ensure!(!saved.interrupted, "the baseline is from a run that was interrupted");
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

fn finding(result: &Summary, rule: String, measured: String, verdict: Verdict) -> Finding {
    let (test, server) = (result.label(), result.server.clone());
    Finding { test, server, rule, measured, estimate: None, verdict }
}

fn against_limit(result: &Summary, limit: &Limit) -> Finding {
    let finding = |measured, verdict| finding(result, limit.to_string(), measured, verdict);
    match *limit {
        Limit::Speed(metric, bound) => {
            let estimate = Estimate::of(&metric.samples(&result.rounds));
            let measured = estimate.show(|figure| metric.show(figure));
            let verdict = Verdict::of(estimate, &metric.allowed(bound));
            Finding { estimate: Some(estimate), ..finding(measured, verdict) }
        }
        Limit::Share(share, bound) => {
            finding(shares::show(share.of(result)), share.verdict(result, bound))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_verdict_needs_the_whole_interval_on_one_side() {
        let verdict = |limit: &str, samples: &[f64]| {
            let Ok(Limit::Speed(metric, bound)) = limit.parse() else { panic!("{limit}") };
            Verdict::of(Estimate::of(samples), &metric.allowed(bound))
        };
        assert_eq!(verdict("p99<1ms", &[900.0, 910.0, 905.0]), Verdict::Pass);
        assert_eq!(verdict("p99 <= 0.5ms", &[900.0, 910.0, 905.0]), Verdict::Fail);
        assert_eq!(verdict("p99<1ms", &[500.0, 990.0, 700.0]), Verdict::TooNoisy);
        assert_eq!(verdict("rps>1k", &[900.0, 910.0, 905.0]), Verdict::Fail);
        assert_eq!(verdict("rps>1k", &[1001.0, 1001.0]), Verdict::Pass);
    }
}
