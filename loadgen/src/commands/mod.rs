//! The plain run and the three modes.

mod bench;
mod check;
mod crosscheck;

use anyhow::{Result, ensure};
use clap::Subcommand;

use crate::cli::{Cli, Compare, Mode, Run};
use crate::report::{Metric, Ratios};
use crate::stats::Estimate;
use crate::verdict::Verdict;
use bench::Bench;

pub fn dispatch(cli: Cli) -> Result<Verdict> {
    match cli.mode {
        None => run(cli.run),
        Some(Mode::Compare(arguments)) => compare(arguments),
        Some(Mode::Check(arguments)) => check::check(arguments),
        Some(Mode::Crosscheck(arguments)) => crosscheck::crosscheck(arguments),
    }
}

fn run(Run { target, common, style, files }: Run) -> Result<Verdict> {
    if let Some(word) = common.settings.words.first() {
        ensure!(!Mode::has_subcommand(word), "the mode, {word}, must come before the flags");
    }
    let bench = Bench::new(common)?;
    let report = bench.measure(&[bench.target(&target)], &style, &files)?;
    report.publish(&style, &files, "")?;
    Ok(Verdict::Pass)
}

fn compare(Compare { servers, pids, common, style, files }: Compare) -> Result<Verdict> {
    ensure!(servers.len() >= 2, "compare needs --server two or more times");
    ensure!(
        pids.is_empty() || pids.len() == servers.len(),
        "--pid needs one process id for each server"
    );
    for (index, server) in servers.iter().enumerate() {
        ensure!(
            servers[..index].iter().all(|other| other.name != server.name),
            "two servers are called {}",
            server.name
        );
    }
    let bench = Bench::with_intervals(common)?;
    let mut pids = pids.into_iter();
    let servers: Vec<_> = servers
        .into_iter()
        .map(|server| bench.server(server.name, server.address, pids.next()))
        .collect();
    let mut report = bench.measure(&servers, &style, &files)?;
    for results in report.results.chunks_mut(servers.len()) {
        let [first, others @ ..] = results else { continue };
        for other in others {
            let ratio = |metric: Metric| {
                Estimate::paired_ratio(
                    &metric.samples(&other.rounds),
                    &metric.samples(&first.rounds),
                )
            };
            other.versus_first = Some(Ratios {
                rps: ratio(Metric::RPS),
                p50: ratio(Metric::P50),
                p99: ratio(Metric::P99),
            });
        }
    }
    report.publish(&style, &files, "")?;
    Ok(Verdict::Pass)
}
