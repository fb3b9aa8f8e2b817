//! Watches a group's servers: asks them how they are, decides which are down, and corrects strays.

use crate::context::{Context, LONG_AGO, LinkId, Login, NO_RENAMES, Owner, Request};
use crate::group::{Group, Stage, login};
use crate::probe::Peers;
use crate::server::{Repointing, Server};
use crate::settings::{Credentials, Millis};
use crate::wire::{Info, Value};
use minium_base::log::Level;

/// How often a server is asked for INFO while something is amiss, and while a failover waits for it.
const ATTENTIVE_INFO_PERIOD: Millis = 1000;
const URGENT_INFO_PERIOD: Millis = 100;

/// The event for a change in whether something is down, which is noted in `since`.
fn note_down(since: &mut Option<Millis>, is_down: bool, now: Millis) -> Option<&'static str> {
    let event =
        (since.is_some() != is_down).then_some(if is_down { "+sdown" } else { "-sdown" })?;
    *since = is_down.then_some(now);
    Some(event)
}

impl Group {
    /// Does whatever is due. It is called on each tick, and after anything that could matter.
    pub fn advance(&mut self, cx: &mut Context, peers: &mut Peers) {
        self.maintain_links(cx, peers);
        if cx.tilt_since.is_none() {
            self.judge_health(cx, peers);
            self.count_agreement(cx);
            self.stand_if_due(cx, peers);
            self.advance_failover(cx, peers);
            self.ask_watchers(cx, peers);
        }
        self.ask_for_info(cx);
        self.send_hellos(cx, peers);
    }

    fn maintain_links(&mut self, cx: &mut Context, peers: &mut Peers) {
        let (login, down_after) = (login(&self.name, &self.options), self.options.down_after);
        for server in std::iter::once(&mut self.primary).chain(&mut self.replicas) {
            server.maintain(cx, &login, down_after);
        }
        let credentials = &match &cx.settings.credentials {
            given if !given.password.is_empty() => given.clone(),
            _ => Credentials { user: Vec::new(), password: cx.own_password.clone() },
        };
        for (id, probe) in peers.iter_mut().filter(|(id, _)| self.watchers.contains_key(*id)) {
            let login = Login { owner: Owner::Peer(id.clone()), credentials, renames: NO_RENAMES };
            probe.maintain(cx, &login, down_after);
        }
    }

    fn ask_for_info(&mut self, cx: &mut Context) {
        let is_amiss = self.primary.is_down()
            || self.failover.is_some()
            || self.primary.report.is_replica
            || self.replicas.iter().any(|it| !it.is_down() && !it.report.is_replica);
        let usual = cx.timings.info_period;
        let period = |is_amiss| if is_amiss { usual.min(ATTENTIVE_INFO_PERIOD) } else { usual };
        let (renames, is_repointing) =
            (&self.options.renames, self.stage() == Some(Stage::Repointing));
        self.primary.ask_info_every(cx, renames, period(is_amiss));
        for replica in &mut self.replicas {
            let period = match replica.repointing {
                Repointing::Sent { .. } | Repointing::Syncing if is_repointing => {
                    URGENT_INFO_PERIOD
                }
                _ => {
                    let is_fed = replica.report.is_link_up;
                    period(is_amiss || !is_fed || !replica.follows(self.primary.address()))
                }
            };
            replica.ask_info_every(cx, renames, period);
        }
    }

    fn is_primary_down(&self, cx: &Context) -> bool {
        let (Server { probe, report, rebooted_at, .. }, options) = (&self.primary, &self.options);
        // If it is a replica because of a failover, word of that will come well within this time.
        let demotion_patience = options.down_after + 2 * cx.timings.info_period;
        probe.is_silent(cx, options.down_after)
            || report.is_replica && cx.since(report.role_since) > demotion_patience
            || options.reboot_down_after > 0
                && rebooted_at.is_some_and(|at| cx.since(at) > options.reboot_down_after)
    }

    /// Brings this sentinel's own opinion of everyone up to date.
    fn judge_health(&mut self, cx: &mut Context, peers: &Peers) {
        let (down_after, is_down) = (self.options.down_after, self.is_primary_down(cx));
        let mut events = Vec::new();
        if let Some(event) = note_down(&mut self.primary.down_since, is_down, cx.now) {
            self.primary.is_script_kill_sent = false;
            // What a replica said of its link and its offset is out of date.
            self.replicas.iter_mut().for_each(|it| it.info_asked_at = LONG_AGO);
            events.push((event, self.describe_primary(cx)));
        }
        for index in 0..self.replicas.len() {
            let replica = &mut self.replicas[index];
            let is_down = replica.probe.is_silent(cx, down_after);
            if let Some(event) = note_down(&mut replica.down_since, is_down, cx.now) {
                (replica.steady_since, replica.is_script_kill_sent) = (cx.now, false);
                events.push((event, self.describe_replica(cx, self.replicas[index].address())));
            }
        }
        for (id, probe) in peers {
            let Some(watcher) = self.watchers.get_mut(id) else { continue };
            let is_down = probe.is_silent(cx, down_after);
            if let Some(event) = note_down(&mut watcher.down_since, is_down, cx.now) {
                events.push((event, self.describe_watcher(cx, id, &probe.address)));
            }
        }
        events.into_iter().for_each(|(kind, about)| self.emit(cx, Level::Warning, kind, about));
    }

