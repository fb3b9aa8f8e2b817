//! Whole slots move between minium and Redis 8.8 or Valkey 9.1, each of which also replicates the other.

use crate::support::cluster::{Node, form, settle};
use crate::support::data::{content, run, vector};
use crate::support::replicas::catch_up;
use crate::support::slot_moves::{Protocol, Workload};
use crate::support::{Launch, Peer, eventually};

fn there_and_back(peer: Peer, protocol: Protocol) -> Vec<Node> {
    let launches =
        [Launch::minium(4), peer.launch(), peer.launch(), peer.launch(), Launch::minium(2)];
    let nodes = form(launches.map(|it| it.flags(&["--cluster-allow-replica-migration", "no"])), 3);
    let mut workload = Workload::new(&nodes[0], 1000, 6000);
    for (from, to) in [(0, 1), (1, 0)] {
        workload.move_third(protocol, &nodes, from, to);
        catch_up(&nodes[to], &nodes[to + 3]);
        workload.assert_held_by(&nodes[to + 3]);
        catch_up(&nodes[from], &nodes[from + 3]);
        let replica = &mut nodes[from + 3].connect();
        eventually("it has no keys", || !replica.call("INFO keyspace").text().contains("keys="));
    }
    nodes
}

#[test]
fn slots_move_to_redis_and_back_but_not_with_what_it_might_drop() {
    let nodes = there_and_back(Peer::Redis8, Protocol::Pull);
    // Every Redis has vector sets. This one is large enough to be sent in slices.
    let (random, [ours, theirs]) =
        (&mut fastrand::Rng::with_seed(1), &mut [0, 1].map(|at| nodes[at].connect()));
    (0..1000).for_each(|n| run(ours, &format!("VADD {{b}}near {} e{n}", vector(random, 8))));
    let expected = content(ours, b"{b}near");
    for (from, to) in [(0, 1), (1, 0)] {
        Protocol::Pull.start(&nodes[from], &nodes[to], "3300 3300");
        Protocol::Pull.complete(&nodes[from], &nodes[to]);
        settle(&nodes);
        assert!(content(if to == 0 { ours } else { theirs }, b"{b}near") == expected);
    }
    run(&mut nodes[0].connect(), "BF.ADD {b}filter x");
    Protocol::Pull.start(&nodes[0], &nodes[1], "3300 3300");
    eventually("it is refused", || Protocol::Pull.latest(&nodes[0]).1.contains("module type"));
}

#[test]
fn slots_move_to_valkey_and_back_and_each_reads_the_others_addresses() {
    let nodes = there_and_back(Peer::Valkey, Protocol::Push);
    assert!(nodes[1].says("NODES", &format!("{} {}@", nodes[0].id(), nodes[0].address())));
    for (from, to) in [(0, 1), (1, 0)] {
        let settings = "cluster-announce-client-ipv4 127.0.0.9 cluster-announce-client-port 77";
        run(
            &mut nodes[from].connect(),
            &format!("CONFIG SET {settings} availability-zone z{from}"),
        );
        let line = format!("{} 127.0.0.9:77@", nodes[from].id());
        eventually("it is announced", || nodes[to].says("NODES", &line));
        assert!(
            format!("{:?}", nodes[to].connect().call("CLUSTER SLOTS"))
                .contains(&format!("z{from}"))
        );
    }
    settle(&nodes);
}
