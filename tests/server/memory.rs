//! Counting memory, giving it back, and compacting it.

use crate::keyspace::for_each;
use crate::support::{Client, Server, Value, at_1_and_4_shards, encode, eventually};

#[track_caller]
pub fn figure(client: &mut Client, field: &str) -> usize {
    client.info(field).parse().unwrap()
}

/// Without the program's own files, which a debug build pages in as it goes.
pub fn resident(server: &Server) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
}

/// `for_each`, in pipelines short enough to stretch no buffer.
fn for_many(client: &mut Client, count: usize, command: &str) {
    (0..count).step_by(50).for_each(|from| for_each(client, from..from + 50, command));
}

#[test]
fn the_data_account_rises_by_what_memory_usage_says_and_falls_again() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        let (short, long) = ("s".repeat(50), "l".repeat(700));
        for command in [
            format!("RPUSH key {long}#"),
            format!("SADD key {long}#"),
            format!("HSET key {short}# {long}"),
            format!("ZADD key # {long}#"),
            format!("XADD key * field {long}#"),
            format!("APPEND key {long}"),
        ] {
            // The rest of `used_memory` moves whenever the housekeeper has buffers freed.
            let data = |client: &mut Client| figure(client, "mem_account_data");
            let before = data(&mut client);
            for_many(&mut client, 8000, &command);
            let (full, usage) = (data(&mut client), client.call("MEMORY USAGE key"));
            let usage = usage.integer() as usize;
            assert!((full - before).abs_diff(usage) < usage / 10, "{command}");
            assert!(figure(&mut client, "used_memory_peak") >= full);
            client.check("FLUSHALL SYNC", "+OK\r\n");
            assert!((full - data(&mut client)).abs_diff(usage) < usage / 50);
        }
    });
}

#[test]
fn freed_memory_goes_back_to_the_system_unasked() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        let empty = resident(server);
        for size in [1000, 10_000] {
            for_many(&mut client, 50_000_000 / size, &format!("SET key# {}", "v".repeat(size)));
            assert!(resident(server) > empty + 40_000_000);
            client.check("FLUSHALL", "+OK\r\n");
            eventually("the memory is returned", || resident(server) < empty + 15_000_000);
        }
    });
}

#[test]
fn compaction_closes_the_holes_in_keys_and_in_collections_and_changes_no_value() {
    const COUNT: usize = 30_000;
    let text = "t".repeat(1000);
    let cases = [
        ("SET key# @# EX 900", "DEL key#", "GET key#", "CONFIG SET activedefrag yes"),
        ("HSET key# a @#", "DEL key#", "HGET key# a", "MEMORY PURGE"),
        ("HSET key # @#", "HDEL key #", "HGET key #", "CONFIG SET activedefrag yes"),
        ("ZADD key # @#", "ZREM key @#", "ZRANGEBYSCORE key # #", "MEMORY PURGE"),
        ("JSON.SET key# $ [\"@#\"]", "DEL key#", "JSON.RESP key# $[0]", "MEMORY PURGE"),
    ];
    for (shards, (write, remove, read, trigger)) in [4, 4, 1, 1, 1].into_iter().zip(cases) {
        let flags = ["--active-defrag-ignore-bytes", "1mb", "--active-defrag-cycle-max", "90"];
        let server = Server::with_flags(shards, &flags);
        let mut client = server.connect();
        let line =
            |command: &str, n: usize| command.replace('#', &n.to_string()).replace('@', &text);
        let empty = resident(&server);
        for_many(&mut client, COUNT, &write.replace('@', &text));
        let grown = resident(&server) - empty;
        for from in (0..COUNT).step_by(48) {
            let doomed = (from..from + 48).filter(|n| n % 8 != 0);
            client.pipeline(&Vec::from_iter(doomed.map(|n| line(remove, n))));
        }
        assert_eq!(figure(&mut client, "active_defrag_hits"), 0);
        assert!(client.call("MEMORY DOCTOR").text().contains("fragmentation"), "{write}");
        client.check(trigger, "+OK\r\n");
        eventually(write, || resident(&server) < empty + grown / 2);
        assert!(figure(&mut client, "active_defrag_hits") > 0);
        eventually("compaction stops", || figure(&mut client, "active_defrag_running") == 0);
        for n in (0..COUNT).step_by(8) {
            let reply = client.call(&line(read, n));
            let value = if let Value::Array(items) = &reply { &items[0] } else { &reply };
            assert_eq!(value.text(), line("@#", n));
        }
    }
}

