//! A report as a row of blocks, which each form of output writes in its own way.

use super::findings::Capacity;
use super::table::Table;
use super::{Cpu, Metric, Ratios, Report, SATURATED, Summary};
use crate::stats::Estimate;
use crate::units::{grouped, micros, percent, ratio};
use crate::verdict::Verdict;

/// All the text in it is still to be escaped.
pub enum Block {
    Lines(Vec<String>),
    /// With a caption, which may be empty.
    Table(String, Table),
}

pub fn several_servers(results: &[Summary]) -> bool {
    results.iter().any(|row| row.server != results[0].server)
}

pub fn title(row: &Summary, with_server: bool) -> String {
    if with_server { format!("{} on {}", row.label(), row.server) } else { row.label() }
}

/// A table with a line for each of `rows`, and the columns that name them.
fn naming(rows: &[&Summary], with_server: bool) -> Table {
    let mut table = Table::default();
    table.words("test", rows.iter().map(|row| row.label()));
    table.words("server", rows.iter().filter(|_| with_server).map(|row| row.server.clone()));
    table
}

pub fn of(report: &Report) -> Vec<Block> {
    let results = &report.results;
    if results.is_empty() {
        return Vec::new();
    }
    let mut blocks = vec![Block::Lines(heading(report))];
    if report.capacities.is_empty() {
        let (rows, several) = (Vec::from_iter(results), several_servers(results));
        let notes = |row| notes(row).map(move |note| format!("{}: {note}", title(row, several)));
        blocks.extend([speed(&rows, several), health(&rows, several), deliveries(&rows, several)]);
        blocks.extend([ratios(results), Block::Lines(results.iter().flat_map(notes).collect())]);
    }
    blocks.extend([capacities(&report.capacities)]);
    blocks.extend(conclusion(report));
    blocks.retain(Block::has_content);
    blocks
}

impl Block {
    pub fn has_content(&self) -> bool {
        match self {
            Self::Lines(lines) => !lines.is_empty(),
            Self::Table(_, table) => table.rows().len() > 1,
        }
    }
}

fn heading(Report { seed, results, .. }: &Report) -> Vec<String> {
    let first = &results[0];
    let place =
        if several_servers(results) { String::new() } else { format!("{}: ", first.server) };
    let describe = |row: &Summary| match row.rounds.len() {
        ..=1 => row.settings.clone(),
        rounds => format!("{}, {rounds} rounds", row.settings),
    };
    if results.iter().all(|row| describe(row) == describe(first)) {
        return vec![format!("{place}{}, seed {seed}", describe(first))];
    }
    let mut lines = vec![format!("{place}seed {seed}")];
    lines.extend(results.iter().map(|row| format!("{}: {}", row.test, describe(row))));
    lines.dedup();
    lines
}

fn speed(rows: &[&Summary], with_server: bool) -> Block {
    let mut table = naming(rows, with_server);
    table.figures("req/s", rows.iter().map(|row| grouped(row.overall.rps)));
    for metric in Metric::TABULATED {
        table.figures(metric.name, rows.iter().map(|row| micros(metric.of(&row.overall))));
    }
    Block::Table(String::new(), table)
}

fn health(rows: &[&Summary], with_server: bool) -> Block {
    let (mut table, rows) = (naming(rows, with_server), || rows.iter());
    let count = |read: fn(&Summary) -> u64| rows().map(move |row| grouped(read(row) as f64));
    let cpu =
        |cpu: Cpu| format!("{}, {:>7}/req", percent(cpu.cores), micros(cpu.ns_per_request / 1e3));
    let is_redirected = rows().any(|row| row.redirects > 0);
    let share = |share: f64| format!("{:.1}%", share * 100.0);
    table
        .figures("answered", count(|row| row.answered))
        .figures("misses", count(|row| row.misses))
        .figures("hit ratio", rows().map(|row| row.hit_ratio.map(share).unwrap_or_default()))
        .figures("errors", count(|row| row.errors))
        .figures("dropped", count(|row| row.dropped_connections))
        .figures("redirects", count(|row| row.redirects).filter(|_| is_redirected))
        .figures("server CPU", rows().map(|row| row.server_cpu.map(cpu).unwrap_or_default()))
        .figures("generator CPU", rows().map(|row| cpu(row.generator_cpu)))
        .figures(
            "send lag p99",
            rows().map(|row| row.send_lag_p99_us.map(micros).unwrap_or_default()),
        );
    Block::Table(String::new(), table)
}

