//! A parsed RESP2 or RESP3 reply.

use std::fmt;
use std::io::{self, BufRead};

/// Bytes that print as escaped text.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bytes(pub Vec<u8>);

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 600;
        write!(f, "\"{}\"", self.0[..self.0.len().min(SHOWN)].escape_ascii())?;
        if self.0.len() > SHOWN {
            write!(f, "... ({} bytes)", self.0.len())?;
        }
        Ok(())
    }
}

/// Two values are equal only if they were the same bytes on the wire.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Value {
    Status(String),
    Error(Bytes),
    Integer(i64),
    Bulk(Bytes),
    /// RESP2's `$-1`.
    NullBulk,
    /// RESP2's `*-1`.
    NullArray,
    /// RESP3's `_`.
    Null,
    Boolean(bool),
    Double(String),
    BigNumber(String),
    /// With its format prefix, such as `txt:`.
    Verbatim(Bytes),
    Array(Vec<Value>),
    Set(Vec<Value>),
    Push(Vec<Value>),
    /// Keys and values alternate, as they do in the RESP2 form of a map.
    Map(Vec<Value>),
}

impl Value {
    pub fn ok() -> Self {
        Self::Status("OK".into())
    }

    pub fn bulk(bytes: impl AsRef<[u8]>) -> Self {
        Self::Bulk(Bytes(bytes.as_ref().to_vec()))
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null | Self::NullBulk | Self::NullArray)
    }

    pub fn is_error(&self) -> bool {
        matches!(self, Self::Error(_))
    }

    #[track_caller]
    pub fn integer(&self) -> i64 {
        match self {
            Self::Integer(integer) => *integer,
            other => panic!("expected an integer, got {other:?}"),
        }
    }

    /// The content of any kind of string, errors and doubles included.
    #[track_caller]
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Status(text) | Self::Double(text) | Self::BigNumber(text) => text.as_bytes(),
            Self::Bulk(bytes) | Self::Error(bytes) => &bytes.0,
            Self::Verbatim(bytes) => &bytes.0[4..],
            other => panic!("expected a string, got {other:?}"),
        }
    }

    #[track_caller]
    pub fn text(&self) -> &str {
        str::from_utf8(self.bytes()).expect("a reply in UTF-8")
    }

    /// The elements of any kind of aggregate.
    #[track_caller]
    pub fn items(&self) -> &[Value] {
        match self {
            Self::Array(items) | Self::Set(items) | Self::Push(items) | Self::Map(items) => items,
            other => panic!("expected an aggregate, got {other:?}"),
        }
    }

    /// The elements, if this is an aggregate.
    pub fn items_mut(&mut self) -> Option<&mut Vec<Value>> {
        match self {
            Self::Array(all) | Self::Set(all) | Self::Push(all) | Self::Map(all) => Some(all),
            _ => None,
        }
    }

    #[track_caller]
    pub fn texts(&self) -> Vec<&str> {
        self.items().iter().map(Self::text).collect()
    }

    /// The value under `name` in a map, or in an array of alternating names and values.
    #[track_caller]
    pub fn field(&self, name: &str) -> &Value {
        match self.items().chunks(2).find(|pair| pair[0].bytes() == name.as_bytes()) {
            Some(pair) => &pair[1],
            None => panic!("no {name} in {self:?}"),
        }
    }

    pub fn read(input: &mut impl BufRead) -> io::Result<Self> {
        let mut line = Vec::new();
        if input.read_until(b'\n', &mut line)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let malformed = || io::Error::other(format!("malformed reply {}", line.escape_ascii()));
        let [kind, body @ .., b'\r', b'\n'] = &line[..] else { return Err(malformed()) };
        let text = String::from_utf8_lossy(body).into_owned();
        let len = text.parse::<usize>().map_err(|_| malformed());
        Ok(match (kind, body) {
            (b'+', _) => Self::Status(text),
            (b'-', _) => Self::Error(Bytes(body.to_vec())),
            (b':', _) => Self::Integer(text.parse().map_err(|_| malformed())?),
            (b',', _) => Self::Double(text),
            (b'(', _) => Self::BigNumber(text),
            (b'#', b"t" | b"f") => Self::Boolean(body == b"t"),
            (b'_', b"") => Self::Null,
            (b'$', b"-1") => Self::NullBulk,
            (b'*', b"-1") => Self::NullArray,
            (b'$', _) => Self::Bulk(read_payload(input, len?)?),
            (b'=', _) => Self::Verbatim(read_payload(input, len?)?),
            (b'*', _) => Self::Array(read_items(input, len?)?),
            (b'~', _) => Self::Set(read_items(input, len?)?),
            (b'>', _) => Self::Push(read_items(input, len?)?),
            (b'%', _) => Self::Map(read_items(input, len? * 2)?),
            _ => return Err(malformed()),
        })
    }
}

fn read_payload(input: &mut impl BufRead, len: usize) -> io::Result<Bytes> {
    let mut bytes = vec![0; len + 2];
    input.read_exact(&mut bytes)?;
    if bytes.split_off(len) != b"\r\n" {
        return Err(io::Error::other("a string is longer than its header says"));
    }
    Ok(Bytes(bytes))
}

fn read_items(input: &mut impl BufRead, count: usize) -> io::Result<Vec<Value>> {
    (0..count).map(|_| Value::read(input)).collect()
}
