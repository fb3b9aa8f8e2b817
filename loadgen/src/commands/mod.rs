//! The plain run and the modes.

mod bench;
mod capacity;
mod check;
mod contender;
mod crosscheck;

use anyhow::{Context, Result, ensure};
use clap::Subcommand;

use crate::cli::{Cli, Compare, Mode, Run};
use crate::report::{self, table::Table};
use crate::verdict::Verdict;
use crate::workload::shipped;
use bench::Bench;

pub fn dispatch(cli: Cli) -> Result<Verdict> {
    match cli.mode {
        None => run(cli.run),
        Some(Mode::Compare(arguments)) => compare(arguments),
        Some(Mode::Check(arguments)) => check::check(arguments),
        Some(Mode::Capacity(arguments)) => capacity::capacity(arguments),
        Some(Mode::Crosscheck(arguments)) => crosscheck::crosscheck(arguments),
        Some(Mode::Workloads { name }) => workloads(name.as_deref()),
    }
}

fn run(Run { target, common, style, files }: Run) -> Result<Verdict> {
    if let Some(word) = common.settings.words.first() {
        ensure!(!Mode::has_subcommand(word), "the mode, {word}, must come before the flags");
    }
    let bench = Bench::new(common)?;
    let report = bench.measure(&bench.servers(&[], &target)?, &style, &files, &|_| false)?;
    report.publish(&style, &files)?;
    Ok(Verdict::Pass)
}

fn compare(Compare { servers, pids, common, style, files }: Compare) -> Result<Verdict> {
    ensure!(servers.len() >= 2, "compare needs --server two or more times");
    let bench = Bench::with_intervals(common, 5)?;
    let report = bench.measure(&bench.named(&servers, &pids)?, &style, &files, &|_| false)?;
    report.publish(&style, &files)?;
    Ok(Verdict::Pass)
}

fn workloads(name: Option<&str>) -> Result<Verdict> {
    let files = || shipped::FILES.iter();
    let first_line = |text: &str| text.lines().next().unwrap_or("").replace("# ", "");
    report::print(&match name {
        Some(name) => {
            shipped::find(name).with_context(|| format!("no workload is named {name}"))?.into()
        }
        None => Table::default()
            .words("-w", files().map(|file| file.0.into()))
            .words("what it does", files().map(|file| first_line(file.1)))
            .render(),
    })?;
    Ok(Verdict::Pass)
}
