//! What the old process tells the new one, besides its data. A payload is words that NUL bytes separate.

use super::wire::malformed;
use crate::engine::replication::{History, Position};
use crate::engine::unsaved::Unsaved;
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

    fn unless_zero(&mut self) -> io::Result<Option<UnixMs>> {
        Ok(Some(self.take()?).filter(|&time| time != 0))
    }

    fn unless_empty(&mut self) -> io::Result<Option<String>> {
        Ok(Some(self.take::<String>()?).filter(|word| !word.is_empty()))
    }
}

/// It comes with `takeover-socket`'s listener, the lock of any `nodes.conf`, and then the other listeners.
pub struct Offer {
    pub primary: Option<(String, u16)>,
    pub retired_primary: Option<String>,
    pub appendonly: bool,
    pub databases: usize,
    /// What a copy of the data will take.
    pub bytes: u64,
    pub cluster: Option<String>,
    pub unsaved: Vec<Unsaved>,
}

impl Offer {
    pub fn encode(&self) -> Vec<u8> {
        let (host, port) = self.primary.clone().unwrap_or_default();
        let retired = self.retired_primary.clone().unwrap_or_default();
        let (cluster, count) = (self.cluster.clone().unwrap_or_default(), self.unsaved.len());
        let Self { appendonly, databases, bytes, unsaved, .. } = self;
        let mut words: Vec<&dyn Display> =
            vec![&host, &port, &retired, appendonly, databases, bytes, &cluster, &count];
        unsaved
            .iter()
            .for_each(|it| words.extend([&it.name as &dyn Display, &it.saved, &it.current]));
        join(&words)
    }

    pub fn decode(payload: &[u8]) -> io::Result<Self> {
        let words = &mut Words::of(payload)?;
        Ok(Self {
            primary: words.unless_empty()?.zip(Some(words.take()?)),
            retired_primary: words.unless_empty()?,
            appendonly: words.take()?,
            databases: words.take()?,
            bytes: words.take()?,
            cluster: words.unless_empty()?,
            unsaved: (0..words.take::<usize>()?)
                .map(|_| {
                    Ok(Unsaved {
                        name: words.take()?,
                        saved: words.take()?,
                        current: words.take()?,
                    })
                })
                .collect::<io::Result<_>>()?,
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

/// How many replicas are to come back, and the least offset that they may ask for.
pub struct Replicas {
    pub count: usize,
    pub offset: u64,
}

impl Replicas {
    pub fn encode(&self) -> Vec<u8> {
        join(&[&self.count, &self.offset])
    }

    pub fn decode(payload: &[u8]) -> io::Result<Self> {
        let words = &mut Words::of(payload)?;
        Ok(Self { count: words.take()?, offset: words.take()? })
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
    /// A replica that could not say this would not be chosen if its primary failed just then.
    pub link_down_since: Option<UnixMs>,
    /// CLIENT PAUSE.
    pub writes_paused_until: Option<UnixMs>,
    pub all_paused_until: Option<UnixMs>,
    pub cluster: Option<String>,
}

impl End {
    pub fn encode(&self) -> Vec<u8> {
        let (former, branched_at) = self.history.former.clone().unwrap_or_default();
        let Self { offset, history, keeps_stream, unsaved_changes, last_save, .. } = self;
        join(&[
            offset,
            &history.id,
            &former,
            &branched_at,
            keeps_stream,
            unsaved_changes,
            last_save,
            &self.link_down_since.unwrap_or(0),
            &self.writes_paused_until.unwrap_or(0),
            &self.all_paused_until.unwrap_or(0),
            &self.cluster.as_deref().unwrap_or_default(),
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
            link_down_since: words.unless_zero()?,
            writes_paused_until: words.unless_zero()?,
            all_paused_until: words.unless_zero()?,
            cluster: words.unless_empty()?,
        })
    }
}
