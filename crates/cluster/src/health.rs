//! Which nodes have failed, and whether the cluster can serve.

use super::wire::Body;
use super::{Cluster, Health, Node, NodeId};
use minium_base::slots::SLOTS;

pub const QUIET_START_MS: i64 = 2000;

impl Cluster {
    pub(crate) fn suspect_the_silent(&mut self) {
        let (now, timeout) = (self.now, self.timeout());
        let is_silent = |node: &Node| {
            node.ping_sent != 0 && now - node.ping_sent.max(node.last_heard) > timeout
        };
        let suspects = self.ids_where(|node| {
            node.health == Health::Good && node.handshake.is_none() && is_silent(node)
        });
        for id in suspects {
            self.known(id).health = Health::Suspected;
            self.judge(id);
        }
    }

    /// How many primaries have lately said that the node is failing.
    pub fn count_reports(&self, node: &Node) -> usize {
        node.reports.values().filter(|&&time| self.now - time <= 2 * self.timeout()).count()
    }

    /// A suspect has failed once most primaries think so.
    pub(crate) fn judge(&mut self, id: NodeId) {
        let (node, own) = (&self.nodes[&id], usize::from(self.myself().is_voter()));
        if node.health == Health::Suspected && own + self.count_reports(node) >= self.majority() {
            self.mark_failed(id);
            self.send_to(Body::Fail(id), |_| true);
        }
    }

    pub(crate) fn mark_failed(&mut self, id: NodeId) {
        if id != self.my_id && self.node(id).is_some_and(|node| !node.has_failed()) {
            self.known(id).health = Health::Failed(self.now);
            self.log(format!("Node {id} has failed"));
            self.note_change();
        }
    }

    pub(crate) fn hear_pong(&mut self, id: NodeId) {
        let (now, timeout, node) = (self.now, self.timeout(), self.known(id));
        (node.pong_received, node.ping_sent) = (now, 0);
        match node.health {
            // Its replicas may be in the middle of taking over.
            Health::Failed(since) if node.is_voter() && now - since <= 2 * timeout => {}
            Health::Failed(_) => {
                node.health = Health::Good;
                self.log(format!("Node {id} is back"));
                self.note_change();
            }
            _ => node.health = Health::Good,
        }
    }

    pub(crate) fn assess(&mut self) {
        let voters = Vec::from_iter(self.nodes().filter(|node| node.is_voter()));
        let served: usize =
            voters.iter().filter(|node| !node.has_failed()).map(|node| node.slots.len()).sum();
        let has_majority =
            voters.iter().filter(|node| node.health == Health::Good).count() > voters.len() / 2;
        if !has_majority {
            self.quiet_until = self.quiet_until.max(self.now + self.timeout().clamp(500, 5000));
        }
        let is_covered = served == SLOTS || !self.config.cluster_require_full_coverage;
        let may_start = self.is_up || self.myself().is_replica || self.now >= self.quiet_until;
        let is_up = has_majority && is_covered && may_start;
        if std::mem::replace(&mut self.is_up, is_up) != is_up {
            self.log(format!("The cluster is {}", if is_up { "up" } else { "down" }));
            self.has_news = true;
        }
    }
}
