//! `maxmemory`: what is evicted, what is refused, and that the limit is one for all shards.

use std::thread::sleep;
use std::time::Duration;

use crate::keyspace::for_each;
use crate::memory::{figure, resident};
use crate::support::{Client, Server, Value, at_1_and_4_shards, eventually};

const OOM: &str = "-OOM command not allowed when used memory > 'maxmemory'.\r\n";
const ROOM: usize = 4 << 20;

/// Writes `count` keys of 2,000 bytes, a few at a time, so that buffers stay small.
fn fill(client: &mut Client, prefix: &str, count: usize, options: &str) {
    let command = format!("SET {prefix}# {} {options}", "v".repeat(2000));
    (0..count).step_by(20).for_each(|from| for_each(client, from..from + 20, &command));
}

fn existing(client: &mut Client, prefix: &str, count: usize) -> i64 {
    let names = Vec::from_iter((0..count).map(|number| format!("{prefix}{number}")));
    client.call(&format!("EXISTS {}", names.join(" "))).integer()
}

/// Leaves room for about 2,000 of the keys that `fill` writes, and returns the limit.
fn limit(client: &mut Client, policy: &str) -> usize {
    client.check("FLUSHALL SYNC", "+OK\r\n");
    client.check("CONFIG RESETSTAT", "+OK\r\n");
    let limit = figure(client, "used_memory") + ROOM;
    client.check(&format!("CONFIG SET maxmemory-policy {policy} maxmemory {limit}"), "+OK\r\n");
    limit
}

#[test]
fn with_nothing_to_evict_writes_are_refused_whole_and_the_rest_goes_on() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        for policy in ["noeviction", "volatile-lru", "volatile-ttl"] {
            client.check("CONFIG SET maxmemory 0", "+OK\r\n");
            client.check("MSET a 1 b 2 c 3 d 4", "+OK\r\n");
            client.check(&format!("CONFIG SET maxmemory-policy {policy} maxmemory 1"), "+OK\r\n");
            for write in ["SET a 5", "MSET a 5 b 5 c 5 d 5", "COPY a e", "LPUSH list x", "INCR a"] {
                client.check(write, OOM);
            }
            assert_eq!(client.call("MGET a b c d").texts(), ["1", "2", "3", "4"]);
            client.check("DEL a", ":1\r\n");
            client.check("RENAME b a", "+OK\r\n");
            assert_eq!(figure(&mut client, "evicted_keys"), 0);
        }
    });
}

#[test]
fn a_pipeline_is_refused_from_the_command_that_finds_no_room_until_one_makes_some() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        limit(&mut client, "noeviction");
        client.send(&["SETRANGE {t}a 9000000 x", "SETRANGE {t}b 9000000 x", "SET {t}c 1"]);
        client.expect(format!(":9000001\r\n{OOM}{OOM}"));
        client.send(&["MSET a 1 b 1 c 1", "FLUSHALL", "MSET a 2 b 2 c 2", "DBSIZE"]);
        client.expect(format!("{OOM}+OK\r\n+OK\r\n:3\r\n"));
    });
}

#[test]
fn a_transaction_is_refused_as_it_is_queued_or_as_a_whole() {
    at_1_and_4_shards(|server| {
        let (mut client, mut admin) = (server.connect(), server.connect());
        client.send(&["MULTI", "SET a 1", "SET b 1"]);
        client.expect("+OK\r\n+QUEUED\r\n+QUEUED\r\n");
        admin.check("CONFIG SET maxmemory 1", "+OK\r\n");
        client.check("EXEC", format!("-EXECABORT Transaction discarded because of: {}", &OOM[1..]));
        client.send(&["MULTI", "SET a 1", "EXEC", "MULTI", "DBSIZE", "DEL a", "EXEC"]);
        client.expect(format!(
            "+OK\r\n{OOM}-EXECABORT Transaction discarded because of previous errors.\r\n"
        ));
        client.expect("+OK\r\n+QUEUED\r\n+QUEUED\r\n*2\r\n:0\r\n:0\r\n");

        admin.check("CONFIG SET maxmemory 0 maxmemory-policy allkeys-lru", "+OK\r\n");
        client.send(&["MULTI", "INCR a", "CONFIG SET maxmemory 1", "INCR a", "EXEC"]);
        client.expect("+OK\r\n+QUEUED\r\n+QUEUED\r\n+QUEUED\r\n*3\r\n:1\r\n+OK\r\n:2\r\n");
        eventually("the key is evicted", || admin.call("DBSIZE").integer() == 0);
    });
}

