//! Clients on different cores race over keys on different shards, and must see one order.

use std::collections::HashSet;
use std::sync::atomic::{AtomicI64, Ordering};
use std::thread;

use crate::support::{Client, Server, Value, at_1_and_4_shards};

const KEYS: [&str; 8] = ["a", "b", "c", "d", "e", "f", "g", "h"];
const ROUNDS: usize = 150;

type Role<'a> = &'a (dyn Fn(&mut Client, usize) + Sync);

/// Runs two clients in each role, all at once. A role is called with a number unique to the call.
fn race(server: &Server, roles: &[Role<'_>]) {
    let clients: Vec<_> = roles.iter().chain(roles).map(|role| (role, server.connect())).collect();
    thread::scope(|scope| {
        for (index, (role, mut client)) in clients.into_iter().enumerate() {
            scope.spawn(move || (0..ROUNDS).for_each(|i| role(&mut client, index * ROUNDS + i)));
        }
    });
}

fn on_all_keys(command: &str) -> String {
    format!("{command} {}", KEYS.join(" "))
}

fn set_all(command: &str, value: usize) -> String {
    format!("{command} {}", KEYS.map(|key| format!("{key} {value}")).join(" "))
}

fn assert_all_equal(client: &mut Client, _: usize) {
    for reply in client.pipeline(&vec![on_all_keys("MGET"); 4]) {
        assert!(reply.items().iter().all(|value| *value == reply.items()[0]), "torn: {reply:?}");
    }
}

#[test]
fn mget_never_sees_half_of_an_mset_a_del_or_a_flush() {
    at_1_and_4_shards(|server| {
        let write = |client: &mut Client, n| client.check(&set_all("MSET", n), "+OK\r\n");
        let claim =
            |client: &mut Client, n| assert!(!client.call(&set_all("MSETNX", n)).is_error());
        let remove = |client: &mut Client, _| {
            let counts =
                client.pipeline(&[on_all_keys("DEL"), on_all_keys("EXISTS"), "DBSIZE".into()]);
            assert!(counts.iter().all(|count| [0, 8].contains(&count.integer())), "{counts:?}");
            client.check("FLUSHDB", "+OK\r\n");
        };
        race(server, &[&write, &claim, &remove, &assert_all_equal]);
    });
}

#[test]
fn mget_never_sees_half_of_a_swapdb() {
    at_1_and_4_shards(|server| {
        server.connect().check(&set_all("MSET", 1), "+OK\r\n");
        race(server, &[&|client, _| client.check("SWAPDB 0 1", "+OK\r\n"), &assert_all_equal]);
    });
}

#[test]
fn a_renamed_key_is_always_in_exactly_one_place() {
    at_1_and_4_shards(|server| {
        server.connect().check("SET a token", "+OK\r\n");
        let pass_on = |client: &mut Client, n: usize| {
            let rename = |i: usize| format!("RENAME {} {}", KEYS[i], KEYS[(i + n) % 8]);
            client.pipeline(&(0..8).map(rename).collect::<Vec<_>>());
        };
        let count = |client: &mut Client, _| {
            client.send(&[on_all_keys("EXISTS"), "DBSIZE".into()]);
            client.expect(":1\r\n:1\r\n");
            assert_eq!(client.call("KEYS *").items().len(), 1);
        };
        race(server, &[&pass_on, &count]);
    });
}

#[test]
fn other_clients_see_a_pipeline_s_writes_in_the_order_sent() {
    at_1_and_4_shards(|server| {
        let forwards = KEYS.map(|key| format!("INCR {key}"));
        let backwards: Vec<_> = KEYS.iter().rev().map(|key| format!("INCRBY {key} 0")).collect();
        let write = |client: &mut Client, _| drop(client.pipeline(&forwards));
        // A key is raised after those before it, and here is read before them.
        let read = |client: &mut Client, _| {
            let counts = client.pipeline(&backwards);
            assert!(counts.is_sorted_by_key(Value::integer), "out of order: {counts:?}");
        };
        race(server, &[&write, &read]);
    });
}

#[test]
fn a_write_that_was_answered_is_seen_from_every_core() {
    at_1_and_4_shards(|server| {
        let answered = KEYS.map(|_| AtomicI64::new(0));
        let raise = |client: &mut Client, n: usize| {
            let earlier = answered[n % 8].load(Ordering::SeqCst);
            let count = client.call(&format!("INCR {}", KEYS[n % 8])).integer();
            assert!(count > earlier, "{count} came after {earlier}");
            answered[n % 8].fetch_max(count, Ordering::SeqCst);
        };
        race(server, &[&raise, &raise, &raise]);
        let total: i64 = answered.iter().map(|count| count.load(Ordering::SeqCst)).sum();
        assert_eq!(total, 6 * ROUNDS as i64, "an increment was lost or repeated");
    });
}

#[test]
fn a_pipeline_keeps_its_order_around_commands_that_span_shards() {
    at_1_and_4_shards(|server| {
        let chain = |client: &mut Client, n| {
            let lines =
                ["SET x# 1", "RENAME x# y#", "INCR y#", "COPY y# z#", "INCR z#", "DEL x# y#"];
            client.send(&lines.map(|line| line.replace('#', &format!("{n}"))));
            client.expect("+OK\r\n+OK\r\n:2\r\n:1\r\n:3\r\n:1\r\n");
        };
        race(server, &[&chain, &chain]);
        let mut client = server.connect();
        let keys = client.call("KEYS *");
        let values = client.call(&format!("MGET {}", keys.texts().join(" ")));
        assert_eq!(values.items().len(), 4 * ROUNDS);
        assert_eq!(HashSet::from_iter(values.texts()), HashSet::from(["3"]));
    });
}
