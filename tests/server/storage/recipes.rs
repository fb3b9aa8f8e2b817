//! The steps that docs/persistence.md gives, and the slips that are easy to make in them.

use super::logging;
use crate::support::data::{run, wait_for_rewrite};
use crate::support::{Launch, Server, eventually};
use std::fs;

fn back_up(server: &Server) -> Vec<u8> {
    let client = &mut server.connect();
    run(client, "BGSAVE");
    eventually("the save ends", || client.info("rdb_bgsave_in_progress") == "0");
    assert_eq!(client.info("rdb_last_bgsave_status"), "ok");
    fs::read(server.dir().join("dump.rdb")).unwrap()
}

/// Backs up `k` as `good`, runs `mishap`, stops the server and puts the backup in its place.
fn stopped_with_backup(launch: Launch, mishap: &str) -> (Server, Vec<u8>) {
    let mut server = launch.flags(&["--save", "3600 1"]).start();
    run(&mut server.connect(), "SET k good");
    let backup = back_up(&server);
    run(&mut server.connect(), mishap);
    server.connect().send(&["SHUTDOWN"]);
    server.wait_for_exit();
    fs::write(server.dir().join("dump.rdb"), &backup).unwrap();
    (server, backup)
}

#[track_caller]
fn assert_restarts_with(server: &mut Server, value: &str) {
    for _ in 0..2 {
        server.crash_and_restart();
        assert_eq!(server.connect().call("GET k").text(), value);
    }
}

#[test]
fn a_snapshot_is_restored() {
    assert_restarts_with(&mut stopped_with_backup(Launch::minium(4), "SET k bad").0, "good");
    let (mut server, _) = stopped_with_backup(logging(4), "SET k bad");
    fs::rename(server.dir().join("appendonlydir"), server.dir().join("old")).unwrap();
    assert_restarts_with(&mut server, "good");
}

#[test]
fn a_restored_snapshot_wins_over_a_log_with_no_data() {
    assert_restarts_with(&mut stopped_with_backup(logging(4), "FLUSHALL").0, "good");
}

#[test]
fn a_restored_snapshot_that_a_log_hides_is_never_overwritten() {
    let (mut server, backup) = stopped_with_backup(logging(4), "SET k newer");
    assert_restarts_with(&mut server, "newer");
    run(&mut server.connect(), "SAVE");
    assert_restarts_with(&mut server, "newer");
    assert_eq!(server.log().matches("dump.rdb was not loaded").count(), 1);
    assert_eq!(fs::read(server.dir().join("dump.rdb.unloaded-1")).unwrap(), backup);
}

#[test]
fn the_server_s_own_snapshot_never_brings_keys_back() {
    let mut server = logging(4).start();
    server.connect().pipeline(&["SET k v", "SAVE", "FLUSHALL"]);
    server.crash_and_restart();
    let copy = logging(1).directory(&server.dir().join("appendonlydir"));
    let copy = copy.file("dump.rdb", fs::read(server.dir().join("dump.rdb")).unwrap()).start();
    [&server, &copy].iter().for_each(|it| it.connect().check("DBSIZE", ":0\r\n"));
    assert!(!server.log().contains("not loaded"));
}

#[test]
fn a_log_is_turned_on_copied_and_restored() {
    let mut server = Launch::minium(4).config("save \"\"").start();
    let client = &mut server.connect();
    client.pipeline(&["SET k before", "CONFIG SET appendonly yes"]);
    wait_for_rewrite(client);
    client.pipeline(&["CONFIG REWRITE", "SET k good", "CONFIG SET auto-aof-rewrite-percentage 0"]);
    eventually("no rewrite runs", || client.info("aof_rewrite_in_progress") == "0");
    let copy = logging(1).directory(&server.dir().join("appendonlydir"));
    run(client, "CONFIG SET auto-aof-rewrite-percentage 100");
    assert_restarts_with(&mut copy.start(), "good");
    assert_restarts_with(&mut server, "good");
}

#[test]
fn a_server_is_given_another_dir_for_good() {
    let (old, new) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let launch = Launch::minium(4).flags(&["--dir", old.path().to_str().unwrap()]);
    let mut server = launch.config("appendonly yes\nenable-protected-configs yes").start();
    let moving = format!("CONFIG SET dir {}", new.path().display());
    for line in ["SET k before", &moving, "CONFIG REWRITE", "SET k good"] {
        run(&mut server.connect(), line);
    }
    server.crash();
    let config = fs::read_to_string(server.dir().join("test.conf")).unwrap();
    assert!(config.contains(new.path().to_str().unwrap()));
    let log = new.path().join("appendonlydir");
    assert_restarts_with(&mut logging(1).directory(&log).start(), "good");
}
