//! How large the keys are, and how they are used.

use super::Report;
use minium_keyspace::miss_curve::PERCENTS;
use minium_keyspace::{Record, Table, census};
use minium_types::value::Value;

/// How many keys are looked at in all, and at least in each database.
const SAMPLES: usize = 8192;
const MIN_SAMPLES: usize = 64;

const HISTOGRAMS: [&str; 5] =
    ["strings_sizes", "lists_items", "sets_items", "zsets_items", "hashes_items"];

/// Which of `HISTOGRAMS` the key is in, and its length.
fn measure(record: &Record) -> Option<(usize, usize)> {
    Some(match record.value() {
        Some(Value::List(list)) => (1, list.len()),
        Some(Value::Set(set)) => (2, set.len()),
        Some(Value::SortedSet(set)) => (3, set.len()),
        Some(Value::Hash(hash)) => (4, hash.len()),
        _ => (0, record.string().ok()?.len()),
    })
}

/// The least length in a bin, which is 0 or a power of two.
fn label(bin: usize) -> String {
    let Some(power) = bin.checked_sub(1) else { return "0".into() };
    format!("{}{}", 1 << (power % 10), ["", "K", "M", "G", "T", "P", "E"][power / 10])
}

pub fn sizes(report: &mut Report<'_>) {
    let shards = report.db.shards();
    let all_keys: usize = shards.iter().flat_map(|shard| &shard.tables).map(Table::len).sum();
    for index in 0..report.config.databases {
        let tables = shards.iter().map(|shard| &shard.tables[index]);
        let keys @ 1.. = tables.clone().map(Table::len).sum::<usize>() else { continue };
        let mut counts = [[0.0; usize::BITS as usize + 1]; HISTOGRAMS.len()];
        census::visit(tables, (SAMPLES * keys / all_keys).max(MIN_SAMPLES), |record, weight| {
            if let Some((histogram, len)) = measure(record) {
                counts[histogram][(usize::BITS - len.leading_zeros()) as usize] += weight;
            }
        });
        for (name, counts) in HISTOGRAMS.into_iter().zip(counts) {
            let bins = counts.into_iter().enumerate().filter(|&(_, count)| count > 0.0);
            let bins =
                Vec::from_iter(bins.map(|(bin, count)| format!("{}={count:.0}", label(bin))));
            if !bins.is_empty() {
                report.field(format_args!("db{index}_distrib_{name}"), bins.join(","));
            }
        }
    }
}

pub fn hot_keys(report: &mut Report<'_>) {
    if let Some(tracking) = report.server_state.profiling.tracking() {
        report.field("hotkeys-tracking-active", u8::from(tracking.is_active(report.db.now())));
        report.field("hotkeys-cmd-cpu-time", tracking.totals().own_nanos / 1_000_000);
    }
}

pub fn miss_curve(report: &mut Report<'_>) {
    let ratios = report.server_state.profiling.miss_curve().hit_ratios();
    for (ratio, percent) in ratios.into_iter().flatten().zip(PERCENTS) {
        report.field(format_args!("expected_hit_ratio_{percent}"), format_args!("{ratio:.4}"));
    }
}
