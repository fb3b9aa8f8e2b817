//! One node's side of Redis Cluster's protocol, as a state machine. It is handed messages and the
//! time, and leaves `actions` for whoever has the sockets. It reads no clock and does no I/O.
//!
//! Whoever drives it must save `nodes.conf`, if `must_save`, before carrying out the actions: a vote
//! or an epoch that was announced has to survive a crash.

#![forbid(unsafe_code)]

mod admin;
mod election;
mod file;
mod gossip;
mod handoff;
mod health;
pub mod node;
mod ownership;
mod receive;
mod succession;
pub mod wire;

#[cfg(test)]
mod simulation;

pub use admin::{Refusal, Takeover};
pub use handoff::Transit;
pub use node::{Address, Approach, Dialect, ForClients, Health, LinkId, Node, NodeId};
pub use receive::Arrival;

use election::{Election, Manual};
use minium_base::UnixMs;
use minium_base::config::Config;
use minium_base::slots::{Slot, SlotSet};
use minium_base::words::is_node_name;
use node::flag;
use std::collections::BTreeMap;
use std::sync::Arc;
use wire::{Body, Message, Publication, TYPE_NAMES};

/// How often `tick` is to be called.
pub const TICK_MS: i64 = 100;

pub enum Action {
    /// Answer it with `connected` or `closed`.
    Connect(LinkId, String, u16),
    Send(Vec<LinkId>, Box<Message>),
    Close(LinkId),
    /// To this node's own subscribers.
    Deliver(Publication),
    Log(String),
}

/// How this node's data stands.
#[derive(Clone, Copy, Default)]
pub struct Data {
    pub offset: u64,
    /// On a replica, when its primary was last heard on the replication link, if it ever was.
    pub fresh_at: Option<UnixMs>,
    /// Writes are paused, and `offset` is final.
    pub is_settled: bool,
}

pub struct Cluster {
    /// The driver keeps these three current.
    pub now: UnixMs,
    pub config: Arc<Config>,
    pub data: Data,

    pub actions: Vec<Action>,
    pub must_save: bool,
    /// Something that `slot_map`, `my_primary` or `wants_pause` tells may have changed.
    pub has_news: bool,
    pub transit: Transit,
    /// How many messages of each type were sent, and received.
    pub traffic: [[u64; TYPE_NAMES.len()]; 2],

    my_id: NodeId,
    nodes: BTreeMap<NodeId, Node>,
    current_epoch: u64,
    last_vote_epoch: u64,
    migrating: BTreeMap<Slot, NodeId>,
    importing: BTreeMap<Slot, NodeId>,
    /// Frozen slots, with the node that is about to claim them.
    outgoing: Vec<(NodeId, SlotSet)>,
    secret: Option<[u8; wire::SECRET_LEN]>,
    /// Slots that their owner has stopped claiming. Any claim takes them, whatever its epoch.
    disowned: SlotSet,
    /// Forgotten nodes, each with the time until which gossip about it is ignored.
    banned: BTreeMap<NodeId, UnixMs>,
    is_up: bool,
    /// A primary that has just started or rejoined first listens for news of its slots.
    quiet_until: UnixMs,
    election: Option<Election>,
    manual: Option<Manual>,
    ticks: u64,
    last_link: LinkId,
    random: fastrand::Rng,
}

impl Cluster {
    /// A node that knows no other.
    pub fn new(config: Arc<Config>, now: UnixMs, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let my_id = NodeId::random(&mut random);
        let myself =
            Node { shard: NodeId::random(&mut random), ..Node::new(my_id, Address::default()) };
        let mut cluster = Self {
            now,
            config,
            data: Data::default(),
            actions: Vec::new(),
            must_save: true,
            has_news: true,
            transit: Transit::default(),
            traffic: Default::default(),
            my_id,
            nodes: [(my_id, myself)].into(),
            current_epoch: 0,
            last_vote_epoch: 0,
            migrating: BTreeMap::new(),
            importing: BTreeMap::new(),
            outgoing: Vec::new(),
            secret: None,
            disowned: SlotSet::default(),
            banned: BTreeMap::new(),
            is_up: false,
            quiet_until: now + health::QUIET_START_MS,
            election: None,
            manual: None,
            ticks: 0,
            last_link: 0,
            random,
        };
        cluster.follow_settings();
        cluster
    }

    pub fn myself(&self) -> &Node {
        &self.nodes[&self.my_id]
    }

    pub fn nodes(&self) -> impl ExactSizeIterator<Item = &Node> + Clone {
        self.nodes.values()
    }

    pub fn node(&self, id: NodeId) -> Option<&Node> {
        self.nodes.get(&id)
    }

    pub fn replicas_of(&self, id: NodeId) -> impl Iterator<Item = &Node> + Clone {
        self.nodes().filter(move |node| node.primary == Some(id))
    }

    pub fn my_primary(&self) -> Option<&Node> {
        self.node(self.myself().primary?)
    }

    /// The node whose slots and epoch `node` speaks for.
    pub fn head_of<'a>(&'a self, node: &'a Node) -> &'a Node {
        node.primary.and_then(|id| self.node(id)).unwrap_or(node)
    }

    pub fn current_epoch(&self) -> u64 {
        self.current_epoch
    }

    pub fn is_up(&self) -> bool {
        self.is_up
    }

    pub fn new_link(&mut self) -> LinkId {
        self.last_link += 1;
        self.last_link
    }

