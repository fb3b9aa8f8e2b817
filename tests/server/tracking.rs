//! Client-side caching.

use crate::support::{Client, Server, Value, at_1_and_4_shards, eventually};

fn tracker(server: &Server, options: &str) -> Client {
    let mut client = server.connect_resp3();
    client.check(&format!("CLIENT TRACKING ON {options}"), "+OK\r\n");
    client
}

/// The keys that have been invalidated so far, in order, with `*` for all of them.
fn invalidated(client: &mut Client) -> Vec<String> {
    client.send(&["PING"]);
    let mut keys = Vec::new();
    while let Value::Push(push) = client.read() {
        let names = if push[1].is_null() { vec!["*"] } else { push[1].texts() };
        keys.extend(names.into_iter().map(String::from));
    }
    keys
}

#[test]
fn a_key_that_was_read_is_invalidated_once() {
    at_1_and_4_shards(|server| {
        let (mut reader, mut writer) = (tracker(server, ""), server.connect());
        reader.pipeline(&["MGET a b", "SET c 1", "MULTI", "EXISTS d", "EXEC"]);
        writer.pipeline(&["SET b 1", "SET b 2", "MSET c 2 d 2 a 2"]);
        assert_eq!(invalidated(&mut reader), ["b", "d", "a"]);
        writer.call("FLUSHALL");
        assert_eq!(invalidated(&mut reader), ["*"]);
    });
}

#[test]
fn each_mode_tracks_what_it_says() {
    at_1_and_4_shards(|server| {
        let mut writer = server.connect();
        let cases: [(&str, &[&str], &[&str]); 5] = [
            ("OPTIN", &["GET a", "CLIENT CACHING YES", "GET b", "GET c"], &["b"]),
            ("OPTOUT", &["GET a", "CLIENT CACHING NO", "GET b", "GET c"], &["a", "c"]),
            ("NOLOOP", &["MGET a b", "SET a own"], &["b"]),
            ("BCAST", &[], &["a", "b", "c"]),
            ("BCAST PREFIX b PREFIX cc NOLOOP", &["SET bb own"], &["b"]),
        ];
        for (options, reads, expected) in cases {
            let mut reader = tracker(server, options);
            reader.pipeline(reads);
            writer.call("MSET a 1 b 1 c 1");
            assert_eq!(invalidated(&mut reader), expected, "{options}");
        }
    });
}

#[test]
fn invalidations_go_to_the_connection_redirected_to_while_it_lasts() {
    at_1_and_4_shards(|server| {
        let (mut target, mut writer) = (server.connect(), server.connect());
        let id = target.call("CLIENT ID").integer();
        target.call("SUBSCRIBE __redis__:invalidate");
        let mut reader = tracker(server, &format!("REDIRECT {id}"));
        reader.call("MGET a b");
        writer.call("SET a 1");
        target.expect("*3\r\n$7\r\nmessage\r\n$20\r\n__redis__:invalidate\r\n*1\r\n$1\r\na\r\n");
        writer.pipeline(&[format!("CLIENT KILL ID {id}"), "SET b 1".into()]);
        reader.expect(format!(">2\r\n$21\r\ntracking-redir-broken\r\n:{id}\r\n"));
    });
}

#[test]
fn a_resp2_subscriber_gets_no_invalidations_of_its_own() {
    at_1_and_4_shards(|server| {
        let (mut client, mut writer) = (server.connect(), server.connect());
        client.pipeline(&["CLIENT TRACKING ON BCAST", "SUBSCRIBE c"]);
        writer.pipeline(&["SET a 1", "PUBLISH c x"]);
        client.expect("*3\r\n$7\r\nmessage\r\n$1\r\nc\r\n$1\r\nx\r\n");
    });
}

#[test]
fn expiry_and_the_table_limit_invalidate_too() {
    at_1_and_4_shards(|server| {
        let (mut reader, mut other) = (tracker(server, "NOLOOP"), server.connect());
        reader.pipeline(&["MULTI", "SET a 1 PX 1", "GET a", "EXEC"]);
        reader.expect(">2\r\n$10\r\ninvalidate\r\n*1\r\n$1\r\na\r\n");
        reader.call("MGET a b c d e f g h");
        other.call("CONFIG SET tracking-table-max-keys 3");
        assert_eq!(invalidated(&mut reader).len(), 5);
        eventually("three are left", || other.info("tracking_total_keys") == "3");
    });
}

#[test]
fn a_cache_that_obeys_invalidations_is_never_left_stale() {
    at_1_and_4_shards(|server| {
        let (mut reader, mut writer) = (tracker(server, ""), server.connect());
        for round in 0..500 {
            let key = format!("key{}", round % 7);
            // The read and the write race. Whichever wins, the cache must end up right.
            writer.send(&[format!("SET {key} {round}")]);
            reader.send(&[format!("GET {key}")]);
            writer.expect("+OK\r\n");
            reader.send(&["PING"]);
            let mut cached = None;
            loop {
                match reader.read() {
                    Value::Status(_) => break,
                    Value::Push(_) => cached = None,
                    value => cached = Some(value),
                }
            }
            assert!(cached.is_none_or(|value| value == Value::bulk(round.to_string())), "{round}");
        }
    });
}
