//! Agreeing that a primary is down, and choosing the one sentinel that replaces it.
//!
//! A sentinel gives one vote in each epoch, and tells nobody of it until it is saved. A leader needs
//! a majority of all the sentinels that it has ever known, so an epoch has one leader at most.

use crate::Sentinel;
use crate::address::Address;
use crate::context::{Context, LONG_AGO, NO_RENAMES, Request};
use crate::group::{Cause, Failover, Group, Handover, Stage, Vote};
use crate::hello::MAX_SHARERS;
use crate::probe::Peers;
use crate::settings::Millis;
use crate::wire::Value;
use minium_base::log::Level;

/// Sentinels find a primary down at nearly the same time, so they stand this far apart, by id.
const CANDIDACY_SPACING: Millis = 150;
/// A candidate asks for votes only once it has saved its own, so a slow disk adds up to this.
const MAX_EXTRA_SPACING: Millis = 1000;
/// A rival that has won by the vote of a sentinel which seems down will have said so by then.
const SILENT_VOTER_PATIENCE: Millis = 2000;
/// How often a sentinel that does not agree yet is asked, just after the primary was found down.
const EAGER_ASK_PERIOD: Millis = 50;
/// How long an operator's request waits for votes before it does without.
const REQUEST_PATIENCE: Millis = 2000;

/// The reply to SENTINEL IS-MASTER-DOWN-BY-ADDR.
#[derive(Default)]
pub struct Opinion {
    pub is_down: bool,
    pub leader: Option<String>,
    pub epoch: u64,
}

pub(crate) enum Outcome {
    Open,
    Won,
    /// Another sentinel has won, or may have.
    Lost,
    /// Nobody can win this epoch any more.
    Split,
}

impl Sentinel {
    fn group_at(&self, primary: &Address) -> Option<&Group> {
        self.groups.values().find(|group| group.primary.address().is_same(primary))
    }

    /// Gives `candidate` this sentinel's vote, if it has one to give. Save, and then ask `opinion`.
    pub fn consider_vote(&mut self, primary: (&str, u16), epoch: u64, candidate: &str) {
        let name = self.cx.locate(primary).and_then(|it| Some(self.group_at(&it)?.name.clone()));
        if let Some(group) = name.and_then(|name| self.groups.get_mut(&name)) {
            group.vote_for(&mut self.cx, epoch, candidate);
        }
    }

    pub fn opinion(&mut self, primary: (&str, u16), with_vote: bool) -> Opinion {
        let Some(group) = self.cx.locate(primary).and_then(|it| self.group_at(&it)) else {
            return Opinion::default();
        };
        let vote = Some(&group.vote).filter(|vote| with_vote && !vote.is_unsaved);
        Opinion {
            is_down: group.primary.is_down() && self.cx.tilt_since.is_none(),
            leader: vote.and_then(|vote| Some(vote.leader.as_deref()?.into())),
            epoch: vote.map_or(0, |vote| vote.epoch),
        }
    }
}

fn candidacy_spacing(cx: &Context) -> Millis {
    CANDIDACY_SPACING + (2 * cx.save_time).min(MAX_EXTRA_SPACING)
}

impl Group {
    pub fn majority(&self) -> usize {
        let voters = self.watchers.len() + 1;
        voters / 2 + 1
    }

    /// How many sentinels answer, this one included.
    pub fn usable_sentinels(&self) -> usize {
        1 + self.watchers.values().filter(|watcher| watcher.down_since.is_none()).count()
    }

    fn vote_for(&mut self, cx: &mut Context, epoch: u64, candidate: &str) {
        self.raise_epoch(cx, epoch);
        if epoch <= self.vote.epoch || epoch < cx.current_epoch {
            return;
        }
        self.vote = Vote { epoch, leader: Some(candidate.into()), is_unsaved: true };
        cx.must_save = true;
        self.emit(cx, Level::Warning, "+vote-for-leader", format!("{candidate} {epoch}"));
        if *candidate != *cx.my_id {
            self.hold_off(cx);
        }
    }

