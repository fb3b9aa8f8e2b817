//! Data goes from each peer to minium and back.

use crate::differential::{self, Family};
use crate::support::data::{self, Contents, run};
use crate::support::{Client, Launch, Peer, Server};
use crate::{arrays, valkey_commands};
use crate::{bitmaps, geo, hashes, hyperloglog, lists, sets, sorted_sets, streams, strings};
use std::fs;
use std::path::Path;
use std::process::Command;

const FAMILIES: &[&Family] = &[
    &arrays::FAMILY,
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

const PEERS: [Peer; 3] = [Peer::Redis7, Peer::Redis8, Peer::Valkey];

/// Writes the sample and random data that `peer` can hold, and returns what a failure should print.
fn fill(client: &mut Client, peer: Peer) -> String {
    let seed = differential::seed();
    let valkeys: &[&Family] = if peer == Peer::Valkey { &[&valkey_commands::FAMILY] } else { &[] };
    differential::fill(client, &[FAMILIES, valkeys].concat(), seed, peer);
    // Values that are saved in slices come out the same for any peer.
    let large = if peer == Peer::Redis8 { 8000 } else { 600 };
    data::write_sample(client, large);
    data::write_field_deadlines(client, large);
    if peer == Peer::Redis8 {
        data::write_newer_forms(client, large);
    }
    format!("{peer:?}, MINIUM_SEED={seed}")
}

/// The peer is told to check all that it is given.
fn strict(peer: Peer) -> Launch {
    peer.launch().flags(&["--sanitize-dump-payload", "yes"])
}

fn minium_for(peer: Peer, shards: usize) -> Launch {
    let dialect = if peer == Peer::Valkey { "valkey" } else { "redis" };
    Launch::minium(shards).flags(&["--rdb-dialect", dialect])
}

#[test]
fn every_type_goes_both_ways_by_dump() {
    for peer in PEERS {
        let (theirs, ours) = (|| strict(peer).start(), || minium_for(peer, 4).start());
        for servers in [[theirs(), ours(), theirs()], [ours(), theirs(), ours()]] {
            let [mut first, mut second, mut third] = servers.each_ref().map(Server::connect);
            let context = fill(&mut first, peer);
            first.pipeline(&["SELECT 9", "FLUSHDB", "SELECT 0"]);
            let expected = Contents::of(&mut first);
            data::copy_by_dump(&mut first, &mut second);
            Contents::of(&mut second).assert_equals(&expected, &context);
            data::copy_by_dump(&mut second, &mut third);
            Contents::of(&mut third).assert_equals(&expected, &context);
        }
    }
}

/// Asserts that one of a peer's checking tools accepts a file.
fn check(peer: Peer, tool: &str, path: &Path) {
    let output = Command::new(peer.tool(tool)).arg(path).output().expect("the peer's tools");
    assert!(output.status.success(), "{peer:?}: {}", String::from_utf8_lossy(&output.stdout));
}

fn save(server: &Server, peer: Peer) -> Vec<u8> {
    run(&mut server.connect(), "SAVE");
    check(peer, "redis-check-rdb", &server.dir().join("dump.rdb"));
    fs::read(server.dir().join("dump.rdb")).expect("a snapshot")
}

#[test]
fn every_type_goes_both_ways_by_snapshot() {
    for (peer, compression) in PEERS.into_iter().flat_map(|peer| [(peer, "yes"), (peer, "no")]) {
        let launches = match compression {
            "yes" => [strict(peer), minium_for(peer, 4), strict(peer)],
            _ => [minium_for(peer, 4), strict(peer), Launch::minium(1)],
        };
        let [first, rest @ ..] = launches.map(|it| it.flags(&["--rdbcompression", compression]));
        let mut server = first.start();
        let context = fill(&mut server.connect(), peer);
        data::write_library(&mut server.connect());
        let expected = Contents::of(&mut server.connect());
        for launch in rest {
            server = launch.file("dump.rdb", save(&server, peer)).start();
            Contents::of(&mut server.connect()).assert_equals(&expected, &context);
            data::assert_has_library(&mut server.connect());
        }
        if peer == Peer::Redis8 {
            data::assert_knows_retries(&mut server.connect());
        }
    }
}

#[test]
fn redis_check_rdb_accepts_the_built_in_module_types() {
    let server = Server::with_shards(4);
    data::write_filters(&mut server.connect(), 20_000);
    data::write_documents(&mut server.connect(), 20_000);
    data::write_sketches(&mut server.connect(), 20_000);
    save(&server, Peer::Redis7);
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
fn every_type_goes_both_ways_by_append_only_file_with_redis_7() {
    go_both_ways_by_append_only_file(Peer::Redis7);
}

#[test]
fn every_type_goes_both_ways_by_append_only_file_with_redis_8() {
    go_both_ways_by_append_only_file(Peer::Redis8);
}

#[test]
fn every_type_goes_both_ways_by_append_only_file_with_valkey() {
    go_both_ways_by_append_only_file(Peer::Valkey);
}

fn go_both_ways_by_append_only_file(peer: Peer) {
    let (minium, theirs) = (|| minium_for(peer, 4), || peer.launch());
    let among_ours = (peer == Peer::Redis8).then(|| (None, [minium(), Launch::minium(1)]));
    for (preamble, launches) in among_ours.into_iter().chain([
        (None, [minium(), theirs()]),
        (None, [theirs(), minium()]),
        (Some("yes"), [minium(), theirs()]),
        (Some("no"), [minium(), theirs()]),
        (Some("no"), [theirs(), minium()]),
    ]) {
        let flags = ["--appendonly", "yes", "--aof-use-rdb-preamble", preamble.unwrap_or("yes")];
        let [from, to] = launches.map(|launch| launch.flags(&flags));
        let from = from.start();
        let (client, directory) = (&mut from.connect(), from.dir().join("appendonlydir"));
        let context = format!("{}, preamble {preamble:?}", fill(client, peer));
        data::write_library(client);
        if preamble.is_some() {
            // Commands cannot make a delivery of an entry that has been deleted.
            client.call("KEYS stream*").texts().iter().for_each(|key| forget_deleted(client, key));
            run(client, "BGREWRITEAOF");
            data::wait_for_rewrite(client);
            client.pipeline(&["MSET a 1 b 2", "SPOP set:large"]);
        }
        // Valkey's tool refuses a base in Valkey's own format.
        if peer != Peer::Valkey {
            check(peer, "redis-check-aof", &directory.join("appendonly.aof.manifest"));
        }
        let is_ours = client.call("INFO server").text().contains("minium_version:");
        // A peer's own replay is not quite its data, so it is what minium's is held to.
        let replay = (!is_ours).then(|| theirs().flags(&flags).directory(&directory).start());
        let expected = Contents::as_replayed(&mut replay.as_ref().unwrap_or(&from).connect());
        let to = to.directory(&directory).start();
        Contents::as_replayed(&mut to.connect()).assert_equals(&expected, &context);
        data::assert_has_library(&mut to.connect());
        if peer == Peer::Redis8 {
            data::assert_knows_retries(&mut to.connect());
        }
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
