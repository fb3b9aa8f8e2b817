//! Saving and loading RDB files.

use crate::support::data::{self, Contents, FAR_FUTURE, run};
use crate::support::{
    Client, Launch, Server, Value, at_1_and_4_shards, eventually, on_both_drivers,
};
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::PathBuf;

const DEBUG: &[&str] = &["--enable-debug-command", "yes"];

fn snapshot(server: &Server) -> Vec<u8> {
    fs::read(server.dir().join("dump.rdb")).expect("a snapshot")
}

fn wait_for_save(client: &mut Client) {
    eventually("the save ends", || client.info("rdb_bgsave_in_progress") == "0");
}

fn write_everything(client: &mut Client, large: usize) {
    data::write_sample(client, large);
    data::write_field_deadlines(client, large);
    data::write_filters(client, large);
    data::write_documents(client, large);
    data::write_sketches(client, large);
}

fn make_pipe(path: &std::path::Path) {
    rustix::fs::mkfifoat(rustix::fs::CWD, path, rustix::fs::Mode::RWXU).expect("a named pipe");
}

fn draft_of(server: &Server) -> PathBuf {
    server.dir().join(format!("temp-{}.rdb", server.pid()))
}

#[test]
fn a_snapshot_holds_every_type_and_loads_at_another_shard_count() {
    for (from, to, command) in [(1, 4, "SAVE"), (4, 1, "BGSAVE"), (4, 3, "SAVE")] {
        let server = Server::with_shards(from);
        let client = &mut server.connect();
        write_everything(client, 20_000);
        let expected = Contents::of(client);
        run(client, command);
        wait_for_save(client);
        assert_eq!(client.info("rdb_changes_since_last_save"), "0");
        let copy = Launch::minium(to).file("dump.rdb", snapshot(&server)).start();
        Contents::of(&mut copy.connect()).assert_equals(&expected, command);
        assert_eq!(copy.connect().info("rdb_last_load_keys_loaded"), expected.0.len().to_string());
    }
}

#[test]
fn the_version_is_12_only_while_a_field_has_a_deadline() {
    let server = Server::with_shards(4);
    let client = &mut server.connect();
    for (command, header) in [
        ("HSET h f v", "REDIS0011"),
        ("HEXPIRE h 1000 FIELDS 1 f", "REDIS0012"),
        ("HPERSIST h FIELDS 1 f", "REDIS0011"),
    ] {
        client.pipeline(&[command, "SAVE"]);
        assert!(snapshot(&server).starts_with(header.as_bytes()), "{command}");
    }
}

#[test]
fn values_larger_than_any_buffer_are_saved_whole() {
    let launch = || Launch::minium(2).flags(DEBUG);
    on_both_drivers(launch, |server| {
        let client = &mut server.connect();
        let mut noise = vec![0; 10 << 20];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        client.call_args(&[&b"SET"[..], b"noise", &noise]);
        client.pipeline(&["SETBIT sparse 100000000 1", "DEBUG POPULATE 1000"]);
        client.check("DEBUG RELOAD", "+OK\r\n");
        assert!(client.call("GET noise").bytes() == noise);
        client.check("BITPOS sparse 1", ":100000000\r\n");
        client.check("DBSIZE", ":1002\r\n");
        assert!(snapshot(server).len() < 11 << 20);
    });
}

