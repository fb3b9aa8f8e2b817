//! RESP2, RESP3 and inline requests, however they arrive.

use std::thread;
use std::time::Duration;

use crate::support::{Launch, Server, Value, at_1_and_4_shards, encode, on_both_drivers};

#[test]
fn inline_commands_may_be_quoted_and_mixed_with_arrays() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.send_raw("ping\r\n\r\n  SeT  k \"a b\\x41\\n\"\n*0\r\n*-1\r\n");
        client.send(&["GET k"]);
        client.send_raw("ECHO 'it\\'s'\r\nECHO \"\"\r\n");
        client.expect("+PONG\r\n+OK\r\n$5\r\na bA\n\r\n$4\r\nit's\r\n$0\r\n\r\n");
    });
}

#[test]
fn a_request_may_be_split_at_any_byte() {
    let request = b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$10\r\n01\r\n*1\r\n$9\r\nGET \"k\"\r\n";
    on_both_drivers(
        || Launch::minium(4),
        |server| {
            let mut client = server.connect();
            let halves = (1..request.len()).map(|at| vec![&request[..at], &request[at..]]);
            for pieces in halves.chain([request.chunks(1).collect()]) {
                for piece in pieces {
                    client.send_raw(piece);
                    thread::sleep(Duration::from_millis(1));
                }
                client.expect("+OK\r\n$10\r\n01\r\n*1\r\n$9\r\n");
            }
        },
    );
}

#[test]
fn a_malformed_request_is_answered_in_order_and_closes_its_connection_alone() {
    let endless = "1".repeat(70_000);
    let cases = [
        ("*x\r\n", "invalid multibulk length"),
        ("*2147483648\r\n", "invalid multibulk length"),
        ("*1\r\n$-1\r\n", "invalid bulk length"),
        ("*1\r\n$1x\r\n", "invalid bulk length"),
        ("*1\r\n$536870913\r\n", "invalid bulk length"),
        ("*1\r\n$99999999999999999999\r\n", "invalid bulk length"),
        ("*1\r\n+PING\r\n", "expected '$', got '+'"),
        ("ECHO \"open\r\n", "unbalanced quotes in request"),
        ("ECHO \"a\"b\r\n", "unbalanced quotes in request"),
        (&endless, "too big inline request"),
        (&format!("*{endless}"), "too big mbulk count string"),
        (&format!("*1\r\n${endless}"), "too big bulk count string"),
    ];
    at_1_and_4_shards(|server| {
        let mut bystander = server.connect();
        for (index, (request, cause)) in cases.iter().enumerate() {
            let mut client = server.connect();
            client.send_raw(format!("INCR before\r\n{request}"));
            client.expect(format!(":{}\r\n-ERR Protocol error: {cause}\r\n", index + 1));
            client.expect_closed();
            bystander.check("PING", "+PONG\r\n");
        }
    });
}

#[test]
fn random_bytes_never_stop_the_server() {
    let seed = crate::support::seed();
    println!("seed {seed}");
    let mut random = fastrand::Rng::with_seed(seed);
    let valid = [encode(&["MSET", "a", "1", "b", "2"]), b"GET 'a'\r\n".to_vec()].concat().repeat(3);
    let server = Server::with_shards(4);
    for _ in 0..300 {
        let mut request = valid.clone();
        for _ in 0..random.usize(1..4) {
            request[random.usize(..valid.len())] =
                *random.choice(b"*$-09\r\n \"'\\\0\xff").unwrap();
        }
        let mut client = server.connect();
        client.send_raw(request);
        client.finish_sending();
        client.read_until_closed();
    }
    server.connect().check("PING", "+PONG\r\n");
}

#[test]
fn an_unknown_command_or_wrong_arity_is_an_error_that_keeps_the_connection() {
    let server = Server::with_shards(4);
    let mut client = server.connect();
    client.check("NOPE a", "-ERR unknown command 'NOPE', with args beginning with: 'a' \r\n");
    client.check("GET", "-ERR wrong number of arguments for 'get' command\r\n");
    client.check("CONFIG GET", "-ERR wrong number of arguments for 'config|get' command\r\n");
    client.check("OBJECT nope", "-ERR unknown subcommand 'nope'. Try OBJECT HELP.\r\n");
    // A line break in the name must not end the error early and forge a second reply.
    client.send_raw(encode(&["a\r\n+OK"]));
    client.expect("-ERR unknown command 'a  +OK', with args beginning with: \r\n");
    client.check("PING", "+PONG\r\n");
}

