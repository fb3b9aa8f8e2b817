//! The string commands.

use crate::support::{Server, at_1_and_4_shards};

#[test]
fn set_obeys_its_conditions_and_returns_the_old_value_when_asked() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.check("SET k a XX", "$-1\r\n");
        client.check("SET k a NX GET", "$-1\r\n");
        client.check("SET k b NX GET", "$1\r\na\r\n");
        client.check("SETNX k b", ":0\r\n");
        client.check("SET k c xx get", "$1\r\na\r\n");
        client.check("SET k d NX XX", "-ERR syntax error\r\n");
        client.check("SET k d EX 0", "-ERR invalid expire time in 'set' command\r\n");
        client.check("GETSET k e", "$1\r\nc\r\n");
        client.check("GETDEL k", "$1\r\ne\r\n");
        client.check("GET k", "$-1\r\n");
    });
}

#[test]
fn editing_a_string_keeps_its_deadline_and_replacing_it_does_not() {
    let edits = ["INCR k", "APPEND k 0", "SETRANGE k 300 x", "INCRBYFLOAT k .5", "SET k 2 KEEPTTL"];
    let replacements = ["SET k 2", "GETSET k 2", "MSET k 2 other 3", "GETEX k PERSIST"];
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        for (commands, deadline) in [(&edits[..], 9_000_000_000), (&replacements, -1)] {
            for command in commands {
                let replies =
                    client.pipeline(&["SET k 1 EXAT 9000000000", command, "EXPIRETIME k"]);
                assert!(!replies[1].is_error(), "{command}: {replies:?}");
                assert_eq!(replies[2].integer(), deadline, "{command}");
            }
        }
    });
}

#[test]
fn a_counter_that_cannot_be_changed_is_left_as_it_was() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.check("DECRBY n 9223372036854775807", ":-9223372036854775807\r\n");
        client.check("DECRBY n 2", "-ERR increment or decrement would overflow\r\n");
        client.check("DECRBY n -9223372036854775808", "-ERR decrement would overflow\r\n");
        client.check("INCRBY n +1", "-ERR value is not an integer or out of range\r\n");
        client.check("INCRBYFLOAT n inf", "-ERR increment would produce NaN or Infinity\r\n");
        client.check("DECR n", ":-9223372036854775808\r\n");
        client.check("INCRBYFLOAT f x", "-ERR value is not a valid float\r\n");
        client.check("EXISTS f", ":0\r\n");
        client.check("INCRBYFLOAT f 0.1", "$3\r\n0.1\r\n");
        client.check("INCRBYFLOAT f 0.2", "$3\r\n0.3\r\n");
    });
}

#[test]
fn ranges_are_clamped_when_read_and_padded_when_written() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.check("SETRANGE k 5 \"\"", ":0\r\n");
        client.check("EXISTS k", ":0\r\n");
        client.check("SETRANGE k 2 abc", ":5\r\n");
        client.check("GETRANGE k -100 100", "$5\r\n\0\0abc\r\n");
        client.check("SUBSTR k -2 -1", "$2\r\nbc\r\n");
        client.check("GETRANGE k 3 2", "$0\r\n\r\n");
        client.check("SETRANGE k -1 x", "-ERR offset is out of range\r\n");
    });
}

#[test]
fn a_string_keeps_its_bytes_as_it_grows_through_every_size() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        let mut expected = String::new();
        for step in 0..400 {
            let piece = (step % 10).to_string().repeat(1 + step / 100 * step);
            expected += &piece;
            client.check(&format!("APPEND k {piece}"), format!(":{}\r\n", expected.len()));
        }
        assert!(client.call("GET k").text() == expected);
    });
}

#[test]
fn multi_key_commands_keep_argument_order_across_shards() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.check("MSET a 1 b 2 c 3 d 4 e 5 a 6", "+OK\r\n");
        assert_eq!(client.call("MGET e a d a c b").texts(), ["5", "6", "4", "6", "3", "2"]);
        client.check("MSET f 1 g", "-ERR wrong number of arguments for 'mset' command\r\n");
        client.check("MSETNX f 1 g 2 h 3 e 4", ":0\r\n");
        client.check("EXISTS f g h", ":0\r\n");
        client.check("MSETNX f minimum g medium", ":1\r\n");
        client.check("LCS f g", "$4\r\nmium\r\n");
    });
}

#[test]
fn a_lock_is_renewed_and_released_only_by_its_holder() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.check("SET lock 1 IFEQ 1", "$-1\r\n");
        client.check("SET lock 1 IFNE 2", "+OK\r\n");
        client.check("DIGEST lock", "$16\r\n65cd25028f98f158\r\n");
        client.check("SET lock 1 IFDEQ 65CD25028F98F158 EXAT 9000000000", "+OK\r\n");
        client.check("SET lock 2 IFDNE 65cd25028f98f158 GET", "$1\r\n1\r\n");
        let malformed = "-ERR must be exactly 16 hexadecimal characters\r\n";
        client.check("SET lock 2 IFDEQ 65 GET", malformed);
        client.check("DELEX lock IFEQ 2", ":0\r\n");
        client.check("DELIFEQ lock 2", ":0\r\n");
        client.check("EXPIRETIME lock", ":9000000000\r\n");
        client.check("DELIFEQ lock 1", ":1\r\n");
    });
}

#[test]
fn msetex_stores_all_of_its_keys_or_none() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.check("MSETEX 4 a 1 b 2 c 3 d 4 NX EXAT 9000000000", ":1\r\n");
        client.check("MSETEX 4 e 5 f 6 g 7 d 8 NX", ":0\r\n");
        client.check("MSETEX 3 a 0 b 0 e 0 XX", ":0\r\n");
        client.check("MSETEX 2 c x d y XX KEEPTTL", ":1\r\n");
        assert_eq!(client.call("MGET a b c d").texts(), ["1", "2", "x", "y"]);
        client.check("EXPIRETIME d", ":9000000000\r\n");
        client.check("DBSIZE", ":4\r\n");
    });
}

#[test]
fn increx_limits_a_rate_without_moving_its_window() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.check("INCREX n BYINT 2 UBOUND 5 EXAT 9000000000 ENX", "*2\r\n:2\r\n:2\r\n");
        client.check("INCREX n BYINT 2 UBOUND 5 EXAT 9000000001 ENX", "*2\r\n:4\r\n:2\r\n");
        client.check("INCREX n BYINT 2 UBOUND 5", "*2\r\n:4\r\n:0\r\n");
        client.check("INCREX n BYINT 2 UBOUND 5 SATURATE", "*2\r\n:5\r\n:1\r\n");
        client.check("EXPIRETIME n", ":9000000000\r\n");
    });
}

#[test]
fn long_strings_are_appended_to_and_overwritten_without_touching_their_neighbours() {
    let (server, mut random) = (Server::with_shards(1), fastrand::Rng::with_seed(1));
    let (mut client, mut model) = (server.connect(), vec![String::new(); 12]);
    for _ in 0..1500 {
        let (key, is_append) = (random.usize(..model.len()), random.u8(..4) > 0);
        let base = [2040, 4096, 16_360][key % 3];
        let len = if is_append { random.usize(..40) } else { base + random.usize(..16) };
        let text = random.alphanumeric().to_string().repeat(len);
        client.call_args(&[if is_append { "APPEND" } else { "SET" }, &key.to_string(), &text]);
        model[key] = if is_append { model[key].clone() + &text } else { text };
        assert_eq!(client.call(&format!("GET {key}")).text(), model[key]);
    }
    assert_eq!(client.call("MGET 0 1 2 3 4 5 6 7 8 9 10 11").texts(), model);
}
