//! The messages of the cluster bus. Numbers are big-endian, and text is padded with zeros.
//!
//! ```text
//! 0     "RCmb", length u32, version u16, port u16, type u16, count of gossip entries u16
//! 16    current epoch u64, config epoch u64, replication offset u64
//! 40    sender [40], its shard's slots [2048], its primary [40], its address [46]
//! 2214  count of extensions u16, unused [30], other port u16, bus port u16, flags u16
//! 2252  cluster state u8, message flags u8, unused [2], and then the body
//!
//! gossip     node [40], ping sent u32, pong received u32, address [46],
//!            port u16, bus port u16, flags u16, other port u16, unused u16
//! extension  length u32, type u16, unused u16, data padded to 8 bytes
//! ```

use super::node::{Address, Dialect, ForClients, NodeId};
use minium_base::slots::SlotSet;
use minium_base::words::{is_node_name, is_plain_name};

const HEADER_LEN: usize = 2256;
const GOSSIP_LEN: usize = 104;
const ADDRESS_LEN: usize = 46;
/// Room for gossip about more nodes than a cluster can have.
const LONGEST_WITHOUT_PAYLOAD: usize = 8 << 20;

const PAUSED: u8 = 1;
const FORCED: u8 = 2;
const HAS_EXTENSIONS: u8 = 4;

pub const SECRET_LEN: usize = 40;

/// The types of extension.
mod extension {
    pub const HOSTNAME: u16 = 0;
    pub const NICKNAME: u16 = 1;
    pub const FORGOTTEN: u16 = 2;
    pub const SHARD: u16 = 3;
    /// These two are told apart by their length.
    pub const VALKEY_IPV4: u16 = 4;
    pub const REDIS_SECRET: u16 = 4;
    pub const IPV6: u16 = 5;
    pub const PORT: u16 = 6;
    pub const TLS_PORT: u16 = 7;
    pub const ZONE: u16 = 8;
    /// minium's own, for all other nodes.
    pub const IPV4: u16 = 0x4d04;
}

/// The type of the messages that modules send each other.
pub const MODULE: u16 = 9;

/// By the number of each type.
pub const TYPE_NAMES: [&str; 11] = [
    "ping",
    "pong",
    "meet",
    "fail",
    "publish",
    "auth-req",
    "auth-ack",
    "update",
    "mfstart",
    "module",
    "publishshard",
];

#[derive(Clone, PartialEq, Debug)]
pub struct Message {
    pub sender: NodeId,
    /// The host is empty unless it is announced.
    pub address: Address,
    pub flags: u16,
    pub primary: Option<NodeId>,
    pub current_epoch: u64,
    /// These two are its primary's, if it has one.
    pub config_epoch: u64,
    pub slots: SlotSet,
    pub offset: u64,
    pub is_up: bool,
    /// It has paused writes for a manual failover, so `offset` is final.
    pub is_paused: bool,
    /// It asks for votes though its primary has not failed.
    pub is_forced: bool,
    pub body: Body,
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum HeartbeatKind {
    Ping,
    Pong,
    Meet,
}

#[derive(Clone, PartialEq, Debug)]
#[expect(clippy::large_enum_variant, reason = "most messages are heartbeats")]
pub enum Body {
    Heartbeat(HeartbeatKind, Vec<Gossip>, Extras),
    Fail(NodeId),
    Publish(Publication),
    AskForVote,
    Vote,
    Update {
        node: NodeId,
        epoch: u64,
        slots: SlotSet,
    },
    StartManualFailover,
    /// Of a type that means nothing here, such as a module's.
    Other(u16),
}

#[derive(Clone, PartialEq, Debug)]
pub struct Publication {
    pub is_sharded: bool,
    pub channel: Vec<u8>,
    pub message: Vec<u8>,
}

#[derive(Clone, PartialEq, Debug)]
pub struct Gossip {
    pub id: NodeId,
    /// In Unix seconds.
    pub ping_sent: u32,
    pub pong_received: u32,
    pub address: Address,
    pub flags: u16,
}

#[derive(Clone, Default, PartialEq, Debug)]
pub struct Extras {
    pub hostname: String,
    pub nickname: String,
    /// Each with the seconds for which it must not be learned of again.
    pub forgotten: Vec<(NodeId, u64)>,
    pub shard: Option<NodeId>,
    pub for_clients: ForClients,
    /// It is sent only to a known node that speaks as Redis does.
    pub secret: Option<[u8; SECRET_LEN]>,
}

impl Body {
    pub fn number(&self) -> u16 {
        match self {
            Self::Heartbeat(kind, ..) => *kind as u16,
            Self::Fail(_) => 3,
            Self::Publish(publication) => 4 + 6 * u16::from(publication.is_sharded),
            Self::AskForVote => 5,
            Self::Vote => 6,
            Self::Update { .. } => 7,
            Self::StartManualFailover => 8,
            Self::Other(number) => *number,
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct Malformed;

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn bytes(&mut self, len: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..len).ok_or(Malformed)
    }

    fn array<const N: usize>(&mut self) -> Result<&'a [u8; N], Malformed> {
        self.bytes(N)?.try_into().or(Err(Malformed))
    }

