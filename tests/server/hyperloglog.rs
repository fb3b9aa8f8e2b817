//! The HyperLogLog commands.

use crate::support::{Client, Value, at_1_and_4_shards};
use std::ops::Range;

fn add_numbers(client: &mut Client, key: &str, numbers: Range<u32>) {
    let numbers = Vec::from_iter(numbers.map(|number| number.to_string()));
    client.check(&format!("PFADD {key} {}", numbers.join(" ")), ":1\r\n");
}

#[test]
fn a_union_is_estimated_alike_whether_counted_or_merged() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        add_numbers(&mut client, "few", 0..500);
        add_numbers(&mut client, "many", 250..20_000);
        client.check("PFDEBUG ENCODING few", "+sparse\r\n");
        client.check("PFDEBUG ENCODING many", "+dense\r\n");
        let union = client.call("PFCOUNT few many missing");
        assert!((19_500..20_500).contains(&union.integer()), "{union:?}");
        client.check("PFMERGE few many missing", "+OK\r\n");
        assert_eq!(client.call("PFCOUNT few"), union);
        client.check("STRLEN few", ":12304\r\n");
        client.check("PFSELFTEST", "+OK\r\n");
    });
}

#[test]
fn a_hyperloglog_survives_being_read_and_stored_as_a_string() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.check("PFADD first a b c", ":1\r\n");
        let string = client.call("GET first");
        assert_eq!(client.call_args(&[b"SET", &b"second"[..], string.bytes()]), Value::ok());
        client.check("PFCOUNT second", ":3\r\n");
        client.check("PFADD second c", ":0\r\n");
        client.check("PFADD second d", ":1\r\n");
        client.check("PFCOUNT second", ":4\r\n");
    });
}

#[test]
fn other_strings_and_corrupt_ones_are_refused_and_left_alone() {
    const HEADER: &[u8] = b"HYLL\x01\0\0\0\0\0\0\0\0\0\0\x80";
    const CORRUPT: &str = "-INVALIDOBJ Corrupted HLL object detected\r\n";
    const OTHER: &str = "-WRONGTYPE Key is not a valid HyperLogLog string value.\r\n";
    let cases = [
        (b"12".to_vec(), OTHER),
        ([b"HYLL", &[0; 500][..]].concat(), OTHER),
        (HEADER.to_vec(), CORRUPT),
        // Covers the register of "a", but not that of "b".
        ([HEADER, b"\x72\x00"].concat(), CORRUPT),
        // The lengths of these runs add up to more than 32 bits can hold.
        ([HEADER, &b"\x7f\xff".repeat(1 << 18), b"\x7f\xff\x83"].concat(), CORRUPT),
    ];
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        for (string, error) in &cases {
            assert_eq!(client.call_args(&[b"SET", &b"k"[..], string]), Value::ok());
            for command in
                ["PFADD k a b", "PFCOUNT k", "PFCOUNT x k", "PFMERGE x k", "PFDEBUG GETREG k"]
            {
                client.check(command, error);
            }
            assert_eq!(client.call("GET k"), Value::bulk(string));
            client.check("EXISTS x", ":0\r\n");
        }
    });
}
