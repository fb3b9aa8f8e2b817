//! The generator against the stock `redis-server`, `redis-cli` and `redis-benchmark` on PATH.

mod support;

use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use support::{figure, loadgen};
use tempfile::TempDir;

struct Redis {
    child: Child,
    socket: String,
    _directory: TempDir,
}

impl Redis {
    fn start() -> Self {
        Self::with_flags("--port 0")
    }

    fn with_flags(flags: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let socket = directory.path().join("socket").display().to_string();
        let child = Command::new("redis-server")
            .args(["--bind", "127.0.0.1", "--unixsocket", &socket, "--save", ""])
            .args(flags.split(' '))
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

/// While it is bound and does not listen, only a server that asks for the port by number gets it.
fn reserve_port() -> (Socket, u16) {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_reuse_address(true).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let port = socket.local_addr().unwrap().as_socket().unwrap().port();
    (socket, port)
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

#[test]
fn every_shipped_workload_runs_in_both_protocols() {
    let redis = Redis::start();
    let list = loadgen("workloads").stdout;
    let names = list.lines().skip(1).map(|line| line.split(' ').next().unwrap());
    let files = String::from_iter(names.map(|name| format!(" -w {name}")));
    for more in ["--threads 2 --warmup 10ms", "-3 --io epoll"] {
        let flags = format!("-s {} -c 2 -n 40 -r 50 --json - {more}{files}", redis.socket);
        let rows = loadgen(&flags).exits(0).results();
        assert_eq!(rows.len(), 20);
        assert!(rows.iter().all(|row| figure(row, "answered") == 40.0));
        let of =
            |name: &str, path| figure(rows.iter().find(|row| row["test"] == name).unwrap(), path);
        let delivered = ["queues", "stream-group", "fan-out"].map(|it| of(it, "deliveries/count"));
        assert_eq!(delivered, [40.0, 40.0, 4000.0]);
        assert_eq!(["ycsb-a", "ycsb-c", "ycsb-f"].map(|it| of(it, "misses")), [0.0; 3]);
    }
}

#[test]
fn a_delivery_is_timed_from_its_sender() {
    let (redis, file) = (Redis::start(), tempfile::NamedTempFile::new().unwrap());
    let workload = "[[conversation]]\nsteps = [{ run = 'RPUSH q __message__' }]\n\
        [[consumer]]\nsteps = [{ run = 'BLPOP q 0' }, { run = 'BLPOP nothing 0.1' }]";
    std::fs::write(&file, workload).unwrap();
    redis.run("redis-cli", "RPUSH q left-by-another-run");
    let flags = format!("-s {} -c 1 -P 3 -n 3 --json - -w {}", redis.socket, file.path().display());
    let row = &loadgen(&flags).exits(0).results()[0];
    assert!(figure(row, "deliveries/latency_us/max") >= 190e3, "{row}");
    assert_eq!((figure(row, "deliveries/count"), redis.keys()), (3.0, vec![String::new()]));
}

#[test]
fn tls_checks_the_server_and_shows_a_certificate() {
    let directory = tempfile::tempdir().unwrap();
    let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    std::fs::write(directory.path().join("leaf.ext"), "subjectAltName=DNS:cache\n").unwrap();
    for arguments in [
        format!("req -x509 {key} -subj /CN=ca -keyout ca.key -out ca.crt"),
        format!("req -x509 {key} -subj /CN=other -keyout other.key -out other.crt"),
        format!("req {key} -subj /CN=leaf -keyout leaf.key -out leaf.csr"),
        "x509 -req -in leaf.csr -CA ca.crt -CAkey ca.key -CAcreateserial -extfile leaf.ext -out leaf.crt".into(),
    ] {
        let output = Command::new("openssl").args(arguments.split(' ')).current_dir(&directory).output();
        assert!(output.expect("openssl is on PATH").status.success());
    }
    let ((_reserved, port), at) = (reserve_port(), directory.path().display());
    let _redis = Redis::with_flags(&format!(
        "--port 0 --tls-port {port} --tls-cert-file {at}/leaf.crt --tls-key-file {at}/leaf.key \
         --tls-ca-cert-file {at}/ca.crt"
    ));
    let identity = format!("-p {port} --tls --cert {at}/leaf.crt --key {at}/leaf.key -c 2");
    let run = |flags: &str| loadgen(&format!("{identity} {flags}"));
    let trusting = format!("--cacert {at}/ca.crt");
    for workload in ["-t set,get -P 8 -d 0-300000", "-w queues -w short-connections --io epoll"] {
        let rows = run(&format!("{trusting} -n 40 --json - {workload}")).exits(0).results();
        assert!(rows.iter().all(|row| figure(row, "answered") == 40.0));
    }
    run(&format!("{trusting} --sni cache -n 1 PING")).exits(0);
    run("--insecure -n 1 PING").exits(0);
    run(&format!("{trusting} --sni other -n 1 PING")).refuses("not valid for name");
    run(&format!("--cacert {at}/other.crt -n 1 PING")).refuses("UnknownIssuer");
    loadgen(&format!("-p {port} --tls {trusting} -n 1 PING")).refuses("cannot start a session");

    let (_reserved, port) = reserve_port();
    let _self_signed = Redis::with_flags(&format!(
        "--port 0 --tls-port {port} --tls-cert-file {at}/other.crt --tls-key-file {at}/other.key \
         --tls-auth-clients no"
    ));
    let run = |name| loadgen(&format!("-p {port} --tls --cacert {at}/{name}.crt -n 1 PING"));
    run("other").exits(0);
    run("ca").refuses("invalid peer certificate");
}

#[test]
fn a_cluster_is_sent_each_key_on_its_own_node() {
    let ports = [(); 2].map(|()| [reserve_port(), reserve_port()]);
    let nodes = ports.each_ref().map(|[(_, port), (_, bus)]| {
        Redis::with_flags(&format!("--port {port} --cluster-port {bus} --cluster-enabled yes"))
    });
    let [(_, port), (_, bus)] = ports[0];
    nodes[0].run("redis-cli", "CLUSTER ADDSLOTSRANGE 0 9999");
    nodes[1].run("redis-cli", "CLUSTER ADDSLOTSRANGE 10000 16383");
    nodes[1].run("redis-cli", &format!("CLUSTER MEET 127.0.0.1 {port} {bus}"));
    let is_up = |node: &Redis| node.run("redis-cli", "CLUSTER INFO").contains("cluster_state:ok");
    let mut tries = std::iter::repeat_with(|| std::thread::sleep(Duration::from_millis(20)));
    assert!(tries.by_ref().take(3000).any(|()| nodes.iter().all(is_up)));
    let files =
        "-w session -w function -w job-script -w queues -w stream-group -w ycsb-f -w check-and-set";
    for workload in ["-P 4 --prefill", files] {
        let flags = format!("-p {port} --cluster -c 3 -n 60 -r 100 --json - {workload}");
        for row in loadgen(&flags).exits(0).results() {
            assert_eq!(["answered", "redirects"].map(|name| figure(&row, name)), [60.0, 0.0]);
        }
    }
    assert!(nodes.iter().all(|node| node.keys().len() > 50));
}
