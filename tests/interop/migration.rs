//! `--check-migration` against each peer, and the move that `docs/migrating.md` describes.

use crate::support::data::{Contents, FAR_FUTURE, run, write_field_deadlines};
use crate::support::data::{write_library, write_newer_forms, write_sample, write_vector_sets};
use crate::support::replicas::catch_up;
use crate::support::{Launch, Peer, Server, eventually, reserve_port};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

fn address(server: &Server) -> String {
    format!("127.0.0.1:{}", server.port())
}

/// The exit status, and all that is printed.
fn check_at(addresses: &[String], password: Option<&str>) -> (i32, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_minium"));
    command.arg("--check-migration").args(addresses);
    let output = command.envs(password.map(|it| ("MINIUM_SOURCE_PASSWORD", it))).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), text)
}

#[track_caller]
fn assert_problems(servers: &[&Server], expected: &[&str]) {
    let (status, text) = check_at(&Vec::from_iter(servers.iter().copied().map(address)), None);
    for line in expected {
        assert!(text.lines().any(|it| it.starts_with(line)), "no {line} in\n{text}");
    }
    assert!(text.ends_with(&format!("problems: {}\n", expected.len())), "{text}");
    assert_eq!(status, i32::from(!expected.is_empty()));
}

#[test]
fn what_would_not_carry_over_is_named() {
    let launch = Peer::Redis8.launch().prompt().with_module();
    let redis = launch.flags(&["--key-memory-histograms", "yes"]).start();
    redis.connect().pipeline(&["SET k v", "SELECT 3", "SAMPLE.ADD tally", "VADD v VALUES 1 1 a"]);
    let tallies = r#"type: sample--- (keys: 1, such as "tally" in db 3)"#;
    let problems = [
        "command: minium lacks SAMPLE.ADD",
        "directive: minium lacks sample.step",
        "directive: key-memory",
        "module: ",
        tallies,
    ];
    assert_problems(&[&redis], &problems);

    let redis = Peer::Redis8.launch().prompt().flags(&["--enable-module-command", "yes"]).start();
    let copy = Launch::minium(1).replica_of(redis.port()).start();
    catch_up(&redis, &copy);
    run(&mut redis.connect(), &format!("MODULE LOAD {}", *crate::support::modules::PATH));
    run(&mut redis.connect(), "SAMPLE.ADD tally");
    eventually("it stops", || copy.connect().info("master_link_status") == "down");
    let (status, text) = check_at(&[address(&redis), address(&copy)], None);
    assert!(status == 2 && text.contains("has stopped following"), "{text}");

    let flags = ["--hash-seed", "x", "--rename-command", "MODULE", ""];
    let valkey = Peer::Valkey.launch().flags(&flags).start();
    assert_problems(&[&valkey], &["directive: hash-seed is set", "module: not checked"]);
}

#[test]
fn a_check_that_cannot_be_made_says_why_and_shows_no_password() {
    let ((_held, port), redis) = (reserve_port(), Peer::Redis8.start());
    redis.connect().pipeline(&["ACL SETUSER ann on >secret +@all ~*", "CONFIG SET requirepass x"]);
    let (own, as_ann) = (address(&redis), format!("redis://ann@{}", address(&redis)));
    for (address, password, cause) in [
        (format!("127.0.0.1:{port}"), None, "refused"),
        (format!("ann:secret@{own}"), None, "an address is"),
        (own.clone(), None, "NOAUTH"),
        (own, Some("secret"), "MINIUM_SOURCE_PASSWORD"),
    ] {
        let (status, text) = check_at(&[address], password);
        assert!(status == 2 && text.contains(cause) && !text.contains("secret"), "{text}");
    }
    assert_eq!(check_at(&[as_ann], Some("secret")), (0, "problems: 0\n".into()));

    let server = Server::with_shards(1);
    let (status, text) = check_at(&[address(&server), address(&server)], None);
    assert!(status == 2 && text.contains("it is the source itself"), "{text}");
}

