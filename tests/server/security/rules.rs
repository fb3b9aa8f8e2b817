use super::{NO_KEY, OK, assert_error, connect_as};
use crate::support::{Server, Value, at_1_and_4_shards};

#[test]
fn reading_and_writing_are_granted_apart() {
    at_1_and_4_shards(|server| {
        let mut client = connect_as(server, "u", "+@all %R~read:* %W~write:*");
        client.check("SET write:12345678 v", OK);
        client.check("GET read:12345678", "$-1\r\n");
        client.check("COPY read:a write:a", ":0\r\n");
        client.check("EXISTS read:a write:12345678", ":1\r\n");
        for request in [
            "GET write:12345678",
            "SET write:12345678 v GET",
            "SET read:12345678 v",
            "COPY write:a read:a",
        ] {
            client.check(request, NO_KEY);
        }
    });
}

#[test]
fn one_selector_must_allow_the_whole_request() {
    at_1_and_4_shards(|server| {
        let mut client = connect_as(server, "u", "(+mset ~a*) (+mset +select|1 ~b*)");
        client.check("MSET a1 v a2 v", OK);
        client.check("MSET b1 v", OK);
        client.check("MSET a3 v b3 v", NO_KEY);
        server.connect().check("DBSIZE", ":3\r\n");
        client.check("SELECT 1", OK);
        assert_error(&client.call("SELECT 0"), &["NOPERM", "'select'"]);
    });
}

#[test]
fn a_key_cannot_hide_behind_an_option() {
    let server = Server::with_shards(4);
    let mut client = connect_as(&server, "u", "+@all ~ours*");
    for request in [
        "GEORADIUS ours 0 0 1 m STORE ours2 STORE theirs",
        "GEORADIUS ours 0 0 1 m STORE ours2 STOREDIST theirs",
        "GEORADIUSBYMEMBER ours store 1 m STOREDIST theirs",
        "SORT ours STORE ours2 STORE theirs",
        "SORT ours LIMIT store 1 STORE theirs",
        "XREADGROUP GROUP streams streams STREAMS theirs >",
    ] {
        client.check(request, NO_KEY);
    }
}

#[test]
fn the_patterns_of_sort_take_the_right_to_read_every_key() {
    at_1_and_4_shards(|server| {
        server.connect().pipeline(&["RPUSH list 1", "SET secret:1 s"]);
        let mut client = connect_as(server, "u", "+@all ~list ~secret:2");
        assert_error(&client.call("SORT list BY secret:*"), &["BY option of SORT denied"]);
        assert_error(&client.call("SORT_RO list GET secret:*"), &["GET option of SORT denied"]);
        let replies = client.pipeline(&["MULTI", "SORT list GET secret:*", "EXEC"]);
        assert_error(&replies[2].items()[0], &["GET option of SORT denied"]);
        assert_eq!(client.call("SORT list BY nosort").texts(), ["1"]);
        server.connect().check("ACL SETUSER u %R~*", OK);
        assert_eq!(client.call("SORT list GET secret:*").texts(), ["s"]);
    });
}

#[test]
fn channels_are_matched_and_patterns_must_be_granted_as_written() {
    let server = Server::with_shards(2);
    let mut client = connect_as(&server, "u", "+@all &news:*");
    for request in
        ["PUBLISH x m", "SPUBLISH x m", "SUBSCRIBE news:1 x", "SSUBSCRIBE x", "PSUBSCRIBE news:1*"]
    {
        client.check(request, "-NOPERM No permissions to access a channel\r\n");
    }
    client.check("SPUBLISH news:1 m", ":0\r\n");
    assert_eq!(client.call("PSUBSCRIBE news:*").items()[2], Value::Integer(1));
}

#[test]
fn rules_may_name_commands_that_only_redis_has() {
    let server = Server::with_shards(1);
    let mut client = connect_as(&server, "u", "+ping +psync +cluster|slots -failover");
    client.check("PING", "+PONG\r\n");
    let user = server.connect().call("ACL GETUSER u");
    assert_eq!(user.field("commands").text(), "-@all +ping +psync +cluster|slots -failover");
}

#[test]
fn connections_are_listed_and_killed_by_user() {
    let server = Server::with_shards(4);
    let (mut client, mut admin) = (connect_as(&server, "u", "+@all"), server.connect());
    assert!(client.call("CLIENT INFO").text().contains(" user=u "));
    assert_error(&admin.call("CLIENT KILL USER nobody"), &["No such user"]);
    admin.check("CLIENT KILL USER u", ":1\r\n");
    client.expect_closed();
}
