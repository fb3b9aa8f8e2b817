//! Users in the `aclfile` and in the configuration.

use super::{NO_AUTH, NO_KEY, OK, assert_error, connect_as};
use crate::support::{Launch, Server};
use std::fs;
use tempfile::NamedTempFile;

fn with_aclfile(content: impl AsRef<[u8]>) -> (NamedTempFile, Launch) {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, content).unwrap();
    let launch = Launch::minium(2).flags(&["--aclfile", file.path().to_str().unwrap()]);
    (file, launch)
}

#[test]
fn saved_users_load_as_they_were() {
    let (_file, launch) = with_aclfile("");
    let server = launch.start();
    let mut client = connect_as(&server, "u", "+get %R~\"a* &'b ( +set ~c ) +select|1");
    let mut admin = server.connect();
    let before = admin.call("ACL LIST");
    admin.check("ACL SAVE", OK);
    let mut unsaved = connect_as(&server, "unsaved", "+@all");
    admin.check("ACL SETUSER u allkeys", OK);
    admin.check("ACL LOAD", OK);
    assert_eq!(admin.call("ACL LIST"), before);
    client.check("GET other", NO_KEY);
    unsaved.expect_closed();
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let users_of = |content: &str| {
        let (_file, launch) = with_aclfile(content);
        launch.start().connect().call("ACL LIST")
    };
    let clean = users_of("user a on >p#w ~k +get\nuser b off (+set ~j)\n");
    for content in [
        "\u{feff}user a on >p#w ~k +get\r\n\r\nuser b off (+set ~j)",
        "# Ours\rUSER a  ON\t>p#w ~k +GET # the app\r  user b off ( +set\t~j ) \r",
    ] {
        assert_eq!(users_of(content), clean);
    }
}

#[test]
fn a_bad_file_is_named_with_its_cause_and_changes_nothing() {
    let (file, launch) = with_aclfile("user a on >pw +@all\n");
    let (server, path) = (launch.start(), file.path().to_str().unwrap());
    let mut admin = server.connect();
    let before = admin.call("ACL LIST");
    for (content, cause) in [
        ("user b\nuser c +nosuch", ":2: user 'c', rule 1 (\"+nosuch\"): Unknown command"),
        ("user b\nuser b", ":2: Duplicate user 'b'"),
        ("user b on >two hunter2", "rule 3: Syntax error"),
        ("user b +@all #abc123 -@dangerous", "hash must be exactly 64"),
        ("user b (+get", "Unmatched parenthesis"),
        ("hunter2", "should start with 'user'"),
        ("u\0s\0e\0r\0", "UTF-16"),
    ] {
        fs::write(&file, content).unwrap();
        assert_error(&admin.call("ACL LOAD"), &[path, cause]);
        let log = Launch::minium(1).flags(&["--aclfile", path]).refusal();
        assert!(log.contains(path) && log.contains(cause) && !log.contains("hunter2"), "{log}");
    }
    fs::remove_file(&file).unwrap();
    assert_error(&admin.call("ACL LOAD"), &[path, "No such file"]);
    assert_eq!(admin.call("ACL LIST"), before);
}

#[test]
fn requirepass_holds_beside_a_file_that_leaves_out_the_default_user() {
    let (_file, launch) = with_aclfile("user a on >pw +@all\n");
    let server = launch.flags(&["--requirepass", "secret"]).start();
    let mut client = server.connect();
    client.check("PING", NO_AUTH);
    client.check("AUTH secret", OK);
    client.check("ACL LOAD", OK);
    server.connect().check("PING", NO_AUTH);
}

#[test]
fn bad_user_lines_stop_start_up() {
    for (config, cause) in [
        ("user a\nuser a\n", "Duplicate user 'a'"),
        ("user a +@all #abc123 -@dangerous\n", "hash must be exactly 64"),
        ("user a\naclfile users.acl\n", "both"),
    ] {
        let log = Launch::minium(1).config(config).refusal();
        assert!(log.contains(cause), "{log}");
    }
}

#[test]
fn config_rewrite_saves_users_that_have_changed() {
    let original = "user a on >hunter2 +get # the app\nuser gone\n";
    let server = Launch::minium(1).config(original).start();
    let rewritten = |server: &Server| {
        server.connect().check("CONFIG REWRITE", OK);
        fs::read_to_string(server.dir().join("test.conf")).unwrap()
    };
    assert!(rewritten(&server).starts_with(original));
    let mut admin = server.connect();
    admin.pipeline(&[
        "ACL DELUSER gone",
        "ACL SETUSER #b on nopass ~\"k (+set ~'j)",
        "ACL SETUSER default -keys",
    ]);
    let config = rewritten(&server);
    assert!(!config.contains("hunter2"), "{config}");
    assert_eq!(
        Launch::minium(1).config(config).start().connect().call("ACL LIST"),
        admin.call("ACL LIST")
    );
}