fn source_and_copy(peer: Peer, shards: usize) -> [Server; 2] {
    let source = peer.launch().prompt().start();
    let client = &mut source.connect();
    write_sample(client, 600);
    write_field_deadlines(client, 600);
    write_library(client);
    if peer == Peer::Redis8 {
        write_newer_forms(client, 600);
    }
    let dialect = if peer == Peer::Valkey { "valkey" } else { "redis" };
    let copy = Launch::minium(shards).flags(&["--rdb-dialect", dialect]);
    let copy = copy.replica_of(source.port()).start();
    catch_up(&source, &copy);
    // Each server then makes a graph of its own.
    if peer == Peer::Redis8 {
        write_vector_sets(client, 100);
        catch_up(&source, &copy);
    }
    [source, copy]
}

#[test]
fn each_key_that_differs_is_named() {
    for peer in Peer::CURRENT {
        let [source, copy] = source_and_copy(peer, 4);
        for line in [
            "REPLICAOF NO ONE",
            "DEL set:small",
            "SET number:0 1",
            "PERSIST padded",
            "LSET list:large 300 other",
            &format!("HPEXPIREAT timed:large {} FIELDS 1 f0", FAR_FUTURE + 1),
            "XACK stream readers 2-7",
            "FUNCTION FLUSH",
        ] {
            run(&mut copy.connect(), line);
        }
        let client = &mut copy.connect();
        run(client, "SELECT 5");
        client.call_args(&["SET", "two\nlines", "v"]);
        let expected = [
            r#"key: "set:small" in db 0 is missing from the copy"#,
            r#"key: "number:0" in db 0 has another value"#,
            r#"key: "padded" in db 0 has another deadline"#,
            r#"key: "list:large" in db 0 has another value"#,
            r#"key: "timed:large" in db 0 has another value"#,
            r#"key: "stream" in db 0 has another value"#,
            r#"key: "two\nlines" in db 5 is only on the copy"#,
            "library: sample differs",
        ];
        assert_problems(&[&source, &copy], &expected);
    }
}

fn fail_over(old: &Server, new: &Server) {
    let client = &mut old.connect();
    eventually("the replica is online", || client.info("slave0").contains("state=online"));
    run(client, &format!("FAILOVER TO 127.0.0.1 {}", new.port()));
    eventually("it is over", || client.info("master_failover_state") == "no-failover");
    assert_eq!([old, new].map(|it| it.connect().info("role")), ["slave", "master"]);
}

/// Compares the two and has them change places. Returns how many increments were acknowledged.
fn move_under_writes(old: &Server, new: &Server) -> i64 {
    let is_over = AtomicBool::new(false);
    let write = || {
        let (mut client, mut count) = (old.connect(), 0);
        let mut write = |line: &str| client.try_send_raw(line).and_then(|()| client.try_read());
        while !is_over.load(SeqCst) && write("INCR count\r\n").is_ok_and(|it| !it.is_error()) {
            count += 1;
            _ = write(&format!("HINCRBYFLOAT busy:{} f 0.5\r\n", count % 50));
        }
        count
    };
    std::thread::scope(|scope| {
        let writer = scope.spawn(write);
        let mover = scope.spawn(|| {
            assert_problems(&[old, new], &[]);
            fail_over(old, new);
        });
        let outcome = mover.join();
        is_over.store(true, SeqCst);
        outcome.and(writer.join()).unwrap()
    })
}

#[test]
fn moving_in_and_back_under_writes_loses_none() {
    for (peer, shards) in [(Peer::Redis8, 4), (Peer::Valkey, 1)] {
        let [old, new] = source_and_copy(peer, shards);
        let mut count = move_under_writes(&old, &new);
        catch_up(&new, &old);
        count += move_under_writes(&new, &old);
        catch_up(&old, &new);
        assert_eq!(old.connect().call("GET count").text(), count.to_string());
        let [found, expected] = [&new, &old].map(|it| Contents::as_replayed(&mut it.connect()));
        found.assert_equals(&expected, &format!("{peer:?}"));
    }
}
