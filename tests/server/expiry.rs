//! Deadlines, and the removal of keys that have passed theirs.

use std::thread::sleep;
use std::time::Duration;

use crate::keyspace::for_each;
use crate::support::{at_1_and_4_shards, eventually};

#[test]
fn no_command_sees_a_key_after_its_deadline() {
    let cases = [
        ("GET k", "$-1\r\n"),
        ("MGET k other", "*2\r\n$-1\r\n$-1\r\n"),
        ("EXISTS k", ":0\r\n"),
        ("TTL k", ":-2\r\n"),
        ("PERSIST k", ":0\r\n"),
        ("DEL k", ":0\r\n"),
        ("KEYS *", "*0\r\n"),
        ("SCAN 0 COUNT 1000", "*2\r\n$1\r\n0\r\n*0\r\n"),
        ("RANDOMKEY", "$-1\r\n"),
        ("RENAME k other", "-ERR no such key\r\n"),
        ("COPY k other", ":0\r\n"),
        ("SETNX k 1", ":1\r\n"),
        ("INCR k", ":1\r\n"),
    ];
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        for (command, reply) in cases {
            client.check("SET k 41 PX 1", "+OK\r\n");
            sleep(Duration::from_millis(4));
            client.check(command, reply);
        }
        client.check("TTL k", ":-1\r\n");
    });
}

#[test]
fn expired_keys_go_from_every_database_without_being_touched() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        for db in [0, 9] {
            client.check(&format!("SELECT {db}"), "+OK\r\n");
            for_each(&mut client, 0..3000, "SET brief# v PX 20");
            for_each(&mut client, 0..10, "SET lasting# v EX 100000");
        }
        eventually("the brief keys have gone", || client.info("expired_keys") == "6000");
        client.send(&["DBSIZE", "SELECT 0", "DBSIZE"]);
        client.expect(":10\r\n+OK\r\n:10\r\n");
    });
}

#[test]
fn a_deadline_that_was_lifted_does_not_remove_the_key() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.send(&["SET kept old PX 10", "SET kept new", "SET marker v PX 30"]);
        client.expect("+OK\r\n".repeat(3));
        eventually("the marker has gone", || client.call("DBSIZE").integer() < 2);
        client.check("GET kept", "$3\r\nnew\r\n");
    });
}

#[test]
fn expire_obeys_its_conditions_and_a_past_deadline_deletes() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.check("SET k v", "+OK\r\n");
        client.check("EXPIREAT k 9000000000 XX", ":0\r\n");
        client.check("EXPIREAT k 9000000000 GT", ":0\r\n");
        client.check("EXPIREAT k 9000000000 LT", ":1\r\n");
        client.check("EXPIREAT k 9000000001 NX", ":0\r\n");
        client.check("PEXPIREAT k 9000000000001 GT", ":1\r\n");
        client.check(
            "EXPIRE k 9223372036854775807",
            "-ERR invalid expire time in 'expire' command\r\n",
        );
        client.check("PEXPIRETIME k", ":9000000000001\r\n");
        client.check("EXPIRE k -1", ":1\r\n");
        client.check("DBSIZE", ":0\r\n");
    });
}
