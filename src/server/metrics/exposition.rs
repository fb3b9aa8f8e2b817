//! INFO and the command statistics, in Prometheus's text format.
//!
//! Whatever redis_exporter also reports has its name and type, so that dashboards made for it work.

use crate::engine::server_state::ServerState;
use crate::engine::stats::command_stats::Usage;
use minium_base::latency_monitor;
use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;

/// A field of INFO, its metric after `redis_`, and what that means.
type Row = (&'static str, &'static str, &'static str);

#[rustfmt::skip]
const GAUGES: &[Row] = &[
    ("uptime_in_seconds", "uptime_in_seconds", "Time since the server started."),
    ("connected_clients", "connected_clients", "Open connections."),
    ("blocked_clients", "blocked_clients", "Clients that are blocked or paused."),
    ("tracking_clients", "tracking_clients", "Clients with CLIENT TRACKING on."),
    ("maxclients", "config_maxclients", "The limit on connections."),
    ("used_memory", "memory_used_bytes", "Memory in use."),
    ("used_memory_rss", "memory_used_rss_bytes", "Resident memory."),
    ("used_memory_peak", "memory_used_peak_bytes", "The most memory ever in use."),
    ("used_memory_dataset", "memory_used_dataset_bytes", "Memory that holds data."),
    ("used_memory_overhead", "memory_used_overhead_bytes", "Memory that holds no data."),
    ("used_memory_lua", "memory_used_lua_bytes", "Memory in use by Lua."),
    ("maxmemory", "memory_max_bytes", "The limit on memory, or 0."),
    ("maxmemory", "config_maxmemory", "The limit on memory, or 0."),
    ("mem_fragmentation_ratio", "mem_fragmentation_ratio", "Resident memory over memory in use."),
    ("lazyfree_pending_objects", "lazyfree_pending_objects", "Values waiting to be freed."),
    ("active_defrag_running", "active_defrag_running", "Above 0 while memory is being compacted."),
    ("loading", "loading_dump_file", "1 while data is being loaded."),
    ("rdb_changes_since_last_save", "rdb_changes_since_last_save", "Writes since the last snapshot."),
    ("rdb_bgsave_in_progress", "rdb_bgsave_in_progress", "1 while a snapshot is being written."),
    ("rdb_last_save_time", "rdb_last_save_timestamp_seconds", "When the last snapshot was saved."),
    ("rdb_last_bgsave_status", "rdb_last_bgsave_status", "1 unless the last snapshot failed."),
    ("aof_enabled", "aof_enabled", "1 if the append-only file is on."),
    ("aof_rewrite_in_progress", "aof_rewrite_in_progress", "1 while that file is being rewritten."),
    ("aof_last_bgrewrite_status", "aof_last_bgrewrite_status", "1 unless the last rewrite failed."),
    ("aof_last_write_status", "aof_last_write_status", "1 unless the last append failed."),
    ("aof_current_size", "aof_current_size_bytes", "The size of the append-only file."),
    ("pubsub_channels", "pubsub_channels", "Channels with a subscriber."),
    ("pubsub_patterns", "pubsub_patterns", "Patterns with a subscriber."),
    ("connected_slaves", "connected_slaves", "Connected replicas."),
    ("master_repl_offset", "master_repl_offset", "Where the replication stream ends."),
    ("second_repl_offset", "second_repl_offset", "Where the former history ends, or -1."),
    ("repl_backlog_active", "repl_backlog_is_active", "1 while there is a backlog."),
    ("repl_backlog_size", "replication_backlog_bytes", "The size that the backlog may have."),
    ("repl_backlog_first_byte_offset", "repl_backlog_first_byte_offset", "Where the backlog begins."),
    ("repl_backlog_histlen", "repl_backlog_history_bytes", "How much the backlog holds."),
    ("mem_clients_slaves", "mem_clients_slaves", "Memory that slow replicas hold."),
    ("sync_full", "replica_resyncs_full", "Full syncs given."),
    ("sync_partial_ok", "replica_partial_resync_accepted", "Partial syncs given."),
    ("sync_partial_err", "replica_partial_resync_denied", "Partial syncs refused."),
    ("slave_priority", "slave_priority", "The replica's priority for Sentinel."),
    ("cluster_enabled", "cluster_enabled", "1 in cluster mode."),
    ("cluster_connections", "cluster_connections", "Open links of the bus."),
    ("cluster_state", "cluster_state", "1 while the cluster is up."),
    ("cluster_slots_assigned", "cluster_slots_assigned", "Slots that have an owner."),
    ("cluster_slots_ok", "cluster_slots_ok", "Slots whose owner answers."),
    ("cluster_slots_pfail", "cluster_slots_pfail", "Slots whose owner does not answer this node."),
    ("cluster_slots_fail", "cluster_slots_fail", "Slots whose owner has failed."),
    ("cluster_known_nodes", "cluster_known_nodes", "Nodes that this one knows of."),
    ("cluster_size", "cluster_size", "Primaries with slots."),
    ("cluster_current_epoch", "cluster_current_epoch", "The cluster's epoch."),
    ("cluster_my_epoch", "cluster_my_epoch", "The epoch of this node's slots."),
    ("cluster_stats_messages_sent", "cluster_messages_sent_total", "Messages sent on the bus."),
    ("cluster_stats_messages_received", "cluster_messages_received_total", "Messages received on the bus."),
    ("sentinel_masters", "sentinel_masters", "Primaries that this sentinel watches."),
    ("sentinel_tilt", "sentinel_tilt", "1 while it distrusts its clock, and decides nothing."),
    ("sentinel_running_scripts", "sentinel_running_scripts", "Scripts that are running."),
    ("sentinel_scripts_queue_length", "sentinel_scripts_queue_length", "Scripts that are running or waiting."),
];

/// A replica's, labelled with its primary.
#[rustfmt::skip]
const LINK_GAUGES: &[Row] = &[
    ("master_link_status", "master_link_up", "1 while the link to the primary is up."),
    ("master_last_io_seconds_ago", "master_last_io_seconds_ago", "The primary's silence, or -1."),
    ("master_sync_in_progress", "master_sync_in_progress", "1 during a full sync."),
    ("slave_repl_offset", "slave_repl_offset", "How much of the stream is applied."),
];

/// For each replica, from the keys of INFO's lines such as `slave0:ip=`.
#[rustfmt::skip]
const REPLICA_GAUGES: &[Row] = &[
    ("offset", "connected_slave_offset_bytes", "How much of the stream a replica has confirmed."),
    ("lag", "connected_slave_lag_seconds", "Time since a replica last spoke."),
];

#[rustfmt::skip]
const COUNTERS: &[Row] = &[
    ("total_connections_received", "connections_received_total", "Connections accepted."),
    ("rejected_connections", "rejected_connections_total", "Connections turned away."),
    ("total_commands_processed", "commands_processed_total", "Commands run."),
    ("total_error_replies", "total_error_replies", "Error replies."),
    ("total_net_input_bytes", "net_input_bytes_total", "Bytes received."),
    ("total_net_output_bytes", "net_output_bytes_total", "Bytes sent."),
    ("keyspace_hits", "keyspace_hits_total", "Reads that found their key."),
    ("keyspace_misses", "keyspace_misses_total", "Reads that did not find their key."),
    ("expired_keys", "expired_keys_total", "Keys removed at their deadline."),
    ("evicted_keys", "evicted_keys_total", "Keys removed to stay within maxmemory."),
    ("used_cpu_sys", "cpu_sys_seconds_total", "Processor time in the kernel."),
    ("used_cpu_user", "cpu_user_seconds_total", "Processor time outside the kernel."),
];

/// For INFO's lines such as `db0:keys=1`: their prefix, a key in them, and its metric.
#[rustfmt::skip]
const NUMBERED: &[(&str, &str, &str, &str, &str)] = &[
    ("db", "keys", "redis_db_keys", "gauge", "Keys, by database."),
    ("db", "expires", "redis_db_keys_expiring", "gauge", "Keys with a deadline, by database."),
    ("shard", "keys", "minium_shard_keys", "gauge", "Keys, by shard."),
    ("shard", "memory", "minium_shard_memory_bytes", "gauge", "Memory of tables and records, by shard."),
    ("shard", "clients", "minium_shard_clients", "gauge", "Connections, by core."),
    ("shard", "commands", "minium_shard_commands_total", "counter", "Commands run, by core."),
    ("shard", "cpu", "minium_shard_cpu_seconds_total", "counter", "Processor time, by core."),
    ("shard", "longest_turn_usec", "minium_shard_longest_turn_microseconds", "gauge", "Processor time of the longest turn, by core."),
];

const IDENTITY: [&str; 7] = [
    "redis_version",
    "minium_version",
    "redis_mode",
    "role",
    "run_id",
    "tcp_port",
    "maxmemory_policy",
];

/// The bounds of the latency histogram, in microseconds.
const BOUNDS: [u64; 11] = [1, 4, 16, 64, 256, 1000, 4000, 16_000, 64_000, 256_000, 1_000_000];

#[derive(Default)]
pub struct Page {
    pub text: String,
    metric: String,
}

impl Page {
    pub fn begin(&mut self, metric: &str, kind: &str, help: &str) {
        self.metric = metric.into();
        self.text += &format!("# HELP {metric} {help}\n# TYPE {metric} {kind}\n");
    }

    pub fn sample(&mut self, suffix: &str, labels: &[(&str, &str)], value: impl Display) {
        let escape =
            |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let labels: Vec<_> =
            labels.iter().map(|(name, text)| format!("{name}=\"{}\"", escape(text))).collect();
        let (open, close) = if labels.is_empty() { ("", "") } else { ("{", "}") };
        self.text += &format!("{}{suffix}{open}{}{close} {value}\n", self.metric, labels.join(","));
    }
}

pub fn render(info: &str, server_state: &ServerState) -> String {
    let lines: Vec<_> = info.lines().filter_map(|line| line.split_once(':')).collect();
    let mut page = Page::default();
    let fields = lines.iter().copied().collect();
    write_fields(&fields, &mut page);
    write_miss_curve(&lines, &mut page);
    write_link(&fields, &mut page);
    write_replicas(&lines, &mut page);
    write_numbered(&lines, &mut page);
    write_commands(server_state, &mut page);
    write_incidents(server_state, &mut page);
    page.text
}

fn write_fields(fields: &HashMap<&str, &str>, page: &mut Page) {
    page.begin("redis_up", "gauge", "1, since the server answered.");
    page.sample("", &[], 1);
    page.begin("redis_instance_info", "gauge", "Facts about the server, as labels.");
    page.sample("", &IDENTITY.map(|name| (name, *fields.get(name).unwrap_or(&""))), 1);
    write_rows(fields, ("gauge", GAUGES), &[], page);
    write_rows(fields, ("counter", COUNTERS), &[], page);
}

fn write_rows(
    fields: &HashMap<&str, &str>,
    (kind, rows): (&str, &[Row]),
    labels: &[(&str, &str)],
    page: &mut Page,
) {
    for (field, metric, help) in rows {
        let value = match fields.get(field) {
            None => continue,
            Some(&("ok" | "up")) => "1",
            Some(&("err" | "down" | "fail")) => "0",
            Some(number) => number,
        };
        page.begin(&format!("redis_{metric}"), kind, help);
        page.sample("", labels, value);
    }
}

fn write_miss_curve(lines: &[(&str, &str)], page: &mut Page) {
    let help = "The hit ratio that a percentage of the present maxmemory would give.";
    page.begin("minium_expected_hit_ratio", "gauge", help);
    for (name, ratio) in lines {
        if let Some(percent) = name.strip_prefix("expected_hit_ratio_") {
            page.sample("", &[("maxmemory_percent", percent)], ratio);
        }
    }
}

fn write_link(fields: &HashMap<&str, &str>, page: &mut Page) {
    let Some(read_only) = fields.get("slave_read_only") else { return };
    let [host, port] = ["master_host", "master_port"].map(|name| (name, fields[name]));
    write_rows(fields, ("gauge", LINK_GAUGES), &[host, port], page);
    page.begin("redis_slave_info", "gauge", "Facts about the replica, as labels.");
    page.sample("", &[host, port, ("read_only", read_only)], 1);
}

fn write_replicas(lines: &[(&str, &str)], page: &mut Page) {
    let is_replica =
        |name: &str| name.strip_prefix("slave").is_some_and(|it| it.parse::<u32>().is_ok());
    let labels = |pairs| {
        [("slave_ip", "ip"), ("slave_port", "port"), ("slave_state", "state")]
            .map(|(label, key)| (label, value_in(pairs, key).unwrap_or_default()))
    };
    // Prometheus refuses a page that repeats a series, as a replica that has just reconnected would.
    let replicas = lines.iter().filter(|(name, _)| is_replica(name));
    let replicas = BTreeMap::from_iter(replicas.map(|&(_, pairs)| (labels(pairs), pairs)));
    for (key, metric, help) in REPLICA_GAUGES.iter().filter(|_| !replicas.is_empty()) {
        page.begin(&format!("redis_{metric}"), "gauge", help);
        for (labels, pairs) in &replicas {
            page.sample("", labels, value_in(pairs, key).unwrap_or("0"));
        }
    }
}

/// `pairs` is like `a=1,b=2`.
fn value_in<'a>(pairs: &'a str, key: &str) -> Option<&'a str> {
    pairs.split(',').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
}

