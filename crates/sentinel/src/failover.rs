//! A leader's work: it chooses a replica, promotes it, and points the others at it.

use crate::address::Address;
use crate::context::{Action, Context, LONG_AGO};
use crate::election::Outcome;
use crate::group::{Cause, Failover, Group, Stage};
use crate::probe::Peers;
use crate::server::{Repointing, Server};
use crate::settings::Millis;
use minium_base::log::Level;
use std::cmp::Reverse;

/// How often a server that is being promoted is asked whether it has been.
const PROMOTION_POLL: Millis = 100;

impl Group {
    /// Goes through as many stages as it can.
    pub fn advance_failover(&mut self, cx: &mut Context, peers: &Peers) {
        while let Some(stage) = self.stage() {
            match stage {
                Stage::Election => self.await_votes(cx),
                Stage::Selection => self.select(cx),
                Stage::Handover => self.await_handover(cx),
                Stage::Promotion => self.await_promotion(cx, peers),
                Stage::Repointing => self.repoint(cx),
            }
            if self.stage() == Some(stage) {
                return;
            }
        }
    }

    pub fn current(&self) -> &Failover {
        self.failover.as_ref().expect("a failover is under way")
    }

    pub fn current_mut(&mut self) -> &mut Failover {
        self.failover.as_mut().expect("a failover is under way")
    }

    /// An event of the failover, which names the primary that it set out to replace.
    fn report(&self, cx: &mut Context, level: Level, kind: &'static str, about: Option<&Address>) {
        let old = &self.current().old_primary;
        let message = match about {
            Some(replica) => self.describe_replica_of(cx, replica, old),
            None => format!("master {}", self.title(cx, old)),
        };
        self.emit(cx, level, kind, message);
    }

    pub fn abort(&mut self, cx: &mut Context, event: &'static str) {
        self.report(cx, Level::Warning, event, None);
        if self.current().cause != Cause::Failure && self.current().stage != Stage::Election {
            // Those who voted are holding off, so a real failure is this sentinel's to handle.
            self.holds_off_until = LONG_AGO;
        }
        self.end_failover(cx);
    }

    pub fn end_failover(&mut self, cx: &mut Context) {
        if self.failover.is_some() {
            self.release_old_primary(cx, None);
            self.failover = None;
            self.replicas.iter_mut().for_each(|it| it.repointing = Repointing::NotSent);
        }
    }

    fn await_votes(&mut self, cx: &mut Context) {
        let has_recovered = self.current().cause == Cause::Failure && !self.primary.is_down();
        match self.count_votes(cx, self.current()) {
            Outcome::Lost => self.abort(cx, "-failover-abort-not-elected"),
            outcome if has_recovered || matches!(outcome, Outcome::Split) => {
                self.abort(cx, "-failover-abort-not-elected");
                self.retry_soon(cx);
            }
            Outcome::Won => {
                self.report(cx, Level::Warning, "+elected-leader", None);
                cx.actions.extend(cx.crashes.after_election.then_some(Action::Crash));
                self.report(cx, Level::Warning, "+failover-state-select-slave", None);
                self.current_mut().enter(Stage::Selection, cx.now);
            }
            _ => {}
        }
    }

    /// The best replica of those that have reported since `since`.
    pub fn best_replica(&self, cx: &Context, cause: Cause, since: Millis) -> Option<&Server> {
        let primary = &self.primary;
        let is_primary_serving = !primary.is_down()
            && !primary.report.is_replica
            && cx.is_connected(primary.probe.link)
            && primary.probe.answered_well_at == primary.probe.answered_at;
        let must_catch_up = is_primary_serving && !matches!(cause, Cause::Failure | Cause::Forced);
        let outage = primary.down_since.map_or(0, |since| cx.since(since));
        let is_fit = |Server { report, .. }: &Server| {
            // A primary that has become a replica has no newer data to wait for.
            let is_stale = !primary.report.is_replica
                && report.link_down_for > outage + 10 * self.options.down_after;
            report.priority != 0
                && report.asked_at >= since
                && !is_stale
                && (report.is_link_up || !must_catch_up)
        };
        let fit = self.replicas.iter().filter(|it| is_responsive(cx, it) && is_fit(it));
        fit.min_by_key(|replica| {
            let report = &replica.report;
            // If the primary has already handed over, only its successor has every write.
            let is_successor = primary.follows(replica.address());
            let preference = (report.priority, Reverse(report.offset), &report.run_id);
            (!is_successor, !replica.has_followed, preference)
        })
    }

    fn select(&mut self, cx: &mut Context) {
        let Failover { cause, started_at, stage_since, .. } = *self.current();
        let is_awaited = |it: &Server| !it.is_down() && it.report.asked_at < started_at;
        if self.replicas.iter().any(is_awaited) && cx.since(stage_since) < cx.timings.ping_period {
            return;
        }
        let since = cx.now - 5 * cx.timings.ping_period;
        let Some(chosen) = self.best_replica(cx, cause, since).map(|it| it.address().clone())
        else {
            return self.abort(cx, "-failover-abort-no-good-slave");
        };
        self.report(cx, Level::Warning, "+selected-slave", Some(&chosen));
        self.report(cx, Level::Notice, "+failover-state-send-slaveof-noone", Some(&chosen));
        let is_abrupt = matches!(cause, Cause::Failure | Cause::Forced);
        self.current_mut()
            .enter(if is_abrupt { Stage::Promotion } else { Stage::Handover }, cx.now);
        self.current_mut().chosen = Some(chosen);
    }

