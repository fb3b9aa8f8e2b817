//! HOTKEYS, INFO keysizes, MEMORY BIGKEYS and MEMORY PREFIXES.

use super::{OK, connect_as};
use crate::support::cluster::form;
use crate::support::data::run;
use crate::support::{Client, Launch, Server, Value, at_1_and_4_shards, eventually};

fn hot(client: &mut Client, field: &str) -> Value {
    client.call("HOTKEYS GET").items()[0].field(field).clone()
}

fn hottest(client: &mut Client, field: &str) -> Vec<String> {
    hot(client, field).items().iter().step_by(2).map(|key| key.text().into()).collect()
}

fn biggest(client: &mut Client, count: usize) -> Vec<String> {
    let rows = client.call(&format!("MEMORY BIGKEYS COUNT {count} SAMPLES 1"));
    rows.items().iter().map(|row| row.field("key").text().into()).collect()
}

fn fill(client: &mut Client, prefix: &str, count: usize, value: &str) {
    let pairs = Vec::from_iter((0..count).map(|number| format!("{prefix}{number:05} {value}")));
    pairs.chunks(500).for_each(|pairs| client.check(&format!("MSET {}", pairs.join(" ")), OK));
}

#[test]
fn hot_keys_are_found_among_many_however_they_are_reached() {
    for shards in [1, 4, 16] {
        let server = Server::with_shards(shards);
        let mut client = server.connect();
        for (key, len) in [("app:get", 40_000), ("app:exec", 30_000), ("mget", 20_000)] {
            client.check(&format!("SET {key} {}", "v".repeat(len)), OK);
        }
        client.check("HOTKEYS START METRICS 2 CPU NET COUNT 3", OK);
        for round in 0..4 {
            fill(&mut client, &format!("cold:{round}:"), 700, "v");
            client.pipeline(&["GET app:get", "MULTI", "GET app:exec", "EXEC", "MGET x mget"]);
        }
        assert_eq!(hottest(&mut client, "by-net-bytes"), ["app:get", "app:exec", "mget"]);
        assert_eq!(hot(&mut client, "by-net-bytes").items()[1].integer(), 4 * (26 + 40_010));
        assert_eq!(hottest(&mut client, "by-cpu-time-us").len(), 3);

        client.check("HOTKEYS STOP", OK);
        let total = hot(&mut client, "total-net-bytes");
        client.call("GET mget");
        assert_eq!(hot(&mut client, "total-net-bytes"), total);
        assert_eq!(hottest(&mut connect_as(&server, "%R~m* %W~app:*"), "by-net-bytes"), ["mget"]);
        assert_eq!(hottest(&mut connect_as(&server, "~* db=1"), "by-net-bytes"), [""; 0]);
        client.check("HOTKEYS RESET", OK);
        client.check("HOTKEYS GET", "$-1\r\n");
    }
}

#[test]
fn tracking_keeps_to_its_slots_and_its_duration() {
    let nodes = form([Launch::minium(4)], 1);
    let mut client = nodes[0].connect();
    client.check("HOTKEYS START METRICS 1 NET SLOTS 2 5 5", "-ERR duplicate slot number\r\n");
    // The slots of `a` and `b` are 15495 and 3300.
    client.check("HOTKEYS START METRICS 1 NET SLOTS 3 15495 7 6", OK);
    client.pipeline(&["GET a", "GET b"]);
    assert_eq!(hottest(&mut client, "by-net-bytes"), ["a"]);
    assert_eq!(hot(&mut client, "net-bytes-all-commands-selected-slots").integer(), 25);
    assert_eq!(hot(&mut client, "net-bytes-all-commands-all-slots").integer(), 50);
    let ranges = hot(&mut client, "selected-slots");
    assert_eq!(Vec::from_iter(ranges.items().iter().map(|range| range.items().len())), [2, 1]);

    client.check("HOTKEYS STOP", OK);
    client.check("HOTKEYS START METRICS 1 CPU DURATION 1", OK);
    eventually("it stops", || client.info("hotkeys-tracking-active") == "0");
    assert_eq!(hot(&mut client, "collection-duration-ms").integer(), 1000);
    assert!(client.call("MGET a b").text().starts_with("CROSSSLOT"));
}

