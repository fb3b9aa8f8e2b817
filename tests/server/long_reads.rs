//! Reads of so much of one key that they are written a slice at a time, while other commands run.

use crate::support::{Client, Server, Value, eventually};

const LEN: usize = 1500;
const KEYS: [&str; 4] = ["set", "hash", "list", "zset"];
const READS: [&str; 8] = [
    "SMEMBERS set",
    "HKEYS hash",
    "HVALS hash",
    "HGETALL hash",
    "LRANGE list 10 -10",
    "ZRANGE zset 10 -10 WITHSCORES",
    "ZREVRANGEBYSCORE zset +inf 5",
    "GET string",
];

/// Long, so that few make a large value.
fn element(number: usize) -> String {
    format!("{number:01000}")
}

fn fill(client: &mut Client) {
    let words = |each: fn(usize) -> String| Vec::from_iter((0..LEN).map(each)).join(" ");
    client.pipeline(&[
        format!("SADD set {}", words(element)),
        format!("HSET hash {}", words(|n| format!("{n} {}", element(n)))),
        format!("RPUSH list {}", words(element)),
        format!("ZADD zset {}", words(|n| format!("{n} {}", element(n)))),
        format!("SET string {}", "s".repeat(40_000)),
    ]);
}

fn random_write(random: &mut fastrand::Rng) -> String {
    let (n, other) = (random.usize(..LEN), element(random.usize(..2 * LEN)));
    let writes = [
        format!("SADD set {other}"),
        format!("SREM set {other}"),
        format!("HSET hash {} {other}", n * 2),
        format!("HDEL hash {n}"),
        format!("LPUSH list {other}"),
        format!("LSET list {} {other}", n / 2),
        format!("LREM list 1 {other}"),
        "LTRIM list 9 -9".into(),
        format!("ZADD zset {n} {other}"),
        format!("ZREM zset {other}"),
    ];
    random.choice(writes).unwrap()
}

fn with_sets_sorted(lines: &[String], mut replies: Vec<Value>) -> Vec<Value> {
    for (_, reply) in lines.iter().zip(&mut replies).filter(|(it, _)| it.starts_with("SMEMBERS")) {
        reply.items_mut().unwrap().sort_by(|a, b| a.bytes().cmp(b.bytes()));
    }
    replies
}

#[test]
fn a_long_read_shows_its_value_as_it_was_whatever_becomes_of_that() {
    let random = &mut fastrand::Rng::with_seed(crate::support::seed());
    for (shards, protocol, start, upheaval) in [
        (1, 2, "PING", "EXPIRE KEY 1000"),
        (16, 3, "PING", "RENAME KEY KEY:moved"),
        (4, 2, "BGSAVE", "DEL KEY"),
        (4, 3, "PING", "MOVE KEY 9"),
        (1, 3, "BGSAVE", "FLUSHALL"),
    ] {
        let server = Server::with_flags(shards, &[]);
        let client = &mut server.connect();
        client.call(&format!("HELLO {protocol}"));
        let mut lines = Vec::new();
        for _ in 0..2 {
            lines.extend(READS.map(String::from));
            lines.extend((0..20).map(|_| random_write(random)));
        }
        lines.extend(KEYS.map(|key| upheaval.replace("KEY", key)));

        // A transaction's reads are written in one go.
        fill(client);
        client.call("MULTI");
        client.pipeline(&lines);
        let expected = with_sets_sorted(&lines, client.call("EXEC").items().to_vec());
        assert!(expected[0].texts() == Vec::from_iter((0..LEN).map(element)));
        assert!(expected[4].texts() == Vec::from_iter((10..LEN - 9).map(element)));
        assert!(expected[6].texts() == Vec::from_iter((5..LEN).rev().map(element)));
        let paired = expected[1].texts().into_iter().map(|name| element(name.parse().unwrap()));
        assert!(expected[2].texts() == Vec::from_iter(paired));

        client.call("FLUSHALL");
        fill(client);
        client.call(start);
        let found = with_sets_sorted(&lines, client.pipeline(&lines));
        let difference = found.iter().zip(&expected).position(|(a, b)| a != b);
        assert_eq!(difference, None, "with {upheaval}");
    }
}

#[test]
fn a_long_read_is_answered_to_a_client_that_has_finished_sending_and_is_counted_once() {
    for shards in [1, 4] {
        let flags = ["--slowlog-log-slower-than", "0", "--enable-debug-command", "yes"];
        let server = Server::with_flags(shards, &flags);
        let (mut client, mut other) = (server.connect(), server.connect());
        fill(&mut client);
        other.pipeline(&["DEBUG SET-ACTIVE-EXPIRE 0", "SLOWLOG RESET"]);
        client.send(&["CLIENT REPLY SKIP", "HGETALL hash", "SMEMBERS set", "DBSIZE", "ECHO last"]);
        client.finish_sending();
        assert_eq!(client.read().items().len(), LEN);
        assert_eq!(client.read_until_closed(), b":5\r\n$4\r\nlast\r\n");
        for command in ["smembers", "hgetall"] {
            assert!(other.info(&format!("cmdstat_{command}")).starts_with("calls=1,"));
        }
        let log = other.call("SLOWLOG GET 100");
        assert!(log.items().iter().any(|entry| entry.items()[3].texts() == ["SMEMBERS", "set"]));
    }
}

#[test]
fn long_reads_that_nobody_takes_are_held_to_the_output_limit_and_then_freed() {
    let server = Server::with_flags(4, &["--client-output-buffer-limit", "normal 2mb 0 0"]);
    let (mut client, mut other) = (server.connect(), server.connect());
    fill(&mut other);
    client.send(&READS.repeat(50));
    eventually("it is closed", || other.info("client_output_buffer_limit_disconnections") == "1");
    let held = |client: &mut Client| client.info("mem_account_clients").parse::<usize>().unwrap();
    eventually("its memory goes", || held(&mut other) < 1 << 20);
    assert_eq!(other.call("SMEMBERS set").items().len(), LEN);
}
