//! The sorted set commands.

use crate::support::{Client, Server, at_1_and_4_shards, eventually};

/// A client that has sent `line`, and is the `position`th to be blocked.
fn blocked(server: &Server, line: &str, position: usize) -> Client {
    let (mut client, mut observer) = (server.connect(), server.connect());
    client.send(&[line]);
    eventually("the client blocks", || observer.info("blocked_clients") == position.to_string());
    client
}

#[test]
fn blocked_pops_are_served_in_order_of_arrival_after_the_whole_command() {
    at_1_and_4_shards(|server| {
        let mut lowest = blocked(server, "BZPOPMIN a b c jobs 0", 1);
        let mut highest = blocked(server, "BZPOPMAX jobs 0", 2);
        let mut several = blocked(server, "BZMPOP 0 2 d jobs MAX COUNT 5", 3);
        let mut late = blocked(server, "BZPOPMIN jobs 0", 4);

        let mut feeder = server.connect();
        feeder.check("ZADD jobs 2 two 4 four 1 one 3 three", ":4\r\n");

        assert_eq!(lowest.read().texts(), ["jobs", "one", "1"]);
        assert_eq!(highest.read().texts(), ["jobs", "four", "4"]);
        several.expect("*2\r\n$4\r\njobs\r\n*2\r\n");
        assert_eq!(several.read().texts(), ["three", "3"]);
        assert_eq!(several.read().texts(), ["two", "2"]);
        late.expect_silence();
        feeder.check("EXISTS jobs", ":0\r\n");
    });
}

#[test]
fn a_blocked_pop_ignores_other_types_and_wakes_for_a_stored_result() {
    at_1_and_4_shards(|server| {
        let mut waiter = blocked(server, "BZPOPMIN target 0", 1);
        let mut feeder = server.connect();
        feeder.check("SET target text", "+OK\r\n");
        waiter.expect_silence();

        feeder.check("ZADD source 1.5 member", ":1\r\n");
        feeder.check("ZUNIONSTORE target 1 source WEIGHTS 2", ":1\r\n");
        assert_eq!(waiter.read().texts(), ["target", "member", "3"]);
    });
}

#[test]
fn a_blocked_pop_times_out_with_a_null() {
    at_1_and_4_shards(|server| {
        server.connect().check("BZPOPMAX a b 0.01", "*-1\r\n");
        server.connect_resp3().check("BZMPOP 0.01 2 a b MIN", "_\r\n");
    });
}

#[test]
fn a_bad_score_or_sum_changes_nothing() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.check("ZADD board 1 ann nan bob", "-ERR value is not a valid float\r\n");
        client.check("ZADD board XX 1 ann", ":0\r\n");
        client.check("EXISTS board", ":0\r\n");
        client.check("ZADD board inf ann", ":1\r\n");
        client.check("ZINCRBY board -inf ann", "-ERR resulting score is not a number (NaN)\r\n");
        client.check("ZSCORE board ann", "$3\r\ninf\r\n");
    });
}

#[test]
fn a_large_set_is_ranked_scanned_sampled_and_trimmed() {
    const MEMBERS: usize = 5000;
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        let scrambled = (0..MEMBERS).map(|index| index * 7919 % MEMBERS);
        client.pipeline(&Vec::from_iter(scrambled.map(|n| format!("ZADD board {n} m{n}"))));
        client.check("OBJECT ENCODING board", "$8\r\nskiplist\r\n");
        client.check("ZREVRANK board m1000", ":3999\r\n");
        let page = client.call("ZRANGE board (3000 -inf BYSCORE REV LIMIT 1000 2");
        assert_eq!(page.texts(), ["m1999", "m1998"]);

        let (mut cursor, mut scanned) = ("0".to_owned(), std::collections::HashSet::new());
        while scanned.is_empty() || cursor != "0" {
            let page = client.call(&format!("ZSCAN board {cursor} COUNT 100"));
            cursor = page.items()[0].text().into();
            for pair in page.items()[1].texts().chunks(2) {
                assert_eq!(pair[0], format!("m{}", pair[1]));
                assert!(scanned.insert(pair[0].to_owned()));
            }
        }
        assert_eq!(scanned.len(), MEMBERS);

        for count in [10, MEMBERS - 10] {
            let (sample, mut unpicked) =
                (client.call(&format!("ZRANDMEMBER board {count}")), scanned.clone());
            assert!(sample.texts().into_iter().all(|member| unpicked.remove(member)));
            assert_eq!(unpicked.len(), MEMBERS - count);
        }

        client.check("ZREMRANGEBYRANK board 1 -2", ":4998\r\n");
        assert_eq!(client.call("ZPOPMAX board 9").texts(), ["m4999", "4999", "m0", "0"]);
        client.check("EXISTS board", ":0\r\n");
    });
}

#[test]
fn a_difference_with_many_small_sets_leaves_the_rest() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.pipeline(&Vec::from_iter((0..40).map(|n| format!("ZADD all {n} {n}"))));
        client.pipeline(&Vec::from_iter((1..39).map(|n| format!("SADD small{n} {n} other"))));
        let smalls = String::from_iter((1..39).map(|n| format!(" small{n}")));
        assert_eq!(client.call(&format!("ZDIFF 39 all{smalls}")).texts(), ["0", "39"]);
    });
}

#[test]
fn a_copied_range_keeps_the_sign_of_zero_only_once_it_is_a_skiplist() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.check("CONFIG SET zset-max-listpack-entries 1", "+OK\r\n");
        client.check("ZADD source -0 a -0 b", ":2\r\n");
        client.check("ZRANGESTORE copy source 0 -1", ":2\r\n");
        assert_eq!(client.call("ZMSCORE copy a b").texts(), ["-0", "-0"]);
        client.check("ZRANGESTORE copy source 1 -1 BYSCORE REV", ":2\r\n");
        assert_eq!(client.call("ZMSCORE copy a b").texts(), ["-0", "0"]);
    });
}
