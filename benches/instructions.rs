//! The regression gate: instructions per command, counted by callgrind in the real server, from
//! request bytes to reply bytes.
//!
//! The speed of the machine must not matter. So the search for slow commands that follows a slow
//! batch is turned off, and a figure is its least over several servers. `ROWS` count one core's thread.
//! `SETUPS` count every thread, and send only to a server that is asleep, so that the scheduler does
//! not decide how many turns the work takes.
//!
//! ```text
//! cargo test --bench instructions                 fails on a rise of more than 3%
//! cargo test --bench instructions -- --update     rewrites benches/instructions.tsv
//! ```
//!
//! It builds the release server itself, unless `MINIUM_SERVER` names one. `cargo bench` would optimise
//! everything a second time. `MINIUM_FLAGS` has more flags for every server, such as `--loadmodule PATH`.

#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../tests/support/mod.rs"]
mod support;

use std::collections::HashMap;
use std::process::{Command, ExitCode};
use std::time::Duration;
use support::replicas::wait_for_link;
use support::{Client, Launch, PATIENCE, Server, encode};

const BASELINE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/instructions.tsv");
const HEADING: &str = "command\tfirst\tcurrent";
const MAX_RISE: f64 = 1.03;
/// GET and SET may not creep further than this from their first baseline, update by update.
const MAX_CREEP: f64 = 1.10;
/// A row with this after its name is sent by a user with a password and key patterns.
const GUARDED: &str = "-acl";
const MAX_GUARDED: f64 = 1.10;
const MAX_SERVERS: usize = 5;
const PIPELINE: usize = 64;
const REQUESTS: usize = 200 * PIPELINE;

/// A name and a request, in which `#` is the request's number and `%` its last two digits. Each row
/// runs twice, and only the second run is counted. Rows see the keys that earlier rows left.
const ROWS: &[(&str, &str)] = &[
    ("set", "SET key:# 0123456789abcdef0123456789abcdef"),
    ("get", "GET key:#"),
    ("set-acl", "SET key:# 0123456789abcdef0123456789abcdef"),
    ("get-acl", "GET key:#"),
    ("setex", "SET ttl:# 0123456789abcdef0123456789abcdef EX 9000"),
    ("incr", "INCR counter:#"),
    ("mget", "MGET key:# ttl:# counter:# none:#"),
    ("mset", "MSET a:# value b:# value c:# value d:# value"),
    ("copy", "COPY key:# to:# REPLACE"),
    ("lpush", "LPUSH list value:#"),
    ("lrange", "LRANGE list 0 9"),
    ("hset", "HSET hash field:# value"),
    ("hset-small", "HSET small-hash field:% value"),
    ("hget-small", "HGET small-hash field:%"),
    ("sadd", "SADD set member:#"),
    ("zadd-small", "ZADD small-ranking # member:%"),
    ("zadd", "ZADD ranking # member:#"),
    ("zrank", "ZRANK ranking member:#"),
    ("xadd", "XADD stream * field value:#"),
    ("pfadd", "PFADD visitors visitor:#"),
    ("eval", "EVAL return(redis.call('INCRBY',KEYS[1],ARGV[1])) 1 counter:# 2"),
];
/// These rows start with no keys. Each works on one key, and whether that collided with another
/// would depend on the server's random hash seed, and move the count by a tenth.
const ALONE: &[&str] =
    &["lpush", "hset", "hset-small", "sadd", "zadd-small", "zadd", "xadd", "pfadd"];

/// A server's settings, and the rows that are measured on it.
struct Setup {
    flags: &'static [&'static str],
    rows: &'static [(&'static str, Load)],
}

