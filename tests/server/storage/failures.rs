//! A system that refuses threads, calls or room.

use super::logging;
use crate::support::cluster::Node;
use crate::support::data::{run, wait_for_rewrite};
use crate::support::{Launch, Server, eventually, host_allows_io_uring};
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use std::fs;
use std::process::Command;
use std::sync::LazyLock;

/// More than the block that direct I/O starts at.
const FILL: &str = "DEBUG POPULATE 300 key 10000";
const FLAGS: &[&str] = &["--enable-debug-command", "yes", "--rdbcompression", "no"];

pub fn on_faulty_system(launch: Launch) -> Launch {
    static PRELOAD: LazyLock<String> = LazyLock::new(|| {
        let library = concat!(env!("CARGO_TARGET_TMPDIR"), "/faulty_system.so");
        let source = "tests/server/storage/faulty_system.rs";
        let arguments = ["--edition=2024", "--crate-type=cdylib", source, "-o", library];
        assert!(Command::new("rustc").args(arguments).status().expect("rustc on PATH").success());
        format!("LD_PRELOAD={library}")
    });
    launch.flags(FLAGS).under(&["env", &PRELOAD])
}

#[test]
fn saves_and_loads_need_no_new_thread_and_nothing_of_glommio() {
    for fault in ["no-threads", "no-threads-for-direct-io", "no-statfs", "no-sysfs"] {
        let mut server = on_faulty_system(logging(4)).start();
        let (client, switch) = (&mut server.connect(), server.dir().join(fault));
        fs::write(&switch, "").unwrap();
        run(client, FILL);
        let digest = client.call("DEBUG DIGEST");
        run(client, "BGSAVE");
        eventually("the save ends", || client.info("rdb_bgsave_in_progress") == "0");
        assert_eq!(client.info("rdb_last_bgsave_status"), "ok");
        client.check("DEBUG RELOAD", "+OK\r\n");
        run(client, "BGREWRITEAOF");
        wait_for_rewrite(client);
        client.send(&["SHUTDOWN SAVE"]);
        assert!(server.wait_for_exit().success(), "{fault}");
        assert!(server.log().contains("Saving without direct I/O"), "{fault}");
        fs::remove_file(switch).unwrap();
        server.crash_and_restart();
        assert_eq!(server.connect().call("DEBUG DIGEST"), digest, "{fault}");
    }
}

#[test]
fn a_start_without_threads_is_an_error() {
    let refusal = on_faulty_system(logging(1)).file("no-threads", "").refusal();
    assert!(refusal.contains("Could not start"), "{refusal}");
}

#[test]
fn only_the_io_uring_driver_saves_through_io_uring() {
    for (driver, has_rings) in [("epoll", false), ("auto", host_allows_io_uring())] {
        let server = Launch::minium(1).flags(FLAGS).flags(&["--io-driver", driver]).start();
        [FILL, "SAVE"].into_iter().for_each(|line| run(&mut server.connect(), line));
        let descriptors = fs::read_dir(format!("/proc/{}/fd", server.pid())).unwrap().flatten();
        let targets = descriptors.flat_map(|entry| fs::read_link(entry.path()));
        let rings = targets.filter(|target| target.to_string_lossy().contains("io_uring")).count();
        assert!(if has_rings { rings > 1 } else { rings == 0 }, "{driver} has {rings}");
    }
}

#[test]
fn every_file_is_written_where_a_directory_cannot_be_synced() {
    let launch = on_faulty_system(logging(2)).file("no-directory-sync", "").file("users.acl", "");
    let node = Node::start(launch.config("aclfile users.acl"));
    let client = &mut node.connect();
    for line in ["SAVE", "ACL SAVE", "CONFIG REWRITE", "CLUSTER SAVECONFIG", "BGREWRITEAOF"] {
        run(client, line);
    }
    wait_for_rewrite(client);
    assert_eq!(client.info("aof_last_bgrewrite_status"), "ok");
}

fn fill_disk(server: &Server) {
    let limit = Rlimit { current: Some(50_000), maximum: None };
    prlimit(Pid::from_raw(server.pid() as i32), Resource::Fsize, limit).expect("a child's limit");
}

#[test]
fn no_one_hears_of_a_write_that_is_not_in_the_log() {
    for (shards, fsync) in [(1, "no"), (4, "everysec"), (16, "no"), (4, "always")] {
        let server = logging(shards).flags(&["--appendfsync", fsync]).start();
        let (mut writer, mut waiter, mut other) =
            (server.connect(), server.connect(), server.connect());
        waiter.send(&["BLPOP a b c d e f jobs 0"]);
        eventually("it waits", || other.info("blocked_clients") == "1");
        fill_disk(&server);
        writer.send(&[format!("RPUSH jobs {} last", "v".repeat(60_000))]);
        match writer.try_read() {
            Ok(reply) => assert!(reply.text().starts_with("MISCONF") && fsync != "always"),
            Err(_) => assert_eq!(fsync, "always"),
        }
        assert!(waiter.read_until_closed().is_empty(), "{fsync}");
        other.check("EXISTS none", ":0\r\n");
        other.send(&["WAITAOF 1 0 10"]);
        assert!(!other.try_read().is_ok_and(|counts| counts.items()[0].integer() == 1));
    }
}

#[test]
fn each_kind_of_write_that_is_not_logged_gets_an_error_in_its_place() {
    for shards in [1, 4] {
        let server = logging(shards).start();
        let client = &mut server.connect();
        run(client, &format!("SET long {}", "v".repeat(60_000)));
        run(client, "MSET a 1 b 1 c 1");
        fill_disk(&server);
        let replies = client.pipeline(&[
            "SET d 1",
            "GET long",
            "MSET e 1 f 1",
            "MSET g 1",
            "EXISTS a b",
            "DEL a b",
            "ECHO next",
            "MULTI",
            "INCR c",
            "EXEC",
            "STRLEN long",
        ]);
        let refused = replies.iter().map(|it| it.is_error() && it.text().starts_with("MISCONF"));
        let refused = Vec::from_iter(refused.enumerate().filter_map(|(at, is)| is.then_some(at)));
        assert_eq!(refused, [0, 2, 3, 5, 9]);
        assert_eq!((replies[1].bytes().len(), replies[4].integer()), (60_000, 2));
        assert_eq!((replies[6].text(), replies[10].integer()), ("next", 60_000));
    }
}

#[test]
fn a_timeout_does_not_let_out_a_pop_that_is_not_synced() {
    let server = on_faulty_system(logging(4)).flags(&["--appendfsync", "always"]).start();
    let [mut writer, mut waiter, mut witness] = [(); 3].map(|()| server.connect());
    waiter.send(&["BLPOP jobs 2"]);
    eventually("it waits", || writer.info("blocked_clients") == "1");
    witness.send(&["BLPOP none 2.1"]);
    eventually("both wait", || writer.info("blocked_clients") == "2");
    let switch = server.dir().join("stalled-sync");
    fs::write(&switch, "").unwrap();
    writer.send(&["RPUSH jobs one"]);
    witness.expect("*-1\r\n");
    waiter.expect_silence();
    fs::remove_file(switch).unwrap();
    assert_eq!(waiter.read().texts(), ["jobs", "one"]);
}
