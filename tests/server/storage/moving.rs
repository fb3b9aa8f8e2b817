//! CONFIG SET dir, and the locks that keep two servers apart.

use super::logging;
use crate::support::cluster::Node;
use crate::support::data::{Contents, run, wait_for_rewrite};
use crate::support::{Client, Launch, Server, Value, eventually};
use std::fs;
use std::path::Path;
use tempfile::tempdir;

const MOVABLE: &[&str] = &["--enable-protected-configs", "yes"];
const TAKEN: &str = "another server is using it";

fn set_dir(client: &mut Client, dir: &Path) -> Value {
    client.call_args(&["CONFIG", "SET", "dir", dir.to_str().unwrap()])
}

fn in_dir(launch: Launch, dir: &Path) -> Launch {
    launch.flags(&["--dir", dir.to_str().unwrap()])
}

fn loaded(server: &Server) -> Client {
    let mut client = server.connect();
    eventually("it has loaded", || client.info("loading") == "0");
    client
}

#[test]
fn a_log_that_moves_under_writes_and_rewrites_loses_nothing() {
    for (shards, moves) in [(1, 1), (4, 20), (16, 5)] {
        let mut server = logging(shards).flags(MOVABLE).start();
        let (places, client) = ([(); 2].map(|()| tempdir().unwrap()), &mut server.connect());
        let writers = [(); 3].map(|()| server.connect());
        let counts = std::thread::scope(|scope| {
            let writers =
                Vec::from_iter(writers.into_iter().enumerate().map(|(key, mut client)| {
                    let count = move || {
                        client.try_send_raw(format!("INCR {key}\r\n")).ok()?;
                        client.try_read().ok().map(|reply| reply.integer())
                    };
                    scope.spawn(|| std::iter::from_fn(count).last().unwrap_or(0))
                }));
            eventually("all have written", || client.call("EXISTS 0 1 2").integer() == 3);
            for round in 1..=moves {
                client.call("BGREWRITEAOF");
                for _ in 0..round % 7 * 3 {
                    run(client, "INCR own");
                }
                assert_eq!(set_dir(client, places[round % 2].path()), Value::ok());
            }
            server.crash();
            Vec::from_iter(writers.into_iter().map(|writer| writer.join().unwrap()))
        });
        assert!(!server.log().contains("Could not"));
        let restarted = in_dir(logging(2), places[moves % 2].path()).start();
        for (key, count) in counts.into_iter().enumerate() {
            let found: i64 = loaded(&restarted).call(&format!("GET {key}")).text().parse().unwrap();
            assert!((count..=count + 1).contains(&found), "{found} of {count}");
        }
    }
}

#[test]
fn a_log_follows_from_inside_a_transaction_and_from_its_first_rewrite() {
    for start in ["yes", "no"] {
        let mut server = logging(4).flags(MOVABLE).flags(&["--appendonly", start]).start();
        let (place, client) = (tempdir().unwrap(), &mut server.connect());
        let moving = format!("CONFIG SET dir {}", place.path().display());
        client.pipeline(&["INCR a", "CONFIG SET appendonly yes"]);
        client.pipeline(&["MULTI", "INCR a", &moving, "INCR a", "EXEC"]);
        wait_for_rewrite(client);
        run(client, "INCR a");
        server.crash();
        loaded(&in_dir(logging(1), place.path()).start()).check("GET a", "$1\r\n4\r\n");
    }
}

#[test]
fn two_servers_never_share_a_log() {
    let (mut first, mut second) = (logging(2).start(), logging(2).flags(MOVABLE).start());
    run(&mut first.connect(), "SET owner first");
    assert!(in_dir(logging(1), first.dir()).refusal().contains(TAKEN));
    let beside = in_dir(logging(1), first.dir()).flags(&["--appendfilename", "other.aof"]).start();
    loaded(&beside).check("DBSIZE", ":0\r\n");

    let client = &mut second.connect();
    assert!(set_dir(client, first.dir()).text().contains(TAKEN));
    run(client, "SET owner second");

    let late = in_dir(Launch::minium(1), first.dir()).start();
    let client = &mut late.connect();
    assert!(client.call("CONFIG SET appendonly yes").text().contains(TAKEN));
    run(client, "BGREWRITEAOF");
    wait_for_rewrite(client);
    assert_eq!(client.info("aof_last_bgrewrite_status"), "err");

    for (server, name) in [(&mut first, "first"), (&mut second, "second")] {
        server.crash_and_restart();
        assert_eq!(server.connect().call("GET owner").text(), name);
    }
    run(&mut first.connect(), "CONFIG SET appendonly no");
    eventually("the lock is free", || client.call("CONFIG SET appendonly yes") == Value::ok());
}

#[test]
fn a_refused_change_leaves_the_log_where_it_was() {
    let mut server = logging(2).flags(MOVABLE).start();
    let (place, other, client) =
        (tempdir().unwrap(), Server::with_shards(1), &mut server.connect());
    let change = format!("CONFIG SET dir {} port {}", place.path().display(), other.port());
    assert!(client.call(&change).is_error());
    fs::remove_dir_all(place.path().join("appendonlydir")).unwrap();
    fs::write(place.path().join("appendonlydir"), "").unwrap();
    assert!(set_dir(client, place.path()).is_error());
    run(client, "SET a 1");
    let expected = Contents::of(client);
    server.crash_and_restart();
    Contents::of(&mut server.connect()).assert_equals(&expected, "not moved");
}

#[test]
fn a_node_takes_its_file_along() {
    let (node, other) = (Node::start(logging(2).flags(MOVABLE)), Node::start(Launch::minium(1)));
    let (place, id, client) = (tempdir().unwrap(), node.id(), &mut node.connect());
    assert!(set_dir(client, other.dir()).text().contains("another node is using it"));
    assert_eq!(set_dir(client, place.path()), Value::ok());
    run(client, "CLUSTER ADDSLOTSRANGE 7 9");
    run(client, "CLUSTER SAVECONFIG");
    drop(node);
    let restarted = Node::start(in_dir(logging(1), place.path()));
    loaded(&restarted);
    assert!(restarted.id() == id && restarted.says("NODES", " 7-9"));
}
