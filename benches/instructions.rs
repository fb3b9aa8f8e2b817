//! The regression gate: instructions per command, counted by callgrind in the real server, from
//! request bytes to reply bytes.
//!
//! The speed of the machine must not matter. So only the core's thread is counted, without the
//! search for slow commands that follows a slow batch, and a figure is its least over several servers.
//!
//! ```text
//! cargo test --bench instructions                 fails on a rise of more than 3%
//! cargo test --bench instructions -- --update     rewrites benches/instructions.tsv
//! ```
//!
//! It builds the release server itself. `cargo bench` would optimise everything a second time.

#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../tests/support/mod.rs"]
mod support;

use std::collections::HashMap;
use std::process::{Command, ExitCode};
use support::{Client, Launch};

const BASELINE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/instructions.tsv");
const HEADING: &str = "command\tfirst\tcurrent";
const MOST_RISE: f64 = 1.03;
/// GET and SET may not creep further than this from their first baseline, update by update.
const MOST_CREEP: f64 = 1.10;
/// A row with this after its name is sent by a user with a password and key patterns.
const GUARDED: &str = "-acl";
const MOST_GUARDED: f64 = 1.10;
const MOST_SERVERS: usize = 5;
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

fn send_all(client: &mut Client, request: &str) {
    for start in (0..REQUESTS).step_by(PIPELINE) {
        let numbered =
            |n| request.replace('#', &format!("{n:012}")).replace('%', &format!("{:02}", n % 100));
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

fn measure(binary: &'static str) -> Counts {
    // Callgrind writes out a thread's count, and starts again, whenever that thread runs ECHO.
    let callgrind = [
        "valgrind",
        "--tool=callgrind",
        "--callgrind-out-file=count",
        "--separate-threads=yes",
        "--dump-before=*handshake::echo*",
        "--toggle-collect=*timing::apportion",
        "--collect-atstart=yes",
    ];
    // Valgrind cannot follow the kernel's writes to an io_uring.
    let flags = ["--shards", "1", "--io-driver", "epoll", "--save", ""];
    let server = Launch::of(binary).under(&callgrind).flags(&flags).start();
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
        let pattern = format!("{}/count.{}-*", server.dir().display(), 2 * index + 2);
        let path = glob::glob(&pattern).expect("a pattern").flatten().next().expect("a dump");
        let dump = std::fs::read_to_string(path).expect("a readable dump");
        let total =
            dump.lines().find_map(|line| line.strip_prefix("totals: ")?.parse::<f64>().ok());
        (*name, total.expect("a total") / REQUESTS as f64)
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
        Some((first, _)) if ["get", "set"].contains(&name) && now > first * MOST_CREEP => {
            Some("over 10% above its first baseline")
        }
        _ if now > unguarded * MOST_GUARDED => Some("over 10% above the same with no rules"),
        _ if updates => None,
        None => Some("has no baseline"),
        Some((_, current)) => (now > current * MOST_RISE).then_some("rose by over 3%"),
    }
}

fn main() -> ExitCode {
    let (updates, baseline) = (std::env::args().any(|flag| flag == "--update"), read_baseline());
    let passes = |counts: &Counts| {
        ROWS.iter().all(|(name, _)| fault(name, counts, &baseline, updates).is_none())
    };
    let binary = build_release();
    let (mut counts, mut servers) = (measure(binary), 1);
    // More servers could only lower the counts, so a check ends as soon as it passes.
    while servers < MOST_SERVERS && (updates || !passes(&counts)) {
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
    for (name, _) in ROWS {
        let now = counts[name];
        let (first, current) = baseline.get(*name).copied().unwrap_or((now, now));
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
