//! Results as tables, as one line each, and as CSV.

use anyhow::Result;

use super::sections::{self, Block, several_servers, title};
use super::{Report, Summary, printable};

pub fn blocks(blocks: &[Block]) -> String {
    let block = |block: &Block| match block {
        Block::Lines(lines) => lines.iter().map(|line| printable(line) + "\n").collect(),
        Block::Table(caption, table) if caption.is_empty() => table.render(),
        Block::Table(caption, table) => format!("{}:\n{}", printable(caption), table.render()),
    };
    Vec::from_iter(blocks.iter().filter(|it| it.has_content()).map(block)).join("\n")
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
            printable(&title(row, several))
        )
    };
    results.iter().map(line).collect::<String>() + &blocks(&[sections::ratios(results)])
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
