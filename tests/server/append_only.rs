//! The append-only file: what is written to it, and what a restart makes of it.

use crate::support::data::{self, Contents, run, wait_for_rewrite};
use crate::support::{Client, Launch, Server, Value, encode, eventually};
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use std::fs;
use std::path::PathBuf;

const ON: &[&str] = &["--appendonly", "yes", "--save", ""];
const MANIFEST: &str = "appendonlydir/appendonly.aof.manifest";

fn launch(shards: usize) -> Launch {
    Launch::minium(shards).flags(ON)
}

fn commands(lines: &[&str]) -> Vec<u8> {
    lines.iter().flat_map(|line| encode(&Vec::from_iter(line.split(' ')))).collect()
}

fn files(server: &Server) -> Vec<String> {
    let entries = fs::read_dir(server.dir().join("appendonlydir")).unwrap().flatten();
    let mut names = Vec::from_iter(entries.map(|entry| entry.file_name().into_string().unwrap()));
    names.retain(|name| !name.ends_with(".lock"));
    names.sort();
    names
}

fn increment(server: &Server) -> PathBuf {
    let name = files(server).into_iter().rfind(|name| name.contains("incr")).unwrap();
    server.dir().join("appendonlydir").join(name)
}

#[test]
fn a_select_stands_inside_its_transaction_and_an_expiry_is_as_lazy_as_its_setting() {
    for (is_lazy, removal) in [("yes", "UNLINK brief"), ("no", "DEL brief")] {
        let server = launch(1).flags(&["--lazyfree-lazy-expire", is_lazy]).start();
        let mut client = server.connect();
        client.pipeline(&["SELECT 3", "MULTI", "SET a 1", "SET b 2", "EXEC"]);
        let start = commands(&["MULTI", "SELECT 3", "SET a 1", "SET b 2", "EXEC"]);
        let log = || fs::read(increment(&server)).unwrap();
        eventually("the transaction is logged", || log().starts_with(&start));
        client.call("SET brief 1 PX 1");
        let removal = commands(&[removal]);
        eventually("it has expired", || log().windows(removal.len()).any(|it| it == removal));
    }
}

#[test]
fn clients_may_leave_with_requests_unparsed_while_their_writes_are_being_logged() {
    let server = launch(4).start();
    let lines = ["SET a 1", "GET b", "MSET a 1 b 2", "BLPOP jobs 0.001", "RPUSH jobs x"];
    std::thread::scope(|scope| {
        for thread in 0..6 {
            let (server, mut random) = (&server, fastrand::Rng::with_seed(thread));
            scope.spawn(move || {
                for _ in 0..60 {
                    let mut some = || Vec::from_iter((0..20).map(|_| lines[random.usize(..5)]));
                    let mut client = server.connect();
                    client.pipeline(&some());
                    client.send(&some());
                }
            });
        }
    });
    server.connect().check("GET a", "$1\r\n1\r\n");
}

#[track_caller]
fn assert_survives_a_crash(server: &mut Server, context: &str) {
    let expected = Contents::as_replayed(&mut server.connect());
    server.crash_and_restart();
    Contents::as_replayed(&mut server.connect()).assert_equals(&expected, context);
    assert!(!server.log().contains("failed"), "{context}");
}

#[test]
fn every_type_survives_a_crash_before_and_after_a_rewrite() {
    for (shards, fsync, preamble) in [(1, "everysec", "yes"), (4, "no", "no"), (4, "always", "yes")]
    {
        let flags = ["--appendfsync", fsync, "--aof-use-rdb-preamble", preamble];
        let mut server = launch(shards).flags(&flags).start();
        let client = &mut server.connect();
        data::write_sample(client, 8000);
        data::write_field_deadlines(client, 8000);
        data::write_filters(client, 8000);
        data::write_documents(client, 8000);
        data::write_sketches(client, 8000);
        data::write_library(client);
        assert_survives_a_crash(&mut server, "appended");
        let client = &mut server.connect();
        client.pipeline(&["BGREWRITEAOF", "RPOP list:large", "SET during 1"]);
        wait_for_rewrite(client);
        run(client, "SET after 1");
        assert_survives_a_crash(&mut server, "rewritten");
        data::assert_has_library(&mut server.connect());
        let base =
            format!("appendonly.aof.2.base.{}", if preamble == "yes" { "rdb" } else { "aof" });
        assert_eq!(files(&server), [&base, "appendonly.aof.2.incr.aof", "appendonly.aof.manifest"]);
    }
}

