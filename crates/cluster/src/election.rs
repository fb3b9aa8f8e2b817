//! A replica takes its primary's place with the votes of most primaries, each of which votes once in
//! an epoch. In a manual failover, the primary first pauses writes until the replica has them all.

use super::wire::{Body, HeartbeatKind, Message};
use super::{Cluster, Node, NodeId};
use minium_base::UnixMs;
use std::collections::BTreeSet;

/// Time for the news of the failure to reach the voters, and as much again at most, by lot.
const DELAY_MS: i64 = 500;
/// A replica waits this much longer for each other that has more of the data.
const RANK_DELAY_MS: i64 = 1000;

pub struct Election {
    starts: UnixMs,
    rank: usize,
    /// Once votes have been asked for.
    epoch: Option<u64>,
    votes: BTreeSet<NodeId>,
}

pub struct Manual {
    pub ends: UnixMs,
    pub step: Step,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    /// On the primary, for this replica.
    PausedFor(NodeId),
    AwaitingOffset,
    CatchingUp(u64),
    Ready,
}

impl Cluster {
    pub fn wants_pause(&self) -> bool {
        matches!(self.manual, Some(Manual { step: Step::PausedFor(_), .. }))
    }

    /// It stays paused for longer than the replica tries, so that a late win loses no write.
    pub(crate) fn pause_for(&mut self, replica: NodeId) {
        if self.nodes[&replica].primary == Some(self.my_id) && !self.myself().is_replica {
            let ends = self.now + 2 * self.config.cluster_manual_failover_timeout;
            self.manual = Some(Manual { ends, step: Step::PausedFor(replica) });
            self.has_news = true;
        }
    }

    pub(crate) fn hear_paused(&mut self, sender: NodeId, offset: u64) {
        let is_from_primary = self.myself().primary == Some(sender);
        if let Some(Manual { step: step @ Step::AwaitingOffset, .. }) = &mut self.manual
            && is_from_primary
        {
            *step = Step::CatchingUp(offset);
        }
    }

    pub(crate) fn tend_manual_failover(&mut self) {
        if self.manual.take_if(|manual| manual.ends < self.now).is_some() {
            self.log("The manual failover has timed out".into());
            self.has_news = true;
        }
        match &mut self.manual {
            Some(Manual { step: Step::PausedFor(replica), .. })
                if self.nodes.contains_key(replica) =>
            {
                let replica = *replica;
                self.ping(replica, HeartbeatKind::Ping);
            }
            Some(manual) if manual.step == Step::CatchingUp(self.data.offset) => {
                manual.step = Step::Ready
            }
            _ => {}
        }
    }

    fn is_data_fresh(&self) -> bool {
        let (config, timeout) = (&self.config, self.timeout());
        let factor = config.cluster_replica_validity_factor as i64;
        let most_age = config.repl_ping_replica_period as i64 * 1000 + timeout * (factor + 1);
        factor == 0 || self.data.fresh_at.is_some_and(|time| self.now - time <= most_age)
    }

    pub(crate) fn tend_election(&mut self) {
        let Some(primary) = self.my_primary().filter(|primary| primary.is_voter()) else { return };
        let is_manual = self.manual.as_ref().is_some_and(|manual| manual.step == Step::Ready);
        let is_needed = primary.has_failed()
            && !self.config.cluster_replica_no_failover
            && self.is_data_fresh();
        if !is_manual && !is_needed {
            return;
        }
        let (now, primary, patience) = (self.now, primary.id, (2 * self.timeout()).max(2000));
        let is_ahead = |it: &&Node| {
            it.id != self.my_id && !it.never_fails_over && it.offset > self.data.offset
        };
        let rank = if is_manual { 0 } else { self.replicas_of(primary).filter(is_ahead).count() };
        if self.election.as_ref().is_none_or(|election| now - election.starts > 2 * patience) {
            let starts = now + if is_manual { 0 } else { DELAY_MS + self.random.i64(0..DELAY_MS) };
            self.election = Some(Election { starts, rank: 0, epoch: None, votes: BTreeSet::new() });
            self.announce_to(|node| node.primary == Some(primary));
        }
        let (majority, election) = (self.majority(), self.election.as_mut().expect("one is on"));
        match election.epoch {
            None => {
                election.starts += rank.saturating_sub(election.rank) as i64 * RANK_DELAY_MS;
                election.rank = election.rank.max(rank);
                if now >= election.starts {
                    self.current_epoch += 1;
                    (election.epoch, election.starts, self.must_save) =
                        (Some(self.current_epoch), now, true);
                    self.log(format!("Asking for votes in epoch {}", self.current_epoch));
                    self.send_to(Body::AskForVote, |_| true);
                }
            }
            Some(epoch)
                if election.votes.len() >= majority && now - election.starts <= patience =>
            {
                self.me().epoch = epoch;
                self.take_over();
            }
            Some(_) => {}
        }
    }

    pub(crate) fn count_vote(&mut self, voter: NodeId, epoch: u64) {
        let election = self.election.as_mut().filter(|it| it.epoch.is_some_and(|own| epoch >= own));
        if let Some(election) = election.filter(|_| self.nodes[&voter].is_voter()) {
            election.votes.insert(voter);
            self.tend_election();
        }
    }

    pub(crate) fn consider_vote(&mut self, request: &Message) {
        let Some(primary) = self.nodes[&request.sender].primary.and_then(|id| self.node(id)) else {
            return;
        };
        let is_open = request.current_epoch == self.current_epoch
            && self.last_vote_epoch < self.current_epoch;
        let is_due = primary.has_failed() && self.now - primary.voted_at >= 2 * self.timeout()
            || request.is_forced;
        let claimed = &request.slots - &self.disowned;
        let is_outdated = self
            .nodes()
            .any(|node| node.epoch > request.config_epoch && !(&node.slots & &claimed).is_empty());
        if self.myself().is_voter() && is_open && is_due && !is_outdated {
            self.known(primary.id).voted_at = self.now;
            (self.last_vote_epoch, self.must_save) = (self.current_epoch, true);
            self.send_to(Body::Vote, |node| node.id == request.sender);
        }
    }

    /// This node has its new epoch.
    pub(crate) fn take_over(&mut self) {
        let slots = self.my_primary().expect("it is a replica").slots.clone();
        self.transit.release(&slots);
        self.transit.abandon_imports();
        self.transit.departed |= &self.transit.lost;
        let me = self.me();
        (me.is_replica, me.primary, me.has_had_replicas) = (false, None, true);
        (self.election, self.manual) = (None, None);
        self.assign(&slots, Some(self.my_id));
        self.log(format!("This node has taken over, in epoch {}", self.myself().epoch));
        self.quiet_until = self.now;
        self.assess();
        self.announce_to(|_| true);
    }
}
