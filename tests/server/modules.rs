//! Loaded modules, through `tests/fixtures/module.c`.

use crate::support::cluster::form;
use crate::support::data::wait_for_rewrite;
use crate::support::modules::PATH;
use crate::support::replicas::catch_up;
use crate::support::slot_moves::Protocol::{Pull, Push};
use crate::support::{Client, Launch, Server, Value, eventually};

const OK: &str = "+OK\r\n";

fn loaded(shards: usize) -> Launch {
    Launch::minium(shards).with_module()
}

fn wait_for_blocked(client: &mut Client, count: usize) {
    eventually("they have blocked", || client.info("blocked_clients") == count.to_string());
}

fn at_each_shard_count(flags: &[&str], test: impl Fn(Server)) {
    [1, 4, 16].into_iter().for_each(|shards| test(loaded(shards).flags(flags).start()));
}

#[test]
fn loading_takes_permission_and_unloading_takes_the_commands_away() {
    let load = format!("MODULE LOAD {} typeless", *PATH);
    let refusal = Server::with_shards(1).connect().call(&load);
    assert!(refusal.text().starts_with("ERR MODULE command not allowed"));

    let server = Server::with_flags(4, &["--enable-module-command", "local"]);
    let mut client = server.connect();
    let replies = client.pipeline(&[&load, "SAMPLE.CALL INCR n", &load, "MODULE LIST"]);
    assert_eq!((&replies[0], replies[1].integer()), (&Value::ok(), 1));
    assert!(replies[2].is_error());
    assert_eq!(replies[3].items()[0].field("ver").integer(), 7);
    let replies = client.pipeline(&["MODULE UNLOAD sample", "SAMPLE.CALL INCR n"]);
    assert!(replies[1].text().starts_with("ERR unknown command"));
}

#[test]
fn a_function_that_is_missing_is_named_and_crashes_nothing() {
    let refusal = Launch::minium(1).flags(&["--loadmodule", &PATH, "needy"]).refusal();
    assert!(refusal.contains("it needs RedisModule_NoSuchFunction"), "{refusal}");
    let server = loaded(1).start();
    let error =
        "-ERR The module 'sample' called RedisModule_NoSuchFunction, which minium lacks\r\n";
    server.connect().check("SAMPLE.MISSING", error);
}

#[test]
fn a_pipeline_keeps_its_order_around_commands_that_block() {
    at_each_shard_count(&[], |server| {
        let lines =
            ["SAMPLE.THREAD", "SAMPLE.CALL INCR threaded", "SAMPLE.THREAD", "INCR threaded"];
        let replies = server.connect().pipeline(&lines.repeat(10));
        assert_eq!(Vec::from_iter(replies.iter().map(Value::integer)), Vec::from_iter(1..=40));
    });
}

#[test]
fn a_listener_hears_of_each_write_before_the_next_command() {
    at_each_shard_count(&[], |server| {
        let mut client = server.connect();
        client.check("SAMPLE.LISTEN", ":0\r\n");
        let lines =
            Vec::from_iter((0..30).flat_map(|it| [format!("SET k{it} v"), "RPOP events".into()]));
        for (index, pair) in client.pipeline(&lines).chunks(2).enumerate() {
            assert_eq!(pair[1].text(), format!("k{index}"));
        }
    });
}

#[test]
fn values_and_a_modules_own_data_survive_restarts_dumps_and_replication() {
    for flags in [&["--appendonly", "yes"], &["--appendonly", "no"]] {
        at_each_shard_count(flags, |mut server| {
            let mut client = server.connect();
            client.pipeline(&Vec::from_iter((0..60).map(|it| format!("SAMPLE.ADD k{}", it % 20))));
            client.check("SAVE", OK);
            server.crash_and_restart();
            let mut client = server.connect();
            client.check("SAMPLE.ADDITIONS", ":60\r\n");
            let payload = client.call("DUMP k7");
            client.call_args(&[&b"RESTORE"[..], b"twin", b"0", payload.bytes()]);
            client.check("SAMPLE.ADD twin", ":4\r\n");
            client.check("COPY twin third", "-ERR not supported for this module key\r\n");

            client.check("CONFIG SET repl-diskless-sync-delay 0", OK);
            let replica = loaded(4).replica_of(server.port()).start();
            catch_up(&server, &replica);
            client.check("SAMPLE.ADD k7", ":4\r\n");
            catch_up(&server, &replica);
            assert_eq!(replica.connect().call("DUMP k7"), client.call("DUMP k7"));
        });
    }
}

