//! What an operator can change, and when that is refused.

use super::election::{Manual, Step};
use super::wire::Body;
use super::{Address, Cluster, Node, NodeId};
use minium_base::slots::{Slot, SlotSet};

/// The text of an error, without its code.
pub type Refusal = String;
type Outcome = Result<(), Refusal>;

/// Whose consent a manual failover does without.
#[derive(Clone, Copy, PartialEq)]
pub enum Takeover {
    Agreed,
    WithoutPrimary,
    WithoutVotes,
}

fn ensure(holds: bool, refusal: impl Into<Refusal>) -> Outcome {
    if holds { Ok(()) } else { Err(refusal.into()) }
}

impl Cluster {
    pub fn find(&self, name: &[u8]) -> Result<&Node, Refusal> {
        let node = NodeId::parse(name).and_then(|id| self.node(id));
        node.ok_or_else(|| format!("Unknown node {}", String::from_utf8_lossy(name)))
    }

    pub fn meet(&mut self, address: Address) {
        self.begin_handshake(address, true);
    }

    pub fn forget(&mut self, name: &[u8]) -> Outcome {
        if NodeId::parse(name)
            .is_some_and(|id| self.banned.contains_key(&id) && self.node(id).is_none())
        {
            return Ok(());
        }
        let id = self.find(name)?.id;
        ensure(id != self.my_id, "I tried hard but I can't forget myself...")?;
        ensure(self.myself().primary != Some(id), "Can't forget my master!")?;
        self.ban(id, self.config.cluster_blacklist_ttl as u64);
        Ok(())
    }

    /// Removes a node, and ignores gossip about it for a while.
    pub(crate) fn ban(&mut self, id: NodeId, seconds: u64) {
        self.banned.insert(id, self.now + seconds.min(u32::MAX.into()) as i64 * 1000);
        self.remove(id);
    }

    pub fn add_slots(&mut self, slots: &SlotSet) -> Outcome {
        ensure(!self.myself().is_replica, "Slots can be added only to a master")?;
        let taken = self.nodes().filter_map(|node| (&node.slots & slots).iter().next()).min();
        taken.map_or(Ok(()), |slot| Err(format!("Slot {slot} is already busy")))?;
        ensure(!slots.overlaps(&self.transit.incoming), "Some of the slots are being imported")?;
        self.importing.retain(|slot, _| !slots.contains(*slot));
        self.assign(slots, Some(self.my_id));
        Ok(())
    }

    pub fn delete_slots(&mut self, slots: &SlotSet) -> Outcome {
        let free = self.nodes().fold(slots.clone(), |free, node| &free - &node.slots);
        free.iter()
            .next()
            .map_or(Ok(()), |slot| Err(format!("Slot {slot} is already unassigned")))?;
        self.importing.retain(|slot, _| !slots.contains(*slot));
        self.assign(slots, None);
        Ok(())
    }

    /// Keys were loaded for these slots. Those of slots that have departed must go. Of the rest, those
    /// of nobody are taken, and the others' count as being imported, which `redis-cli --cluster fix`
    /// can put right.
    pub fn account_for(&mut self, slots: &SlotSet) {
        self.transit.lost = slots & &self.transit.departed;
        if self.myself().is_replica {
            return self.transit.departed = SlotSet::default();
        }
        let mut free = SlotSet::default();
        for slot in (&(slots - &self.myself().slots) - &self.transit.lost).iter() {
            match self.owner_of(slot) {
                Some(owner) => _ = self.importing.insert(slot, owner.id),
                None => free.insert(slot),
            }
        }
        self.assign(&free, Some(self.my_id));
    }

    fn other_primary(&self, name: &[u8]) -> Result<NodeId, Refusal> {
        let node = self
            .find(name)
            .map_err(|_| format!("I don't know about node {}", String::from_utf8_lossy(name)))?;
        ensure(!node.is_replica, "Target node is not a master").map(|()| node.id)
    }

    pub fn begin_migrating(&mut self, slot: Slot, to: &[u8]) -> Outcome {
        ensure(
            self.myself().slots.contains(slot),
            format!("I'm not the owner of hash slot {slot}"),
        )?;
        self.migrating.insert(slot, self.other_primary(to)?);
        self.note_change();
        Ok(())
    }

    pub fn begin_importing(&mut self, slot: Slot, from: &[u8]) -> Outcome {
        ensure(
            !self.myself().slots.contains(slot),
            format!("I'm already the owner of hash slot {slot}"),
        )?;
        self.importing.insert(slot, self.other_primary(from)?);
        self.note_change();
        Ok(())
    }

    pub fn stabilise(&mut self, slot: Slot) {
        self.migrating.remove(&slot);
        self.importing.remove(&slot);
        self.note_change();
    }

