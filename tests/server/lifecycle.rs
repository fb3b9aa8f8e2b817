//! Starting, configuring and stopping the process.

use std::fs;
use std::process::Command;

use crate::support::{Launch, Server, eventually, host_allows_io_uring};

fn assert_stops_cleanly(stop: impl Fn(&Server)) {
    for (shards, driver) in [(1, "auto"), (4, "auto"), (4, "epoll")] {
        let flags = ["--io-driver", driver, "--pidfile", "test.pid", "--unixsocket", "test.sock"];
        let mut server = Server::with_flags(shards, &flags);
        let mut idle = server.connect();
        idle.check("MSET a 1 b 2", "+OK\r\n");
        let files = ["test.pid", "test.sock"].map(|name| server.dir().join(name));
        assert_eq!(fs::read_to_string(&files[0]).unwrap().trim(), server.pid().to_string());

        stop(&server);
        assert_eq!(server.wait_for_exit().code(), Some(0));
        idle.expect_closed();
        assert!(!files.iter().any(|file| file.exists()), "one of {files:?} is left behind");
    }
}

#[test]
fn sigterm_stops_the_server_cleanly() {
    assert_stops_cleanly(|server| server.signal(libc::SIGTERM));
}

#[test]
fn sigint_stops_the_server_cleanly() {
    assert_stops_cleanly(|server| server.signal(libc::SIGINT));
}

#[test]
fn shutdown_stops_the_server_cleanly_without_a_reply() {
    assert_stops_cleanly(|server| {
        let mut client = server.connect();
        client.check("SHUTDOWN SOON", "-ERR syntax error\r\n");
        client.send(&["SHUTDOWN NOSAVE"]);
        client.expect_closed();
    });
}

/// Stops a daemon, which is no child of ours, even if the test fails.
struct Daemon<'a>(&'a Server);

impl Drop for Daemon<'_> {
    fn drop(&mut self) {
        let _ = self.0.try_connect().and_then(|mut client| client.try_send_raw("SHUTDOWN\r\n"));
    }
}

#[test]
fn daemonize_leaves_a_server_running_and_names_it_in_the_pidfile() {
    let flags = ["--daemonize", "yes", "--pidfile", "test.pid", "--logfile", "test.log"];
    let mut parent = Launch::minium(2).flags(&flags).spawn();
    assert_eq!(parent.wait_for_exit().code(), Some(0));
    let daemon = Daemon(&parent);
    eventually("the daemon answers", || parent.answers());

    let pidfile = parent.dir().join("test.pid");
    let pid = parent.connect().info("process_id");
    assert_ne!(pid, parent.pid().to_string());
    assert_eq!(fs::read_to_string(&pidfile).unwrap().trim(), pid);
    assert_ne!(fs::read_to_string(parent.dir().join("test.log")).unwrap(), "");

    drop(daemon);
    eventually("the daemon removes its pidfile", || !pidfile.exists());
}

#[test]
fn help_and_version_print_and_exit() {
    for (flag, expected) in [("--help", "--shards"), ("--version", env!("CARGO_PKG_VERSION"))] {
        let output = Command::new(env!("CARGO_BIN_EXE_minium")).arg(flag).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        assert!(String::from_utf8_lossy(&output.stdout).contains(expected), "{output:?}");
    }
}

#[test]
fn flags_override_the_file_and_config_set_reaches_every_core() {
    let file =
        "\u{feff}maxclients 50 # a comment\r\nproto-max-bulk-len \"2mb\"\r\nio-threads 4\r\n";
    let server = Launch::minium(4).config(file).flags(&["--maxclients", "60"]).start();
    let mut clients: Vec<_> = (0..8).map(|_| server.connect()).collect();
    assert_eq!(clients[0].call("CONFIG GET maxclients").field("maxclients").text(), "60");
    for client in &mut clients {
        client.check("SETRANGE k 1500000 v", ":1500001\r\n");
    }
    clients[0].check("CONFIG SET proto-max-bulk-len 1mb", "+OK\r\n");
    for client in &mut clients {
        assert!(client.call("SETRANGE k 1500000 v").is_error());
    }
}

#[test]
fn a_bad_line_stops_start_up_with_its_file_and_line() {
    let log = Launch::minium(1).config("timeout 0\n\nmaxclients plenty\n").refusal();
    let complaint = log.split_once("test.conf").map_or("", |(_, rest)| rest);
    assert!(complaint.contains('3') && complaint.contains("maxclients"), "{log}");
}

#[test]
fn a_protection_that_the_server_lacks_is_refused_rather_than_ignored() {
    assert!(Launch::minium(1).config("socket-mark-id 7\n").refusal().contains("socket-mark-id"));
}

#[test]
fn a_port_in_use_stops_start_up() {
    let first = Server::with_shards(2);
    let port = first.port().to_string();
    let log = Launch::minium(2).flags(&["--port", &port]).refusal();
    assert!(log.contains(&port), "{log}");
    first.connect().check("PING", "+PONG\r\n");
}

#[test]
fn the_default_driver_is_io_uring_where_the_host_allows_it() {
    let expected = if host_allows_io_uring() { "io_uring" } else { "epoll" };
    assert_eq!(Server::with_shards(2).connect().info("multiplexing_api"), expected);
}

#[test]
fn the_shard_count_can_be_set_only_to_what_it_is() {
    let server = Server::with_shards(2);
    server.connect().check("CONFIG SET shards 2", "+OK\r\n");
    assert!(server.connect().call("CONFIG SET shards 3").text().contains("immutable"));
}
