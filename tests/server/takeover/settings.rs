//! What was set at run time carries over, unless the new process's settings have changed it too.

use super::{hold_at, launch, take_over};
use crate::support::data::run;
use crate::support::{Client, Server, eventually, modules};
use socket2::SockAddr;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;

fn log_in(server: &Server, credentials: &str) -> Client {
    let mut client = server.connect();
    client.check(&format!("AUTH {credentials}"), "+OK\r\n");
    client
}

fn setting(client: &mut Client, name: &str) -> String {
    client.call(&format!("CONFIG GET {name}")).texts()[1].into()
}

#[test]
fn passwords_users_and_directives_outlast_one_process_after_another() {
    let file = "maxmemory 1gb\nuser gone on nopass +@all\nuser app on >old ~* +@all\n";
    let mut server = launch(4).config(file).start();
    let mut client = server.connect();
    for line in [
        "CONFIG SET requirepass secret maxmemory 2gb hz 20 appendonly yes",
        "ACL DELUSER gone",
        "ACL SETUSER app resetpass >new resetkeys ~app:* -del (~other +get)",
        "ACL SETUSER added on >pass +ping",
    ] {
        run(&mut client, line);
    }
    client.call_args(&["CONFIG", "SET", "save", "7 7000"]);
    eventually("the log is whole", || {
        ["aof_rewrite_scheduled", "aof_rewrite_in_progress"].map(|it| client.info(it)) == ["0"; 2]
    });
    let users = client.call("ACL LIST");
    for _ in 0..2 {
        take_over(&mut server, &["--hz", "30"]);
        assert!(server.connect().call("PING").text().starts_with("NOAUTH"));
        client = log_in(&server, "secret");
        assert_eq!(client.call("ACL LIST"), users);
        let values = ["maxmemory", "hz", "save", "appendonly"].map(|it| setting(&mut client, it));
        assert_eq!(values, ["2147483648", "30", "7 7000", "yes"]);
    }
    assert_eq!(server.log().matches("The new settings override hz").count(), 1);

    // Once saved, a change is undone by putting the file back.
    run(&mut client, "CONFIG REWRITE");
    std::fs::write(server.dir().join("test.conf"), format!("{file}appendonly yes\n")).unwrap();
    take_over(&mut server, &[]);
    assert_eq!(setting(&mut log_in(&server, "app old"), "maxmemory"), "1073741824");
    assert_eq!(server.connect().call("ACL USERS").texts(), ["app", "default", "gone"]);
}

#[test]
fn an_acl_file_has_its_way_with_the_users_that_were_saved_or_edited() {
    let file = "user app on >old +@all\n";
    let flags = ["--aclfile", "users.acl", "--unixsocket", "minium.sock"];
    let mut server = launch(1).file("users.acl", file).flags(&flags).start();
    server.connect().pipeline(&["ACL SETUSER saved", "ACL SAVE", "ACL SETUSER unsaved"]);
    run(&mut server.connect(), "ACL SETUSER app >unsaved");
    std::fs::write(server.dir().join("users.acl"), "user app on >edited +@all\n").unwrap();
    take_over(&mut server, &["--unixsocketperm", "640"]);
    let users = log_in(&server, "app edited").call("ACL USERS");
    assert_eq!(users.texts(), ["app", "default", "unsaved"]);
    assert!(server.connect().call("AUTH app unsaved").is_error());
    let socket = server.dir().join("minium.sock").metadata().unwrap();
    assert_eq!(socket.permissions().mode() & 0o777, 0o640);
}

#[test]
fn a_new_dir_carries_over_and_the_sockets_stay_where_they_were() {
    let flags = ["--enable-protected-configs", "yes", "--unixsocket", "minium.sock"];
    let mut server = launch(1).file("moved/note", "").flags(&flags).start();
    run(&mut server.connect(), "CONFIG SET dir moved");
    take_over(&mut server, &[]);
    let mut client =
        Client::connect(SockAddr::unix(server.dir().join("minium.sock")).unwrap()).unwrap();
    run(&mut client, "SAVE");
    assert!(server.dir().join("moved/dump.rdb").exists());
}

#[test]
fn a_change_while_the_data_is_copied_calls_it_off() {
    let server = launch(2).start();
    let mut socket = hold_at(&server, 9);
    server.connect().check("CONFIG SET requirepass secret", "+OK\r\n");
    socket.write_all(b"\x09\0\0\0\0").unwrap();
    socket.read_to_end(&mut Vec::new()).unwrap();
    eventually("it says why", || server.log().contains("have changed since it began"));
    log_in(&server, "secret").check("SET k v", "+OK\r\n");
}

#[test]
fn modules_loaded_scripts_and_a_pause_carry_over() {
    let mut server = launch(4).flags(&["--enable-module-command", "yes"]).start();
    let mut client = server.connect();
    run(&mut client, &format!("MODULE LOADEX {} CONFIG sample.step 3", *modules::PATH));
    run(&mut client, "ACL SETUSER app +sample.add");
    let long = format!("return 7 --{}", "-".repeat(300_000));
    let digest = client.call_args(&["SCRIPT", "LOAD", &long]);
    run(&mut client, "CLIENT PAUSE 600000 WRITE");
    take_over(&mut server, &[]);
    let (mut client, mut writer) = (server.connect(), server.connect());
    assert_eq!(setting(&mut client, "sample.step"), "3");
    assert!(client.call("ACL GETUSER app").field("commands").text().contains("+sample.add"));
    writer.send(&["SET k v"]);
    writer.expect_silence();
    run(&mut client, "CLIENT UNPAUSE");
    writer.expect("+OK\r\n");
    client.check(&format!("EVALSHA {} 0", digest.text()), ":7\r\n");
}
