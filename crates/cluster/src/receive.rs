//! What each message does. One from an unknown node does nothing, but that a ping is answered.

use super::node::flag;
use super::wire::{Body, HeartbeatKind, Message};
use super::{Action, Address, Cluster, Dialect, LinkId, Node, NodeId};

/// The connection that a message came on.
pub struct Arrival<'a> {
    pub link: LinkId,
    pub peer_host: &'a str,
    pub own_host: &'a str,
}

impl Cluster {
    pub fn receive(&mut self, arrival: &Arrival<'_>, mut message: Message) {
        self.traffic[1]
            .get_mut(usize::from(message.body.number()))
            .into_iter()
            .for_each(|it| *it += 1);
        if message.address.host.is_empty() {
            message.address.host = arrival.peer_host.into();
        }
        let called = self.node_on(arrival.link);
        let mut answers = false;
        if let Body::Heartbeat(kind, ..) = message.body {
            answers = kind != HeartbeatKind::Pong;
            if answers {
                self.greet(arrival, kind, &message);
            }
            if called.is_some_and(|called| !self.identify(called, &message)) {
                return;
            }
        }
        let sender = message.sender;
        if sender != self.my_id && self.node(sender).is_some_and(|node| node.handshake.is_none()) {
            if called.is_none() {
                self.known(sender).inbound = Some(arrival.link);
            }
            self.hear(message, arrival.link, called.is_some());
        }
        if answers {
            let pong = self.heartbeat(HeartbeatKind::Pong);
            self.send(vec![arrival.link], pong);
        }
        if self.has_news {
            self.assess();
        }
    }

    fn greet(&mut self, arrival: &Arrival<'_>, kind: HeartbeatKind, message: &Message) {
        let own = &self.myself().address.host;
        let learns = (kind == HeartbeatKind::Meet || own.is_empty())
            && self.config.cluster_announce_ip.is_empty();
        if learns && own != arrival.own_host {
            self.me().address.host = arrival.own_host.into();
            self.note_change();
        }
        if kind == HeartbeatKind::Meet && !self.nodes.contains_key(&message.sender) {
            self.begin_handshake(message.address.clone(), false);
        }
    }

    /// Compares who answers on a link with who was `called`. Says whether they are the same.
    fn identify(&mut self, called: NodeId, message: &Message) -> bool {
        let (sender, is_new) = (message.sender, self.nodes[&called].handshake.is_some());
        if is_new && self.nodes.contains_key(&sender) {
            self.move_node(sender, message.address.clone());
            self.remove(called);
            return false;
        } else if is_new {
            let node = self.nodes.remove(&called).expect("it was just looked up");
            self.nodes.insert(sender, Node { id: sender, shard: sender, handshake: None, ..node });
        } else if sender != called {
            self.log(format!("Another node answers at the address of {called}"));
            self.known(called).address = Address::default();
            self.close_link(called);
            self.note_change();
            return false;
        }
        if is_new {
            self.note_change();
        }
        true
    }

    /// `is_answer` if it came on the link that this node opened.
    fn hear(&mut self, mut message: Message, link: LinkId, is_answer: bool) {
        let (sender, now) = (message.sender, self.now);
        if message.current_epoch > self.current_epoch {
            (self.current_epoch, self.must_save) = (message.current_epoch, true);
        }
        let node = self.known(sender);
        (node.last_heard, node.offset) = (now, message.offset);
        let is_valkey = message.flags & flag::LIGHT_HEADERS != 0;
        node.dialect = Some(if is_valkey { Dialect::Valkey } else { Dialect::Redis });
        if message.is_paused {
            self.hear_paused(sender, message.offset);
        }
        match std::mem::replace(&mut message.body, Body::Other(0)) {
            Body::Heartbeat(kind, gossip, extras) => {
                self.known(sender).never_fails_over = message.flags & flag::NO_FAILOVER != 0;
                match kind {
                    HeartbeatKind::Ping if !is_answer => {
                        self.move_node(sender, message.address.clone())
                    }
                    HeartbeatKind::Pong if is_answer => self.hear_pong(sender),
                    _ => {}
                }
                self.hear_role(&message, link);
                gossip.into_iter().for_each(|gossip| self.hear_gossip(sender, gossip));
                self.hear_extras(sender, extras);
            }
            Body::Fail(node) => self.mark_failed(node),
            Body::Publish(publication) => self.actions.push(Action::Deliver(publication)),
            Body::AskForVote => self.consider_vote(&message),
            Body::Vote => self.count_vote(sender, message.current_epoch),
            Body::Update { node, epoch, slots } => {
                if node != self.my_id && self.node(node).is_some_and(|known| known.epoch < epoch) {
                    self.hear_claim(node, epoch, &slots);
                }
            }
            Body::StartManualFailover => self.pause_for(sender),
            Body::Other(_) => {}
        }
    }
}
