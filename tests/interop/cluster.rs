//! Clusters under stock redis-cli and redis-benchmark, and with stock nodes in them.

use crate::support::cluster::{ClusterClient, Node, form, settle};
use crate::support::replicas::catch_up;
use crate::support::{Launch, Value, encode, eventually, number_from_environment};
use std::process::Command;

#[track_caller]
pub fn admin(arguments: &str) -> String {
    let output = Command::new("redis-cli")
        .arg("--cluster")
        .args(arguments.split(' '))
        .arg("--cluster-yes")
        .output();
    let output = output.expect("redis-cli on PATH");
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{arguments}: {}", &text[text.len().saturating_sub(2000)..]);
    text
}

/// Counts up on many keys while `work` runs. Each reply must be the next number.
pub fn under_writes(entry: &Node, counts: &mut [i64], work: impl FnOnce() + Send) {
    let mut client = ClusterClient::new(entry);
    let mut count_up = |key: usize| {
        counts[key] += 1;
        assert_eq!(client.call(&format!("INCR k{key}")), Value::Integer(counts[key]), "k{key}");
    };
    std::thread::scope(|scope| {
        let worker = scope.spawn(work);
        (0..KEYS).cycle().take_while(|_| !worker.is_finished()).for_each(&mut count_up);
    });
    (0..KEYS).for_each(count_up);
}

pub const KEYS: usize = 600;

/// `MINIUM_SLOTS` sets how many slots are resharded.
#[test]
fn redis_cli_builds_grows_and_shrinks_a_cluster_under_writes() {
    let nodes = [4, 1, 2, 2].map(|shards| Node::start(Launch::minium(shards)));
    let [first, second, third, new] = nodes.each_ref().map(Node::address);
    admin(&format!("create {first} {second} {third}"));
    settle(&nodes[..3]);
    admin(&format!("add-node {new} {first}"));
    settle(&nodes);
    let (counts, slots) = (&mut [0; KEYS], number_from_environment("MINIUM_SLOTS").unwrap_or(300));
    under_writes(&nodes[0], counts, || {
        admin(&format!(
            "reshard {first} --cluster-from all --cluster-to {} --cluster-slots {slots}",
            nodes[3].id()
        ));
    });
    settle(&nodes);
    assert!(nodes[3].connect().call("DBSIZE").integer() > 0);
    under_writes(&nodes[0], counts, || {
        _ = admin(&format!("rebalance {first} --cluster-weight {}=0", nodes[3].id()))
    });
    settle(&nodes);
    admin(&format!("del-node {first} {}", nodes[3].id()));
    assert!(admin(&format!("check {first}")).contains("All 16384 slots covered"));
    let load = format!("--cluster -p {} -q -n 3000 -t set,get,lpush,mset", nodes[0].port());
    let output = Command::new("redis-benchmark").args(load.split(' ')).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn in_a_mixed_cluster_slots_move_both_ways_and_each_kind_takes_over_from_the_other() {
    let (minium, redis) = (|| Launch::minium(2), Launch::redis);
    let mut nodes = form([minium(), redis(), minium(), redis(), minium()], 3);
    let counts = &mut [0; KEYS];
    for (from, to) in [(0, 1), (1, 0)] {
        let ends = format!("--cluster-from {} --cluster-to {}", nodes[from].id(), nodes[to].id());
        under_writes(&nodes[2], counts, || {
            _ = admin(&format!("reshard {} {ends} --cluster-slots 200", nodes[2].address()))
        });
        settle(&nodes);
    }
    let mut listeners = [0, 1].map(|at| nodes[at].connect());
    listeners.iter_mut().for_each(|listener| _ = listener.call("SUBSCRIBE news"));
    for publisher in [3, 4] {
        nodes[publisher].connect().call(&format!("PUBLISH news {publisher}"));
        listeners.iter_mut().for_each(|it| assert_eq!(it.read().texts()[2], publisher.to_string()));
    }
    for (primary, heir) in [(0, 3), (1, 4)] {
        catch_up(&nodes[primary], &nodes[heir]);
        nodes[primary].server.crash();
        eventually("its replica takes over", || nodes[heir].connect().info("role") == "master");
        nodes[primary].server.crash_and_restart();
        eventually("it follows its heir", || nodes[primary].connect().info("role") == "slave");
        settle(&nodes);
        catch_up(&nodes[heir], &nodes[primary]);
        under_writes(&nodes[2], counts, || {
            nodes[primary].connect().check("CLUSTER FAILOVER", "+OK\r\n");
            eventually("it is back in charge", || {
                nodes[primary].connect().info("role") == "master"
            });
        });
        settle(&nodes);
    }
    let members = |node: &Node| {
        node.connect()
            .call("CLUSTER SLOTS")
            .items()
            .iter()
            .map(|it| it.items()[..3].to_vec())
            .collect::<Vec<_>>()
    };
    assert_eq!(members(&nodes[0]), members(&nodes[1]));
}

#[test]
fn names_have_the_characters_that_redis_accepts_and_can_read_back() {
    let nodes = [Launch::minium(1), Launch::redis()].map(Node::start);
    let mut clients = nodes.each_ref().map(|node| node.connect());
    for (directive, breaks_the_file) in [("hostname", ""), ("human-nodename", " \"',=")] {
        for letter in (' '..='~').chain(['\u{e9}']) {
            let words =
                ["CONFIG", "SET", &format!("cluster-announce-{directive}"), &format!("a{letter}")];
            let [ours, theirs] = clients.each_mut().map(|client| {
                client.send_raw(encode(&words));
                client.read()
            });
            assert!(
                if breaks_the_file.contains(letter) { ours.is_error() } else { ours == theirs },
                "{words:?}"
            );
        }
    }
}
