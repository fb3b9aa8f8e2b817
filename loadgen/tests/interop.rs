//! The generator against the stock `redis-server`, `redis-cli` and `redis-benchmark` on PATH.

mod support;

use std::process::{Child, Command, Stdio};
use std::time::Duration;

use support::{figure, loadgen};
use tempfile::TempDir;

struct Redis {
    child: Child,
    socket: String,
    _directory: TempDir,
}

impl Redis {
    fn start() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let socket = directory.path().join("socket").display().to_string();
        let child = Command::new("redis-server")
            .args(["--port", "0", "--unixsocket", &socket, "--save", ""])
            .current_dir(&directory)
            .stdout(Stdio::null())
            .spawn()
            .expect("redis-server is on PATH");
        let redis = Self { child, socket, _directory: directory };
        for _ in 0..3000 {
            if redis.run("redis-cli", "PING") == "PONG\n" {
                return redis;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        panic!("redis-server did not start");
    }

    fn run(&self, tool: &str, arguments: &str) -> String {
        let output =
            Command::new(tool).args(["-s", &self.socket]).args(arguments.split(' ')).output();
        String::from_utf8(output.expect("the tool is on PATH").stdout).unwrap()
    }

    fn statistic(&self, name: &str) -> f64 {
        let info = self.run("redis-cli", "INFO stats");
        info.lines().find_map(|line| line.strip_prefix(name)?[1..].parse().ok()).unwrap()
    }

    fn keys(&self) -> Vec<String> {
        let mut keys: Vec<_> = self.run("redis-cli", "KEYS *").lines().map(String::from).collect();
        keys.sort();
        keys
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        // Both fail only if the process has already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
fn every_test_runs_without_errors_in_both_protocols() {
    let redis = Redis::start();
    for protocol in ["", "-3"] {
        let flags = format!("-s {} -c 4 -P 5 -n 200 -r 50 --json - {protocol}", redis.socket);
        let rows = loadgen(&flags).exits(0).results();
        assert_eq!(rows.len(), 20);
        assert!(rows.iter().all(|row| figure(row, "answered") == 200.0));
        assert!(rows.iter().map(|row| figure(row, "server_cpu/cores")).sum::<f64>() > 0.0);
    }
}

#[test]
fn the_tests_leave_the_keys_that_redis_benchmarks_do() {
    let (ours, theirs) = (Redis::start(), Redis::start());
    loadgen(&format!("-s {} -c 1 -n 600 -r 3", ours.socket)).exits(0);
    theirs.run("redis-benchmark", "-c 1 -n 600 -r 3");
    assert_eq!(ours.keys(), theirs.keys());
}

#[test]
fn hits_and_misses_are_the_ones_that_redis_counted() {
    let redis = Redis::start();
    loadgen(&format!("-s {} -t set -n 500 -r 1000 -d 0-20000", redis.socket)).exits(0);
    let flags = format!("-s {} -t get -n 5000 -r 1000 -P 7 --threads 2 --json -", redis.socket);
    let row = &loadgen(&flags).exits(0).results()[0];
    assert_eq!(figure(row, "misses"), redis.statistic("keyspace_misses"));
    assert_eq!(figure(row, "answered") - figure(row, "misses"), redis.statistic("keyspace_hits"));
}

#[test]
fn refusals_come_with_the_reason_that_redis_gave() {
    let redis = Redis::start();
    let run = |flags| loadgen(&format!("-s {} -t get -n 10 {flags}", redis.socket));
    redis.run("redis-cli", "CONFIG SET maxclients 10 requirepass secret");
    run("-c 1").refuses("NOAUTH");
    run("-c 1 -a wrong").refuses("WRONGPASS");
    run("-c 1 -a secret --dbnum 99").refuses("SELECT was refused");
    run("-c 1 -a secret").exits(0);
    run("-c 20 -a secret").refuses("max number of clients");
}

#[test]
fn crosscheck_puts_the_two_tools_side_by_side() {
    let redis = Redis::start();
    let flags = format!("crosscheck -s {} -c 4 -n 5000 --rounds 2 --tolerance 1e6", redis.socket);
    for workload in ["-t set", "-r 100 -d 16 SET k:__rand_int__ __value__"] {
        let outcome = loadgen(&format!("{flags} {workload}")).exits(0);
        outcome.prints("redis-benchmark  minium-loadgen").prints("they agree");
    }
}
