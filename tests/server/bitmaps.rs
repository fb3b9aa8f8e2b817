//! The bitmap commands.

use crate::support::at_1_and_4_shards;

#[test]
fn bits_are_numbered_from_the_top_of_the_first_byte() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.check("SET k 1 EXAT 9000000000", "+OK\r\n");
        client.check("SETBIT k 6 1", ":0\r\n");
        client.check("SETBIT k 15 1", ":0\r\n");
        client.check("GET k", "$2\r\n3\x01\r\n");
        client.check("GETBIT k 4000000000", ":0\r\n");
        client.check("BITCOUNT k", ":5\r\n");
        client.check("BITCOUNT k 3 -2 BIT", ":3\r\n");
        client.check("BITPOS k 1 1", ":15\r\n");
        client.check("EXPIRETIME k", ":9000000000\r\n");
    });
}

#[test]
fn a_search_for_zero_passes_the_end_only_if_no_end_is_given() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.check("BITPOS k 0", ":0\r\n");
        client.check("BITFIELD k SET i16 0 -1", "*1\r\n:0\r\n");
        client.check("BITPOS k 0 1", ":16\r\n");
        client.check("BITPOS k 0 1 -1", ":-1\r\n");
        client.check("BITPOS k 0 9223372036854775807", ":-1\r\n");
        client.check("BITPOS k 1 -9223372036854775808 9223372036854775807 BIT", ":0\r\n");
    });
}

#[test]
fn bitop_pads_its_sources_and_removes_an_empty_result() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.check("MSET a abc b `", "+OK\r\n");
        client.check("BITOP AND out a b", ":3\r\n");
        client.check("GET out", "$3\r\n`\0\0\r\n");
        client.check("BITOP XOR out out a missing", ":3\r\n");
        client.check("GET out", "$3\r\n\x01bc\r\n");
        client.check("BITOP NOT out missing", ":0\r\n");
        client.check("EXISTS out", ":0\r\n");
    });
}

#[test]
fn bitfield_wraps_saturates_or_fails() {
    at_1_and_4_shards(|server| {
        server.connect().check(
            "BITFIELD k INCRBY i5 #1 17 OVERFLOW SAT INCRBY i5 5 -9 OVERFLOW FAIL INCRBY i5 5 -1",
            "*3\r\n:-15\r\n:-16\r\n$-1\r\n",
        );
    });
}

#[test]
fn an_offset_out_of_range_creates_nothing() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        for command in [
            "SETBIT k 4294967296 1",
            "SETBIT k -1 1",
            "BITFIELD k SET u8 0 1 SET u8 #536870912 1",
            "BITFIELD k SET u8 #2305843009213693952 1",
        ] {
            client.check(command, "-ERR bit offset is not an integer or out of range\r\n");
        }
        client.check("EXISTS k", ":0\r\n");
    });
}
