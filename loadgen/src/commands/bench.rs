//! Runs a plan's workloads in rounds, on one server or several.

use anyhow::{Result, anyhow, ensure};

use super::contender::{Contender, turns};
use crate::cli::{Common, NamedAddress, Target};
use crate::engine::{Address, Run, Server, Tally, Tls};
use crate::interrupt;
use crate::report::{self, Figures, Files, Ratios, Report, Style, Summary};
use crate::workload::{Plan, Settings, Workload};

const ONE_PID_EACH: &str = "--pid needs one process id for each server";

pub struct Bench {
    pub plan: Plan,
    pub rounds: usize,
    common: Common,
    tls: Option<Tls>,
}

/// Is shown each server's rounds so far, and tells whether it wants another.
pub type WantsMore<'a> = &'a dyn Fn(&[Series]) -> bool;

impl Bench {
    pub fn new(mut common: Common) -> Result<Self> {
        ensure!(common.timeout.0.as_millis() > 0, "the timeout must be at least 1ms");
        common.settings.is_cluster = common.session.cluster;
        let mut files = common.workload.iter().map(|path| Settings::read(path));
        let plan_for = |file| Plan::new(&common.settings.clone().over(file));
        let mut plan = plan_for(files.next().transpose()?.unwrap_or_default())?;
        for file in files {
            let more = plan_for(file?)?.workloads;
            let is_new = |it: &Workload| plan.workloads.iter().all(|old| old.name != it.name);
            ensure!(more.iter().all(is_new), "each workload file needs a name of its own");
            plan.workloads.extend(more);
        }
        let (rounds, tls) = (common.rounds.unwrap_or(1) as usize, Tls::new(&common.tls)?);
        Ok(Self { plan, rounds, common, tls })
    }

    pub fn with_intervals(common: Common, default_rounds: u32) -> Result<Self> {
        ensure!(common.rounds != Some(1), "a confidence interval needs at least 2 rounds");
        Self::new(Common { rounds: common.rounds.or(Some(default_rounds)), ..common })
    }

    fn server(&self, name: String, address: Address, pid: Option<i32>) -> Server {
        let (session, tls) = (self.common.session.clone(), self.tls.clone());
        Server { name, address, pid, session, tls, timeout: self.common.timeout.0 }
    }

    pub fn target(&self, target: &Target) -> Result<Server> {
        ensure!(target.pids.len() <= 1, ONE_PID_EACH);
        let address = target.address();
        Ok(self.server(address.to_string(), address, target.pids.first().copied()))
    }

    /// Those that are named, or else the target.
    pub fn servers(&self, servers: &[NamedAddress], target: &Target) -> Result<Vec<Contender>> {
        match servers {
            [] => Ok(vec![Contender::alone(self.target(target)?)]),
            _ => self.named(servers, &target.pids),
        }
    }

    pub fn named(&self, servers: &[NamedAddress], pids: &[i32]) -> Result<Vec<Contender>> {
        let processes: usize = servers.iter().map(|server| server.addresses.len()).sum();
        ensure!(pids.is_empty() || pids.len() == processes, ONE_PID_EACH);
        let mut pids = pids.iter().copied();
        let contender = |(index, NamedAddress { name, addresses }): (usize, &NamedAddress)| {
            let is_new = servers[..index].iter().all(|other| other.name != *name);
            ensure!(is_new, "two servers are called {name}");
            let process = |at: &Address| self.server(name.clone(), at.clone(), pids.next());
            Ok(Contender { name: name.clone(), processes: addresses.iter().map(process).collect() })
        };
        servers.iter().enumerate().map(contender).collect()
    }

    /// An empty report, once the servers are known to be there and the files to be writable.
    pub fn start(&self, servers: &[Contender], files: &Files) -> Result<Report> {
        report::check_files(files)?;
        let mut report = Report::new(self.plan.seed);
        for server in servers.iter().flat_map(|it| &it.processes) {
            report.versions.extend(server.identify()?.map(|it| (server.name.clone(), it)));
        }
        Ok(report)
    }

