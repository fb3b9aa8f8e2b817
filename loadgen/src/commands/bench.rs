//! Runs a plan's workloads in rounds, on one server or several.

use anyhow::{Result, anyhow, ensure};

use crate::cli::{Common, Target};
use crate::engine::{self, Address, Server, Tally};
use crate::report::{self, Figures, Files, Report, Style, Summary};
use crate::workload::{Plan, Settings, Workload};

pub struct Bench {
    pub plan: Plan,
    pub rounds: usize,
    common: Common,
}

impl Bench {
    pub fn new(common: Common) -> Result<Self> {
        ensure!(common.timeout.0.as_millis() > 0, "the timeout must be at least 1ms");
        let file = common.workload.as_deref().map(Settings::read).transpose()?;
        let plan = Plan::new(&common.settings.clone().over(file.unwrap_or_default()))?;
        Ok(Self { plan, rounds: common.rounds.unwrap_or(1) as usize, common })
    }

    pub fn with_intervals(common: Common) -> Result<Self> {
        ensure!(common.rounds != Some(1), "a confidence interval needs at least 2 rounds");
        Self::new(Common { rounds: common.rounds.or(Some(5)), ..common })
    }

    pub fn server(&self, name: String, address: Address, pid: Option<i32>) -> Server {
        Server {
            name,
            address,
            pid,
            session: self.common.session.clone(),
            timeout: self.common.timeout.0,
        }
    }

    pub fn target(&self, target: &Target) -> Server {
        self.server(target.address().to_string(), target.address(), target.pid)
    }

    /// Gives a result for each workload and server, in that order. On a failure, it prints what
    /// there is so far but writes no file, so that a broken run never replaces a baseline.
    pub fn measure(&self, servers: &[Server], style: &Style, files: &Files) -> Result<Report> {
        report::check_files(files, &self.plan.workloads)?;
        servers.iter().try_for_each(|server| server.connect(1).map(drop))?;
        let mut report = Report { seed: self.plan.seed, results: Vec::new() };
        let mut seeds = fastrand::Rng::with_seed(self.plan.seed);
        for workload in &self.plan.workloads {
            let mut series: Vec<_> = servers.iter().map(|_| Series::default()).collect();
            let outcome = self.interleave(workload, servers, &mut series, &mut seeds);
            let summaries = servers
                .iter()
                .zip(series)
                .filter_map(|(server, series)| series.summary(server, workload));
            report.results.extend(summaries);
            if let Err(error) = outcome {
                let json = files.json.clone().filter(|path| report::is_stdout(path));
                report.publish(style, &Files { json, plot: None, plot_load: None }, "")?;
                return Err(error);
            }
        }
        Ok(report)
    }

    /// In a round every server gets the same requests, and each round another server goes first.
    fn interleave(
        &self,
        workload: &Workload,
        servers: &[Server],
        series: &mut [Series],
        seeds: &mut fastrand::Rng,
    ) -> Result<()> {
        servers.iter().try_for_each(|server| self.prepare(server, workload))?;
        for round in 0..self.rounds {
            let seed = seeds.u64(..);
            for turn in (0..servers.len()).map(|turn| (turn + round) % servers.len()) {
                self.run_into(&mut series[turn], &servers[turn], workload, seed)?;
            }
        }
        Ok(())
    }

    pub fn prepare(&self, server: &Server, workload: &Workload) -> Result<()> {
        let prepare = |step| self.run_into(&mut Series::default(), server, step, self.plan.seed);
        workload.preparation.iter().try_for_each(prepare)
    }

    /// Adds a round to the series, even if it is one whose failure is then returned.
    pub fn run_into(
        &self,
        series: &mut Series,
        server: &Server,
        workload: &Workload,
        seed: u64,
    ) -> Result<()> {
        let tally = engine::run(server, workload, seed, self.common.io)?;
        let failure = tally.failure(self.common.allow_errors);
        series.rounds.push(Figures::of(&tally));
        series.total = Some(match series.total.take() {
            Some(total) => total.then(tally),
            None => tally,
        });
        failure.map_or(Ok(()), |cause| {
            Err(anyhow!("{} on {}: {cause}", workload.label(), server.name))
        })
    }
}

/// The rounds of one workload on one server.
#[derive(Default)]
pub struct Series {
    pub rounds: Vec<Figures>,
    total: Option<Tally>,
}

impl Series {
    pub fn summary(self, server: &Server, workload: &Workload) -> Option<Summary> {
        Some(Summary::new(&server.name, workload, self.total?, self.rounds))
    }
}