    fn await_promotion(&mut self, cx: &mut Context, peers: &Peers) {
        let Failover { promotion_sent, stage_since, .. } = *self.current();
        let index = self.current().chosen.as_ref().and_then(|it| self.find_replica(it));
        let Some(index) = index.filter(|&index| !self.replicas[index].is_down()) else {
            self.abort(cx, "-failover-abort-slave-timeout");
            return self.retry_soon(cx);
        };
        if cx.since(stage_since) > self.options.failover_timeout {
            return self.abort(cx, "-failover-abort-slave-timeout");
        }
        let (replica, renames) = (&mut self.replicas[index], &self.options.renames);
        let (address, link) = (replica.address().clone(), replica.probe.link);
        match promotion_sent {
            Some((_, at)) if replica.report.asked_at >= at && !replica.report.is_replica => {
                self.switch(cx, peers, address)
            }
            Some((sent_on, _)) if sent_on == link => {
                replica.ask_info_every(cx, renames, PROMOTION_POLL)
            }
            _ if cx.is_connected(link) => {
                replica.reconfigure(cx, renames, None);
                self.current_mut().promotion_sent = Some((link, cx.now));
                self.report(cx, Level::Notice, "+failover-state-wait-promotion", Some(&address));
            }
            _ => {}
        }
    }

    /// Clients are told at once, since the other replicas may take minutes to follow.
    fn switch(&mut self, cx: &mut Context, peers: &Peers, promoted: Address) {
        self.report(cx, Level::Warning, "+promoted-slave", Some(&promoted));
        self.report(cx, Level::Warning, "+failover-state-reconf-slaves", None);
        let is_old_one_up = !self.primary.is_down();
        self.config_epoch = self.current().epoch;
        self.current_mut().enter(Stage::Repointing, cx.now);
        self.switch_to(cx, peers, promoted.clone(), "leader");

        let is_told = self.release_old_primary(cx, Some(&promoted));
        let old = self.replicas.last_mut().expect("the old primary was just added");
        old.repointing = Repointing::Done;
        if is_old_one_up && !is_told {
            // Every write that it takes from now on is lost, so it does not wait for its turn.
            old.reconfigure(cx, &self.options.renames, Some(&promoted));
        }
        cx.actions.extend(cx.crashes.after_promotion.then_some(Action::Crash));
    }

    fn repoint(&mut self, cx: &mut Context) {
        let primary = self.primary.address().clone();
        let is_late = cx.since(self.current().stage_since) > self.options.failover_timeout;
        let mut events = Vec::new();
        for replica in &mut self.replicas {
            while let Some(event) = note_progress(cx, replica, &primary) {
                events.push((event, replica.address().clone()));
            }
        }
        let is_awaited = |it: &Server| {
            it.repointing != Repointing::Done && !it.probe.is_silent(cx, self.options.down_after)
        };
        let is_syncing = |it: &&Server| is_awaited(it) && it.repointing != Repointing::NotSent;
        let syncing = self.replicas.iter().filter(is_syncing).count();
        let is_done = !self.replicas.iter().any(is_awaited);
        let mut room = self.options.parallel_syncs.saturating_sub(syncing);
        for replica in &mut self.replicas {
            let is_waiting = replica.repointing == Repointing::NotSent;
            if is_waiting && is_responsive(cx, replica) && (room > 0 || is_late) {
                room = room.saturating_sub(1);
                replica.reconfigure(cx, &self.options.renames, Some(&primary));
                replica.repointing = Repointing::Sent { at: cx.now, link: replica.probe.link };
                let event = if is_late { "+slave-reconf-sent-be" } else { "+slave-reconf-sent" };
                events.push((event, replica.address().clone()));
            }
        }
        events.iter().for_each(|(kind, about)| self.report(cx, Level::Notice, kind, Some(about)));
        if is_late && !is_done {
            self.report(cx, Level::Warning, "+failover-end-for-timeout", None);
        }
        if is_late || is_done {
            self.report(cx, Level::Warning, "+failover-end", None);
            self.end_failover(cx);
        }
    }
}

fn is_responsive(cx: &Context, server: &Server) -> bool {
    !server.is_down()
        && cx.is_connected(server.probe.link)
        && cx.since(server.probe.answered_well_at) <= 5 * cx.timings.ping_period
}

/// Takes one step with a replica that has been told of the new primary, and gives its event.
fn note_progress(cx: &Context, replica: &mut Server, primary: &Address) -> Option<&'static str> {
    let (next, event) = match replica.repointing {
        Repointing::Sent { .. } if replica.follows(primary) => {
            (Repointing::Syncing, Some("+slave-reconf-inprog"))
        }
        Repointing::Sent { at, .. } if cx.since(at) > cx.timings.reconfiguration_timeout => {
            (Repointing::Done, Some("-slave-reconf-sent-timeout"))
        }
        // The command may have gone with the link.
        Repointing::Sent { link, .. } if !cx.is_open(link) => (Repointing::NotSent, None),
        Repointing::Syncing if replica.report.is_link_up => {
            (Repointing::Done, Some("+slave-reconf-done"))
        }
        _ => return None,
    };
    replica.repointing = next;
    event
}
