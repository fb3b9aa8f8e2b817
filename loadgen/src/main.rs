//! A load generator and performance gate for any RESP server. `docs/loadgen.md` is its manual.
//!
//! `workload` turns flags and files into request bytes, `engine` sends them and has `reply` or `frame`
//! read what comes back, `commands` decides what to run and what it shows, and `report` writes it out.

mod cli;
mod commands;
mod engine;
mod frame;
mod gate;
mod interrupt;
mod limit;
mod reply;
mod report;
mod shares;
mod stats;
mod units;
mod verdict;
mod workload;

use std::process::ExitCode;

use clap::Parser;

use verdict::Verdict;

fn main() -> ExitCode {
    interrupt::catch();
    let outcome = match cli::Cli::try_parse() {
        Ok(cli) => commands::dispatch(cli),
        Err(help) if !help.use_stderr() => help.exit(),
        Err(error) => Err(anyhow::anyhow!(cli::cause(&error))),
    };
    match outcome {
        _ if interrupt::has_come() => ExitCode::from(130),
        Ok(Verdict::Pass) => ExitCode::SUCCESS,
        Ok(Verdict::Fail) => ExitCode::from(1),
        Ok(Verdict::TooNoisy) => ExitCode::from(3),
        Err(error) => {
            eprintln!("minium-loadgen: {}", report::printable(&format!("{error:#}")));
            ExitCode::from(2)
        }
    }
}
