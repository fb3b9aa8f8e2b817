//! DEBUG, MODULE and LOLWUT.

use crate::support::{Server, at_1_and_4_shards};

fn with_debug(test: impl Fn(&Server)) {
    for shards in [1, 4] {
        test(&Server::with_flags(shards, &["--enable-debug-command", "local"]));
    }
}

#[test]
fn debug_is_refused_unless_it_was_enabled_at_start() {
    let server = Server::with_shards(1);
    let mut client = server.connect();
    assert!(client.call("CONFIG SET enable-debug-command yes").is_error());
    assert!(client.call("DEBUG POPULATE 1").text().starts_with("ERR DEBUG command not allowed"));
    client.check("DBSIZE", ":0\r\n");
}

#[test]
fn populate_fills_only_missing_keys() {
    with_debug(|server| {
        let mut client = server.connect();
        client.check("SET key:1 mine", "+OK\r\n");
        client.check("DEBUG POPULATE 50", "+OK\r\n");
        client.check("DEBUG POPULATE 2 padded 9", "+OK\r\n");
        client.check("DBSIZE", ":52\r\n");
        let values = client.call("MGET key:1 key:49 padded:1");
        assert_eq!(values.texts(), ["mine", "value:49", "value:1\0\0"]);
        assert!(client.call("DEBUG OBJECT key:7").text().contains(" encoding:embstr "));
    });
}

#[test]
fn bad_debug_arguments_get_errors() {
    with_debug(|server| {
        let mut client = server.connect();
        for arguments in [
            "SLEEP",
            "SLEEP -1",
            "SLEEP inf",
            "POPULATE -1",
            "POPULATE 1 k 9999999999",
            "OBJECT no",
        ] {
            assert!(client.call(&format!("DEBUG {arguments}")).is_error(), "{arguments}");
        }
        client.send_raw(crate::support::encode(&["DEBUG", "ERROR", "TWO\r\n+lines"]));
        client.expect("-TWO  +lines\r\n");
    });
}

#[test]
fn only_built_in_modules_are_listed_and_there_is_one_picture() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        let modules = client.call("MODULE LIST");
        assert!(modules.items().iter().any(|module| module.field("name").text() == "bf"));
        assert!(modules.items().iter().all(|module| module.field("path").text().is_empty()));
        assert!(client.call("MODULE LOAD x.so").is_error());
        let picture = client.call("LOLWUT VERSION 5 3 99999999999");
        assert_eq!(picture.text().lines().filter(|line| line.chars().count() == 3).count(), 200);
        assert!(picture.text().ends_with("Redis ver. 8.8.0\n"));
    });
}