#[test]
fn a_big_key_is_named_however_it_came_to_be_big() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        let text = |kb: usize| "v".repeat(kb << 10);
        fill(&mut client, "small:", 2000, "v");
        run(&mut client, &format!("SET set {}", text(900)));
        run(&mut client, "SETBIT bits 6400000 1");
        run(&mut client, &format!("HSET old field {}", text(600)));
        run(&mut client, "RENAME old hash");
        client.pipeline(&vec![format!("RPUSH list {}", text(1)); 400]);
        client.pipeline(&vec![format!("APPEND grown {}", text(1)); 100]);
        let all = ["set", "bits", "hash", "list", "grown"];
        assert_eq!(biggest(&mut client, 5), all);
        let first = client.call("MEMORY BIGKEYS").items()[0].clone();
        assert_eq!(*first.field("bytes"), client.call("MEMORY USAGE set"));
        assert_eq!(biggest(&mut connect_as(server, "~h* ~l*"), 9), ["hash", "list"]);

        client.pipeline(&["DEL set", "LTRIM list 0 0", "SWAPDB 0 1", "SELECT 1", "SAVE"]);
        assert_eq!(biggest(&mut client, 3), ["bits", "hash", "grown"]);
        let file = std::fs::read(server.dir().join("dump.rdb")).unwrap();
        let copy = Launch::minium(2).file("dump.rdb", file).start();
        let mut client = copy.connect();
        client.check("SELECT 1", OK);
        assert_eq!(biggest(&mut client, 3), ["bits", "hash", "grown"]);
    });
}

#[test]
fn big_keys_that_have_gone_make_way_for_smaller_ones() {
    let server = Server::with_shards(1);
    let mut client = server.connect();
    fill(&mut client, "small:", 2000, "v");
    client.pipeline(&Vec::from_iter((0..200).map(|n| format!("SETRANGE big:{n} {n}999 v"))));
    assert_eq!(biggest(&mut client, 128).iter().filter(|key| key.starts_with("big")).count(), 128);
    client.pipeline(&Vec::from_iter((0..200).map(|number| format!("DEL big:{number}"))));
    run(&mut client, "SETRANGE last 20000 v");
    assert_eq!(biggest(&mut client, 1), ["last"]);
}

#[test]
fn prefixes_and_sizes_are_exact_for_a_few_keys_and_estimated_for_many() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        fill(&mut client, "user:name:", 3000, &"v".repeat(100));
        fill(&mut client, "user:age:", 1000, "7");
        client.pipeline(&["SETRANGE page:home 2000000 v", "RPUSH bare a b c"]);
        let rows = |client: &mut Client, options: &str| {
            let rows = client.call(&format!("MEMORY PREFIXES {options}"));
            let row = |it: &Value| (it.field("prefix").text().into(), it.field("keys").integer());
            Vec::<(String, _)>::from_iter(rows.items().iter().map(row))
        };
        let named = |prefix: &str, keys| (prefix.to_owned(), keys);
        assert_eq!(rows(&mut client, ""), [named("page:", 1), named("user:", 4000), named("", 1)]);
        assert_eq!(rows(&mut client, "DELIMITER e: COUNT 2")[1], named("user:name:", 3000));
        let sampled = rows(&mut client, "DEPTH 2 SAMPLES 2000");
        assert_eq!(sampled[0], named("page:", 1));
        assert!(sampled[1].0 == "user:name:" && sampled[1].1.abs_diff(3000) < 300, "{sampled:?}");
        assert_eq!(rows(&mut connect_as(server, "~user:age:*"), ""), [named("user:", 1000)]);
        assert_eq!(client.info("db0_distrib_strings_sizes"), "1=1000,64=3000,1M=1");
        assert_eq!(client.info("db0_distrib_lists_items"), "2=1");
        for options in ["DEPTH 0", "COUNT", "DELIMITER \"\"", "SAMPLES -1", "OTHER 1"] {
            assert!(client.call(&format!("MEMORY PREFIXES {options}")).is_error(), "{options}");
        }
    });
}
