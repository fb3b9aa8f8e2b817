//! Who serves which slots, and who follows whom. Of two claims to a slot, the later epoch wins.

use super::wire::{Body, Message};
use super::{Approach, Cluster, LinkId, Node, NodeId};
use minium_base::slots::{Endpoint, SLOTS, Slot, SlotMap, SlotSet};

/// How long a primary must have been without replicas before it is given a spare one.
const ORPHANED_MS: i64 = 5000;

impl Cluster {
    pub fn owner_of(&self, slot: Slot) -> Option<&Node> {
        self.nodes().find(|node| node.slots.contains(slot))
    }

    /// The name that clients are to reach a node by, as `cluster-preferred-endpoint-type` says.
    pub fn endpoint_of<'a>(&self, node: &'a Node, approach: Approach) -> &'a str {
        match self.config.cluster_preferred_endpoint_type {
            "ip" => node.host_for(approach),
            "hostname" if node.hostname.is_empty() => "?",
            "hostname" => &node.hostname,
            _ => "",
        }
    }

    /// The plain port and the TLS port that clients are to reach a node by.
    pub fn ports_of(&self, node: &Node) -> (u16, u16) {
        let (port, tls_port) = node.address.client_ports(self.config.tls_cluster);
        let or = |announced: u16, own: u16| if announced == 0 { own } else { announced };
        (or(node.for_clients.port, port), or(node.for_clients.tls_port, tls_port))
    }

    pub fn slot_map(&self) -> SlotMap {
        let index = |id: NodeId| self.nodes.range(..id).count() as u16;
        let (mut owners, mut endpoints) = (vec![None; SLOTS], Vec::new());
        for (index, node) in (0..).zip(self.nodes()) {
            node.slots.iter().for_each(|slot| owners[usize::from(slot)] = Some(index));
            let host = |is_ipv6| self.endpoint_of(node, Approach { is_ipv6, is_tls: false }).into();
            let (port, tls_port) = self.ports_of(node);
            endpoints.push(Endpoint { hosts: [false, true].map(host), port, tls_port });
        }
        SlotMap {
            owners,
            endpoints,
            myself: index(self.my_id),
            my_primary: self.myself().primary.map(index),
            migrating: self.migrating.iter().map(|(slot, id)| (*slot, index(*id))).collect(),
            importing: self.importing.keys().copied().collect(),
            hidden: self.hidden_slots().unless_empty(),
            frozen: self.frozen_slots().unless_empty(),
            is_up: self.is_up,
        }
    }

    /// With no node, the slots are left to nobody.
    pub(crate) fn assign(&mut self, slots: &SlotSet, to: Option<NodeId>) {
        self.nodes.values_mut().for_each(|node| node.slots = &node.slots - slots);
        to.into_iter().for_each(|id| self.known(id).slots |= slots);
        self.disowned = &self.disowned - slots;
        self.note_change();
    }

    /// Makes `id` a replica. Its primary may be one that this node has yet to hear of.
    pub(crate) fn demote(&mut self, id: NodeId, primary: NodeId) {
        let shard = self.nodes.get_mut(&primary).filter(|_| primary != id).map(|primary| {
            primary.has_had_replicas = true;
            primary.shard
        });
        let node = self.known(id);
        let primary = shard.map(|_| primary);
        if (node.is_replica, node.primary) != (true, primary) {
            (node.is_replica, node.primary, node.slots) = (true, primary, SlotSet::default());
            node.shard = shard.unwrap_or(node.shard);
            self.note_change();
        }
    }

    pub(crate) fn follow(&mut self, primary: NodeId) {
        self.log(format!("This node now follows {primary}"));
        self.demote(self.my_id, primary);
        (self.migrating, self.importing, self.election, self.manual) = Default::default();
        self.transit.abandon_imports();
        self.transit.departed = SlotSet::default();
        self.announce_to(|_| true);
    }

    /// A replica is never a replica's replica for long.
    pub(crate) fn follow_the_head(&mut self) {
        let head = self.my_primary().and_then(|primary| self.node(primary.primary?));
        if let Some(head) = head.filter(|head| !head.is_replica) {
            self.follow(head.id);
        }
    }

    /// Takes what a heartbeat says of its sender's role and slots.
    pub(crate) fn hear_role(&mut self, message: &Message, link: LinkId) {
        let (sender, epoch) = (message.sender, message.config_epoch);
        match message.primary {
            Some(_) if self.is_from_before_takeover(message) => {}
            // The slots go straight to its heir, so that they are never unserved.
            Some(heir) if heir != self.my_id && self.nodes[&sender].is_voter() => {
                if self.node(heir).is_some_and(|node| node.epoch < epoch) {
                    self.hear_claim(heir, epoch, &message.slots);
                }
                self.demote(sender, heir);
            }
            Some(primary) => self.demote(sender, primary),
            // It was overtaken on its way by news of a later epoch.
            None if epoch < self.nodes[&sender].epoch => {}
            None => {
                self.hear_claim(sender, epoch, &message.slots);
                let me = self.myself();
                if !me.is_replica && me.epoch == epoch && me.id < sender {
                    self.take_new_epoch();
                }
            }
        }
        let head = &self.nodes
            [&message.primary.filter(|id| self.nodes.contains_key(id)).unwrap_or(sender)];
        if head.slots != message.slots {
            let stale = &message.slots - &self.disowned;
            let owner =
                self.nodes().find(|node| node.epoch > epoch && !(&node.slots & &stale).is_empty());
            if let Some(Node { id, epoch, slots, .. }) = owner {
                self.send(
                    vec![link],
                    Body::Update { node: *id, epoch: *epoch, slots: slots.clone() },
                );
            }
        }
    }

    /// Two nodes have two links, so a replica's last heartbeat can arrive after its first as a primary.
    fn is_from_before_takeover(&self, message: &Message) -> bool {
        let sender = &self.nodes[&message.sender];
        sender.is_voter()
            && message.config_epoch < sender.epoch
            && message.current_epoch <= sender.epoch
            && message.slots == &sender.slots - &self.disowned
            && !message.slots.is_empty()
    }

    pub(crate) fn take_new_epoch(&mut self) {
        self.current_epoch =
            self.nodes().map(|node| node.epoch).fold(self.current_epoch, u64::max) + 1;
        self.me().epoch = self.current_epoch;
        self.note_change();
    }

    pub(crate) fn hear_claim(&mut self, id: NodeId, epoch: u64, claimed: &SlotSet) {
        let (my_head, node) = (self.head_of(self.myself()).id, self.known(id));
        let is_heir = node.primary == Some(my_head);
        if (node.is_replica, node.epoch) != (false, epoch) {
            node.has_had_replicas |= node.is_replica;
            (node.is_replica, node.primary, node.epoch) = (false, None, epoch);
            self.note_change();
        }
        let own = &self.nodes[&id].slots;
        if own == claimed && self.disowned.is_empty() {
            return;
        }
        // A slot that is being imported changes hands only when the operator says so.
        let mut won = &(claimed - own) - &self.importing.keys().copied().collect();
        let (kept, dropped) = (own & claimed, own - claimed);
        self.disowned = &self.disowned - &kept;
        self.disowned |= &dropped;
        for rival in self.nodes().filter(|rival| rival.epoch >= epoch && rival.is_voter()) {
            won = &won - &(&rival.slots - &self.disowned);
        }
        // The target of a migration may have taken the very epoch that this node just has.
        let promised = self.outgoing.iter().filter(|it| it.0 == id && epoch == self.myself().epoch);
        promised.for_each(|(_, slots)| won |= &(&(slots & claimed) & &self.myself().slots));
        if won.is_empty() {
            return;
        }
        let (had_slots, lost) =
            (self.nodes[&my_head].is_voter(), &self.nodes[&my_head].slots & &won);
        self.assign(&won, Some(id));
        self.migrating.retain(|slot, _| !lost.contains(*slot));
        let head = &self.nodes[&my_head];
        let may_follow = is_heir
            || head.shard == self.nodes[&id].shard
            || self.config.cluster_allow_replica_migration;
        if had_slots && head.slots.is_empty() && may_follow {
            self.follow(id);
        } else {
            self.mark_lost(&lost);
        }
    }

    /// Of the replicas of the best-covered primaries, the one with the least id moves.
    pub(crate) fn adopt_an_orphan(&mut self) {
        let Some(primary) = self.myself().primary else { return };
        let mut counts = std::collections::BTreeMap::<NodeId, usize>::new();
        let working = || self.nodes().filter(|node| !node.has_failed());
        working()
            .filter_map(|node| node.primary)
            .for_each(|id| *counts.entry(id).or_default() += 1);
        let (own, most) = (counts[&primary], counts.values().copied().max());
        let is_spare = |node: &&Node| node.primary.is_some_and(|id| Some(counts[&id]) == most);
        let is_chosen = working().find(is_spare).is_some_and(|node| node.id == self.my_id);
        let (now, mut orphan) = (self.now, None);
        for node in self.nodes.values_mut() {
            let is_orphan = node.has_had_replicas
                && !counts.contains_key(&node.id)
                && !node.has_failed()
                && node.is_voter();
            node.orphaned_since = is_orphan.then(|| node.orphaned_since.unwrap_or(now));
            orphan = orphan
                .or(node.orphaned_since.filter(|since| now - since > ORPHANED_MS).map(|_| node.id));
        }
        let may_leave = self.config.cluster_allow_replica_migration
            && own > self.config.cluster_migration_barrier.max(1);
        if let Some(orphan) = orphan.filter(|_| self.is_up && is_chosen && may_leave) {
            self.follow(orphan);
        }
    }
}
