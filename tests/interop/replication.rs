//! Replication from and to stock Redis, and failover under its Sentinel.

use crate::differential::{self, Family, seed};
use crate::support::data::{Contents, run};
use crate::support::replicas::{
    Relay, catch_up, follow_without_psync, sync_on_two_connections, wait_for_link,
};
use crate::support::sentinels::primary_port;
use crate::support::{Client, Launch, Peer, Server, Value, eventually, number_from_environment};
use crate::{FAMILIES, valkey_commands};
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

/// The replica must equal its primary, or else the `witness`, which is a further replica. The
/// commands are those that `peer` can follow.
fn follow_random_commands(peer: Peer, primary: Launch, replica: Launch, witness: Option<Launch>) {
    let valkeys: &[&Family] = if peer == Peer::Valkey { &[&valkey_commands::FAMILY] } else { &[] };
    let families = [FAMILIES, valkeys].concat();
    let primary = primary.prompt().flags(&["--repl-backlog-size", "64mb"]).start();
    let relay = Relay::to(primary.port());
    let (replica, mut random) =
        (replica.replica_of(relay.port).start(), fastrand::Rng::with_seed(seed()));
    let witness = witness.map(|witness| witness.replica_of(primary.port()).start());
    if let Some(witness) = &witness {
        [witness, &replica].iter().for_each(|it| wait_for_link(&mut it.connect()));
    }
    for round in 0..6 {
        // The first cut may come during the full sync.
        relay.cut_after(random.usize(..30_000));
        differential::fill(&mut primary.connect(), &families, seed() + round, peer);
        let client = &mut primary.connect();
        run(client, &format!("SET filler {}", "v".repeat(30_000)));
        catch_up(&primary, &replica);
        witness.iter().for_each(|witness| catch_up(&primary, witness));
        let expected = Contents::as_replayed(&mut witness.as_ref().unwrap_or(&primary).connect());
        Contents::as_replayed(&mut replica.connect())
            .assert_equals(&expected, &format!("{peer:?}, MINIUM_SEED={}, round {round}", seed()));
    }
    assert!(primary.connect().info("sync_partial_ok").parse::<u32>().unwrap() >= 4);
}

#[test]
fn minium_follows_minium_with_another_shard_count_over_a_failing_link() {
    follow_random_commands(Peer::Redis8, Launch::minium(4), Launch::minium(3), None);
}

/// A peer tells no replica of a consumer that it made for a claim which took nothing.
fn follow(peer: Peer) {
    follow_random_commands(peer, peer.launch(), Launch::minium(4), Some(peer.launch()));
}

fn lead(peer: Peer) {
    let replica = peer.launch().flags(&["--propagation-error-behavior", "panic"]);
    follow_random_commands(peer, Launch::minium(4), replica, None);
}

#[test]
fn minium_follows_redis_7_over_a_failing_link() {
    follow(Peer::Redis7);
}

#[test]
fn minium_follows_redis_8_over_a_failing_link() {
    follow(Peer::Redis8);
}

#[test]
fn minium_follows_valkey_over_a_failing_link() {
    follow(Peer::Valkey);
}

#[test]
fn redis_7_follows_minium_over_a_failing_link() {
    lead(Peer::Redis7);
}

#[test]
fn redis_8_follows_minium_over_a_failing_link() {
    lead(Peer::Redis8);
}

#[test]
fn the_snapshot_has_its_own_connection_with_either_peer_in_either_role() {
    let (own_field, enabled) =
        ("replica_full_sync_buffer_size", "--dual-channel-replication-enabled");
    for (peer, flags, field) in [
        (Peer::Redis8, &[][..], own_field),
        (Peer::Valkey, &[enabled, "yes"], "replicas_repl_buffer_size"),
    ] {
        let (ours, theirs) = (|| Launch::minium(4).flags(flags), || peer.launch().flags(flags));
        for megabytes in [1, 14] {
            sync_on_two_connections(ours(), theirs(), megabytes, field);
            sync_on_two_connections(theirs(), ours(), megabytes, own_field);
        }
    }
}

#[test]
fn minium_follows_a_peer_that_has_no_psync() {
    for peer in Peer::CURRENT {
        follow_without_psync(peer.launch());
    }
}

