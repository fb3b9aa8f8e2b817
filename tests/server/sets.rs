//! The set commands.

use crate::support::{Client, at_1_and_4_shards};
use std::collections::BTreeSet;

/// For each encoding, a prefix and a number of members that lead to it.
const SHAPES: [(&str, &str, usize); 3] =
    [("intset", "", 300), ("listpack", "m", 100), ("hashtable", "m", 5000)];

fn fill(client: &mut Client, key: &str, prefix: &str, len: usize) -> BTreeSet<String> {
    let members = Vec::from_iter((0..len).map(|number| format!("{prefix}{number}")));
    client.call(&format!("DEL {key}"));
    assert_eq!(client.call(&format!("SADD {key} {}", members.join(" "))).integer(), len as i64);
    BTreeSet::from_iter(members)
}

/// The members in a reply, none of which may come twice.
fn distinct(client: &mut Client, line: &str) -> BTreeSet<String> {
    let reply = client.call(line);
    let members = BTreeSet::from_iter(reply.texts().into_iter().map(str::to_owned));
    assert_eq!(members.len(), reply.items().len(), "{line}");
    members
}

fn encoding(client: &mut Client, key: &str) -> String {
    client.call(&format!("OBJECT ENCODING {key}")).text().to_owned()
}

#[test]
fn a_set_keeps_its_members_as_it_outgrows_each_encoding() {
    let long = "x".repeat(65);
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        for (prefix, len, extra, expected) in [
            ("", 511, "-9223372036854775808", "intset"),
            ("", 512, "-1", "hashtable"),
            ("", 127, "007", "listpack"),
            ("", 128, "007", "hashtable"),
            ("m", 127, &long[1..], "listpack"),
            ("m", 127, &long, "hashtable"),
            ("m", 128, "1", "hashtable"),
        ] {
            let mut members = fill(&mut client, "s", prefix, len);
            client.check(&format!("SADD s {extra} {extra} {prefix}0"), ":1\r\n");
            members.insert(extra.to_owned());
            assert_eq!(encoding(&mut client, "s"), expected, "{len} and {extra}");
            assert_eq!(distinct(&mut client, "SMEMBERS s"), members);
        }
    });
}

#[test]
fn pops_return_each_member_once_and_then_the_key_is_gone() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        for (name, prefix, len) in SHAPES {
            let mut left = fill(&mut client, "s", prefix, len);
            assert_eq!(encoding(&mut client, "s"), name);
            assert!(left.remove(client.call("SPOP s").text()));
            for count in [0, 1, 3, 20, len - 35, usize::MAX / 2] {
                let popped = distinct(&mut client, &format!("SPOP s {count}"));
                assert_eq!(popped.len(), count.min(left.len()));
                assert!(popped.iter().all(|member| left.remove(member)));
                assert_eq!(distinct(&mut client, "SMEMBERS s"), left);
            }
            client.check("EXISTS s", ":0\r\n");
        }
    });
}

#[test]
fn random_members_repeat_only_when_the_count_is_negative() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        for (_, prefix, len) in SHAPES {
            let members = fill(&mut client, "s", prefix, len);
            for count in [0, 1, 5, len / 2, len, len + 1] {
                let picked = distinct(&mut client, &format!("SRANDMEMBER s {count}"));
                assert!(picked.len() == count.min(len) && picked.is_subset(&members));
            }
            let repeated = client.call(&format!("SRANDMEMBER s -{}", len + 1));
            assert_eq!(repeated.items().len(), len + 1);
            assert!(repeated.texts().iter().all(|&member| members.contains(member)));
            client.check("SRANDMEMBER s -9223372036854775807", "-ERR value is out of range\r\n");
        }
    });
}

#[test]
fn a_scan_returns_every_lasting_member_while_the_set_grows() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        let lasting = fill(&mut client, "s", "m", 3000);
        let (mut cursor, mut seen) = ("0".to_owned(), BTreeSet::new());
        for round in 0.. {
            let page = client.call(&format!("SSCAN s {cursor} MATCH m* COUNT 100"));
            seen.extend(page.items()[1].texts().into_iter().map(str::to_owned));
            cursor = page.items()[0].text().to_owned();
            if cursor == "0" {
                break;
            }
            client.pipeline(&Vec::from_iter((0..50).map(|at| format!("SADD s new{round}.{at}"))));
        }
        assert_eq!(seen, lasting);
    });
}

#[test]
fn sets_combine_across_encodings_and_a_stored_result_replaces_its_target() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        fill(&mut client, "table", "", 1000);
        client.pipeline(&["SADD ints 3 -1 2", "SADD pack 2 3 03 x", "SET out text EX 1000"]);
        client.check("SINTER table ints pack", "*2\r\n$1\r\n2\r\n$1\r\n3\r\n");
        client.check("SINTERCARD 2 table pack LIMIT 1", ":1\r\n");
        client.check("SDIFF ints missing table", "*1\r\n$2\r\n-1\r\n");
        assert!(client.call("SINTER missing out").is_error());
        client.check("SUNIONSTORE out table ints pack", ":1003\r\n");
        client.check("TTL out", ":-1\r\n");
        client.check("SINTERSTORE out out pack table", ":2\r\n");
        assert_eq!(encoding(&mut client, "out"), "intset");
        client.check("SDIFFSTORE out out out", ":0\r\n");
        client.check("EXISTS out", ":0\r\n");
    });
}

#[test]
fn a_move_to_a_key_of_the_wrong_type_changes_nothing() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.pipeline(&["SADD from a", "SET text t"]);
        assert!(client.call("SMOVE from text a").is_error());
        client.check("SMOVE missing text a", ":0\r\n");
        client.check("SMOVE from from a", ":1\r\n");
        client.check("SMOVE from to a", ":1\r\n");
        client.check("EXISTS from", ":0\r\n");
        client.check("SMISMEMBER to a b", "*2\r\n:1\r\n:0\r\n");
    });
}
