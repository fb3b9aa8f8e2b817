//! `--check-config`, and what `ps` shows of a server.

use crate::support::{Launch, Server};
use std::fs;
use std::process::Command;

/// The exit status and the output of a check, which must leave its directory as it was.
fn check(config: &str, file: &str) -> (i32, String) {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("test.conf"), config).unwrap();
    fs::write(dir.path().join("file"), file).unwrap();
    let run = |arguments: [&str; 2]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_minium"));
        command.args(arguments).current_dir(&dir).output().unwrap()
    };
    let output = run(["test.conf", "--check-config"]);
    assert_eq!(run(["--check-config", "test.conf"]), output);
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 2);
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), text)
}

#[test]
fn a_check_passes_beside_a_running_server_and_writes_nothing() {
    let running = Server::with_shards(1);
    let config = format!(
        "port {}\nbind 127.0.0.1\nappendonly yes\nlogfile log\npidfile pid\nunixsocket sock\n\
         daemonize yes\ncluster-enabled yes\ncluster-port 1\naclfile file\nhz 20\n",
        running.port()
    );
    let (status, text) = check(&config, "user app on >secret ~* +@all\n");
    assert_eq!(status, 0, "{text}");
    assert!(text.contains("is valid") && text.contains("hz has no effect"), "{text}");
}

#[test]
fn a_check_names_what_would_stop_the_start() {
    for (config, cause) in [
        ("port 1\nmaxmemory lots", "line 2: 'maxmemory lots'"),
        ("dir absent", "line 1: 'dir absent'"),
        ("aclfile file", "file:1: "),
        ("user app +nosuch", "user 'app', rule 1"),
        ("rename-command nosuch x", "nosuch"),
        ("tls-port 1\ntls-cert-file file\ntls-key-file file", "tls-cert-file: cannot use file"),
        ("logfile absent/log", "logfile: cannot write absent/log"),
        ("unixsocket absent/sock", "unixsocket: cannot write"),
        ("port 0", "Nothing to listen on"),
        ("cluster-enabled yes\nport 60000", "cluster-port must be set"),
        ("cluster-enabled yes\nreplicaof 127.0.0.1 1", "replicaof is not allowed"),
        ("cluster-enabled yes\ncluster-config-file file", "Could not use file"),
        ("proc-title-template {nosuch}", "unknown variables"),
    ] {
        let (status, text) = check(config, "nonsense\n");
        assert!(status == 1 && text.contains(cause), "{config}: {status}, {text}");
    }
}

fn shown(server: &Server) -> String {
    let text = fs::read_to_string(format!("/proc/{}/cmdline", server.pid())).unwrap();
    text.trim_end_matches('\0').replace('\0', " ")
}

#[test]
fn the_title_follows_its_template() {
    let server = Server::with_flags(1, &["--masterauth", "hunter2"]);
    let (program, port) = (env!("CARGO_BIN_EXE_minium"), server.port());
    assert_eq!(shown(&server), format!("{program} 127.0.0.1:{port}"));
    let longer_than_the_arguments = "x".repeat(600);
    for (template, title) in [
        (&*longer_than_the_arguments, longer_than_the_arguments.clone()),
        (" {{a} {port} {config-file} {server-mode}", format!("{{a}} {port} -")),
    ] {
        let reply = server.connect().call_args(&["CONFIG", "SET", "proc-title-template", template]);
        assert_eq!((reply.text(), shown(&server)), ("OK", title));
    }
    assert!(server.connect().call("CONFIG SET proc-title-template {title").is_error());
}

#[test]
fn secrets_are_hidden_even_without_a_title() {
    let flags = "--set-proc-title no --RequirePass hunter2 --user app on >hunter2 --timeout 7 \
        --tls-key-file-pass --hunter2 --tls-client-key-file-pass hunter2 --rename-command keys hunter2";
    let flags = Vec::from_iter(flags.split(' '));
    let server = Launch::minium(1).flags(&flags).flags(&["--masterauth hunter2"]).start();
    let shown = shown(&server);
    assert!(shown.contains("--RequirePass * --user * --timeout 7 "), "{shown}");
    assert!(!shown.contains("hunter2"), "{shown}");
    server.connect().check("AUTH hunter2", "+OK\r\n");
}
