//! The hash commands.

use crate::support::{Client, Server, at_1_and_4_shards, eventually};
use std::collections::BTreeSet;

/// Sizes that make a listpack, and a table of several segments.
const SIZES: [usize; 2] = [20, 5000];

fn names(count: usize) -> String {
    (0..count).map(|number| format!(" f{number}")).collect()
}

fn fill(client: &mut Client, key: &str, count: usize) {
    let pairs: String = (0..count).map(|number| format!(" f{number} {number}")).collect();
    assert_eq!(client.call(&format!("HSET {key}{pairs}")).integer(), count as i64);
}

#[test]
fn a_hash_is_made_by_its_first_field_and_goes_with_its_last() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.check("HSET h a 1 b", "-ERR wrong number of arguments for 'hset' command\r\n");
        client.check("HINCRBYFLOAT h a inf", "-ERR value is NaN or Infinity\r\n");
        client.check("EXISTS h", ":0\r\n");
        client.check("HSET h a 1 b 2 a 3", ":2\r\n");
        client.check("HSETNX h a 4", ":0\r\n");
        client.check("HMGET h a none", "*2\r\n$1\r\n3\r\n$-1\r\n");
        server
            .connect_resp3()
            .check("HGETALL h", "%2\r\n$1\r\na\r\n$1\r\n3\r\n$1\r\nb\r\n$1\r\n2\r\n");
        client.check("HDEL h a none b", ":2\r\n");
        client.check("EXISTS h", ":0\r\n");
    });
}

#[test]
fn the_encoding_follows_the_settings_and_keeps_deadlines() {
    let flags = ["--hash-max-listpack-entries", "2", "--hash-max-listpack-value", "4"];
    let server = Server::with_flags(1, &flags);
    let mut client = server.connect();
    for outgrow in ["HSET h c 3", "HSET h b 12345", "HINCRBY h b 10000", "HSETNX h longer 1"] {
        client.pipeline(&["DEL h", "HSET h a 1 b 1234"]);
        assert_eq!(client.call("OBJECT ENCODING h").text(), "listpack");
        client.check("HEXPIREAT h 9000000000 FIELDS 1 a", "*1\r\n:1\r\n");
        assert_eq!(client.call("OBJECT ENCODING h").text(), "listpackex");
        client.call(outgrow);
        assert_eq!(client.call("OBJECT ENCODING h").text(), "hashtable", "{outgrow}");
        client.check("HEXPIRETIME h FIELDS 3 a b x", "*3\r\n:9000000000\r\n:-1\r\n:-2\r\n");
    }
}

#[test]
fn a_listpack_with_deadlines_lists_its_fields_by_deadline() {
    let server = Server::with_shards(1);
    let mut client = server.connect();
    fill(&mut client, "h", 5);
    client.call("HEXPIREAT h 9000000000 FIELDS 3 f2 f3 f4");
    client.call("HEXPIREAT h 8000000000 FIELDS 1 f1");
    client.call("HPERSIST h FIELDS 1 f4");
    assert_eq!(client.call("HKEYS h").texts(), ["f1", "f3", "f2", "f0", "f4"]);
}

#[test]
fn incrementing_a_field_keeps_its_deadline_and_setting_it_does_not() {
    let server = Server::with_shards(1);
    let mut client = server.connect();
    for size in SIZES {
        let key = size.to_string();
        fill(&mut client, &key, size);
        client.call(&format!("HEXPIREAT {key} 9000000000 FIELDS 3 f0 f1 f2"));
        client.check(&format!("HINCRBY {key} f0 100"), ":100\r\n");
        client.check(&format!("HINCRBYFLOAT {key} f1 .5"), "$3\r\n1.5\r\n");
        client.check(&format!("HSET {key} f2 x"), ":0\r\n");
        let deadlines = "*3\r\n:9000000000\r\n:9000000000\r\n:-1\r\n";
        client.check(&format!("HEXPIRETIME {key} FIELDS 3 f0 f1 f2"), deadlines);
    }
}

#[test]
fn fields_expire_unread_even_after_their_hash_has_moved() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        for size in SIZES {
            fill(&mut client, "h", size);
            let expire = format!("HPEXPIRE h 100 FIELDS {size}{}", names(size));
            client.pipeline(&[&expire, "COPY h copy", "HSET h lasting 1", "RENAME h moved"]);
            eventually("the fields expire", || {
                client.call("HLEN moved").integer() == 1 && client.call("DBSIZE").integer() == 1
            });
            assert_eq!(client.call("HKEYS moved").texts(), ["lasting"]);
            client.call("DEL moved");
        }
    });
}

