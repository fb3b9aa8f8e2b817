//! SORT and SORT_RO.

use crate::support::at_1_and_4_shards;

#[test]
fn every_kind_of_collection_sorts_by_number_or_by_bytes() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.pipeline(&[
            "RPUSH list 10 -1.5 9 1e1",
            "SADD set 10 -1.5 9 1e1",
            "ZADD zset 1 10 2 -1.5 3 9 4 1e1",
        ]);
        for key in ["list", "set", "zset"] {
            for (options, expected) in [
                ("", &["-1.5", "9", "10", "1e1"][..]),
                ("DESC LIMIT 1 2", &["10", "9"]),
                ("ALPHA", &["-1.5", "10", "1e1", "9"]),
                ("LIMIT 3 9223372036854775807", &["1e1"]),
                ("LIMIT 9223372036854775807 -1", &[]),
            ] {
                let line = format!("SORT_RO {key} {options}");
                assert_eq!(client.call(line.trim_end()).texts(), expected, "{line}");
            }
        }
        for key in ["list", "zset"] {
            let unsorted = client.call(&format!("SORT {key} BY nosort DESC LIMIT 1 2"));
            assert_eq!(unsorted.texts(), ["9", "-1.5"]);
        }
    });
}

#[test]
fn patterns_reach_strings_and_fields_on_every_shard() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        for id in 0..50 {
            client.pipeline(&[
                format!("SADD ids {id}"),
                format!("SET weight:{id} {}", -id),
                format!("HSET user:{id} name n{id}"),
            ]);
        }
        let sort = "SORT ids BY weight:* GET user:*->name GET weight:*->name GET #";
        client.check(&format!("{sort} LIMIT 0 1"), "*3\r\n$3\r\nn49\r\n$-1\r\n$2\r\n49\r\n");
        client.check(&format!("{sort} STORE out"), ":150\r\n");
        assert_eq!(client.call("LRANGE out -3 -1").texts(), ["n0", "", "0"]);
        assert_eq!(client.call("SORT ids BY user:*->name ALPHA LIMIT 1 2").texts(), ["1", "10"]);
    });
}

#[test]
fn a_failed_sort_leaves_its_target_and_an_empty_one_deletes_it() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.pipeline(&["RPUSH words 1 two", "SET out kept"]);
        client.check(
            "SORT words LIMIT 0 0 STORE out",
            "-ERR One or more scores can't be converted into double\r\n",
        );
        client.check("SORT_RO words ALPHA STORE out", "-ERR syntax error\r\n");
        client.check("GET out", "$4\r\nkept\r\n");
        client.check("SORT missing STORE out", ":0\r\n");
        client.check("EXISTS out", ":0\r\n");
    });
}

#[test]
fn a_target_may_be_named_like_an_option() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.call("RPUSH list 2 1");
        for target in ["store", "get", "by", "limit", "alpha"] {
            client.check(&format!("SORT list STORE get STORE {target} DESC"), ":2\r\n");
            assert_eq!(client.call(&format!("LRANGE {target} 0 -1")).texts(), ["2", "1"]);
        }
    });
}