/// Every kind of change follows BGSAVE in one pipeline, so that they race the shards' walk.
#[test]
fn a_background_save_is_one_instant_whatever_follows_it() {
    for shards in [1, 4] {
        let (seed, server) = (crate::support::seed(), Server::with_flags(shards, DEBUG));
        let (client, random) = (&mut server.connect(), &mut fastrand::Rng::with_seed(seed));
        for upheaval in ["PING", "SWAPDB 0 9", "FLUSHDB", "PING"] {
            client.pipeline(&["SELECT 9", "FLUSHDB", "SELECT 0", "FLUSHDB"]);
            write_everything(client, 6000);
            run(client, "DEBUG POPULATE 40000");
            let digest = client.call("DEBUG DIGEST");
            let mut changes = vec!["BGSAVE".to_owned()];
            for step in 0..6000 {
                let [key, other] = [(); 2].map(|()| format!("key:{}", random.u32(..50_000)));
                changes.push(match random.u32(..600) {
                    _ if step == 3000 => upheaval.into(),
                    0 => "RPOP list:large".into(),
                    1 => format!("HSET hash:large {key} 1"),
                    2 => "ZPOPMIN zset:large".into(),
                    3 => "SPOP set:large".into(),
                    4 => "XTRIM stream MAXLEN 10".into(),
                    5 => "HPEXPIRE timed:large 1 FIELDS 1 f3".into(),
                    6..100 => format!("DEL {key}"),
                    100..120 => format!("RENAME {key} {other}"),
                    120..200 => format!("PEXPIRE {key} 1"),
                    200..250 => format!("MOVE {key} 9"),
                    250..350 => format!("APPEND {key} more"),
                    _ => format!("SET {key} {step}"),
                });
            }
            client.pipeline(&changes);
            wait_for_save(client);
            let copy = Launch::minium(2).flags(DEBUG).file("dump.rdb", snapshot(&server)).start();
            assert_eq!(copy.connect().call("DEBUG DIGEST"), digest, "seed {seed}, {upheaval}");
        }
    }
}

/// A named pipe in the draft's place holds the save up until the test opens it, and then fails it.
#[test]
fn a_failed_save_stops_writes_and_spoils_nothing() {
    at_1_and_4_shards(|server| {
        let client = &mut server.connect();
        data::write_sample(client, 100);
        client.check("SAVE", "+OK\r\n");
        let old = snapshot(server);
        make_pipe(&draft_of(server));
        client.check("BGSAVE", "+Background saving started\r\n");
        for command in ["BGSAVE", "BGSAVE SCHEDULE", "SAVE"] {
            client.check(command, "-ERR Background save already in progress\r\n");
        }
        client.check("SET during 1", "+OK\r\n");
        File::open(draft_of(server)).unwrap().read_to_end(&mut Vec::new()).unwrap();
        wait_for_save(client);
        assert_eq!(client.info("rdb_last_bgsave_status"), "err");
        assert!(snapshot(server) == old && !draft_of(server).exists());

        for command in ["SET k 1", "MSET a 1 b 2", "DEL during", "PING"] {
            assert!(client.call(command).text().starts_with("MISCONF"), "{command}");
        }
        client.check("GET during", "$1\r\n1\r\n");
        run(client, "CONFIG SET stop-writes-on-bgsave-error no");
        run(client, "SET k 1");
        run(client, "CONFIG SET stop-writes-on-bgsave-error yes");
        assert!(client.call("SET k 2").is_error());
        client.check("SAVE", "+OK\r\n");
        let copy = Launch::minium(1).file("dump.rdb", snapshot(server)).start();
        Contents::of(&mut copy.connect()).assert_equals(&Contents::of(client), "after a failure");
        client.check("SET k 2", "+OK\r\n");
    });
}

#[test]
fn save_lines_replace_the_default_and_then_add_up() {
    for (config, flags, expected) in [
        ("", &[][..], "3600 1 300 100 60 10000"),
        ("save 900 1\nSAVE 300 10 60 5 # often", &["--save", "7 8"], "900 1 300 10 60 5 7 8"),
        ("save 900 1", &["--save", ""], ""),
        ("save \"\"\nsave 5 0", &[], "5 0"),
    ] {
        let server = Launch::minium(1).config(config).flags(flags).start();
        assert_eq!(server.connect().call("CONFIG GET save").field("save").text(), expected);
    }
    assert!(Launch::minium(1).config("save 900").refusal().contains("Invalid save parameters"));
}

#[test]
fn a_rule_saves_once_enough_has_changed() {
    let mut server = Server::with_flags(4, &["--save", "1 3", "--dbfilename", "named.rdb"]);
    let client = &mut server.connect();
    let started = client.call("LASTSAVE").integer();
    run(client, "MSET a 1 b 2 c 3");
    eventually("the rule saves", || client.call("LASTSAVE").integer() > started);
    run(client, "SET late 1");
    server.crash_and_restart();
    server.connect().check("DBSIZE", ":3\r\n");
    assert!(server.dir().join("named.rdb").exists());
}

