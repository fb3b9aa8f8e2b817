//! Results as data, which is also their JSON form, and the ways of writing them out.

mod bars;
mod chart;
mod findings;
mod html;
mod markup;
mod options;
mod plot;
mod sections;
pub mod table;
mod text;

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

pub use findings::{Capacity, Finding};
pub use options::{Files, Style};

use crate::engine::{Second, Tally};
use crate::stats::Estimate;
use crate::units::{grouped, micros};
use crate::verdict::Verdict;
use crate::workload::{self, Workload};

#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    pub seed: u64,
    /// Whether a signal ended the run early.
    #[serde(default)]
    pub interrupted: bool,
    /// What each server's INFO says that it is.
    #[serde(default)]
    pub versions: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub capacities: Vec<Capacity>,
    pub results: Vec<Summary>,
}

/// One workload on one server, over all its rounds.
#[derive(Serialize, Deserialize)]
pub struct Summary {
    pub server: String,
    pub test: String,
    pub commands: Vec<String>,
    pub settings: String,
    pub offered_rps: Option<u64>,
    pub seconds: f64,
    pub answered: u64,
    pub misses: u64,
    pub errors: u64,
    pub first_error: Option<String>,
    pub dropped_connections: u64,
    pub lost: u64,
    pub unsent: u64,
    #[serde(default)]
    pub redirects: u64,
    /// Commands of a recording that are not replayed.
    #[serde(default)]
    pub left_out: u64,
    pub hit_ratio: Option<f64>,
    pub deliveries: Option<Deliveries>,
    #[serde(flatten)]
    pub overall: Figures,
    pub send_lag_p99_us: Option<f64>,
    pub server_cpu: Option<Cpu>,
    pub generator_cpu: Cpu,
    pub threads: usize,
    /// Where there are consumers, with the latency of the deliveries.
    pub rounds: Vec<Figures>,
    #[serde(default)]
    pub per_second: Vec<Second>,
    /// For each of several servers but the first.
    pub versus_first: Option<Ratios>,
    /// Latency at each tenth of a nine: 0%, 21%, ..., 90%, ..., 99%, and so on.
    #[serde(skip)]
    pub curve: Vec<f64>,
}

