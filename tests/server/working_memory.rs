//! The server's own memory is in named accounts, costs the cache no keys, and goes back.

use crate::keyspace::for_each;
use crate::memory::{figure, resident};
use crate::support::data::{run, wait_for_rewrite};
use crate::support::replicas::{catch_up, wait_for_link};
use crate::support::{Client, Launch, Server, encode, eventually, on_both_drivers};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const ACCOUNTS: [&str; 7] =
    ["data", "clients", "journal", "snapshot", "scripts", "spare", "server"];
const MB: usize = 1 << 20;

/// From one reply, so that they are of one instant.
fn accounts(client: &mut Client) -> [usize; 7] {
    let stats = client.call("MEMORY STATS");
    let bytes = ACCOUNTS.map(|name| stats.field(&format!("account.{name}")).integer() as usize);
    let [all, used, spare] = ["allocator.allocated", "total.allocated", "account.spare"]
        .map(|name| stats.field(name).integer() as usize);
    assert_eq!((bytes.iter().sum::<usize>(), used + spare), (all, all));
    bytes
}

fn account(client: &mut Client, name: &str) -> usize {
    figure(client, &format!("mem_account_{name}"))
}

/// Waits until no account holds much more than it did.
#[track_caller]
fn expect_return_to(client: &mut Client, before: [usize; 7]) {
    eventually("every account is back where it was", || {
        accounts(client).iter().zip(before).all(|(&now, before)| now < before + MB / 2)
    });
}

fn fill(client: &mut Client, keys: usize) {
    let command = format!("SET key# {}", "v".repeat(1000));
    (0..keys).step_by(100).for_each(|from| for_each(client, from..from + 100, &command));
}

/// Sets a limit that leaves a little room, and no more.
fn limit_to_present_use(client: &mut Client, policy: &str) {
    let limit = figure(client, "used_memory") + 3 * MB / 2;
    run(client, &format!("CONFIG SET maxmemory {limit} maxmemory-policy {policy}"));
}

/// Many connections pipeline large requests and replies at once, about a few keys.
fn burst(server: &Server) {
    let set = |key| format!("SET hot{key} {}", "v".repeat(4000));
    let requests = Vec::from_iter((0..16).flat_map(|key| [set(key), format!("GET hot{key}")]));
    let mut clients = Vec::from_iter((0..100).map(|_| server.connect()));
    for _ in 0..3 {
        clients.iter_mut().for_each(|client| client.send(&requests));
        for client in &mut clients {
            requests.iter().for_each(|_| assert!(!client.read().is_error()));
        }
    }
}

/// A replica that never reads, so that its snapshot never ends.
fn stalled_replica(server: &Server) -> Client {
    let mut replica = server.connect();
    replica.check("REPLCONF capa eof", "+OK\r\n");
    replica.send(&["PSYNC ? -1"]);
    let admin = &mut server.connect();
    eventually("its snapshot has begun", || admin.info("rdb_bgsave_in_progress") == "1");
    replica
}

#[test]
fn a_full_cache_keeps_its_keys_through_a_burst_a_save_a_rewrite_and_a_full_sync() {
    for shards in [1, 4, 16] {
        let server = Launch::minium(shards).prompt().start();
        let client = &mut server.connect();
        fill(client, 20_000);
        limit_to_present_use(client, "allkeys-lru");
        burst(&server);
        run(client, "BGSAVE");
        eventually("it has saved", || client.info("rdb_bgsave_in_progress") == "0");
        run(client, "CONFIG SET appendonly yes");
        wait_for_rewrite(client);
        catch_up(&server, &Launch::minium(1).replica_of(server.port()).start());
        assert_eq!(figure(client, "evicted_keys"), 0, "at {shards} shards");
    }
}

#[test]
fn every_account_empties_after_each_kind_of_churn() {
    let churn = |server: &Server| {
        let client = &mut server.connect();
        let empty = accounts(client);
        burst(server);

        let mut listeners = Vec::from_iter((0..20).map(|_| server.connect()));
        listeners.iter_mut().for_each(|listener| _ = listener.call("SUBSCRIBE news"));
        for_each(client, 0..200, &format!("PUBLISH news {}", "m".repeat(20_000)));
        drop(listeners);

        let mut reader = server.connect_resp3();
        run(&mut reader, "CLIENT TRACKING ON");
        let data = account(client, "data");
        for_each(&mut reader, 0..20_000, "GET tracked#");
        assert!(account(client, "clients") > 2 * MB && account(client, "data") < data + MB / 8);
        drop(reader);

        drop(Vec::from_iter((0..500).map(|_| server.connect())));
        run(client, "CONFIG SET appendonly yes");
        fill(client, 5000);
        assert!(account(client, "data") > empty[0] + 5_000_000);
        wait_for_rewrite(client);
        run(client, "CONFIG SET appendonly no");

        let scripts = account(client, "scripts");
        client.call_args(&["SCRIPT", "LOAD", &format!("--{}\nreturn 1", "s".repeat(2 * MB))]);
        assert!(account(client, "scripts") > scripts + 2 * MB);
        run(client, "SCRIPT FLUSH");
        run(client, "FLUSHALL");
        expect_return_to(client, empty);
    };
    churn(&Server::with_shards(16));
    on_both_drivers(|| Launch::minium(1), churn);
}