#[test]
fn what_depended_on_the_clock_or_on_chance_is_replayed_as_it_happened() {
    for shards in [1, 4] {
        let mut server = launch(shards).flags(&["--stream-node-max-entries", "2"]).start();
        let (client, waiter) = (&mut server.connect(), &mut server.connect());
        let members = Vec::from_iter((0..300).map(|n| format!("m{n}"))).join(" ");
        let script = "SET a 1 EX 900; SETEX b 900 1; PSETEX c 900000 1; SET c 2 KEEPTTL; SET d 1; \
            EXPIRE d 900; SET e 1; GETEX e EX 900; SET f 1 EX 900; GETEX f PERSIST; SET g 1; \
            EXPIRE g -1; SET a 2 NX; SPOP set; SPOP set 7; SORT set BY none_* ALPHA STORE sorted; \
            HSET h a 1 b 2 c 3 d 4; HEXPIRE h 900 FIELDS 3 a b none; HPEXPIRE h 800000 NX FIELDS 2 a c; \
            HINCRBY h a 1; HINCRBYFLOAT h b 0.1; HPERSIST h FIELDS 1 c; HEXPIRE h 0 FIELDS 1 d; \
            XADD s * f 1; XADD s * f 2; XADD s * f 3; XADD s * f 4; XADD s MAXLEN ~ 2 LIMIT 9 * f 5; \
            XADD s NOMKSTREAM * maxlen 6; XGROUP CREATE s g 0; XREADGROUP GROUP g ann COUNT 2 STREAMS s >; \
            XREADGROUP GROUP g ann STREAMS s 0; XAUTOCLAIM s g bob 0 0 COUNT 1; XTRIM s MAXLEN 3; \
            XAUTOCLAIM s g bob 0 0; XREADGROUP GROUP g eve NOACK COUNT 1 STREAMS s >; \
            MSET x 1 y 2 z 3; DEL x y; MOVE z 3; SWAPDB 3 4; MULTI; SELECT 5; INCR n; SELECT 0; EXEC";
        run(client, &format!("SADD set {members}"));
        script.split("; ").for_each(|line| run(client, line));
        let payload = client.call("DUMP h");
        client.call_args(&[&b"RESTORE"[..], b"restored", b"900000", payload.bytes()]);
        waiter.send(&["BLMOVE from to LEFT RIGHT 0"]);
        waiter.expect_silence();
        run(client, "RPUSH from 1 2");
        waiter.read();
        let body = "redis.call('set', 'lot', redis.call('spop', 'set')) return 0";
        client.call_args(&["EVAL", body, "0"]);
        assert_survives_a_crash(&mut server, "replayed");
    }
}

#[test]
fn keys_expire_in_a_replay_just_where_they_did() {
    let mut server = launch(4).start();
    let client = &mut server.connect();
    client.pipeline(&[
        "MULTI",
        "SET kept 1 PX 20",
        "PERSIST kept",
        "SET counted 5 PX 20",
        "SADD source a",
        "PEXPIRE source 20",
        "SUNIONSTORE early source",
        "HSET h f 5 g 5",
        "HPEXPIRE h 20 FIELDS 1 f",
        "HSET whole f 5",
        "HPEXPIRE whole 20 FIELDS 1 f",
        "EXEC",
    ]);
    eventually("the keys expire", || client.call("EXISTS counted source whole").integer() == 0);
    for line in ["INCR counted", "SUNIONSTORE late source", "HINCRBY h f 1", "RPUSH whole a"] {
        run(client, line);
    }
    assert_survives_a_crash(&mut server, "expired");
}

#[test]
fn a_script_can_keep_its_writes_out() {
    let mut server = launch(4).start();
    let body =
        "redis.call('set', 'a', 1) redis.set_repl(redis.REPL_NONE) redis.call('set', 'b', 1)";
    let client = &mut server.connect();
    client.send_raw([encode(&["EVAL", body, "0"]), encode(&["SET", "c", "1"])].concat());
    client.expect("$-1\r\n+OK\r\n");
    server.crash_and_restart();
    server.connect().check("MGET a b c", "*3\r\n$1\r\n1\r\n$-1\r\n$1\r\n1\r\n");
}

#[test]
fn a_transaction_that_is_cut_off_anywhere_is_removed_whole() {
    let mut server = launch(4).start();
    run(&mut server.connect(), "MSET a 1 b 1");
    let (path, whole) = (increment(&server), fs::read(increment(&server)).unwrap());
    let tail = commands(&["MULTI", "SET a 2", "SET b 2", "EXEC"]);
    for cut in [1, 15, 30, tail.len() - 14, tail.len() - 1] {
        server.crash();
        fs::write(&path, [&whole, &tail[..cut]].concat()).unwrap();
        server.crash_and_restart();
        assert_eq!(fs::read(&path).unwrap(), whole);
        run(&mut server.connect(), &format!("SET c {cut}"));
        server.crash_and_restart();
        assert_eq!(server.connect().call("MGET a b c").texts(), ["1", "1", &cut.to_string()]);
    }
}

