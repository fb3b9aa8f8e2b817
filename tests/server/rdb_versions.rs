//! Which version of the RDB format is written, and the newest ones that are read.

use crate::support::data::{self, Contents, FAR_FUTURE, run};
use crate::support::{Launch, Server, Value, eventually};
use minium_types::rdb::payload::seal;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};

/// How a saved file opens, and how a snapshot does that goes straight to a replica.
fn headers(server: &Server) -> [String; 2] {
    let client = &mut server.connect();
    eventually("it can save", || client.call("SAVE") == Value::ok());
    let saved = std::fs::read(server.dir().join("dump.rdb")).unwrap();
    let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, server.port())).unwrap();
    socket.write_all(b"REPLCONF capa eof\r\nPSYNC ? -1\r\n").unwrap();
    let (mut reader, mut sent) = (BufReader::new(socket), [0; 9]);
    reader.by_ref().lines().find(|line| line.as_ref().unwrap().starts_with("$EOF:")).unwrap().ok();
    reader.read_exact(&mut sent).unwrap();
    [&saved[..9], &sent].map(|header| String::from_utf8_lossy(header).into())
}

#[test]
fn a_snapshot_has_the_oldest_version_that_holds_the_data_as_it_is_now() {
    for shards in [1, 4] {
        let server = Launch::minium(shards).prompt().start();
        let client = &mut server.connect();
        let timed = |key| format!("HPEXPIREAT {key} {FAR_FUTURE} FIELDS 1 f");
        for ending in [
            &["DEL h"][..],
            &["HPERSIST h FIELDS 1 f"],
            &["HDEL h f"],
            &["HSET h f anew"],
            &["SET h text", "DEL h"],
            &["EXPIRE h 900", "RENAME h i", "COPY i j DB 3", "UNLINK i", "SWAPDB 0 3", "DEL j"],
            &["FLUSHDB"],
            &["HPEXPIRE h 1 FIELDS 1 f"],
        ] {
            client.pipeline(&["SET k v", "HSET h f v g w", &timed("h")]);
            assert!(client.info("db0").ends_with("subexpiry=1"));
            assert_eq!(headers(&server), ["REDIS0012"; 2]);
            ending.iter().for_each(|line| run(client, line));
            run(client, "SET k v");
            eventually("no hash is counted", || client.info("db0").ends_with("subexpiry=0"));
            assert_eq!(headers(&server), ["REDIS0011"; 2], "after {ending:?}");
        }
    }
}

#[test]
fn arrays_producers_and_released_entries_raise_the_version_only_while_they_last() {
    let server = Launch::minium(4).prompt().start();
    let client = &mut server.connect();
    client.pipeline(&["XADD s 1 f v", "XGROUP CREATE s g 0"]);
    for [start, ending] in [
        ["ARSET r 5 x", "ARDEL r 5"],
        ["XNACK s g FAIL IDS 1 1 FORCE", "XCLAIM s g c 0 1"],
        ["XNACK s g FAIL IDS 1 1", "XGROUP DESTROY s g"],
        ["XCFGSET s IDMP-MAXSIZE 5", "XCFGSET s IDMP-MAXSIZE 100"],
        ["XADD s IDMP p m * f v", "DEL s"],
    ] {
        run(client, start);
        assert!(headers(&server).iter().all(|it| it.as_str() > "REDIS0012"), "after {start}");
        run(client, ending);
        assert_eq!(headers(&server), ["REDIS0011"; 2], "after {ending}");
    }
}

#[test]
fn valkeys_dialect_is_written_on_request_and_only_for_field_deadlines() {
    let server = Launch::minium(4).prompt().flags(&["--rdb-dialect", "valkey"]).start();
    let client = &mut server.connect();
    run(client, "HSET plain f v");
    assert_eq!(headers(&server), ["REDIS0011"; 2]);
    data::write_field_deadlines(client, 10_000);
    assert_eq!(headers(&server), ["VALKEY080"; 2]);
    let payload = client.call("DUMP timed:small").bytes().to_vec();
    assert_eq!((payload[0], payload[payload.len() - 10]), (22, 80));

    let file = std::fs::read(server.dir().join("dump.rdb")).unwrap();
    let (loaded, restored) =
        (Launch::minium(1).file("dump.rdb", file).start(), Server::with_shards(1));
    data::copy_by_dump(client, &mut restored.connect());
    for copy in [loaded, restored] {
        Contents::of(&mut copy.connect()).assert_equals(&Contents::of(client), "Valkey's dialect");
    }
}

