//! A disk that takes its time, or has stopped.

use super::failures::on_faulty_system;
use super::logging;
use crate::support::data::{run, wait_for_rewrite};
use crate::support::{Server, Value, encode, eventually, host_allows_io_uring};
use std::fs;

fn start(shards: usize, fsync: &str) -> Server {
    on_faulty_system(logging(shards)).flags(&["--appendfsync", fsync]).start()
}

fn set(server: &Server, switch: &str) {
    fs::write(server.dir().join(switch), "").unwrap();
}

fn clear(server: &Server, switch: &str) {
    fs::remove_file(server.dir().join(switch)).unwrap();
}

fn wait_until_reached(server: &Server, switch: &str) {
    eventually(switch, || server.dir().join(format!("{switch}-reached")).exists());
}

/// Returns with a sync under way, behind which a write would hang too.
fn stop_disk(server: &Server) {
    set(server, "stalled-sync");
    server.connect().send(&["SET first 1", "WAITAOF 1 0 0"]);
    wait_until_reached(server, "stalled-sync");
    set(server, "stalled-write");
}

#[test]
fn readers_go_on_while_writers_wait_for_the_disk() {
    for shards in [1, 4, 16] {
        let mut server = start(shards, "no");
        let [mut reader, mut waiter] = [(); 2].map(|()| server.connect());
        waiter.send(&["BLPOP jobs 0"]);
        eventually("it waits", || reader.info("blocked_clients") == "1");
        stop_disk(&server);
        let mut writers = [(); 8].map(|()| server.connect());
        for (count, writer) in (1..).zip(&mut writers) {
            writer.send(&["RPUSH jobs one", "INCR count"]);
            eventually("it has run", || reader.call("GET count") == Value::bulk(count.to_string()));
        }
        let mut repeater = server.connect();
        repeater.send(&["SETNX count 0"]);
        reader.check("PING", "+PONG\r\n");
        for client in writers.iter_mut().take(2).chain([&mut waiter, &mut repeater]) {
            client.expect_silence();
        }
        clear(&server, "stalled-write");
        repeater.expect(":0\r\n");
        assert_eq!(waiter.read().texts(), ["jobs", "one"]);
        for writer in &mut writers {
            assert!(!writer.read().is_error() && !writer.read().is_error());
            writer.check("PING", "+PONG\r\n");
        }
        clear(&server, "stalled-sync");
        server.crash_and_restart();
        server.connect().check("LLEN jobs", ":7\r\n");
    }
}

#[test]
fn a_writer_that_readers_have_overtaken_is_closed_if_its_write_fails() {
    let server = start(4, "no");
    let [mut reader, mut writer] = [(); 2].map(|()| server.connect());
    stop_disk(&server);
    writer.send(&["SET k v"]);
    eventually("it has run", || reader.call("EXISTS k").integer() == 1);
    set(&server, "failed-write");
    clear(&server, "stalled-write");
    writer.expect_closed();
    eventually("writes are refused", || reader.call("SET k v").is_error());
    clear(&server, "failed-write");
    eventually("writes resume", || reader.call("SET k v") == Value::ok());
}

#[test]
fn writers_wait_for_a_sync_that_does_not_end_and_memory_stays_bounded() {
    let mut server = start(4, "everysec");
    let [mut reader, mut writer] = [(); 2].map(|()| server.connect());
    set(&server, "stalled-sync");
    let mut sender = writer.sender();
    let request = [encode(&["SET", "k", &"v".repeat(2000)]), encode(&["INCR", "count"])].concat();
    let acknowledged = std::thread::scope(|scope| {
        scope.spawn(|| {
            while sender.try_send_raw(&request).is_ok() {
                std::thread::sleep(std::time::Duration::from_micros(200));
            }
        });
        let replies = scope.spawn(|| std::iter::from_fn(|| writer.try_read().ok()).count() / 2);
        eventually("writes wait", || reader.info("aof_delayed_fsync") == "1");
        let mut state =
            || [reader.call("GET count").text(), &reader.info("aof_buffer_length")].join(" ");
        eventually("it takes no more", || {
            let before = state();
            std::thread::sleep(std::time::Duration::from_millis(100));
            state() == before
        });
        assert!(reader.info("aof_buffer_length").parse::<u32>().unwrap() < 2 << 20);
        server.crash();
        replies.join().unwrap()
    });
    clear(&server, "stalled-sync");
    server.crash_and_restart();
    assert!(server.connect().call("GET count").text().parse::<usize>().unwrap() >= acknowledged);
}

