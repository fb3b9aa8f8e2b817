//! INFO's persistence section.

use super::Report;
use crate::engine::stats::Counter;
use minium_base::float::decimal::TwoPlaces;
use std::sync::atomic::Ordering::Relaxed;

pub fn section(report: &mut Report<'_>) {
    let (server_state, now) = (report.server_state, report.db.now());
    let (persistence, state) = (&server_state.persistence, server_state.persistence.state());
    let (written, total) = state.saving.as_ref().map_or((0, 0), |saving| saving.progress());
    let saving = state.saving.as_ref().filter(|it| it.purpose.is_bgsave());
    let changes = server_state.total(Counter::Changes) + report.db.effects.tally.changes;
    report.field("loading", u8::from(persistence.is_loading()));
    report.field("async_loading", 0);
    report.field("current_fork_perc", percent(written, total as u64));
    report.field("current_save_keys_processed", written);
    report.field("current_save_keys_total", total);
    report.field("rdb_changes_since_last_save", changes.saturating_sub(state.saved_changes));
    report.field("rdb_bgsave_in_progress", u8::from(saving.is_some()));
    report.field("rdb_last_save_time", state.last_save / 1000);
    report.field("rdb_last_bgsave_status", verdict(persistence.has_failed()));
    report.field("rdb_last_bgsave_time_sec", seconds(state.last_duration));
    report.field("rdb_current_bgsave_time_sec", seconds(saving.map(|it| now - it.started_at())));
    report.field("rdb_saves", state.saves);
    report.field("rdb_last_load_keys_expired", state.keys_expired_on_load);
    report.field("rdb_last_load_keys_loaded", state.keys_loaded);
    append_only_file(report, saving.is_some());
    // minium never forks, so no page is copied on write.
    for name in [
        "current_cow_peak",
        "current_cow_size",
        "current_cow_size_age",
        "rdb_last_cow_size",
        "aof_last_cow_size",
        "module_fork_in_progress",
        "module_fork_last_cow_size",
    ] {
        report.field(name, 0);
    }
    if persistence.is_loading() {
        let (read, size) = (persistence.loaded_bytes.load(Relaxed), state.load_size);
        let elapsed = (now - state.load_started_at).max(0) as u64;
        report.field("loading_start_time", state.load_started_at / 1000);
        report.field("loading_total_bytes", size);
        report.field("loading_loaded_bytes", read);
        report.field("loading_loaded_perc", percent(read, size));
        let left = elapsed.saturating_mul(size.saturating_sub(read)).checked_div(read * 1000);
        report.field("loading_eta_seconds", left.unwrap_or(1));
    }
}

fn append_only_file(report: &mut Report<'_>, is_saving: bool) {
    let (aof, is_on, now) =
        (&report.server_state.persistence.aof, report.config.appendonly, report.db.now());
    let (size, unwritten, state) = (aof.size(), aof.log.unwritten(), aof.state());
    let is_wanted = state.is_requested || is_on && !state.is_whole();
    let can_start = !is_saving && (state.is_requested || state.failures_in_a_row == 0);
    let is_running = state.rewrite_started_at.is_some() || is_wanted && can_start;
    report.field("aof_enabled", u8::from(is_on));
    report.field("aof_rewrite_in_progress", u8::from(is_running));
    report.field("aof_rewrite_scheduled", u8::from(is_wanted && !is_running));
    report.field("aof_last_rewrite_time_sec", seconds(state.last_duration));
    report.field(
        "aof_current_rewrite_time_sec",
        seconds(state.rewrite_started_at.map(|at| now - at)),
    );
    report.field("aof_last_bgrewrite_status", verdict(state.failures_in_a_row > 0));
    report.field("aof_rewrites", state.rewrites);
    report.field("aof_rewrites_consecutive_failures", state.failures_in_a_row);
    report.field("aof_last_write_status", verdict(aof.log.has_failed()));
    if is_on {
        report.field("aof_current_size", if state.is_live { size } else { 0 });
        report.field("aof_base_size", state.base_size);
        report.field("aof_pending_rewrite", u8::from(is_wanted && !is_running));
        report.field("aof_buffer_length", unwritten);
        report.field("aof_delayed_fsync", aof.log.late_syncs());
    }
}

fn seconds(millis: Option<i64>) -> i64 {
    millis.map_or(-1, |millis| millis.max(0) / 1000)
}

fn verdict(has_failed: bool) -> &'static str {
    if has_failed { "err" } else { "ok" }
}

fn percent(part: u64, whole: u64) -> TwoPlaces {
    TwoPlaces(if whole == 0 { 0.0 } else { part as f64 * 100.0 / whole as f64 })
}