#[test]
fn redis_cli_fetches_a_snapshot() {
    let server = Launch::minium(4).prompt().start();
    crate::support::data::write_sample(&mut server.connect(), 8000);
    crate::support::data::write_library(&mut server.connect());
    for (flag, has_keys) in [("--rdb", true), ("--functions-rdb", false)] {
        let path = server.dir().join("fetched.rdb");
        let mut command = Command::new("redis-cli");
        command.args(["-p", &server.port().to_string(), flag]).arg(&path);
        assert!(command.output().unwrap().status.success());
        let copy = Launch::redis().file("dump.rdb", std::fs::read(path).unwrap()).start();
        crate::support::data::assert_has_library(&mut copy.connect());
        assert_eq!(copy.connect().call("DBSIZE") == server.connect().call("DBSIZE"), has_keys);
    }
}

/// Says whether both replicas have confirmed the write.
fn write_confirmed(client: &mut Client, number: usize) -> std::io::Result<bool> {
    client.try_send_raw(format!("SADD written {number}\r\nWAIT 2 200\r\n"))?;
    Ok([client.try_read()?, client.try_read()?] == [Value::Integer(1), Value::Integer(2)])
}

/// `MINIUM_FAILOVERS` sets how many.
#[test]
fn sentinels_fail_over_under_load_and_no_confirmed_write_is_lost() {
    let first = Launch::minium(2).config("").prompt().start();
    let (port, following) = (first.port(), format!("replicaof 127.0.0.1 {}", first.port()));
    let [second, third] =
        [1, 4].map(|shards| Launch::minium(shards).config(&following).prompt().start());
    let mut servers = [first, second, third];
    servers[1..].iter().for_each(|replica| wait_for_link(&mut replica.connect()));
    let settings = format!(
        "sentinel monitor main 127.0.0.1 {port} 2\nsentinel down-after-milliseconds main 1000\n\
         sentinel failover-timeout main 3000\nsentinel parallel-syncs main 2\n"
    );
    let sentinels = [(); 3].map(|()| Launch::of("redis-sentinel").config(&settings).start_bare());
    let (is_over, count) = (AtomicBool::new(false), AtomicUsize::new(0));
    let write = || {
        let (mut confirmed, mut numbers) = (Vec::new(), 0..);
        while !is_over.load(SeqCst) {
            let address = std::net::SocketAddr::from(([127, 0, 0, 1], primary_port(&sentinels[0])));
            if let Ok(mut client) = Client::connect(address) {
                let is_confirmed = |number: &usize| {
                    !is_over.load(SeqCst) && write_confirmed(&mut client, *number).unwrap_or(false)
                };
                confirmed.extend(
                    numbers
                        .by_ref()
                        .take_while(is_confirmed)
                        .inspect(|_| _ = count.fetch_add(1, SeqCst)),
                );
            }
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        confirmed
    };
    let fail_over = |servers: &mut [Server; 3]| {
        for _ in 0..number_from_environment("MINIUM_FAILOVERS").unwrap_or(2) {
            let knows_all =
                |it: &Server| it.connect().info("master0").ends_with("slaves=2,sentinels=3");
            eventually("the sentinels know everyone", || sentinels.iter().all(knows_all));
            let old = primary_port(&sentinels[0]);
            let dead = servers.iter_mut().find(|server| server.port() == old).unwrap();
            dead.crash();
            eventually("there is a new primary", || {
                sentinels.iter().all(|it| primary_port(it) != old)
            });
            dead.crash_and_restart();

            let before = count.load(SeqCst);
            eventually("the old one follows, and writes are confirmed again", || {
                count.load(SeqCst) > before + 100
            });
        }
    };
    let confirmed = std::thread::scope(|scope| {
        let writer = scope.spawn(write);
        let outcome = scope.spawn(|| fail_over(&mut servers)).join();
        is_over.store(true, SeqCst);
        outcome.and(writer.join()).unwrap()
    });
    for server in &servers {
        let members = server.connect().call("SMEMBERS written");
        let kept = std::collections::HashSet::<usize>::from_iter(
            members.texts().iter().map(|it| it.parse().unwrap()),
        );
        assert!(confirmed.iter().all(|number| kept.contains(number)));
    }
}