/// Messages, from when they were sent to when each consumer had them.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Deliveries {
    pub count: u64,
    pub missing: u64,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Figures {
    pub rps: f64,
    pub latency_us: Latency,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Latency {
    pub min: f64,
    pub mean: f64,
    pub p50: f64,
    pub p90: f64,
    pub p95: f64,
    pub p99: f64,
    #[serde(rename = "p99.9")]
    pub p999: f64,
    #[serde(rename = "p99.99")]
    pub p9999: f64,
    pub max: f64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Cpu {
    /// 1 is one core, all the time.
    pub cores: f64,
    pub ns_per_request: f64,
}

#[derive(Serialize, Deserialize)]
pub struct Ratios {
    pub rps: Estimate,
    pub p50: Estimate,
    pub p99: Estimate,
}

impl Ratios {
    /// Over the rounds that both have, which must be two or more.
    pub fn of(rounds: &[Figures], first: &[Figures]) -> Option<Self> {
        let ratio = |it: Metric| Estimate::paired_ratio(&it.samples(rounds), &it.samples(first));
        let [rps, p50, p99] = [Metric::RPS, Metric::P50, Metric::P99].map(ratio);
        (rounds.len().min(first.len()) >= 2).then_some(Self { rps, p50, p99 })
    }
}

/// A share of a core above which a thread is taken to be going as fast as it can.
pub const SATURATED: f64 = 0.9;

/// A figure that rounds can be compared by.
#[derive(Clone, Copy)]
pub struct Metric {
    pub name: &'static str,
    read: fn(&Figures) -> f64,
}

impl Metric {
    pub const RPS: Self = Self { name: "rps", read: |round| round.rps };
    pub const P50: Self = Self { name: "p50", read: |round| round.latency_us.p50 };
    pub const P99: Self = Self { name: "p99", read: |round| round.latency_us.p99 };
    pub const ALL: [Self; 9] = [
        Self::RPS,
        Self { name: "mean", read: |round| round.latency_us.mean },
        Self::P50,
        Self { name: "p90", read: |round| round.latency_us.p90 },
        Self { name: "p95", read: |round| round.latency_us.p95 },
        Self::P99,
        Self { name: "p99.9", read: |round| round.latency_us.p999 },
        Self { name: "p99.99", read: |round| round.latency_us.p9999 },
        Self { name: "max", read: |round| round.latency_us.max },
    ];

    /// The latencies that tables show.
    const TABULATED: [Self; 6] =
        [Self::P50, Self::ALL[3], Self::P99, Self::ALL[6], Self::ALL[7], Self::ALL[8]];

    pub fn of(self, figures: &Figures) -> f64 {
        (self.read)(figures)
    }

    /// The figures that are no worse than `bound`.
    pub fn allowed(self, bound: f64) -> RangeInclusive<f64> {
        if self.is_latency() { 0.0..=bound } else { bound..=f64::INFINITY }
    }

    pub fn is_latency(self) -> bool {
        self.name != Self::RPS.name
    }

    pub fn samples(self, rounds: &[Figures]) -> Vec<f64> {
        rounds.iter().map(self.read).collect()
    }

    pub fn show(self, figure: f64) -> String {
        if self.is_latency() { micros(figure) } else { grouped(figure) }
    }
}

impl Figures {
    pub fn judged(tally: &Tally) -> Self {
        Self::new(tally.throughput(), tally.judged_latency())
    }

    fn new(rps: f64, latency: &Histogram<u64>) -> Self {
        let at = |percentile| latency.value_at_percentile(percentile) as f64 / 1e3;
        let latency_us = Latency {
            min: latency.min() as f64 / 1e3,
            mean: latency.mean().round() / 1e3,
            p50: at(50.0),
            p90: at(90.0),
            p95: at(95.0),
            p99: at(99.0),
            p999: at(99.9),
            p9999: at(99.99),
            max: at(100.0),
        };
        Self { rps, latency_us }
    }
}

impl Summary {
    pub fn new(server: &str, workload: &Workload, total: Tally, rounds: Vec<Figures>) -> Self {
        let seconds = total.elapsed.as_secs_f64();
        let replies = (total.replies.answered + total.replies.errors).max(1) as f64;
        let cpu = |used: std::time::Duration| Cpu {
            cores: used.as_secs_f64() / seconds.max(1e-9),
            ns_per_request: used.as_nanos() as f64 / replies,
        };
        let latency = total.judged_latency();
        let nines = (latency.len().max(1) as f64).log10().min(5.0);
        let curve = (0..=(nines * 10.0) as i32).map(|tenths| {
            latency.value_at_quantile(1.0 - 10f64.powf(f64::from(-tenths) / 10.0)) as f64 / 1e3
        });
        let (count, missing) = (total.delivery.len(), total.undelivered);
        let figures = Figures::new(count as f64 / seconds.max(1e-9), &total.delivery);
        Self {
            server: server.into(),
            test: workload.name.clone(),
            commands: workload.describe_commands(),
            settings: workload.load.describe(),
            offered_rps: workload.load.rate,
            seconds,
            answered: total.replies.answered,
            misses: total.replies.misses,
            errors: total.replies.errors,
            dropped_connections: total.dropped,
            lost: total.lost,
            unsent: total.unsent,
            redirects: total.redirects,
            left_out: workload.left_out(),
            hit_ratio: (total.lookups > 0).then(|| total.hits as f64 / total.lookups as f64),
            deliveries: (count + missing > 0).then_some(Deliveries { count, missing, figures }),
            overall: Figures::new(total.throughput(), &total.latency),
            send_lag_p99_us: workload
                .load
                .rate
                .map(|_| total.send_lag.value_at_percentile(99.0) as f64 / 1e3),
            server_cpu: total.server_cpu.map(cpu),
            generator_cpu: cpu(total.generator_cpu),
            threads: workload.load.threads,
            rounds,
            versus_first: None,
            curve: curve.collect(),
            per_second: total.seconds,
            first_error: total.replies.first_error,
        }
    }

    /// As [`Figures::judged`], over all the rounds.
    pub fn judged(&self) -> Figures {
        Figures { rps: self.overall.rps, ..self.deliveries.map_or(self.overall, |it| it.figures) }
    }

    pub fn label(&self) -> String {
        workload::label(&self.test, self.offered_rps)
    }

    /// Whether an open loop was served at clearly less than its rate.
    pub fn fell_behind(&self) -> bool {
        self.unsent > 0
            || self.offered_rps.is_some_and(|rate| self.overall.rps < 0.95 * rate as f64)
    }
}

impl Report {
    pub fn new(seed: u64) -> Self {
        Self { seed, ..Self::default() }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path)
            .with_context(|| format!("cannot read {}", path.display()))?;
        serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .with_context(|| format!("{} does not hold results saved with --json", path.display()))
    }

    /// Writes the files that were asked for, and prints the results.
    pub fn publish(&self, style: &Style, files: &Files) -> Result<()> {
        let json = serde_json::to_string_pretty(self)? + "\n";
        let json_file = files.json.clone().filter(|path| !is_stdout(path));
        let contents: [(_, &dyn Fn() -> String); 6] = [
            (&json_file, &|| json.clone()),
            (&files.plot, &|| plot::by_percentile(&self.results)),
            (&files.plot_load, &|| plot::by_load(&self.results)),
            (&files.html, &|| html::page(self)),
            (&files.markdown, &|| markup::markdown(self)),
            (&files.junit, &|| markup::junit(self)),
        ];
        // Before printing, since Ctrl-C also ends whatever reads from a pipe.
        let written = contents.iter().try_for_each(|(path, content)| {
            let write = |path| std::fs::write(path, content()).with_context(|| cannot_write(path));
            path.as_deref().map_or(Ok(()), write)
        });
        let printed = match style {
            _ if files.json.is_some() && json_file.is_none() => json,
            Style { csv: true, .. } => text::csv(self)?,
            Style { quiet: true, .. } => text::lines(self),
            _ => return written.and(print(&text::blocks(&sections::of(self)))),
        };
        eprint!("{}", text::blocks(&sections::conclusion(self)));
        written.and(print(&printed))
    }
}

/// Finds before a long run, and not after it, that its results would have nowhere to go.
pub fn check_files(Files { json, plot, plot_load, html, markdown, junit }: &Files) -> Result<()> {
    for path in [json, plot, plot_load, html, markdown, junit].into_iter().flatten() {
        let directory = path.parent().filter(|parent| !parent.as_os_str().is_empty());
        ensure!(directory.is_none_or(Path::is_dir), "{}: no such directory", cannot_write(path));
        ensure!(!path.is_dir(), "{}: it is a directory", cannot_write(path));
    }
    Ok(())
}

pub fn is_stdout(path: &Path) -> bool {
    path.as_os_str() == "-"
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

pub fn print(text: &str) -> Result<()> {
    std::io::stdout().write_all(text.as_bytes()).context("cannot write the results")
}

/// Text from a user or a server, with its control characters spelled out.
pub fn printable(text: &str) -> String {
    let spell = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
    text.chars().map(spell).collect()
}

/// For the text and the attributes of XML and HTML.
fn escape_xml(text: &str) -> String {
    let text = printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
