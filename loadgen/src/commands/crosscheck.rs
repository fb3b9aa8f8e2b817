//! `crosscheck`: one workload through redis-benchmark and through this generator, in turns.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::bench::{Bench, Series};
use crate::cli::Crosscheck;
use crate::engine::{Address, Server, Session, TlsOptions, cpu};
use crate::report::table::Table;
use crate::report::{self, Figures, Latency, Metric, SATURATED};
use crate::stats::{Estimate, geometric_mean};
use crate::units::{change, micros, percent};
use crate::verdict::Verdict;
use crate::workload::{Distribution, Length, Load, VALUE, Workload};

/// What one of the two tools measured.
struct Side {
    rounds: Vec<Figures>,
    /// In cores.
    server_cpu: Option<f64>,
    /// As a share of its threads' time.
    own_cpu: f64,
    own_ns_per_request: f64,
}

#[derive(Debug, PartialEq)]
enum Finding {
    Agree,
    BenchmarkIsTheBottleneck,
    TooNoisy,
    Disagree,
    Dearer,
}

pub fn crosscheck(
    Crosscheck { redis_benchmark, tolerance, strict, target, common }: Crosscheck,
) -> Result<Verdict> {
    let bench = Bench::with_intervals(common, 5)?;
    let server = bench.target(&target)?;
    bench.plan.workloads.iter().try_for_each(check_expressible)?;
    output_of(Command::new(&redis_benchmark).arg("--version"))?;
    let (settings, rounds) = (bench.plan.workloads[0].load.describe(), bench.rounds);
    let heading =
        format!("{}: {settings}, {rounds} rounds, tolerance {}", server.name, percent(tolerance));

    let mut seeds = fastrand::Rng::with_seed(bench.plan.seed);
    let (mut heading, mut worst) = (Some(report::printable(&heading) + "\n"), Verdict::Pass);
    for workload in &bench.plan.workloads {
        let (theirs, ours) = measure(&bench, &server, workload, &redis_benchmark, &mut seeds)?;
        let judge = if strict { judge_strictly } else { judge };
        let (verdict, words) = match judge(&theirs, &ours, tolerance) {
            Finding::Agree if is_bottleneck(&theirs) => {
                (Verdict::Pass, "they agree, though redis-benchmark is at its own limit")
            }
            Finding::Agree => (Verdict::Pass, "they agree"),
            Finding::BenchmarkIsTheBottleneck => (
                Verdict::Pass,
                "redis-benchmark is the bottleneck, so its figures are not the server's",
            ),
            Finding::TooNoisy => {
                (Verdict::TooNoisy, "too noisy to say; try more --rounds or longer ones")
            }
            Finding::Disagree => (Verdict::Fail, "they DISAGREE"),
            Finding::Dearer => (Verdict::Fail, "they agree, but this generator uses MORE CPU"),
        };
        worst = worst.max(verdict);
        let (heading, name) =
            (heading.take().unwrap_or_default(), report::printable(&workload.name));
        report::print(&format!("{heading}\n{}{name}: {words}\n", table(&name, &theirs, &ours)))?;
    }
    Ok(worst)
}

fn check_expressible(Workload { commands, load, script, .. }: &Workload) -> Result<()> {
    let features = [
        (script.is_some(), "conversations or a replay"),
        (load.rate.is_some(), "a fixed rate"),
        (commands.len() > 1, "a mix of commands"),
        (load.distribution != Distribution::Uniform, "keys that are not uniform"),
        (!load.value_size.is_fixed(), "a range of value sizes"),
        (load.ttl.is_some(), "TTLs"),
    ];
    match features.iter().find(|(used, _)| *used) {
        Some((_, feature)) => bail!("redis-benchmark cannot run a workload with {feature}"),
        None => Ok(()),
    }
}

fn measure(
    bench: &Bench,
    server: &Server,
    workload: &Workload,
    program: &Path,
    seeds: &mut fastrand::Rng,
) -> Result<(Side, Side)> {
    // An unmeasured run warms the server for both, and turns a duration into a count.
    let mut trial = Series::default();
    bench.prepare(server, workload)?;
    bench.run_into(&mut trial, server, workload, seeds.u64(..))?;
    let requests = match workload.load.length {
        Length::Requests(requests) => requests,
        Length::Time(time) => (trial.rounds[0].rps * time.as_secs_f64()).ceil() as u64,
    };
    ensure!(requests <= i32::MAX as u64, "redis-benchmark cannot count {requests} requests");
    let load = Load { length: Length::Requests(requests), warmup: Duration::ZERO, ..workload.load };
    let workload = Workload { load, ..workload.clone() };

    let (mut series, mut rounds) = (Series::default(), Vec::new());
    let (mut server_cpu, cpu_before) = (Some(Duration::ZERO), cpu::of_children());
    for round in 0..bench.rounds {
        for is_ours in [round % 2 == 1, round % 2 == 0] {
            if is_ours {
                bench.run_into(&mut series, server, &workload, seeds.u64(..))?;
            } else {
                let meter = server.cpu_meter()?;
                rounds.push(parse_csv(&output_of(&mut benchmark(
                    program, server, &workload, requests,
                ))?)?);
                server_cpu = server_cpu.zip(meter.used()).map(|(sum, used)| sum + used);
            }
        }
    }
    let seconds: f64 = rounds.iter().map(|round| requests as f64 / round.rps).sum();
    let threads = load.threads as f64;
    let own_cpu = (cpu::of_children() - cpu_before).as_secs_f64();
    let theirs = Side {
        rounds,
        server_cpu: server_cpu.map(|used| used.as_secs_f64() / seconds),
        own_cpu: own_cpu / seconds / threads,
        own_ns_per_request: own_cpu * 1e9 / (requests * bench.rounds as u64) as f64,
    };
    let ours = series.summary(&server.name, &workload).context("there were no rounds")?;
    let (server_cpu, own_cpu) =
        (ours.server_cpu.map(|cpu| cpu.cores), ours.generator_cpu.cores / threads);
    let own_ns_per_request = ours.generator_cpu.ns_per_request;
    Ok((theirs, Side { rounds: ours.rounds, server_cpu, own_cpu, own_ns_per_request }))
}