#[test]
fn keys_that_compaction_has_moved_still_expire() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        for_many(&mut client, 4000, &format!("SET key# {} PX 1500", "v".repeat(400)));
        for_each(&mut client, 0..400, "DEL key#1 key#2 key#3 key#4 key#5 key#6");
        client.check("MEMORY PURGE", "+OK\r\n");
        eventually("all have gone", || client.call("DBSIZE").integer() == 0);
    });
}

#[test]
fn each_lazyfree_setting_says_where_its_own_kind_of_removal_is_freed() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        for (setting, removal, is_always_lazy) in [
            ("user-del", "DEL key", false),
            ("user-del", "UNLINK key", true),
            ("server-del", "SET key 1", false),
            ("expire", "PEXPIRE key 1", false),
            ("user-flush", "FLUSHDB", false),
            ("user-flush", "FLUSHALL ASYNC", true),
            ("eviction", "CONFIG SET maxmemory-policy allkeys-lru maxmemory 1", false),
        ] {
            for choice in ["no", "yes"] {
                let change = format!("CONFIG SET maxmemory 0 lazyfree-lazy-{setting} {choice}");
                client.pipeline(&[&change, "DEL key", "CONFIG RESETSTAT"]);
                for_each(&mut client, 0..600, "SADD key member#");
                assert!(!client.call(removal).is_error());
                eventually("the set has gone", || client.call("SCARD key") != Value::Integer(600));
                eventually("it is freed", || figure(&mut client, "lazyfree_pending_objects") == 0);
                let is_lazy = figure(&mut client, "lazyfreed_objects") == 1;
                assert_eq!(is_lazy, is_always_lazy || choice == "yes", "{removal}, {choice}");
            }
        }
    });
}

#[test]
fn memory_stats_adds_up_in_either_protocol() {
    at_1_and_4_shards(|server| {
        for mut client in [server.connect(), server.connect_resp3()] {
            client.check("SELECT 3", "+OK\r\n");
            for_many(&mut client, 5000, "SET key# value");
            let stats = client.call("MEMORY STATS");
            let count = |name| stats.field(name).integer();
            assert_eq!(count("keys.count"), 5000);
            assert_eq!(count("overhead.total") + count("dataset.bytes"), count("total.allocated"));
            assert!(stats.field("db.3").field("overhead.hashtable.main").integer() > 5000 * 9);
            assert!(client.call("MEMORY MALLOC-STATS").text().starts_with('{'));
        }
    });
}

#[test]
fn over_maxmemory_clients_the_largest_connections_are_closed_and_no_others() {
    at_1_and_4_shards(|server| {
        let mut admin = server.connect();
        let mut clients = [100_000, 2_000_000, 400_000, 1_000_000].map(|size| {
            let mut client = server.connect();
            client.send_raw(format!("*2\r\n$4\r\nECHO\r\n${size}\r\n{}", "x".repeat(size)));
            client
        });
        eventually("all are counted", || figure(&mut admin, "mem_clients_normal") > 3_500_000);
        admin.check("CONFIG SET maxmemory 100mb maxmemory-clients 1%", "+OK\r\n");
        assert_eq!(figure(&mut admin, "evicted_clients"), 2);
        for index in [1, 3] {
            clients[index].expect_closed();
        }
        for index in [0, 2] {
            clients[index].send_raw("\r\n");
            assert!(clients[index].read().bytes().len() >= 100_000);
        }
        eventually("none is counted", || figure(&mut admin, "mem_clients_normal") < 20_000);
    });
}

#[test]
fn whatever_a_connection_piles_up_counts_against_maxmemory_clients() {
    at_1_and_4_shards(|server| {
        let mut admin = server.connect();
        admin.check("CONFIG SET maxmemory-clients 1mb", "+OK\r\n");
        admin.check("SETRANGE large 99999 x", ":100000\r\n");
        let name = "n".repeat(10_000);
        let piles = [
            ("PING", "GET large"),
            ("MULTI", "SET key @"),
            ("PING", "WATCH #@"),
            ("PING", "PSUBSCRIBE #@"),
            ("HELLO 3", "CLIENT TRACKING ON BCAST PREFIX #@"),
            ("BLPOP empty 0", "ECHO @"),
        ];
        for (evicted, (opening, command)) in piles.into_iter().enumerate() {
            let mut client = server.connect();
            client.send(&[opening]);
            for number in 0..400 {
                let line = command.replace('#', &number.to_string()).replace('@', &name);
                if client.try_send_raw(encode(&Vec::from_iter(line.split(' ')))).is_err() {
                    break;
                }
            }
            eventually(command, || figure(&mut admin, "evicted_clients") == evicted + 1);
        }
        eventually("all have gone", || figure(&mut admin, "connected_clients") == 1);
    });
}