/// A listpack of short texts, after a small number if there is one, as an RDB string.
fn listpack(number: Option<u8>, texts: &[&str]) -> Vec<u8> {
    let text =
        |it: &&str| [&[0x80 | it.len() as u8], it.as_bytes(), &[it.len() as u8 + 1]].concat();
    let elements =
        Vec::from_iter(number.map(|it| vec![it, 1]).into_iter().chain(texts.iter().map(text)));
    let len = elements.concat().len() as u8 + 7;
    [&[len, len, 0, 0, 0, elements.len() as u8, 0], &elements.concat()[..], &[0xFF]].concat()
}

fn file(header: &str, items: &[&[u8]]) -> Vec<u8> {
    [header.as_bytes(), &items.concat(), &[0xFF], &[0; 8]].concat()
}

const TEMPLATE: &[u8] = b"\xF2\x07\x02\x03age\x04name";

#[test]
fn the_compact_hashes_of_redis_8_10_load_as_ordinary_ones() {
    let (names, values) = (listpack(None, &["age", "name"]), listpack(Some(7), &["30", "ann"]));
    let (bare_names, bare_values) = (&b"\x01\x02\x03age\x04name"[..], &b"\xC0\x1E\x03ann"[..]);
    let whole = [
        (29, [&[0], &names[..], &values].concat()),
        (29, [bare_names, &values].concat()),
        (31, [&[0], &names[..], bare_values].concat()),
        (31, [bare_names, bare_values].concat()),
    ];
    let by_id = [(30, values.clone()), (32, [&[7], bare_values].concat())];
    let keys = whole.iter().chain(&by_id).zip(b'a'..);
    let keys = keys.flat_map(|((tag, value), name)| [&[*tag, 1, name], &value[..]].concat());
    let content = file("REDIS0015", &[TEMPLATE, &Vec::from_iter(keys)]);
    let server = Launch::minium(4).file("dump.rdb", content).start();
    let client = &mut server.connect();

    // Its replicas are sent these with no checksum.
    let payload = |(tag, value): &(u8, Vec<u8>)| [&[*tag], &value[..], &[15], &[0; 9]].concat();
    for (value, key) in whole.iter().zip([b"g", b"h", b"i", b"j"]) {
        assert_eq!(client.call_args(&[&b"RESTORE"[..], key, b"0", &payload(value)]), Value::ok());
    }
    for key in 'a'..='j' {
        assert_eq!(client.call(&format!("HGETALL {key}")).texts(), ["age", "30", "name", "ann"]);
    }
    let too_few = (29, [bare_names, &listpack(Some(7), &["30"])].concat());
    for (tag, value) in by_id.iter().chain([&too_few]) {
        let payload = seal([&[*tag], &value[..]].concat(), 15);
        let reply = client.call_args(&[&b"RESTORE"[..], b"k", b"0", &payload]);
        assert_eq!(reply.text(), "ERR Bad data format");
    }
}

#[test]
fn a_later_version_is_tried_only_on_request() {
    for header in ["REDIS0016", "VALKEY081"] {
        let relaxed = || Launch::minium(1).flags(&["--rdb-version-check", "relaxed"]);
        let server = relaxed().file("dump.rdb", file(header, &[b"\x00\x01k\x01v"])).start();
        server.connect().check("GET k", "$1\r\nv\r\n");
        let log = relaxed().file("dump.rdb", file(header, &[b"\x22\x01k\x01v"])).refusal();
        assert!(log.contains("no RDB type 34"), "{log}");
    }
}

#[test]
fn what_cannot_be_kept_stops_the_start_and_is_named() {
    for (header, items, cause) in [
        ("REDIS0016", &[][..], "cannot read RDB version 16"),
        ("VALKEY081", &[], "cannot read RDB version 81"),
        ("REDIS0015", &[&b"\x21\x01k\x00"[..]], "no RDB type 33"),
        ("REDIS0015", &[TEMPLATE, b"\x20\x01k\x08\x01a\x01b"], "unknown template"),
        ("REDIS0015", &[TEMPLATE, TEMPLATE], "a template comes twice"),
        ("REDIS0013", &[b"\xF3\x01meta\x02\x05\x00\x00\x01k\x01v"], "attached to a key"),
        ("VALKEY080", &[b"\xF3\x00\x00"], "while slots were being imported"),
    ] {
        let log = Launch::minium(2).file("dump.rdb", file(header, items)).refusal();
        assert!(log.contains(cause), "{log}");
    }
}
