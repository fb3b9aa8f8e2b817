//! Long work that is kept off the cores, or cut into slices, and that must still come out right.

use crate::support::data::{self, Contents, run};
use crate::support::{Client, Launch, Server, eventually};

const DEBUG: &[&str] = &["--enable-debug-command", "yes"];

#[test]
fn a_flush_with_sync_is_answered_once_another_thread_has_freed_the_keys() {
    for shards in [1, 4] {
        let mut server = Server::with_flags(shards, &[DEBUG, &["--appendonly", "yes"]].concat());
        let mut client = server.connect();
        for flush in ["FLUSHALL SYNC", "FLUSHDB SYNC"] {
            client.pipeline(&["DEBUG POPULATE 30000", "CONFIG RESETSTAT"]);
            let replies = client.pipeline(&[flush, "INFO", "SET after 1", "DEL after"]);
            assert_eq!(replies[0].text(), "OK");
            for line in ["lazyfree_pending_objects:0\r\n", "lazyfreed_objects:30000\r\n"] {
                assert!(replies[1].text().contains(line), "{line} in {}", replies[1].text());
            }
        }
        client.call("DEBUG POPULATE 30000");
        client.send(&["CLIENT REPLY SKIP", "FLUSHDB SYNC"]);
        client.check("DBSIZE", ":0\r\n");
        client.pipeline(&["DEBUG POPULATE 30000", "MULTI", "FLUSHALL SYNC"]);
        client.check("EXEC", "*1\r\n+OK\r\n");
        client.pipeline(&["SET old 1", "DEBUG POPULATE 30000", "FLUSHALL SYNC", "SET new 1"]);
        server.crash_and_restart();
        server.connect().check("KEYS *", "*1\r\n$3\r\nnew\r\n");
    }
}

const LARGE: usize = 5000;

/// Each is too large to be written on the spot.
const KEYS: [&str; 12] = [
    "list:large",
    "set:large",
    "zset:large",
    "hash:large",
    "timed:large",
    "stream",
    "bitmap",
    "bloom:large",
    "json:large",
    "cuckoo:large",
    "counts:large",
    "top:large",
];

fn write_large_values(client: &mut Client) {
    data::write_sample(client, LARGE);
    data::write_field_deadlines(client, LARGE);
    data::write_filters(client, LARGE);
    data::write_documents(client, LARGE);
    data::write_sketches(client, LARGE);
    run(client, "XREADGROUP GROUP readers bob COUNT 2000 STREAMS stream >");
    run(client, "SETBIT bitmap 8000000 1");
}

fn random_write(random: &mut fastrand::Rng) -> String {
    let (n, bit) = (random.usize(..LARGE), random.usize(..9_000_000));
    let id = format!("{}-{}", n / 2, 9 - n / 2 % 10);
    let writes = [
        format!("LPUSH list:large {n}"),
        "LPOP list:large 3".into(),
        "RPOP list:large".into(),
        format!("LSET list:large {} {n}", n / 2),
        format!("LREM list:large 1 element:{n}"),
        format!("LINSERT list:large BEFORE element:{n} new"),
        format!("SADD set:large new:{n}"),
        format!("SREM set:large member:{n}"),
        format!("ZINCRBY zset:large {} m{n}", bit % 200),
        "ZPOPMIN zset:large".into(),
        format!("HSET hash:large f{n} new"),
        format!("HDEL hash:large f{n}"),
        format!("HPEXPIRE timed:large 1 FIELDS 1 f{n}"),
        "XADD stream * name new".into(),
        format!("XDEL stream {id}"),
        format!("XACK stream readers {id}"),
        format!("XCLAIM stream readers ann 0 {id}"),
        format!("SETBIT bitmap {bit} 1"),
        format!("BITFIELD bitmap SET u32 {bit} {n}"),
        format!("SETRANGE bitmap {} patch", bit / 8),
        format!("BF.ADD bloom:large new:{n}"),
        format!("JSON.SET json:large $.list[{}].id {n}", n / 2),
        format!("JSON.ARRPOP json:large $.list {n}"),
        format!("JSON.DEL json:large $.names.f{n}"),
        format!("CF.ADD cuckoo:large new:{n}"),
        format!("CMS.INCRBY counts:large {} 1", n % 800),
        format!("TOPK.ADD top:large new:{n}"),
        format!("EXPIRE {} 100000", KEYS[n % KEYS.len()]),
    ];
    random.choice(writes).unwrap()
}

