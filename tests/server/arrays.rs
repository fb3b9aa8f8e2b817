//! The array commands.

use crate::support::{Server, at_1_and_4_shards};

#[test]
fn the_greatest_indexes_work_and_gaps_take_no_memory() {
    const LAST: u64 = u64::MAX - 1;
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.check(&format!("ARMSET r 0 first {LAST} last"), ":2\r\n");
        client.check("ARLEN r", format!(":{}\r\n", u64::MAX));
        assert!(client.call("MEMORY USAGE r").integer() < 2000);
        client.check("ARGREP r + - GLOB *st", format!("*2\r\n:{LAST}\r\n:0\r\n"));
        client.check(&format!("ARSET r {LAST} a b"), "-ERR array index overflow\r\n");
        client.check(&format!("ARSEEK r {LAST}"), ":1\r\n");
        client.check("ARINSERT r again", format!(":{LAST}\r\n"));
        client.check("ARINSERT r beyond", "-ERR insert index overflow\r\n");
        client.check("ARNEXT r", "$-1\r\n");
        client.check("ARLASTITEMS r 2", "*2\r\n$-1\r\n$5\r\nagain\r\n");
        assert!(client.call(&format!("ARGETRANGE r 0 {LAST}")).is_error());
        client.check(&format!("ARDELRANGE r {LAST} 0"), ":2\r\n");
        client.check("EXISTS r", ":0\r\n");
    });
}

#[test]
fn a_regular_expression_neither_backtracks_nor_grows_without_bound() {
    let server = Server::with_shards(1);
    let mut client = server.connect();
    client.check(&format!("ARSET r 0 {}", "a".repeat(5000)), ":1\r\n");
    client.check("ARGREP r - + RE ^(a|aa)+b", "*0\r\n");
    for pattern in ["((a{255}){255}){255}".into(), "(".repeat(1000) + &")".repeat(1000)] {
        assert!(client.call(&format!("ARGREP r - + RE {pattern}")).is_error());
    }
}