#[test]
fn waitaof_waits_for_its_own_last_write_and_holds_up_nobody() {
    let server = start(4, "no");
    let [mut early, mut late] = [(); 2].map(|()| server.connect());
    early.send(&["SET a 1", "WAITAOF 1 0 0"]);
    early.expect("+OK\r\n*2\r\n:1\r\n:0\r\n");
    set(&server, "stalled-sync");
    late.send(&["SET b 1", "WAITAOF 1 0 20", "WAITAOF 1 0 0"]);
    late.expect("+OK\r\n*2\r\n:0\r\n:0\r\n");
    early.check("WAITAOF 1 0 0", "*2\r\n:1\r\n:0\r\n");
    run(&mut early, "SET c 1");
    late.expect_silence();
    clear(&server, "stalled-sync");
    late.expect("*2\r\n:1\r\n:0\r\n");
}

#[test]
fn after_a_failed_sync_nothing_counts_as_on_disk_until_a_rewrite() {
    let mut server = start(4, "always");
    let [mut writer, mut other] = [(); 2].map(|()| server.connect());
    set(&server, "failed-sync");
    writer.send(&["SET k v"]);
    writer.expect_closed();
    clear(&server, "failed-sync");
    eventually("writes resume", || other.call("SET later 1") == Value::ok());
    wait_for_rewrite(&mut other);
    other.check("WAITAOF 1 0 0", "*2\r\n:1\r\n:0\r\n");
    assert!(server.log().contains("AOF rewrite finished"));
    server.crash_and_restart();
    server.connect().check("DBSIZE", ":2\r\n");
}

#[test]
fn a_crowd_of_writers_shares_syncs_and_loses_nothing() {
    for (shards, driver) in [(1, "auto"), (4, "auto"), (2, "epoll")] {
        let flags = ["--appendfsync", "always", "--io-driver", driver];
        let mut server = logging(shards).flags(&flags).start();
        let mut clients = [(); 40].map(|()| server.connect());
        for crowd in [40, 40, 25, 9, 40, 1].repeat(4) {
            clients[..crowd].iter_mut().for_each(|client| client.send(&["INCR count"]));
            clients[..crowd].iter_mut().for_each(|client| _ = client.read().integer());
        }
        server.crash_and_restart();
        server.connect().check("GET count", "$3\r\n620\r\n");
    }
}

#[test]
fn the_log_goes_on_without_glommio_wherever_that_gives_up() {
    // Too long for a core to write.
    let long_write = format!("SET long {}", "v".repeat(300_000));
    for (fault, threads) in [
        ("failed-ring", 2),
        ("no-threads-for-journal", 1),
        ("no-threads-for-journal-sync", 1),
        ("no-rings", 2),
    ] {
        let launch = on_faulty_system(logging(2)).flags(&["--appendfsync", "no"]);
        let is_late = fault == "failed-ring";
        let mut server = if is_late { launch } else { launch.file(fault, "") }.start();
        let client = &mut server.connect();
        for count in 1..=3 {
            client.send(&[&long_write, "INCR count", "WAITAOF 1 0 0"]);
            client.expect(format!("+OK\r\n:{count}\r\n*2\r\n:1\r\n:0\r\n"));
            set(&server, fault);
        }
        if host_allows_io_uring() {
            eventually(fault, || {
                server.log().matches("Logging without io_uring").count() == threads
            });
        }
        server.crash_and_restart();
        server.connect().check("GET count", "$1\r\n3\r\n");
    }
}

#[test]
fn the_log_goes_on_after_its_threads_were_long_off_the_processor() {
    let launch = on_faulty_system(logging(2)).flags(&["--appendfsync", "always"]);
    let server = launch.file("descheduled", "").start();
    let mut client = server.connect();
    for count in 1..=3 {
        client.check("INCR count", format!(":{count}\r\n"));
    }
}

#[test]
fn the_epoll_driver_never_asks_for_a_ring() {
    for (driver, asks) in [("epoll", false), ("auto", true)] {
        let launch = on_faulty_system(logging(2)).file("no-rings", "");
        let server = launch.flags(&["--io-driver", driver, "--appendfsync", "always"]).start();
        let client = &mut server.connect();
        for line in ["DEBUG POPULATE 300 key 10000", "SET k v", "SAVE", "BGREWRITEAOF"] {
            run(client, line);
        }
        wait_for_rewrite(client);
        assert_eq!(server.dir().join("no-rings-reached").exists(), asks, "{driver}");
    }
}