    /// Takes a reply from one of the servers. Says whether it may have made something due.
    pub fn take_reply(
        &mut self,
        cx: &mut Context,
        link: LinkId,
        request: Request,
        reply: Value,
    ) -> bool {
        let has_link = |it: &Server| it.probe.link == link || it.subscription == link;
        let replica = self.replicas.iter().position(has_link);
        if replica.is_none() && !has_link(&self.primary) {
            self.take_handover_reply(cx, link, request, &reply);
            return true;
        }
        let server = replica.map_or(&mut self.primary, |index| &mut self.replicas[index]);
        match (request, reply) {
            (Request::Ping, reply) => {
                server.probe.take_pong(cx, &reply);
                server.rebooted_at.take_if(|_| reply.error().is_none());
                let is_busy = reply.error().is_some_and(|error| error.starts_with("BUSY"));
                if is_busy && server.is_down() && !server.is_script_kill_sent {
                    server.is_script_kill_sent = true;
                    let request = Request::Change("SCRIPT KILL");
                    cx.send(link, &self.options.renames, request, &["SCRIPT", "KILL"]);
                }
                return server.is_down();
            }
            (Request::Info { asked_at }, Value::Text(text)) => {
                self.take_info(cx, replica, text, asked_at);
                return true;
            }
            (Request::Info { .. }, reply) => server.probe.complain(cx, "INFO", &reply),
            (Request::Auth, reply) => server.probe.complain(cx, "AUTH", &reply),
            (Request::Subscribe, reply @ Value::Error(_)) => {
                server.probe.complain(cx, "SUBSCRIBE", &reply);
                cx.close(link);
            }
            (Request::Change(what), reply) => {
                if let Some(error) = reply.error() {
                    let place = cx.settings.spell(server.address());
                    cx.warn(format!("The server at {place} answered {what} with: {error}"));
                }
            }
            _ => {}
        }
        false
    }

    /// It is from the replica at that index, or else from the primary.
    fn take_info(&mut self, cx: &mut Context, replica: Option<usize>, text: String, at: Millis) {
        let Some(info) = Info::parse(&text) else { return };
        let primary = self.primary.address().clone();
        let server = replica.map_or(&mut self.primary, |index| &mut self.replicas[index]);
        let has_rebooted = !server.report.run_id.is_empty() && server.report.run_id != info.run_id;
        let has_new_role = server.report.is_replica != info.is_replica;
        server.record(cx, &info, at);
        if has_rebooted {
            (server.rebooted_at, server.has_followed) = (Some(cx.now), false);
        }
        server.has_followed |= server.follows(&primary) && info.link_down_seconds >= 0;

        let describe = |cx: &Context| match replica {
            Some(index) => self.describe_replica(cx, self.replicas[index].address()),
            None => self.describe_primary(cx),
        };
        if has_rebooted {
            self.emit(cx, Level::Notice, "+reboot", describe(cx));
        }
        if has_new_role {
            let is_expected = info.is_replica == replica.is_some();
            let kind = if is_expected { "+role-change" } else { "-role-change" };
            let role = if info.is_replica { "slave" } else { "master" };
            let message = format!("{} new reported role is {role}", describe(cx));
            self.emit(cx, Level::Verbose, kind, message);
        }
        match replica {
            Some(index) => {
                self.correct_if_astray(cx, index);
                self.replicas[index].report.text = Some(text);
            }
            None => {
                self.discover_replicas(cx, &info);
                self.primary.report.text = Some(text);
            }
        }
    }

    fn discover_replicas(&mut self, cx: &mut Context, info: &Info<'_>) {
        for listed in &info.replicas {
            if let Some(address) = cx.locate((listed.host, listed.port))
                && self.add_replica(address.clone(), cx.now)
            {
                cx.must_save = true;
                self.emit(cx, Level::Notice, "+slave", self.describe_replica(cx, &address));
            }
        }
    }

    /// Points a replica at the primary, if it has long been a primary itself or followed another.
    /// The wait is for hellos: it may be this sentinel that is behind the times.
    fn correct_if_astray(&mut self, cx: &mut Context, index: usize) {
        let (primary, replica) = (&self.primary, &self.replicas[index]);
        let (kind, patience) = match replica.report.is_replica {
            true if replica.follows(primary.address()) => return,
            // A leader that honours `parallel-syncs` may take this long to get to it.
            true => ("+fix-slave-config", self.options.failover_timeout),
            false => ("+convert-to-slave", 4 * cx.timings.hello_period),
        };
        let is_primary_sound = !primary.is_down()
            && !primary.report.is_replica
            && primary.report.asked_at > replica.steady_since
            && cx.since(primary.report.received_at) < 2 * cx.timings.info_period;
        let may_act = cx.tilt_since.is_none() && self.failover.is_none() && is_primary_sound;
        if may_act && !replica.is_down() && cx.since(replica.steady_since) > patience {
            self.emit(cx, Level::Notice, kind, self.describe_replica(cx, replica.address()));
            let primary = Some(self.primary.address());
            self.replicas[index].reconfigure(cx, &self.options.renames, primary);
        }
    }
}