#[test]
fn hello_changes_the_protocol_from_its_place_in_a_pipeline() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.send(&["GET a", "HELLO 3", "MGET a b", "CONFIG GET databases", "RESET", "GET a"]);
        client.expect("$-1\r\n");
        let hello = client.read();
        assert!(matches!(hello, Value::Map(_)), "{hello:?}");
        assert_eq!(hello.field("server").text(), "redis");
        assert_eq!(hello.field("version").text(), "8.8.0");
        client.expect("*2\r\n_\r\n_\r\n%1\r\n$9\r\ndatabases\r\n$2\r\n16\r\n+RESET\r\n$-1\r\n");
        client.check("HELLO 4", "-NOPROTO unsupported protocol version\r\n");
    });
}

#[test]
fn a_pipeline_may_be_sent_whole_before_any_reply_is_read() {
    const DEPTH: usize = 60_000;
    let padding = "p".repeat(300);
    on_both_drivers(
        || Launch::minium(4),
        |server| {
            let mut client = server.connect();
            let request = |i| format!("INCR n{}\r\nECHO {padding}\r\n", i % 10);
            client.send_raw((0..DEPTH / 2).map(request).collect::<String>());
            for i in 0..DEPTH / 2 {
                client.expect(format!(":{}\r\n$300\r\n{padding}\r\n", i / 10 + 1));
            }
        },
    );
}

#[test]
fn a_client_that_half_closes_still_gets_every_reply() {
    on_both_drivers(
        || Launch::minium(4),
        |server| {
            let mut client = server.connect();
            client.send(&(0..3000).map(|i| format!("INCR n{i}")).collect::<Vec<_>>());
            client.send_raw("*2\r\n$4\r\nINCR\r\n$10\r\nunfin");
            client.finish_sending();
            client.expect(":1\r\n".repeat(3000));
            client.expect_closed();
            server.connect().check("DBSIZE", ":3000\r\n");
        },
    );
}

#[test]
fn nothing_after_quit_is_run() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.send(&["SET before 1", "QUIT", "SET after 1"]);
        client.expect("+OK\r\n+OK\r\n");
        client.expect_closed();
        server.connect().check("MGET before after", "*2\r\n$1\r\n1\r\n$-1\r\n");
    });
}

#[test]
fn large_binary_keys_and_values_come_back_unchanged() {
    let pattern: Vec<u8> = (0..=250).collect();
    let (key, value) = (pattern.repeat(400), pattern.repeat(50_000));
    on_both_drivers(
        || Launch::minium(4),
        |server| {
            let mut client = server.connect();
            assert_eq!(client.call_args(&[b"SET", &key[..], &value]), Value::ok());
            let both = client.call_args(&[b"MGET", &key[..], b"missing", &key]);
            assert_eq!(both.items(), [Value::bulk(&value), Value::NullBulk, Value::bulk(&value)]);
        },
    );
}

#[test]
fn a_command_may_have_very_many_arguments() {
    let keys: Vec<_> = (0..70_000).map(|i| format!("k{i}")).collect();
    let pairs: Vec<_> = keys.iter().map(|key| format!("{key} {key}")).collect();
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.check(&format!("MSET {}", pairs.join(" ")), "+OK\r\n");
        assert!(client.call(&format!("MGET {}", keys.join(" "))).texts() == keys);
        client.check(&format!("DEL {}", keys.join(" ")), ":70000\r\n");
    });
}

#[test]
fn many_unfinished_requests_do_not_stop_the_server() {
    let server = Server::with_shards(1);
    let request = crate::support::encode(&["SET", "key", &"v".repeat(40_000)]);
    let (opening, rest) = request.split_at(15_000);
    let mut clients = Vec::from_iter((0..20).map(|_| server.connect()));
    for client in &mut clients {
        client.try_send_raw(opening).unwrap();
    }
    clients[19].expect_silence();
    for client in &mut clients {
        client.try_send_raw(rest).unwrap();
        client.expect("+OK\r\n");
    }
}
