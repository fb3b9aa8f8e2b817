//! What servers and other sentinels say: RESP2 replies, hellos, and the text of INFO.

use crate::address::is_host;
use minium_base::integer;
use std::fmt;

/// The channel on which sentinels introduce themselves, and say which primary they know.
pub const HELLO_CHANNEL: &str = "__sentinel__:hello";
/// No reply that a sentinel asks for comes near these.
const LONGEST_REPLY: usize = 1 << 20;
const DEEPEST_NESTING: usize = 4;

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// A simple or a bulk string.
    Text(String),
    Error(String),
    Integer(i64),
    Null,
    Array(Vec<Value>),
}

#[derive(Debug, PartialEq)]
pub struct Malformed;

type Parsed<'a> = Result<Option<(Value, &'a [u8])>, Malformed>;

impl Value {
    /// The reply at the start of `input` and what follows it, or `None` if more is needed.
    pub fn parse(input: &[u8]) -> Parsed<'_> {
        match Self::parse_nested(input, 0) {
            Ok(None) if input.len() > LONGEST_REPLY => Err(Malformed),
            outcome => outcome,
        }
    }

    fn parse_nested(input: &[u8], depth: usize) -> Parsed<'_> {
        let Some(end) = input.iter().position(|&byte| byte == b'\n') else { return Ok(None) };
        let (line, mut rest) = (input[..end].trim_ascii_end(), &input[end + 1..]);
        let (kind, line) = line.split_first().ok_or(Malformed)?;
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let value = match (kind, integer::parse(line)) {
            (b'+', _) => Self::Text(text(line)),
            (b'-', _) => Self::Error(text(line)),
            (b':', Some(number)) => Self::Integer(number),
            (b'$' | b'*', Some(-1)) => Self::Null,
            (b'$', Some(len @ 0..)) => {
                let Some((bulk, after)) = rest.split_at_checked(len as usize + 2) else {
                    return Ok(None);
                };
                rest = after;
                Self::Text(text(&bulk[..len as usize]))
            }
            (b'*', Some(len @ 0..)) if depth < DEEPEST_NESTING => {
                let mut items = Vec::new();
                for _ in 0..len {
                    let Some((item, after)) = Self::parse_nested(rest, depth + 1)? else {
                        return Ok(None);
                    };
                    items.push(item);
                    rest = after;
                }
                Self::Array(items)
            }
            _ => return Err(Malformed),
        };
        Ok(Some((value, rest)))
    }

    /// Its own error, or the first among a transaction's replies.
    pub(crate) fn error(&self) -> Option<&str> {
        match self {
            Self::Error(text) => Some(text),
            Self::Array(items) => items.iter().find_map(Self::error),
            _ => None,
        }
    }
}

/// A sentinel's id, which is 40 hexadecimal digits unless somebody has chosen it.
pub fn is_id(text: &str) -> bool {
    is_host(text)
}

pub(crate) struct Hello<'a> {
    pub sender: (&'a str, u16),
    pub id: &'a str,
    pub current_epoch: u64,
    pub group: &'a str,
    pub primary: (&'a str, u16),
    pub config_epoch: u64,
}

impl<'a> Hello<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let mut fields = text.split(',');
        let mut next = || fields.next();
        let epoch = |text: &str| text.parse::<i64>().ok()?.try_into().ok();
        let hello = Self {
            sender: (next()?, next()?.parse().ok()?),
            id: next().filter(|id| is_id(id))?,
            current_epoch: epoch(next()?)?,
            group: next()?,
            primary: (next()?, next()?.parse().ok()?),
            config_epoch: epoch(next()?)?,
        };
        next().is_none().then_some(hello)
    }
}

impl fmt::Display for Hello<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { sender: (host, port), id, current_epoch, group, primary, config_epoch } = self;
        write!(f, "{host},{port},{id},{current_epoch},{group},")?;
        write!(f, "{},{},{config_epoch}", primary.0, primary.1)
    }
}

