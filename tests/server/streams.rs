//! The stream commands.

use crate::support::{Client, Server, Value, at_1_and_4_shards, eventually};

/// The IDs in an array of entries.
fn ids(entries: &Value) -> Vec<&str> {
    entries.items().iter().map(|entry| entry.items()[0].text()).collect()
}

/// The IDs in a RESP2 reply of XREAD or XREADGROUP, which must be from `key` alone.
#[track_caller]
fn ids_from<'a>(reply: &'a Value, key: &str) -> Vec<&'a str> {
    let [stream] = reply.items() else { panic!("expected one stream, got {reply:?}") };
    assert_eq!(stream.items()[0].text(), key);
    ids(&stream.items()[1])
}

/// Adds the entries `1-0` to `count-0`.
fn fill(client: &mut Client, key: &str, count: usize) {
    let commands: Vec<_> = (1..=count).map(|ms| format!("XADD {key} {ms} n {ms}")).collect();
    assert!(!client.pipeline(&commands).iter().any(Value::is_error));
}

/// A new client, once it is waiting in `command`.
fn blocked_in(server: &Server, command: &str) -> Client {
    let (mut observer, mut client) = (server.connect(), server.connect());
    let before = observer.info("blocked_clients");
    client.send(&[command]);
    eventually("the client blocks", || observer.info("blocked_clients") != before);
    client
}

#[test]
fn ids_only_rise_and_a_refused_entry_creates_nothing() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client
            .check("XADD s 0-0 f v", "-ERR The ID specified in XADD must be greater than 0-0\r\n");
        client.check("XADD s * f v g", "-ERR wrong number of arguments for 'xadd' command\r\n");
        client.check("XADD s NOMKSTREAM * f v", "$-1\r\n");
        client.check("EXISTS s", ":0\r\n");
        client.check("XADD s 0-* f v", "$3\r\n0-1\r\n");
        let automatic = client.call("XADD s * f v");
        assert_eq!(automatic.text().strip_suffix("-0").map(str::len), Some(13));
        client.check("XSETID s 9000000000000-18446744073709551615", "+OK\r\n");
        assert!(client.call("XADD s 9000000000000-* f v").is_error());
        client.check("XADD s * f v", "$15\r\n9000000000001-0\r\n");
        client.check("XSETID s 18446744073709551615-18446744073709551615", "+OK\r\n");
        assert!(client.call("XADD s * f v").text().contains("exhausted"));
        client.check("XLEN s", ":3\r\n");
    });
}

#[test]
fn ranges_cross_nodes_in_both_directions_and_pass_over_deleted_entries() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        fill(&mut client, "s", 250);
        client.check("XDEL s 100 101 101 999", ":2\r\n");
        assert_eq!(ids(&client.call("XRANGE s (98 + COUNT 3")), ["99-0", "102-0", "103-0"]);
        assert_eq!(ids(&client.call("XREVRANGE s 102 98")), ["102-0", "99-0", "98-0"]);
        client.check("XRANGE s 7 7", "*1\r\n*2\r\n$3\r\n7-0\r\n*2\r\n$1\r\nn\r\n$1\r\n7\r\n");
        client.check("XRANGE s + -", "*0\r\n");
        assert_eq!(ids_from(&client.call("XREAD STREAMS none s + +"), "s"), ["250-0"]);
    });
}

#[test]
fn approximate_trimming_takes_whole_nodes_within_its_limit() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        fill(&mut client, "s", 450);
        client.check("XTRIM s MAXLEN ~ 0 LIMIT 199", ":100\r\n");
        client.check("XTRIM s MINID ~ 300", ":100\r\n");
        client.check("XTRIM s MAXLEN ~ 151", ":0\r\n");
        client.check("XTRIM s MAXLEN 151", ":99\r\n");
        client.check("XADD s MAXLEN 0 451 f v", "$5\r\n451-0\r\n");
        client.check("XLEN s", ":0\r\n");
        client.check("TYPE s", "+stream\r\n");
    });
}

#[test]
fn a_group_tracks_each_delivery_until_it_is_acknowledged() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        fill(&mut client, "s", 5);
        client.check("XGROUP CREATE s g 0", "+OK\r\n");
        let first = client.call("XREADGROUP GROUP g a COUNT 3 STREAMS s >");
        assert_eq!(ids_from(&first, "s"), ["1-0", "2-0", "3-0"]);
        assert_eq!(client.call("XINFO GROUPS s").items()[0].field("lag").integer(), 2);
        client.check("XACK s g 1 1 4", ":1\r\n");
        client.check("XDEL s 2 4", ":2\r\n");
        assert!(client.call("XINFO GROUPS s").items()[0].field("lag").is_null());
        client.check("XCLAIM s g b 3600000 3", "*0\r\n");
        client.check(
            "XAUTOCLAIM s g b 0 - JUSTID",
            "*3\r\n$3\r\n0-0\r\n*1\r\n$3\r\n3-0\r\n*1\r\n$3\r\n2-0\r\n",
        );
        assert!(ids_from(&client.call("XREADGROUP GROUP g a STREAMS s 0"), "s").is_empty());
        assert_eq!(ids_from(&client.call("XREADGROUP GROUP g b STREAMS s 0"), "s"), ["3-0"]);
        assert_eq!(client.call("XPENDING s g - + 9 b").items()[0].items()[3].integer(), 2);
        client.check("XGROUP DELCONSUMER s g b", ":1\r\n");
        client.check("XPENDING s g", "*4\r\n:0\r\n$-1\r\n$-1\r\n*-1\r\n");
    });
}

