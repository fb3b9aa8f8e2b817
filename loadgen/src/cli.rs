//! The command line. As in redis-benchmark, `-h` is the host, so help is `--help` alone.

use std::path::PathBuf;
use std::str::FromStr;

use clap::{ArgAction, Args, Parser, Subcommand, value_parser};

use crate::engine::{Address, Io, Session, TlsOptions};
use crate::gate;
use crate::limit::Limit;
use crate::report::{Files, Style};
use crate::units::Time;
use crate::workload::Settings;

/// A load generator and performance gate for RESP servers
#[derive(Parser)]
#[command(
    version,
    disable_help_flag = true,
    disable_help_subcommand = true,
    args_conflicts_with_subcommands = true,
    subcommand_value_name = "MODE",
    subcommand_help_heading = "Modes",
    after_help = "Exit status: 0 passed, 1 failed a check, 2 could not measure, 3 too noisy to say, 130 interrupted."
)]
pub struct Cli {
    /// Print help
    #[arg(long, global = true, action = ArgAction::HelpShort)]
    help: Option<bool>,

    #[command(subcommand)]
    pub mode: Option<Mode>,

    #[command(flatten)]
    pub run: Run,
}

#[derive(Subcommand)]
pub enum Mode {
    /// Measure several servers in interleaved rounds, and give their ratios to the first
    Compare(Compare),
    /// Hold a server to another, to a saved baseline or to limits, with an exit status for CI
    Check(Check),
    /// Find the highest rate at which each server keeps within a limit on latency
    Capacity(Capacity),
    /// Run the same workload through redis-benchmark, and see that the two agree
    Crosscheck(Crosscheck),
    /// List the workloads that are built in, or print the file of one
    Workloads { name: Option<String> },
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub target: Target,
    #[command(flatten)]
    pub common: Common,
    #[command(flatten)]
    pub style: Style,
    #[command(flatten)]
    pub files: Files,
}

#[derive(Args)]
pub struct Compare {
    /// A server, as [NAME=]PORT, [NAME=]HOST:PORT or [NAME=]SOCKET_PATH. Give two or more.
    /// NAME=PORT,PORT is one server, whose processes take turns
    #[arg(long = "server", required = true, value_name = "SERVER")]
    pub servers: Vec<NamedAddress>,

    /// The servers' process ids, in their order, to read CPU time from in place of INFO
    #[arg(long = "pid", value_delimiter = ',', value_name = "PIDS", value_parser = value_parser!(i32).range(1..))]
    pub pids: Vec<i32>,

    #[command(flatten)]
    pub common: Common,
    #[command(flatten)]
    pub style: Style,
    #[command(flatten)]
    pub files: Files,
}

#[derive(Args)]
pub struct Check {
    /// Servers to measure in interleaved rounds, as for compare. The others are held to the first
    #[arg(long = "server", value_name = "SERVER", conflicts_with_all = ["baseline", "host", "port", "socket"])]
    pub servers: Vec<NamedAddress>,

    /// With --server, add rounds up to this many while it is too noisy to say
    #[arg(long, default_value_t = gate::MAX_ROUNDS, value_name = "N", requires = "servers", value_parser = value_parser!(u32).range(2..=10_000))]
    pub max_rounds: u32,

    /// Results saved with --json from two or more rounds of the same workload
    #[arg(long, value_name = "FILE", required_unless_present_any = ["limits", "servers"])]
    pub baseline: Option<PathBuf>,

    /// A limit to keep, such as 'p99<1ms', 'rps>200k' or 'misses<5%'. May be repeated
    #[arg(long = "limit", value_delimiter = ',', value_name = "LIMIT")]
    pub limits: Vec<Limit>,

    /// How far throughput may fall below the baseline [default: 5, or 2.5 with --server]
    #[arg(long, value_name = "PERCENT", value_parser = share)]
    pub tolerance: Option<f64>,

    /// How far p50 and p99 may rise above the baseline
    #[arg(long, default_value = "25", value_name = "PERCENT", value_parser = share)]
    pub latency_tolerance: f64,

    /// Write the findings as JUnit XML
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pub junit: Option<PathBuf>,

    #[command(flatten)]
    pub target: Target,
    #[command(flatten)]
    pub common: Common,
    #[command(flatten)]
    pub files: Files,
}

#[derive(Args)]
pub struct Capacity {
    /// A limit to keep, such as 'p99<1ms'. May be repeated
    #[arg(long = "limit", required = true, value_delimiter = ',', value_name = "LIMIT")]
    pub limits: Vec<Limit>,

    /// Servers to search on in turns, as for compare
    #[arg(long = "server", value_name = "SERVER", conflicts_with_all = ["host", "port", "socket"])]
    pub servers: Vec<NamedAddress>,

    #[command(flatten)]
    pub target: Target,
    #[command(flatten)]
    pub common: Common,
    #[command(flatten)]
    pub files: Files,
}

