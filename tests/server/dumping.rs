//! DUMP and RESTORE.

use crate::support::data::{self, Contents, FAR_FUTURE};
use crate::support::{Client, Server, Value, at_1_and_4_shards};
use minium_types::rdb::payload::seal;

fn restore(client: &mut Client, key_and_ttl: &str, payload: &[u8], options: &str) -> Value {
    let words = |text: &str| Vec::from_iter(text.split_whitespace().map(Vec::from));
    client.call_args(
        &[words("RESTORE"), words(key_and_ttl), vec![payload.into()], words(options)].concat(),
    )
}

fn write_everything(client: &mut Client, large: usize) {
    data::write_sample(client, large);
    data::write_field_deadlines(client, large);
    data::write_filters(client, large);
    data::write_vector_sets(client, 100);
    data::write_documents(client, large);
    data::write_sketches(client, large);
    client.pipeline(&["SELECT 9", "FLUSHDB", "SELECT 0"]);
}

#[test]
fn every_type_comes_back_with_its_content_and_its_encoding() {
    let servers = [1, 4].map(Server::with_shards);
    let [mut from, mut to] = servers.each_ref().map(Server::connect);
    write_everything(&mut from, 10_000);
    data::copy_by_dump(&mut from, &mut to);
    Contents::of(&mut to).assert_equals(&Contents::of(&mut from), "restored");
    for key in from.call("KEYS *").texts() {
        let words = ["OBJECT", "ENCODING", key];
        assert_eq!(to.call_args(&words), from.call_args(&words), "{key}");
    }
}

#[test]
fn restore_takes_its_options_and_names_what_is_wrong() {
    at_1_and_4_shards(|server| {
        let client = &mut server.connect();
        client.check("DUMP missing", "$-1\r\n");
        client.call("SET a value");
        let payload = client.call("DUMP a").bytes().to_vec();
        assert_eq!(payload[..9], *b"\0\x05value\x0b\0");
        for (key_and_ttl, options, expected) in [
            ("a 0", "", "BUSYKEY Target key name already exists."),
            ("b -1", "", "ERR Invalid TTL value, must be >= 0"),
            ("b 0", "IDLETIME -1", "ERR Invalid IDLETIME value, must be >= 0"),
            ("b 0", "FREQ 256", "ERR Invalid FREQ value, must be >= 0 and <= 255"),
            ("b 0", "FREQ 1 IDLETIME 1", "ERR syntax error"),
            ("b 0", "IDLETIME", "ERR syntax error"),
            (&format!("b {FAR_FUTURE}"), "absttl idletime 1000", "OK"),
            ("a 1", "REPLACE ABSTTL", "OK"),
        ] {
            assert_eq!(restore(client, key_and_ttl, &payload, options).text(), expected);
        }
        assert!(client.call("OBJECT IDLETIME b").integer() >= 1000);
        assert_eq!(client.call("PEXPIRETIME b").integer(), FAR_FUTURE);
        client.check("EXISTS a", ":0\r\n");
        for bad in [&payload[2..], b"", &seal(b"\0\x01a".into(), 16)] {
            let expected = "ERR DUMP payload version or checksum are wrong";
            assert_eq!(restore(client, "c 0", bad, "").text(), expected);
        }
    });
}

#[test]
fn restore_serves_a_blocked_client() {
    at_1_and_4_shards(|server| {
        let (mut client, mut waiter) = (server.connect(), server.connect());
        client.call("RPUSH a element");
        let payload = client.call("DUMP a");
        waiter.send(&["BLPOP b 0"]);
        waiter.expect_silence();
        restore(&mut client, "b 0", payload.bytes(), "");
        assert_eq!(waiter.read().texts(), ["b", "element"]);
    });
}