    /// Leaves the failover that has just begun ample time.
    fn hold_off(&mut self, cx: &mut Context) {
        self.holds_off_until = cx.now + 2 * self.options.failover_timeout + cx.random.i64(0..1000);
    }

    /// For an attempt that came to nothing while no other sentinel can be at work.
    pub fn retry_soon(&mut self, cx: &mut Context) {
        self.retries = (self.retries + 1).min(20);
        let spacing = candidacy_spacing(cx);
        let delay = cx.random.i64(spacing..=(2 * spacing) << self.retries);
        self.holds_off_until = self.holds_off_until.min(cx.now + delay);
    }

    pub fn count_agreement(&mut self, cx: &mut Context) {
        let (is_down, quorum) = (self.primary.is_down(), self.options.quorum);
        let mut agreeing = usize::from(is_down);
        for watcher in self.watchers.values_mut() {
            watcher.agreed_at.take_if(|at| !is_down || cx.since(*at) > 5 * cx.timings.ask_period);
            agreeing += usize::from(watcher.agreed_at.is_some());
        }
        if agreeing >= quorum && self.agreed_down_since.is_none() {
            self.agreed_down_since = Some(cx.now);
            let message = format!("{} #quorum {agreeing}/{quorum}", self.describe_primary(cx));
            self.emit(cx, Level::Warning, "+odown", message);
        } else if agreeing < quorum && self.agreed_down_since.take().is_some() {
            self.emit(cx, Level::Warning, "-odown", self.describe_primary(cx));
        }
    }

    pub fn stand_if_due(&mut self, cx: &mut Context, peers: &Peers) {
        let Some(agreed_at) = self.agreed_down_since else { return };
        let ahead = self.watchers.iter().filter(|(id, watcher)| {
            **id < cx.my_id && watcher.down_since.is_none() && cx.is_connected(peers[*id].link)
        });
        let is_my_turn = cx.since(agreed_at) >= ahead.count() as Millis * candidacy_spacing(cx);
        // A new primary may fail before the last replica has been pointed at it.
        let is_free = matches!(self.stage(), None | Some(Stage::Repointing));
        if is_my_turn && is_free && cx.now >= self.holds_off_until {
            self.start_failover(cx, Cause::Failure);
        }
    }

    pub fn start_failover(&mut self, cx: &mut Context, cause: Cause) {
        let epoch = cx.current_epoch.saturating_add(1);
        self.raise_epoch(cx, epoch);
        self.emit(cx, Level::Warning, "+try-failover", self.describe_primary(cx));
        self.vote_for(cx, epoch, &cx.my_id.clone());
        self.hold_off(cx);
        self.failover = Some(Failover {
            epoch,
            cause,
            stage: Stage::Election,
            started_at: cx.now,
            stage_since: cx.now,
            old_primary: self.primary.address().clone(),
            chosen: None,
            promotion_sent: None,
            handover: Handover::default(),
        });
        // The replicas' latest offsets arrive while the votes do.
        self.replicas.iter_mut().for_each(|replica| replica.info_asked_at = LONG_AGO);
        self.watchers.values_mut().for_each(|watcher| watcher.asked_at = LONG_AGO);
    }