#[test]
fn a_snapshot_is_refused_without_its_module() {
    let server = loaded(1).start();
    server.connect().pipeline(&["SAMPLE.ADD k", "SAVE"]);
    let snapshot = std::fs::read(server.dir().join("dump.rdb")).unwrap();
    let refusal = Launch::minium(4).file("dump.rdb", snapshot).refusal();
    assert!(refusal.contains("no module type 'sample---'"), "{refusal}");
}

#[test]
fn rules_from_the_file_can_name_a_modules_commands() {
    let server = loaded(4).config("user app on nopass ~k* +sample.add").start();
    let mut client = server.connect();
    client.check("AUTH app any", OK);
    client.check("SAMPLE.ADD k", ":1\r\n");
    for line in ["SAMPLE.ADD other", "SAMPLE.ADDITIONS"] {
        assert!(client.call(line).text().starts_with("NOPERM"), "{line}");
    }
    assert!(loaded(1).config("user app on +sample.typo").refusal().contains("sample.typo"));
}

#[test]
fn a_shard_safe_module_holds_only_its_keys_shards() {
    let server =
        loaded(16).flags(&["--shard-safe-modules", "sample", "--core-packing", "no"]).start();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            let lines = Vec::from_iter((0..400).map(|it| format!("SAMPLE.ADD k{}", it % 40)));
            let mut client = server.connect();
            scope.spawn(move || client.pipeline(&lines));
        }
    });
    let mut client = server.connect();
    client.check("SAMPLE.ADD k3", ":41\r\n");
    // Its key spec names the word `INCR`, and not the key that it goes on to use.
    let strays =
        client.pipeline(&Vec::from_iter((0..40).map(|it| format!("SAMPLE.STRAY INCR n{it}"))));
    let refused = strays.iter().filter(|it| it.is_error() && it.text().contains("not declared"));
    assert_eq!(client.call("DBSIZE").integer(), 80 - refused.count() as i64);
    assert!(strays.iter().any(Value::is_error));
}

#[test]
fn a_file_that_is_not_executable_is_not_loaded() {
    let launch = Launch::minium(1).file("copy.so", std::fs::read(&*PATH).unwrap());
    let refusal = launch.flags(&["--loadmodule", "./copy.so"]).refusal();
    assert!(refusal.contains("does not have execute permissions"), "{refusal}");
}

#[test]
fn clients_that_wait_for_a_key_are_served_in_order_or_time_out_or_leave() {
    at_each_shard_count(&[], |server| {
        let mut client = server.connect();
        assert!(client.call("SAMPLE.TAKE k 1").is_null());
        let block = |count| {
            let mut waiter = server.connect();
            waiter.send(&["SAMPLE.TAKE k 0", "SAMPLE.CALL INCR behind"]);
            wait_for_blocked(&mut server.connect(), count);
            waiter
        };
        let [gone, mut first, mut second] = [1, 2, 3].map(block);
        drop(gone);
        wait_for_blocked(&mut client, 2);
        client.pipeline(&["MULTI", "SAMPLE.ADD k", "SAMPLE.ADD k", "EXEC"]);
        first.expect(":2\r\n:1\r\n");
        client.check("SAMPLE.ADD k", ":1\r\n");
        second.expect(":1\r\n:2\r\n");
        let stats = client.info("cmdstat_sample.take");
        assert!(stats.starts_with("calls=3,"), "{stats}");
        let replies = client.pipeline(&["MULTI", "SAMPLE.TAKE k 0", "EXEC"]);
        assert!(replies[2].items()[0].text().contains("called from transaction"));
    });
}

#[test]
fn a_timers_write_serves_a_blocked_client_and_reaches_the_log() {
    at_each_shard_count(&["--appendonly", "yes"], |mut server| {
        let replies = server.connect().pipeline(&[
            "SAMPLE.LATER",
            "BLMOVE timers moved LEFT LEFT 0",
            "SET after 1",
        ]);
        assert_eq!(replies[1].text(), "x");
        server.crash_and_restart();
        server.connect().check("LLEN moved", ":1\r\n");
    });
}

#[test]
fn a_listener_hears_what_is_replayed_from_the_log_or_a_primary() {
    let listening =
        |shards| Launch::minium(shards).flags(&["--loadmodule", &PATH, "listening"]).prompt();
    let mut primary = listening(4).flags(&["--appendonly", "yes"]).start();
    let replica = listening(16).replica_of(primary.port()).start();
    catch_up(&primary, &replica);
    let names = Vec::from_iter((0..30).map(|it| format!("k{it}")));
    primary.connect().pipeline(&Vec::from_iter(names.iter().map(|it| format!("SET {it} v"))));
    catch_up(&primary, &replica);
    assert_eq!(replica.connect().call("LRANGE events 0 -1").texts(), names);
    drop(replica);
    primary.crash_and_restart();
    assert_eq!(primary.connect().call("LRANGE events 0 -1").texts(), names);
}

