//! Clients look the fields of these replies up by name, so none of Redis's may be missing.

use crate::support::cluster::form;
use crate::support::{Client, Launch, Server, Value};
use std::collections::BTreeSet;

/// The fields of Redis that describe its own workings, or that minium does not measure.
const LEFT_OUT_OF_INFO: &str = "
    active_defrag_misses allocator_muzzy atomicvar_api client_recent_max_input_buffer
    client_recent_max_output_buffer cluster_connections configured_hz dump_payload_sanitizations
    eventloop_cycles eventloop_duration_cmd_sum eventloop_duration_sum expire_cycle_cpu_milliseconds
    expired_stale_perc expired_time_cap_reached_count gcc_version hz
    instantaneous_eventloop_cycles_per_sec instantaneous_eventloop_duration_usec
    instantaneous_input_repl_kbps instantaneous_output_repl_kbps io_threaded_reads_processed
    io_threaded_writes_processed io_threads_active listener0 mem_aof_buffer migrate_cached_sockets
    monotonic_clock redis_build_id reply_buffer_expands reply_buffer_shrinks
    slave_expires_tracked_keys total_reads_processed total_writes_processed unexpected_error_replies
    used_cpu_sys_main_thread used_cpu_user_main_thread";
const LEFT_OUT_OF_MEMORY_STATS: &str = "allocator.muzzy";

/// The path of every key of a map, and of every `name=value` or `name:value` in a text.
fn names(value: &Value, path: &str) -> BTreeSet<String> {
    match value {
        Value::Map(items) => BTreeSet::from_iter(items.chunks(2).flat_map(|pair| {
            let Value::Bulk(_) = pair[0] else { return BTreeSet::new() };
            let name = format!("{path}{}", pair[0].text());
            &names(&pair[1], &format!("{name}/")) | &BTreeSet::from([name])
        })),
        Value::Array(items) | Value::Set(items) => {
            items.iter().flat_map(|item| names(item, path)).collect()
        }
        Value::Status(_) | Value::Bulk(_) | Value::Verbatim(_) => {
            let fields = value.text().split_whitespace().filter_map(|it| it.split_once([':', '=']));
            let named = fields.filter(|(name, _)| name.starts_with(char::is_alphabetic));
            named.map(|(name, _)| format!("{path}{name}")).collect()
        }
        _ => BTreeSet::new(),
    }
}

#[track_caller]
fn compare([ours, theirs]: &mut [Client; 2], line: &str, left_out: &str) {
    let [ours, theirs] = [ours, theirs].map(|client| names(&client.call(line), ""));
    assert!(!theirs.is_empty(), "{line} has no fields");
    let is_expected = |name: &&String| !left_out.split_whitespace().any(|it| it == *name);
    let missing = Vec::from_iter(theirs.difference(&ours).filter(is_expected));
    assert!(missing.is_empty(), "{line} lacks {missing:?}");
}

#[test]
fn a_server_s_replies_have_the_fields_that_redis_s_have() {
    let servers = [Launch::minium(4), Launch::redis()]
        .map(|launch| launch.flags(&["--enable-debug-command", "yes"]).start());
    let clients = &mut servers.each_ref().map(Server::connect_resp3);
    for client in clients.iter_mut() {
        let library = "#!lua name=l\nredis.register_function('f', function() end)";
        client.call_args(&["FUNCTION", "LOAD", library]);
        client.pipeline(&[
            "CONFIG SET slowlog-log-slower-than 0 latency-monitor-threshold 1",
            "DEBUG SLEEP 0.005",
            "XADD s 1-1 a b",
            "XGROUP CREATE s g 0",
            "XREADGROUP GROUP g c STREAMS s >",
            "ACL SETUSER u on (~a)",
        ]);
        assert!(client.call("AUTH u wrong").is_error());
    }
    for line in [
        "CLIENT INFO",
        "CLIENT LIST",
        "CLIENT TRACKINGINFO",
        "HELLO 3",
        "ACL LOG",
        "ACL GETUSER u",
        "XINFO STREAM s",
        "XINFO STREAM s FULL",
        "XINFO GROUPS s",
        "XINFO CONSUMERS s g",
        "FUNCTION LIST WITHCODE",
        "FUNCTION STATS",
        "DEBUG OBJECT s",
        "LATENCY HISTOGRAM xadd",
    ] {
        compare(clients, line, "");
    }
    compare(clients, "COMMAND DOCS get", "get/complexity");
    compare(clients, "MEMORY STATS", LEFT_OUT_OF_MEMORY_STATS);
    compare(clients, "INFO", LEFT_OUT_OF_INFO);
    // These are read by position.
    for line in ["SLOWLOG GET 1", "LATENCY LATEST", "COMMAND INFO get"] {
        let [ours, theirs] = clients.each_mut().map(|it| it.call(line).items()[0].items().len());
        assert_eq!(ours, theirs, "{line}");
    }
}

#[test]
fn a_cluster_s_replies_have_the_fields_that_redis_s_have() {
    let nodes = form([Launch::minium(4), Launch::redis()], 2);
    let clients = &mut [0, 1].map(|at| nodes[at].connect_resp3());
    // A count of messages is shown once there has been one.
    compare(
        clients,
        "CLUSTER INFO",
        "cluster_stats_messages_meet_sent cluster_stats_messages_meet_received",
    );
    compare(clients, "CLUSTER SHARDS", "");
    compare(clients, "CLUSTER LINKS", "");
}
