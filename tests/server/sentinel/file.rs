//! sentinel.conf.

use super::{OK, read_file};
use crate::support::sentinels::watching;
use crate::support::{Launch, Server, Value, reserve_port};
use std::fs;
use std::process::Command;

const OTHERS: [&str; 2] =
    ["aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa", "bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb"];

#[test]
fn a_bad_line_is_named_with_its_cause_and_without_its_secret() {
    for (line, cause) in [
        ("sentinel monitor b 127.0.0.1 1 0", "the quorum must be 1 or greater"),
        ("sentinel monitor b 127.0.0.1 65536 1", "a port must be from 1 to 65535"),
        ("sentinel monitor b 127.0.0.1 1", "it takes a name, a host, a port and a quorum"),
        ("sentinel monitor b localhost 1 1", "needs 'sentinel resolve-hostnames yes'"),
        ("sentinel monitor b,c 127.0.0.1 1 1", "cannot have spaces, commas"),
        ("sentinel monitor main 127.0.0.1 2 1", "already monitored"),
        ("sentinel failover-timeout mian 5", "no 'sentinel monitor' line has that name"),
        ("sentinel down-after-milliseconds main 5s", "a whole number above 0"),
        ("sentinel notification-script main test.conf", "is not executable"),
        ("sentinel myid short", "40 letters and digits"),
        ("sentinel announce-hostnames maybe", "yes or no"),
        ("sentinel frobnicate main 1", "no such sentinel directive"),
        ("sentinel  auth-pass main my secret", "wrong number of arguments"),
        ("sentinel sentinel-pass \"secret", "unbalanced quotes"),
    ] {
        let config = format!("sentinel monitor main 127.0.0.1 1 1\n\n{line}\n");
        let log = Launch::sentinel().config(config).flags(&["--check-config"]).refusal();
        assert!(log.contains("test.conf, line 3: 'sentinel ") && log.contains(cause), "{log}");
        assert!(!log.contains("secret"), "{log}");
    }
    assert!(Launch::sentinel().refusal().contains("needs a configuration file"));
    let log = Launch::minium(1).config("sentinel announce-port 1").refusal();
    assert!(log.contains("line 1") && log.contains("--sentinel"), "{log}");
}

#[test]
fn the_mode_comes_from_the_flag_or_from_the_name_of_the_program() {
    let directory = tempfile::tempdir().unwrap();
    let [link, config] = ["minium-sentinel", "s.conf"].map(|name| directory.path().join(name));
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_minium"), &link).unwrap();
    fs::write(&config, watching(1, 1, 1000)).unwrap();
    let is_accepted = |command: &mut Command| {
        command.arg(&config).arg("--check-config").output().unwrap().status.success()
    };
    assert!(is_accepted(&mut Command::new(link)));
    assert!(is_accepted(Command::new(env!("CARGO_BIN_EXE_minium")).arg("--sentinel")));
    assert!(!is_accepted(&mut Command::new(env!("CARGO_BIN_EXE_minium"))));
    assert_eq!(fs::read_to_string(config).unwrap(), watching(1, 1, 1000));
}

