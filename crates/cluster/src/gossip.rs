//! Links and heartbeats, and the news of third nodes that those carry.

use super::node::{Handshake, Link, flag};
use super::wire::{Body, Extras, Gossip, HeartbeatKind};
use super::{Action, Address, Cluster, Health, LinkId, Node, NodeId, TICK_MS};

const MIN_HANDSHAKE_MS: i64 = 1000;
const MIN_GOSSIP: usize = 3;
/// Once a second, the longest unheard of this many nodes is pinged.
const PING_SAMPLE: usize = 5;
/// A time from another node's clock may be this far ahead.
const MAX_SKEW_MS: i64 = 500;

impl Cluster {
    pub fn connected(&mut self, link: LinkId) {
        let Some(id) = self.node_on(link) else { return };
        let node = self.known(id);
        node.link.iter_mut().for_each(|link| link.is_connected = true);
        let must_meet = node.handshake.is_some_and(|handshake| handshake.must_meet);
        self.ping(id, if must_meet { HeartbeatKind::Meet } else { HeartbeatKind::Ping });
    }

    pub fn closed(&mut self, link: LinkId) {
        for node in self.nodes.values_mut() {
            node.link.take_if(|own| own.id == link);
            node.inbound.take_if(|own| *own == link);
        }
    }

    /// The node that this one opened `link` to.
    pub(crate) fn node_on(&self, link: LinkId) -> Option<NodeId> {
        self.nodes().find(|node| node.link.is_some_and(|own| own.id == link)).map(|node| node.id)
    }

    pub(crate) fn begin_handshake(&mut self, address: Address, must_meet: bool) {
        if !self.nodes().any(|node| node.handshake.is_some() && node.address == address) {
            let (id, handshake) = (
                NodeId::random(&mut self.random),
                Some(Handshake { started: self.now, must_meet }),
            );
            self.nodes.insert(id, Node { handshake, ..Node::new(id, address) });
        }
    }

    pub(crate) fn tend_links(&mut self) {
        let (now, timeout) = (self.now, self.timeout());
        let is_overdue =
            |handshake: Handshake| now - handshake.started > timeout.max(MIN_HANDSHAKE_MS);
        self.ids_where(|node| node.handshake.is_some_and(is_overdue))
            .into_iter()
            .for_each(|id| self.remove(id));

        // The fault may be the connection's, and a new one still has time to clear the node.
        let is_quiet = |node: &Node| {
            node.ping_sent != 0 && now - node.ping_sent.max(node.last_heard) > timeout / 2
        };
        let is_doubted = |node: &Node| {
            is_quiet(node) && node.link.is_some_and(|link| now - link.opened > timeout)
        };
        self.ids_where(is_doubted).into_iter().for_each(|id| self.close_link(id));

        for id in self.ids_where(|node| node.link.is_none() && !node.address.host.is_empty()) {
            let link = self.new_link();
            let node = self.known(id);
            node.link = Some(Link { id: link, opened: now, is_connected: false });
            node.ping_sent = if node.ping_sent == 0 { now } else { node.ping_sent };
            let action = Action::Connect(link, node.address.host.clone(), node.address.bus_port);
            self.actions.push(action);
        }

        let is_idle = |node: &Node| node.is_connected() && node.ping_sent == 0;
        if self.ticks.is_multiple_of(1000 / TICK_MS as u64) {
            let idle = self.ids_where(is_idle);
            let sample = self.random.choose_multiple(idle, PING_SAMPLE);
            let oldest = sample.into_iter().min_by_key(|id| self.nodes[id].pong_received);
            oldest.into_iter().for_each(|id| self.ping(id, HeartbeatKind::Ping));
        }
        let interval = match self.config.cluster_ping_interval {
            0 => timeout / 2,
            given => given.min(i32::MAX as usize) as i64,
        };
        let due = self.ids_where(|node| is_idle(node) && now - node.pong_received > interval);
        due.into_iter().for_each(|id| self.ping(id, HeartbeatKind::Ping));
    }

    pub(crate) fn ping(&mut self, id: NodeId, kind: HeartbeatKind) {
        let (now, node) = (self.now, self.known(id));
        if let Some(link) = node.link.filter(|link| link.is_connected) {
            node.ping_sent = if node.ping_sent == 0 { now } else { node.ping_sent };
            let heartbeat = self.heartbeat(kind);
            self.send(vec![link.id], heartbeat);
        }
    }