#[test]
fn a_new_entry_reaches_every_blocked_reader_but_one_consumer_of_a_group() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        fill(&mut client, "s", 1);
        client.check("XGROUP CREATE s g $", "+OK\r\n");
        client.check("XREAD BLOCK 1 STREAMS s $", "*-1\r\n");
        let plain = blocked_in(server, "XREAD BLOCK 0 STREAMS s $");
        let spread = blocked_in(server, "XREAD BLOCK 0 STREAMS a b c s $ 0 + $");
        let first = blocked_in(server, "XREADGROUP GROUP g first BLOCK 0 STREAMS s >");
        let mut second = blocked_in(server, "XREADGROUP GROUP g second BLOCK 0 STREAMS s >");
        assert_eq!(client.info("total_blocking_keys"), "4");
        assert_eq!(client.info("total_blocking_keys_on_nokey"), "1");
        client.check("XADD s 2 f v", "$3\r\n2-0\r\n");
        for mut reader in [plain, spread, first] {
            assert_eq!(ids_from(&reader.read(), "s"), ["2-0"]);
        }
        client.check("XADD s 3 f v", "$3\r\n3-0\r\n");
        assert_eq!(ids_from(&second.read(), "s"), ["3-0"]);
    });
}

#[test]
fn a_blocked_consumer_gets_an_error_when_its_group_is_lost() {
    let losses =
        [("XGROUP DESTROY s g", "NOGROUP"), ("DEL s", "NOGROUP"), ("SET s x", "WRONGTYPE")];
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        for (loss, code) in losses {
            client.check("XGROUP CREATE s g $ MKSTREAM", "+OK\r\n");
            let mut consumer = blocked_in(server, "XREADGROUP GROUP g c BLOCK 0 STREAMS s >");
            assert!(!client.call(loss).is_error());
            assert!(consumer.read().text().starts_with(code), "{loss}");
        }
    });
}

#[test]
fn bookkeeping_does_not_wake_a_blocked_consumer() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.check("XGROUP CREATE s g $ MKSTREAM", "+OK\r\n");
        let _consumer = blocked_in(server, "XREADGROUP GROUP g c BLOCK 0 STREAMS s >");
        client.check("XGROUP DELCONSUMER s g c", ":0\r\n");
        client.check("XINFO CONSUMERS s g", "*0\r\n");
    });
}

#[test]
fn a_group_called_streams_does_not_hide_the_keys() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        for key in ["a", "b", "c", "d", "e", "f"] {
            fill(&mut client, key, 1);
            client.check(&format!("XGROUP CREATE {key} streams 0"), "+OK\r\n");
            let read = format!("XREADGROUP COUNT 1 GROUP streams streams STREAMS {key} >");
            assert_eq!(ids_from(&client.call(&read), key), ["1-0"]);
        }
    });
}

#[test]
fn a_consumer_that_waits_with_claim_gets_an_entry_once_it_is_idle_or_released() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        for key in ["a", "b", "c", "s"] {
            client.check(&format!("XGROUP CREATE {key} g 0 MKSTREAM"), "+OK\r\n");
        }
        fill(&mut client, "s", 1);
        client.call("XREADGROUP GROUP g first STREAMS s >");
        let wait =
            |ms| format!("XREADGROUP GROUP g next BLOCK 0 CLAIM {ms} STREAMS a b c s > > > >");
        assert_eq!(ids_from(&client.call(&wait(100)), "s"), ["1-0"]);

        let mut patient = blocked_in(server, &wait(9_000_000));
        client.check("XNACK s g FAIL IDS 1 1-0", ":1\r\n");
        assert_eq!(ids_from(&patient.read(), "s"), ["1-0"]);
        assert_eq!(client.call("XPENDING s g - + 9 next").items()[0].items()[3].integer(), 3);
    });
}

#[test]
fn a_retry_adds_nothing_until_its_record_has_expired() {
    const ADD: &str = "XADD s IDMP till sale * total 5";
    let server = Server::with_shards(4);
    let mut client = server.connect();
    let first = client.call(ADD);
    assert_eq!(client.call(ADD), first);
    client.check("XCFGSET s IDMP-DURATION 1", "+OK\r\n");
    let second = client.call(ADD);
    eventually("the producer is forgotten", || {
        client.call("XINFO STREAM s").field("pids-tracked").integer() == 0
    });
    assert_ne!(client.call(ADD), second);
    client.check("XLEN s", ":3\r\n");
}
