use super::{OK, assert_error, connect_as};
use crate::support::data::run;
use crate::support::{Client, Launch, Server, encode, eventually, reserve_port};
use std::net::{Ipv4Addr, SocketAddr};

#[test]
fn a_renamed_command_answers_only_to_its_new_name() {
    let secret = "b840fc02d524045429941cc15f59e41cb7be6c52";
    let config = format!(
        "rename-command CONFIG {secret}\nrename-command keys \"\"\nrename-command blpop Take\n\
         rename-command get tmp\nrename-command set get\nrename-command tmp set\nrename-command SLAVEOF \"\"\n"
    );
    let server = Launch::minium(4).config(config).start();
    let mut client = server.connect();
    for request in ["CONFIG GET port", "KEYS *", "BLPOP k 1", "tmp k"] {
        assert_error(&client.call(request), &["unknown command"]);
    }
    assert_eq!(client.call(&format!("{secret} GET timeout")).texts(), ["timeout", "0"]);
    client.check("GET k v", OK);
    client.check("SET k", "$1\r\nv\r\n");
    let listed = client.call("COMMAND LIST");
    assert!(!listed.texts().contains(&"keys") && !listed.texts().contains(&secret));

    client.send(&["TAKE jobs 0"]);
    client.expect_silence();
    server.connect().check("RPUSH jobs j", ":1\r\n");
    assert_eq!(client.read().texts(), ["jobs", "j"]);
    // Rules use a command's own name.
    assert_error(&connect_as(&server, "u", "+@all ~* -blpop").call("TAKE jobs 0"), &["NOPERM"]);
}

#[test]
fn a_bad_rename_stops_start_up_without_showing_the_new_name() {
    for (line, cause) in [
        ("nosuch hunter2", "No such command"),
        ("get set", "already exists"),
        ("get hunter2 extra", "wrong number of arguments"),
    ] {
        let log = Launch::minium(1).config(format!("rename-command {line}\n")).refusal();
        assert!(log.contains(cause) && !log.contains("hunter2"), "{log}");
    }
}

#[test]
fn an_http_request_is_dropped_before_its_body_runs() {
    for flags in [&[][..], &["--requirepass", "pw"]] {
        let server = Server::with_flags(2, flags);
        for start in ["POST / HTTP/1.1\r\n", "PUT / HTTP/1.1\r\nHost: x\r\n"] {
            let mut client = server.connect();
            client.send_raw(format!("{start}\r\nAUTH pw\r\nSET k v\r\n"));
            client.read_until_closed();
        }
        let replies = server.connect().pipeline(&["AUTH default pw", "EXISTS k"]);
        assert_eq!(replies[1].integer(), 0);
    }
}

#[test]
fn the_port_and_the_addresses_can_be_changed_while_it_serves() {
    let (server, other) = (Server::with_shards(2), Server::with_shards(1));
    let ((_reservation, port), mut admin) = (reserve_port(), server.connect());
    let connect =
        |last: u8| Client::connect(SocketAddr::from((Ipv4Addr::new(127, 0, 0, last), port)));

    let taken = admin.call(&format!("CONFIG SET port {}", other.port()));
    assert_error(&taken, &["Unable to listen on this port", "in use"]);
    assert!(server.answers());

    admin.check(&format!("CONFIG SET port {port}"), OK);
    connect(1).unwrap().check("PING", "+PONG\r\n");
    assert!(server.try_connect().is_err());
    admin.check("CONFIG SET bind 127.0.0.2", OK);
    connect(2).unwrap().check("PING", "+PONG\r\n");
    assert!(connect(1).is_err());
    eventually("only this client is left", || admin.info("connected_clients") == "1");
}

#[test]
fn a_log_loads_whatever_commands_were_called_when_it_was_written() {
    let swapped =
        "rename-command lpush tmp\nrename-command rpush lpush\nrename-command tmp rpush\n";
    // As version 0.1.0 wrote it, with own names alone.
    let launch = Launch::minium(4).flags(&["--appendonly", "yes"]);
    let mut server =
        launch.config(swapped).file("appendonly.aof", encode(&["rpush", "l", "a", "b"])).start();
    run(&mut server.connect(), "lpush l c");
    for (config, request) in
        [("", "rpush l d"), ("rename-command rpush add", "add l e"), (swapped, "lpush l f")]
    {
        std::fs::write(server.dir().join("test.conf"), config).unwrap();
        server.crash_and_restart();
        run(&mut server.connect(), request);
    }
    assert_eq!(server.connect().call("LRANGE l 0 -1").texts(), ["a", "b", "c", "d", "e", "f"]);
}

#[test]
fn the_slow_log_shows_a_renamed_command_as_it_was_sent_but_for_passwords() {
    let config = "rename-command config knobs\nslowlog-log-slower-than 0\n";
    let server = Launch::minium(2).config(config).start();
    let client = &mut server.connect();
    run(client, "knobs SET masterauth hunter2");
    let entries = client.call("SLOWLOG GET 1");
    assert_eq!(entries.items()[0].items()[3].texts(), ["knobs", "SET", "masterauth", "(redacted)"]);
}
