//! One primary under its name, with its replicas and the other sentinels that watch it.

use crate::address::{self, Address};
use crate::context::{Context, LONG_AGO, LinkId, Login, Name, Owner};
use crate::probe::Peers;
use crate::server::{Repointing, Server};
use crate::settings::{Millis, Options};
use minium_base::log::Level;
use std::collections::BTreeMap;

/// A stock sentinel dials a primary at most once in a ping period, even a new one, and last did so as
/// it found the old one down. Told of the switch at once, it would find the new one down too if
/// `down-after-milliseconds` is no longer than that period, and would fail over again.
const ANNOUNCEMENT_DELAY: Millis = 300;

pub(crate) struct Group {
    pub name: Name,
    pub options: Options,
    pub primary: Server,
    pub replicas: Vec<Server>,
    pub watchers: BTreeMap<Name, Watcher>,
    /// The epoch of the failover that chose this primary. The highest one wins.
    pub config_epoch: u64,
    pub vote: Vote,
    /// Since when a quorum has agreed that the primary is down.
    pub agreed_down_since: Option<Millis>,
    pub failover: Option<Failover>,
    /// This sentinel starts no failover of its own accord before then.
    pub holds_off_until: Millis,
    /// How many attempts in a row were cut short, to be made again soon.
    pub retries: u32,
}

/// Another sentinel, as far as one group is concerned.
pub(crate) struct Watcher {
    pub hello_heard_at: Millis,
    pub hello_sent_at: Millis,
    pub asked_at: Millis,
    /// When it last said that the primary is down, unless it has said otherwise since.
    pub agreed_at: Option<Millis>,
    pub vote: Vote,
    /// The last epoch in which it answered a request for its vote.
    pub answered_epoch: u64,
    pub down_since: Option<Millis>,
}

/// A sentinel's latest vote.
#[derive(Clone, Default)]
pub(crate) struct Vote {
    pub epoch: u64,
    /// The file keeps only the epoch, so this is unknown after a restart.
    pub leader: Option<Name>,
    pub is_unsaved: bool,
}

/// Why a failover began, which decides what it waits for.
#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    /// A quorum found the primary down.
    Failure,
    /// An operator asked. It does without votes, or the primary's help, only if they cannot be had.
    Request,
    /// An operator asked, and it needs both.
    Coordinated,
    /// An operator asked, and it asks for neither.
    Forced,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stage {
    Election,
    Selection,
    /// The primary holds back writes until the chosen replica has them all.
    Handover,
    Promotion,
    /// The switch has been made, and the other replicas are being told.
    Repointing,
}

pub(crate) struct Failover {
    pub epoch: u64,
    pub cause: Cause,
    pub stage: Stage,
    pub started_at: Millis,
    pub stage_since: Millis,
    pub old_primary: Address,
    pub chosen: Option<Address>,
    /// The link on which the chosen replica was told to be a primary, and when.
    pub promotion_sent: Option<(LinkId, Millis)>,
    pub handover: Handover,
}

#[derive(Default)]
pub(crate) struct Handover {
    /// A link of its own: a hello on the usual one would wait for the pause to end.
    pub link: LinkId,
    pub dialed_at: Option<Millis>,
    pub polled_at: Option<Millis>,
    pub has_answered: bool,
    /// When the primary was told to pause and hand over.
    pub ordered_at: Option<Millis>,
}

impl Failover {
    pub fn enter(&mut self, stage: Stage, now: Millis) {
        (self.stage, self.stage_since) = (stage, now);
    }
}

impl Watcher {
    pub fn new(now: Millis) -> Self {
        Self {
            hello_heard_at: now,
            hello_sent_at: LONG_AGO,
            asked_at: LONG_AGO,
            agreed_at: None,
            vote: Vote::default(),
            answered_epoch: 0,
            down_since: None,
        }
    }
}

pub(crate) fn login<'a>(name: &Name, options: &'a Options) -> Login<'a> {
    let Options { credentials, renames, .. } = options;
    Login { owner: Owner::Group(name.clone()), credentials, renames }
}

impl Group {
    pub fn new(name: Name, address: Address, options: Options, now: Millis) -> Self {
        Self {
            name,
            options,
            primary: Server::new(address, false, now),
            replicas: Vec::new(),
            watchers: BTreeMap::new(),
            config_epoch: 0,
            vote: Vote::default(),
            agreed_down_since: None,
            failover: None,
            holds_off_until: LONG_AGO,
            retries: 0,
        }
    }

    /// The primary, and then each replica.
    pub fn servers(&self) -> impl Iterator<Item = &Server> {
        std::iter::once(&self.primary).chain(&self.replicas)
    }