    /// Tells nodes of a change at once.
    pub(crate) fn announce_to(&mut self, is_wanted: impl Fn(&Node) -> bool) {
        let heartbeat = self.heartbeat(HeartbeatKind::Pong);
        self.send_to(heartbeat, is_wanted);
    }

    /// It tells of a tenth of the nodes, and of every suspect, so that reports soon add up.
    pub(crate) fn heartbeat(&mut self, kind: HeartbeatKind) -> Body {
        let is_known = |node: &&Node| {
            node.id != self.my_id && node.handshake.is_none() && !node.address.host.is_empty()
        };
        let (suspects, others): (Vec<_>, Vec<_>) =
            self.nodes.values().filter(is_known).partition(|node| node.health == Health::Suspected);
        let others = others.into_iter().filter(|node| node.is_connected() || node.is_voter());
        let chosen = self.random.choose_multiple(others, MIN_GOSSIP.max(self.nodes.len() / 10));
        let describe = |node: &Node| Gossip {
            id: node.id,
            ping_sent: (node.ping_sent / 1000) as u32,
            pong_received: (node.pong_received / 1000) as u32,
            address: node.address.clone(),
            flags: node.flags(),
        };
        let me = self.myself();
        let extras = Extras {
            hostname: me.hostname.clone(),
            nickname: me.nickname.clone(),
            forgotten: self
                .banned
                .iter()
                .map(|(id, until)| (*id, (until - self.now).max(0) as u64 / 1000))
                .collect(),
            shard: Some(me.shard),
            for_clients: me.for_clients.clone(),
            secret: self.secret,
        };
        Body::Heartbeat(kind, chosen.into_iter().chain(suspects).map(describe).collect(), extras)
    }

    pub(crate) fn hear_gossip(&mut self, sender: NodeId, gossip: Gossip) {
        let (now, is_from_voter) = (self.now, self.nodes[&sender].is_voter());
        let is_failing = gossip.flags & (flag::SUSPECTED | flag::FAILED) != 0;
        let has_address = gossip.flags & flag::NO_ADDRESS == 0 && !gossip.address.host.is_empty();
        let Some(node) = self.nodes.get_mut(&gossip.id) else {
            if has_address && !self.banned.contains_key(&gossip.id) {
                let is_replica = gossip.flags & flag::REPLICA != 0;
                self.nodes
                    .insert(gossip.id, Node { is_replica, ..Node::new(gossip.id, gossip.address) });
                self.note_change();
            }
            return;
        };
        if gossip.id == self.my_id {
            return;
        } else if is_failing {
            node.reports.extend(is_from_voter.then_some((sender, now)));
            return self.judge(gossip.id);
        }
        node.reports.remove(&sender);
        // That another node has just heard from it saves this one a ping.
        let heard = i64::from(gossip.pong_received) * 1000;
        if node.ping_sent == 0 && node.reports.is_empty() && heard <= now + MAX_SKEW_MS {
            node.pong_received = node.pong_received.max(heard);
        }
        if has_address && (node.health != Health::Good || node.address.host.is_empty()) {
            self.move_node(gossip.id, gossip.address);
        }
    }

    pub(crate) fn hear_extras(
        &mut self,
        sender: NodeId,
        Extras { hostname, nickname, forgotten, shard, for_clients, secret }: Extras,
    ) {
        secret.into_iter().for_each(|secret| self.offer_secret(secret));
        let node = self.known(sender);
        let shard = shard.filter(|_| !node.is_replica).unwrap_or(node.shard);
        if (&node.hostname, &node.nickname, node.shard) != (&hostname, &nickname, shard)
            || node.for_clients != for_clients
        {
            (node.hostname, node.nickname, node.for_clients) = (hostname, nickname, for_clients);
            let members =
                self.nodes.values_mut().filter(|it| it.id == sender || it.primary == Some(sender));
            members.for_each(|member| member.shard = shard);
            self.note_change();
        }
        for (id, seconds) in forgotten {
            if self.nodes.contains_key(&id) && id != self.my_id && self.myself().primary != Some(id)
            {
                self.ban(id, seconds);
            }
        }
    }

    pub(crate) fn move_node(&mut self, id: NodeId, address: Address) {
        if id != self.my_id && self.nodes[&id].address != address {
            self.log(format!("Node {id} is now at {}:{}", address.host, address.port));
            self.known(id).address = address;
            self.close_link(id);
            self.note_change();
        }
    }
}
