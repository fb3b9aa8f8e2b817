//! MULTI, EXEC and WATCH.

use crate::support::{Client, Value, at_1_and_4_shards, eventually};

/// Runs `lines` as a transaction, and returns EXEC's reply.
fn transact(client: &mut Client, lines: &[impl AsRef<str>]) -> Value {
    client.check("MULTI", "+OK\r\n");
    let queued = client.pipeline(lines);
    assert!(queued.iter().all(|reply| *reply == Value::Status("QUEUED".into())), "{queued:?}");
    client.call("EXEC")
}

#[test]
fn a_command_that_fails_keeps_its_place_and_the_rest_run() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.send(&[
            "MULTI",
            "SET a x",
            "INCR a",
            "BLPOP none 0",
            "BLMOVE none b LEFT LEFT 0",
            "MGET a b",
            "EXEC",
        ]);
        client.expect(["+OK\r\n", &"+QUEUED\r\n".repeat(5), "*5\r\n+OK\r\n"].concat());
        client.expect("-ERR value is not an integer or out of range\r\n*-1\r\n$-1\r\n*2\r\n$1\r\nx\r\n$-1\r\n");
    });
}

#[test]
fn a_command_that_is_refused_discards_the_transaction() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        for refused in ["NOSUCH", "GET", "OBJECT NOSUCH", "SHUTDOWN NOSAVE"] {
            assert!(client.pipeline(&["MULTI", "SET a 1", refused])[2].is_error());
            client
                .check("EXEC", "-EXECABORT Transaction discarded because of previous errors.\r\n");
        }
        client.check("MULTI", "+OK\r\n");
        let cause = "wrong number of arguments for 'exec' command";
        client
            .check("EXEC now", format!("-EXECABORT Transaction discarded because of: {cause}\r\n"));
        client.check("EXEC", "-ERR EXEC without MULTI\r\n");
        client.check("EXISTS a", ":0\r\n");
    });
}

#[test]
fn six_hundred_keys_change_in_one_transaction() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        let mut lines: Vec<_> = (0..600).map(|n| format!("INCR key:{n}")).collect();
        lines.extend(["PUBLISH news done".into(), "DBSIZE".into()]);
        let expected = [vec![Value::Integer(1); 600], vec![Value::Integer(0), Value::Integer(600)]];
        assert_eq!(transact(&mut client, &lines).items(), expected.concat());
    });
}

#[test]
fn a_transaction_changes_its_connection_and_the_settings_as_it_goes() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.send(&[
            "MULTI",
            "SELECT 3",
            "CONFIG SET set-max-intset-entries 0",
            "SADD s 1",
            "EXEC",
            "OBJECT ENCODING s",
        ]);
        client.expect(
            "+OK\r\n+QUEUED\r\n+QUEUED\r\n+QUEUED\r\n*3\r\n+OK\r\n+OK\r\n:1\r\n$8\r\nlistpack\r\n",
        );
        server.connect().check("EXISTS s", ":0\r\n");
    });
}

#[test]
fn a_waiter_is_served_only_after_the_whole_transaction() {
    at_1_and_4_shards(|server| {
        let (mut waiter, mut feeder) = (server.connect(), server.connect());
        waiter.send(&["BLPOP list 0"]);
        eventually("it blocks", || feeder.info("blocked_clients") == "1");
        transact(&mut feeder, &["RPUSH list gone", "DEL list", "RPUSH list kept"]);
        assert_eq!(waiter.read().texts(), ["list", "kept"]);
    });
}

#[test]
fn every_kind_of_change_breaks_a_watch_and_nothing_else_does() {
    at_1_and_4_shards(|server| {
        let (mut watcher, mut other) = (server.connect(), server.connect());
        for (change, breaks) in [
            ("SET held 1", true),
            ("SET absent 1", true),
            ("DEL held", true),
            ("EXPIRE held 100", true),
            ("RENAME other absent", true),
            ("MOVE held 1", true),
            ("FLUSHALL", true),
            ("SWAPDB 0 1", true),
            ("SWAPDB 1 2", false),
            ("SET other 2", false),
            ("SETNX held 2", false),
            ("DEL absent", false),
            ("XGROUP CREATE stream group 0", false),
        ] {
            other.pipeline(&["FLUSHALL", "MSET held 1 other 1", "XADD stream 1-1 f v"]);
            watcher.check("WATCH held absent stream", "+OK\r\n");
            assert!(!other.call(change).is_error());
            assert_eq!(transact(&mut watcher, &["INCR elsewhere"]).is_null(), breaks, "{change}");
        }
    });
}

#[test]
fn a_watched_key_that_expires_breaks_the_watch_unless_it_already_had() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.send(&["SET key 1 PX 20", "WATCH key", "EXISTS key"]);
        client.expect("+OK\r\n+OK\r\n");
        let was_there = client.read() == Value::Integer(1);
        std::thread::sleep(std::time::Duration::from_millis(25));
        assert!(transact(&mut client, &["PING"]).is_null() || !was_there);
        client.check("SET key 1 PX 1", "+OK\r\n");
        std::thread::sleep(std::time::Duration::from_millis(3));
        client.check("WATCH key", "+OK\r\n");
        assert!(!transact(&mut client, &["PING"]).is_null());
    });
}

#[test]
fn a_watch_is_taken_off_its_keys_however_it_ends() {
    at_1_and_4_shards(|server| {
        let mut observer = server.connect();
        let endings: [&[&str]; 6] = [
            &["UNWATCH"],
            &["MULTI", "DISCARD"],
            &["MULTI", "EXEC"],
            &["MULTI", "GET", "EXEC"],
            &["RESET"],
            &["QUIT"],
        ];
        for ending in endings {
            let mut client = server.connect();
            client.check("WATCH a b c d e", "+OK\r\n");
            assert_eq!(observer.info("total_watched_keys"), "5");
            client.pipeline(&[&["WATCH f g h"], ending].concat());
            eventually("no key is watched", || observer.info("total_watched_keys") == "0");
        }
    });
}

#[test]
fn check_and_set_loses_no_update() {
    at_1_and_4_shards(|server| {
        server.connect().check("MSET a 0 b 0", "+OK\r\n");
        let add_one = |client: &mut Client| {
            let count: i64 = client.pipeline(&["WATCH a", "GET a"])[1].text().parse().unwrap();
            !transact(client, &[format!("SET a {}", count + 1), "INCR b".into()]).is_null()
        };
        std::thread::scope(|scope| {
            for mut client in (0..4).map(|_| server.connect()) {
                scope.spawn(move || (0..50).for_each(|_| while !add_one(&mut client) {}));
            }
        });
        assert_eq!(server.connect().call("MGET a b").texts(), ["200", "200"]);
    });
}

#[test]
fn a_queue_past_the_query_buffer_limit_closes_its_connection() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.pipeline(&["CONFIG SET client-query-buffer-limit 1mb", "MULTI"]);
        let set = format!("SET key {}", "x".repeat(600_000));
        client.check(&set, "+QUEUED\r\n");
        client.send(&[set]);
        client.expect_closed();
        assert_eq!(server.connect().info("client_query_buffer_limit_disconnections"), "1");
    });
}
