//! Settings with a structure of their own.

use super::syntax::{Cause, Syntax, parse_size};
use crate::words::{is_node_name, is_plain_name};
use crate::{float, integer};
use std::net::{Ipv4Addr, Ipv6Addr};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum IoDriver {
    #[default]
    Auto,
    IoUring,
    Epoll,
}

/// Whether cores that the load does not need are left asleep.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum CorePacking {
    #[default]
    On,
    Off,
    /// For tests: shards and connections move all the time, whatever the load.
    Shuffle,
}

/// Which connections may do something risky.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Allowed {
    #[default]
    Nobody,
    Local,
    Everybody,
}

impl Allowed {
    pub fn admits(self, is_local: bool) -> bool {
        self == Self::Everybody || self == Self::Local && is_local
    }
}

/// What `maxmemory-policy` evicts first.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Victims {
    #[default]
    None,
    LeastRecent,
    Random,
    SoonestToExpire,
    LeastFrequent,
    /// By both recency and frequency, in a balance that follows the workload.
    Adaptive,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Policy {
    pub victims: Victims,
    /// Only keys that have a deadline are evicted.
    pub is_volatile: bool,
    /// Only a write counts as use of a key.
    pub ignores_reads: bool,
}

impl Policy {
    pub(super) const NAMES: &[(&str, Self)] = &[
        ("volatile-lru", Self::of(Victims::LeastRecent, true)),
        ("volatile-lfu", Self::of(Victims::LeastFrequent, true)),
        ("volatile-random", Self::of(Victims::Random, true)),
        ("volatile-ttl", Self::of(Victims::SoonestToExpire, true)),
        ("volatile-lrm", Self { ignores_reads: true, ..Self::of(Victims::LeastRecent, true) }),
        ("allkeys-lru", Self::of(Victims::LeastRecent, false)),
        ("allkeys-lfu", Self::of(Victims::LeastFrequent, false)),
        ("allkeys-random", Self::of(Victims::Random, false)),
        ("allkeys-lrm", Self { ignores_reads: true, ..Self::of(Victims::LeastRecent, false) }),
        ("noeviction", Self::of(Victims::None, false)),
        ("allkeys-adaptive", Self::of(Victims::Adaptive, false)),
        ("volatile-adaptive", Self::of(Victims::Adaptive, true)),
    ];

    const fn of(victims: Victims, is_volatile: bool) -> Self {
        Self { victims, is_volatile, ignores_reads: false }
    }

    pub fn is_lru(self) -> bool {
        self.victims == Victims::LeastRecent
    }

    pub fn is_lfu(self) -> bool {
        self.victims == Victims::LeastFrequent
    }

    pub fn is_adaptive(self) -> bool {
        self.victims == Victims::Adaptive
    }

    /// Whether a key keeps a count of its uses, in place of its idle time.
    #[inline]
    pub fn counts_uses(self) -> bool {
        matches!(self.victims, Victims::LeastFrequent | Victims::Adaptive)
    }
}

impl std::fmt::Display for Policy {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let named = Self::NAMES.iter().find(|(_, policy)| policy == self);
        formatter.write_str(named.map_or("", |(name, _)| name))
    }
}

/// Zero turns a limit off.
#[derive(Clone, Copy, Default)]
pub struct OutputLimit {
    pub hard: usize,
    pub soft: usize,
    pub soft_seconds: usize,
}

impl OutputLimit {
    /// As in Redis, this much of a connection's output never counts.
    pub const FREE_BYTES: usize = 16 << 10;

    /// How much output reaches the hard limit.
    #[inline]
    pub fn most_bytes(&self) -> usize {
        if self.hard == 0 { usize::MAX } else { self.hard.saturating_add(Self::FREE_BYTES) }
    }
}

#[derive(Clone, Default)]
pub struct OutputLimits {
    pub normal: OutputLimit,
    pub replica: OutputLimit,
    pub pubsub: OutputLimit,
}

/// Groups of `class hard soft seconds`. Classes that are not named keep their limits.
pub struct LimitsByClass;

impl Syntax<OutputLimits> for LimitsByClass {
    const IS_LIST: bool = true;

    fn read(&self, words: &[&[u8]], limits: &mut OutputLimits) -> Result<(), Cause> {
        let (groups @ [_, ..], []) = words.as_chunks() else {
            return Err("Wrong number of arguments in buffer limit configuration.".into());
        };
        for [class, hard, soft, seconds] in groups {
            let limit = match &class.to_ascii_lowercase()[..] {
                b"normal" => &mut limits.normal,
                b"replica" | b"slave" => &mut limits.replica,
                b"pubsub" => &mut limits.pubsub,
                _ => {
                    return Err(
                        "Invalid client class specified in buffer limit configuration.".into()
                    );
                }
            };
            let seconds = integer::parse(seconds).and_then(|seconds| seconds.try_into().ok());
            let (Some(hard), Some(soft), Some(soft_seconds)) =
                (parse_size(hard), parse_size(soft), seconds)
            else {
                return Err(
                    "Error in hard, soft or soft_seconds setting in buffer limit configuration."
                        .into(),
                );
            };
            *limit = OutputLimit { hard, soft, soft_seconds };
        }
        Ok(())
    }

    fn show(&self, limits: &OutputLimits) -> Vec<u8> {
        [("normal", limits.normal), ("slave", limits.replica), ("pubsub", limits.pubsub)]
            .map(|(class, limit)| {
                format!("{class} {} {} {}", limit.hard, limit.soft, limit.soft_seconds)
            })
            .join(" ")
            .into()
    }
}

