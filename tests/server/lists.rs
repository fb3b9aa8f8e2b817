//! Lists, from outside. Their blocking commands are in `blocking`.

use std::thread;

use crate::support::{Server, Value, at_1_and_4_shards};

#[test]
fn a_list_of_many_nodes_is_read_and_edited_at_any_index() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        let numbers = Vec::from_iter((0..20_000).map(|number| number.to_string()));
        client.check(&format!("RPUSH list {}", numbers.join(" ")), ":20000\r\n");
        client.check("LINDEX list -7655", "$5\r\n12345\r\n");
        client.check("LINSERT list AFTER 12345 new", ":20001\r\n");
        client.check("LSET list 3 new", "+OK\r\n");
        client.check("LPOS list new RANK -1 COUNT 0", "*2\r\n:12346\r\n:3\r\n");
        client.check("LPOS list new RANK 2 MAXLEN 12346", "$-1\r\n");
        client.check("LREM list -1 new", ":1\r\n");
        assert_eq!(client.call("LRANGE list 4 -1").texts(), numbers[4..]);
        client.check("LTRIM list 9000 9001", "+OK\r\n");
        assert_eq!(client.call("RPOP list 9223372036854775807").texts(), ["9001", "9000"]);
        client.check("EXISTS list", ":0\r\n");
    });
}

#[test]
fn the_encoding_changes_past_the_limit_and_back_at_half_of_it() {
    let server = Server::with_flags(1, &["--list-max-listpack-size", "4"]);
    let mut client = server.connect();
    for (command, encoding) in [
        ("RPUSH list a b c d", "listpack"),
        ("RPUSH list e", "quicklist"),
        ("LPOP list 2", "quicklist"),
        ("LPOP list", "listpack"),
    ] {
        assert!(!client.call(command).is_error());
        assert_eq!(client.call("OBJECT ENCODING list").text(), encoding, "after {command}");
    }
    assert_eq!(client.call("LRANGE list 0 -1").texts(), ["d", "e"]);
}

#[test]
fn a_compressed_list_is_smaller_and_otherwise_the_same() {
    for shards in [1, 4] {
        let server = Server::with_flags(shards, &["--enable-debug-command", "local"]);
        let mut client = server.connect();
        let lines = Vec::from_iter((0..5000).map(|line| format!("GET-/orders/{line}-200-OK")));
        let mut replies_and_size = |depth: usize| {
            client.check(&format!("CONFIG SET list-compress-depth {depth}"), "+OK\r\n");
            client.check("FLUSHALL", "+OK\r\n");
            client.check(&format!("RPUSH list {}", lines.join(" ")), ":5000\r\n");
            let replies = client.pipeline(&[
                "LINDEX list 2500",
                "LSET list 2000 new",
                "LINSERT list BEFORE GET-/orders/3000-200-OK new",
                "LPOS list new COUNT 0",
                "LREM list -1 new",
                "SORT list ALPHA DESC STORE sorted",
                "COPY list copy",
                "DUMP copy",
                "DEBUG DIGEST",
                "DEBUG RELOAD",
                "LPOP list 700",
                "LTRIM list 500 -500",
                "LRANGE list 0 -1",
            ]);
            assert!(!replies.iter().any(Value::is_error));
            let size = client.call("MEMORY USAGE list").integer();
            client.check("CONFIG SET list-compress-depth 0", "+OK\r\n");
            (replies, client.call("RPOP list 5000"), size)
        };
        let (plain, compressed) = (replies_and_size(0), replies_and_size(1));
        assert!(plain.0 == compressed.0 && plain.1 == compressed.1);
        assert!(compressed.2 < plain.2 / 2, "{} of {}", compressed.2, plain.2);
    }
}

#[test]
fn a_refused_command_changes_nothing() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.pipeline(&["RPUSH list a b", "SET string x"]);
        for command in [
            "LMOVE list string LEFT LEFT",
            "BLMOVE list other LEFT UP 0",
            "BLPOP list -1",
            "LMPOP 2 string list LEFT",
            "LMPOP 9223372036854775807 list LEFT",
            "LPOP list -1",
            "LREM list -9223372036854775808 a",
            "LSET list -3 x",
            "LSET list 4294967296 x",
            "LTRIM list 1 x",
        ] {
            assert!(client.call(command).is_error(), "{command}");
        }
        assert_eq!(client.call("LRANGE list 0 -1").texts(), ["a", "b"]);
    });
}

#[test]
fn rotating_a_single_element_keeps_the_key_and_its_deadline() {
    let server = Server::with_shards(1);
    let mut client = server.connect();
    client.pipeline(&["RPUSH list a", "EXPIREAT list 7258118400"]);
    client.check("RPOPLPUSH list list", "$1\r\na\r\n");
    client.check("EXPIRETIME list", ":7258118400\r\n");
}

#[test]
fn a_move_or_a_pop_that_empties_a_list_counts_as_one_change() {
    let server = Server::with_shards(1);
    let mut client = server.connect();
    client.pipeline(&["RPUSH list a", "RPOPLPUSH list other", "LPOP other"]);
    assert_eq!(client.info("rdb_changes_since_last_save"), "3");
}

#[test]
fn an_element_that_moves_between_shards_is_always_in_exactly_one_list() {
    let server = Server::with_shards(4);
    let mut watcher = server.connect();
    watcher.check("RPUSH 0 token", ":1\r\n");
    let ring = Vec::from_iter((0..8).map(|at| format!("LMOVE {at} {} LEFT RIGHT", (at + 1) % 8)));
    thread::scope(|scope| {
        for mut mover in [server.connect(), server.connect()] {
            let ring = &ring;
            scope.spawn(move || (0..100).for_each(|_| drop(mover.pipeline(ring))));
        }
        (0..200).for_each(|_| watcher.check("EXISTS 0 1 2 3 4 5 6 7", ":1\r\n"));
    });
    let taken = watcher.call("LMPOP 8 0 1 2 3 4 5 6 7 LEFT COUNT 9");
    assert_eq!(taken.items()[1].items(), [Value::bulk("token")]);
}
