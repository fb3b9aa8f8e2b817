//! `capacity`: the highest rate at which a server keeps within limits.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::bench::{Bench, Series, conclude};
use super::contender::{Contender, turns};
use crate::cli;
use crate::engine::Server;
use crate::limit::Limit;
use crate::report::{Capacity, Report, Style, Summary};
use crate::verdict::Verdict;
use crate::workload::{Length, Load, Workload};

/// The search ends when a rate that holds is within this factor of one that does not.
const PRECISION: f64 = 1.03;

/// How far from a closed loop's throughput the search goes, down and up.
const REACH: [f64; 2] = [1.0 / 256.0, 2.0];

pub fn capacity(arguments: cli::Capacity) -> Result<Verdict> {
    let cli::Capacity { limits, servers, target, mut common, files } = arguments;
    let is_latency =
        |limit: &Limit| matches!(limit, Limit::Speed(metric, _) if metric.is_latency());
    ensure!(limits.iter().any(is_latency), "capacity needs a limit on latency, such as p99<1ms");
    ensure!(
        common.settings.requests.is_none(),
        "capacity tries each rate for a --duration, not -n"
    );
    common.rounds.get_or_insert(3);
    let mut bench = Bench::new(common)?;
    for Workload { load, .. } in &mut bench.plan.workloads {
        ensure!(load.rate.is_none(), "capacity chooses the rates itself");
        if let Length::Requests(_) = load.length {
            load.length = Length::Time(Duration::from_secs(1));
        }
    }
    let servers = bench.servers(&servers, &target)?;
    let mut report = bench.start(&servers, &files)?;
    let search = Search { bench: &bench, limits: &limits };
    let outcome =
        bench.plan.workloads.iter().try_for_each(|it| search.all(it, &servers, &mut report));
    let report = conclude(report, outcome, &Style::default(), &files)?;
    report.publish(&Style::default(), &files)?;
    let is_found = report.capacities.iter().all(|it| it.rounds.iter().all(|&rate| rate > 0.0));
    Ok(if is_found { Verdict::Pass } else { Verdict::Fail })
}

struct Search<'a> {
    bench: &'a Bench,
    limits: &'a [Limit],
}

impl Search<'_> {
    /// Each round is a whole search on each server.
    fn all(&self, workload: &Workload, servers: &[Contender], report: &mut Report) -> Result<()> {
        self.bench.prepare_all(servers, workload)?;
        let mut seeds = fastrand::Rng::with_seed(self.bench.plan.seed);
        let mut found = vec![Vec::new(); servers.len()];
        let outcome = (0..self.bench.rounds).try_for_each(|round| {
            let seed = seeds.u64(..);
            for (index, server) in turns(servers, round) {
                found[index].push(self.one(workload, server, seed, &mut report.results)?);
            }
            Ok(())
        });
        let limits = Vec::from_iter(self.limits.iter().map(Limit::to_string)).join(", ");
        for (server, rounds) in servers.iter().zip(found).filter(|it| !it.1.is_empty()) {
            report.capacities.push(Capacity::new(&server.name, &workload.name, &limits, rounds));
        }
        outcome
    }

    fn one(
        &self,
        workload: &Workload,
        server: &Server,
        seed: u64,
        tried: &mut Vec<Summary>,
    ) -> Result<f64> {
        let mut seeds = fastrand::Rng::with_seed(seed);
        let mut run = |rate: Option<f64>| -> Result<Summary> {
            let load =
                Load { rate: rate.map(|rate| rate.round().max(1.0) as u64), ..workload.load };
            let (workload, mut series) = (Workload { load, ..workload.clone() }, Series::default());
            self.bench.run_into(&mut series, server, &workload, seeds.u64(..))?;
            Ok(series.summary(&server.name, &workload).expect("there was a round"))
        };
        highest(run(None)?.overall.rps.max(1.0), |rate| {
            let result = run(Some(rate))?;
            let holds =
                !result.fell_behind() && self.limits.iter().all(|it| it.is_kept_by(&result));
            tried.push(result);
            Ok(holds)
        })
    }
}

/// The highest rate that holds, or 0 if none does.
fn highest(closed_loop: f64, mut holds: impl FnMut(f64) -> Result<bool>) -> Result<f64> {
    let [least, most] = REACH.map(|factor| factor * closed_loop);
    let (mut held, mut failed) = (0.0, f64::INFINITY);
    let mut rate = closed_loop;
    while (least..=most).contains(&rate) && failed > held * PRECISION {
        // One stall of the machine must not rule out every rate above this one.
        if holds(rate)? || holds(rate)? {
            held = rate
        } else {
            failed = rate
        }
        rate = if failed.is_infinite() {
            held * 1.25
        } else if held == 0.0 {
            failed / 2.0
        } else {
            (held * failed).sqrt()
        };
    }
    Ok(held.round())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_ends_just_below_the_truth_despite_stalls() {
        for truth in [1e3, 37e3, 99e3, 100e3, 130e3] {
            let mut tries = 0;
            let holds = |rate| {
                tries += 1;
                Ok(rate <= truth && tries % 3 != 0)
            };
            let found = highest(100e3, holds).unwrap();
            assert!(found <= truth && found * PRECISION >= truth, "{found} for {truth}");
            assert!(tries <= 26, "{tries}");
        }
        assert_eq!(highest(100e3, |_| Ok(false)).unwrap(), 0.0);
    }
}