/// The fields of INFO that a sentinel goes by.
#[derive(Default)]
pub(crate) struct Info<'a> {
    pub run_id: &'a str,
    pub is_replica: bool,
    /// A FAILOVER is under way.
    pub is_handing_over: bool,
    pub replicas: Vec<Listed<'a>>,
    pub following: (&'a str, u16),
    pub is_link_up: bool,
    /// Negative if the link has never been up.
    pub link_down_seconds: i64,
    pub priority: Option<u32>,
    pub offset: u64,
    pub is_hidden: bool,
}

/// A replica, as its primary lists it.
pub(crate) struct Listed<'a> {
    pub host: &'a str,
    pub port: u16,
    pub is_online: bool,
}

impl<'a> Info<'a> {
    /// `None` if it names no role, as a sentinel's does not.
    pub fn parse(text: &'a str) -> Option<Self> {
        let (mut info, mut role, mut offsets) = (Self::default(), None, [None; 2]);
        for (name, value) in text.lines().filter_map(|line| line.split_once(':')) {
            match name {
                "run_id" => info.run_id = value,
                "role" => role = Some(value),
                "master_failover_state" => info.is_handing_over = value != "no-failover",
                "master_host" => info.following.0 = value,
                "master_port" => info.following.1 = value.parse().ok()?,
                "master_link_status" => info.is_link_up = value == "up",
                "master_link_down_since_seconds" => {
                    info.link_down_seconds = value.parse::<i32>().ok()?.into()
                }
                "slave_priority" => info.priority = value.parse().ok(),
                "slave_repl_offset" => offsets[0] = value.parse().ok(),
                "master_repl_offset" => offsets[1] = value.parse().ok(),
                "replica_announced" => info.is_hidden = value == "0",
                _ if name.strip_prefix("slave").is_some_and(|it| it.parse::<u32>().is_ok()) => {
                    info.replicas.extend(Listed::parse(value))
                }
                _ => {}
            }
        }
        info.is_replica = role? == "slave";
        info.offset = offsets[0].or(offsets[1]).unwrap_or(0);
        Some(info)
    }
}

impl<'a> Listed<'a> {
    fn parse(pairs: &'a str) -> Option<Self> {
        let value = |key| pairs.split(',').find_map(|pair| pair.strip_prefix(key));
        let (host, port) = (value("ip=")?, value("port=")?.parse().ok()?);
        Some(Self { host, port, is_online: value("state=") == Some("online") })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_is_read_only_when_it_is_whole() {
        let bytes = b"*4\r\n:1\r\n$3\r\na\r\n\r\n-ERR no\r\n*-1\r\n";
        for len in 0..bytes.len() {
            assert_eq!(Value::parse(&bytes[..len]), Ok(None));
        }
        let (text, error) = (Value::Text("a\r\n".into()), Value::Error("ERR no".into()));
        let whole = Value::Array(vec![Value::Integer(1), text, error, Value::Null]);
        assert_eq!(Value::parse(bytes), Ok(Some((whole, &b""[..]))));
    }

    #[test]
    fn a_reply_that_is_garbled_or_endless_is_refused() {
        let endless = format!("${}\r\n{}", i64::MAX, "x".repeat(LONGEST_REPLY));
        for bytes in ["HTTP/1.1 400\r\n", "\r\n", "$-2\r\n", &"*1\r\n".repeat(9), &endless] {
            assert_eq!(Value::parse(bytes.as_bytes()), Err(Malformed));
        }
    }

    #[test]
    fn a_hello_has_exactly_eight_fields() {
        let text = "::1,26379,abc,7,shop,db.example,6379,5";
        assert_eq!(Hello::parse(text).unwrap().to_string(), text);
        for (good, bad) in [(",5", ""), (",5", ",5,5"), (",7", ",-7"), ("abc", "a c")] {
            assert!(Hello::parse(&text.replace(good, bad)).is_none(), "{bad}");
        }
    }
}
