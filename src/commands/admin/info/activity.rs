//! INFO's sections about clients and what they have done.

use super::{Report, joined};
use crate::acl::Reason;
use crate::engine::stats::Counter;
use crate::engine::stats::rates::Rate;
use crate::pubsub::Scope;
use minium_base::float::decimal::TwoPlaces;
use minium_keyspace::KeyspaceState;
use std::sync::atomic::Ordering::Relaxed;

pub fn clients(report: &mut Report<'_>) {
    let (server_state, subscriptions) = (report.server_state, report.host.subscriptions());
    let replication = server_state.replication.state();
    let connections = server_state.connections() + usize::from(replication.link.is_up());
    report.field("connected_clients", connections.saturating_sub(replication.replicas.len()));
    drop(replication);
    let links = server_state.cluster.as_ref().map(|it| it.links.lock().unwrap().len());
    report.field("cluster_connections", links.unwrap_or(0));
    report.field("maxclients", report.config.maxclients);
    largest_buffers(report);
    let postponed: usize = server_state.cores.iter().map(|core| core.postponed.load(Relaxed)).sum();
    let KeyspaceState { blocked, counts, .. } = &*server_state.keyspace;
    report.field("blocked_clients", blocked.count() + postponed);
    report.field("tracking_clients", subscriptions.trackers().clients());
    report.field("pubsub_clients", subscriptions.channels().clients());
    report.field("watching_clients", report.server_state.client_totals.watching.load(Relaxed));
    report.field("clients_in_timeout_table", blocked.count_timed());
    report.field("total_watched_keys", counts.watched_keys.load(Relaxed));
    report.field("total_blocking_keys", blocked.count_keys(|_| true));
    report.field("total_blocking_keys_on_nokey", blocked.count_keys(|wait| wait.minds_loss));
    pause(report);
}

fn largest_buffers(report: &mut Report<'_>) {
    let (mut input, mut output) = (0, 0);
    for client_info in report.server_state.clients.lock().unwrap().values() {
        let held = client_info.memory.held();
        (input, output) = (input.max(held.query + held.query_free), output.max(held.output));
    }
    report.field("client_recent_max_input_buffer", input);
    report.field("client_recent_max_output_buffer", output);
}

fn pause(report: &mut Report<'_>) {
    let pause = report.server_state.mode().pause;
    let (reason, actions, until) = match (pause.all_until, pause.writes_until) {
        (until @ Some(_), _) => ("client_pause", "all", until),
        _ if pause.is_for_shutdown => ("shutdown_in_progress", "write", None),
        _ if pause.is_for_failover => ("failover_in_progress", "write", None),
        (_, until @ Some(_)) => ("client_pause", "write", until),
        _ => ("none", "none", None),
    };
    report.field("paused_reason", reason);
    report.field("paused_actions", actions);
    let left = until.map_or(0, |until| (until - report.db.now()).max(0));
    report.field("paused_timeout_milliseconds", left);
}

pub fn stats(report: &mut Report<'_>) {
    super::memory::stats(report);
    let (server_state, subscriptions) = (report.server_state, report.host.subscriptions());
    let totals = server_state.current_command_stats().totals();
    report.field("total_commands_processed", totals.calls);
    report.field("eventloop_cycles", server_state.total(Counter::Turns));
    report.field("eventloop_duration_sum", server_state.total(Counter::TurnNanos) / 1000);
    report.field("eventloop_duration_cmd_sum", totals.nanos / 1000);
    report.field(
        "total_error_replies",
        report.server_state.current_command_stats().errors().values().sum::<u64>(),
    );
    let per_second =
        |rate| server_state.cores.iter().map(|core| core.per_second(rate)).sum::<f64>();
    report.field("instantaneous_ops_per_sec", per_second(Rate::Commands).round() as u64);
    for (name, rate) in [("input", Rate::BytesIn), ("output", Rate::BytesOut)] {
        let kilobytes = per_second(rate) / 1024.0;
        report.field(joined!("instantaneous_", name, "_kbps"), TwoPlaces(kilobytes));
    }
    for (name, counter) in [
        ("total_connections_received", Counter::ConnectionsReceived),
        ("rejected_connections", Counter::ConnectionsRejected),
        ("total_net_input_bytes", Counter::BytesIn),
        ("total_net_output_bytes", Counter::BytesOut),
        ("expired_subkeys", Counter::ExpiredFields),
        ("expired_fields", Counter::ExpiredFields),
        ("expired_keys", Counter::ExpiredKeys),
        ("keyspace_hits", Counter::Hits),
        ("keyspace_misses", Counter::Misses),
        ("client_query_buffer_limit_disconnections", Counter::QueryLimitDisconnections),
        ("client_output_buffer_limit_disconnections", Counter::OutputLimitDisconnections),
    ] {
        report.field(name, server_state.total(counter));
    }
    for (name, scope) in [
        ("pubsub_channels", Scope::Channel),
        ("pubsub_patterns", Scope::Pattern),
        ("pubsubshard_channels", Scope::Sharded),
    ] {
        report.field(name, subscriptions.channels().names(scope).len());
    }
    let tracked = &server_state.keyspace.counts.tracked;
    report.field("tracking_total_keys", tracked.keys.load(Relaxed));
    report.field("tracking_total_items", tracked.pairs.load(Relaxed));
    report.field("tracking_total_prefixes", subscriptions.trackers().prefixes());
    let refused = server_state.refusals.lock().unwrap().counts;
    for (name, reason) in [
        ("auth", Reason::Auth),
        ("cmd", Reason::Command),
        ("key", Reason::Key),
        ("channel", Reason::Channel),
        ("tls_cert", Reason::Certificate),
        ("db", Reason::Database),
    ] {
        report.field(joined!("acl_access_denied_", name), refused[reason as usize]);
    }
    let slow = server_state.slow_log.log.totals();
    report.field("slowlog_commands_count", slow.count);
    for (name, micros) in [("max", slow.max), ("sum", slow.sum)] {
        let millis = micros as f64 / 1000.0;
        report.field(joined!("slowlog_commands_time_ms_", name), TwoPlaces(millis));
    }
    // minium never forks.
    report.field("total_forks", 0);
    report.field("latest_fork_usec", 0);
}