#[test]
fn a_database_flushed_during_a_save_is_the_snapshots_and_the_limit_still_holds() {
    for shards in [1, 4] {
        let server = Launch::minium(shards).prompt().flags(&["--rdbcompression", "no"]).start();
        let client = &mut server.connect();
        let empty = accounts(client);
        fill(client, 20_000);
        for_each(client, 0..10_000, &format!("RPUSH list# {}", "e".repeat(1000)));
        limit_to_present_use(client, "noeviction");
        let replica = stalled_replica(&server);
        run(client, "FLUSHDB");
        eventually("the keys are no longer data", || account(client, "data") < empty[0] + MB);
        assert!(account(client, "snapshot") > 10 * MB);
        fill(client, 20_000);
        run(client, "CONFIG SET maxmemory 15mb");
        assert!(client.call("SET one more").text().starts_with("OOM"));
        drop(replica);
        run(client, "FLUSHDB");
        eventually("the snapshot has gone", || account(client, "snapshot") < MB / 8);
    }
}

#[test]
fn changing_a_large_value_during_a_save_evicts_nothing() {
    let server = Launch::minium(4).prompt().flags(&["--rdbcompression", "no"]).start();
    let client = &mut server.connect();
    fill(client, 20_000);
    (0..8)
        .for_each(|list| for_each(client, 0..200, &format!("RPUSH l{list} {}", "e".repeat(5000))));
    limit_to_present_use(client, "allkeys-lru");
    let _replica = stalled_replica(&server);
    for_each(client, 0..8, "LSET l# 0 changed");
    for_each(client, 0..100, "SET new# value");
    assert_eq!(figure(client, "evicted_keys"), 0);
}

#[test]
fn output_that_stays_above_the_budget_counts_against_the_limit() {
    let server = Server::with_shards(4);
    let client = &mut server.connect();
    fill(client, 10_000);
    limit_to_present_use(client, "allkeys-lru");
    let mut stalled = server.connect();
    stalled.send(&vec!["GET key0"; 20_000]);
    eventually("keys make way", || figure(client, "evicted_keys") > 0);
}

#[test]
fn small_databases_of_mixed_sizes_take_little_more_than_their_data() {
    let server = Server::with_shards(16);
    let (client, mut random) = (&mut server.connect(), fastrand::Rng::with_seed(1));
    let empty = resident(&server);
    for db in 0..16 {
        run(client, &format!("SELECT {db}"));
        let set = |key| format!("SET {key} {}", "v".repeat(random.usize(1..1200)));
        client.pipeline(&Vec::from_iter((0..1000).map(set)));
    }
    eventually("10 MB take under 30", || resident(&server) < empty + 30 * MB);
}

#[test]
fn little_data_of_many_large_sizes_needs_little_address_space() {
    let server = Launch::minium(4).ulimit("-d 1000000").start();
    let client = &mut server.connect();
    for pages in 4..130 {
        assert!(
            !client.call_args(&["SET", &pages.to_string(), &"v".repeat(pages << 12)]).is_error()
        );
    }
}

fn peak_resident(server: &Server) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
}

/// `pile_up` asks for 400 MB of output for the connection, which does not read.
fn expect_closed_early(pile_up: impl Fn(&Server, &mut Client)) {
    let limits = [
        (
            ["client-output-buffer-limit", "normal 5mb 0 0 pubsub 5mb 0 0"],
            "client_output_buffer_limit_disconnections",
        ),
        (["maxmemory-clients", "5mb"], "evicted_clients"),
    ];
    for (shards, ([directive, value], counter)) in
        [1, 16].into_iter().flat_map(|n| limits.map(|it| (n, it)))
    {
        let server = Server::with_shards(shards);
        let (admin, victim) = (&mut server.connect(), &mut server.connect());
        for_each(admin, 0..16, "SETRANGE long# 999999 v");
        assert!(!admin.call_args(&["CONFIG", "SET", directive, value]).is_error());
        let before = peak_resident(&server);
        pile_up(&server, victim);
        eventually("its last write has run", || admin.call("EXISTS done").integer() == 1);
        assert!(victim.read_until_closed().len() < 10 * MB);
        assert_eq!(figure(admin, counter), 1, "{directive}");
        assert!(peak_resident(&server) < before + 60 * MB, "{directive} at {shards} shards");
    }
}

