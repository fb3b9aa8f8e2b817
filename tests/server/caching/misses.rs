//! The adaptive policy, and the miss-ratio curve.

use super::OK;
use crate::memory::figure;
use crate::support::{Client, Server, at_1_and_4_shards};

/// Reads the keys as a cache's client does, and returns how many were there.
fn read_through(client: &mut Client, keys: impl Iterator<Item = usize>) -> usize {
    let (keys, value) = (Vec::from_iter(keys.map(|key| key.to_string())), "v".repeat(4000));
    let read = |keys: &[String]| {
        let found = client.call(&format!("MGET {}", keys.join(" ")));
        let missed = keys.iter().zip(found.items()).filter(|(_, found)| found.is_null());
        keys.len()
            - client
                .pipeline(&Vec::from_iter(missed.map(|(key, _)| format!("SET {key} {value}"))))
                .len()
    };
    keys.chunks(10).map(read).sum()
}

/// Leaves room for about 1,000 of those keys.
fn limit(client: &mut Client, settings: &str) {
    client.check("FLUSHALL SYNC", OK);
    let limit = figure(client, "used_memory") + (5 << 20);
    client.check(&format!("CONFIG SET maxmemory {limit} {settings}"), OK);
}

#[test]
fn a_scan_leaves_the_keys_in_use_and_those_give_way_when_they_are_left() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        limit(&mut client, "maxmemory-policy allkeys-adaptive");
        for round in 1..=8 {
            read_through(&mut client, (0..200).chain(round * 1000..round * 1000 + 100));
        }
        assert!(client.call("OBJECT FREQ 0").integer() >= 2);
        read_through(&mut client, 100_000..101_400);
        let kept = read_through(&mut client, 0..200);
        assert!(kept >= 170 && figure(&mut client, "evicted_keys") > 1000, "{kept}");

        let hits = [(); 4].map(|()| read_through(&mut client, 200_000..200_700));
        assert!(hits[3] >= 600, "{hits:?}");
    });
}

#[test]
fn part_of_a_loop_that_does_not_fit_is_kept() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        limit(&mut client, "maxmemory-policy allkeys-adaptive");
        let hits = [(); 8].map(|()| read_through(&mut client, 0..1600));
        // LRU has none.
        assert!(hits[4..].iter().sum::<usize>() > 1600, "{hits:?}");
    });
}

#[test]
fn large_keys_go_before_small_ones_unless_they_are_in_constant_use() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        limit(&mut client, "maxmemory-policy allkeys-adaptive");
        let (small, large) = ("v".repeat(1000), "v".repeat(16_000));
        client.check(&format!("SET hot {}", large.repeat(10)), OK);
        client.pipeline(&["STRLEN hot"; 1000]);
        for number in 0..1500 {
            let writes = [format!("SET s{number} {small}"), format!("SET l{number} {large}")];
            client.pipeline(&[&*writes[0], &writes[1], "STRLEN hot"]);
        }
        let [small, large] = ["s", "l"].map(|it| client.call(&format!("KEYS {it}*")).items().len());
        assert!(small > 2 * large && large > 0, "{small} {large}");
        client.check("EXISTS hot", ":1\r\n");
    });
}

#[test]
fn the_volatile_form_spares_keys_without_a_deadline() {
    let server = Server::with_shards(4);
    let mut client = server.connect();
    limit(&mut client, "maxmemory-policy volatile-adaptive");
    read_through(&mut client, 0..300);
    for number in 0..150 {
        client.check(&format!("SET v{number} {} EX 1000", "v".repeat(50_000)), OK);
    }
    assert!(figure(&mut client, "evicted_keys") > 0);
    assert_eq!(read_through(&mut client, 0..300), 300);
}

#[test]
fn the_curve_follows_what_uniform_reads_must_give() {
    for (shards, policy) in [(1, "allkeys-adaptive"), (4, "allkeys-lru")] {
        let (server, mut random) = (Server::with_shards(shards), fastrand::Rng::with_seed(1));
        let mut client = server.connect();
        assert!(client.call("MEMORY CURVE").is_error());
        limit(&mut client, &format!("maxmemory-policy {policy} miss-ratio-curve yes"));
        client.check("MEMORY CURVE", "*0\r\n");
        read_through(&mut client, 0..3000);
        client.check("CONFIG RESETSTAT", OK);
        let hits = read_through(&mut client, (0..4000).map(|_| random.usize(..3000)));
        let curve = client.call("MEMORY CURVE");
        let ratio = |at: usize| curve.items()[at].field("hit-ratio").text().parse::<f64>().unwrap();
        assert!((ratio(3) - hits as f64 / 4000.0).abs() < 0.08, "{hits} {curve:?}");
        assert!(ratio(1) < ratio(3) * 0.6 && ratio(5) > ratio(3) * 1.8, "{curve:?}");
        assert_eq!((ratio(6), &*client.info("expected_hit_ratio_400")), (1.0, "1.0000"));

        client.check("FLUSHALL", OK);
        read_through(&mut client, 0..10);
        assert_eq!(client.info("expected_hit_ratio_400"), "0.0000");
        client.check("CONFIG SET miss-ratio-curve no", OK);
        assert!(!client.call("INFO").text().contains("expected_hit_ratio"));
    }
}