fn benchmark(program: &Path, server: &Server, workload: &Workload, requests: u64) -> Command {
    let Load { clients, pipeline, threads, keyspace, value_size, .. } = workload.load;
    let Session { password, user, dbnum, resp3, cluster } = server.session.clone();
    let mut command = Command::new(program);
    match &server.address {
        Address::Tcp { host, port } => command.args(["-h", host, "-p", &port.to_string()]),
        Address::Unix(path) => command.arg("-s").arg(path),
    };
    let flags = [
        ("-a", password),
        ("--user", user),
        ("--dbnum", dbnum.map(|db| db.to_string())),
        ("-c", Some(clients.to_string())),
        ("-n", Some(requests.to_string())),
        ("-P", Some(pipeline.to_string())),
        ("-d", Some(value_size.to_string())),
        ("-r", keyspace.map(|keys| keys.to_string())),
        // In a cluster its default is a thread for each node.
        ("--threads", (threads > 1 || cluster).then(|| threads.to_string())),
    ];
    command
        .args(flags.into_iter().filter_map(|(flag, value)| Some([flag.into(), value?])).flatten());
    command.args(resp3.then_some("-3")).args(cluster.then_some("--cluster")).arg("--csv");
    if let Some(TlsOptions { cacert, cert, key, sni, insecure, .. }) =
        server.tls.as_ref().map(|tls| &tls.options)
    {
        command.arg("--tls").args(insecure.then_some("--insecure"));
        command.args(sni.iter().flat_map(|name| ["--sni", name]));
        for (flag, path) in [("--cacert", cacert), ("--cert", cert), ("--key", key)] {
            command.args(path.iter().flat_map(|path| [Path::new(flag), path]));
        }
    }
    if workload.stock {
        command.args(["-t", &workload.name]);
    } else {
        let spell = |word: &String| {
            if word == VALUE { "x".repeat(value_size.max as usize) } else { word.clone() }
        };
        command.args(workload.commands[0].words.iter().map(spell));
    }
    command
}