    /// Gives a result for each workload and server, in that order, or as many as an interruption
    /// left time for.
    pub fn measure(
        &self,
        servers: &[Contender],
        style: &Style,
        files: &Files,
        wants_more: WantsMore,
    ) -> Result<Report> {
        ensure!(
            files.plot_load.is_none()
                || self.plan.workloads.iter().all(|it| it.load.rate.is_some()),
            "--plot-load needs rates to plot, such as --rate 50k,100k,200k"
        );
        let mut report = self.start(servers, files)?;
        let mut seeds = fastrand::Rng::with_seed(self.plan.seed);
        let outcome = self.plan.workloads.iter().try_for_each(|workload| {
            let mut series: Vec<_> = servers.iter().map(|_| Series::default()).collect();
            let outcome = self.interleave(workload, servers, &mut series, &mut seeds, wants_more);
            let first = series[0].rounds.clone();
            for (index, (server, series)) in servers.iter().zip(series).enumerate() {
                let versus_first = Ratios::of(&series.rounds, &first).filter(|_| index > 0);
                let summary = series.summary(&server.name, workload);
                report.results.extend(summary.map(|summary| Summary { versus_first, ..summary }));
            }
            outcome
        });
        conclude(report, outcome, style, files)
    }

    /// In a round every server gets the same requests, and each round another server goes first.
    fn interleave(
        &self,
        workload: &Workload,
        servers: &[Contender],
        series: &mut [Series],
        seeds: &mut fastrand::Rng,
        wants_more: WantsMore,
    ) -> Result<()> {
        self.prepare_all(servers, workload)?;
        let mut round = 0;
        while round < self.rounds || wants_more(series) {
            let seed = seeds.u64(..);
            for (index, server) in turns(servers, round) {
                self.run_into(&mut series[index], server, workload, seed)?;
            }
            round += 1;
        }
        Ok(())
    }

    pub fn prepare_all(&self, servers: &[Contender], workload: &Workload) -> Result<()> {
        let mut processes = servers.iter().flat_map(|it| &it.processes);
        processes.try_for_each(|server| self.prepare(server, workload))
    }

    pub fn prepare(&self, server: &Server, workload: &Workload) -> Result<()> {
        server.set_up(&workload.setup)?;
        let prepare = |step| self.run_into(&mut Series::default(), server, step, self.plan.seed);
        workload.preparation.iter().try_for_each(prepare)
    }

    /// Adds a round to the series, even if it is one whose failure or interruption is then returned.
    pub fn run_into(
        &self,
        series: &mut Series,
        server: &Server,
        workload: &Workload,
        seed: u64,
    ) -> Result<()> {
        let Common { io, per_second, allow_errors, .. } = self.common;
        let tally = Run { server, workload, seed, io, per_second }.measure()?;
        let failure = tally.failure(allow_errors);
        series.rounds.push(Figures::judged(&tally));
        series.total = Some(match series.total.take() {
            Some(total) => total.then(tally),
            None => tally,
        });
        failure.or(interrupt::has_come().then(|| "interrupted".into())).map_or(Ok(()), |cause| {
            Err(anyhow!("{} on {}: {cause}", workload.label(), server.name))
        })
    }
}

/// After a failure, it prints what there is so far but writes no file, so that a broken run never
/// replaces a baseline.
pub fn conclude(
    mut report: Report,
    outcome: Result<()>,
    style: &Style,
    files: &Files,
) -> Result<Report> {
    report.interrupted = outcome.is_err() && interrupt::has_come();
    match outcome {
        Err(error) if !report.interrupted || report.results.is_empty() => {
            let json = files.json.clone().filter(|path| report::is_stdout(path));
            report.publish(style, &Files { json, ..Files::default() })?;
            Err(error)
        }
        _ => Ok(report),
    }
}

/// The rounds of one workload on one server.
#[derive(Default)]
pub struct Series {
    pub rounds: Vec<Figures>,
    total: Option<Tally>,
}

impl Series {
    pub fn summary(self, server: &str, workload: &Workload) -> Option<Summary> {
        Some(Summary::new(server, workload, self.total?, self.rounds))
    }
}
