//! Pub/Sub and keyspace notifications.

use crate::support::{Client, Server, Value, at_1_and_4_shards, eventually};

fn subscriber(server: &Server, line: &str) -> Client {
    let mut client = server.connect();
    client.send(&[line]);
    line.split(' ').skip(1).for_each(|_| drop(client.read()));
    client
}

/// The channel and the text of the next message.
fn next_message(client: &mut Client) -> String {
    let message = client.read();
    message.texts()[message.items().len() - 2..].join(" ")
}

#[test]
fn channels_patterns_and_sharded_channels_are_counted_over_the_whole_server() {
    at_1_and_4_shards(|server| {
        let mut listeners =
            ["SUBSCRIBE news", "SUBSCRIBE news art", "PSUBSCRIBE n*", "SSUBSCRIBE news"]
                .map(|line| subscriber(server, line));
        let mut client = server.connect();
        client.check("PUBSUB NUMSUB news none", "*4\r\n$4\r\nnews\r\n:2\r\n$4\r\nnone\r\n:0\r\n");
        client.check("PUBSUB NUMPAT", ":1\r\n");
        client.check("PUBSUB CHANNELS a*", "*1\r\n$3\r\nart\r\n");
        client.check("PUBLISH news hi", ":3\r\n");
        client.check("SPUBLISH news ho", ":1\r\n");
        assert_eq!(listeners[1].read().texts(), ["message", "news", "hi"]);
        assert_eq!(listeners[2].read().texts(), ["pmessage", "n*", "news", "hi"]);
        assert_eq!(listeners[3].read().texts(), ["smessage", "news", "ho"]);
        drop(listeners);
        eventually("they are gone", || client.call("PUBLISH news hi") == Value::Integer(0));
    });
}

#[test]
fn a_resp2_subscriber_may_do_little_else_until_it_leaves() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.send(&["SUBSCRIBE a", "GET a", "PING", "UNSUBSCRIBE", "UNSUBSCRIBE", "PING"]);
        client.expect("*3\r\n$9\r\nsubscribe\r\n$1\r\na\r\n:1\r\n");
        assert!(client.read().text().starts_with("ERR Can't execute 'get': only (P|S)SUBSCRIBE"));
        client
            .expect("*2\r\n$4\r\npong\r\n$0\r\n\r\n*3\r\n$11\r\nunsubscribe\r\n$1\r\na\r\n:0\r\n");
        client.expect("*3\r\n$11\r\nunsubscribe\r\n$-1\r\n:0\r\n+PONG\r\n");
    });
}

#[test]
fn a_message_to_oneself_follows_the_whole_reply() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect_resp3();
        client.send(&["SUBSCRIBE a", "MULTI", "PUBLISH a hi", "INCR n", "EXEC", "UNSUBSCRIBE"]);
        client.expect(">3\r\n$9\r\nsubscribe\r\n$1\r\na\r\n:1\r\n+OK\r\n+QUEUED\r\n+QUEUED\r\n*2\r\n:1\r\n:1\r\n");
        client.expect(">3\r\n$7\r\nmessage\r\n$1\r\na\r\n$2\r\nhi\r\n>3\r\n$11\r\nunsubscribe\r\n");
    });
}

#[test]
fn all_subscribers_hear_one_order_that_keeps_each_publishers() {
    at_1_and_4_shards(|server| {
        server.connect().check("CONFIG SET notify-keyspace-events E$", "+OK\r\n");
        let listeners = [(); 3].map(|()| subscriber(server, "PSUBSCRIBE *"));
        std::thread::scope(|scope| {
            for (name, mut client) in (0..4).map(|name| (name, server.connect())) {
                let line = move |n: usize| match n % 3 {
                    0 => format!("SET {name}:{n} x"),
                    _ => format!("PUBLISH channel{n} {name}:{n}"),
                };
                let lines: Vec<_> = (0..600).map(line).collect();
                scope
                    .spawn(move || lines.chunks(20).for_each(|chunk| drop(client.pipeline(chunk))));
            }
        });
        let heard = listeners.map(|mut client| {
            (0..2400).map(|_| client.read().texts()[3].to_owned()).collect::<Vec<_>>()
        });
        assert!(heard.iter().all(|order| *order == heard[0]));
        for name in 0..4 {
            let own = heard[0].iter().filter_map(|text| text.strip_prefix(&format!("{name}:")));
            assert!(own.map(|n| n.parse::<usize>().unwrap()).eq(0..600), "publisher {name}");
        }
    });
}

#[test]
fn messages_come_only_between_the_two_confirmations_and_none_that_was_counted_is_lost() {
    at_1_and_4_shards(|server| {
        let (mut publisher, mut client) = (server.connect(), server.connect());
        let mut heard = 0;
        let counted = std::thread::scope(|scope| {
            let publishing = scope.spawn(|| {
                let replies = (0..300).flat_map(|_| publisher.pipeline(&["PUBLISH a x"; 8]));
                replies.map(|reply| reply.integer()).sum::<i64>()
            });
            while !publishing.is_finished() {
                client.send(&["SUBSCRIBE a"]);
                client.expect("*3\r\n$9\r\nsubscribe\r\n$1\r\na\r\n:1\r\n");
                client.send(&["UNSUBSCRIBE a", "PING"]);
                while client.read().items()[0].text() == "message" {
                    heard += 1;
                }
                client.expect("+PONG\r\n");
            }
            publishing.join().unwrap()
        });
        assert_eq!(heard, counted);
    });
}

#[test]
fn a_subscriber_that_never_reads_is_dropped_at_its_limit() {
    at_1_and_4_shards(|server| {
        let (_deaf, mut publisher) = (subscriber(server, "SUBSCRIBE a"), server.connect());
        publisher.call_args(&["CONFIG", "SET", "client-output-buffer-limit", "pubsub 1mb 0 0"]);
        let line = format!("PUBLISH a {}", "x".repeat(100_000));
        eventually("it is dropped", || publisher.call(&line) == Value::Integer(0));
        assert_eq!(publisher.info("client_output_buffer_limit_disconnections"), "1");
    });
}

#[test]
fn keys_and_fields_that_expire_unread_are_announced() {
    at_1_and_4_shards(|server| {
        let (mut listener, mut client) =
            (subscriber(server, "PSUBSCRIBE __key*"), server.connect());
        client.pipeline(&["CONFIG SET notify-keyspace-events KAnm", "GET a", "SET a 1 PX 1"]);
        for event in ["keymiss", "new", "set", "expire", "expired"] {
            assert_eq!(next_message(&mut listener), format!("__keyspace@0__:a {event}"));
        }
        client.pipeline(&[
            "CONFIG SET notify-keyspace-events EA",
            "SELECT 2",
            "HSET h f v",
            "HPEXPIRE h 1 FIELDS 1 f",
        ]);
        for event in ["hset", "hexpire", "hexpired", "del"] {
            assert_eq!(next_message(&mut listener), format!("__keyevent@2__:{event} h"));
        }
    });
}
