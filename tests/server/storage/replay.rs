//! Which logged commands stop the start, and which do not.

use super::logging;
use crate::support::data::{Contents, run};
use crate::support::replicas::catch_up;
use crate::support::{Launch, encode, eventually};
use std::fs;

const PART: &str = "appendonlydir/part";

/// A line that starts with `EVAL` has a script after it, and no keys.
fn log_of(lines: &[&str]) -> Vec<u8> {
    let command = |line: &&str| match line.strip_prefix("EVAL ") {
        Some(script) => encode(&["EVAL", script, "0"]),
        None => encode(&Vec::from_iter(line.split(' '))),
    };
    lines.iter().flat_map(command).collect()
}

fn with_log(log: &[u8]) -> Launch {
    logging(4)
        .file("appendonlydir/appendonly.aof.manifest", "file part seq 1 type i")
        .file(PART, log)
}

#[test]
fn a_command_that_fails_stops_the_start_and_nothing_is_changed() {
    for (lines, cause) in [
        (&["BITOP SOME d k k"][..], "27: BITOP failed: ERR syntax error"),
        (&["MULTI", "RPUSH k a", "EXEC"], "42: RPUSH failed: WRONGTYPE"),
        (&["MOVE k 99"], "27: MOVE failed"),
        (&["XGROUP CREATE s g 0"], "27: XGROUP CREATE failed"),
        (&["EVAL redis.call('del', 'k') redis.pcall('json.set')"], "27: in EVAL, JSON.SET failed"),
        (&["EVAL redis.pcall('bitop', 'some', 'd', 'k')"], "27: in EVAL, BITOP failed"),
        (&["EVAL redis.call('incr', 'k')"], "27: EVAL failed"),
    ] {
        let log = log_of(&[&["SET k v"], lines, &["SET after 1"]].concat());
        let mut server = with_log(&log).spawn();
        assert_eq!(server.wait_for_exit().code(), Some(1), "{cause}");
        assert!(server.log().contains(&format!("{PART}, at offset {cause}")), "{cause}");
        assert_eq!(fs::read(server.dir().join(PART)).unwrap(), log);
        assert_eq!(fs::read_dir(server.dir().join("appendonlydir")).unwrap().count(), 2);
    }
}

#[test]
fn the_cause_quotes_no_key_if_the_log_is_to_hide_users_data() {
    for hides in ["no", "yes"] {
        let log = log_of(&["XCLAIM secret g c 0 1-1"]);
        let mut server = with_log(&log).flags(&["--hide-user-data-from-log", hides]).spawn();
        assert_eq!(server.wait_for_exit().code(), Some(1));
        assert!(server.log().contains("XCLAIM failed"), "{}", server.log());
        assert_eq!(server.log().contains("secret"), hides == "no", "{}", server.log());
    }
}

#[test]
fn what_failed_or_did_nothing_the_first_time_too_is_loaded() {
    let others = Vec::from_iter((0..600).map(|n| format!("EVAL return {n}")));
    let mut lines = vec![
        "SET k v",
        "DEL none",
        "BLPOP none 0",
        "SETRANGE long 2000000 x",
        "BF.RESERVE filter 0.0001 1 NONSCALING",
        "BF.ADD filter a",
        "BF.ADD filter b",
        "EVAL redis.pcall('rpush', 'k', 1) redis.call('incr', 'n')",
        "EVAL redis.call('incr', 'n') redis.call('incr', 'k')",
        "EVAL redis.call('incr', 'n') error('on purpose')",
        "EVAL redis.call('incr', 'n') return redis.error_reply('on purpose')",
        "EVAL return 1",
    ];
    lines.extend(others.iter().skip(2).map(String::as_str));
    lines.push("EVALSHA e0e1f9fabfc9d4800c877a703b823ac0578ff8db 0");
    let limits = ["--proto-max-bulk-len", "1mb", "--maxmemory", "1"];
    let server = with_log(&log_of(&lines)).flags(&limits).start();
    server.connect().check("GET n", "$1\r\n4\r\n");
    server.connect().check("STRLEN long", ":2000001\r\n");
}

