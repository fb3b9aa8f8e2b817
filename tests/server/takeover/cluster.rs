//! A cluster's node is taken over, and its peers are none the wiser.

use super::{assert_refused, count_during, counted, hold_at_the_end, launch, take_over};
use crate::support::cluster::{Node, form, settle};
use crate::support::data::run;
use crate::support::replicas::{catch_up, wait_for_link};
use crate::support::{Launch, eventually};
use std::collections::BTreeSet;

/// Two primaries, of which the first has the key `count` and a replica.
fn cluster() -> Vec<Node> {
    let nodes = form([4, 1, 2].map(|it| launch(it).flags(&["--cluster-databases", "4"])), 2);
    // However slow the machine is.
    let patience = "CONFIG SET cluster-node-timeout 120000 cluster-manual-failover-timeout 120000";
    nodes.iter().for_each(|node| run(&mut node.connect(), patience));
    nodes
}

/// Each node's id, address, flags, primary, epoch and slots.
fn view(node: &Node) -> BTreeSet<String> {
    let facts = |line: &str| {
        let words = Vec::from_iter(line.split(' '));
        [&words[..4], &words[6..7], &words[8..]].concat().join(" ")
    };
    node.connect().call("CLUSTER NODES").text().lines().map(facts).collect()
}

#[test]
fn a_primary_and_its_replica_keep_their_places_and_serve_throughout() {
    let mut nodes = cluster();
    let (moving, id) = (format!("CLUSTER SETSLOT 7 MIGRATING {}", nodes[1].id()), nodes[0].id());
    run(&mut nodes[0].connect(), &moving);
    let before = Vec::from_iter(nodes.iter().map(view));
    // A redirection or -CLUSTERDOWN would be no count.
    let last = count_during(nodes[0].port(), |await_write| {
        for (index, shards) in [(0, "16"), (2, "4"), (0, "1")] {
            await_write();
            take_over(&mut nodes[index].server, &["--shards", shards]);
            await_write();
            wait_for_link(&mut nodes[2].connect());
        }
    });
    catch_up(&nodes[0], &nodes[2]);
    assert_eq!((counted(&nodes[0]), &*nodes[0].connect().info("sync_full")), (last, "0"));
    assert_eq!(nodes[2].log().matches("keys from the primary").count(), 1);
    assert_eq!(Vec::from_iter(nodes.iter().map(view)), before);
    let in_slot = nodes[0].connect().pipeline(&["SELECT 3", "CLUSTER COUNTKEYSINSLOT 8188"]);
    assert_eq!(in_slot[1].integer(), 1);
    let file = nodes[0].dir().join("nodes.conf");
    let twin = ["--cluster-enabled", "yes", "--cluster-config-file", file.to_str().unwrap()];
    assert!(Launch::minium(1).flags(&twin).refusal().contains("another node is using it"));

    // The new processes talk on the bus, and write the file.
    eventually("the links are back", || nodes.iter().all(|it| !it.says("NODES", "disconnected")));
    run(&mut nodes[0].connect(), "CLUSTER SETSLOT 7 STABLE");
    run(&mut nodes[2].connect(), "CLUSTER FAILOVER");
    let follows = format!("myself,slave {}", nodes[2].id());
    eventually("it has stepped down", || {
        std::fs::read_to_string(&file).unwrap().contains(&follows)
    });
    settle(&nodes);
    assert_eq!((counted(&nodes[2]), nodes[0].id()), (last, id));
}

#[test]
fn a_node_goes_on_if_its_successor_fails_and_refuses_one_during_a_slot_migration() {
    let nodes = cluster();
    assert_refused(&nodes[1], &["--cluster-enabled", "no"], "differ in cluster-enabled");
    assert_refused(&nodes[1], &["--cluster-config-file", "other"], "not the running server's");
    drop(hold_at_the_end(&nodes[1]));
    let mut subscriber = nodes[1].connect();
    subscriber.call("SUBSCRIBE news");
    run(&mut nodes[0].connect(), "PUBLISH news heard");
    assert_eq!(subscriber.read().texts(), ["message", "news", "heard"]);

    nodes[0].signal(libc::SIGSTOP);
    run(&mut nodes[1].connect(), "CLUSTER MIGRATION IMPORT 0 10");
    assert_refused(&nodes[1], &[], "a slot migration is running");
}