#[test]
fn the_forms_of_older_and_other_servers_are_read() {
    let ziplist = b"\x13\x13\0\0\0\x10\0\0\0\x03\0\0\x01a\x03\xf3\x02\xfe\x80\xff";
    let pairs = b"\x10\x10\0\0\0\x0d\0\0\0\x02\0\0\x01a\x03\xf3\xff";
    let deadline = FAR_FUTURE.to_le_bytes();
    let valkeys = [b"\x02\x01a\x01b", &deadline[..], b"\x01c\x01d", &[0xff; 8]].concat();
    let server = Server::with_shards(1);
    let client = &mut server.connect();
    for (version, tag, body, read, expected) in [
        (6, 10, &ziplist[..], "LRANGE k 0 -1", "a 2 -128"),
        (9, 14, &[b"\x01", &ziplist[..]].concat(), "LRANGE k 0 -1", "a 2 -128"),
        (6, 12, pairs, "ZRANGE k 0 -1 WITHSCORES", "a 2"),
        (6, 13, pairs, "HGETALL k", "a 2"),
        (6, 9, b"\x09\x01\x01a\x01\x02b??\xff", "HGETALL k", "a b"),
        (6, 3, b"\x02\x01a\x031.5\x01b\xff", "ZRANGE k 0 -1 WITHSCORES", "b -inf a 1.5"),
        (80, 22, &valkeys, "HGETALL k", "a b c d"),
    ] {
        let payload = seal([&[tag], body].concat(), version);
        assert_eq!(restore(client, "k 0", &payload, "REPLACE"), Value::ok(), "type {tag}");
        assert_eq!(client.call(read).texts().join(" "), expected);
    }
    client.check("HPEXPIRETIME k FIELDS 2 a c", format!("*2\r\n:{FAR_FUTURE}\r\n:-1\r\n"));
}

#[test]
fn a_payload_that_lies_is_refused_and_changes_nothing() {
    let server = Server::with_shards(1);
    let client = &mut server.connect();
    client.call("SET k kept");
    for body in [
        &b""[..],
        b"\x00\x81\x7f\xff\xff\xff\xff\xff\xff\xff",
        b"\x00\xc3\x02\x81\x7f\xff\xff\xff\xff\xff\xff\xff\x00a",
        b"\x01\x00",
        b"\x02\x80\xff\xff\xff\xff\x01a",
        b"\x02\x02\x01a\x01a",
        b"\x04\x02\x01a\x01b\x01a\x01c",
        b"\x05\x01\x01a\xff\xff\xff\xff\xff\xff\xff\xff",
        b"\x07\x81\0\0\0\0\0\0\0\x01\0",
        b"\x1c\x00",
    ] {
        let reply = restore(client, "k 0", &seal(body.into(), 11), "REPLACE");
        assert_eq!(reply.text(), "ERR Bad data format", "{}", body.escape_ascii());
    }
    client.check("GET k", "$4\r\nkept\r\n");
}

#[test]
fn whatever_a_mutated_payload_restores_can_be_read_and_dumped() {
    let seed = crate::support::seed();
    println!("seed {seed}");
    let (server, mut random) = (Server::with_shards(1), fastrand::Rng::with_seed(seed));
    let client = &mut server.connect();
    client.call("CONFIG SET rdbcompression no");
    write_everything(client, 20);
    for key in client.call("KEYS *:*").texts().into_iter().chain(["stream"; 20]) {
        let payload = client.call_args(&["DUMP", key]);
        for _ in 0..60 {
            let mut body = payload.bytes()[..payload.bytes().len() - 10].to_vec();
            for _ in 0..random.usize(1..3) {
                let at = random.usize(..body.len());
                body[at] = [0, 0xff, body[at] ^ 1 << random.u8(..8)][random.usize(..3)];
            }
            if !restore(client, "mutant 0", &seal(body, 12), "REPLACE").is_error() {
                data::content(client, b"mutant");
                let again = client.call("DUMP mutant");
                if !again.is_null() {
                    assert_eq!(restore(client, "again 0", again.bytes(), "REPLACE"), Value::ok());
                }
            }
        }
    }
}