#[test]
fn debug_reload_tells_the_log_and_replicas_of_expired_keys() {
    for has_replica in [false, true] {
        let mut server = logging(4).prompt().flags(&["--enable-debug-command", "yes"]).start();
        let replica = has_replica.then(|| Launch::minium(2).replica_of(server.port()).start());
        replica.iter().for_each(|replica| catch_up(&server, replica));
        let client = &mut server.connect();
        client.pipeline(&["DEBUG SET-ACTIVE-EXPIRE 0", "SET k v PX 1", "SET unread v PX 1"]);
        client.pipeline(&["HSET h f 1 g 1", "HPEXPIRE h 1 FIELDS 1 f", "SET clock v PX 2"]);
        eventually("they are due", || client.call("EXISTS clock").integer() == 0);
        client.pipeline(&["MULTI", "DEBUG RELOAD", "EXEC"]);
        client.check("DBSIZE", ":1\r\n");
        run(client, "RPUSH k a");
        if let Some(replica) = &replica {
            catch_up(&server, replica);
            replica.connect().check("DBSIZE", ":2\r\n");
        }
        server.crash_and_restart();
        server.connect().check("LLEN k", ":1\r\n");
    }
}

/// Runs of writes to one key each, long and short, between commands that need several shards.
fn mixed_lines() -> Vec<String> {
    let (mut random, mut lines) = (fastrand::Rng::with_seed(crate::support::seed()), Vec::new());
    for round in 0..60 {
        for _ in 0..random.choice([0, 3, 300, 1500]).unwrap() {
            lines.push(format!("APPEND k{} {}", random.u8(..40), random.u8(..10)));
        }
        let [a, b] = [(); 2].map(|()| random.u8(..40));
        lines.push(match round % 6 {
            0 => format!("COPY k{a} k{} REPLACE", (a + 1) % 40),
            1 => format!("MSET k{a} x k{b} y k{a} z"),
            2 => format!("DEL k{a} k{b}"),
            3 => format!("SELECT {}", a % 2),
            4 => "SWAPDB 0 1".into(),
            _ => format!("BITOP XOR k{a} k{a} k{b}"),
        });
    }
    lines
}

#[test]
fn a_replay_on_every_core_ends_as_one_in_order_does() {
    let lines = mixed_lines();
    let log = log_of(&Vec::from_iter(lines.iter().map(String::as_str)));
    let reference = Launch::minium(1).start();
    let client = &mut reference.connect();
    client.pipeline(&lines);
    let expected = Contents::of(&mut reference.connect());
    for shards in ["1", "4", "16"] {
        let server = with_log(&log).flags(&["--shards", shards]).start();
        Contents::of(&mut server.connect()).assert_equals(&expected, shards);
    }
}

#[test]
fn the_earliest_of_several_failures_is_reported() {
    let sets = Vec::from_iter((0..500).map(|n| format!("SET k{n} v")));
    let failing = Vec::from_iter((0..50).map(|n| format!("INCR k{n}")));
    let [sets, failing] =
        [sets, failing].map(|it| log_of(&Vec::from_iter(it.iter().map(String::as_str))));
    let refusal = with_log(&[&sets[..], &failing, b"rubbish"].concat()).refusal();
    assert!(refusal.contains(&format!("at offset {}: INCR failed", sets.len())), "{refusal}");
}

#[test]
fn parts_that_a_crash_left_unlisted_are_removed_and_nothing_else_is() {
    let stale = ["appendonly.aof.7.incr.aof", "appendonly.aof.3.base.rdb"];
    let others =
        ["other.aof.1.incr.aof", "appendonly.aof.1.2.incr.aof", "appendonly.aof.7.incr.aof.bak"];
    let add = |launch: Launch, name: &&str| launch.file(format!("appendonlydir/{name}"), "x");
    let server = stale.iter().chain(&others).fold(with_log(&log_of(&["SET k v"])), add).start();
    let exists = |name: &str| server.dir().join("appendonlydir").join(name).exists();
    assert!(!stale.into_iter().any(exists) && others.into_iter().all(exists) && exists("part"));
}
