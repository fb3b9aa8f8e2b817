//! MONITOR, and CLIENT REPLY, PAUSE and NO-TOUCH.

use crate::support::{Client, Server, at_1_and_4_shards, eventually};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

fn monitor(server: &Server) -> Client {
    let mut monitor = server.connect();
    monitor.check("MONITOR", "+OK\r\n");
    monitor
}

/// The words of a monitor's next line, without their quotes.
fn seen(monitor: &mut Client) -> String {
    monitor.read().text().split_once("] ").unwrap().1.replace('"', "")
}

#[test]
fn a_monitor_sees_each_command_once_and_in_order() {
    at_1_and_4_shards(|server| {
        let (mut monitor, mut client) = (monitor(server), server.connect());
        let lines = [
            "MSET a 1 b 2 c 3",
            "PING",
            "PUBLISH channel x",
            "RENAME a d",
            "SELECT 2",
            "MULTI",
            "INCR n",
            "EXEC",
            "INFO cpu",
            "BLPOP none 0.001",
        ];
        client.pipeline(&["GET", "NOSUCH", "CONFIG GET port"]);
        client.pipeline(&lines);
        assert_eq!(lines.map(|_| seen(&mut monitor)), lines);
        client.call_args(&["ECHO", "a\r\n\"b\""]);
        let line = monitor.read();
        assert!(line.text().contains(" [2 127.0.0.1:"), "{line:?}");
        assert!(line.text().ends_with(r#"] "ECHO" "a\r\n\"b\"""#), "{line:?}");
        client.call("AUTH hunter2");
        assert_eq!(seen(&mut monitor), "AUTH (redacted)");

        monitor.check("GET a", "-ERR Replica can't interact with the keyspace\r\n");
        monitor.check("RESET", "+RESET\r\n");
        client.call("PING");
        monitor.check("GET b", "$1\r\n2\r\n");
    });
}

#[test]
fn replaying_what_a_monitor_saw_of_racing_clients_gives_the_same_data() {
    let server = Server::with_shards(4);
    let mut monitor = monitor(&server);
    std::thread::scope(|scope| {
        for writer in 0..4 {
            let mut client = server.connect();
            let line = move |n| match n % 5 {
                0 => format!("LMOVE list{} list{} LEFT RIGHT", n % 3, n % 4),
                _ => format!("RPUSH list{} {writer}-{n}", n % 4),
            };
            scope.spawn(move || {
                for start in (0..200).step_by(10) {
                    client.pipeline(&(start..start + 10).map(line).collect::<Vec<_>>());
                }
            });
        }
    });
    let copy = Server::with_shards(1);
    copy.connect().pipeline(&(0..800).map(|_| seen(&mut monitor)).collect::<Vec<_>>());
    let reads = [0, 1, 2, 3].map(|n| format!("LRANGE list{n} 0 -1"));
    assert_eq!(server.connect().pipeline(&reads), copy.connect().pipeline(&reads));
}

#[test]
fn replies_that_are_turned_off_are_dropped_but_their_commands_run() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.send(&[
            "INCR n",
            "CLIENT REPLY OFF",
            "INCR n",
            "MGET n a b",
            "EXISTS n a n",
            "NOSUCH",
            "BLPOP none 0.001",
            "CLIENT REPLY SKIP",
            "CLIENT REPLY ON",
            "CLIENT REPLY SKIP",
            "INCR n",
            "EXISTS n a",
            "BLPOP none 0.001",
            "INCR n",
        ]);
        client.expect(":1\r\n+OK\r\n:1\r\n*-1\r\n:4\r\n");
    });
}

#[test]
fn a_write_pause_holds_back_writes_and_expiry_but_not_reads() {
    at_1_and_4_shards(|server| {
        let (mut admin, mut writer) = (server.connect(), server.connect());
        admin.pipeline(&["MULTI", "SET brief x PX 1", "CLIENT PAUSE 600000 WRITE", "EXEC"]);
        writer.send(&["GET k", "SET k v", "GET k"]);
        writer.expect("$-1\r\n");
        let mut leaver = server.connect();
        leaver.send(&["SET left v"]);
        eventually("both wait", || admin.info("blocked_clients") == "2");
        drop(leaver);
        eventually("one leaves", || admin.info("blocked_clients") == "1");
        eventually("the key lapses", || admin.call("GET brief").is_null());
        writer.expect_silence();
        admin.check("DBSIZE", ":1\r\n");
        assert_eq!(admin.call_args(&["EVAL", "#!lua flags=no-writes\nreturn 7", "0"]).integer(), 7);
        admin.check("CLIENT UNPAUSE", "+OK\r\n");
        writer.expect("+OK\r\n$1\r\nv\r\n");
        eventually("expiry resumes", || admin.info("expired_keys") == "1");
        assert_eq!(admin.call("KEYS *").texts(), ["k"]);
    });
}

#[test]
fn a_full_pause_ends_by_itself_and_leaves_a_longer_write_pause() {
    at_1_and_4_shards(|server| {
        let (mut admin, mut client) = (server.connect(), server.connect());
        admin.pipeline(&["CLIENT PAUSE 600000 WRITE", "CLIENT PAUSE 30"]);
        client.send(&["PING", "SET k v"]);
        client.expect("+PONG\r\n");
        client.expect_silence();
        admin.check("CLIENT UNPAUSE", "+OK\r\n");
        client.expect("+OK\r\n");
    });
}

