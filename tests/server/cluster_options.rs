//! What Redis 8 and Valkey 9 have added to cluster mode. `{b}` is in slot 3300 and `{c}` in 7365.

use crate::support::cluster::{ClusterClient, Node, form, settle};
use crate::support::data::run;
use crate::support::replicas::catch_up;
use crate::support::{Client, Launch, Server, Value, eventually};
use std::collections::BTreeSet;

const OK: &str = "+OK\r\n";

fn figure(client: &mut Client, slot: u16, metric: &str) -> i64 {
    let reply = client.call(&format!("CLUSTER SLOT-STATS SLOTSRANGE {slot} {slot}"));
    reply.items()[0].items()[1].field(metric).integer()
}

#[test]
fn slot_statistics_count_keys_always_and_costs_when_asked() {
    let nodes = form([4, 1].map(Launch::minium), 2);
    let client = &mut nodes[0].connect();
    client.pipeline(&["SET {b}1 x", "SET {b}2 x", &format!("SET c {}", "v".repeat(50_000))]);
    client.check(
        "CLUSTER SLOT-STATS SLOTSRANGE 8191 9000",
        "*1\r\n*2\r\n:8191\r\n*2\r\n$9\r\nkey-count\r\n:0\r\n",
    );
    assert!(client.call("CLUSTER SLOT-STATS ORDERBY cpu-usec").text().contains("Unrecognized"));

    run(client, "CONFIG SET cluster-slot-stats-enabled yes");
    client.pipeline(&["GET {b}1", "GET c", "GET a", "PING"]);
    assert_eq!(figure(client, 3300, "network-bytes-in"), 23);
    assert_eq!(figure(client, 3300, "network-bytes-out"), 7);
    assert_eq!(figure(client, 7365, "network-bytes-out"), 50_010);
    client.call_args(&["EVAL", "for i = 1, 1e5 do end", "1", "b"]);
    assert!(figure(client, 3300, "cpu-usec") > 0);
    assert!(figure(client, 7365, "memory-bytes") >= 50_000);
    for (order, expected) in [
        ("key-count LIMIT 3", &[3300, 7365, 0][..]),
        ("memory-bytes LIMIT 2", &[7365, 3300]),
        ("key-count ASC LIMIT 2", &[0, 1]),
    ] {
        let line = format!("CLUSTER SLOT-STATS ORDERBY {order}");
        let (reply, nested) = (client.call(&line), client.pipeline(&["MULTI", &line, "EXEC"]));
        let slots = reply.items().iter().map(|row| row.items()[0].integer());
        assert_eq!((&Vec::from_iter(slots)[..], &reply), (expected, &nested[2].items()[0]));
    }
    run(client, "CONFIG RESETSTAT");
    assert_eq!(figure(client, 3300, "network-bytes-in"), 0);
}

#[test]
fn a_cluster_has_as_many_databases_as_it_is_given() {
    let launch = |shards| Launch::minium(shards).flags(&["--cluster-databases", "3"]);
    let nodes = form([4, 1, 2].map(launch), 2);
    let [client, other] = &mut [0, 1].map(|at| nodes[at].connect());
    client.check("SELECT 3", "-ERR DB index is out of range\r\n");
    client.send(&["SELECT 1", "SET b 1", "MOVE b 2", "CLUSTER COUNTKEYSINSLOT 3300", "SELECT 0"]);
    client.expect("+OK\r\n+OK\r\n:1\r\n:0\r\n+OK\r\n");
    let give = format!("CLUSTER SETSLOT 3300 NODE {}", nodes[1].id());
    assert!(client.call(&give).text().contains("still hold keys"));

    run(other, &format!("CLUSTER SETSLOT 3300 IMPORTING {}", nodes[0].id()));
    run(client, &format!("CLUSTER SETSLOT 3300 MIGRATING {} TIMEOUT 500", nodes[1].id()));
    assert!(client.call("GET b").text().starts_with("ASK"));
    let replies = client.pipeline(&["MULTI", "SELECT 2", "GET b", "EXEC", "GET b", "MOVE b 0"]);
    assert_eq!((&replies[3].items()[1], &replies[4]), (&Value::bulk("1"), &Value::bulk("1")));
    assert!(replies[5].text().starts_with("TRYAGAIN"));

    client.send(&["SELECT 0", "CLUSTER FLUSHSLOT 3300 SYNC"]);
    client.expect(OK.repeat(2));
    catch_up(&nodes[0], &nodes[2]);
    assert!(!nodes[2].connect().call("INFO keyspace").text().contains("keys="));
}

#[test]
fn a_cluster_scan_finds_every_key_once_across_the_nodes() {
    let nodes = form([4, 1].map(Launch::minium), 2);
    let client = &mut ClusterClient::new(&nodes[0]);
    let keys = (0..300).map(|at| if at % 2 == 0 { format!("k{at}") } else { format!("{{a}}{at}") });
    keys.clone().for_each(|key| _ = client.call(&format!("SET {key} 1")));
    let mut scan = |options: &str| {
        let (mut cursor, mut found) = ("0".to_owned(), BTreeSet::new());
        loop {
            let reply = client.call(&format!("CLUSTERSCAN {cursor} {options}"));
            assert!(reply.items()[1].texts().iter().all(|key| found.insert(key.to_string())));
            cursor = reply.items()[0].text().into();
            if cursor == "0" {
                return found;
            }
        }
    };
    assert_eq!(scan("COUNT 7"), keys.collect());
    assert_eq!(scan("SLOT 15495").len(), 150);
    assert_eq!(scan("MATCH {a}1?").len(), 5);
    assert!(scan("TYPE list COUNT 999").is_empty());
    assert_eq!(client.call("CLUSTERSCAN b").text(), "ERR Invalid cursor");
    let restarted = client.call("CLUSTERSCAN other-{a}-99999999 COUNT 999 SLOT 15495");
    assert_eq!(restarted.items()[1].items().len(), 150);
}

