//! INFO's sections about each command and each kind of error.

use super::Report;
use crate::engine::stats::command_stats::Usage;

pub fn calls(report: &mut Report<'_>) {
    for (name, Usage { calls, nanos, rejected, failed, .. }) in
        report.server_state.current_command_stats().commands(false)
    {
        let (micros, mean) = (nanos / 1000, nanos as f64 / 1000.0 / calls.max(1) as f64);
        report.field(
            format_args!("cmdstat_{}", name.replace([':', '#'], "_")),
            format_args!(
                "calls={calls},usec={micros},usec_per_call={mean:.2},\
                 rejected_calls={rejected},failed_calls={failed}"
            ),
        );
    }
}

pub fn errors(report: &mut Report<'_>) {
    for (code, count) in report.server_state.current_command_stats().errors() {
        report.field(format_args!("errorstat_{code}"), format_args!("count={count}"));
    }
}

pub fn percentiles(report: &mut Report<'_>) {
    let shares = &report.config.latency_tracking_info_percentiles;
    if !report.config.latency_tracking || shares.is_empty() {
        return;
    }
    for (name, usage) in report.server_state.current_command_stats().commands(true) {
        let Some(histogram) = usage.histogram else { continue };
        let figure = |&share: &f64| {
            format!("p{share}={:.3}", histogram.value_at_percentile(share) as f64 / 1000.0)
        };
        let figures: Vec<_> = shares.iter().map(figure).collect();
        report.field(
            format_args!("latency_percentiles_usec_{}", name.replace([':', '#'], "_")),
            figures.join(","),
        );
    }
}
