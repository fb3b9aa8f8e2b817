//! The whole report as one page, with no script and nothing to fetch.

use super::bars::{self, Bar};
use super::sections::{self, Block};
use super::table::Table;
use super::{Metric, Report, Summary, escape_xml, plot};
use crate::stats::Estimate;

const HEAD: &str = r#"<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Load test</title>
<style>
body { font: 15px/1.45 sans-serif; color: #222; background: white; max-width: 64em; margin: 2em auto; padding: 0 1em }
table { border-collapse: collapse; margin: 1.5em 0; font-variant-numeric: tabular-nums }
caption { text-align: left; font-weight: bold; white-space: nowrap }
th, td { padding: .25em .7em; border-bottom: 1px solid #ddd; text-align: left }
.figure { text-align: right; white-space: nowrap }
.scrolls { overflow-x: auto }
svg { display: block; max-width: 100%; height: auto; margin: 1em 0 }
pre { white-space: pre-wrap; background: #f5f5f5; padding: .7em }
</style>
</head>
<body>
<h1>Load test</h1>
"#;

pub fn page(report: &Report) -> String {
    let mut versions = Table::default();
    versions
        .words("server", report.versions.keys().cloned())
        .words("reports itself as", report.versions.values().cloned());
    let mut blocks = sections::of(report);
    blocks.push(Block::Table(String::new(), versions));
    let mut page = String::from(HEAD);
    page.extend(blocks.iter().filter(|it| it.has_content()).map(block));
    for rows in report.results.chunk_by(|one, other| one.test == other.test) {
        page += &format!("<h2>{}</h2>\n", escape_xml(&rows[0].test));
        let commands = Vec::from_iter(rows[0].commands.iter().map(|line| escape_xml(line)));
        page += &format!("<pre>{}</pre>\n", commands.join("\n"));
        page += &plots(report, rows);
    }
    page + "</body>\n</html>\n"
}

fn plots(report: &Report, rows: &[Summary]) -> String {
    let capacities = report.capacities.iter().filter(|it| it.test == rows[0].test);
    let capacities =
        capacities.map(|it| Bar { name: it.server.clone(), value: it.rps, interval: it.interval });
    let capacities = Vec::from_iter(capacities);
    if !capacities.is_empty() {
        return bars::to_svg("The highest rate that holds", &capacities) + &plot::by_load(rows);
    }
    if rows.iter().any(|row| row.offered_rps != rows[0].offered_rps) {
        return plot::by_load(rows);
    }
    let bar = |row: &Summary| {
        let interval =
            (row.rounds.len() > 1).then(|| Estimate::of(&Metric::RPS.samples(&row.rounds)));
        let value = interval.map_or(row.overall.rps, |interval| interval.value);
        Bar { name: row.server.clone(), value, interval }
    };
    let has_timeline = rows.iter().flat_map(|row| &row.per_second).any(|it| it.second > 1);
    bars::to_svg("Requests a second", &Vec::from_iter(rows.iter().map(bar)))
        + &plot::by_percentile(rows)
        + &if has_timeline { plot::by_second(rows) } else { String::new() }
}

fn block(block: &Block) -> String {
    match block {
        Block::Lines(lines) => {
            lines.iter().map(|it| format!("<p>{}</p>\n", escape_xml(it))).collect()
        }
        Block::Table(caption, table) => {
            let mut html = format!(
                "<div class=\"scrolls\"><table><caption>{}</caption>\n",
                escape_xml(caption)
            );
            for (index, row) in table.rows().into_iter().enumerate() {
                let tag = if index == 0 { "th" } else { "td" };
                let cells = row.zip(table.alignment()).map(|(cell, is_left)| {
                    let class = if is_left { "" } else { " class=\"figure\"" };
                    format!("<{tag}{class}>{}</{tag}>", escape_xml(cell))
                });
                html += &format!("<tr>{}</tr>\n", String::from_iter(cells));
            }
            html + "</table></div>\n"
        }
    }
}
