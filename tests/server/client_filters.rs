//! The filters of CLIENT LIST and CLIENT KILL, and CLIENT CAPA.

use crate::support::data::run;
use crate::support::replicas::catch_up;
use crate::support::{Launch, at_1_and_4_shards};

#[test]
fn a_connection_must_pass_every_filter() {
    at_1_and_4_shards(|server| {
        let [mut own, mut ann, mut bob] = [(); 3].map(|()| server.connect());
        own.pipeline(&["CLIENT SETNAME own", "ACL SETUSER u on nopass +@all &*"]);
        ann.pipeline(&[
            "CLIENT SETNAME ann",
            "SELECT 2",
            "CLIENT SETINFO LIB-NAME l",
            "CLIENT CAPA redirect",
        ]);
        let ids =
            [&mut ann, &mut bob].map(|it| it.call("CLIENT ID").integer().to_string()).join(" ");
        bob.pipeline(&[
            "CLIENT SETNAME bob",
            "AUTH u any",
            "CLIENT SETINFO LIB-VER 1",
            "SUBSCRIBE c",
        ]);
        for (filters, expected) in [
            ("NAME ann", "ann"),
            ("NOT-NAME ann SKIPME yes", "bob"),
            ("DB 2", "ann"),
            ("NOT-DB 2 TYPE normal", "own"),
            ("LIB-NAME l", "ann"),
            ("NOT-LIB-VER 1 NOT-CAPA r", "own"),
            ("FLAGS P USER u", "bob"),
            ("FLAGS N IP 127.0.0.1", "own ann"),
            ("NOT-IP 127.0.0.1", ""),
            ("IDLE 900", ""),
            ("TYPE pubsub TYPE normal", "own ann"),
            (&format!("ID {ids} NOT-TYPE pubsub"), "ann"),
            (&format!("NOT-ID {ids}"), "own"),
        ] {
            let list = own.call(&format!("CLIENT LIST {filters}"));
            let names = list.text().split(' ').filter_map(|field| field.strip_prefix("name="));
            assert_eq!(Vec::from_iter(names).join(" "), expected, "{filters}");
        }
        own.check("CLIENT KILL NOT-USER u", ":1\r\n");
        ann.expect_closed();
        own.check(&format!("CLIENT KILL ID {ids} NAME bob"), ":1\r\n");
        bob.expect_closed();
    });
}

#[test]
fn a_replica_redirects_only_those_who_ask_for_it() {
    let primary = Launch::minium(1).prompt().start();
    let replica = Launch::minium(4).replica_of(primary.port()).start();
    catch_up(&primary, &replica);
    let (client, redirect) =
        (&mut replica.connect(), format!("-REDIRECT 127.0.0.1:{}\r\n", primary.port()));
    client.check("GET k", "$-1\r\n");
    run(client, "CLIENT CAPA other redirect");
    ["GET k", "SET k v"].iter().for_each(|line| client.check(line, &redirect));
    client.check("PING", "+PONG\r\n");
    run(client, "READONLY");
    client.check("GET k", "$-1\r\n");
    run(client, "CONFIG SET replica-read-only no");
    client.check("SET k v", &redirect);
    run(client, "REPLICAOF NO ONE");
    run(client, "SET k v");
}