    fn u16(&mut self) -> Result<u16, Malformed> {
        self.array().map(|bytes| u16::from_be_bytes(*bytes))
    }

    fn u32(&mut self) -> Result<u32, Malformed> {
        self.array().map(|bytes| u32::from_be_bytes(*bytes))
    }

    /// Epochs and offsets are added to, and are shown as signed numbers.
    fn u64(&mut self) -> Result<u64, Malformed> {
        Some(u64::from_be_bytes(*self.array()?)).filter(|number| number >> 63 == 0).ok_or(Malformed)
    }

    fn id(&mut self) -> Result<NodeId, Malformed> {
        NodeId::parse(self.bytes(40)?).ok_or(Malformed)
    }

    fn text(&mut self, len: usize) -> Result<String, Malformed> {
        self.text_if(len, is_plain_name)
    }

    /// Text that could not stand in `nodes.conf` is taken for none.
    fn text_if(&mut self, len: usize, is_valid: fn(&[u8]) -> bool) -> Result<String, Malformed> {
        let text = self.bytes(len)?.split(|&byte| byte == 0).next().filter(|text| is_valid(text));
        Ok(String::from_utf8_lossy(text.unwrap_or_default()).into())
    }

    fn gossip(&mut self) -> Result<Gossip, Malformed> {
        let (id, ping_sent, pong_received) = (self.id()?, self.u32()?, self.u32()?);
        let (host, port, bus_port) = (self.text(ADDRESS_LEN)?, self.u16()?, self.u16()?);
        let (flags, other_port, _) = (self.u16()?, self.u16()?, self.u16()?);
        let address = Address { host, port, other_port, bus_port };
        Ok(Gossip { id, ping_sent, pong_received, address, flags })
    }