/// Writes to the large values, with `upheaval` done to each in the middle. The first half is a
/// transaction, so the values are sure to be unfinished by then.
fn changes(start: &str, upheaval: &str, random: &mut fastrand::Rng) -> Vec<String> {
    let mut lines = vec![start.into(), "MULTI".into()];
    lines.extend((0..400).map(|_| random_write(random)));
    lines.extend(KEYS.map(|key| upheaval.replace("KEY", key)));
    lines.push("EXEC".into());
    let suffix = if upheaval.starts_with("RENAME") { ":moved" } else { "" };
    for _ in 0..400 {
        let write = random_write(random);
        let (command, rest) = write.split_once(' ').unwrap();
        let (key, rest) = rest.split_once(' ').unwrap_or((rest, ""));
        lines.push(format!("{command} {key}{suffix} {rest}"));
    }
    lines
}

#[test]
fn large_values_are_saved_as_they_were_whatever_becomes_of_them() {
    let random = &mut fastrand::Rng::with_seed(crate::support::seed());
    let source = Server::with_flags(1, DEBUG);
    write_large_values(&mut source.connect());
    let state = |server: &Server| {
        // Those of module types are not in the digest.
        let mut checks = vec!["DEBUG DIGEST".into(), "XPENDING stream readers".into()];
        checks.extend(KEYS[7..].iter().map(|key| format!("DUMP {key}")));
        server.connect().pipeline(&checks)
    };
    let start = |shards, from: &Server| {
        let snapshot = std::fs::read(from.dir().join("dump.rdb")).unwrap();
        Launch::minium(shards).flags(DEBUG).file("dump.rdb", snapshot).start()
    };
    run(&mut source.connect(), "SAVE");
    let expected = state(&source);
    for (shards, upheaval) in [
        (1, "PERSIST KEY"),
        (16, "RENAME KEY KEY:moved"),
        (1, "DEL KEY"),
        (4, "MOVE KEY 9"),
        (4, "FLUSHDB"),
    ] {
        let server = start(shards, &source);
        let client = &mut server.connect();
        std::fs::remove_file(server.dir().join("dump.rdb")).unwrap();
        client.pipeline(&changes("BGSAVE", upheaval, random));
        eventually("the save ends", || client.info("rdb_bgsave_in_progress") == "0");
        assert!(state(&start(2, &server)) == expected, "{upheaval}");
        let held = |client: &mut Client| client.info("mem_account_snapshot").parse::<usize>();
        eventually("its memory goes", || held(client).unwrap() < 16 << 10);
    }
}

#[test]
fn a_rewrite_as_commands_keeps_up_with_writes_to_large_values() {
    let random = &mut fastrand::Rng::with_seed(crate::support::seed());
    let flags = ["--appendonly", "yes", "--aof-use-rdb-preamble", "no"];
    let mut server = Server::with_flags(4, &flags);
    let client = &mut server.connect();
    write_large_values(client);
    let mut lines = changes("BGREWRITEAOF", "RENAME KEY KEY:moved", random);
    lines.retain(|line| !line.starts_with("HPEXPIRE"));
    client.pipeline(&lines);
    data::wait_for_rewrite(client);
    let expected = Contents::as_replayed(client);
    server.crash_and_restart();
    Contents::as_replayed(&mut server.connect()).assert_equals(&expected, "after a restart");
}

#[test]
fn a_save_that_is_called_off_leaves_large_values_fit_for_the_next() {
    let random = &mut fastrand::Rng::with_seed(crate::support::seed());
    let server = Server::with_flags(4, DEBUG);
    let client = &mut server.connect();
    write_large_values(client);
    let mut lines = changes("BGSAVE", "PERSIST KEY", random);
    lines.retain(|line| !line.starts_with("HPEXPIRE"));
    lines.extend(["DEBUG DIGEST", "DEBUG RELOAD", "DEBUG DIGEST"].map(String::from));
    let replies = client.pipeline(&lines);
    let [.., before, reloaded, after] = &replies[..] else { unreachable!() };
    assert!(reloaded.text() == "OK" && before == after);
}