#[test]
fn each_policy_chooses_its_own_victims() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        for kind in ["allkeys-lru", "allkeys-lfu", "allkeys-random"].into_iter().chain([
            "volatile-lru",
            "volatile-lfu",
            "volatile-random",
            "volatile-ttl",
        ]) {
            let limit = limit(&mut client, kind);
            fill(&mut client, "lasting", 100, "");
            fill(&mut client, "hot", 100, "EX 9000");
            for round in 0..8 {
                // LRU's clock moves in steps of 16 ms.
                sleep(Duration::from_millis(20));
                for_each(&mut client, 0..100, "TOUCH hot#");
                fill(&mut client, &format!("new{round}:"), 400, "EX 500");
            }
            assert!(figure(&mut client, "used_memory") < limit + (128 << 10), "{kind}");
            client.check("CONFIG SET maxmemory 0", "+OK\r\n");
            let keys = client.call("DBSIZE").integer() as usize;
            assert!(keys > 1200, "{kind}");
            assert_eq!(figure(&mut client, "evicted_keys") + keys, 3400, "{kind}");
            assert_eq!(
                existing(&mut client, "hot", 100) >= 95,
                !kind.ends_with("random"),
                "{kind}"
            );
            let lasting = existing(&mut client, "lasting", 100);
            assert_eq!(lasting == 100, kind.starts_with("volatile"), "{kind}");
        }
    });
}

#[test]
fn one_shard_may_take_all_the_memory_and_the_oldest_keys_go_from_any_shard_or_database() {
    let server = Server::with_shards(4);
    let mut client = server.connect();
    let limit = limit(&mut client, "allkeys-lru");
    for (db, prefix) in [(0, "spread"), (1, "{one}"), (2, "again")] {
        client.check(&format!("SELECT {db}"), "+OK\r\n");
        fill(&mut client, &format!("{prefix}:first"), 1200, "");
        assert_eq!(existing(&mut client, &format!("{prefix}:first"), 1200), 1200);
        sleep(Duration::from_millis(20));
        fill(&mut client, prefix, 1400, "");
        assert!(existing(&mut client, prefix, 1400) > 1350);
        assert!(figure(&mut client, "mem_account_data") < limit);
        assert!(figure(&mut client, "used_memory") < limit + (1 << 20));
        sleep(Duration::from_millis(20));
    }
    client.check("SELECT 0", "+OK\r\n");
    assert!(client.call("DBSIZE").integer() < 20);
}

#[test]
fn a_shard_with_nothing_to_evict_is_given_room_by_the_others() {
    let server = Server::with_shards(4);
    let mut client = server.connect();
    limit(&mut client, "volatile-random");
    fill(&mut client, "brief", 1600, "EX 900");
    fill(&mut client, "{one}", 1500, "");
    let value = "v".repeat(2000);
    let is_refused = |number| client.call(&format!("SET {{one}}:{number} {value}")).is_error();
    assert!((0..1000).any(is_refused));
    assert_eq!(existing(&mut client, "brief", 1600), 0);
}

#[test]
fn writers_on_every_core_stay_inside_the_limit_and_are_never_refused() {
    let server = Server::with_shards(4);
    let mut admin = server.connect();
    admin.check("CONFIG SET maxmemory 16mb maxmemory-policy allkeys-lru", "+OK\r\n");
    std::thread::scope(|scope| {
        for writer in 0..4 {
            let mut client = server.connect();
            scope.spawn(move || {
                let value = "v".repeat(3000);
                fill(&mut client, &format!("{writer}:"), 3000, "");
                for_each(
                    &mut client,
                    0..500,
                    &format!("MSET a{writer}:# {value} b{writer}:# {value}"),
                );
                for_each(&mut client, 0..200, &format!("SETRANGE c{writer}:# 1000000 x"));
            });
        }
    });
    assert!(figure(&mut admin, "used_memory_peak") < 48 << 20);
    eventually("it is inside", || figure(&mut admin, "used_memory") < (16 << 20) + (128 << 10));
}