    pub fn give_slot(&mut self, slot: Slot, to: &[u8], has_keys: bool) -> Outcome {
        let id = self.find(to).and_then(|_| self.other_primary(to))?;
        let is_leaving = self.myself().slots.contains(slot) && id != self.my_id;
        let cause = "to a different node while I still hold keys for this hash slot.";
        ensure(!(is_leaving && has_keys), format!("Can't assign hashslot {slot} {cause}"))?;
        if !has_keys {
            self.migrating.remove(&slot);
        }
        self.assign(&SlotSet::from_iter([slot]), Some(id));
        if is_leaving
            && self.myself().slots.is_empty()
            && self.config.cluster_allow_replica_migration
        {
            self.follow(id);
        }
        if id == self.my_id && self.importing.remove(&slot).is_some() {
            self.bump_epoch();
            self.announce_to(|_| true);
        }
        Ok(())
    }

    /// Takes a new epoch without asking, unless it has the latest. Says whether it did.
    pub fn bump_epoch(&mut self) -> bool {
        let (own, latest) = (
            self.myself().epoch,
            self.nodes().map(|it| it.epoch).fold(self.current_epoch, u64::max),
        );
        let is_behind = own == 0 || own != latest;
        if is_behind {
            self.take_new_epoch();
        }
        is_behind
    }

    pub fn set_epoch(&mut self, epoch: u64) -> Outcome {
        let cause =
            "The user can assign a config epoch only when the node does not know any other node.";
        ensure(self.nodes.len() == 1, cause)?;
        ensure(self.myself().epoch == 0, "Node config epoch is already non-zero")?;
        self.me().epoch = epoch;
        self.current_epoch = self.current_epoch.max(epoch);
        self.note_change();
        Ok(())
    }

    pub fn replicate(&mut self, name: &[u8], has_keys: bool) -> Outcome {
        let (node, me) = (self.find(name)?, self.myself());
        ensure(node.id != me.id, "Can't replicate myself")?;
        ensure(
            !node.is_replica && node.handshake.is_none(),
            "I can only replicate a master, not a replica.",
        )?;
        let is_empty = me.is_replica || me.slots.is_empty() && !has_keys;
        ensure(is_empty, "To set a master the node must be empty and without assigned slots.")?;
        self.follow(node.id);
        Ok(())
    }

    /// Makes a replica a primary with no slots, in a shard of its own.
    pub fn stop_replicating(&mut self) {
        if self.myself().is_replica {
            let shard = NodeId::random(&mut self.random);
            let me = self.me();
            (me.is_replica, me.primary, me.shard) = (false, None, shard);
            (self.election, self.manual, self.transit) = Default::default();
            self.note_change();
            self.announce_to(|_| true);
        }
    }

    pub fn fail_over(&mut self, takeover: Takeover) -> Outcome {
        ensure(self.myself().is_replica, "You should send CLUSTER FAILOVER to a replica")?;
        let primary = self.my_primary().ok_or("I'm a replica but my master is unknown to me")?;
        let (id, is_reachable) = (primary.id, !primary.has_failed() && primary.is_connected());
        let cause = "Master is down or failed, please use CLUSTER FAILOVER FORCE";
        ensure(is_reachable || takeover != Takeover::Agreed, cause)?;
        let step = if takeover == Takeover::Agreed { Step::AwaitingOffset } else { Step::Ready };
        let ends = self.now + self.config.cluster_manual_failover_timeout;
        (self.election, self.manual) = (None, Some(Manual { ends, step }));
        match takeover {
            Takeover::Agreed => self.send_to(Body::StartManualFailover, |node| node.id == id),
            Takeover::WithoutPrimary => {}
            Takeover::WithoutVotes => {
                self.take_new_epoch();
                self.take_over();
            }
        }
        Ok(())
    }

    /// Forgets every other node, and every slot. A hard reset also gives it a new identity.
    pub fn reset(&mut self, is_hard: bool) {
        self.ids_where(|_| true).into_iter().for_each(|id| self.remove(id));
        let old = self.nodes.remove(&self.my_id).expect("it knows itself");
        let (id, shard) = (NodeId::random(&mut self.random), NodeId::random(&mut self.random));
        let mut me = Node { shard, ..Node::new(id, old.address) };
        if is_hard {
            (self.current_epoch, self.last_vote_epoch) = (0, 0);
        } else {
            (me.id, me.epoch) = (old.id, old.epoch);
        }
        self.my_id = me.id;
        self.nodes.insert(me.id, me);
        (self.banned, self.migrating, self.importing, self.disowned, self.election, self.manual) =
            Default::default();
        self.transit = Default::default();
        self.follow_settings();
        self.note_change();
    }

    /// Call it after any of the above.
    pub fn conclude(&mut self) {
        self.follow_settings();
        self.assess();
    }
}