    pub fn find_replica(&self, address: &Address) -> Option<usize> {
        self.replicas.iter().position(|replica| replica.address().is_same(address))
    }

    pub fn stage(&self) -> Option<Stage> {
        self.failover.as_ref().map(|failover| failover.stage)
    }

    /// Whether it is new.
    pub fn add_replica(&mut self, address: Address, now: Millis) -> bool {
        let is_new = self.servers().all(|server| !server.address().is_same(&address));
        self.replicas.extend(is_new.then(|| Server::new(address, true, now)));
        is_new
    }

    /// Warnings also go to the notification script.
    pub fn emit(&self, cx: &mut Context, level: Level, kind: &'static str, message: String) {
        let script = &self.options.notification_script;
        if level == Level::Warning && !script.is_empty() {
            cx.queue_script(vec![script.clone(), kind.into(), message.clone()]);
        }
        cx.emit(level, kind, message);
    }

    pub fn raise_epoch(&self, cx: &mut Context, epoch: u64) {
        if epoch > cx.current_epoch {
            (cx.current_epoch, cx.must_save) = (epoch, true);
            self.emit(cx, Level::Warning, "+new-epoch", epoch.to_string());
        }
    }

    /// `name host port`, with the group's primary at `primary`.
    pub fn title(&self, cx: &Context, primary: &Address) -> String {
        format!("{} {}", self.name, cx.settings.spell(primary))
    }

    pub fn describe_primary(&self, cx: &Context) -> String {
        format!("master {}", self.title(cx, self.primary.address()))
    }

    pub fn describe_replica(&self, cx: &Context, replica: &Address) -> String {
        self.describe_replica_of(cx, replica, self.primary.address())
    }

    pub fn describe_replica_of(&self, cx: &Context, replica: &Address, of: &Address) -> String {
        let name = address::join(&cx.settings.host_of(replica), replica.port);
        format!("slave {name} {} @ {}", cx.settings.spell(replica), self.title(cx, of))
    }

    pub fn describe_watcher(&self, cx: &Context, id: &str, address: &Address) -> String {
        let title = self.title(cx, self.primary.address());
        format!("sentinel {id} {} @ {title}", cx.settings.spell(address))
    }

    /// Makes the server at `address` the primary, and the old primary a replica. `role` is this
    /// sentinel's part in that, for the script.
    pub fn switch_to(&mut self, cx: &mut Context, peers: &Peers, address: Address, role: &str) {
        let mut server = match self.find_replica(&address) {
            Some(index) => self.replicas.remove(index),
            None => Server::new(address, false, cx.now),
        };
        std::mem::swap(&mut self.primary, &mut server);
        let is_too_soon = self.failover.is_some()
            && server.is_down()
            && self.options.down_after < cx.timings.ping_period + ANNOUNCEMENT_DELAY;
        let delay = if is_too_soon { ANNOUNCEMENT_DELAY } else { 0 };
        let hello_sent_at = cx.now + delay - cx.timings.hello_period;
        let (old, new) = (server.address().clone(), self.primary.address().clone());
        self.replicas.push(server);
        for server in std::iter::once(&mut self.primary).chain(&mut self.replicas) {
            (server.steady_since, server.report.role_since) = (cx.now, cx.now);
            (server.info_asked_at, server.hello_sent_at) = (LONG_AGO, hello_sent_at);
            // One that is still silent is reported down again, in its new role.
            (server.down_since, server.rebooted_at) = (None, None);
            (server.repointing, server.has_followed) = (Repointing::NotSent, false);
        }
        for watcher in self.watchers.values_mut() {
            (watcher.agreed_at, watcher.hello_sent_at) = (None, hello_sent_at);
        }
        (self.agreed_down_since, self.holds_off_until, self.retries) = (None, LONG_AGO, 0);
        cx.must_save = true;

        let message = format!("{} {}", self.title(cx, &old), cx.settings.spell(&new));
        self.emit(cx, Level::Warning, "+switch-master", message);
        for replica in &self.replicas {
            self.emit(cx, Level::Notice, "+slave", self.describe_replica(cx, replica.address()));
        }
        if !self.options.reconfig_script.is_empty() {
            let opening = [&self.options.reconfig_script, &*self.name, role, "start"];
            let ends = [old, new].map(|it| [cx.settings.host_of(&it), it.port.to_string()]);
            cx.queue_script(opening.map(String::from).into_iter().chain(ends.concat()).collect());
        }
        self.send_hellos(cx, peers);
    }
}
