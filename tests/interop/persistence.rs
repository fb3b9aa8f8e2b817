//! Data goes from stock Redis to minium and back.

use crate::differential::{self, Family};
use crate::support::data::{self, Contents, run};
use crate::support::{Client, Launch, Server};
use crate::{bitmaps, geo, hashes, hyperloglog, lists, sets, sorted_sets, streams, strings};
use std::fs;
use std::path::Path;
use std::process::Command;

const FAMILIES: &[&Family] = &[
    &bitmaps::FAMILY,
    &geo::FAMILY,
    &hashes::FAMILY,
    &hyperloglog::FAMILY,
    &lists::FAMILY,
    &sets::FAMILY,
    &sorted_sets::FAMILY,
    &streams::FAMILY,
    &strings::FAMILY,
];

/// Writes the sample and random data, and returns what a failure should print.
fn fill(client: &mut Client) -> String {
    let seed = differential::seed();
    differential::fill(client, FAMILIES, seed);
    data::write_sample(client, 8000);
    data::write_field_deadlines(client, 8000);
    format!("MINIUM_SEED={seed}")
}

/// Redis is told to check all that it is given.
fn strict_redis() -> Server {
    let redis = Server::redis();
    run(&mut redis.connect(), "CONFIG SET sanitize-dump-payload yes");
    redis
}

#[test]
fn every_type_goes_both_ways_by_dump() {
    let minium = || Server::with_shards(4);
    for servers in
        [[strict_redis(), minium(), strict_redis()], [minium(), strict_redis(), minium()]]
    {
        let [mut first, mut second, mut third] = servers.each_ref().map(Server::connect);
        let context = fill(&mut first);
        first.pipeline(&["SELECT 9", "FLUSHDB", "SELECT 0"]);
        let expected = Contents::of(&mut first);
        data::copy_by_dump(&mut first, &mut second);
        Contents::of(&mut second).assert_equals(&expected, &context);
        data::copy_by_dump(&mut second, &mut third);
        Contents::of(&mut third).assert_equals(&expected, &context);
    }
}

/// Asserts that one of Redis's checking tools accepts a file.
fn check(tool: &str, path: &Path) {
    let output = Command::new(tool).arg(path).output().expect("Redis's tools on PATH");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
}

fn save(server: &Server) -> Vec<u8> {
    run(&mut server.connect(), "SAVE");
    check("redis-check-rdb", &server.dir().join("dump.rdb"));
    fs::read(server.dir().join("dump.rdb")).expect("a snapshot")
}

#[test]
fn every_type_goes_both_ways_by_snapshot() {
    for compression in ["yes", "no"] {
        let redis = || Launch::redis().flags(&["--sanitize-dump-payload", "yes"]);
        let launches = match compression {
            "yes" => [redis(), Launch::minium(4), redis()],
            _ => [Launch::minium(4), redis(), Launch::minium(1)],
        };
        let [first, rest @ ..] = launches.map(|it| it.flags(&["--rdbcompression", compression]));
        let mut server = first.start();
        let context = fill(&mut server.connect());
        data::write_library(&mut server.connect());
        let expected = Contents::of(&mut server.connect());
        for launch in rest {
            server = launch.file("dump.rdb", save(&server)).start();
            Contents::of(&mut server.connect()).assert_equals(&expected, &context);
            data::assert_has_library(&mut server.connect());
        }
    }
}

#[test]
fn redis_check_rdb_accepts_bloom_filters() {
    let server = Server::with_shards(4);
    data::write_filters(&mut server.connect(), 20_000);
    save(&server);
}

#[test]
fn libraries_go_both_ways_by_function_dump() {
    let servers = [Server::redis(), Server::with_shards(4), Server::redis()];
    data::write_library(&mut servers[0].connect());
    for [from, to] in servers.array_windows() {
        let payload = from.connect().call("FUNCTION DUMP");
        to.connect().call_args(&[b"FUNCTION", &b"RESTORE"[..], payload.bytes()]);
        data::assert_has_library(&mut to.connect());
    }
}

#[test]
fn every_type_goes_both_ways_by_append_only_file() {
    let (minium, redis) = (|| Launch::minium(4), Launch::redis);
    for (preamble, launches) in [
        (None, [minium(), redis()]),
        (None, [minium(), Launch::minium(1)]),
        (None, [redis(), minium()]),
        (Some("yes"), [minium(), redis()]),
        (Some("no"), [minium(), redis()]),
        (Some("no"), [redis(), minium()]),
    ] {
        let flags = ["--appendonly", "yes", "--aof-use-rdb-preamble", preamble.unwrap_or("yes")];
        let [from, to] = launches.map(|launch| launch.flags(&flags));
        let from = from.start();
        let (client, directory) = (&mut from.connect(), from.dir().join("appendonlydir"));
        let context = format!("{}, preamble {preamble:?}", fill(client));
        data::write_library(client);
        if preamble.is_some() {
            // Commands cannot make a delivery of an entry that has been deleted.
            client.call("KEYS stream*").texts().iter().for_each(|key| forget_deleted(client, key));
            run(client, "BGREWRITEAOF");
            data::wait_for_rewrite(client);
            client.pipeline(&["MSET a 1 b 2", "SPOP set:large"]);
        }
        check("redis-check-aof", &directory.join("appendonly.aof.manifest"));
        let is_ours = client.call("INFO server").text().contains("minium");
        // Redis's own replay is not quite its data, so it is what minium's is held to.
        let replay = (!is_ours).then(|| redis().flags(&flags).directory(&directory).start());
        let expected = Contents::as_replayed(&mut replay.as_ref().unwrap_or(&from).connect());
        let to = to.directory(&directory).start();
        Contents::as_replayed(&mut to.connect()).assert_equals(&expected, &context);
        data::assert_has_library(&mut to.connect());
    }
}

fn forget_deleted(client: &mut Client, key: &str) {
    let groups = client.call(&format!("XINFO GROUPS {key}"));
    for group in if groups.is_error() { &[] } else { groups.items() } {
        let name = group.field("name").bytes();
        let words = [b"XAUTOCLAIM", key.as_bytes(), name, b"sweeper", b"999999999", b"0"];
        client.call_args(&words);
    }
}