#[test]
fn a_filter_rewrites_the_commands_of_clients_transactions_and_scripts() {
    let server = Launch::minium(4).flags(&["--loadmodule", &PATH, "filtering"]).start();
    let script = "EVAL return(redis.call('PLEASE','INCR','n')) 0";
    let replies =
        server.connect().pipeline(&["PLEASE INCR n", script, "MULTI", "PLEASE INCR n", "EXEC"]);
    assert_eq!([&replies[0], &replies[1], &replies[4].items()[0]].map(Value::integer), [1, 2, 3]);
}

#[test]
fn settings_are_checked_and_outlast_a_restart_with_their_module() {
    let load = format!("MODULE LOADEX {} CONFIG sample.step 3", *PATH);
    let mut server = Launch::minium(4).config("enable-module-command yes\n").start();
    let mut client = server.connect();
    client.check(&load, OK);
    client.check("SAMPLE.ADD k", ":3\r\n");
    assert!(client.call("CONFIG SET hz 20 sample.step 10").text().contains("between 1 and 9"));
    assert_eq!(client.call("CONFIG GET hz sample.*").texts(), ["hz", "10", "sample.step", "3"]);
    client.pipeline(&["CONFIG SET sample.step 5", "CONFIG REWRITE", "SAVE"]);
    server.crash_and_restart();
    server.connect().check("SAMPLE.ADD k", ":8\r\n");
    assert!(loaded(1).config("sample.typo 1\n").refusal().contains("sample.typo"));
}

#[test]
fn a_redacted_argument_is_shown_to_nobody() {
    let server = loaded(1).flags(&["--slowlog-log-slower-than", "0"]).start();
    let (mut monitor, mut client) = (server.connect(), server.connect());
    monitor.check("MONITOR", OK);
    client.check("SAMPLE.CONFIDE hunter2", ":0\r\n");
    assert!(monitor.read().text().ends_with("\"(redacted)\""));
    let logged = client.call("SLOWLOG GET 1");
    assert_eq!(logged.items()[0].items()[3].texts(), ["SAMPLE.CONFIDE", "(redacted)"]);
}

#[test]
fn a_snapshot_has_values_as_they_were_when_it_began() {
    for safe in ["", "sample"] {
        let mut server = loaded(4).flags(&["--shard-safe-modules", safe, "--save", ""]).start();
        let (mut client, add_to_all) =
            (server.connect(), Vec::from_iter((0..3000).map(|it| format!("SAMPLE.ADD k{it}"))));
        client.pipeline(&[&add_to_all[..], &["BGSAVE".into()], &add_to_all].concat());
        eventually("it is saved", || client.info("rdb_bgsave_in_progress") == "0");
        server.crash_and_restart();
        assert!(server.connect().pipeline(&add_to_all).iter().all(|it| it.integer() == 2));
    }
}

#[test]
fn a_log_of_commands_is_rewritten_with_values_whose_type_gives_none() {
    let flags = ["--appendonly", "yes", "--aof-use-rdb-preamble", "no"];
    let mut server = loaded(4).flags(&flags).start();
    let mut client = server.connect();
    client.pipeline(&["SAMPLE.ADD k", "SAMPLE.ADD k", "BGREWRITEAOF"]);
    wait_for_rewrite(&mut client);
    server.crash_and_restart();
    server.connect().check("SAMPLE.ADD k", ":3\r\n");
}

#[test]
fn values_move_with_their_slot_while_they_are_written() {
    let nodes = form([4, 1].map(loaded), 2);
    let lines = Vec::from_iter((0..300).map(|it| format!("SAMPLE.ADD {{b}}{it}")));
    let mut counts = vec![0; lines.len()];
    let mut add_to_all = |client: &mut Client| {
        for (reply, count) in client.pipeline(&lines).iter().zip(&mut counts) {
            if reply.is_error() {
                assert!(reply.text().starts_with("MOVED"), "{reply:?}");
            } else {
                *count += 1;
                assert_eq!(reply.integer(), *count);
            }
        }
    };
    for (protocol, from, to) in [(Pull, &nodes[0], &nodes[1]), (Push, &nodes[1], &nodes[0])] {
        add_to_all(&mut from.connect());
        protocol.start(from, to, "3300 3300");
        (0..5).for_each(|_| add_to_all(&mut from.connect()));
        protocol.complete(from, to);
        add_to_all(&mut to.connect());
        to.connect().check("DBSIZE", ":300\r\n");
    }
}
