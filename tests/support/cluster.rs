//! Clusters, built by hand, and a client that follows redirections.

use super::data::run;
use super::{Client, Launch, Server, Value, eventually, reserve_port};
use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Deref;

pub struct Node {
    pub server: Server,
    pub bus_port: u16,
    _reservation: socket2::Socket,
}

impl Deref for Node {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

impl Node {
    pub fn start(launch: Launch) -> Self {
        let (_reservation, bus_port) = reserve_port();
        let flags = [
            "--cluster-enabled",
            "yes",
            "--cluster-node-timeout",
            "2000",
            "--cluster-port",
            &bus_port.to_string(),
        ];
        Self { server: launch.prompt().flags(&flags).start(), bus_port, _reservation }
    }

    pub fn id(&self) -> String {
        self.connect().call("CLUSTER MYID").text().into()
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port())
    }

    pub fn says(&self, subcommand: &str, text: &str) -> bool {
        self.connect().call(&format!("CLUSTER {subcommand}")).text().contains(text)
    }

    pub fn meet(&self, other: &Self) {
        run(
            &mut self.connect(),
            &format!("CLUSTER MEET 127.0.0.1 {} {}", other.port(), other.bus_port),
        );
    }
}

/// Waits until the cluster is up, and all its nodes agree on who is who.
#[track_caller]
pub fn settle<'a>(nodes: impl IntoIterator<Item = &'a Node>) {
    let nodes = Vec::from_iter(nodes);
    let view = |node: &&Node| {
        let reply = node.connect().call("CLUSTER NODES");
        let facts = |line: &str| {
            let words = Vec::from_iter(line.split(' '));
            [&words[..1], &words[3..4], &words[8..]].concat().join(" ")
        };
        std::collections::BTreeSet::from_iter(reply.text().lines().map(facts))
    };
    eventually("the cluster has settled", || {
        let first = view(&nodes[0]);
        first.len() >= nodes.len()
            && nodes.iter().all(|it| view(it) == first && it.says("INFO", "state:ok"))
    });
}

/// The first `primaries` share the slots evenly, and the rest follow them in turn.
pub fn form(launches: impl IntoIterator<Item = Launch>, primaries: usize) -> Vec<Node> {
    let nodes = Vec::from_iter(launches.into_iter().map(Node::start));
    for (index, node) in nodes.iter().enumerate() {
        run(&mut node.connect(), &format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
        if index < primaries {
            let [first, end] = [index, index + 1].map(|index| index * 16384 / primaries);
            run(&mut node.connect(), &format!("CLUSTER ADDSLOTSRANGE {first} {}", end - 1));
        }
    }
    nodes[1..].iter().for_each(|node| node.meet(&nodes[0]));
    settle(&nodes);
    for (replica, primary) in nodes[primaries..].iter().zip(nodes[..primaries].iter().cycle()) {
        run(&mut replica.connect(), &format!("CLUSTER REPLICATE {}", primary.id()));
        super::replicas::wait_for_link(&mut replica.connect());
    }
    settle(&nodes);
    nodes
}

pub struct ClusterClient {
    first: u16,
    clients: HashMap<u16, Client>,
}

impl ClusterClient {
    pub fn new(node: &Node) -> Self {
        Self { first: node.port(), clients: HashMap::new() }
    }

    pub fn call(&mut self, line: &str) -> Value {
        let (mut port, mut is_asking, mut reply) = (self.first, false, Value::Null);
        eventually("a node serves it", || {
            let connect =
                || Client::connect(SocketAddr::from((Ipv4Addr::LOCALHOST, port))).unwrap();
            let client = self.clients.entry(port).or_insert_with(connect);
            reply = client.pipeline(&["ASKING", line][usize::from(!is_asking)..]).pop().unwrap();
            let text = if reply.is_error() { reply.text() } else { "" };
            is_asking = text.starts_with("ASK");
            let is_redirected = is_asking || text.starts_with("MOVED");
            port = if is_redirected {
                text.rsplit(':').next().unwrap().parse().unwrap()
            } else {
                self.first
            };
            !is_redirected && !text.starts_with("TRYAGAIN")
        });
        reply
    }
}
