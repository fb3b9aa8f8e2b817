//! What the server records about the commands that it runs. `docs/monitoring.md` says what the
//! figures mean.

pub mod command_stats;
pub mod command_timer;
pub mod monitors;
pub mod rates;
pub mod secrets;
pub mod slowlog;

use minium_base::config::Config;
use minium_base::latency_monitor;

/// Puts the settings into effect at once, so that they apply to the CONFIG SET that made them.
pub fn configure(config: &Config) {
    let slow_nanos = u64::try_from(config.slowlog_log_slower_than)
        .map_or(u64::MAX, |micros| micros.saturating_mul(1000));
    slowlog::configure(slow_nanos, config.slowlog_max_len);
    command_stats::keep_histograms(config.latency_tracking);
    latency_monitor::set_threshold(config.latency_monitor_threshold as u64);
    command_timer::configure(slow_nanos);
}
