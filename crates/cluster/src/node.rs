//! What one node knows of another, or of itself.

use minium_base::UnixMs;
use minium_base::slots::SlotSet;
use std::collections::BTreeMap;
use std::fmt;

/// A node's flags, as the bus carries them.
pub mod flag {
    pub const PRIMARY: u16 = 1;
    pub const REPLICA: u16 = 2;
    pub const SUSPECTED: u16 = 4;
    pub const FAILED: u16 = 8;
    pub const MYSELF: u16 = 16;
    pub const NO_ADDRESS: u16 = 64;
    pub const NO_FAILOVER: u16 = 512;
    /// It reads messages with a short header, as Valkey 8 and later do, and no Redis.
    pub const LIGHT_HEADERS: u16 = 2048;
}

/// Names a connection of the bus, in either direction.
pub type LinkId = u64;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub struct NodeId([u8; 40]);

impl NodeId {
    pub fn random(random: &mut fastrand::Rng) -> Self {
        Self(std::array::from_fn(|_| random.digit(16) as u8))
    }

    pub fn parse(word: &[u8]) -> Option<Self> {
        word.try_into().ok().map(Self).filter(|_| word.iter().all(u8::is_ascii_alphanumeric))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.escape_ascii().fmt(f)
    }
}

#[derive(Clone, Default, PartialEq, Debug)]
pub struct Address {
    /// Empty while it is unknown.
    pub host: String,
    /// For clients. It is the TLS port under `tls-cluster`, and `other_port` is then the plain one.
    pub port: u16,
    pub other_port: u16,
    pub bus_port: u16,
}

impl Address {
    /// The plain port and the TLS port.
    pub fn client_ports(&self, is_tls_cluster: bool) -> (u16, u16) {
        if is_tls_cluster { (self.other_port, self.port) } else { (self.port, self.other_port) }
    }
}

/// What a node announces for clients alone. Each part may be empty, or zero.
#[derive(Clone, Default, PartialEq, Debug)]
pub struct ForClients {
    pub ipv4: String,
    pub ipv6: String,
    pub port: u16,
    pub tls_port: u16,
    pub zone: String,
}

/// How a client has connected, which decides the addresses that it is given.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Approach {
    pub is_tls: bool,
    pub is_ipv6: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Health {
    Good,
    /// This node has not heard from it for the node timeout.
    Suspected,
    /// Most primaries agreed on that, at this time.
    Failed(UnixMs),
}

/// A node that has yet to tell its id, and goes by a random one.
#[derive(Clone, Copy)]
pub struct Handshake {
    pub started: UnixMs,
    /// It may not know this node, and must be told to trust it.
    pub must_meet: bool,
}

#[derive(Clone, Copy)]
pub struct Link {
    pub id: LinkId,
    pub opened: UnixMs,
    pub is_connected: bool,
}

/// The two give different meanings to one extension of the heartbeat. minium speaks as Redis does.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Dialect {
    Redis,
    Valkey,
}

pub struct Node {
    pub id: NodeId,
    pub shard: NodeId,
    pub address: Address,
    pub hostname: String,
    pub nickname: String,
    pub for_clients: ForClients,
    /// Unknown until it is heard from.
    pub dialect: Option<Dialect>,
    pub is_replica: bool,
    pub primary: Option<NodeId>,
    pub epoch: u64,
    pub slots: SlotSet,
    pub offset: u64,
    pub never_fails_over: bool,
    pub health: Health,
    pub handshake: Option<Handshake>,
    /// The connection that this node opened to it, and the one that it opened.
    pub link: Option<Link>,
    pub inbound: Option<LinkId>,
    /// Zero while no ping is unanswered.
    pub ping_sent: UnixMs,
    pub pong_received: UnixMs,
    pub last_heard: UnixMs,
    /// The primaries that say it is failing, and when each last did.
    pub reports: BTreeMap<NodeId, UnixMs>,
    /// When this node last voted for one of its replicas.
    pub voted_at: UnixMs,
    /// Only a primary that has had a replica is given a spare one.
    pub has_had_replicas: bool,
    pub orphaned_since: Option<UnixMs>,
}

impl Node {
    pub fn new(id: NodeId, address: Address) -> Self {
        Self {
            id,
            shard: id,
            address,
            hostname: String::new(),
            nickname: String::new(),
            for_clients: ForClients::default(),
            dialect: None,
            is_replica: false,
            primary: None,
            epoch: 0,
            slots: SlotSet::default(),
            offset: 0,
            never_fails_over: false,
            health: Health::Good,
            handshake: None,
            link: None,
            inbound: None,
            ping_sent: 0,
            pong_received: 0,
            last_heard: 0,
            reports: BTreeMap::new(),
            voted_at: 0,
            has_had_replicas: false,
            orphaned_since: None,
        }
    }

    pub fn host_for(&self, approach: Approach) -> &str {
        let ForClients { ipv4, ipv6, .. } = &self.for_clients;
        Some(if approach.is_ipv6 { ipv6 } else { ipv4 })
            .filter(|host| !host.is_empty())
            .unwrap_or(&self.address.host)
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.health, Health::Failed(_))
    }

    /// Only primaries with slots count towards a majority.
    pub fn is_voter(&self) -> bool {
        !self.is_replica && !self.slots.is_empty()
    }

    pub fn is_connected(&self) -> bool {
        self.link.is_some_and(|link| link.is_connected)
    }

    pub fn flags(&self) -> u16 {
        let flags = [
            (!self.is_replica, flag::PRIMARY),
            (self.is_replica, flag::REPLICA),
            (self.health == Health::Suspected, flag::SUSPECTED),
            (self.has_failed(), flag::FAILED),
            (self.never_fails_over, flag::NO_FAILOVER),
        ];
        flags.iter().filter(|flag| flag.0).map(|flag| flag.1).sum()
    }
}
