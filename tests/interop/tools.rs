//! Stock redis-cli and redis-benchmark work unchanged.

use std::fs;
use std::process::{Command, Stdio};

use crate::support::{Launch, PATIENCE, Server, at_1_and_4_shards, encode, on_both_drivers};

/// Runs a tool, which must succeed without a complaint, and returns its output.
fn run(server: &Server, command_line: &str, input: &[u8]) -> String {
    let input_path = server.dir().join("input");
    fs::write(&input_path, input).unwrap();
    let (tool, args) = command_line.split_once(' ').unwrap();
    let output = Command::new("timeout")
        .args([&PATIENCE.as_secs().to_string(), tool])
        .args(["-h", "127.0.0.1", "-p", &server.port().to_string()])
        .args(args.split(' '))
        .stdin(Stdio::from(fs::File::open(input_path).unwrap()))
        .output()
        .unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{command_line}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn redis_benchmark_runs_without_errors_or_warnings() {
    for shards in [1, 2, 4] {
        on_both_drivers(
            || Launch::minium(shards),
            |server| {
                for depth in [1, 16] {
                    let tests = "-t ping,set,get,incr,mset -n 1600 -r 1000 --csv";
                    let report = run(server, &format!("redis-benchmark {tests} -P {depth}"), b"");
                    let rows: Vec<_> =
                        report.lines().filter_map(|row| row.split('"').nth(1)).collect();
                    let names =
                        ["PING_INLINE", "PING_MBULK", "SET", "GET", "INCR", "MSET (10 keys)"];
                    assert_eq!(rows[1..], names, "{report}");
                }
            },
        );
    }
}

#[test]
fn redis_cli_runs_commands_loads_in_bulk_and_scans() {
    at_1_and_4_shards(|server| {
        assert_eq!(run(server, "redis-cli -n 2 -x SET k", b"two words"), "OK\n");
        assert_eq!(run(server, "redis-cli -3 -n 2", b"GET k\nINCR n\n"), "two words\n1\n");

        let load: Vec<_> =
            (0..2000).flat_map(|i| encode(&["SET", &format!("k{i}"), "v"])).collect();
        let report = run(server, "redis-cli --pipe", &load);
        assert!(report.contains("errors: 0, replies: 2000"), "{report}");
        assert_eq!(run(server, "redis-cli --scan --pattern k1??", b"").lines().count(), 100);
        let report = run(server, "redis-cli --bigkeys", b"");
        assert!(report.contains("2000 strings with 2000 bytes"), "{report}");
    });
}
