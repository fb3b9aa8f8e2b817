//! Connections keep all their state as they move between cores, and commands hold only the cores
//! that they need.

use crate::support::{Client, Launch, Server, Value, eventually, on_both_drivers};
use std::collections::BTreeSet;

const OK: &str = "+OK\r\n";

fn count(client: &mut Client, field: &str) -> u64 {
    client.info(field).parse().unwrap()
}

/// Keeps the server busy until a few connections have each moved many times, on average.
pub fn shuffle(client: &mut Client) {
    let goals = [("total_connections_moved", 60), ("total_regroupings", 5)];
    for (field, goal) in goals.map(|(field, more)| (field, count(client, field) + more)) {
        eventually(field, || (0..100).any(|_| count(client, field) >= goal));
    }
}

#[test]
fn transactions_watches_subscriptions_tracking_and_waits_survive_moves() {
    on_both_drivers(
        || Launch::minium(4),
        |server| {
            let [mut main, mut queued, mut watcher, mut subscriber, mut blocked, mut partial] =
                [(); 6].map(|()| server.connect());
            let mut tracker = server.connect_resp3();
            queued.pipeline(&["SELECT 3", "MULTI", "INCR a", "INCR b"]);
            watcher.check("WATCH cached", OK);
            subscriber.call("SUBSCRIBE news");
            tracker.pipeline(&["CLIENT TRACKING ON", "GET cached"]);
            blocked.send(&["BLPOP x y z 0", "ECHO next"]);
            partial.send_raw("*2\r\n$4\r\nECHO\r\n$4\r\nha");
            shuffle(&mut main);

            main.pipeline(&["SET cached 1", "PUBLISH news hello", "RPUSH z job"]);
            queued.check("EXEC", "*2\r\n:1\r\n:1\r\n");
            queued.check("DBSIZE", ":2\r\n");
            assert!(watcher.pipeline(&["MULTI", "PING", "EXEC"])[2].is_null());
            assert_eq!(subscriber.read().texts(), ["message", "news", "hello"]);
            tracker.expect(">2\r\n$10\r\ninvalidate\r\n*1\r\n$6\r\ncached\r\n");
            blocked.expect("*2\r\n$1\r\nz\r\n$3\r\njob\r\n$4\r\nnext\r\n");
            partial.send_raw("lf\r\n");
            partial.expect("$4\r\nhalf\r\n");
        },
    );
}

#[test]
fn a_subscriber_that_moves_gets_every_message_once_and_in_order() {
    let server = Server::with_shards(4);
    let (mut publisher, mut sent) = (server.connect(), 0);
    let mut subscribers = [(); 4].map(|()| server.connect());
    subscribers.iter_mut().for_each(|subscriber| _ = subscriber.call("SUBSCRIBE news"));
    eventually("many moves", || {
        for _ in 0..50 {
            publisher.check(&format!("PUBLISH news {sent}"), ":4\r\n");
            sent += 1;
        }
        count(&mut publisher, "total_connections_moved") > 200
    });
    for subscriber in &mut subscribers {
        (0..sent).for_each(|number| assert_eq!(subscriber.read().texts()[2], number.to_string()));
    }
}

#[test]
fn an_idle_server_gathers_its_connections_on_one_core() {
    let server = Server::with_flags(4, &["--core-packing", "no"]);
    let mut clients: Vec<_> = (0..8).map(|_| server.connect()).collect();
    assert_eq!(clients[0].info("active_cores"), "4");
    clients[0].check("CONFIG SET core-packing yes", OK);
    eventually("one core has them all", || clients[0].info("shard0").contains("clients=8,"));
    assert_eq!(clients[0].info("active_cores"), "1");
    clients.iter_mut().for_each(|client| client.check("PING", "+PONG\r\n"));
}

/// The replies, and whether any of the commands held several cores.
fn run_and_watch(client: &mut Client, lines: &[&str]) -> (Vec<Value>, bool) {
    let before = count(client, "multicore_reserved_groups");
    let replies = lines.iter().map(|line| client.call(line)).collect();
    // The first INFO has held all four since it counted.
    (replies, count(client, "multicore_reserved_groups") > before + 4)
}

#[test]
fn counting_scanning_and_reading_settings_hold_no_other_core() {
    let server = Server::with_flags(4, &["--core-packing", "no"]);
    let mut client = server.connect();
    client.pipeline(&Vec::from_iter((0..1000).map(|key| format!("SET {key} v"))));
    let (replies, held) = run_and_watch(&mut client, &["DBSIZE", "CONFIG GET databases"]);
    assert_eq!((replies[0].integer(), replies[1].texts()[1], held), (1000, "16", false));
    let counts = client.pipeline(&["DBSIZE", "SET new v", "DBSIZE", "DEL new", "DBSIZE"]);
    assert_eq!([0, 2, 4].map(|at| counts[at].integer()), [1000, 1001, 1000]);
    assert!(client.info("cmdstat_dbsize").starts_with("calls=4,"));

    let (mut cursor, mut seen) = (String::from("0"), BTreeSet::new());
    loop {
        let (replies, held) = run_and_watch(&mut client, &[&format!("SCAN {cursor} COUNT 100")]);
        assert_eq!(held, cursor == "0");
        seen.extend(replies[0].items()[1].texts().into_iter().map(String::from));
        cursor = replies[0].items()[0].text().into();
        if cursor == "0" {
            break;
        }
    }
    assert_eq!(seen.len(), 1000);
}

#[test]
fn a_function_holds_every_core_only_if_its_library_has_state_or_other_keys() {
    let server = Server::with_flags(4, &["--core-packing", "no"]);
    let mut client = server.connect();
    for (top, body, holds_all) in [
        ("local step = 1", "return redis.call('incrby', keys[1], step)", false),
        ("local calls = 0", "calls = calls + 1 return calls", true),
        ("", "return redis.call('incr', keys[1] .. ':other')", true),
        ("", "return redis.call('incrby', keys[1], 1) - 2", false),
    ] {
        let source =
            format!("#!lua name=l\n{top} redis.register_function('f', function(keys) {body} end)");
        assert_eq!(client.call_args(&["FUNCTION", "LOAD", "REPLACE", &source]).text(), "l");
        let (replies, held) = run_and_watch(&mut client, &["FCALL f 1 k", "FCALL F 1 k"]);
        assert_eq!((replies[0].integer(), replies[1].integer(), held), (1, 2, holds_all), "{body}");
    }
    client.check("FUNCTION FLUSH", OK);
    client.check("FCALL f 1 k", "-ERR Function not found\r\n");
}

#[test]
fn many_connections_commands_on_two_keys_each_do_not_add_up_to_every_core() {
    let server = Server::with_flags(32, &["--core-packing", "no"]);
    let mut clients: Vec<_> = (0..256).map(|_| server.connect()).collect();
    for (key, client) in clients.iter_mut().enumerate() {
        client.check(&format!("SET from:{key} v"), OK);
    }
    // Each core then finds eight requests waiting.
    server.signal(libc::SIGSTOP);
    for (key, client) in clients.iter_mut().enumerate() {
        client.send(&[format!("COPY from:{key} to:{key}")]);
    }
    server.signal(libc::SIGCONT);
    clients.iter_mut().for_each(|client| client.expect(":1\r\n"));
    let sections = count(&mut clients[0], "multicore_sections");
    let groups = count(&mut clients[0], "multicore_reserved_groups");
    assert!(sections > 0 && groups < 7 * sections, "{groups} groups in {sections} sections");
}