fn long_reads() -> impl Iterator<Item = String> {
    (0..400).map(|n| format!("GETRANGE long{} 0 -1", n % 16)).chain(["SET done 1".into()])
}

#[test]
fn a_pipelines_replies_stop_at_the_limit() {
    expect_closed_early(|_, victim| victim.send(&Vec::from_iter(long_reads())));
}

#[test]
fn a_transactions_replies_stop_at_the_limit_and_it_still_runs_whole() {
    expect_closed_early(|_, victim| {
        let queued = ["MULTI".into()].into_iter().chain(long_reads());
        victim.pipeline(&Vec::from_iter(queued));
        victim.send(&["EXEC"]);
    });
}

#[test]
fn a_scripts_messages_stop_at_the_subscribers_limit() {
    expect_closed_early(|server, victim| {
        victim.call("SUBSCRIBE news");
        let script = "local m = redis.call('get', 'long0') \
            for i = 1, 400 do redis.call('publish', 'news', m) end return redis.call('set', 'done', 1)";
        let mut publisher = server.connect();
        publisher.send_raw(encode(&["EVAL", script, "0"]));
        publisher.expect("+OK\r\n");
    });
}

#[test]
fn long_replies_under_the_limits_arrive_whole() {
    let flags = ["--client-output-buffer-limit", "normal 20mb 0 0", "--maxmemory-clients", "20mb"];
    let server = Server::with_flags(4, &flags);
    let client = &mut server.connect();
    for_each(client, 0..4, "SETRANGE long# 999999 v");
    let reads = Vec::from_iter((0..8).map(|n| format!("GETRANGE long{} 0 -1", n % 4)));
    for _ in 0..10 {
        assert!(client.pipeline(&reads).iter().all(|reply| reply.bytes().len() == 1_000_000));
    }
}

#[test]
fn a_subscribers_own_transaction_stops_at_the_pubsub_limit() {
    let server = Server::with_flags(4, &["--client-output-buffer-limit", "pubsub 5mb 0 0"]);
    let (admin, victim) = (&mut server.connect(), &mut server.connect_resp3());
    for_each(admin, 0..16, "SETRANGE long# 999999 v");
    let before = peak_resident(&server);
    victim.call("SUBSCRIBE news");
    victim.pipeline(&Vec::from_iter(["MULTI".into()].into_iter().chain(long_reads())));
    victim.send(&["EXEC"]);
    victim.expect_closed();
    assert!(peak_resident(&server) < before + 60 * MB);
}

#[test]
fn replies_that_are_turned_off_count_against_no_limit() {
    let server = Server::with_flags(4, &["--client-output-buffer-limit", "normal 1mb 0 0"]);
    let client = &mut server.connect();
    run(client, "SETRANGE long 2999999 v");
    let read = "GETRANGE long 0 -1";
    client.send(&[
        "CLIENT REPLY OFF",
        read,
        "MULTI",
        read,
        read,
        "EXEC",
        "CLIENT REPLY ON",
        "PING",
    ]);
    client.expect("+OK\r\n+PONG\r\n");
}

#[test]
fn what_a_read_stores_is_data() {
    let server = Server::with_shards(1);
    let client = &mut server.connect();
    run(client, "CONFIG SET hll-sparse-max-bytes 0");
    run(client, "PFADD first a b c");
    let dense = client.call("GET first");
    for key in 0..300 {
        client.call_args(&[b"SET", key.to_string().as_bytes(), dense.bytes()]);
    }
    let data = account(client, "data");
    for_each(client, 0..300, "PFCOUNT #");
    assert!(data > 3 * MB && account(client, "data") >= data - MB / 8);
}

#[test]
fn with_the_budget_spent_every_client_is_served_and_a_replica_can_sync() {
    let flags = ["--maxmemory", "80mb", "--appendonly", "yes", "--appendfsync", "always"];
    let server = Launch::minium(4).prompt().flags(&flags).start();
    let (client, stalled) = (&mut server.connect(), &mut server.connect());
    fill(client, 100);
    stalled.send(&vec!["GET key0"; 20_000]);
    eventually("it is spent", || account(client, "clients") > figure(client, "mem_working_budget"));
    let replica = Launch::minium(1).replica_of(server.port()).start();
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                let writer = &mut server.connect();
                while !is_over.load(Relaxed) {
                    for_each(writer, 0..600, "INCR counter#");
                }
            });
        }
        let synced = scope.spawn(|| wait_for_link(&mut replica.connect())).join();
        is_over.store(true, Relaxed);
        assert!(synced.is_ok());
    });
}
