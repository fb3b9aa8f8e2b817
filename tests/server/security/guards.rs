use super::{OK, assert_error};
use crate::support::Launch;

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