    fn extras(&mut self, count: u16) -> Result<Extras, Malformed> {
        let mut extras = Extras::default();
        for _ in 0..count {
            let (len, kind, _) = (self.u32()? as usize, self.u16()?, self.u16()?);
            let len = len.checked_sub(8).filter(|len| len % 8 == 0).ok_or(Malformed)?;
            let mut data = Reader(self.bytes(len)?);
            match kind {
                extension::HOSTNAME => extras.hostname = data.text(len)?,
                extension::NICKNAME => extras.nickname = data.text_if(len, is_node_name)?,
                extension::FORGOTTEN => extras.forgotten.push((data.id()?, data.u64()?)),
                extension::SHARD => extras.shard = Some(data.id()?),
                extension::VALKEY_IPV4 | extension::IPV4 if len <= 16 => {
                    extras.for_clients.ipv4 = data.text(len)?
                }
                extension::REDIS_SECRET if len == SECRET_LEN => {
                    extras.secret = Some(*data.array()?)
                }
                extension::IPV6 => extras.for_clients.ipv6 = data.text(len)?,
                extension::PORT => extras.for_clients.port = data.u16()?,
                extension::TLS_PORT => extras.for_clients.tls_port = data.u16()?,
                extension::ZONE => extras.for_clients.zone = data.text_if(len, is_node_name)?,
                _ => {}
            }
        }
        Ok(extras)
    }
}

/// The length of the message that `bytes` begin with, once they tell it. A message is judged by
/// that before it is waited for.
pub fn length(bytes: &[u8], longest_payload: usize) -> Result<Option<usize>, Malformed> {
    let Some(opening) = bytes.get(..14) else { return Ok(None) };
    let mut input = Reader(opening);
    let (signature, len, version, _, kind) =
        (input.bytes(4)?, input.u32()? as usize, input.u16()?, input.u16()?, input.u16()?);
    let longest =
        LONGEST_WITHOUT_PAYLOAD + if matches!(kind, 4 | MODULE | 10) { longest_payload } else { 0 };
    let is_sound = signature == b"RCmb" && version == 1 && (HEADER_LEN..=longest).contains(&len);
    if is_sound { Ok(Some(len)) } else { Err(Malformed) }
}

fn pad(out: &mut Vec<u8>, text: &[u8], len: usize) {
    out.extend(text.iter().copied().chain(std::iter::repeat(0)).take(len));
}

fn numbers(out: &mut Vec<u8>, numbers: &[u16]) {
    out.extend(numbers.iter().flat_map(|number| number.to_be_bytes()));
}

impl Extras {
    fn to_extensions(&self, dialect: Option<Dialect>) -> Vec<(u16, Vec<u8>)> {
        use extension::*;
        let ForClients { ipv4, ipv6, port, tls_port, zone } = &self.for_clients;
        let names = [
            (HOSTNAME, &self.hostname),
            (NICKNAME, &self.nickname),
            (if dialect == Some(Dialect::Valkey) { VALKEY_IPV4 } else { IPV4 }, ipv4),
            (IPV6, ipv6),
            (ZONE, zone),
        ];
        let names = names.into_iter().filter(|it| !it.1.is_empty());
        let names = names.map(|(kind, name)| (kind, [name.as_bytes(), &[0]].concat()));
        let ports = [(PORT, port), (TLS_PORT, tls_port)].into_iter().filter(|it| *it.1 != 0);
        let ports = ports.map(|(kind, port)| (kind, port.to_be_bytes().into()));
        let forgotten = self.forgotten.iter();
        let forgotten =
            forgotten.map(|(id, ttl)| (FORGOTTEN, [id.bytes(), &ttl.to_be_bytes()].concat()));
        let shard = self.shard.map(|id| (SHARD, id.bytes().into()));
        let secret = self.secret.filter(|_| dialect == Some(Dialect::Redis));
        let secret = secret.map(|secret| (REDIS_SECRET, secret.into()));
        names.chain(ports).chain(forgotten).chain(shard).chain(secret).collect()
    }
}

impl Message {
    /// `bytes` are one whole message, as `length` measured it.
    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let input = &mut Reader(bytes);
        let (_, port, kind, count) = (input.bytes(10)?, input.u16()?, input.u16()?, input.u16()?);
        let (current_epoch, config_epoch, offset) = (input.u64()?, input.u64()?, input.u64()?);
        let (sender, slots) = (input.id()?, SlotSet::from_bytes(input.array()?));
        let (primary, host) = (NodeId::parse(input.bytes(40)?), input.text(ADDRESS_LEN)?);
        let (extensions, _) = (input.u16()?, input.bytes(30)?);
        let (other_port, bus_port, flags) = (input.u16()?, input.u16()?, input.u16()?);
        let &[state, message_flags, ..] = input.array::<4>()?;
        let body = match kind {
            0..=2 => {
                let gossip = (0..count).map(|_| input.gossip()).collect::<Result<_, _>>()?;
                let extras = input.extras(if message_flags & HAS_EXTENSIONS != 0 {
                    extensions
                } else {
                    0
                })?;
                Body::Heartbeat(
                    [HeartbeatKind::Ping, HeartbeatKind::Pong, HeartbeatKind::Meet]
                        [usize::from(kind)],
                    gossip,
                    extras,
                )
            }
            3 => Body::Fail(input.id()?),
            4 | 10 => {
                let (channel, message) = (input.u32()? as usize, input.u32()? as usize);
                let (channel, message) =
                    (input.bytes(channel)?.into(), input.bytes(message)?.into());
                Body::Publish(Publication { is_sharded: kind == 10, channel, message })
            }
            5 => Body::AskForVote,
            6 => Body::Vote,
            7 => {
                let (epoch, node) = (input.u64()?, input.id()?);
                Body::Update { node, epoch, slots: SlotSet::from_bytes(input.array()?) }
            }
            8 => Body::StartManualFailover,
            _ => input.bytes(input.0.len()).map(|_| Body::Other(kind))?,
        };
        let message = Self {
            sender,
            address: Address { host, port, other_port, bus_port },
            flags,
            primary,
            current_epoch,
            config_epoch,
            slots,
            offset,
            is_up: state == 0,
            is_paused: message_flags & PAUSED != 0,
            is_forced: message_flags & FORCED != 0,
            body,
        };
        if input.0.is_empty() { Ok(message) } else { Err(Malformed) }
    }