fn output_of(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output =
        command.stdin(Stdio::null()).output().with_context(|| format!("cannot run {program}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{program} failed ({}): {}",
        output.status,
        complaint.lines().last().unwrap_or("")
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn parse_csv(output: &str) -> Result<Figures> {
    // The test's name is written with no escaping, so the figures are counted from the right.
    let fields: Vec<_> = output
        .trim_end()
        .rsplit(',')
        .take(7)
        .map(|field| field.trim_matches('"').parse::<f64>())
        .collect();
    let [_, Ok(p99), _, Ok(p50), _, _, Ok(rps)] = fields[..] else {
        bail!("cannot read redis-benchmark's CSV; version 6.2 or later is needed");
    };
    ensure!(
        rps.is_finite() && rps > 0.0,
        "the run was too short for redis-benchmark to time; raise -n"
    );
    Ok(Figures {
        rps,
        latency_us: Latency { p50: p50 * 1e3, p99: p99 * 1e3, ..Latency::default() },
    })
}

fn ratio(metric: Metric, theirs: &Side, ours: &Side) -> Estimate {
    Estimate::paired_ratio(&metric.samples(&ours.rounds), &metric.samples(&theirs.rounds))
}

fn is_bottleneck(tool: &Side) -> bool {
    tool.own_cpu >= SATURATED
}

fn judge(theirs: &Side, ours: &Side, tolerance: f64) -> Finding {
    let allowed = 1.0 - tolerance..=1.0 + tolerance;
    let ratios = [Metric::RPS, Metric::P50].map(|metric| ratio(metric, theirs, ours));
    let server_cpu = theirs.server_cpu.zip(ours.server_cpu);
    let left_server_idle = server_cpu.is_some_and(|(theirs, ours)| theirs < ours.min(SATURATED));
    if ratios.iter().all(|ratio| allowed.contains(&ratio.value)) {
        Finding::Agree
    } else if ratios[0].value >= *allowed.start()
        && (is_bottleneck(theirs) || (left_server_idle && ratios[0].low > 1.0))
    {
        Finding::BenchmarkIsTheBottleneck
    } else if ratios.iter().any(|&ratio| Verdict::of(ratio, &allowed) == Verdict::Fail) {
        Finding::Disagree
    } else {
        Finding::TooNoisy
    }
}

fn judge_strictly(theirs: &Side, ours: &Side, tolerance: f64) -> Finding {
    let allowed = 1.0 - tolerance..=1.0 + tolerance;
    let ratios = [Metric::RPS, Metric::P50, Metric::P99].map(|metric| ratio(metric, theirs, ours));
    if ratios.iter().any(|&ratio| Verdict::of(ratio, &allowed) == Verdict::Fail) {
        Finding::Disagree
    } else if ratios.iter().any(|ratio| !allowed.contains(&ratio.value)) {
        Finding::TooNoisy
    } else if ours.own_ns_per_request >= theirs.own_ns_per_request {
        Finding::Dearer
    } else {
        Finding::Agree
    }
}

fn table(name: &str, theirs: &Side, ours: &Side) -> String {
    const METRICS: [Metric; 3] = [Metric::RPS, Metric::P50, Metric::P99];
    let column = |side: &Side| {
        let figures =
            METRICS.map(|metric| metric.show(geometric_mean(&metric.samples(&side.rounds))));
        figures.into_iter().chain([
            side.server_cpu.map_or("unknown".into(), percent),
            percent(side.own_cpu),
            micros(side.own_ns_per_request / 1e3),
        ])
    };
    Table::default()
        .words(
            name,
            ["req/s", "p50", "p99", "server CPU", "tool CPU", "tool CPU/req"]
                .into_iter()
                .map(String::from),
        )
        .figures("redis-benchmark", column(theirs))
        .figures("minium-loadgen", column(ours))
        .words(
            "difference (95% confidence)",
            METRICS.into_iter().map(|metric| ratio(metric, theirs, ours).show(change)),
        )
        .render()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn side(rps: [f64; 3], p50: f64, server_cpu: f64, own_cpu: f64) -> Side {
        let rounds = rps.map(|rps| Figures {
            rps,
            latency_us: Latency { p50, p99: p50, ..Latency::default() },
        });
        Side {
            rounds: rounds.into(),
            server_cpu: Some(server_cpu),
            own_cpu,
            own_ns_per_request: own_cpu,
        }
    }

    #[test]
    fn only_a_bottleneck_in_redis_benchmark_excuses_a_difference() {
        let finding = |server_cpu, own_cpu, rps, p50| {
            judge(&side([100.0; 3], 50.0, server_cpu, own_cpu), &side(rps, p50, 1.0, 0.3), 0.15)
        };
        assert_eq!(finding(1.0, 0.5, [110.0; 3], 45.0), Finding::Agree);
        assert_eq!(finding(1.0, 0.5, [130.0; 3], 50.0), Finding::Disagree);
        assert_eq!(finding(1.0, 0.5, [100.0; 3], 70.0), Finding::Disagree);
        assert_eq!(finding(1.0, 0.5, [90.0, 130.0, 170.0], 50.0), Finding::TooNoisy);
        assert_eq!(finding(1.0, 0.99, [130.0; 3], 50.0), Finding::BenchmarkIsTheBottleneck);
        assert_eq!(finding(0.6, 0.7, [130.0; 3], 50.0), Finding::BenchmarkIsTheBottleneck);
        assert_eq!(finding(0.6, 0.99, [70.0; 3], 50.0), Finding::Disagree);
        let (theirs, ours) = (side([100.0; 3], 50.0, 0.5, 0.5), side([130.0; 3], 50.0, 0.4, 0.3));
        assert_eq!(judge(&theirs, &ours, 0.15), Finding::Disagree, "both left the server idle");
    }

    #[test]
    fn a_strict_check_excuses_nothing() {
        let theirs = side([100.0; 3], 50.0, 1.0, 0.95);
        let finding = |rps, cpu| judge_strictly(&theirs, &side(rps, 50.0, 1.0, cpu), 0.15);
        assert_eq!(finding([110.0; 3], 0.5), Finding::Agree);
        assert_eq!(finding([130.0; 3], 0.5), Finding::Disagree);
        assert_eq!(finding([100.0; 3], 0.99), Finding::Dearer);
    }

    #[test]
    fn figures_are_read_whatever_the_test_is_called() {
        let figures = parse_csv(
            "\"test\"\n\"echo \"a\",b\",\"1000.5\",\"1\",\"2\",\"0.25\",\"4\",\"0.5\",\"6\"\n",
        )
        .unwrap();
        assert_eq!(
            (figures.rps, figures.latency_us.p50, figures.latency_us.p99),
            (1000.5, 250.0, 500.0)
        );
        assert!(parse_csv("\"GET\",\"1000.0\"\n").is_err());
    }
}