#[derive(Clone, Copy)]
enum Load {
    /// Requests as in `ROWS`, with semicolons between them. Together they count as one.
    Pipelined(&'static str),
    /// A BLPOP that has to wait, and the RPUSH that serves it.
    BlockingPop,
    /// Pipelined to a primary, and counted on its replica.
    Applied(&'static str),
    /// Pipelined to a primary that has a replica.
    Replicated(&'static str),
}

const SET: &str = "SET key:# 0123456789abcdef0123456789abcdef";
const MULTI: &str = "MULTI;INCR counter:#;SET key:# value;EXEC";
const SCRIPT: &str =
    "EVAL return(redis.call('SET',KEYS[2],redis.call('INCR',KEYS[1]))) 2 counter:# key:#";

const SETUPS: &[Setup] = &[
    Setup {
        flags: &["--shards", "1"],
        rows: &[
            ("multi", Load::Pipelined(MULTI)),
            ("script", Load::Pipelined(SCRIPT)),
            ("blpop", Load::BlockingPop),
            ("set-primary", Load::Replicated(SET)),
            ("set-replica", Load::Applied(SET)),
        ],
    },
    Setup {
        flags: &["--shards", "1", "--appendonly", "yes", "--auto-aof-rewrite-percentage", "0"],
        rows: &[("set-aof", Load::Pipelined(SET))],
    },
    Setup {
        flags: &["--shards", "4", "--core-packing", "no"],
        rows: &[
            ("set-4", Load::Pipelined(SET)),
            ("get-4", Load::Pipelined("GET key:#")),
            ("mget-4", Load::Pipelined("MGET key:# a:# b:# c:#")),
            ("multi-4", Load::Pipelined(MULTI)),
        ],
    },
];
/// A row of `SETUPS` is the least of this many rounds, since timers add to some.
const ROUNDS: usize = 12;
/// The requests of a round, which go in one write. So many make waking a core a small part.
const ROUND_REQUESTS: usize = 512;
const WAITERS: usize = 64;

fn numbered(request: &str, n: usize) -> String {
    request.replace('#', &format!("{n:012}")).replace('%', &format!("{:02}", n % 100))
}

fn row_names() -> impl Iterator<Item = &'static str> {
    let of_setups = SETUPS.iter().flat_map(|setup| setup.rows).map(|row| row.0);
    ROWS.iter().map(|row| row.0).chain(of_setups)
}

fn send_all(client: &mut Client, request: &str) {
    for start in (0..REQUESTS).step_by(PIPELINE) {
        let numbered = |n| numbered(request, n);
        let replies = client.pipeline(&(start..start + PIPELINE).map(numbered).collect::<Vec<_>>());
        assert!(!replies.iter().any(|reply| reply.is_error()), "{request}: {replies:?}");
    }
}

fn build_release() -> &'static str {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--release", "--workspace", "--bin", "minium"]);
    // ring watches the variables that Cargo set for this program, and would be built again.
    for (name, _) in std::env::vars() {
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    assert!(cargo.status().expect("cargo").success());
    concat!(env!("CARGO_TARGET_TMPDIR"), "/../release/minium")
}

/// Instructions for each request, by row.
type Counts = HashMap<&'static str, f64>;
/// Each row's first and current baseline.
type Baseline = HashMap<String, (f64, f64)>;

/// Callgrind writes out its count, and starts again, whenever the server runs ECHO.
fn under_callgrind(binary: &'static str, options: &[&str]) -> Launch {
    let callgrind = [
        "valgrind",
        "--tool=callgrind",
        "--callgrind-out-file=count",
        "--dump-before=*handshake::echo*",
        "--toggle-collect=*timing::apportion",
    ];
    // This goes last, since each toggle turns it off.
    let callgrind = [&callgrind, options, &["--collect-atstart=yes"]].concat();
    let more = std::env::var("MINIUM_FLAGS").unwrap_or_default();
    let launch = Launch::of(binary).flags(&Vec::from_iter(more.split_whitespace()));
    // Valgrind cannot follow the kernel's writes to an io_uring.
    launch.under(&callgrind).flags(&["--io-driver", "epoll", "--save", ""]).flags(&[
        "--latency-tracking",
        "no",
        "--slowlog-log-slower-than",
        "-1",
    ])
}

/// The instructions in the dump whose name matches.
fn read_dump(server: &Server, name: &str) -> f64 {
    let pattern = format!("{}/{name}", server.dir().display());
    let path = glob::glob(&pattern).expect("a pattern").flatten().next().expect("a dump");
    let dump = std::fs::read_to_string(path).expect("a readable dump");
    assert!(!dump.contains("Housekeeper::"), "a --toggle-collect pattern no longer matches");
    dump.lines().find_map(|line| line.strip_prefix("totals: ")?.parse().ok()).expect("a total")
}

/// A server whose threads are all counted.
struct Counted {
    server: Server,
    client: Client,
    dumps: usize,
}

impl Counted {
    fn start(binary: &'static str, flags: &[&str]) -> Self {
        // The clock decides how often these two run.
        let left_out = [
            "--toggle-collect=*housekeeper::start::{{closure}}",
            "--toggle-collect=*command_timer::record_alone",
        ];
        let launch = under_callgrind(binary, &left_out).prompt().flags(flags);
        // Whether a command is slow depends on the machine.
        let server = launch.flags(&["--slowlog-log-slower-than", "1000000000"]).start();
        let mut client = server.connect();
        support::eventually("it has loaded", || !client.call("PING").is_error());
        Self { server, client, dumps: 0 }
    }

    fn wait_until_asleep(&self) {
        let is_asleep = || {
            let threads = std::fs::read_dir(format!("/proc/{}/task", self.server.pid()));
            threads.expect("a running server").flatten().all(|thread| {
                let status = std::fs::read_to_string(thread.path().join("stat"));
                !status.is_ok_and(|status| status.contains(") R "))
            })
        };
        let deadline = std::time::Instant::now() + PATIENCE;
        // Twice, since a thread may wake one that was already looked at.
        while !(is_asleep() && is_asleep()) {
            assert!(std::time::Instant::now() < deadline, "the server never sleeps");
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    /// The instructions since the last call.
    fn take_count(&mut self) -> f64 {
        self.wait_until_asleep();
        self.client.call("ECHO done");
        self.wait_until_asleep();
        self.dumps += 1;
        read_dump(&self.server, &format!("count.{}", self.dumps))
    }

    fn pipeline(&mut self, requests: &str, times: usize) -> usize {
        let all = (0..times).flat_map(|n| requests.split(';').map(move |one| numbered(one, n)));
        let replies = self.client.pipeline(&all.collect::<Vec<_>>());
        assert!(!replies.iter().any(|reply| reply.is_error()), "{requests}: {replies:?}");
        times
    }

    fn block_and_serve(&mut self, waiters: &mut [Client]) -> usize {
        for (n, waiter) in waiters.iter_mut().enumerate() {
            waiter.send_raw(encode(&["BLPOP", &numbered("queue:#", n), "0"]));
            self.wait_until_asleep();
        }
        self.pipeline("RPUSH queue:# job", waiters.len());
        waiters.iter_mut().for_each(|waiter| assert_eq!(waiter.read().texts()[1], "job"));
        waiters.len()
    }
}

fn measure_setup(binary: &'static str, setup: &Setup) -> Counts {
    let (mut main, mut replica) = (Counted::start(binary, setup.flags), None);
    let count = |&(name, load): &(&'static str, Load)| {
        let mut waiters = Vec::new();
        match load {
            Load::BlockingPop => waiters.resize_with(WAITERS, || main.server.connect()),
            Load::Replicated(_) | Load::Applied(_) if replica.is_none() => {
                let replica = replica.insert(Counted::start(binary, setup.flags));
                let follow = format!("REPLICAOF 127.0.0.1 {}", main.server.port());
                replica.client.check(&follow, "+OK\r\n");
                wait_for_link(&mut replica.client);
            }
            _ => {}
        }
        let round = |_| {
            let requests = match load {
                Load::BlockingPop => main.block_and_serve(&mut waiters),
                Load::Pipelined(requests)
                | Load::Replicated(requests)
                | Load::Applied(requests) => main.pipeline(requests, ROUND_REQUESTS),
            };
            let counts = (main.take_count(), replica.as_mut().map(Counted::take_count));
            match (load, counts) {
                (Load::Applied(_), (_, Some(count))) | (_, (count, _)) => count / requests as f64,
            }
        };
        // The first round makes the keys and the buffers.
        (name, (0..=ROUNDS).map(round).skip(1).fold(f64::INFINITY, f64::min))
    };
    setup.rows.iter().map(count).collect()
}

fn measure(binary: &'static str) -> Counts {
    let mut counts = measure_rows(binary);
    counts.extend(SETUPS.iter().flat_map(|setup| measure_setup(binary, setup)));
    counts
}

fn measure_rows(binary: &'static str) -> Counts {
    let server =
        under_callgrind(binary, &["--separate-threads=yes"]).flags(&["--shards", "1"]).start();
    let (mut plain, mut guarded) = (server.connect(), server.connect());
    plain.check("ACL SETUSER app on >secret ~session:* ~key:* +@all -@dangerous", "+OK\r\n");
    guarded.check("AUTH app secret", "+OK\r\n");
    let count = |(index, (name, request)): (usize, &(&'static str, &str))| {
        if ALONE.contains(name) {
            plain.check("FLUSHALL", "+OK\r\n");
        }
        let client = if name.ends_with(GUARDED) { &mut guarded } else { &mut plain };
        for _ in 0..2 {
            send_all(client, request);
            client.call("ECHO done");
        }
        (*name, read_dump(&server, &format!("count.{}-*", 2 * index + 2)) / REQUESTS as f64)
    };
    ROWS.iter().enumerate().map(count).collect()
}

fn read_baseline() -> Baseline {
    let row = |line: &str| {
        let mut fields = line.split('\t');
        Some((fields.next()?.into(), (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?)))
    };
    std::fs::read_to_string(BASELINE).expect("the baseline file").lines().filter_map(row).collect()
}

fn fault(name: &str, counts: &Counts, baseline: &Baseline, updates: bool) -> Option<&'static str> {
    let (now, unguarded) = (counts[name], counts[name.trim_end_matches(GUARDED)]);
    match baseline.get(name) {
        Some((first, _)) if ["get", "set"].contains(&name) && now > first * MAX_CREEP => {
            Some("over 10% above its first baseline")
        }
        _ if now > unguarded * MAX_GUARDED => Some("over 10% above the same with no rules"),
        _ if updates => None,
        None => Some("has no baseline"),
        Some((_, current)) => (now > current * MAX_RISE).then_some("rose by over 3%"),
    }
}

fn main() -> ExitCode {
    let (updates, baseline) = (std::env::args().any(|flag| flag == "--update"), read_baseline());
    let passes =
        |counts: &Counts| row_names().all(|name| fault(name, counts, &baseline, updates).is_none());
    let binary = match std::env::var("MINIUM_SERVER") {
        // Each server runs in a directory of its own.
        Ok(path) => {
            std::fs::canonicalize(path).expect("MINIUM_SERVER").display().to_string().leak()
        }
        Err(_) => build_release(),
    };
    let (mut counts, mut servers) = (measure(binary), 1);
    // More servers could only lower the counts, so a check ends as soon as it passes.
    while servers < MAX_SERVERS && (updates || !passes(&counts)) {
        for (name, count) in measure(binary) {
            counts.entry(name).and_modify(|least| *least = least.min(count));
        }
        servers += 1;
    }

    let mut table = format!("{HEADING}\n");
    println!(
        "{:12}{:>10}{:>10}{:>9}  (least of {servers})",
        "command", "baseline", "now", "change"
    );
    for name in row_names() {
        let now = counts[name];
        let (first, current) = baseline.get(name).copied().unwrap_or((now, now));
        let (change, fault) = (now / current - 1.0, fault(name, &counts, &baseline, updates));
        println!(
            "{name:12}{current:10.1}{now:10.1}{:+8.1}%  {}",
            100.0 * change,
            fault.unwrap_or("")
        );
        table += &format!("{name}\t{first:.1}\t{now:.1}\n");
    }
    if !passes(&counts) {
        return ExitCode::FAILURE;
    }
    if updates {
        std::fs::write(BASELINE, table).expect("a writable baseline");
    }
    ExitCode::SUCCESS
}