    /// Asks the other sentinels whether the primary is down, and in an election for their votes.
    pub fn ask_watchers(&mut self, cx: &mut Context, peers: &Peers) {
        let election = self.failover.as_ref().filter(|it| it.stage == Stage::Election);
        let vote_epoch = election.map(|it| it.epoch);
        if election.map_or(!self.primary.is_down(), |_| self.vote.is_unsaved) {
            return;
        }
        let period = cx.timings.ask_period;
        let is_fresh = self.primary.down_since.is_some_and(|since| cx.since(since) < 2 * period);
        let is_eager = is_fresh && self.agreed_down_since.is_none();
        let period = if is_eager { period.min(EAGER_ASK_PERIOD) } else { period };
        for (id, watcher) in &mut self.watchers {
            let peer = &peers[id];
            if cx.since(watcher.asked_at) < period || !peer.has_room(cx, MAX_SHARERS) {
                continue;
            }
            // If this sentinel has taken over a dead one's address, it must not vote in its name.
            if cx.own_address(peer.link).is_some_and(|own| own.is_same(&peer.address)) {
                continue;
            }
            watcher.asked_at = cx.now;
            let (address, my_id) = (self.primary.address(), cx.my_id.clone());
            let words = [
                "SENTINEL",
                "is-master-down-by-addr",
                &cx.settings.host_of(address),
                &address.port.to_string(),
                &vote_epoch.unwrap_or(cx.current_epoch).to_string(),
                vote_epoch.map_or("*", |_| &my_id),
            ];
            let (group, config_epoch) = (self.name.clone(), self.config_epoch);
            let request = Request::Opinion { group, config_epoch, vote_epoch };
            cx.send(peer.link, NO_RENAMES, request, &words);
        }
    }

    /// `asked_epoch` is that in which its vote was asked for, if it was.
    pub fn take_opinion(&mut self, now: Millis, id: &str, asked_epoch: Option<u64>, reply: &Value) {
        let (Some(watcher), Value::Array(items)) = (self.watchers.get_mut(id), reply) else {
            return;
        };
        let [Value::Integer(is_down), Value::Text(leader), Value::Integer(epoch @ 0..)] =
            &items[..]
        else {
            return;
        };
        watcher.agreed_at = (*is_down == 1).then_some(now);
        if let Some(asked_epoch) = asked_epoch {
            let leader = (leader != "*").then(|| leader.as_str().into());
            watcher.vote = Vote { epoch: *epoch as u64, leader, is_unsaved: false };
            watcher.answered_epoch = asked_epoch;
        }
    }

    pub fn count_votes(&self, cx: &Context, failover: &Failover) -> Outcome {
        let Failover { epoch, cause, .. } = *failover;
        let age = cx.since(failover.started_at);
        let is_late = age > cx.timings.election_timeout.min(self.options.failover_timeout);
        let votes = || self.watchers.values().map(|it| &it.vote).chain([&self.vote]);
        if cause == Cause::Forced && !self.vote.is_unsaved {
            return Outcome::Won;
        } else if is_late || votes().any(|vote| vote.epoch > epoch) {
            return Outcome::Lost;
        } else if self.vote.is_unsaved {
            return Outcome::Open;
        }
        let leaders = || votes().filter(|it| it.epoch == epoch).filter_map(|it| it.leader.as_ref());
        let tally = |candidate| leaders().filter(|leader| *leader == candidate).count();
        let (mine, most) = (tally(&cx.my_id), leaders().map(tally).max().unwrap_or(0));
        let majority = self.majority();
        let needed =
            if cause == Cause::Failure { majority.max(self.options.quorum) } else { majority };
        // One that answers with an earlier vote has moved on to a later epoch, and has none for this.
        let abstaining =
            self.watchers.values().filter(|it| it.answered_epoch == epoch && it.vote.epoch < epoch);
        let unknown = votes().count() - leaders().count() - abstaining.count();
        // A machine often takes a sentinel down with the primary, and the rest can then tie.
        let ignores_silent = age > SILENT_VOTER_PATIENCE && self.usable_sentinels() >= needed;
        let silent = self
            .watchers
            .values()
            .filter(|it| ignores_silent && it.down_since.is_some() && it.answered_epoch != epoch);
        let unknown = unknown.saturating_sub(silent.count());
        let is_unopposed = mine == leaders().count();
        let is_hopeless = age > REQUEST_PATIENCE.min(self.options.failover_timeout / 2)
            || self.usable_sentinels() < majority;
        if mine >= needed || cause == Cause::Request && is_unopposed && is_hopeless {
            Outcome::Won
        } else if cause == Cause::Request && is_unopposed {
            Outcome::Open
        } else if most > mine && most >= majority {
            Outcome::Lost
        } else if most + unknown < majority || most == mine && mine + unknown < needed {
            Outcome::Split
        } else {
            Outcome::Open
        }
    }
}
