//! /metrics, /health and /ready.

use crate::support::cluster::Node;
use crate::support::data::run;
use crate::support::{Launch, Server, eventually, http_get, http_request, reserve_port};
use std::net::TcpStream;

fn with_metrics(shards: usize) -> (Server, u16) {
    let (_reservation, port) = reserve_port();
    let flags = ["--metrics-port", &port.to_string(), "--enable-debug-command", "yes"];
    (Launch::minium(shards).flags(&flags).start(), port)
}

#[test]
fn metrics_report_what_clients_have_done() {
    for shards in [1, 4] {
        let (server, port) = with_metrics(shards);
        let mut client = server.connect();
        client.pipeline(&["MSET a 1 b 2", "EXPIRE a 900", "GET a", "GET none", "LPOP a"]);
        let page = http_get(port, "/metrics?x=1");
        assert!(page.starts_with("HTTP/1.1 200 OK\r\n"), "{page}");
        for line in [
            "redis_db_keys{db=\"db0\"} 2",
            "redis_db_keys_expiring{db=\"db0\"} 1",
            "redis_keyspace_misses_total 1",
            "redis_connected_clients 1",
            "redis_commands_total{cmd=\"get\"} 2",
            "redis_errors_total{err=\"WRONGTYPE\"} 1",
            "minium_command_duration_seconds_bucket{cmd=\"get\",le=\"+Inf\"} 2",
        ] {
            assert!(page.lines().any(|found| found == line), "{line} in {page}");
        }
        assert_eq!(page.matches("\nminium_shard_keys{").count(), shards);
        for sample in
            page.split_once("\r\n\r\n").unwrap().1.lines().filter(|line| !line.starts_with('#'))
        {
            assert!(sample.rsplit(' ').next().unwrap().parse::<f64>().is_ok(), "{sample}");
        }
    }
}

#[test]
fn health_fails_while_the_shards_are_held() {
    let (server, port) = with_metrics(4);
    assert!(http_get(port, "/health").ends_with("\r\n\r\nok\n"));
    let mut client = server.connect();
    client.send(&["DEBUG SLEEP 3"]);
    eventually("the check fails", || http_get(port, "/health").starts_with("HTTP/1.1 503 "));
    client.expect("+OK\r\n");
    eventually("it recovers", || http_get(port, "/health").starts_with("HTTP/1.1 200 "));
}

#[test]
fn bad_and_silent_peers_get_errors_and_delay_nobody() {
    let (_server, port) = with_metrics(1);
    let _silent: Vec<_> =
        (0..40).map(|_| TcpStream::connect(("127.0.0.1", port)).unwrap()).collect();
    let endless = format!("GET /metrics HTTP/1.1\r\nX: {}", "y".repeat(40_000));
    for (request, status) in [
        ("GET /other HTTP/1.1\r\n\r\n", "404"),
        ("POST /metrics HTTP/1.1\r\n\r\n", "405"),
        ("*1\r\n$4\r\nPING\r\n", "400"),
        (&endless, "431"),
    ] {
        assert_eq!(&http_request(port, request)[9..12], status);
    }
    assert!(http_request(port, "HEAD /health HTTP/1.0\r\n\r\n").ends_with("close\r\n\r\n"));
}

#[test]
fn a_metrics_port_that_is_taken_stops_start_up() {
    let (_first, port) = with_metrics(1);
    let log = Launch::minium(1).flags(&["--metrics-port", &port.to_string()]).refusal();
    assert!(log.contains(&format!("Could not listen on 127.0.0.1:{port}")), "{log}");
}

#[track_caller]
fn await_readiness(port: u16, status: u16, body: &str) {
    eventually(body, || {
        let page = http_get(port, "/ready");
        page.starts_with(&format!("HTTP/1.1 {status} ")) && page.ends_with(&format!("\n{body}\n"))
    });
}

#[test]
fn a_broken_link_shows_in_the_metrics_and_fails_readiness() {
    let ((mut primary, upper), (replica, lower)) = (with_metrics(1), with_metrics(4));
    run(&mut primary.connect(), "CONFIG SET repl-diskless-sync-delay 0");
    run(&mut replica.connect(), &format!("REPLICAOF 127.0.0.1 {}", primary.port()));
    await_readiness(lower, 200, "ok");
    let link = format!("_link_up{{master_host=\"127.0.0.1\",master_port=\"{}\"}}", primary.port());
    assert!(http_get(lower, "/metrics").contains(&format!("\nredis_master{link} 1\n")));
    let labels = format!("slave_ip=\"127.0.0.1\",slave_port=\"{}\"", replica.port());
    let lag = format!("\nredis_connected_slave_lag_seconds{{{labels},slave_state=\"online\"}} ");
    eventually("the primary shows it", || http_get(upper, "/metrics").contains(&lag));
    primary.crash();
    await_readiness(lower, 503, "link down");
    assert!(http_get(lower, "/metrics").contains(&format!("\nredis_master{link} 0\n")));
    assert!(http_get(lower, "/health").starts_with("HTTP/1.1 200 "));
}

#[test]
fn readiness_fails_while_the_disk_refuses_writes() {
    let (server, port) = with_metrics(2);
    let (client, file) = (&mut server.connect(), server.dir().join("dump.rdb"));
    std::fs::create_dir(&file).unwrap();
    run(client, "BGSAVE");
    await_readiness(port, 503, "disk failing");
    std::fs::remove_dir(&file).unwrap();
    run(client, "SAVE");
    await_readiness(port, 200, "ok");
}

#[test]
fn a_cluster_that_is_down_shows_in_the_metrics_and_fails_readiness() {
    let (_reservation, port) = reserve_port();
    let node = Node::start(Launch::minium(2).flags(&["--metrics-port", &port.to_string()]));
    await_readiness(port, 503, "cluster down");
    assert!(http_get(port, "/metrics").contains("\nredis_cluster_state 0\n"));
    run(&mut node.connect(), "CLUSTER ADDSLOTSRANGE 0 16383");
    await_readiness(port, 200, "ok");
    let page = http_get(port, "/metrics");
    assert!(page.contains("\nredis_cluster_state 1\n") && page.contains("_slots_ok 16384\n"));
}