#[test]
fn a_rewrite_keeps_what_people_wrote_and_reads_back_the_same() {
    let (_reservation, port) = reserve_port();
    let opening = format!(
        "\u{feff}# Ours\r\nSENTINEL\tPARALLEL-SYNCS main 3\r\n\
         sentinel monitor main 127.0.0.1 {port} 2 # the shop\r\nsentinel auth-pass main #pw\r\n"
    );
    let mut sentinel = Launch::sentinel().config(&opening).start();
    assert!(read_file(&sentinel).starts_with(&opening));
    let mut client = sentinel.connect();
    let change = ["SENTINEL", "SET", "main", "quorum", "1", "auth-user", "a \"b\"\nport 1"];
    assert_eq!(client.call_args(&change), Value::ok());
    client.check("SENTINEL SET main rename-command config hidden", OK);
    client.check("ACL SETUSER reader on >pw +sentinel|myid", OK);
    client.check("SENTINEL CONFIG SET announce-port 7 loglevel verbose", OK);
    let (id, written) = (client.call("SENTINEL MYID"), read_file(&sentinel));
    assert!(written.starts_with(&opening.replace(" 2 #", " 1 #")), "{written}");

    sentinel.crash_and_restart();
    let mut client = sentinel.connect();
    client.check("SENTINEL FLUSHCONFIG", OK);
    assert_eq!(read_file(&sentinel), written);
    assert_eq!(client.call("SENTINEL MASTER main").field("parallel-syncs").text(), "3");
    let settings = client.call("SENTINEL CONFIG GET *port log*");
    assert_eq!(settings.texts(), ["announce-port", "7", "loglevel", "verbose"]);

    fs::remove_file(sentinel.dir().join("test.conf")).unwrap();
    client.check("SENTINEL FLUSHCONFIG", OK);
    sentinel.crash_and_restart();
    let mut client = sentinel.connect();
    client.check("AUTH reader pw", OK);
    assert_eq!(client.call("SENTINEL MYID"), id);
}

#[test]
fn what_the_file_has_learned_outranks_an_included_file() {
    let (_reservation, port) = reserve_port();
    let launch = Launch::sentinel().file("base.conf", watching(port, 2, 1000));
    let mut sentinel = launch.config("include base.conf\n").start();
    sentinel.connect().check("SENTINEL SET main quorum 3 failover-timeout 7", OK);
    sentinel.crash_and_restart();
    let primary = sentinel.connect().call("SENTINEL MASTER main");
    assert_eq!(["quorum", "failover-timeout"].map(|it| primary.field(it).text()), ["3", "7"]);
}

#[test]
fn a_vote_is_given_only_once_it_is_on_disk_and_never_twice() {
    let (_reservation, port) = reserve_port();
    let mut sentinel = Launch::sentinel().config(watching(port, 2, 600_000)).start();
    let ask = |sentinel: &Server, epoch: u64, id: &str| {
        let request = format!("SENTINEL IS-MASTER-DOWN-BY-ADDR 127.0.0.1 {port} {epoch} {id}");
        let reply = sentinel.connect().call(&request);
        (reply.items()[1].text().to_owned(), reply.items()[2].integer())
    };
    assert_eq!(ask(&sentinel, 5, OTHERS[0]), (OTHERS[0].into(), 5));
    assert_eq!(ask(&sentinel, 5, OTHERS[1]), (OTHERS[0].into(), 5));
    sentinel.crash_and_restart();
    assert_eq!(ask(&sentinel, 5, OTHERS[1]), ("*".into(), 5));

    let [file, aside] = ["test.conf", "aside"].map(|name| sentinel.dir().join(name));
    fs::rename(&file, &aside).and_then(|()| fs::create_dir(&file)).unwrap();
    assert_eq!(ask(&sentinel, 6, OTHERS[1]), ("*".into(), 0));
    let refusal = "-ERR Failed to save config file. Check server logs.\r\n";
    sentinel.connect().check("SENTINEL FLUSHCONFIG", refusal);
    sentinel.signal(libc::SIGSTOP);
    fs::remove_dir(&file).and_then(|()| fs::rename(&aside, &file)).unwrap();
    sentinel.signal(libc::SIGCONT);
    assert_eq!(ask(&sentinel, 6, OTHERS[0]), (OTHERS[1].into(), 6));
    assert!(read_file(&sentinel).contains("sentinel leader-epoch main 6\n"));
}

#[test]
fn a_servers_files_in_the_same_directory_are_left_alone() {
    let launch = Launch::sentinel().config("appendonly yes\nsave 1 1\n").file("dump.rdb", "theirs");
    let mut sentinel = launch.start();
    sentinel.connect().send(&["SHUTDOWN SAVE"]);
    assert!(sentinel.wait_for_exit().success());
    assert_eq!(fs::read(sentinel.dir().join("dump.rdb")).unwrap(), b"theirs");
    assert!(!sentinel.dir().join("appendonlydir").exists());
}
