//! Keeps a link to a server or a sentinel open, and pings it.

use crate::address::Address;
use crate::context::{Context, LONG_AGO, LinkId, Login, Name, Request};
use crate::settings::Millis;
use crate::wire::Value;
use std::collections::BTreeMap;

/// With this many replies outstanding, nothing routine is sent.
const MAX_PENDING: usize = 100;
const COMPLAINT_INTERVAL: Millis = 60_000;
/// Errors from a server that is alive, and will serve again by itself.
const PASSING_ERRORS: [&str; 2] = ["LOADING", "MASTERDOWN"];

/// The other sentinels, by id. One link to each serves every group.
pub(crate) type Peers = BTreeMap<Name, Probe>;

pub(crate) struct Probe {
    pub address: Address,
    pub link: LinkId,
    /// When the first ping without a good answer was sent, or the link was lost.
    pub waiting_since: Option<Millis>,
    pub answered_well_at: Millis,
    pub answered_at: Millis,
    dialed_at: Millis,
    pinged_at: Millis,
    complained_at: Millis,
}

/// How long to leave between attempts to connect. Several fit in `down_after`.
pub(crate) fn redial_period(cx: &Context, down_after: Millis) -> Millis {
    cx.timings.ping_period.min(down_after / 4).max(50)
}

impl Probe {
    pub fn new(address: Address, now: Millis) -> Self {
        Self {
            address,
            link: 0,
            waiting_since: None,
            answered_well_at: now,
            answered_at: now,
            dialed_at: LONG_AGO,
            pinged_at: LONG_AGO,
            complained_at: LONG_AGO,
        }
    }

    pub fn is_silent(&self, cx: &Context, down_after: Millis) -> bool {
        self.waiting_since.is_some_and(|since| cx.since(since) > down_after)
    }

    /// Whether something routine may be sent. A link that many groups share has room for each.
    pub fn has_room(&self, cx: &Context, sharers: usize) -> bool {
        cx.is_connected(self.link) && cx.pending(self.link) < MAX_PENDING * sharers
    }

    pub fn maintain(&mut self, cx: &mut Context, login: &Login<'_>, down_after: Millis) {
        if self.is_link_stuck(cx, down_after) {
            cx.close(self.link);
        }
        if !cx.is_open(self.link) {
            self.waiting_since.get_or_insert(cx.now);
            cx.relocate(&mut self.address);
            if self.address.ip.is_none() || cx.since(self.dialed_at) < redial_period(cx, down_after)
            {
                return;
            }
            (self.dialed_at, self.pinged_at) = (cx.now, LONG_AGO);
            self.link = cx.open(&self.address, login, "cmd");
        }
        let is_due = cx.since(self.pinged_at) >= cx.timings.ping_period.min(down_after);
        if is_due && (self.waiting_since.is_none() || cx.pending(self.link) < MAX_PENDING) {
            self.pinged_at = cx.now;
            self.waiting_since.get_or_insert(cx.now);
            cx.send(self.link, login.renames, Request::Ping, &["PING"]);
        }
    }

    /// After a partition, a new connection gets through sooner than TCP would try the old one again.
    fn is_link_stuck(&self, cx: &Context, down_after: Millis) -> bool {
        let Some(link) = cx.links.get(&self.link) else { return false };
        let (age, min_age) = (cx.since(link.opened_at), cx.timings.min_link_age);
        if link.own_ip.is_none() {
            return age > down_after.max(cx.timings.ping_period).min(min_age);
        }
        let patience = down_after / 2;
        age > min_age && self.is_silent(cx, patience) && cx.since(self.answered_at) > patience
    }

    pub fn take_pong(&mut self, cx: &mut Context, reply: &Value) {
        self.answered_at = cx.now;
        match reply {
            Value::Text(text) if text == "PONG" => {}
            Value::Error(text) if PASSING_ERRORS.iter().any(|code| text.starts_with(code)) => {}
            _ => return self.complain(cx, "PING", reply),
        }
        (self.answered_well_at, self.waiting_since) = (cx.now, None);
    }

    /// Logs the refusal of a routine command, now and then. Only the error's code is given, since
    /// the rest may quote a password.
    pub fn complain(&mut self, cx: &mut Context, command: &str, reply: &Value) {
        if let Some(code) = reply.error().and_then(|error| error.split(' ').next())
            && cx.since(self.complained_at) >= COMPLAINT_INTERVAL
        {
            self.complained_at = cx.now;
            let Address { host, port, .. } = &self.address;
            cx.warn(format!("{host}:{port} answers {command} with the error {code}"));
        }
    }
}
