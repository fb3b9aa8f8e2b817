//! Whatever goes wrong is counted and named, and is never throughput.

use socket2::{Domain, Socket, Type};

use crate::DRIVERS;
use crate::mock::{Mock, usual};
use crate::support::{figure, loadgen};

#[test]
fn bad_flags_are_refused_before_anything_is_sent() {
    let server = Mock::usual();
    for (flags, cause) in [
        ("--frobnicate", "unexpected argument '--frobnicate'"),
        ("-t get check --limit p99<1ms", "must come before the flags"),
        ("-t get GET k", "only one of"),
        ("-c 0", "whole number from 1"),
        ("-n lots", "invalid value 'lots'"),
        ("-t get,nope", "no test is named 'nope'"),
        ("-n 5 --duration 1s", "cannot be used with"),
        ("--duration 0", "above zero"),
        ("-d 9-3", "rising range"),
        ("-c 2 --threads 3", "no more threads than clients"),
        ("--distribution zipf", "needs a keyspace"),
        ("-r 9 --zipf-exponent nan", "from 0 to 10"),
        ("--mix get=0", "every weight is zero"),
        ("-t get --ttl 5", "has neither"),
        ("SET k __ttl__", "needs a TTL"),
        ("SET k x__value__", "whole argument"),
        ("-t set -d 500000000", "over 4 GiB"),
        ("--plot-load load.svg", "needs rates"),
        ("--json no/such/directory/out.json", "no such directory"),
        ("--cacert ca.crt", "--tls"),
        ("--tls --cacert Cargo.toml", "does not hold certificates"),
        ("--tls --insecure --cert Cargo.toml --key Cargo.toml", "no unencrypted private key"),
        ("-w no-such-file.toml", "cannot read no-such-file.toml"),
    ] {
        loadgen(&format!("{} {flags}", server.flag())).refuses(cause);
    }
    assert!(server.take_requests().is_empty());
}

#[test]
fn a_bad_workload_file_is_refused_with_its_line() {
    let (server, directory) = (Mock::usual(), tempfile::tempdir().unwrap());
    let path = directory.path().join("workload.toml");
    for (text, cause) in [
        ("clients = 2\nclinets = 3", "line 2: unknown field `clinets`"),
        ("\n\npipeline = -1", "line 3: invalid value '-1'"),
        ("clients = ", "line 1"),
        ("[[command]]\nrun = ''", "line 2: the command is empty"),
        ("[[command]]\nrun = 'GET \"k'", "not closed"),
        ("tests = 'get'\nmix = 'set=1'", "only one of"),
    ] {
        std::fs::write(&path, text).unwrap();
        loadgen(&format!("{} -w {}", server.flag(), path.display())).refuses(cause);
    }
}

#[test]
fn an_unreachable_server_is_named() {
    // Bound and not listening, so that the port is nobody else's.
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&std::net::SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let port = socket.local_addr().unwrap().as_socket().unwrap().port();
    loadgen(&format!("-p {port}")).refuses(&format!("cannot connect to 127.0.0.1:{port}"));
    let directory = tempfile::tempdir().unwrap();
    loadgen(&format!("-s {}/absent", directory.path().display())).refuses("No such file");
}

#[test]
fn a_refused_password_gives_the_servers_reason() {
    let server = Mock::answering(|_, _| Some("-WRONGPASS no\r\n".into()));
    loadgen(&format!("{} -a secret", server.flag())).refuses("AUTH was refused: WRONGPASS no");
}

#[test]
fn errors_and_wrong_types_are_counted_apart_from_answers() {
    let replies = ["$1\r\na\r\n", "$-1\r\n", "-OOM full\r\n", ":1\r\n"];
    let server = Mock::answering(move |_, before| Some(replies[before % 4].into()));
    let flags = format!("{} -t get -c 1 -P 3 -n 100 --json -", server.flag());
    let failed = loadgen(&flags).refuses("50 of 100 replies were errors, the first: OOM full");
    for outcome in [failed, loadgen(&format!("{flags} --allow-errors")).exits(0)] {
        let row = &outcome.results()[0];
        let counts = ["answered", "misses", "errors"].map(|name| figure(row, name));
        assert_eq!(counts, [50.0, 25.0, 50.0]);
        assert_eq!((figure(row, "rps") * figure(row, "seconds")).round(), 50.0);
    }
}

#[test]
fn a_dying_server_fails_the_run_with_what_was_measured() {
    for (driver, pace) in DRIVERS.into_iter().flat_map(|io| [(io, ""), (io, "--rate 5k")]) {
        let server = Mock::answering(|request, before| usual(request).filter(|_| before < 30));
        let flags = format!("{} -t get -c 4 -n 100 --json - {driver} {pace}", server.flag());
        let row = &loadgen(&flags).refuses("the server closed the connection").results()[0];
        let counts = ["answered", "dropped_connections", "lost"].map(|name| figure(row, name));
        assert_eq!(counts, [30.0, 4.0, 4.0]);
    }
}

#[test]
fn a_silent_or_garbled_server_is_given_up() {
    for driver in DRIVERS {
        for (reply, cause) in [
            ("", "no reply within 500ms"),
            ("<html>\r\n", "not RESP"),
            ("+OK\r\n+OK\r\n", "more replies than there were requests"),
        ] {
            let server = Mock::answering(move |_, _| Some(reply.into()));
            let timeout = if reply.is_empty() { "500ms" } else { "60s" };
            let flags = format!("{} -t set -c 1 --timeout {timeout} {driver}", server.flag());
            loadgen(&flags).refuses(cause);
        }
    }
}

#[test]
fn a_failed_run_leaves_a_saved_baseline_alone() {
    let (server, directory) = (Mock::answering(|_, _| None), tempfile::tempdir().unwrap());
    let path = directory.path().join("baseline.json");
    std::fs::write(&path, "before").unwrap();
    loadgen(&format!("{} -t get -c 1 --json {}", server.flag(), path.display())).exits(2);
    assert_eq!(std::fs::read_to_string(path).unwrap(), "before");
}