#[test]
fn clients_are_given_the_addresses_that_a_node_announces_for_them() {
    let mut nodes = form([1, 1].map(Launch::minium), 2);
    let settings = "cluster-announce-client-ipv4 127.0.0.9 cluster-announce-client-ipv6 ::1 \
                    cluster-announce-client-port 77 availability-zone east-1";
    run(&mut nodes[0].connect(), &format!("CONFIG SET {settings}"));
    let is_announced =
        |node: &Node| node.connect().call("GET b").text() == "MOVED 3300 127.0.0.9:77";
    eventually("it is announced", || is_announced(&nodes[1]));
    let slots = nodes[1].connect().call("CLUSTER SLOTS");
    let owner = slots.items()[0].items()[2].items();
    assert_eq!(
        (owner[0].text(), owner[3].field("availability-zone").text()),
        ("127.0.0.9", "east-1")
    );
    nodes[0].signal(libc::SIGSTOP);
    nodes[1].server.crash_and_restart();
    assert!(nodes[1].says("NODES", " 127.0.0.9:77@") && nodes[1].says("INFO", "bytes_sent:"));
}

#[test]
fn a_replica_that_follows_no_one_is_an_empty_primary_of_the_same_cluster() {
    let nodes = form([1, 2].map(Launch::minium), 1);
    run(&mut nodes[0].connect(), "SET b 1");
    catch_up(&nodes[0], &nodes[1]);
    let client = &mut nodes[1].connect();
    client.send(&["CLUSTER REPLICATE NO ONE", "DBSIZE"]);
    client.expect("+OK\r\n:0\r\n");
    settle(&nodes);
    assert!(client.info("role") == "master" && !nodes[0].says("NODES", "slave"));
    let refusal = "-ERR the slot 5 is served by this node\r\n";
    nodes[0].connect().check("TRIMSLOTS RANGES 1 5 6", refusal);
    client.check("TRIMSLOTS RANGES 1 5 6", OK);
}

#[test]
fn trimslots_hides_keys_at_once_and_replicas_lose_them_too() {
    let nodes = form([4, 1].map(Launch::minium), 1);
    let client = &mut nodes[0].connect();
    run(client, "CONFIG SET cluster-require-full-coverage no");
    client.pipeline(&["SET b 1", "SET c 1", "CLUSTER DELSLOTS 3300"]);
    client.send(&["TRIMSLOTS RANGES 1 3300 3300", "KEYS *"]);
    client.expect("+OK\r\n*1\r\n$1\r\nc\r\n");
    eventually("it is over", || {
        client.call("INFO cluster_info").text().contains("active_trim_completed:1\r")
    });
    catch_up(&nodes[0], &nodes[1]);
    assert!(nodes[1].connect().call("INFO keyspace").text().contains("keys=1,"));
}

#[test]
fn a_node_may_be_told_to_go_on_when_its_file_cannot_be_saved() {
    let node =
        Node::start(Launch::minium(1).flags(&["--cluster-config-save-behavior", "best-effort"]));
    let file = node.dir().join("nodes.conf");
    eventually("no save comes in between", || {
        std::fs::remove_file(&file).and_then(|()| std::fs::create_dir(&file)).is_ok()
    });
    node.connect().check("CLUSTER ADDSLOTS 1", OK);
    eventually("it says so", || node.log().contains("Could not save the cluster's file"));
    assert!(node.says("INFO", "slots_assigned:1\r"));
}

#[test]
fn migrate_runs_in_a_transaction_and_in_a_script_and_replicas_see_only_its_deletions() {
    let (source, target) = (Server::with_shards(4), Server::with_shards(1));
    let replica = Launch::minium(1).replica_of(source.port()).start();
    let (from, to) = (&mut source.connect(), &mut target.connect());
    run(from, "MSET a 1 b 2 c 3 taken 4");
    run(to, "SET taken theirs");
    catch_up(&source, &replica);
    let migrate = format!("MIGRATE 127.0.0.1 {} a 0 5000", target.port());
    from.send(&["MULTI", "INCR a", &migrate, "EXISTS a", "EXEC"]);
    from.expect("+OK\r\n+QUEUED\r\n+QUEUED\r\n+QUEUED\r\n*3\r\n:2\r\n+OK\r\n:0\r\n");
    let script =
        "return redis.call('migrate', '127.0.0.1', ARGV[1], '', 0, 5000, 'keys', unpack(KEYS))";
    let port = target.port().to_string();
    assert_eq!(from.call_args(&["EVAL", script, "1", "b", &port]), Value::ok());
    assert!(from.call_args(&["EVAL", script, "2", "c", "taken", &port]).text().contains("BUSYKEY"));
    assert_eq!(to.call("MGET a b c taken").texts(), ["2", "2", "3", "theirs"]);
    catch_up(&source, &replica);
    assert_eq!(replica.connect().call("KEYS *").texts(), ["taken"]);
}
