use super::{NO_AUTH, OK, assert_error};
use crate::support::{Launch, Server, encode, on_both_drivers};

const WRONG: &str = "-WRONGPASS invalid username-password pair or user is disabled.\r\n";

fn with_password(shards: usize) -> Launch {
    Launch::minium(shards).flags(&["--requirepass", "secret"])
}

#[test]
fn logging_in_and_out_takes_effect_in_its_place_in_a_pipeline() {
    for shards in [1, 4] {
        let server = with_password(shards).start();
        let mut client = server.connect();
        let exchange = [
            ("SET k early", NO_AUTH),
            ("AUTH secre", WRONG),
            ("AUTH nobody secret", WRONG),
            ("AUTH secret", OK),
            ("GET k", "$-1\r\n"),
            ("AUTH wrong", WRONG),
            ("SET k v", OK),
            ("RESET", "+RESET\r\n"),
            ("GET k", NO_AUTH),
            ("AUTH default secret", OK),
            ("GET k", "$1\r\nv\r\n"),
        ];
        client.send(&exchange.map(|(request, _)| request));
        exchange.into_iter().for_each(|(_, reply)| client.expect(reply));
    }
}

#[test]
fn a_mistyped_password_directive_is_not_repeated() {
    for line in [
        "requirpass hunter2",
        "requirepass=hunter2",
        "requirepass:\thunter2",
        "requirepass 'hunter2",
    ] {
        let in_file = Launch::minium(1).config(line).refusal();
        let in_flag = Launch::minium(1).flags(&[&format!("--{line}")]).refusal();
        assert!(
            in_file.contains("line 1")
                && ![&in_file, &in_flag].iter().any(|log| log.contains("hunter2")),
            "{in_file}{in_flag}"
        );
    }
}

#[test]
fn hello_changes_nothing_unless_it_logs_in() {
    let server = with_password(1).start();
    let mut client = server.connect();
    assert_error(&client.call("HELLO 3 SETNAME early"), &["NOAUTH HELLO"]);
    client.check("HELLO 3 AUTH default wrong SETNAME early", WRONG);
    client.check("AUTH secret", OK);
    client.check("CLIENT GETNAME", "$-1\r\n");
    let hello = server.connect().call("HELLO 3 AUTH default secret");
    assert_eq!(hello.field("proto").integer(), 3);
}

#[test]
fn a_new_password_shuts_out_only_new_connections() {
    let server = Server::with_shards(4);
    let (mut admin, mut old) = (server.connect(), server.connect());
    old.check("PING", "+PONG\r\n");
    admin.check("CONFIG SET requirepass a\0b", OK);
    old.check("PING", "+PONG\r\n");
    let mut newcomers: Vec<_> = (0..8).map(|_| server.connect()).collect();
    newcomers.iter_mut().for_each(|client| client.check("PING", NO_AUTH));
    newcomers[0].check("AUTH a", WRONG);
    newcomers[0].check("AUTH a\0b", OK);
    admin.check("CONFIG SET requirepass \"\"", OK);
    newcomers.iter_mut().for_each(|client| client.check("PING", "+PONG\r\n"));
    assert_error(&admin.call("AUTH a\0b"), &["without any password"]);
}

#[test]
fn a_large_request_is_refused_before_auth_and_served_right_after_it() {
    on_both_drivers(
        || with_password(2),
        |server| {
            let word = format!("$16000\r\n{}\r\n", "x".repeat(16_000));
            let too_large = [
                ("*11\r\n".into(), "unauthenticated multibulk length"),
                ("\r\n*0\r\n*999999\r\n".into(), "unauthenticated multibulk length"),
                ("*2\r\n$4\r\nAUTH\r\n$16385\r\n".into(), "unauthenticated bulk length"),
                (format!("*3\r\n{word}{word}"), "unauthenticated bulk length"),
                ("x".repeat(20_000), "too big inline request"),
            ];
            for (request, cause) in too_large {
                let mut client = server.connect();
                client.send_raw(&request[..2]);
                client.expect_silence();
                client.send_raw(&request[2..]);
                client.expect(format!("-ERR Protocol error: {cause}\r\n"));
                client.expect_closed();
            }
            let (mut client, value) = (server.connect(), "v".repeat(1 << 20));
            client.send_raw([encode(&["AUTH", "secret"]), encode(&["SET", "k", &value])].concat());
            client.expect(OK.repeat(2));
        },
    );
}

#[test]
fn replies_do_not_pile_up_for_a_client_that_has_not_logged_in() {
    on_both_drivers(
        || with_password(1),
        |server| {
            let mut reader = server.connect();
            reader.send(&["PING"; 500]);
            reader.expect(NO_AUTH.repeat(500));

            // Each error quotes the request, and the client reads none of them.
            let (mut deaf, request) =
                (server.connect(), encode(&[&"x".repeat(128); 2]).repeat(100));
            assert!((0..10_000).any(|_| deaf.try_send_raw(&request).is_err()));
            reader.check("AUTH secret", OK);
            assert_eq!(reader.info("client_output_buffer_limit_disconnections"), "1");
        },
    );
}