#[test]
fn files_that_cannot_be_loaded_stop_start_up_and_are_left_alone() {
    let (two, set) = ("file a seq 1 type i\nfile b seq 2 type i\n", commands(&["SET k v"]));
    let after_set = |rest: &[u8]| [&set, rest].concat();
    for (manifest, first, cause) in [
        (two, after_set(b"*3\r\n"), "a, at offset 27: unexpected end of file, and later files"),
        (two, after_set(b"SET k v\r\n"), "a, at offset 27: a command is malformed"),
        (two, after_set(b"*1\r\n$1\r\nabc"), "a, at offset 27: a command is malformed"),
        (two, after_set(&commands(&["TS.ADD k"])), "offset 27: minium has no command 'TS.ADD'"),
        (two, commands(&["SET k"]), "'SET' has the wrong number of arguments"),
        (two, commands(&["SELECT 16"]), "DB index is out of range"),
        (two, b"REDIS0011\0".into(), "a, at offset 9: unexpected end of file"),
        ("file c seq 1 type i", Vec::new(), "c: No such file"),
        ("file ../a seq 1 type i", Vec::new(), "manifest: line 1 has a path"),
        ("file a seq 2 type i\nfile b seq 1 type i", Vec::new(), "line 2 is out of sequence"),
        ("# nothing\n", Vec::new(), "it lists no file"),
    ] {
        let launch = launch(2).file(MANIFEST, manifest).file("appendonlydir/b", &set);
        let mut server = launch.file("appendonlydir/a", &first).spawn();
        assert_eq!(server.wait_for_exit().code(), Some(1), "{cause}");
        assert!(server.log().contains(cause), "{cause}");
        assert_eq!(fs::read(server.dir().join("appendonlydir/a")).unwrap(), first);
    }
    let strict = launch(1).flags(&["--aof-load-truncated", "no"]).file("appendonly.aof", "*3");
    assert!(strict.refusal().contains("aof-load-truncated is no"));
}

#[test]
fn a_manifest_may_have_been_edited_by_hand() {
    let manifest = "\u{feff}# moved\r\n\r\nTYPE b\tfile \"my base\" seq 7 startoffset 0\r\nfile old seq 1 type h";
    let launch = launch(4).flags(&["--appendfilename", "a \"log\""]).file("appendonlydir/old", "");
    let launch = launch.file("appendonlydir/a \"log\".manifest", manifest);
    let mut server = launch.file("appendonlydir/my base", commands(&["SET a 1"])).start();
    run(&mut server.connect(), "INCR a");
    server.crash_and_restart();
    server.connect().check("GET a", "$1\r\n2\r\n");
    assert_eq!(files(&server), ["a \"log\".1.incr.aof", "a \"log\".manifest", "my base"]);
}

#[test]
fn an_older_single_file_or_a_snapshot_becomes_the_first_base() {
    let source = Server::with_shards(1);
    source.connect().pipeline(&["SET a 1", "SAVE"]);
    let snapshot = fs::read(source.dir().join("dump.rdb")).unwrap();
    let script = encode(&["EVAL", "return redis.call('incr', 'a')", "0"]);
    let tail = [b"#TS:1\r\n", &commands(&["SETEX b 900 1", "PUBLISH c m"])[..], &script].concat();
    for (name, content, expected) in [
        ("appendonly.aof", [commands(&["SELECT 0", "set a 1"]), tail.clone()].concat(), "2"),
        ("appendonly.aof", [snapshot.clone(), tail].concat(), "2"),
        ("dump.rdb", snapshot, "1"),
    ] {
        let mut server = launch(4).file(name, content).start();
        assert!(!server.dir().join("appendonly.aof").exists());
        server.crash_and_restart();
        assert_eq!(server.connect().call("GET a").text(), expected);
        assert_eq!(server.connect().call("TTL b").integer() > 800, name != "dump.rdb");
    }
}

#[test]
fn it_is_turned_on_and_off_under_load_and_loses_nothing() {
    let server = Server::with_flags(4, &["--save", ""]);
    let client = &mut server.connect();
    for _ in 0..3 {
        std::thread::scope(|scope| {
            for writer in 0..4 {
                let mut client = server.connect();
                scope.spawn(move || {
                    let lines = Vec::from_iter((0..20).map(|n| format!("INCR {}", n * 4 + writer)));
                    while client.call("EXISTS stop").integer() == 0 {
                        client.pipeline(&lines);
                    }
                });
            }
            run(client, "CONFIG SET appendonly yes");
            wait_for_rewrite(client);
            run(client, "SET stop 1");
        });
        let copy = launch(2).directory(&server.dir().join("appendonlydir")).start();
        Contents::of(&mut copy.connect()).assert_equals(&Contents::of(client), "turned on");
        run(client, "CONFIG SET appendonly no");
        eventually("the log closes", || {
            let before = fs::read(increment(&server)).unwrap();
            run(client, "INCR probe");
            fs::read(increment(&server)).unwrap() == before
        });
        let before = fs::read(increment(&server)).unwrap();
        run(client, "DEL stop 0");
        assert!(fs::read(increment(&server)).unwrap() == before);
        assert_eq!(files(&server).len(), 3);
    }
}