#[derive(Args)]
pub struct Crosscheck {
    /// The redis-benchmark to run
    #[arg(long, default_value = "redis-benchmark", value_name = "PROGRAM")]
    pub redis_benchmark: PathBuf,

    /// How far throughput and p50 may be from redis-benchmark's
    #[arg(long, default_value = "15", value_name = "PERCENT", value_parser = share)]
    pub tolerance: f64,

    /// Excuse no bottleneck, hold p99 to the tolerance too, and require less CPU for each request
    #[arg(long)]
    pub strict: bool,

    #[command(flatten)]
    pub target: Target,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct Target {
    /// Server host
    #[arg(short = 'h', long, default_value = "127.0.0.1")]
    host: String,

    /// Server port
    #[arg(short, long, default_value = "6379")]
    port: u16,

    /// Unix socket, in place of the host and port
    #[arg(short, long, value_name = "PATH")]
    socket: Option<PathBuf>,

    /// The server's process id, to read CPU time from in place of INFO; one for each process of --server
    #[arg(long = "pid", value_delimiter = ',', value_name = "PID", value_parser = value_parser!(i32).range(1..))]
    pub pids: Vec<i32>,
}

impl Target {
    pub fn address(&self) -> Address {
        let tcp = || Address::Tcp { host: self.host.clone(), port: self.port };
        self.socket.clone().map_or_else(tcp, Address::Unix)
    }
}

#[derive(Args)]
pub struct Common {
    #[command(flatten)]
    pub session: Session,
    #[command(flatten)]
    pub tls: TlsOptions,

    /// Give up a connection that gets no reply for this long
    #[arg(long, default_value = "10s", value_name = "TIME", help_heading = "Connection")]
    pub timeout: Time,

    /// How to do I/O; auto is io_uring, or epoll where that is refused
    #[arg(long, default_value = "auto", help_heading = "Connection")]
    pub io: Io,

    /// Read the workload from a TOML file, or take a built-in one; flags override it. May be repeated
    #[arg(short, long, value_name = "FILE", help_heading = "Workload")]
    pub workload: Vec<PathBuf>,

    #[command(flatten)]
    pub settings: Settings,

    /// Times to repeat each run [default: 1; 5 in a mode, but 10 for check --server and 3 for capacity]
    #[arg(long, value_name = "N", help_heading = "Workload", value_parser = value_parser!(u32).range(1..=10_000))]
    pub rounds: Option<u32>,

    /// Count error replies without failing
    #[arg(long, help_heading = "Workload")]
    pub allow_errors: bool,

    /// Print each second's figures on standard error, as they come
    #[arg(long, help_heading = "Output")]
    pub per_second: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NamedAddress {
    pub name: String,
    /// One for each of its processes.
    pub addresses: Vec<Address>,
}

impl FromStr for NamedAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, place) = text.split_once('=').unwrap_or(("", text));
        let tcp = |place: &str| {
            let (host, port) = place.rsplit_once(':').unwrap_or(("127.0.0.1", place));
            let port = port.parse().or(Err(
                "expected PORT, HOST:PORT or a path with a slash, after an optional NAME=",
            ))?;
            Ok(Address::Tcp { host: host.trim_matches(['[', ']']).into(), port })
        };
        let addresses = if place.contains('/') {
            vec![Address::Unix(place.into())]
        } else {
            place.split(',').map(str::trim).map(tcp).collect::<Result<_, Self::Err>>()?
        };
        let name = if name.is_empty() { addresses[0].to_string() } else { name.into() };
        Ok(Self { name, addresses })
    }
}

fn share(percent: &str) -> Result<f64, &'static str> {
    let percent = percent.trim_end_matches('%').parse().ok().filter(|n| (0.0..=1e6).contains(n));
    percent.map(|n: f64| n / 100.0).ok_or("expected a percentage, such as 5")
}

/// The first paragraph of a usage error, on one line.
pub fn cause(error: &clap::Error) -> String {
    let text = error.to_string();
    let lines: Vec<_> = text.lines().map(str::trim).take_while(|line| !line.is_empty()).collect();
    format!("{} (see --help)", lines.join(" ").trim_start_matches("error: "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn servers_are_named_or_called_by_their_address() {
        for (text, name, address) in [
            ("7000", "127.0.0.1:7000", "127.0.0.1:7000"),
            ("old one=localhost:1", "old one", "localhost:1"),
            ("[::1]:2", "[::1]:2", "[::1]:2"),
            ("a=./a.sock", "a", "./a.sock"),
            ("a=1, b:2", "a", "127.0.0.1:1 b:2"),
        ] {
            let server: NamedAddress = text.parse().unwrap();
            let addresses = Vec::from_iter(server.addresses.iter().map(Address::to_string));
            assert_eq!((&*server.name, &*addresses.join(" ")), (name, address));
        }
        assert!("a=localhost".parse::<NamedAddress>().is_err());
    }
}
