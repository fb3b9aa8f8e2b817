//! The plots of latency: which results become which lines.

use super::Summary;
use super::chart::{Chart, Key, Line, Point};
use crate::units::compact;

pub fn by_percentile(results: &[Summary]) -> String {
    const PERCENTILES: [&str; 6] = ["0%", "90%", "99%", "99.9%", "99.99%", "99.999%"];
    let (shared, names) = names(results, Summary::label);
    let lines = results.iter().enumerate().map(|(color, row)| {
        let points = row.curve.iter().enumerate();
        let points =
            points.map(|(tenths, &us)| Point { x: tenths as f64 / 10.0, us, hollow: false });
        Line { color, dashed: false, markers: false, points: points.collect() }
    });
    let nines =
        results.iter().map(|row| row.curve.len().saturating_sub(1).div_ceil(10)).max().unwrap_or(0);
    let chart = Chart {
        title: format!("Latency by percentile{shared}"),
        subtitle: subtitle(results),
        x_title: "Percentile",
        x_ticks: (0..=nines.max(1)).map(|nine| (nine as f64, PERCENTILES[nine].into())).collect(),
        lines: lines.collect(),
        legend: names
            .into_iter()
            .enumerate()
            .map(|(color, name)| (Key::Color(color), name))
            .collect(),
    };
    chart.to_svg()
}

pub fn by_load(results: &[Summary]) -> String {
    let (shared, names) = names(results, |row| row.test.clone());
    let rate = |row: &Summary| row.offered_rps.unwrap_or(0) as f64;
    let (mut lines, mut legend) = (Vec::new(), Vec::new());
    for name in &names {
        if legend.iter().any(|(_, known)| known == name) {
            continue;
        }
        let mut rows: Vec<_> =
            results.iter().zip(&names).filter(|row| row.1 == name).map(|row| row.0).collect();
        rows.sort_by_key(|row| row.offered_rps);
        let color = legend.len();
        for dashed in [true, false] {
            let points = rows.iter().map(|row| {
                let latency = row.judged().latency_us;
                Point {
                    x: rate(row),
                    us: if dashed { latency.p50 } else { latency.p99 },
                    hollow: row.fell_behind(),
                }
            });
            lines.push(Line {
                color,
                dashed,
                markers: !dashed || rows.len() == 1,
                points: points.collect(),
            });
        }
        legend.push((Key::Color(color), name.clone()));
    }
    legend.extend([(Key::Solid, "p99".into()), (Key::Dashed, "p50".into())]);
    legend.extend(
        results
            .iter()
            .any(Summary::fell_behind)
            .then(|| (Key::Hollow, "rate not sustained".into())),
    );

    let chart = Chart {
        title: format!("Latency against offered load{shared}"),
        subtitle: subtitle(results),
        x_title: "Offered load, requests a second",
        x_ticks: ticks_up_to(results.iter().map(rate).fold(1.0, f64::max)),
        lines,
        legend,
    };
    chart.to_svg()
}

/// The rounds of a result follow each other.
pub fn by_second(results: &[Summary]) -> String {
    let (shared, names) = names(results, Summary::label);
    let line = |(color, row): (usize, &Summary), dashed| {
        let seconds = row.per_second.iter().zip(1..).filter(|(second, _)| second.answered > 0);
        let points = seconds.map(|(second, x)| Point {
            x: f64::from(x),
            us: if dashed { second.p50_us } else { second.p99_us },
            hollow: false,
        });
        Line { color, dashed, markers: false, points: points.collect() }
    };
    let keys = names.into_iter().enumerate().map(|(color, name)| (Key::Color(color), name));
    let chart = Chart {
        title: format!("Latency second by second{shared}"),
        subtitle: subtitle(results),
        x_title: "Seconds, round after round",
        x_ticks: ticks_up_to(
            results.iter().map(|row| row.per_second.len() as f64).fold(1.0, f64::max),
        ),
        lines: results
            .iter()
            .enumerate()
            .flat_map(|row| [line(row, true), line(row, false)])
            .collect(),
        legend: keys.chain([(Key::Solid, "p99".into()), (Key::Dashed, "p50".into())]).collect(),
    };
    chart.to_svg()
}

fn ticks_up_to(highest: f64) -> Vec<(f64, String)> {
    let power = 10f64.powf((highest / 8.0).log10().floor()).max(1.0);
    let step = [1.0, 2.0, 5.0]
        .map(|n| n * power)
        .into_iter()
        .find(|step| highest / step <= 8.0)
        .unwrap_or(10.0 * power);
    let ticks = (0..=(highest / step).ceil() as u32).map(|n| f64::from(n) * step);
    ticks.map(|tick| (tick, compact(tick))).collect()
}

/// What all the rows share, for the title, and what tells each from the others, for the legend.
fn names(results: &[Summary], test: fn(&Summary) -> String) -> (String, Vec<String>) {
    let one_test = results.iter().all(|row| test(row) == test(&results[0]));
    let one_server = results.iter().all(|row| row.server == results[0].server);
    let name = |row: &Summary| match (one_test, one_server) {
        (true, _) => row.server.clone(),
        (false, true) => test(row),
        (false, false) => format!("{}, {}", row.server, test(row)),
    };
    let shared = results.first().filter(|_| one_test).map(|row| format!(": {}", test(row)));
    (shared.unwrap_or_default(), results.iter().map(name).collect())
}

fn subtitle(results: &[Summary]) -> String {
    let describe = |row: &Summary| {
        format!(
            "{} loop, {}",
            if row.offered_rps.is_some() { "Open" } else { "Closed" },
            row.settings
        )
    };
    results.first().map(describe).unwrap_or_default()
}