#[test]
fn once_one_command_misses_an_expired_field_all_do() {
    let server = Server::with_shards(1);
    let mut client = server.connect();
    for size in SIZES {
        fill(&mut client, "h", size);
        client.call("HSET h lasting 1");
        client.call(&format!("HPEXPIRE h 1 FIELDS {size}{}", names(size)));
        eventually("the deadline passes", || client.call("HKEYS h").items().len() == 1);
        client.check("HTTL h FIELDS 1 f0", "*1\r\n:-2\r\n");
        client.check("HPERSIST h FIELDS 1 f1", "*1\r\n:-2\r\n");
        client.check("HEXPIRE h 100 FIELDS 1 f2", "*1\r\n:-2\r\n");
        client.check("HDEL h f3", ":0\r\n");
        client.check("HSCAN h 0 COUNT 9999 NOVALUES", "*2\r\n$1\r\n0\r\n*1\r\n$7\r\nlasting\r\n");
        client.check("HINCRBY h f4 1", ":1\r\n");
        client.check("HSET h f5 x", ":1\r\n");
        client.check("HGET h f6", "$-1\r\n");
        assert_eq!(client.call("HRANDFIELD h 100").items().len(), 3);
        client.call("DEL h");
    }
}

#[test]
fn a_scan_meets_each_field_once_while_the_hash_grows() {
    let server = Server::with_shards(1);
    let mut client = server.connect();
    fill(&mut client, "h", 3000);
    let (mut cursor, mut seen) = ("0".to_owned(), BTreeSet::new());
    loop {
        let page = client.call(&format!("HSCAN h {cursor} MATCH f* COUNT 200"));
        for pair in page.items()[1].texts().chunks(2) {
            assert!(pair[0][1..] == *pair[1] && seen.insert(pair[0].to_owned()), "{pair:?}");
        }
        cursor = page.items()[0].text().to_owned();
        if cursor == "0" {
            break;
        }
        let more: String = (0..100).map(|number| format!(" {cursor}:{number} x")).collect();
        client.call(&format!("HSET h{more}"));
    }
    assert_eq!(seen.len(), 3000);
}

#[test]
fn random_fields_come_with_their_own_values_and_repeat_only_when_asked() {
    let server = Server::with_shards(1);
    let mut client = server.connect();
    for size in SIZES {
        fill(&mut client, &size.to_string(), size);
        for (count, expected) in [(7, 7), (9999, size), (-6000, 6000)] {
            let reply = client.call(&format!("HRANDFIELD {size} {count} WITHVALUES"));
            let texts = reply.texts();
            assert_eq!(texts.len(), expected * 2);
            assert!(texts.chunks(2).all(|pair| pair[0][1..] == *pair[1]));
            assert_eq!(BTreeSet::from_iter(texts.chunks(2)).len() == expected, count > 0);
        }
    }
}

#[test]
fn hrandfield_picks_live_fields_without_removing_every_lapsed_one_first() {
    const FIELDS: usize = 5000;
    let server = Server::with_flags(1, &["--enable-debug-command", "yes"]);
    let mut client = server.connect();
    client.check("DEBUG SET-ACTIVE-EXPIRE 0", "+OK\r\n");
    for (live, keep) in [(0, ""), (3, "HPERSIST h"), (3, "HEXPIRE h 900"), (2500, "HPERSIST h")] {
        let pairs: String = (0..FIELDS).map(|number| format!(" f{number} v")).collect();
        let lapse = format!("HPEXPIRE h 1 FIELDS {FIELDS}{}", names(FIELDS));
        let keep =
            if live == 0 { "PING".into() } else { format!("{keep} FIELDS {live}{}", names(live)) };
        client.pipeline(&["MULTI", "DEL h", &format!("HSET h{pairs}"), &lapse, &keep, "EXEC"]);
        std::thread::sleep(std::time::Duration::from_millis(5));
        assert_eq!(client.call("HRANDFIELD h").is_null(), live == 0);
        for (count, expected) in [(5, live.min(5)), (-5, live.min(1) * 5), (4000, live)] {
            let reply = client.call(&format!("HRANDFIELD h {count}"));
            let picks = reply.texts();
            assert_eq!(picks.len(), expected);
            assert!(picks.iter().all(|name| name[1..].parse::<usize>().unwrap() < live));
            assert!(count < 0 || BTreeSet::from_iter(&picks).len() == expected);
        }
        assert!(client.call("HLEN h").integer() > 4000);
    }
}

#[test]
fn fields_that_hsetex_and_hgetex_gave_a_deadline_expire_and_are_named_to_listeners() {
    at_1_and_4_shards(|server| {
        let (mut client, mut listener) = (server.connect(), server.connect());
        client.check("CONFIG SET notify-keyspace-events hT", "+OK\r\n");
        listener.call("SUBSCRIBE __subkeyevent@0__:hexpired");
        client.check("HSETEX h FIELDS 2 a 1 b 2", ":1\r\n");
        client.check("HSETEX h FNX PX 1 FIELDS 2 b 0 c 3", ":0\r\n");
        client.check("HSETEX h FNX PX 1 FIELDS 1 cc 3", ":1\r\n");
        assert_eq!(listener.read().texts()[2], "1:h|2:cc");
        assert_eq!(client.call("HGETEX h PX 1 FIELDS 1 b").texts(), ["2"]);
        assert_eq!(listener.read().texts()[2], "1:h|1:b");
        client.check("HGETDEL h FIELDS 2 a b", "*2\r\n$1\r\n1\r\n$-1\r\n");
        client.check("EXISTS h", ":0\r\n");
    });
}
