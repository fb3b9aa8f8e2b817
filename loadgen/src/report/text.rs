//! Results as tables, as one line each, and as CSV.

use anyhow::Result;

use super::table::Table;
use super::{Cpu, Metric, Ratios, Report, SATURATED, Summary, printable};
use crate::stats::Estimate;
use crate::units::{grouped, micros, percent, ratio};

fn several_servers(results: &[Summary]) -> bool {
    results.iter().any(|row| row.server != results[0].server)
}

fn title(row: &Summary, with_server: bool) -> String {
    printable(&if with_server { format!("{} on {}", row.label(), row.server) } else { row.label() })
}

pub fn tables(Report { seed, results }: &Report) -> String {
    let Some(first) = results.first() else { return String::new() };
    let (several, rows) = (several_servers(results), || results.iter());
    let table = || {
        let mut table = Table::default();
        table.words("test", rows().map(Summary::label));
        table.words("server", rows().filter(|_| several).map(|row| row.server.clone()));
        table
    };

    let mut speed = table();
    speed.figures("req/s", rows().map(|row| grouped(row.overall.rps)));
    for metric in Metric::ALL.iter().filter(|metric| !["rps", "mean", "p95"].contains(&metric.name))
    {
        speed.figures(metric.name, rows().map(|row| micros((metric.read)(&row.overall))));
    }

    let mut health = table();
    let count = |read: fn(&Summary) -> u64| rows().map(move |row| grouped(read(row) as f64));
    let cpu =
        |cpu: Cpu| format!("{}, {:>7}/req", percent(cpu.cores), micros(cpu.ns_per_request / 1e3));
    health
        .figures("answered", count(|row| row.answered))
        .figures("misses", count(|row| row.misses))
        .figures("errors", count(|row| row.errors))
        .figures("dropped", count(|row| row.dropped_connections))
        .figures("server CPU", rows().map(|row| row.server_cpu.map(cpu).unwrap_or_default()))
        .figures("generator CPU", rows().map(|row| cpu(row.generator_cpu)))
        .figures(
            "send lag p99",
            rows().map(|row| row.send_lag_p99_us.map(micros).unwrap_or_default()),
        );

    let place = if several { String::new() } else { format!("{}: ", printable(&first.server)) };
    let rounds = if first.rounds.len() > 1 {
        format!(", {} rounds", first.rounds.len())
    } else {
        String::new()
    };
    let heading = format!("{place}{}{rounds}, seed {seed}\n", first.settings);
    let notes = rows()
        .flat_map(|row| notes(row).map(move |note| format!("{}: {note}\n", title(row, several))));
    let mut sections =
        vec![heading, speed.render(), health.render(), ratios(results), notes.collect()];
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

fn ratios(results: &[Summary]) -> String {
    let rows = || results.iter().filter_map(|row| Some((row, row.versus_first.as_ref()?)));
    if rows().next().is_none() {
        return String::new();
    }
    let column =
        |read: fn(&Ratios) -> Estimate| rows().map(move |(_, ratios)| read(ratios).show(ratio));
    let table = Table::default()
        .words("test", rows().map(|(row, _)| row.label()))
        .words("server", rows().map(|(row, _)| row.server.clone()))
        .figures("req/s", column(|ratios| ratios.rps))
        .figures("p50", column(|ratios| ratios.p50))
        .figures("p99", column(|ratios| ratios.p99))
        .render();
    format!("Ratios to {}, with 95% confidence intervals:\n{table}", printable(&results[0].server))
}

/// What a reader has to know before trusting the row.
fn notes(row: &Summary) -> impl Iterator<Item = String> {
    let busy = row.generator_cpu.cores / row.threads as f64;
    let server_has_room = row.server_cpu.is_none_or(|cpu| cpu.cores < SATURATED);
    let lag =
        row.send_lag_p99_us.filter(|&lag| lag > 50.0 && lag > row.overall.latency_us.p99 / 4.0);
    let notes = [
        row.first_error.as_ref().map(|error| format!("the first error was: {}", printable(error))),
        (row.lost > 0).then(|| {
            format!("{} requests were lost with their connections", grouped(row.lost as f64))
        }),
        row.fell_behind().then(|| "the offered rate was not sustained".into()),
        (row.unsent > 0).then(|| {
            format!(
                "{} requests were never sent, and count with the time they had waited",
                grouped(row.unsent as f64)
            )
        }),
        (busy > SATURATED && server_has_room).then(|| {
            format!(
                "the generator was {} busy and may be the limit; try more --threads",
                percent(busy)
            )
        }),
        lag.map(|lag| {
            format!(
                "the generator itself sent late (p99 {}); give it a core of its own",
                micros(lag)
            )
        }),
    ];
    notes.into_iter().flatten()
}

/// redis-benchmark's quiet form, followed by whatever did not go well.
pub fn lines(Report { results, .. }: &Report) -> String {
    let several = several_servers(results);
    let line = |row: &Summary| {
        let counts = [
            ("misses", row.misses),
            ("errors", row.errors),
            ("dropped", row.dropped_connections),
            ("unsent", row.unsent),
        ];
        let trouble = counts.iter().filter(|(_, count)| *count > 0);
        let trouble: String = trouble.map(|(name, count)| format!(", {name}={count}")).collect();
        let (rps, p50) = (row.overall.rps, row.overall.latency_us.p50 / 1e3);
        format!(
            "{}: {rps:.2} requests per second, p50={p50:.3} msec{trouble}\n",
            title(row, several)
        )
    };
    results.iter().map(line).collect::<String>() + &ratios(results)
}

pub fn csv(report: &Report) -> Result<String> {
    fn millis(us: f64) -> String {
        format!("{:.3}", us / 1e3)
    }
    type Cell = fn(&Summary) -> String;
    let columns: [(&str, Cell); 17] = [
        ("test", |row| row.test.clone()),
        ("rps", |row| format!("{:.2}", row.overall.rps)),
        ("avg_latency_ms", |row| millis(row.overall.latency_us.mean)),
        ("min_latency_ms", |row| millis(row.overall.latency_us.min)),
        ("p50_latency_ms", |row| millis(row.overall.latency_us.p50)),
        ("p95_latency_ms", |row| millis(row.overall.latency_us.p95)),
        ("p99_latency_ms", |row| millis(row.overall.latency_us.p99)),
        ("max_latency_ms", |row| millis(row.overall.latency_us.max)),
        ("p99.9_latency_ms", |row| millis(row.overall.latency_us.p999)),
        ("p99.99_latency_ms", |row| millis(row.overall.latency_us.p9999)),
        ("answered", |row| row.answered.to_string()),
        ("misses", |row| row.misses.to_string()),
        ("errors", |row| row.errors.to_string()),
        ("dropped_connections", |row| row.dropped_connections.to_string()),
        ("unsent", |row| row.unsent.to_string()),
        ("offered_rps", |row| row.offered_rps.map(|rate| rate.to_string()).unwrap_or_default()),
        ("server", |row| row.server.clone()),
    ];
    let mut writer =
        csv::WriterBuilder::new().quote_style(csv::QuoteStyle::Always).from_writer(Vec::new());
    writer.write_record(columns.map(|(name, _)| name))?;
    for row in &report.results {
        writer.write_record(columns.map(|(_, cell)| cell(row)))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}