    /// For a node that speaks `dialect`.
    pub fn encode(&self, dialect: Option<Dialect>) -> Vec<u8> {
        let (gossip, extensions) = match &self.body {
            Body::Heartbeat(_, gossip, extras) => (&gossip[..], extras.to_extensions(dialect)),
            _ => Default::default(),
        };
        let out = &mut Vec::with_capacity(HEADER_LEN + gossip.len() * GOSSIP_LEN + 64);
        let Address { host, port, other_port, bus_port } = &self.address;
        pad(out, b"RCmb", 8);
        numbers(out, &[1, *port, self.body.number(), gossip.len() as u16]);
        out.extend(
            [self.current_epoch, self.config_epoch, self.offset]
                .map(u64::to_be_bytes)
                .as_flattened(),
        );
        out.extend(self.sender.bytes());
        out.extend(self.slots.bytes());
        pad(out, self.primary.as_ref().map_or(&[], NodeId::bytes), 40);
        pad(out, host.as_bytes(), ADDRESS_LEN);
        pad(out, &(extensions.len() as u16).to_be_bytes(), 32);
        numbers(out, &[*other_port, *bus_port, self.flags]);
        let flags = (PAUSED * u8::from(self.is_paused)) | (FORCED * u8::from(self.is_forced));
        pad(out, &[u8::from(!self.is_up), flags | HAS_EXTENSIONS], 4);
        for Gossip { id, ping_sent, pong_received, address, flags } in gossip {
            out.extend(
                [id.bytes(), &ping_sent.to_be_bytes(), &pong_received.to_be_bytes()].concat(),
            );
            pad(out, address.host.as_bytes(), ADDRESS_LEN);
            numbers(out, &[address.port, address.bus_port, *flags, address.other_port, 0]);
        }
        for (kind, data) in extensions {
            let len = data.len().next_multiple_of(8);
            out.extend((8 + len as u32).to_be_bytes());
            numbers(out, &[kind, 0]);
            pad(out, &data, len);
        }
        match &self.body {
            Body::Fail(node) => out.extend(node.bytes()),
            Body::Publish(Publication { channel, message, .. }) => {
                out.extend(
                    [channel, message].map(|it| (it.len() as u32).to_be_bytes()).as_flattened(),
                );
                out.extend_from_slice(channel);
                out.extend_from_slice(message);
            }
            Body::Update { node, epoch, slots } => {
                out.extend([&epoch.to_be_bytes(), node.bytes()].concat());
                out.extend(slots.bytes());
            }
            _ => {}
        }
        let len = out.len() as u32;
        out[4..8].copy_from_slice(&len.to_be_bytes());
        std::mem::take(out)
    }
}
