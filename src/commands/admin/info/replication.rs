//! INFO's replication section.

use super::Report;
use crate::engine::replication::link::Stage;
use crate::engine::replication::{Phase, Replica, State};

pub fn section(report: &mut Report<'_>) {
    let (state, now) = (report.server_state.replication.state(), report.db.now());
    report.field("role", if state.mode.is_replica() { "slave" } else { "master" });
    link(report, &state);
    let is_second = |it: &Replica| it.greeting.is_snapshot_channel && it.greeting.partner.is_some();
    let replicas = state.replicas.iter().filter(|it| it.phase != Phase::Dropped && !is_second(it));
    report.field("connected_slaves", replicas.clone().count());
    if let Some(good) = state.good_replicas {
        report.field("min_slaves_good_slaves", good);
    }
    for (index, replica @ Replica { greeting, acked, .. }) in replicas.enumerate() {
        let (phase, lag) = match replica.phase {
            _ if replica.is_online() => ("online", (now - replica.last_heard).max(0) / 1000),
            Phase::Pairing | Phase::Waiting | Phase::Starting | Phase::Saving => ("wait_bgsave", 0),
            Phase::Buffering => ("send_bulk_and_stream", 0),
            _ => ("send_bulk", 0),
        };
        let (host, port) = (greeting.host.replace(char::is_control, " "), greeting.port);
        let line = format_args!("ip={host},port={port},state={phase},offset={acked},lag={lag}");
        report.field(format_args!("slave{index}"), line);
    }
    let failover = state.failover.as_ref().map_or("no-failover", |failover| {
        if failover.is_in_progress { "failover-in-progress" } else { "waiting-for-sync" }
    });
    report.field("master_failover_state", failover);
    let (backlog, former) = (&state.backlog, state.history.former.as_ref());
    report.field("master_replid", &state.history.id);
    report.field("master_replid2", former.map_or(&"0".repeat(40), |(id, _)| id));
    report.field("master_repl_offset", backlog.end());
    report.field("second_repl_offset", former.map_or(-1, |(_, end)| *end as i64 + 1));
    report.field("repl_backlog_active", u8::from(state.is_streaming));
    report.field("repl_backlog_size", report.config.repl_backlog_size);
    let first = if state.is_streaming { backlog.start() + 1 } else { 0 };
    report.field("repl_backlog_first_byte_offset", first);
    report.field("repl_backlog_histlen", backlog.end() - backlog.start());
}

fn link(report: &mut Report<'_>, state: &State) {
    let (config, link, now) = (report.config, &state.link, report.db.now());
    let Some((host, port)) = state.mode.primary() else { return };
    let seconds_since = |time: i64| (now - time).max(0) / 1000;
    report.path("master_host", Some(host.as_ref()));
    report.field("master_port", port);
    report.field("master_link_status", if link.is_up() { "up" } else { "down" });
    let silence = seconds_since(link.last_heard);
    report.field("master_last_io_seconds_ago", if link.is_up() { silence } else { -1 });
    report.field("master_sync_in_progress", u8::from(link.stage == Stage::Syncing));
    report.field("slave_read_repl_offset", state.applied.map_or(0, |applied| applied.offset));
    report.field("slave_repl_offset", state.applied.map_or(0, |applied| applied.offset));
    report.field("replica_full_sync_buffer_size", link.buffered);
    report.field("replica_full_sync_buffer_peak", state.counts.buffered_peak);
    match (&link.stage, link.transfer) {
        (Stage::Syncing, (read, total)) => {
            report.field("master_sync_total_bytes", total.unwrap_or(0));
            report.field("master_sync_read_bytes", read);
            report.field("master_sync_left_bytes", total.unwrap_or(0).saturating_sub(read));
            report.field("master_sync_last_io_seconds_ago", silence);
        }
        (Stage::Stopped(cause), _) => report.path("master_link_error", Some(cause.as_ref())),
        _ => {}
    }
    if !link.is_up() {
        report.field("master_link_down_since_seconds", link.down_since.map_or(-1, seconds_since));
    }
    report.field("slave_priority", config.replica_priority);
    report.field("slave_read_only", u8::from(config.replica_read_only));
    report.field("replica_announced", u8::from(config.replica_announced));
}

pub fn stats(report: &mut Report<'_>) {
    let counts = &report.server_state.replication.state().counts;
    report.field("sync_full", counts.full_syncs);
    report.field("sync_partial_ok", counts.partial_syncs);
    report.field("sync_partial_err", counts.refused_partial_syncs);
    report.field("total_net_repl_input_bytes", counts.bytes_in);
    report.field("total_net_repl_output_bytes", counts.bytes_out);
}

/// `journal` is the bytes of that account, which the log and the replicas share.
pub fn memory(report: &mut Report<'_>, journal: usize) {
    let state = report.server_state.replication.state();
    let (backlog, for_replicas) = state.memory();
    report.field("mem_replication_backlog", backlog);
    report.field("mem_total_replication_buffers", backlog + for_replicas);
    report.field("mem_replica_full_sync_buffer", state.link.buffered);
    report.field("mem_clients_slaves", for_replicas);
    report.field("mem_aof_buffer", journal.saturating_sub(backlog + for_replicas));
}
