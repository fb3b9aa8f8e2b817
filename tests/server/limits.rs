//! A client that passes a limit gets an error or is dropped, and nobody else is harmed.

use crate::support::{Client, Launch, Server, Value, encode, eventually, on_both_drivers};

#[test]
fn a_string_cannot_pass_proto_max_bulk_len() {
    let server = Server::with_flags(4, &["--proto-max-bulk-len", "1mb"]);
    let mut client = server.connect();
    let too_long = "-ERR string exceeds maximum allowed size (proto-max-bulk-len)\r\n";
    client.check(&format!("SET k {}", "v".repeat(1 << 20)), "+OK\r\n");
    client.check("APPEND k v", too_long);
    client.check("SETRANGE other 1048576 v", too_long);
    client.check("STRLEN k", ":1048576\r\n");
    client.check("EXISTS other", ":0\r\n");
    client.send_raw("*2\r\n$4\r\nECHO\r\n$1048577\r\n");
    client.expect("-ERR Protocol error: invalid bulk length\r\n");
    client.expect_closed();
}

#[test]
fn a_request_larger_than_the_query_buffer_limit_closes_its_connection() {
    on_both_drivers(
        || Launch::minium(2).flags(&["--client-query-buffer-limit", "1mb"]),
        |server| {
            let (mut client, mut bystander) = (server.connect(), server.connect());
            // The server may hang up before all of it is sent.
            let _ = client.try_send_raw(encode(&["SET", "k", &"v".repeat(4 << 20)]));
            client.expect_closed();
            bystander.check("EXISTS k", ":0\r\n");
        },
    );
}

#[test]
fn a_client_whose_replies_pass_the_output_limit_is_dropped() {
    on_both_drivers(
        || Launch::minium(2),
        |server| {
            let (mut client, mut bystander) = (server.connect(), server.connect());
            let limit = ["CONFIG", "SET", "client-output-buffer-limit", "normal 2mb 0 0"];
            assert_eq!(bystander.call_args(&limit), Value::ok());
            client.check("SETRANGE k 999999 v", ":1000000\r\n");
            client.send(&[format!("MGET{}", " k".repeat(40))]);
            eventually("the client is dropped", || bystander.info("connected_clients") == "1");
            assert!(client.read_until_closed().len() < 40_000_000);
            assert_eq!(bystander.call("GET k").bytes().len(), 1_000_000);
        },
    );
}

#[test]
fn a_client_that_does_not_read_holds_up_nobody_else() {
    on_both_drivers(
        || Launch::minium(1),
        |server| {
            let (mut slow, mut other) = (server.connect(), server.connect());
            slow.check("SETRANGE k 99999 v", ":100000\r\n");
            slow.send(&["GET k"; 300]);
            for count in 1..=100 {
                other.check("INCR n", format!(":{count}\r\n"));
            }
            for _ in 0..300 {
                assert_eq!(slow.read().bytes().len(), 100_000);
            }
        },
    );
}

#[test]
fn maxclients_counts_the_clients_of_every_core() {
    let server = Server::with_flags(4, &["--maxclients", "6"]);
    let mut clients: Vec<_> = (0..6).map(|_| server.connect()).collect();
    clients.iter_mut().for_each(|client| client.check("PING", "+PONG\r\n"));

    let mut refused = server.connect();
    refused.expect("-ERR max number of clients reached\r\n");
    refused.expect_closed();
    assert_eq!(clients[0].info("rejected_connections"), "1");

    clients.pop();
    eventually("there is room for a new client", || server.answers());
}

#[test]
fn running_out_of_descriptors_turns_away_only_new_clients() {
    on_both_drivers(
        || Launch::minium(2).ulimit("-n 100"),
        |server| {
            let mut first = server.connect();
            first.check("SET k v", "+OK\r\n");
            let crowd: Vec<_> = (0..120).map(|_| server.connect()).collect();
            first.check("GET k", "$1\r\nv\r\n");
            drop(crowd);
            eventually("new clients are served again", || server.answers());
            first.check("GET k", "$1\r\nv\r\n");
        },
    );
}

fn resident_kilobytes(server: &Server) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}

#[test]
fn a_length_header_alone_commits_no_memory() {
    let server = Server::with_shards(2);
    let before = resident_kilobytes(&server);
    let announce = |header| {
        let mut client = server.connect();
        client.send_raw(format!("PING\r\n{header}"));
        client.expect("+PONG\r\n");
        client
    };
    let headers = ["*2\r\n$4\r\nECHO\r\n$500000000\r\nx", "*2000000000\r\n$3\r\nDEL\r\n"];
    let mut clients: Vec<Client> = headers.repeat(4).into_iter().map(announce).collect();
    clients[7].expect_silence();
    let after = resident_kilobytes(&server);
    assert!(after < before + 100_000, "grew from {before} kB to {after} kB");
}

#[test]
fn the_usual_memlock_limit_is_enough() {
    on_both_drivers(
        || Launch::minium(4).ulimit("-l 8192"),
        |server| server.connect().check("MSET a 1 b 2 c 3", "+OK\r\n"),
    );
}

#[test]
fn a_short_reply_never_counts_against_the_output_limit() {
    let server = Server::with_shards(1);
    let mut client = server.connect();
    client.call_args(&["CONFIG", "SET", "client-output-buffer-limit", "normal 10 0 0"]);
    client.pipeline(&["SADD set member", "SET k v"]);
    assert_eq!(client.call("SRANDMEMBER set -1000").items().len(), 1000);
}
