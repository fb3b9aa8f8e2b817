//! What a change of rules does to connections that are already there.

use super::{NO_KEY, OK, assert_error, connect_as};
use crate::support::{Launch, Server, Value, at_1_and_4_shards, eventually, on_both_drivers};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

#[test]
fn nothing_written_after_a_right_is_revoked_can_be_read_with_it() {
    let race = |server: &Server| {
        let (mut admin, is_over) = (server.connect(), AtomicBool::new(false));
        let readers: Vec<_> = (0..4).map(|_| connect_as(server, "u", "+get ~k")).collect();
        std::thread::scope(|scope| {
            for mut reader in readers {
                let is_over = &is_over;
                scope.spawn(move || {
                    while !is_over.load(Relaxed) {
                        assert!(!reader.pipeline(&["GET k"; 20]).contains(&Value::bulk("secret")));
                    }
                });
            }
            let round =
                ["ACL SETUSER u resetkeys", "SET k secret", "SET k public", "ACL SETUSER u ~k"];
            let replies = admin.pipeline(&round.repeat(150));
            is_over.store(true, Relaxed);
            assert!(replies.iter().all(|reply| *reply == Value::ok()));
        });
    };
    on_both_drivers(|| Launch::minium(4), race);
}

#[test]
fn changes_from_several_cores_at_once_are_all_answered() {
    let server = Server::with_shards(4);
    let mut admins: Vec<_> = (0..8).map(|_| server.connect()).collect();
    for admin in &mut admins {
        admin.send(&["ACL SETUSER u on", "ACL DELUSER nobody", "INCR n"].repeat(20));
        admin.finish_sending();
    }
    for admin in &mut admins {
        assert_eq!(admin.read_until_closed().split(|&byte| byte == b'\n').count(), 61);
    }
    server.connect().check("GET n", "$3\r\n160\r\n");
}

#[test]
fn a_queued_command_is_checked_again_when_it_runs() {
    at_1_and_4_shards(|server| {
        let mut client = connect_as(server, "u", "+@all ~a ~b");
        client.pipeline(&["MULTI", "SET a v", "SET b v"]);
        server.connect().check("ACL SETUSER u resetkeys ~b", OK);
        let replies = client.call("EXEC");
        assert_error(&replies.items()[0], &["NOPERM", "no permission to touch the specified keys"]);
        assert_eq!(replies.items()[1], Value::ok());
        server.connect().check("EXISTS a", ":0\r\n");
    });
}

#[test]
fn a_blocked_client_that_loses_its_key_takes_nothing_from_it() {
    at_1_and_4_shards(|server| {
        let mut admin = server.connect();
        let mut loser = connect_as(server, "loser", "+@all ~*");
        let mut keeper = connect_as(server, "keeper", "+@all ~jobs");
        for (count, client) in [("1", &mut loser), ("2", &mut keeper)] {
            client.send(&["BLPOP jobs 0", "PING"]);
            eventually("it blocks", || admin.info("blocked_clients") == count);
        }
        admin.pipeline(&["ACL SETUSER loser resetkeys", "RPUSH jobs j"]);
        loser.expect([NO_KEY, "+PONG\r\n"].concat());
        assert_eq!(keeper.read().texts(), ["jobs", "j"]);
    });
}

#[test]
fn a_subscriber_who_loses_a_channel_is_closed() {
    at_1_and_4_shards(|server| {
        let subscribe = |request| {
            let mut client = connect_as(server, "u", "+@all &a &b*");
            client.call(request);
            client
        };
        let losers = ["SUBSCRIBE b1", "PSUBSCRIBE b*", "SSUBSCRIBE b1"].map(subscribe);
        let (mut keeper, mut admin) = (subscribe("SUBSCRIBE a"), server.connect());
        admin.send(&[
            "ACL SETUSER u resetchannels &a",
            "PUBLISH b1 m",
            "SPUBLISH b1 m",
            "PUBLISH a m",
        ]);
        admin.expect("+OK\r\n:0\r\n:0\r\n:1\r\n");
        losers.into_iter().for_each(|mut loser| loser.expect_closed());
        assert_eq!(keeper.read().texts(), ["message", "a", "m"]);
    });
}

#[test]
fn deleting_a_user_closes_their_connections_even_if_the_name_is_taken_again() {
    at_1_and_4_shards(|server| {
        let mut others = [(); 4].map(|()| connect_as(server, "u", "+@all"));
        server.connect().pipeline(&[
            "MULTI",
            "ACL DELUSER u",
            "ACL SETUSER u on nopass +@all",
            "EXEC",
        ]);
        others.iter_mut().for_each(|other| other.expect_closed());

        let mut own = connect_as(server, "u", "+@all");
        own.send(&["ACL DELUSER u", "PING"]);
        own.expect(":1\r\n");
        own.expect_closed();
    });
}

#[test]
fn a_bad_rule_changes_nothing() {
    let server = Server::with_shards(1);
    let mut admin = connect_as(&server, "u", "+@all ~*");
    let before = admin.call("ACL LIST");
    for rules in ["u off -@all +nosuch", "u off (+get", "u (~a) +get)", "new on bogus", "\"\" on"] {
        assert!(admin.call(&format!("ACL SETUSER {rules}")).is_error(), "{rules}");
    }
    assert!(admin.call_args(&["ACL", "SETUSER", "u", "(~a) ~b)"]).is_error());
    assert!(admin.call("ACL DELUSER u default").is_error());
    assert_eq!(admin.call("ACL LIST"), before);
}
