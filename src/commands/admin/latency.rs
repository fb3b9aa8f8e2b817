//! LATENCY: the spikes that the latency monitor saw, and each command's histogram.

use crate::engine::Client;
use crate::engine::prelude::*;
use crate::engine::table::{ServerHandler, quotable};
use hdrhistogram::Histogram;
use minium_base::latency_monitor::{self, History};

const GRAPH_ROWS: u64 = 4;
const GRAPH_COLUMNS: usize = 80;

const fn report(name: &'static str, arity: i32, run: ServerHandler) -> Command {
    Command::on_server(name, arity, "admin noscript loading stale", run)
        .tips("nondeterministic_output request_policy:all_nodes response_policy:special")
}

pub const COMMANDS: &[Command] = &[Command::container(
    "latency",
    &[
        report("latency|latest", 2, latest)
            .about("2.8.13", "Gives each event's latest spike, and its worst."),
        report("latency|history", 3, history)
            .usage("<event>")
            .about("2.8.13", "Lists the spikes of one event."),
        report("latency|graph", 3, graph)
            .usage("<event>")
            .about("2.8.13", "Draws the spikes of one event."),
        report("latency|doctor", 2, doctor).about("2.8.13", "Sums up the spikes, with advice."),
        report("latency|histogram", -2, histogram)
            .usage("[<command>]...")
            .about("7.0.0", "Counts commands' calls by how long they took."),
        report("latency|reset", -2, reset)
            .tips("request_policy:all_nodes response_policy:agg_sum")
            .usage("[<event>]...")
            .about("2.8.13", "Forgets the spikes of some events, or of all."),
        Command::help("latency|help", "loading stale", "2.8.13"),
    ],
)
.about("2.8.13", "Shows what has held clients up.")];

fn history_of(event: &[u8]) -> Option<History> {
    latency_monitor::all().remove(str::from_utf8(event).ok()?)
}

fn latest(_: &mut Client<'_>, _: &mut AllShards<'_>, _: &Args<'_>, reply: &mut Reply) -> Outcome {
    let events = latency_monitor::all();
    reply.array(events.len());
    for (name, history) in events {
        let last = history.samples.back().expect("a history is never empty");
        reply.array(4);
        reply.text(name);
        for number in [last.unix_second, last.millis, history.worst] {
            reply.integer(number as i64);
        }
    }
    Ok(())
}

fn history(
    _: &mut Client<'_>,
    _: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let samples = history_of(args[2]).unwrap_or_default().samples;
    reply.array(samples.len());
    for sample in samples {
        reply.array(2);
        reply.integer(sample.unix_second as i64);
        reply.integer(sample.millis as i64);
    }
    Ok(())
}

fn graph(
    _: &mut Client<'_>,
    db: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let History { mut samples, worst } = history_of(args[2]).ok_or_else(|| {
        Error::joined(&[b"ERR No samples available for event '", quotable(args[2], 128), b"'"])
    })?;
    samples.drain(..samples.len().saturating_sub(GRAPH_COLUMNS));
    let heights = || samples.iter().map(|sample| sample.millis);
    let (high, low) = (heights().max().unwrap_or(1), heights().min().unwrap_or(1));
    let event = String::from_utf8_lossy(args[2]);
    let mut text = format!("{event} - high {high} ms, low {low} ms (all time high {worst} ms)\n");
    for row in (0..GRAPH_ROWS).rev() {
        text.extend(heights().map(|ms| if ms * GRAPH_ROWS > high * row { '#' } else { ' ' }));
        text.push('\n');
    }
    let age = (db.now() as u64 / 1000).saturating_sub(samples[0].unix_second);
    text += &format!("One column for each second with a spike, the first of them {age} s ago.\n");
    reply.verbatim(text.as_bytes());
    Ok(())
}

fn advice(event: &str) -> &'static str {
    match event {
        "command" => "SLOWLOG GET names the commands. Walk large values a piece at a time.",
        "fast-command" => {
            "Quick commands were held up: by very large values, or because the host kept a core \
             from running. Check for swapping, and for more shards than free processors."
        }
        "expire-cycle" | "eviction-cycle" | "active-defrag-cycle" => {
            "This work yields within a millisecond, so check for swapping and for a busy host."
        }
        "turn" => {
            "A core worked this long without looking at its connections. Unless another event or \
             SLOWLOG GET explains it, many commands came at once."
        }
        _ if event.starts_with("aof") => "The disk is slow, or is shared with other work.",
        _ => "",
    }
}

fn doctor(
    client: &mut Client<'_>,
    _: &mut AllShards<'_>,
    _: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let events = latency_monitor::all();
    let mut text = match client.config.latency_monitor_threshold {
        0 => "The latency monitor is off. Turn it on with CONFIG SET latency-monitor-threshold \
              <milliseconds>.\n"
            .into(),
        threshold if events.is_empty() => format!("No event has taken {threshold} ms or more.\n"),
        _ => String::new(),
    };
    for (name, History { samples, worst }) in events {
        let mean = samples.iter().map(|sample| sample.millis).sum::<u64>() / samples.len() as u64;
        let summary = format!("spikes {}, mean {mean} ms, worst {worst} ms", samples.len());
        text += &format!("{name}: {summary}. {}\n", advice(name));
    }
    reply.verbatim(text.as_bytes());
    Ok(())
}

fn reset(_: &mut Client<'_>, _: &mut AllShards<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let names = args.from(2);
    let is_meant = |event: &str| names.is_empty() || names.contains(&event.as_bytes());
    reply.count(latency_monitor::forget(is_meant));
    Ok(())
}

fn histogram(
    client: &mut Client<'_>,
    _: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let is_meant = |name: &str| {
        let container = name.split('|').next().unwrap_or(name);
        args.len() == 2 || args.from(2).iter().any(|word| word.is(name) || word.is(container))
    };
    let commands = client
        .host
        .server_state()
        .current_command_stats()
        .commands(true)
        .into_iter()
        .filter(|(name, _)| is_meant(name));
    let histograms: Vec<_> =
        commands.filter_map(|(name, usage)| Some((name, usage.histogram?))).collect();
    reply.map(histograms.len());
    for (name, histogram) in histograms {
        let buckets = cumulative_buckets(&histogram);
        reply.text(name);
        reply.map(2);
        reply.text("calls");
        reply.integer(histogram.len() as i64);
        reply.text("histogram_usec");
        reply.map(buckets.len());
        buckets.as_flattened().iter().for_each(|&number| reply.integer(number as i64));
    }
    Ok(())
}

/// Bounds in microseconds, which double, each with the calls within it. Empty steps are left out.
fn cumulative_buckets(histogram: &Histogram<u64>) -> Vec<[u64; 2]> {
    let (mut buckets, mut bound, mut counted) = (Vec::new(), 1024, 0);
    while counted < histogram.len() {
        let within = histogram.count_between(0, bound);
        if within > counted {
            buckets.push([histogram.highest_equivalent(bound) / 1000, within]);
        }
        (bound, counted) = (bound.saturating_mul(2), within);
    }
    buckets
}