fn write_numbered(lines: &[(&str, &str)], page: &mut Page) {
    for &(prefix, key, metric, kind, help) in NUMBERED {
        page.begin(metric, kind, help);
        for (name, pairs) in lines {
            if let Some(number) = name.strip_prefix(prefix)
                && let Some(value) = value_in(pairs, key)
            {
                page.sample("", &[(prefix, if prefix == "db" { name } else { number })], value);
            }
        }
    }
}

fn write_commands(server_state: &ServerState, page: &mut Page) {
    let commands = server_state.command_stats.commands(true);
    let mut by_command = |metric, help, figure: fn(&Usage) -> f64| {
        page.begin(metric, "counter", help);
        commands.iter().for_each(|(name, usage)| page.sample("", &[("cmd", name)], figure(usage)));
    };
    by_command("redis_commands_total", "Calls.", |usage| usage.calls as f64);
    by_command("redis_commands_duration_seconds_total", "Time spent running.", |usage| {
        usage.nanos as f64 / 1e9
    });
    by_command("redis_commands_failed_calls_total", "Calls that ran and failed.", |usage| {
        usage.failed as f64
    });
    by_command("redis_commands_rejected_calls_total", "Calls refused before they ran.", |usage| {
        usage.rejected as f64
    });
    page.begin("minium_command_duration_seconds", "histogram", "Calls, by how long they ran.");
    for (name, usage) in &commands {
        let Some(histogram) = &usage.histogram else { continue };
        for micros in BOUNDS {
            let (bound, calls) = (micros as f64 / 1e6, histogram.count_between(0, micros * 1000));
            page.sample("_bucket", &[("cmd", name), ("le", &bound.to_string())], calls);
        }
        page.sample("_bucket", &[("cmd", name), ("le", "+Inf")], histogram.len());
        page.sample("_sum", &[("cmd", name)], histogram.mean() * histogram.len() as f64 / 1e9);
        page.sample("_count", &[("cmd", name)], histogram.len());
    }
}

fn write_incidents(server_state: &ServerState, page: &mut Page) {
    page.begin("redis_errors_total", "counter", "Error replies, by their first word.");
    server_state
        .command_stats
        .errors()
        .iter()
        .for_each(|(code, count)| page.sample("", &[("err", code)], count));
    let (len, last_id) = server_state
        .slow_log
        .log
        .with_entries(|entries| (entries.len(), entries.front().map_or(0, |last| last.id)));
    page.begin("redis_slowlog_length", "gauge", "Entries in the slow log.");
    page.sample("", &[], len);
    page.begin("redis_slowlog_last_id", "gauge", "The id of its newest entry.");
    page.sample("", &[], last_id);
    page.begin("redis_latency_spike_duration_seconds", "gauge", "Each event's latest spike.");
    for (event, history) in latency_monitor::all() {
        let millis = history.samples.back().map_or(0, |sample| sample.millis);
        page.sample("", &[("event_name", event)], millis as f64 / 1e3);
    }
}
