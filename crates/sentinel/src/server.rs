//! A primary or a replica, as a sentinel knows it.

use crate::address::Address;
use crate::context::{Context, LONG_AGO, LinkId, Login, Renames, Request};
use crate::probe::{Probe, redial_period};
use crate::settings::Millis;
use crate::wire::{HELLO_CHANNEL, Info};

const DEFAULT_PRIORITY: u32 = 100;

/// How far a failover's leader has got with pointing a replica at the new primary.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Repointing {
    NotSent,
    Sent { at: Millis, link: LinkId },
    Syncing,
    Done,
}

pub(crate) struct Server {
    pub probe: Probe,
    /// The link on which other sentinels' hellos come.
    pub subscription: LinkId,
    subscribed_at: Millis,
    pub hello_sent_at: Millis,
    pub info_asked_at: Millis,
    pub down_since: Option<Millis>,
    /// When it last changed role or primary, came back, or was told to change.
    pub steady_since: Millis,
    /// When it was seen to have restarted, until it answers PONG.
    pub rebooted_at: Option<Millis>,
    pub is_script_kill_sent: bool,
    pub repointing: Repointing,
    /// It is known to have data from the group's present primary.
    pub has_followed: bool,
    pub report: Report,
}

/// What its last INFO said.
pub(crate) struct Report {
    pub text: Option<String>,
    pub asked_at: Millis,
    pub received_at: Millis,
    pub run_id: String,
    pub is_replica: bool,
    pub role_since: Millis,
    pub following: Option<Address>,
    pub is_link_up: bool,
    pub link_down_for: Millis,
    pub priority: u32,
    pub offset: u64,
    pub is_hidden: bool,
}

impl Server {
    /// It is taken to have the role that it should, until it says otherwise.
    pub fn new(address: Address, is_replica: bool, now: Millis) -> Self {
        let report = Report {
            text: None,
            asked_at: LONG_AGO,
            received_at: LONG_AGO,
            run_id: String::new(),
            is_replica,
            role_since: now,
            following: None,
            is_link_up: false,
            link_down_for: 0,
            priority: DEFAULT_PRIORITY,
            offset: 0,
            is_hidden: false,
        };
        Self {
            probe: Probe::new(address, now),
            subscription: 0,
            subscribed_at: LONG_AGO,
            hello_sent_at: LONG_AGO,
            info_asked_at: LONG_AGO,
            down_since: None,
            steady_since: now,
            rebooted_at: None,
            is_script_kill_sent: false,
            repointing: Repointing::NotSent,
            has_followed: false,
            report,
        }
    }

    pub fn address(&self) -> &Address {
        &self.probe.address
    }

    pub fn is_down(&self) -> bool {
        self.down_since.is_some()
    }

    pub fn follows(&self, primary: &Address) -> bool {
        self.report.following.as_ref().is_some_and(|it| it.is_same(primary))
    }

    /// Whether both of its links work.
    pub fn is_connected(&self, cx: &Context) -> bool {
        cx.is_connected(self.probe.link)
            && cx.is_connected(self.subscription)
            && cx.pending(self.subscription) == 0
    }

    pub fn disconnect(&self, cx: &mut Context) {
        cx.close(self.probe.link);
        cx.close(self.subscription);
    }

    pub fn maintain(&mut self, cx: &mut Context, login: &Login<'_>, down_after: Millis) {
        let old_link = self.probe.link;
        self.probe.maintain(cx, login, down_after);
        if self.probe.link != old_link {
            // It may have restarted, or have been given another role.
            self.info_asked_at = LONG_AGO;
        }
        // This sentinel's own hellos come back on it, so a working one is never quiet for long.
        if cx.links.get(&self.subscription).is_some_and(|link| {
            cx.since(link.opened_at) > cx.timings.min_link_age
                && cx.since(link.heard_at) > 3 * cx.timings.hello_period
        }) {
            cx.close(self.subscription);
        }
        if !cx.is_open(self.subscription)
            && cx.is_connected(self.probe.link)
            && cx.since(self.subscribed_at) >= redial_period(cx, down_after)
        {
            self.subscribed_at = cx.now;
            self.subscription = cx.open(self.address(), login, "pubsub");
            let words = ["SUBSCRIBE", HELLO_CHANNEL];
            cx.send(self.subscription, login.renames, Request::Subscribe, &words);
        }
    }

    pub fn ask_info_every(&mut self, cx: &mut Context, renames: &Renames, period: Millis) {
        if cx.since(self.info_asked_at) >= period && self.probe.has_room(cx, 1) {
            self.info_asked_at = cx.now;
            cx.send(self.probe.link, renames, Request::Info { asked_at: cx.now }, &["INFO"]);
        }
    }

    pub fn record(&mut self, cx: &mut Context, info: &Info<'_>, asked_at: Millis) {
        let (host, port) = info.following;
        let following = cx.locate((host, port)).or_else(|| Address::new(host, port));
        let is_unmoved = following.as_ref().is_none_or(|it| self.follows(it));
        let report = &mut self.report;
        if info.is_replica != report.is_replica {
            report.role_since = cx.now;
        }
        if info.is_replica != report.is_replica || !is_unmoved {
            self.steady_since = cx.now;
        }
        (report.asked_at, report.received_at) = (asked_at, cx.now);
        info.run_id.clone_into(&mut report.run_id);
        (report.is_replica, report.following) = (info.is_replica, following);
        (report.is_link_up, report.link_down_for) =
            (info.is_link_up, info.link_down_seconds * 1000);
        (report.offset, report.is_hidden) = (info.offset, info.is_hidden);
        report.priority = info.priority.unwrap_or(report.priority);
    }

    /// Makes it a replica of `primary`, or else a primary, and asks how that went.
    pub fn reconfigure(&mut self, cx: &mut Context, renames: &Renames, primary: Option<&Address>) {
        send_role_change(cx, self.probe.link, renames, primary);
        (self.steady_since, self.info_asked_at) = (cx.now, LONG_AGO);
        self.ask_info_every(cx, renames, 0);
    }
}

/// The server's clients are disconnected, which is their cue to ask a sentinel again.
pub(crate) fn send_role_change(
    cx: &mut Context,
    link: LinkId,
    renames: &Renames,
    primary: Option<&Address>,
) {
    let [host, port] = primary.map_or(["NO".into(), "ONE".into()], |address| {
        [cx.settings.host_of(address), address.port.to_string()]
    });
    let commands: [&[&str]; 6] = [
        &["MULTI"],
        &["SLAVEOF", &host, &port],
        &["CONFIG", "REWRITE"],
        &["CLIENT", "KILL", "TYPE", "normal"],
        &["CLIENT", "KILL", "TYPE", "pubsub"],
        &["EXEC"],
    ];
    for words in commands {
        cx.send(link, renames, Request::Change("a change of role"), words);
    }
}
