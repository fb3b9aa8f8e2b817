//! Stock monitoring tools work unchanged. `prometheus-redis-exporter` must be on PATH.

use crate::support::cluster::form;
use crate::support::{Launch, Server, eventually, http_get, reserve_port};
use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

/// A tool that runs until the test is over.
struct Running(Child);

impl Running {
    fn start(program: &str, args: &[&str]) -> Self {
        let child =
            Command::new(program).args(args).stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
        Self(child.unwrap_or_else(|error| panic!("cannot run {program}: {error}")))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// The exporter's page for a server.
fn export(server: &Server) -> String {
    let (_held, port) = reserve_port();
    let [target, address] = [server.port(), port].map(|port| format!("127.0.0.1:{port}"));
    let flags = ["-redis.addr", &target, "-web.listen-address", &address];
    let _exporter = Running::start("prometheus-redis-exporter", &flags);
    let mut page = String::new();
    eventually("the exporter answers", || {
        page = http_get(port, "/metrics");
        !page.is_empty()
    });
    assert!(page.contains("\nredis_exporter_last_scrape_error{err=\"\"} 0\n"), "{page}");
    page
}

#[test]
fn metrics_of_replication_and_the_cluster_have_the_exporters_names_types_and_labels() {
    let ports = [reserve_port(), reserve_port()];
    let launch =
        |(_, port): &(_, u16)| Launch::minium(2).flags(&["--metrics-port", &port.to_string()]);
    for (node, (_, port)) in form(ports.iter().map(launch), 1).iter().zip(&ports) {
        let [ours, theirs] = [http_get(*port, "/metrics"), export(node)].map(|page| {
            let is_wanted = |line: &&str| {
                ["redis_cluster", "redis_master", "redis_repl", "slave_"]
                    .iter()
                    .any(|it| line.contains(it))
            };
            let lines = page.lines().filter(|line| !line.starts_with("# HELP")).filter(is_wanted);
            let series = |line: &'_ str| match line.starts_with('#') {
                true => line.to_owned(),
                false => line.rsplit_once(' ').unwrap().0.to_owned(),
            };
            BTreeSet::from_iter(lines.map(series))
        });
        assert!(ours.len() > 40 && ours.is_subset(&theirs), "{:?}", ours.difference(&theirs));
    }
}

#[test]
fn the_exporter_reads_minium_and_agrees_with_its_own_metrics() {
    let (_held, own_port) = reserve_port();
    let server = Launch::minium(4).flags(&["--metrics-port", &own_port.to_string()]).start();
    server.connect().pipeline(&["MSET a 1 b 2", "EXPIRE a 900", "GET a", "LPOP a"]);
    let theirs = export(&server);
    let ours = http_get(own_port, "/metrics");
    for line in [
        "redis_up 1",
        "redis_db_keys{db=\"db0\"} 2",
        "redis_db_keys_expiring{db=\"db0\"} 1",
        "redis_commands_total{cmd=\"get\"} 1",
        "redis_commands_failed_calls_total{cmd=\"lpop\"} 1",
        "redis_errors_total{err=\"WRONGTYPE\"} 1",
    ] {
        for page in [&theirs, &ours] {
            assert!(page.lines().any(|found| found == line), "{line} in {page}");
        }
    }
    // The exporter gives these only once there is such a thing.
    let is_conditional = |line: &str| line.contains("_spike_") || line.contains("aof_current_size");
    for line in ours.lines().filter(|line| line.starts_with("# TYPE redis_")) {
        assert!(theirs.contains(line) || is_conditional(line), "the exporter has no {line}");
    }
}

#[test]
fn the_exporter_has_every_series_of_its_dashboards_and_alerts() {
    let nodes = form([2, 1].map(Launch::minium), 1);
    nodes[0].connect().call("SET k v");
    let pages = export(&nodes[0]) + &export(&nodes[1]);
    let names = "blocked_clients cluster_slots_fail cluster_slots_pfail cluster_state \
        commands_duration_seconds_total commands_processed_total commands_total connected_clients \
        connected_slaves db_keys db_keys_expiring evicted_keys_total expired_keys_total \
        keyspace_hits_total keyspace_misses_total master_last_io_seconds_ago mem_fragmentation_ratio \
        memory_max_bytes memory_used_bytes memory_used_rss_bytes net_input_bytes_total \
        net_output_bytes_total uptime_in_seconds";
    for name in names.split(' ') {
        assert!(pages.contains(&format!("# TYPE redis_{name} ")), "no {name}");
    }
}

#[test]
fn redis_cli_stat_shows_keys_memory_and_clients() {
    let server = Server::with_shards(4);
    server.connect().call("MSET a 1 b 2 c 3");
    let port = server.port().to_string();
    let mut cli = Running::start("stdbuf", &["-oL", "redis-cli", "-p", &port, "--stat"]);
    let row = BufReader::new(cli.0.stdout.take().unwrap()).lines().nth(2).unwrap().unwrap();
    let row: Vec<_> = row.split_whitespace().collect();
    assert!(row[0] == "3" && row[1].ends_with(['K', 'M']) && row[3] == "0", "{row:?}");
}
