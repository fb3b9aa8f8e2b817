//! The commands that work on keys of any type, and the databases.

use std::collections::HashSet;
use std::ops::Range;

use crate::support::{Client, at_1_and_4_shards};

/// Sends `command` once for each number, which takes the place of `#`.
pub fn for_each(client: &mut Client, numbers: Range<usize>, command: &str) {
    let lines: Vec<_> = numbers.map(|i| command.replace('#', &i.to_string())).collect();
    assert_eq!(client.pipeline(&lines).iter().find(|reply| reply.is_error()), None);
}

#[test]
fn exists_counts_a_repeated_key_each_time_and_del_once() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.check("MSET a 1 b 2 c 3 d 4", "+OK\r\n");
        client.check("EXISTS a b a none", ":3\r\n");
        client.check("TOUCH a b c none", ":3\r\n");
        client.check("DEL a b a none", ":2\r\n");
        client.check("UNLINK a c", ":1\r\n");
        client.send(&["TYPE c", "TYPE d", "DBSIZE"]);
        client.expect("+none\r\n+string\r\n:1\r\n");
    });
}

#[test]
fn rename_copy_and_move_carry_the_value_and_its_deadline() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.check("SET k0 v EXAT 9000000000", "+OK\r\n");
        for i in 0..20 {
            client.check(&format!("RENAME k{i} k{}", i + 1), "+OK\r\n");
        }
        client.check("RENAME k0 k1", "-ERR no such key\r\n");
        client.check("COPY k20 twin", ":1\r\n");
        client.check("APPEND twin 2", ":2\r\n");
        client.check("COPY k20 twin", ":0\r\n");
        client.check("RENAMENX k20 twin", ":0\r\n");
        client.check("MOVE twin 5", ":1\r\n");
        client.send(&["DBSIZE", "GET k20", "SELECT 5", "GET twin", "EXPIRETIME twin"]);
        client.expect(":1\r\n$1\r\nv\r\n+OK\r\n$2\r\nv2\r\n:9000000000\r\n");
    });
}

#[test]
fn databases_are_flushed_and_swapped_on_every_shard() {
    at_1_and_4_shards(|server| {
        let (mut zero, mut last) = (server.connect(), server.connect());
        last.check("SELECT 15", "+OK\r\n");
        last.check("SELECT 16", "-ERR DB index is out of range\r\n");
        for_each(&mut zero, 0..100, "SET k# v");
        for_each(&mut last, 0..30, "SET k# v");
        zero.send(&["SWAPDB 0 15", "DBSIZE", "FLUSHDB", "DBSIZE"]);
        zero.expect("+OK\r\n:30\r\n+OK\r\n:0\r\n");
        last.check("DBSIZE", ":100\r\n");
        zero.check("FLUSHALL ASYNC", "+OK\r\n");
        last.check("DBSIZE", ":0\r\n");
    });
}

#[test]
fn keys_and_randomkey_look_at_every_shard() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.check("RANDOMKEY", "$-1\r\n");
        client.check("SET k0 v", "+OK\r\n");
        assert!(client.pipeline(&["RANDOMKEY"; 20]).iter().all(|key| key.text() == "k0"));

        for_each(&mut client, 0..20, "SET k# v");
        assert_eq!(client.call("KEYS k1?").items().len(), 10);
        let drawn: HashSet<_> = client.pipeline(&["RANDOMKEY"; 3000]).into_iter().collect();
        assert_eq!(drawn, client.call("KEYS *").items().iter().cloned().collect());
    });
}

/// Scans for the `stay` keys to the end, calling `between` after each step.
fn scan(client: &mut Client, mut between: impl FnMut(&mut Client, usize)) -> HashSet<String> {
    let (mut cursor, mut seen) = (0u64, HashSet::new());
    for step in 0..100_000 {
        let reply = client.call(&format!("SCAN {cursor} MATCH stay* COUNT 50"));
        seen.extend(reply.items()[1].texts().into_iter().map(String::from));
        cursor = reply.items()[0].text().parse().unwrap();
        assert!(cursor < 1 << 53, "JavaScript clients would round the cursor {cursor}");
        if cursor == 0 {
            return seen;
        }
        between(client, step);
    }
    panic!("the scan does not end");
}

#[test]
fn scan_returns_every_lasting_key_while_the_table_grows_and_shrinks() {
    let lasting: HashSet<_> = (0..2000).map(|i| format!("stay{i}")).collect();
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        for_each(&mut client, 0..2000, "SET stay# v");
        for change in ["SET come# v", "DEL come#"] {
            let seen = scan(&mut client, |client, step| {
                if step < 20 {
                    for_each(client, step * 1500..(step + 1) * 1500, change);
                }
            });
            assert!(seen == lasting, "saw {} keys during {change}", seen.len());
        }
    });
}