#[test]
fn stopping_saves_as_the_rules_and_the_options_say() {
    for (flags, stop, is_saved) in [
        (&[][..], "SHUTDOWN", true),
        (&[], "SHUTDOWN NOSAVE", false),
        (&[], "SIGTERM", true),
        (&["--save", ""], "SHUTDOWN", false),
        (&["--save", ""], "SHUTDOWN SAVE", true),
        (&["--save", ""], "SIGTERM", false),
        (&["--save", "", "--shutdown-on-sigterm", "save"], "SIGTERM", true),
        (&["--shutdown-on-sigint", "nosave"], "SIGINT", false),
    ] {
        let mut server = Server::with_flags(4, flags);
        let client = &mut server.connect();
        run(client, "SET k v");
        match stop {
            "SIGTERM" => server.signal(libc::SIGTERM),
            "SIGINT" => server.signal(libc::SIGINT),
            command => client.send(&[command]),
        }
        assert!(server.wait_for_exit().success());
        server.crash_and_restart();
        assert_eq!(
            server.connect().call("DBSIZE").integer(),
            i64::from(is_saved),
            "{flags:?} {stop}"
        );
    }
}

#[test]
fn a_server_that_cannot_save_stops_only_by_force() {
    let mut server = Server::with_shards(4);
    let client = &mut server.connect();
    fs::create_dir(draft_of(&server)).unwrap();
    client.check("SHUTDOWN", "-ERR Errors trying to SHUTDOWN. Check logs.\r\n");
    server.signal(libc::SIGTERM);
    eventually("it refuses twice", || server.log().matches("Not stopping").count() == 2);
    client.check("SET k v", "+OK\r\n");
    client.send(&["SHUTDOWN FORCE"]);
    assert!(server.wait_for_exit().success());
}

#[test]
fn no_write_is_acknowledged_after_the_last_snapshot() {
    let mut server = Server::with_shards(4);
    for round in 0..10 {
        let counts = std::thread::scope(|scope| {
            let writers = [0, 1, 2, 3].map(|writer| {
                let (mut client, line) = (server.connect(), format!("INCR {round}:{writer}\r\n"));
                client.call("PING");
                scope.spawn(move || {
                    let call = || client.try_send_raw(&line).and_then(|()| client.try_read()).ok();
                    std::iter::from_fn(call).count() as i64
                })
            });
            server.connect().send(&["BGSAVE", "SHUTDOWN"]);
            writers.map(|writer| writer.join().unwrap())
        });
        assert!(server.wait_for_exit().success());
        server.crash_and_restart();
        for (writer, count) in counts.into_iter().enumerate() {
            assert!(
                server.connect().call(&format!("INCRBY {round}:{writer} 0")).integer() >= count
            );
        }
    }
}

#[test]
fn flushall_empties_the_snapshot_too() {
    let mut server = Server::with_shards(4);
    server.connect().pipeline(&["SET k v", "SAVE", "BGSAVE", "FLUSHALL"]);
    server.crash_and_restart();
    server.connect().check("DBSIZE", ":0\r\n");
}

#[test]
fn bgsave_inside_a_transaction_waits_for_its_end() {
    let mut server = Server::with_shards(4);
    let client = &mut server.connect();
    let replies = client.pipeline(&["MULTI", "SET a 1", "BGSAVE", "SET b 1", "EXEC"]);
    assert_eq!(replies[4].items()[1].text(), "Background saving scheduled");
    eventually("the save ends", || client.info("rdb_saves") == "1");
    server.crash_and_restart();
    server.connect().check("DBSIZE", ":2\r\n");
}

#[test]
fn keys_that_expired_meanwhile_are_left_out_and_the_rest_still_expire() {
    let server = Server::with_shards(4);
    let client = &mut server.connect();
    client.pipeline(&[&format!("SET gone 1 PXAT {FAR_FUTURE}"), "SET soon 1 PX 1500", "SAVE"]);
    let mut bytes = snapshot(&server);
    let at = bytes.windows(8).position(|word| word == FAR_FUTURE.to_le_bytes()).unwrap();
    bytes[at..at + 8].copy_from_slice(&1i64.to_le_bytes());
    let copy = Launch::minium(4).flags(&["--rdbchecksum", "no"]).file("dump.rdb", bytes).start();
    let client = &mut copy.connect();
    assert_ne!(client.info("rdb_last_load_keys_expired"), "0");
    eventually("the other expires", || client.call("DBSIZE") == Value::Integer(0));
}

