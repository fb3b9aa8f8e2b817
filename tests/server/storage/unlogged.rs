//! Under `appendfsync always`, nobody sees a write that a failing log lacks, and other reads go on.

use super::failures::on_faulty_system;
use super::logging;
use crate::support::data::run;
use crate::support::replicas::{catch_up, wait_for_link};
use crate::support::{Client, Launch, Server, Value, eventually};
use std::fs;

const READ_FIRST_KEY: &str = "return(redis.call('GET',KEYS[1]))";

fn start(shards: usize) -> Server {
    let launch = on_faulty_system(logging(shards).prompt());
    let server = launch.flags(&["--appendfsync", "always"]).start();
    run(&mut server.connect(), "MSET seen old other 1 gone 1");
    server
}

/// Makes the disk fail under one write, which is never answered.
fn lose(server: &Server, fault: &str, write: &[&str]) {
    fs::write(server.dir().join(fault), "").unwrap();
    let writer = &mut server.connect();
    let (last, before) = write.split_last().unwrap();
    before.iter().for_each(|line| run(writer, line));
    writer.send(&[last]);
    assert!(writer.read_until_closed().is_empty());
}

fn is_withheld(reply: &Value) -> bool {
    reply.is_error() && reply.text().starts_with("MISCONF")
}

#[track_caller]
fn assert_withheld(client: &mut Client, line: &str) {
    let reply = client.call(line);
    assert!(is_withheld(&reply), "{line}: {reply:?}");
}

#[test]
fn only_the_reads_that_could_show_it_are_refused() {
    for (shards, fault) in [(1, "failed-write"), (4, "failed-sync"), (16, "failed-write")] {
        let mut server = start(shards);
        let client = &mut server.connect();
        // The rewrite that follows a failed sync would end the failure.
        fs::create_dir(server.dir().join("appendonlydir/appendonly.aof.2.incr.aof")).unwrap();
        lose(&server, fault, &["MULTI", "SET seen new", "RENAME gone moved", "EXEC"]);
        let script = |key| format!("EVAL {READ_FIRST_KEY} 1 {key}");
        let (exposed_script, other_script) = (script("seen"), script("other"));
        let (one, two) = (Value::Integer(1), Value::Integer(2));
        let [stored, listed] = ["GET other", "MGET other none"].map(|line| client.call(line));
        assert_eq!((stored.text(), listed.items().len()), ("1", 2));
        let cases = [
            ("GET seen", None),
            ("GET other", Some(&stored)),
            ("MGET other seen none", None),
            ("MGET other none", Some(&listed)),
            ("MGET moved", None),
            ("EXISTS other gone", None),
            ("EXISTS other other", Some(&two)),
            ("DBSIZE", None),
            ("STRLEN other", Some(&one)),
            ("LLEN seen", None),
            ("SCAN 0", None),
            ("KEYS *", None),
            ("RANDOMKEY", None),
            ("SORT_RO none BY se*", None),
            (&exposed_script, None),
            (&other_script, Some(&stored)),
            ("EVAL return(redis.call('GET','se'..'en')) 0", None),
        ];
        let together = client.pipeline(&cases.map(|(line, _)| line));
        for ((line, expected), piped) in cases.into_iter().zip(together) {
            for reply in [piped, client.call(line)] {
                let is_right = expected.map_or(is_withheld(&reply), |it| *it == reply);
                assert!(is_right, "{line} at {shards} shards: {reply:?}");
            }
        }
        let silenced = ["CLIENT REPLY SKIP", "EXISTS seen", "EXISTS other", "ECHO next"];
        client.send(&silenced);
        client.expect(":1\r\n$4\r\nnext\r\n");
        assert!(is_withheld(&client.pipeline(&["MULTI", "GET other", "GET seen", "EXEC"])[3]));
        assert_eq!(client.pipeline(&["MULTI", "GET other", "EXEC"])[2].items(), [stored]);
        // To go on waiting would tell that the key is gone.
        client.send(&["XREAD BLOCK 0 STREAMS gone 0"]);
        client.expect_closed();
        if fault == "failed-write" {
            server.crash();
            fs::remove_file(server.dir().join(fault)).unwrap();
            server.crash_and_restart();
            assert_eq!(server.connect().call("MGET seen gone").texts(), ["old", "1"]);
        }
    }
}

#[test]
fn every_key_is_withheld_after_a_write_that_names_none_until_the_log_has_it() {
    let cases = [(1, "failed-sync", "FLUSHDB"), (4, "failed-write", "SWAPDB 0 1")];
    for (shards, fault, write) in cases {
        let server = start(shards);
        let (client, obstacle) = (&mut server.connect(), "appendonlydir/appendonly.aof.2.incr.aof");
        fs::create_dir(server.dir().join(obstacle)).unwrap();
        lose(&server, fault, &[write]);
        assert_withheld(client, "GET other");
        client.check("ECHO on", "$2\r\non\r\n");
        // The promise is only that of `always`.
        run(client, "CONFIG SET appendfsync everysec");
        assert!(client.call("GET other").is_null());
        run(client, "CONFIG SET appendfsync always");
        assert_withheld(client, "GET other");
        fs::remove_dir(server.dir().join(obstacle)).unwrap();
        fs::remove_file(server.dir().join(fault)).unwrap();
        client.call("BGREWRITEAOF");
        eventually("the log has caught up", || client.call("GET other").is_null());
    }
}

#[test]
fn no_push_tells_of_it() {
    for shards in [1, 4, 16] {
        let server = start(shards);
        let client = &mut server.connect();
        run(client, "CONFIG SET notify-keyspace-events KA");
        let [mut notified, mut relayed, mut other] =
            ["__keyspace@0__:seen", "relay", "news"].map(|channel| {
                let mut subscriber = server.connect();
                subscriber.call(&format!("SUBSCRIBE {channel}"));
                subscriber
            });
        lose(&server, "failed-write", &["SET seen new"]);
        notified.expect_closed();
        assert_withheld(client, "EVAL redis.call('PUBLISH','relay',redis.call('GET','seen')) 0");
        relayed.expect_closed();
        client.check("PUBLISH news today", ":1\r\n");
        assert_eq!(other.read().texts(), ["message", "news", "today"]);
    }
}

#[test]
fn a_replica_is_sent_it_only_once_it_is_synced() {
    for shards in [1, 4, 16] {
        let server = start(shards);
        let replica = Launch::minium(1).replica_of(server.port()).start();
        let (client, reader) = (&mut server.connect(), &mut replica.connect());
        wait_for_link(reader);
        run(client, "SET other 2");
        catch_up(&server, &replica);
        lose(&server, "failed-write", &["SET seen new"]);
        // By its reply, the replica's core has had many turns in which to send the write.
        client.call("WAIT 2 100");
        assert_eq!(reader.call("GET seen").text(), "old");
        fs::remove_file(server.dir().join("failed-write")).unwrap();
        eventually("the replica has it", || reader.call("GET seen").text() == "new");
        assert_eq!(client.call("GET seen").text(), "new");
    }
}