#[test]
fn an_eviction_is_announced_like_any_other_change() {
    at_1_and_4_shards(|server| {
        let (mut admin, mut listener) = (server.connect(), server.connect());
        let (mut watcher, mut cache) = (server.connect(), server.connect_resp3());
        admin.check("CONFIG SET notify-keyspace-events Ee", "+OK\r\n");
        admin.check("SET key value", "+OK\r\n");
        listener.call("SUBSCRIBE __keyevent@0__:evicted");
        watcher.check("WATCH key", "+OK\r\n");
        cache.pipeline(&["CLIENT TRACKING ON", "GET key"]);
        admin.check("CONFIG SET maxmemory-policy allkeys-random maxmemory 1", "+OK\r\n");
        assert_eq!(listener.read().texts(), ["message", "__keyevent@0__:evicted", "key"]);
        cache.expect(">2\r\n$10\r\ninvalidate\r\n*1\r\n$3\r\nkey\r\n");
        watcher.send(&["MULTI", "PING", "EXEC"]);
        watcher.expect("+OK\r\n+QUEUED\r\n*-1\r\n");
    });
}

#[test]
fn freeing_a_large_victim_in_the_background_costs_no_other_key() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        for_each(&mut client, 0..20_000, &format!("SADD large {}#", "m".repeat(100)));
        sleep(Duration::from_millis(20));
        for_each(&mut client, 0..50, "SET small# v");
        let limit = figure(&mut client, "used_memory") - (1 << 20);
        client.check(
            &format!("CONFIG SET maxmemory-policy allkeys-lru maxmemory {limit}"),
            "+OK\r\n",
        );
        eventually("the set is freed", || figure(&mut client, "lazyfreed_objects") == 1);
        client.check("DBSIZE", ":50\r\n");
    });
}

#[test]
fn a_count_of_uses_grows_as_the_log_factor_says_and_outlives_a_new_value() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.check(
            "CONFIG SET maxmemory-policy allkeys-lfu lfu-log-factor 0 lfu-decay-time 0",
            "+OK\r\n",
        );
        client.check("SET key short", "+OK\r\n");
        client.check("OBJECT FREQ key", ":5\r\n");
        for_each(&mut client, 0..20, "GET key");
        client.check(&format!("SET key {}", "long".repeat(50)), "+OK\r\n");
        client.check("OBJECT FREQ key", ":26\r\n");
        for_each(&mut client, 0..300, "GET key");
        client.check("OBJECT FREQ key", ":255\r\n");
        client.check("CONFIG SET lfu-log-factor 10", "+OK\r\n");
        for_each(&mut client, 0..1000, "INCR other");
        assert!((10..35).contains(&client.call("OBJECT FREQ other").integer()));
        assert!(client.call("OBJECT IDLETIME key").is_error());
        assert_eq!(client.call("OBJECT FREQ absent"), Value::NullBulk);
    });
}

#[test]
fn resident_memory_follows_the_limit_as_sizes_shift_and_some_keys_stay() {
    const LIMIT: usize = 48 << 20;
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.check(
            &format!("CONFIG SET maxmemory {LIMIT} maxmemory-policy volatile-ttl"),
            "+OK\r\n",
        );
        let empty = resident(server);
        for (phase, size) in [900, 6000, 1900, 20_000, 1400].into_iter().enumerate() {
            let set = |number: usize| {
                let options = if number.is_multiple_of(16) { "" } else { "EX 900" };
                format!("SET {phase}:{number} {} {options}", "v".repeat(size))
            };
            for from in (0..LIMIT / size).step_by(32) {
                let replies = client.pipeline(&Vec::from_iter((from..from + 32).map(set)));
                assert!(replies.iter().all(|reply| *reply == Value::ok()));
            }
        }
        eventually("memory is compacted", || resident(server) < empty + LIMIT + LIMIT / 4);
        assert_eq!(client.call("GET 1:16").bytes(), "v".repeat(6000).as_bytes());
    });
}