#[test]
fn a_file_that_cannot_be_loaded_stops_start_up_and_is_left_alone() {
    let server = Server::with_shards(1);
    server.connect().pipeline(&["SET key value", "SAVE"]);
    let good = snapshot(&server);
    let mut flipped = good.clone();
    flipped[good.len() - 10] ^= 1;
    let file = |items: &[u8]| [b"REDIS0011", items, b"\xff\0\0\0\0\0\0\0\0"].concat();
    for (bytes, cause) in [
        (Vec::new(), "at offset 0: unexpected end of file"),
        (b"appendonly yes".into(), "at offset 0: it is not an RDB file"),
        (b"REDIS0099".into(), "at offset 0: minium cannot read RDB version 99"),
        (good[..good.len() - 1].into(), "unexpected end of file"),
        (flipped, "the checksum does not match"),
        (file(b"\0\x01k\x01v\x63\x01a"), "at offset 14: minium has no RDB type 99"),
        (file(b"\0\x01k\x01v\0\x01k\x01w"), "at offset 14: a name comes twice, in the key \"k\""),
        (file(b"\x02\x02k\n\x02\x01a\x01a"), "a set has a member twice, in the key \"k\\n\""),
        (file(b"\x07\x01k\x81\x4d\x20\xc1\xf9\x36\x0f\x10\x03\0"), "no module type 'TSDB-TYPE'"),
        (file(b"\xfe\x10"), "it has database 16, and 'databases' is 16"),
    ] {
        let mut server = Launch::minium(4).file("dump.rdb", &bytes).spawn();
        assert_eq!(server.wait_for_exit().code(), Some(1), "{cause}");
        assert!(server.log().contains("dump.rdb, ") && server.log().contains(cause), "{cause}");
        assert_eq!(snapshot(&server), bytes);
    }
}

/// The snapshot is a named pipe, so the test decides how far loading has come.
#[test]
fn while_loading_clients_are_told_so_and_nothing_is_saved() {
    let mut server = Server::with_flags(4, &["--rdbcompression", "no"]);
    server.connect().pipeline(&["SETRANGE a 2000000 x", "SAVE"]);
    let (bytes, path) = (snapshot(&server), server.dir().join("dump.rdb"));
    fs::remove_file(&path).unwrap();
    make_pipe(&path);
    for is_stopped in [true, false] {
        server.crash_and_respawn();
        let mut pipe = File::create(&path).unwrap();
        pipe.write_all(&bytes[..1_000_000]).unwrap();
        let client = &mut server.connect();
        for command in ["GET a", "SET b 1", "PING", "SAVE", "FLUSHALL"] {
            client.check(command, "-LOADING Redis is loading the dataset in memory\r\n");
        }
        assert_eq!(client.info("loading"), "1");
        assert_ne!(client.info("loading_loaded_bytes"), "0");
        if is_stopped {
            server.signal(libc::SIGTERM);
            assert!(server.wait_for_exit().success());
            assert!(!path.is_file());
        } else {
            pipe.write_all(&bytes[1_000_000..]).unwrap();
            drop(pipe);
            eventually("loading ends", || client.info("loading") == "0");
            client.check("STRLEN a", ":2000001\r\n");
        }
    }
}

#[test]
fn debug_reload_takes_its_options() {
    let server = Server::with_flags(4, DEBUG);
    let client = &mut server.connect();
    client.pipeline(&["SET a 1", "DEBUG RELOAD", "SET a 2", "SET b 2"]);
    assert!(client.call("DEBUG RELOAD NOSAVE NOFLUSH").is_error());
    client.check("DEBUG RELOAD NOSAVE NOFLUSH MERGE", "+OK\r\n");
    assert_eq!(client.call("MGET a b").texts(), ["1", "2"]);
    client.check("DEBUG RELOAD NOSAVE", "+OK\r\n");
    client.check("DBSIZE", ":1\r\n");
}