    /// That of the node at the other end of `link`, if it is known.
    pub fn dialect_on(&self, link: LinkId) -> Option<Dialect> {
        let is_on = |node: &&Node| [node.link.map(|it| it.id), node.inbound].contains(&Some(link));
        self.nodes().find(is_on)?.dialect
    }

    pub fn tick(&mut self) {
        self.ticks += 1;
        self.follow_settings();
        self.banned.retain(|_, until| *until > self.now);
        self.tend_links();
        self.suspect_the_silent();
        self.follow_the_head();
        self.tend_manual_failover();
        self.tend_election();
        self.adopt_an_orphan();
        self.assess();
    }

    /// Sends a client's message to the nodes that may have subscribers for it.
    pub fn publish(&mut self, publication: Publication) {
        let (is_sharded, head) = (publication.is_sharded, self.head_of(self.myself()).id);
        self.send_to(Body::Publish(publication), |node| {
            !is_sharded || node.primary.unwrap_or(node.id) == head
        });
    }

    fn follow_settings(&mut self) {
        let config = Arc::clone(&self.config);
        let or = |announced: u16, own: u16| if announced == 0 { own } else { announced };
        let plain = or(config.cluster_announce_port, config.port);
        let tls = or(config.cluster_announce_tls_port, config.tls_port);
        let (port, other_port) = if config.tls_cluster { (tls, plain) } else { (plain, tls) };
        let bus_port = or(config.cluster_announce_bus_port, config.bus_port().unwrap_or(0));
        let me = self.me();
        let for_clients = ForClients {
            ipv4: config.cluster_announce_client_ipv4.clone(),
            ipv6: config.cluster_announce_client_ipv6.clone(),
            port: config.cluster_announce_client_port,
            tls_port: config.cluster_announce_client_tls_port,
            // Only a name that can stand in `nodes.conf`.
            zone: Some(config.availability_zone.clone())
                .filter(|zone| is_node_name(zone.as_bytes()))
                .unwrap_or_default(),
        };
        let host = Some(&config.cluster_announce_ip)
            .filter(|host| !host.is_empty())
            .unwrap_or(&me.address.host);
        let address = Address { host: host.clone(), port, other_port, bus_port };
        let (hostname, nickname) =
            (&config.cluster_announce_hostname, &config.cluster_announce_human_nodename);
        let wanted = (&address, hostname, nickname, config.cluster_replica_no_failover);
        if wanted != (&me.address, &me.hostname, &me.nickname, me.never_fails_over)
            || for_clients != me.for_clients
        {
            (me.hostname, me.nickname, me.never_fails_over) =
                (hostname.clone(), nickname.clone(), wanted.3);
            (me.address, me.for_clients) = (address, for_clients);
            self.note_change();
        }
    }

    fn me(&mut self) -> &mut Node {
        self.known(self.my_id)
    }

    fn known(&mut self, id: NodeId) -> &mut Node {
        self.nodes.get_mut(&id).expect("it was just looked up")
    }

    fn ids_where(&self, test: impl Fn(&Node) -> bool) -> Vec<NodeId> {
        self.nodes()
            .filter(|node| node.id != self.my_id && test(node))
            .map(|node| node.id)
            .collect()
    }

    fn timeout(&self) -> i64 {
        self.config.cluster_node_timeout.min(i32::MAX as usize) as i64
    }

    fn majority(&self) -> usize {
        self.nodes().filter(|node| node.is_voter()).count() / 2 + 1
    }

    fn note_change(&mut self) {
        (self.must_save, self.has_news) = (true, true);
    }

    fn log(&mut self, line: String) {
        self.actions.push(Action::Log(line));
    }

    fn send(&mut self, links: Vec<LinkId>, body: Body) {
        let (me, head) = (self.myself(), self.head_of(self.myself()));
        let message = Message {
            sender: me.id,
            address: Address { host: self.config.cluster_announce_ip.clone(), ..me.address },
            flags: me.flags() | flag::MYSELF,
            primary: me.primary,
            current_epoch: self.current_epoch,
            config_epoch: head.epoch,
            slots: head.slots.clone(),
            offset: self.data.offset,
            is_up: self.is_up,
            // A replica that took over now would claim the frozen slots too.
            is_paused: self.wants_pause() && self.data.is_settled && self.outgoing.is_empty(),
            is_forced: self.manual.is_some() && body == Body::AskForVote,
            body,
        };
        self.traffic[0][usize::from(message.body.number())] += links.len() as u64;
        if !links.is_empty() {
            self.actions.push(Action::Send(links, Box::new(message)));
        }
    }

    fn send_to(&mut self, body: Body, is_wanted: impl Fn(&Node) -> bool) {
        let nodes = self
            .nodes()
            .filter(|node| node.is_connected() && node.handshake.is_none() && is_wanted(node));
        self.send(nodes.filter_map(|node| Some(node.link?.id)).collect(), body);
    }

    fn close_link(&mut self, id: NodeId) {
        let link = self.known(id).link.take();
        self.actions.extend(link.map(|link| Action::Close(link.id)));
    }

    fn remove(&mut self, id: NodeId) {
        self.close_link(id);
        self.nodes.remove(&id);
        self.migrating.retain(|_, other| *other != id);
        self.importing.retain(|_, other| *other != id);
        for node in self.nodes.values_mut() {
            node.reports.remove(&id);
            node.primary.take_if(|primary| *primary == id);
        }
        self.note_change();
    }
}