fn deliveries(rows: &[&Summary], with_server: bool) -> Block {
    let (rows, figures): (Vec<_>, Vec<_>) =
        rows.iter().filter_map(|&row| Some((row, row.deliveries?))).unzip();
    let mut table = naming(&rows, with_server);
    table.figures("delivered/s", figures.iter().map(|it| grouped(it.figures.rps)));
    for metric in Metric::TABULATED {
        table.figures(metric.name, figures.iter().map(|it| micros(metric.of(&it.figures))));
    }
    table.figures("undelivered", figures.iter().map(|it| grouped(it.missing as f64)));
    Block::Table("From sender to consumer".into(), table)
}

pub fn ratios(results: &[Summary]) -> Block {
    let (rows, ratios): (Vec<_>, Vec<_>) =
        results.iter().filter_map(|row| Some((row, row.versus_first.as_ref()?))).unzip();
    let column = |read: fn(&Ratios) -> Estimate| ratios.iter().map(move |it| read(it).show(ratio));
    let mut table = naming(&rows, true);
    table
        .figures("req/s", column(|ratios| ratios.rps))
        .figures("p50", column(|ratios| ratios.p50))
        .figures("p99", column(|ratios| ratios.p99));
    let first = results.first().map_or("", |row| &row.server);
    Block::Table(format!("Ratios to {first}, with 95% confidence intervals"), table)
}

fn capacities(rows: &[Capacity]) -> Block {
    let rate = |row: &Capacity| match row.interval {
        Some(interval) => interval.show(grouped),
        None if row.rps > 0.0 => grouped(row.rps),
        None => "none held in every search".into(),
    };
    let mut table = Table::default();
    table
        .words("test", rows.iter().map(|row| row.test.clone()))
        .words("server", rows.iter().map(|row| row.server.clone()))
        .figures("req/s (95% confidence)", rows.iter().map(rate));
    let limits = rows.first().map_or("", |row| &row.limits);
    Block::Table(format!("The highest rate that holds {limits}"), table)
}

/// The findings of `check` and its verdict, and whether the run was cut short.
pub fn conclusion(Report { findings, verdict, interrupted, .. }: &Report) -> Vec<Block> {
    let (mut table, rows) = (Table::default(), || findings.iter());
    let several = rows().any(|it| it.server != findings[0].server);
    table
        .words("test", rows().map(|it| it.test.clone()))
        .words("server", rows().filter(|_| several).map(|it| it.server.clone()))
        .words("rule", rows().map(|it| it.rule.clone()))
        .words("measured (95% confidence)", rows().map(|it| it.measured.clone()))
        .words("verdict", rows().map(|it| it.verdict.words().into()));
    let verdict = verdict.map(|verdict| {
        let advice = match verdict {
            Verdict::TooNoisy => "; try more rounds, longer ones or a quieter machine",
            _ => "",
        };
        format!("Verdict: {}{advice}", verdict.words())
    });
    let interruption = interrupted.then(|| "Interrupted: these are the figures so far.".into());
    let lines = verdict.into_iter().chain(interruption).collect();
    let blocks = [Block::Table(String::new(), table), Block::Lines(lines)];
    blocks.into_iter().filter(Block::has_content).collect()
}

/// What a reader has to know before trusting the row.
fn notes(row: &Summary) -> impl Iterator<Item = String> {
    let busy = row.generator_cpu.cores / row.threads as f64;
    let server_has_room = row.server_cpu.is_none_or(|cpu| cpu.cores < SATURATED);
    let lag =
        row.send_lag_p99_us.filter(|&lag| lag > 50.0 && lag > row.overall.latency_us.p99 / 4.0);
    let notes = [
        row.first_error.as_ref().map(|error| format!("the first error was: {error}")),
        (row.lost > 0).then(|| {
            format!("{} requests were lost with their connections", grouped(row.lost as f64))
        }),
        (row.left_out > 0)
            .then(|| format!("{} recorded commands were left out", grouped(row.left_out as f64))),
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
