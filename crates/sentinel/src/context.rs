//! What every part of the state machine works with, and the actions that it leaves.

use crate::address::Address;
use crate::settings::{Credentials, Millis, Settings, Timings};
use minium_base::log::Level;
use std::collections::{BTreeMap, VecDeque};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

/// Numbers are never reused, so that of a closed link simply names none. Nor does 0.
pub type LinkId = u64;
pub type ScriptId = u64;
/// A primary's name, or a sentinel's id.
pub type Name = Arc<str>;

/// Earlier than any time, by more than any period.
pub(crate) const LONG_AGO: Millis = Millis::MIN / 2;

pub enum Action {
    /// Answer it with `connected` or `closed`.
    Connect(LinkId, SocketAddr),
    /// A command's words. The link may be still connecting.
    Send(LinkId, Vec<Vec<u8>>),
    Close(LinkId),
    /// Answer it with `resolved`.
    Resolve(String),
    /// For the log, and for subscribers of the channel that it names.
    Event(Level, &'static str, String),
    Log(Level, String),
    /// A program and its arguments. Answer it with `script_started` and `script_ended`.
    RunScript(ScriptId, Vec<String>),
    KillScript(ScriptId),
    /// As SENTINEL SIMULATE-FAILURE asked.
    Crash,
}

/// The points at which SENTINEL SIMULATE-FAILURE can end the process.
#[derive(Clone, Copy, Default)]
pub struct Crashes {
    pub after_election: bool,
    pub after_promotion: bool,
}

/// What a reply that is yet to come will be the answer to.
pub(crate) enum Request {
    Auth,
    Ping,
    Subscribe,
    Info {
        asked_at: Millis,
    },
    /// Whether a group's primary is down, and perhaps for a vote.
    Opinion {
        group: Name,
        config_epoch: u64,
        vote_epoch: Option<u64>,
    },
    Failover,
    /// Only an error matters, and is logged.
    Change(&'static str),
    Unimportant,
}

#[derive(Clone)]
pub(crate) enum Owner {
    Group(Name),
    Peer(Name),
}

pub(crate) struct Link {
    pub owner: Owner,
    /// This end's address, once it is connected.
    pub own_ip: Option<IpAddr>,
    pub opened_at: Millis,
    pub heard_at: Millis,
    pub pending: VecDeque<Request>,
    /// For a link that has done its work: it is closed when nothing is pending, or else then.
    pub closes_at: Option<Millis>,
}

pub(crate) struct Lookup {
    pub ip: Option<IpAddr>,
    pub asked_at: Millis,
    pub is_pending: bool,
    pub has_answer: bool,
}

pub(crate) struct Script {
    pub id: ScriptId,
    pub words: Vec<String>,
    /// 0 until it has started.
    pub pid: u32,
    pub is_running: bool,
    pub is_killed: bool,
    /// When it started, or else when it is to.
    pub at: Millis,
    pub runs: u32,
}

pub(crate) struct Context {
    /// Never goes back, whatever the clock does.
    pub now: Millis,
    pub my_id: Name,
    /// The one that this sentinel listens on.
    pub port: u16,
    /// Its own `requirepass`, which it gives other sentinels unless it has `sentinel-pass`.
    pub own_password: Vec<u8>,
    pub current_epoch: u64,
    pub settings: Settings,
    pub timings: Timings,
    pub crashes: Crashes,
    pub tilt_since: Option<Millis>,
    pub actions: Vec<Action>,
    pub must_save: bool,
    /// How long the slower of the recent saves took.
    pub save_time: Millis,
    pub links: BTreeMap<LinkId, Link>,
    pub lookups: BTreeMap<String, Lookup>,
    pub scripts: VecDeque<Script>,
    pub last_id: u64,
    pub random: fastrand::Rng,
}

/// How each command is spelled for the other end of a link.
pub(crate) type Renames = BTreeMap<String, Vec<u8>>;
pub(crate) const NO_RENAMES: &Renames = &BTreeMap::new();

/// How to open a link.
pub(crate) struct Login<'a> {
    pub owner: Owner,
    pub credentials: &'a Credentials,
    pub renames: &'a Renames,
}

impl Context {
    pub fn since(&self, time: Millis) -> Millis {
        self.now - time
    }

    pub fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn emit(&mut self, level: Level, kind: &'static str, message: String) {
        self.actions.push(Action::Event(level, kind, message));
    }

    pub fn warn(&mut self, line: String) {
        self.actions.push(Action::Log(Level::Warning, line));
    }

    /// Connects, logs in, and names the connection after its `purpose`. An address that has yet to
    /// be resolved gives no link.
    pub fn open(&mut self, address: &Address, login: &Login<'_>, purpose: &str) -> LinkId {
        let Some(ip) = address.ip else { return 0 };
        let (id, now) = (self.new_id(), self.now);
        let link = Link {
            owner: login.owner.clone(),
            own_ip: None,
            opened_at: now,
            heard_at: now,
            pending: VecDeque::new(),
            closes_at: None,
        };
        self.links.insert(id, link);
        self.actions.push(Action::Connect(id, SocketAddr::new(ip, address.port)));
        let Credentials { user, password } = login.credentials;
        if !password.is_empty() {
            let words = [user, password].into_iter().filter(|word| !word.is_empty());
            self.send_bytes(id, login.renames, Request::Auth, "AUTH", words.cloned());
        }
        let name = format!("sentinel-{:.8}-{purpose}", self.my_id);
        self.send(id, login.renames, Request::Unimportant, &["CLIENT", "SETNAME", &name]);
        id
    }

    pub fn send(&mut self, id: LinkId, renames: &Renames, request: Request, words: &[&str]) {
        self.send_bytes(id, renames, request, words[0], words[1..].iter().map(|&it| it.into()));
    }

    fn send_bytes(
        &mut self,
        id: LinkId,
        renames: &Renames,
        request: Request,
        command: &str,
        arguments: impl Iterator<Item = Vec<u8>>,
    ) {
        let Some(link) = self.links.get_mut(&id) else { return };
        link.pending.push_back(request);
        let name = renames.get(command).cloned().unwrap_or_else(|| command.into());
        self.actions.push(Action::Send(id, std::iter::once(name).chain(arguments).collect()));
    }

    pub fn close(&mut self, id: LinkId) {
        if self.links.remove(&id).is_some() {
            self.actions.push(Action::Close(id));
        }
    }

    pub fn is_open(&self, id: LinkId) -> bool {
        self.links.contains_key(&id)
    }

    pub fn is_connected(&self, id: LinkId) -> bool {
        self.links.get(&id).is_some_and(|link| link.own_ip.is_some())
    }

    pub fn pending(&self, id: LinkId) -> usize {
        self.links.get(&id).map_or(0, |link| link.pending.len())
    }

    /// Where this sentinel tells the other end of a link that it can be reached.
    pub fn own_address(&self, id: LinkId) -> Option<Address> {
        let own_ip = self.links.get(&id)?.own_ip?;
        let Settings { announced_host, announced_port, .. } = &self.settings;
        let port = if *announced_port == 0 { self.port } else { *announced_port };
        if announced_host.is_empty() {
            Address::new(&own_ip.to_string(), port)
        } else {
            Address::new(announced_host, port)
        }
    }
}
