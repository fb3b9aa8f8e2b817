//! Atomic slot migration, as far as it concerns who owns what.
//!
//! The source stops writes to the slots, and the target then claims them in a new epoch, without a vote.

use super::admin::Refusal;
use super::wire::{HeartbeatKind, SECRET_LEN};
use super::{Cluster, Node, NodeId};
use minium_base::UnixMs;
use minium_base::slots::SlotSet;

/// Slots that are not this node's, though it may have keys in them.
#[derive(Default)]
pub struct Transit {
    /// They are being imported, by this node or by its primary.
    pub incoming: SlotSet,
    /// Their keys must go.
    pub lost: SlotSet,
    /// All that a primary has had in either state. Keys that its files have in them are out of date.
    pub(crate) departed: SlotSet,
}

impl Transit {
    pub(crate) fn release(&mut self, slots: &SlotSet) {
        for set in [&mut self.incoming, &mut self.lost, &mut self.departed] {
            *set = &*set - slots;
        }
    }

    pub(crate) fn abandon_imports(&mut self) {
        self.lost |= &std::mem::take(&mut self.incoming);
    }
}

impl Cluster {
    /// Nodes agree on the least that any has.
    pub fn offer_secret(&mut self, secret: [u8; SECRET_LEN]) {
        self.secret = Some(self.secret.map_or(secret, |own| own.min(secret)));
    }

    /// What one node logs in to another with, to fetch slots.
    pub fn secret(&self) -> Option<[u8; SECRET_LEN]> {
        self.secret
    }

    pub fn owns_all(&self, id: NodeId, slots: &SlotSet) -> bool {
        self.node(id).is_some_and(|node| slots.is_within(&node.slots))
    }

    /// The nodes that have any of `slots`.
    pub fn owners_of(&self, slots: &SlotSet) -> impl Iterator<Item = &Node> {
        self.nodes().filter(|node| node.slots.overlaps(slots))
    }

    pub fn is_importing_keys(&self) -> bool {
        !self.importing.is_empty()
    }

    pub fn is_migrating_keys(&self) -> bool {
        !self.migrating.is_empty()
    }

    /// Those whose keys commands may use.
    fn open_slots(&self) -> SlotSet {
        let mut slots = SlotSet::from_iter(self.importing.keys().copied());
        slots |= &self.head_of(self.myself()).slots;
        slots
    }

    pub(crate) fn hidden_slots(&self) -> SlotSet {
        let mut slots = self.transit.incoming.clone();
        slots |= &self.transit.lost;
        &slots - &self.open_slots()
    }

    pub(crate) fn departed_slots(&self) -> SlotSet {
        let mut slots = &self.transit.departed - &self.open_slots();
        slots |= &self.hidden_slots();
        slots
    }

    pub(crate) fn frozen_slots(&self) -> SlotSet {
        let mut slots = SlotSet::default();
        self.outgoing.iter().for_each(|(_, theirs)| slots |= theirs);
        &slots & &self.myself().slots
    }

    /// Slots that are in use again before their old keys have gone. A primary must remove those at once.
    pub fn take_reopened(&mut self) -> SlotSet {
        let open = self.open_slots();
        let mut reopened = &self.transit.lost & &open;
        reopened |= &(&self.transit.incoming & &open);
        self.transit.release(&open);
        reopened
    }

    pub fn mark_lost(&mut self, slots: &SlotSet) {
        let slots = slots - &self.open_slots();
        if !self.myself().is_replica {
            self.transit.departed |= &slots;
        }
        self.transit.incoming = &self.transit.incoming - &slots;
        self.transit.lost |= &slots;
        self.note_change();
    }

    pub fn mark_emptied(&mut self, slots: &SlotSet) {
        self.transit.lost = &self.transit.lost - slots;
        self.has_news = true;
    }

    /// The slots have no keys here. On a replica, they will have none when the first is imported.
    pub fn begin_receiving(&mut self, slots: &SlotSet) {
        self.transit.release(slots);
        self.transit.incoming |= &(slots - &self.open_slots());
        self.note_change();
    }

    /// For a replica whose primary has taken the slots, though the bus may not have said so yet.
    pub fn end_receiving(&mut self, slots: &SlotSet) {
        self.transit.release(slots);
        self.note_change();
    }

    /// Ends an import.
    pub fn claim(&mut self, slots: &SlotSet) {
        self.transit.release(slots);
        self.assign(slots, Some(self.my_id));
        self.take_new_epoch();
        self.assess();
        self.announce_to(|_| true);
    }

    /// Stops writes to the slots, unless a failover has come first.
    pub fn freeze(&mut self, slots: &SlotSet, target: NodeId) -> Result<(), Refusal> {
        if self.wants_pause() {
            return Err("a manual failover is under way".into());
        }
        self.outgoing.push((target, slots.clone()));
        Ok(())
    }

    pub fn thaw(&mut self, slots: &SlotSet) {
        self.outgoing.retain(|(_, frozen)| frozen != slots);
    }

    /// A node that knows of a later claim to this one's slots answers with that.
    pub fn ping_voters(&mut self) {
        self.ids_where(Node::is_voter)
            .into_iter()
            .for_each(|id| self.ping(id, HeartbeatKind::Ping));
    }

    pub fn has_majority_answered(&self, since: UnixMs) -> bool {
        let has_answered = |node: &&Node| {
            node.id == self.my_id || node.ping_sent == 0 && node.pong_received >= since
        };
        self.nodes().filter(|node| node.is_voter()).filter(has_answered).count() >= self.majority()
    }

    /// Passes the epoch that a target may have taken and not announced, so that its claim fails.
    pub fn outbid(&mut self) {
        self.take_new_epoch();
        self.take_new_epoch();
        self.announce_to(|_| true);
    }
}
