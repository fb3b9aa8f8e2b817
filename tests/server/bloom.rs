//! The Bloom filter commands.

use crate::support::{Client, Server, Value, at_1_and_4_shards, data};

#[test]
fn answers_are_integers_in_resp2_and_booleans_in_resp3() {
    at_1_and_4_shards(|server| {
        let (mut old, mut new) = (server.connect(), server.connect_resp3());
        old.check("BF.EXISTS k a", ":0\r\n");
        old.check("BF.CARD k", ":0\r\n");
        old.check("BF.MADD k a b a", "*3\r\n:1\r\n:1\r\n:0\r\n");
        new.check("BF.ADD k c", "#t\r\n");
        new.check("BF.MEXISTS k c d", "*2\r\n#t\r\n#f\r\n");
        new.check("BF.CARD k", ":3\r\n");
        new.check("BF.INFO k items", "%1\r\n+Number of items inserted\r\n:3\r\n");
        old.check("BF.INFO k items", "*1\r\n:3\r\n");
        let layer = "bytes:144 bits:1152 hashes:8 hashwidth:64 capacity:100 size:3 ratio:0.005";
        assert_eq!(old.call("BF.DEBUG k").texts(), ["size:3", layer]);
        old.check("TYPE k", "+MBbloom--\r\n");
    });
}

#[test]
fn a_filter_gains_a_layer_when_it_is_full_and_its_copy_does_not() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.check("BF.INSERT k CAPACITY 2 EXPANSION 3 ITEMS a b", "*2\r\n:1\r\n:1\r\n");
        client.check("COPY k copy", ":1\r\n");
        client.check("BF.INSERT k CAPACITY 999 NOCREATE ITEMS c", "*1\r\n:1\r\n");
        client.check(
            "BF.INFO k",
            "*10\r\n+Capacity\r\n:8\r\n+Size\r\n:184\r\n+Number of filters\r\n:2\r\n\
             +Number of items inserted\r\n:3\r\n+Expansion rate\r\n:3\r\n",
        );
        client.check("BF.MEXISTS copy a c", "*2\r\n:1\r\n:0\r\n");
    });
}

#[test]
fn a_filter_that_may_not_scale_refuses_new_items_once_full() {
    const FULL: &str = "-ERR non scaling filter is full\r\n";
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.check("BF.RESERVE k 0.001 2 NONSCALING", "+OK\r\n");
        client.check("BF.MADD k a b c d", format!("*3\r\n:1\r\n:1\r\n{FULL}"));
        client.check("BF.ADD k c", FULL);
        client.check("BF.ADD k a", ":0\r\n");
        client.check("BF.INFO k EXPANSION", "*1\r\n$-1\r\n");
        client.check("BF.RESERVE k 0.001 2", "-ERR item exists\r\n");
    });
}

#[test]
fn a_bad_or_absurd_shape_creates_nothing() {
    let cases = [
        ("BF.RESERVE k x 1", "ERR bad error rate"),
        ("BF.RESERVE k 1 1", "ERR error rate must be in the range (0.000000, 1.000000)"),
        ("BF.RESERVE k .1 1.5", "ERR bad capacity"),
        ("BF.RESERVE k .1 99999999999", "ERR capacity must be in the range [1, 1073741824]"),
        ("BF.RESERVE k 1e-300 1000000000", "ERR Insufficient memory to create filter"),
        ("BF.RESERVE k 5e-324 1", "ERR Insufficient memory to create filter"),
        ("BF.RESERVE k .1 1 EXPANSION", "ERR no expansion"),
        ("BF.RESERVE k .1 1 EXPANSION -1", "ERR expansion must be in the range [0, 32768]"),
        ("BF.RESERVE k .1 1 NONSCALING EXPANSION 2", "Nonscaling filters cannot expand"),
        ("BF.INSERT k CAPACITY 1000000000 ITEMS a", "ERR Insufficient memory to create filter"),
        ("BF.INSERT k CAPACITY 0 ITEMS a", "Bad capacity"),
        ("BF.INSERT k ERROR 0 ITEMS a", "Bad error rate"),
        ("BF.INSERT k SOON ITEMS a", "Unknown argument received"),
        ("BF.INSERT k NOCREATE ITEMS a", "ERR not found"),
        ("BF.INSERT k NONSCALING ITEMS", "ERR wrong number of arguments for 'bf.insert' command"),
        ("BF.INFO k", "ERR not found"),
    ];
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        for (command, error) in cases {
            client.check(command, format!("-{error}\r\n"));
        }
        client.check("EXISTS k", ":0\r\n");
    });
}

#[test]
fn a_key_of_another_type_is_refused_by_all_but_the_lookups() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.check("SET k text", "+OK\r\n");
        for command in ["BF.ADD k a", "BF.MADD k a", "BF.RESERVE k .1 1", "BF.CARD k", "BF.INFO k"]
        {
            client.check(
                command,
                "-WRONGTYPE Operation against a key holding the wrong kind of value\r\n",
            );
        }
        client.check("BF.EXISTS k a", ":0\r\n");
    });
}

/// What BF.SCANDUMP gives: each piece with its iterator.
fn pieces_of(client: &mut Client, key: &str) -> Vec<(String, Vec<u8>)> {
    let mut pieces = Vec::<(String, Vec<u8>)>::new();
    loop {
        let iterator = pieces.last().map_or("0", |(iterator, _)| iterator);
        match client.call(&format!("BF.SCANDUMP {key} {iterator}")).items() {
            [Value::Integer(0), _] => return pieces,
            reply => pieces.push((reply[0].integer().to_string(), reply[1].bytes().to_vec())),
        }
    }
}

fn load_piece(client: &mut Client, key: &str, iterator: &str, piece: &[u8]) -> Value {
    client.call_args(&[b"BF.LOADCHUNK", key.as_bytes(), iterator.as_bytes(), piece])
}

#[test]
fn a_filter_is_copied_a_piece_at_a_time() {
    at_1_and_4_shards(|server| {
        let client = &mut server.connect();
        data::write_filters(client, 60_000);
        for key in ["bloom:grown", "bloom:fixed", "bloom:large"] {
            for (iterator, piece) in pieces_of(client, key) {
                assert_eq!(load_piece(client, "copy", &iterator, &piece), Value::ok());
            }
            assert!(client.call("DUMP copy") == client.call(&format!("DUMP {key}")), "{key}");
            client.check("DEL copy", ":1\r\n");
        }
    });
}

#[test]
fn a_damaged_or_misplaced_piece_is_refused_or_leaves_a_working_filter() {
    let server = Server::with_shards(1);
    let client = &mut server.connect();
    client.call("BF.ADD k a");
    let [(_, header), (end, bits)] = &pieces_of(client, "k")[..] else { panic!("two pieces") };
    for at in 0..header.len() {
        assert!(load_piece(client, "copy", "1", &header[..at]).is_error());
        let mut damaged = header.clone();
        damaged[at] ^= 0xff;
        load_piece(client, "copy", "1", &damaged);
        client.pipeline(&["BF.ADD copy a", "BF.INFO copy"]);
        client.check("DEL copy", ":1\r\n");
    }
    assert!(load_piece(client, "copy", end, bits).is_error());
    for iterator in ["-1", "0", "1", &bits.len().to_string(), &(bits.len() + 2).to_string()] {
        assert!(load_piece(client, "k", iterator, bits).is_error(), "{iterator}");
    }
    client.check("BF.EXISTS k a", ":1\r\n");
}
