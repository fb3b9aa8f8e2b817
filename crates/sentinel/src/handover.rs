//! Replaces a primary that is still serving, without losing a write that it has acknowledged.
//!
//! The primary's own FAILOVER does the part that must not be left half done: it holds back writes,
//! waits for the replica, and changes places with it. That is safe even if this sentinel then dies.
//! CLIENT PAUSE keeps the waiting clients from being told -READONLY before they are disconnected.

use crate::address::Address;
use crate::context::{Context, LinkId, Request};
use crate::group::{Cause, Failover, Group, Stage, login};
use crate::server::send_role_change;
use crate::settings::Millis;
use crate::wire::{Info, Listed, Value};

/// How often the primary is asked how far it has got. Its clients are waiting meanwhile.
pub(crate) const POLL_PERIOD: Millis = 10;
const REDIAL_PERIOD: Millis = 100;
/// The longest that the replica may take to catch up, unless `failover-timeout` is less.
const LONGEST_CATCH_UP: Millis = 10_000;
/// The time allowed, on top of that, for changing places; and again for announcing it.
const GRACE: Millis = 2000;

impl Group {
    fn catch_up_limit(&self) -> Millis {
        self.options.failover_timeout.min(LONGEST_CATCH_UP)
    }

    fn give_up(&mut self, cx: &mut Context, cause: &str) {
        cx.warn(format!("The failover of {} is called off: {cause}", self.name));
        self.abort(cx, "-failover-abort-handover");
    }

    pub fn await_handover(&mut self, cx: &mut Context) {
        let (limit, Failover { cause, stage_since, handover, .. }) =
            (self.catch_up_limit(), self.current());
        let (link, age) = (handover.link, cx.since(*stage_since));
        let is_gone = self.primary.is_down() && !cx.is_connected(link);
        if let Some(ordered_at) = handover.ordered_at {
            if is_gone || cx.since(ordered_at) > limit + GRACE {
                let link = self.handover_link(cx);
                cx.send(link, &self.options.renames, Request::Unimportant, &["FAILOVER", "ABORT"]);
                return self.give_up(cx, "the primary did not finish handing over");
            }
        } else if handover.has_answered && !is_gone {
            if age > limit {
                return self.give_up(cx, "the primary does not list the replica as online");
            }
        } else if age > limit || self.primary.is_down() && age > cx.timings.ping_period {
            return match cause {
                Cause::Request => self.current_mut().enter(Stage::Promotion, cx.now),
                _ => self.give_up(cx, "the primary does not answer"),
            };
        }
        let is_due = |last: Option<Millis>, period| last.is_none_or(|at| cx.since(at) >= period);
        if !cx.is_open(link) && is_due(handover.dialed_at, REDIAL_PERIOD) {
            self.handover_link(cx);
        } else if cx.pending(link) == 0 && is_due(handover.polled_at, POLL_PERIOD) {
            self.current_mut().handover.polled_at = Some(cx.now);
            let request = Request::Info { asked_at: cx.now };
            cx.send(link, &self.options.renames, request, &["INFO", "replication"]);
        }
    }

    /// Opens it if need be.
    fn handover_link(&mut self, cx: &mut Context) -> LinkId {
        let Failover { handover, old_primary, .. } = self.failover.as_mut().expect("it has begun");
        if !cx.is_open(handover.link) {
            handover.dialed_at = Some(cx.now);
            handover.link = cx.open(old_primary, &login(&self.name, &self.options), "failover");
        }
        handover.link
    }

    pub fn take_handover_reply(
        &mut self,
        cx: &mut Context,
        link: LinkId,
        request: Request,
        reply: &Value,
    ) {
        let is_current = self.stage() == Some(Stage::Handover)
            && self.current().handover.link == link
            && cx.tilt_since.is_none();
        match (request, reply) {
            (Request::Info { .. }, Value::Text(text)) if is_current => {
                Info::parse(text).inspect(|info| self.take_handover_info(cx, info));
            }
            (Request::Info { .. } | Request::Failover, Value::Error(error)) if is_current => {
                self.give_up(cx, &format!("the primary answered: {error}"))
            }
            (Request::Change(what), reply) if let Some(error) = reply.error() => {
                cx.warn(format!("The old primary of {} answered {what} with: {error}", self.name))
            }
            _ => {}
        }
    }

    fn take_handover_info(&mut self, cx: &mut Context, info: &Info<'_>) {
        self.current_mut().handover.has_answered = true;
        let Failover { cause, chosen, handover, .. } = self.current();
        let chosen = chosen.as_ref().expect("a replica has been chosen");
        if info.is_handing_over {
        } else if info.is_replica {
            let successor = cx.locate(info.following);
            // One that follows a stranger takes no writes, and has none to hand over.
            let is_astray = *cause == Cause::Request
                && successor.as_ref().is_none_or(|it| self.find_replica(it).is_none());
            if is_astray || successor.is_some_and(|it| it.is_same(chosen)) {
                self.current_mut().enter(Stage::Promotion, cx.now);
            } else {
                self.give_up(cx, "the primary has handed over to another server");
            }
        } else if handover.ordered_at.is_some() {
            self.give_up(cx, "the replica did not catch up in time");
        } else if let Some(listed) = info.replicas.iter().find(|it| {
            it.is_online && cx.locate((it.host, it.port)).is_some_and(|it| it.is_same(chosen))
        }) {
            self.order_handover(cx, listed);
        }
    }

    fn order_handover(&mut self, cx: &mut Context, successor: &Listed<'_>) {
        self.current_mut().handover.ordered_at = Some(cx.now);
        let (link, limit) = (self.current().handover.link, self.catch_up_limit());
        let (renames, pause) = (&self.options.renames, (limit + 2 * GRACE).to_string());
        cx.send(link, renames, Request::Unimportant, &["CLIENT", "PAUSE", &pause, "WRITE"]);
        let (port, limit) = (successor.port.to_string(), limit.to_string());
        let words = ["FAILOVER", "TO", successor.host, &port, "TIMEOUT", &limit];
        cx.send(link, renames, Request::Failover, &words);
    }

    /// Ends the pause, if there is one, and says whether there was. With a `successor`, the waiting
    /// clients are disconnected first.
    pub fn release_old_primary(&mut self, cx: &mut Context, successor: Option<&Address>) -> bool {
        let is_paused = self.current_mut().handover.ordered_at.take().is_some();
        if is_paused {
            let (link, renames) = (self.handover_link(cx), &self.options.renames);
            if successor.is_some() {
                send_role_change(cx, link, renames, successor);
            }
            cx.send(link, renames, Request::Unimportant, &["CLIENT", "UNPAUSE"]);
        }
        if let Some(link) = cx.links.get_mut(&self.current().handover.link) {
            link.closes_at = Some(cx.now + GRACE);
        }
        is_paused
    }
}
