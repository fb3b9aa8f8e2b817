//! A full sync whose snapshot has a connection of its own, and one without PSYNC.

use super::OK;
use crate::support::data::run;
use crate::support::replicas::{Relay, catch_up, follow_without_psync, sync_on_two_connections};
use crate::support::{Client, Launch, Server, eventually};

const BUFFER: &str = "replica_full_sync_buffer_size";
const AS_VALKEY: &[&str] =
    &["--repl-rdb-channel", "no", "--dual-channel-replication-enabled", "yes"];

#[test]
fn the_replica_keeps_the_stream_while_its_snapshot_comes() {
    for (flags, megabytes) in [(&[][..], 1), (AS_VALKEY, 1), (&[], 14), (AS_VALKEY, 14)] {
        let [primary, replica] = [4, 2].map(|shards| Launch::minium(shards).flags(flags));
        sync_on_two_connections(primary, replica, megabytes, BUFFER);
    }
}

#[test]
fn a_replica_keeps_no_more_than_its_limit() {
    let primary = Launch::minium(2).prompt().flags(&["--rdbcompression", "no"]).start();
    let (relay, writer) = (Relay::to(primary.port()), &mut primary.connect());
    run(writer, "SETRANGE old 100000 v");
    relay.hold_second(true);
    let limit = ["--replica-full-sync-buffer-limit", "1mb"];
    let replica = Launch::minium(2).replica_of(relay.port).flags(&limit).start();
    let client = &mut replica.connect();
    eventually("it is syncing", || client.info("master_sync_in_progress") == "1");
    writer.pipeline(&vec![format!("APPEND new {}", "v".repeat(100_000)); 40]);
    eventually("it is full", || client.info(BUFFER) == "1048576");
    relay.hold_second(false);
    catch_up(&primary, &replica);
    client.check("STRLEN new", ":4000000\r\n");
    assert_eq!(
        [BUFFER, "replica_full_sync_buffer_peak"].map(|it| client.info(it)),
        ["0", "1048576"]
    );
}

/// Returns a main connection that has been told to open another, and its id.
fn open_main(primary: &Server) -> (Client, String) {
    let mut main = primary.connect();
    main.check("REPLCONF capa eof capa rdb-channel-repl", OK);
    let id = main.call("PSYNC ? -1").text().strip_prefix("RDBCHANNELSYNC ").unwrap().to_owned();
    (main, id)
}

#[test]
fn either_connection_takes_the_other_with_it() {
    let primary = Server::with_flags(2, &["--repl-diskless-sync-delay", "3600"]);
    let client = &mut primary.connect();
    for closes_main in [true, false] {
        let ((main, id), mut second) = (open_main(&primary), primary.connect());
        let options = format!("REPLCONF capa eof rdb-only 1 rdb-channel 1 main-ch-client-id {id}");
        second.check(&options, OK);
        second.send(&["PSYNC ? -1"]);
        eventually("it is taken", || client.call(&options).is_error());
        assert_eq!(client.info("connected_slaves"), "1");
        let (closed, mut other) = if closes_main { (main, second) } else { (second, main) };
        drop(closed);
        assert!(other.read_until_closed().trim_ascii().is_empty());
    }
    for option in ["main-ch-client-id", "set-rdb-client-id"] {
        client.check(&format!("REPLCONF {option} 999"), "-ERR Unrecognized RDB client id: 999\r\n");
    }
    run(client, "CONFIG SET repl-timeout 1");
    open_main(&primary).0.expect_closed();
}

#[test]
fn a_replica_falls_back_to_sync() {
    follow_without_psync(Launch::minium(2));
    follow_without_psync(Launch::minium(1).flags(&["--repl-diskless-sync", "no"]));
}