/// The letters of `notify-keyspace-events`, each a bit at its index.
const EVENT_LETTERS: &[u8] = b"g$lshzxetdanocKEmSTIV";
/// Those that `A` stands for.
const ALL_CLASSES: u32 = (1 << 11) - 1;

#[derive(Clone, Copy, Default, PartialEq)]
pub struct KeyspaceEvents(u32);

impl KeyspaceEvents {
    pub fn has(self, letter: u8) -> bool {
        EVENT_LETTERS
            .iter()
            .position(|&known| known == letter)
            .is_some_and(|bit| self.0 & 1 << bit != 0)
    }
}

pub struct EventLetters;

impl Syntax<KeyspaceEvents> for EventLetters {
    fn read(&self, words: &[&[u8]], events: &mut KeyspaceEvents) -> Result<(), Cause> {
        let bits = |letter: &u8| match letter {
            b'A' => Some(ALL_CLASSES),
            _ => EVENT_LETTERS.iter().position(|known| known == letter).map(|bit| 1 << bit),
        };
        let all = words[0].iter().try_fold(0, |all, letter| Some(all | bits(letter)?));
        events.0 = all.ok_or("Invalid event class character. Use 'Ag$lshzxeKEtmdnocaSTIV'.")?;
        Ok(())
    }

    fn show(&self, events: &KeyspaceEvents) -> Vec<u8> {
        let (all, letters): (&[u8], &[u8]) = match events.0 & ALL_CLASSES {
            ALL_CLASSES => (b"A", b"KEmSTIV"),
            _ => (b"", EVENT_LETTERS),
        };
        all.iter().chain(letters.iter().filter(|&&letter| events.has(letter))).copied().collect()
    }
}

/// A number of bytes, or a share of `maxmemory`.
#[derive(Clone, Copy, Default)]
pub struct Allowance {
    pub amount: usize,
    pub is_percent: bool,
}

pub struct SizeOrPercent;

impl Syntax<Allowance> for SizeOrPercent {
    fn read(&self, words: &[&[u8]], value: &mut Allowance) -> Result<(), Cause> {
        let percent = words[0].strip_suffix(b"%");
        let amount = parse_size(percent.unwrap_or(words[0]))
            .ok_or("argument must be a memory or percent value")?;
        if percent.is_some() && amount > 100 {
            return Err("percentage argument must be less or equal to 100".into());
        }
        *value = Allowance { amount, is_percent: percent.is_some() && amount > 0 };
        Ok(())
    }

    fn show(&self, value: &Allowance) -> Vec<u8> {
        format!("{}{}", value.amount, if value.is_percent { "%" } else { "" }).into()
    }
}

fn require(holds: bool, cause: &str) -> Result<(), Cause> {
    if holds { Ok(()) } else { Err(cause.into()) }
}

pub fn file_name(name: &str) -> Result<(), Cause> {
    require(
        !name.is_empty() && !name.contains(['/', '\\']),
        "argument can't be a path, just a filename",
    )
}

pub fn plain_name(name: &str) -> Result<(), Cause> {
    require(is_plain_name(name.as_bytes()), "it may have only up to 255 letters, digits and .-_:")
}

pub fn node_name(name: &str) -> Result<(), Cause> {
    require(is_node_name(name.as_bytes()), "Announced human node name contained invalid character")
}

pub fn host_name(name: &str) -> Result<(), Cause> {
    require(name.len() < 256, "Hostnames must be less than 256 characters")?;
    let is_valid = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte));
    require(is_valid, "Hostnames may only contain alphanumeric characters, hyphens or dots")
}

pub fn ipv4(address: &str) -> Result<(), Cause> {
    require(address.is_empty() || address.parse::<Ipv4Addr>().is_ok(), "Invalid IPv4 address")
}

pub fn ipv6(address: &str) -> Result<(), Cause> {
    require(address.is_empty() || address.parse::<Ipv6Addr>().is_ok(), "Invalid IPv6 address")
}

pub fn addresses(addresses: &[String]) -> Result<(), Cause> {
    require(addresses.len() <= 16, "Too many bind addresses specified.")
}

pub fn host_and_port(words: &[String]) -> Result<(), Cause> {
    let is_valid = matches!(words, [_, port] if port.parse::<u16>().is_ok())
        || words.join(" ").eq_ignore_ascii_case("no one");
    require(words.is_empty() || is_valid, "argument must be a host and a port")
}

pub fn three_scores(words: &[String]) -> Result<(), Cause> {
    require(words.len() == 3, "wrong number of arguments")?;
    let is_score =
        |word: &String| word.parse().is_ok_and(|score: i32| (-2000..=2000).contains(&score));
    require(
        words.iter().all(is_score),
        "Invalid oom-score-adj-values, elements must be between -2000 and 2000.",
    )
}

pub struct Percentiles;

impl Syntax<Vec<f64>> for Percentiles {
    const IS_LIST: bool = true;

    fn read(&self, words: &[&[u8]], value: &mut Vec<f64>) -> Result<(), Cause> {
        let read = |word: &&[u8]| float::parse(word).filter(|share| (0.0..=100.0).contains(share));
        let shares = words.iter().map(read).collect::<Option<_>>();
        *value = shares.ok_or("Invalid latency-tracking-info-percentiles parameters")?;
        Ok(())
    }

    fn show(&self, value: &Vec<f64>) -> Vec<u8> {
        value.iter().map(f64::to_string).collect::<Vec<_>>().join(" ").into()
    }
}
