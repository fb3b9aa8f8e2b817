//! What the old process tells the new one, besides its data. A payload is words that NUL bytes separate.

use super::wire::malformed;
use crate::engine::replication::{History, Position};
use minium_base::UnixMs;
use std::fmt::Display;
use std::io;
use std::str::{FromStr, Split};

fn join(words: &[&dyn Display]) -> Vec<u8> {
    Vec::from_iter(words.iter().map(|word| word.to_string())).join("\0").into()
}

/// Any beyond those that are read are ignored, so that a later version may add some.
struct Words<'a>(Split<'a, char>);

impl<'a> Words<'a> {
    fn of(payload: &'a [u8]) -> io::Result<Self> {
        Ok(Self(str::from_utf8(payload).map_err(|_| malformed())?.split('\0')))
    }

    fn take<T: FromStr>(&mut self) -> io::Result<T> {
        self.0.next().and_then(|word| word.parse().ok()).ok_or_else(malformed)
    }

    fn unless_empty(&mut self) -> io::Result<Option<String>> {
        Ok(Some(self.take::<String>()?).filter(|word| !word.is_empty()))
    }
}

/// It comes with `takeover-socket`'s listener, and then the others.
pub struct Offer {
    pub primary: Option<(String, u16)>,
    pub retired_primary: Option<String>,
    pub appendonly: bool,
    pub databases: usize,
}

impl Offer {
    pub fn encode(&self) -> Vec<u8> {
        let (host, port) = self.primary.clone().unwrap_or_default();
        let retired = self.retired_primary.clone().unwrap_or_default();
        join(&[&host, &port, &retired, &self.appendonly, &self.databases])
    }

    pub fn decode(payload: &[u8]) -> io::Result<Self> {
        let words = &mut Words::of(payload)?;
        Ok(Self {
            primary: words.unless_empty()?.zip(Some(words.take()?)),
            retired_primary: words.unless_empty()?,
            appendonly: words.take()?,
            databases: words.take()?,
        })
    }
}

#[derive(Clone, Copy)]
pub struct Start {
    /// Where the backlog begins.
    pub first_offset: u64,
    pub snapshot: Position,
}

impl Start {
    pub fn encode(&self) -> Vec<u8> {
        join(&[&self.first_offset, &self.snapshot.offset, &self.snapshot.db])
    }

    pub fn decode(payload: &[u8]) -> io::Result<Self> {
        let words = &mut Words::of(payload)?;
        let first_offset = words.take()?;
        Ok(Self { first_offset, snapshot: Position { offset: words.take()?, db: words.take()? } })
    }
}

/// It comes with the append-only file's lock, if there is one.
pub struct End {
    pub offset: u64,
    pub history: History,
    /// The stream is not only for the take-over.
    pub keeps_stream: bool,
    pub unsaved_changes: u64,
    pub last_save: UnixMs,
}

impl End {
    pub fn encode(&self) -> Vec<u8> {
        let (former, branched_at) = self.history.former.clone().unwrap_or_default();
        let Self { offset, history, keeps_stream, unsaved_changes, last_save } = self;
        join(&[
            offset,
            &history.id,
            &former,
            &branched_at,
            keeps_stream,
            unsaved_changes,
            last_save,
        ])
    }

    pub fn decode(payload: &[u8]) -> io::Result<Self> {
        let words = &mut Words::of(payload)?;
        Ok(Self {
            offset: words.take()?,
            history: History {
                id: words.take()?,
                former: words.unless_empty()?.zip(Some(words.take()?)),
            },
            keeps_stream: words.take()?,
            unsaved_changes: words.take()?,
            last_save: words.take()?,
        })
    }
}