#[test]
fn a_log_that_has_doubled_is_rewritten_unasked() {
    let mut server = launch(4).flags(&["--auto-aof-rewrite-min-size", "100kb"]).start();
    let client = &mut server.connect();
    client.pipeline(&vec![format!("SET k {}", "v".repeat(1000)); 200]);
    let size = |client: &mut Client| client.info("aof_current_size").parse::<u64>().unwrap();
    eventually("the log shrinks", || size(client) <= 102_400);
    wait_for_rewrite(client);
    let parts = files(&server).into_iter().filter(|name| !name.ends_with("manifest"));
    let sizes =
        parts.map(|name| server.dir().join("appendonlydir").join(name).metadata().unwrap().len());
    assert_eq!(size(client), sizes.sum::<u64>());
    assert_survives_a_crash(&mut server, "rewritten");
}

#[test]
fn a_failed_rewrite_leaves_the_log_whole() {
    let mut server = launch(4).start();
    let client = &mut server.connect();
    fs::create_dir(server.dir().join(format!("appendonlydir/temp-{}.rdb", server.pid()))).unwrap();
    for _ in 0..2 {
        client.pipeline(&["INCR a", "BGREWRITEAOF", "INCR a"]);
        wait_for_rewrite(client);
        run(client, "INCR a");
    }
    assert_eq!(client.info("aof_rewrites_consecutive_failures"), "2");
    assert_survives_a_crash(&mut server, "not rewritten");
}

/// A limit on the size of files stands in for a full disk.
#[test]
fn a_full_disk_stops_writes_until_there_is_room() {
    for fsync in ["everysec", "always"] {
        let mut server = launch(4).flags(&["--appendfsync", fsync]).start();
        let limit = |current| {
            let (pid, limit) =
                (Pid::from_raw(server.pid() as i32), Rlimit { current, maximum: None });
            prlimit(pid, Resource::Fsize, limit).expect("a child's limit");
        };
        limit(Some(50_000));
        let (mut writer, client) = (server.connect(), &mut server.connect());
        writer.send(&[format!("SET large {}", "v".repeat(60_000))]);
        let refusal = writer.try_read().ok().map(|reply| reply.text().starts_with("MISCONF"));
        assert_eq!(refusal, (fsync != "always").then_some(true));
        for line in ["SET k v", "PING"] {
            assert!(client.call(line).text().starts_with("MISCONF Errors writing to the AOF"));
        }
        assert!(client.call_args(&["EVAL", "redis.call('del', 'large')", "0"]).is_error());
        client.check("SHUTDOWN", "-ERR Errors trying to SHUTDOWN. Check logs.\r\n");
        client.check("STRLEN other", ":0\r\n");
        assert_eq!(client.call("STRLEN large") == Value::Integer(60_000), fsync != "always");
        assert_eq!(client.info("aof_last_write_status"), "err");
        limit(None);
        eventually("writes resume", || client.call("SET k v") == Value::ok());
        client.check("STRLEN large", ":60000\r\n");
        assert_survives_a_crash(&mut server, fsync);
    }
}

#[test]
fn waitaof_counts_this_server_and_no_replica() {
    let (on, off) = (launch(4).flags(&["--appendfsync", "no"]).start(), Server::with_shards(1));
    let client = &mut on.connect();
    client.send(&["SET k v", "WAITAOF 1 0 0", "WAITAOF 0 1 10", "PING"]);
    client.expect("+OK\r\n*2\r\n:1\r\n:0\r\n*2\r\n:1\r\n:0\r\n+PONG\r\n");
    off.connect().check("WAITAOF 0 0 0", "*2\r\n:0\r\n:0\r\n");
    assert!(off.connect().call("WAITAOF 1 0 0").text().contains("appendonly is disabled"));
}

#[test]
fn what_valkey_logs_of_loosely_written_hash_commands_is_replayed() {
    let log = commands(&[
        "HSETEX h EX 100 PXAT 9000000000000 FIELDS 4 a 1 b 2 c 3 d 4",
        "HSETEX h KEEPTTL KEEPTTL FIELDS 1 a 5",
        "HPERSIST h x 1 b",
        "HGETDEL h x 1 c",
        "HPEXPIREAT h 9000000000000000000 XX XX FIELDS 1 d",
    ]);
    let server = launch(4).file("appendonly.aof", log).start();
    let deadlines = "*4\r\n:9000000000000\r\n:-1\r\n:-2\r\n:70368744177663\r\n";
    server.connect().check("HPEXPIRETIME h FIELDS 4 a b c d", deadlines);
}