#[test]
fn nothing_is_written_once_a_pause_has_been_answered() {
    let (server, is_over) = (Server::with_shards(4), AtomicBool::new(false));
    let mut admin = server.connect();
    let mut changes = 0;
    std::thread::scope(|scope| {
        for _ in 0..3 {
            let (mut client, is_over) = (server.connect(), &is_over);
            scope.spawn(move || {
                while !is_over.load(Relaxed) {
                    client.pipeline(&["INCR n"; 200]);
                }
            });
        }
        for _ in 0..100 {
            let first = admin.pipeline(&["CLIENT PAUSE 600000 WRITE", "GET n"]).remove(1);
            std::thread::sleep(Duration::from_millis(2));
            changes += usize::from(admin.pipeline(&["GET n", "CLIENT UNPAUSE"])[0] != first);
            std::thread::sleep(Duration::from_millis(1));
        }
        is_over.store(true, Relaxed);
    });
    assert_eq!(changes, 0);
}

#[test]
fn a_no_touch_client_leaves_idle_times_alone() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.pipeline(&["MSET a 1 b 2", "CLIENT NO-TOUCH ON", "CLIENT NO-EVICT ON"]);
        assert!(client.call("CLIENT INFO").text().contains(" flags=eT "));
        eventually("the keys go idle", || client.call("OBJECT IDLETIME b").integer() >= 2);
        client.pipeline(&["GET a", "MGET a b", "MULTI", "INCR a", "EXEC", "TOUCH b"]);
        assert!(client.call("OBJECT IDLETIME a").integer() >= 2);
        assert!(client.call("OBJECT IDLETIME b").integer() < 2);
    });
}

#[test]
fn no_touch_follows_the_command_that_runs_and_its_own_client() {
    let flags =
        ["--maxmemory-policy", "allkeys-lfu", "--lfu-log-factor", "0", "--lfu-decay-time", "0"];
    for shards in [1, 4] {
        let server = Server::with_flags(shards, &flags);
        let (mut client, mut other) = (server.connect(), server.connect());
        let library =
            "#!lua name=l\nredis.register_function('f', function(k) redis.call('touch', k[1]) end)";
        client.call_args(&["FUNCTION", "LOAD", library]);
        client.pipeline(&["RPUSH a 1", "CLIENT NO-TOUCH ON"]);
        let uses = |client: &mut Client| client.call("OBJECT FREQ a").integer();
        for (lines, expected) in [
            (&["MULTI", "TOUCH a", "LLEN a", "EXEC"][..], 1),
            (&["EVAL redis.call('touch',KEYS[1]);redis.call('llen',KEYS[1]) 1 a"], 1),
            (&["FCALL f 1 a"], 1),
            (
                &["MULTI", "CLIENT NO-TOUCH OFF", "LLEN a", "CLIENT NO-TOUCH ON", "LLEN a", "EXEC"],
                1,
            ),
        ] {
            let before = uses(&mut client);
            client.pipeline(lines);
            assert_eq!(uses(&mut client) - before, expected, "{lines:?}");
        }
        let before = uses(&mut other);
        crate::blocking::block_on(&server, &mut client, &["BLMOVE queue a LEFT LEFT 0"]);
        other.call("RPUSH queue job");
        client.expect("$3\r\njob\r\n");
        assert_eq!(uses(&mut other), before);
    }
}

#[test]
fn the_client_list_measures_a_connection_s_buffers() {
    let server = Server::with_shards(4);
    let (mut admin, mut slow) = (server.connect(), server.connect());
    let list = format!("CLIENT LIST ID {}", slow.call("CLIENT ID").integer());
    let mut field = |name: &str| {
        let line = admin.call(&list);
        line.text().split(' ').find_map(|it| it.strip_prefix(name)).unwrap().to_owned()
    };
    assert_eq!(["qbuf=", "qbuf-free=", "obl=", "events="].map(&mut field), ["0", "0", "0", "r"]);
    slow.call("SETRANGE long 30000000 x");
    slow.send_raw("GET long\r\nPIN");
    eventually("its output backs up", || field("events=") == "rw" && field("qbuf=") == "3");
    assert_ne!(field("obl="), "0");
}

#[test]
fn the_client_list_shows_each_mode_and_filters_by_type() {
    at_1_and_4_shards(|server| {
        let (mut admin, _monitor) = (server.connect(), monitor(server));
        let (mut subscriber, mut queuer) = (server.connect(), server.connect());
        subscriber.pipeline(&["SUBSCRIBE a", "PSUBSCRIBE b*"]);
        queuer.pipeline(&["CLIENT TRACKING ON", "WATCH k", "MULTI", "GET k"]);
        let list = admin.call("CLIENT LIST");
        for fields in [
            "flags=O ",
            "flags=P db=0 sub=1 psub=1 ",
            "flags=xt db=0 sub=0 psub=0 ssub=0 multi=1 watch=1 ",
        ] {
            assert!(list.text().contains(fields), "{fields} in {}", list.text());
        }
        assert_eq!(admin.call("CLIENT LIST TYPE normal").text().lines().count(), 3);
        admin.check("CLIENT KILL TYPE pubsub", ":1\r\n");
        subscriber.expect_closed();
    });
}
