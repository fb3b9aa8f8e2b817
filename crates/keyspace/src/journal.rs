//! The writes of one run of commands, as the commands that would repeat them.

pub use super::request::{write_command, write_select};
pub use minium_base::Targets;

use super::aliases::Aliases;
use super::exports::{self, Exports};
use minium_base::memory::Account;
use std::borrow::Cow;
use std::cell::Cell;

/// A new buffer is sized after the last one, within these bounds.
const MIN_BUFFER: usize = 56;
const MAX_FIRST_BUFFER: usize = 48 << 10;

#[derive(Default)]
pub struct Journal {
    /// It follows the held shards, and so changes at one ticket.
    pub on: Targets,
    pub(crate) exports: Exports,
    /// Where a script has asked for its own writes to be left out.
    pub muted: Cell<Targets>,
    /// What is recorded here belongs in the next file.
    pub rotates_aof: bool,
    /// The replies must wait until all that came before is on disk.
    pub wants_sync: bool,
    /// Whether a client made any of the writes, which expiry and eviction make too.
    pub has_clients_writes: bool,
    /// Called once this batch's writes, and those of all before it, have been appended.
    pub at_turn: Option<Box<dyn FnOnce() + Send>>,
    /// The batch's runs that made the writes.
    pub writers: Vec<u16>,
    is_unattributed: bool,
    earlier: Vec<Segment>,
    latest: Segment,
    last_len: usize,
}

impl Journal {
    #[inline(always)]
    pub fn is_on(&self) -> bool {
        !self.on.is_empty()
    }

    /// Where a client's writes go.
    #[inline(always)]
    pub fn unmuted(&self) -> Targets {
        self.on.with(self.muted.get(), false)
    }

    pub fn is_blank(&self) -> bool {
        self.latest.commands == 0 && self.at_turn.is_none() && !self.rotates_aof && !self.wants_sync
    }

    /// Records a client's write.
    #[inline]
    pub fn push(&mut self, targets: Targets, db: usize, first: &[&[u8]], rest: &[&[u8]]) {
        self.is_unattributed |= !targets.with(Targets::EXPORTS, false).is_empty();
        self.encode(targets, db, first, rest);
    }

    /// Puts the clients' writes since the last call down to `run`.
    #[inline(always)]
    pub fn attribute_to(&mut self, run: u16) {
        if std::mem::take(&mut self.is_unattributed) && self.writers.last() != Some(&run) {
            self.add_writer(run);
        }
    }

    fn add_writer(&mut self, run: u16) {
        let _account = Account::Journal.enter();
        self.writers.push(run);
    }

    #[inline]
    fn encode(&mut self, targets: Targets, db: usize, first: &[&[u8]], rest: &[&[u8]]) {
        if targets.has(Targets::EXPORTS) {
            exports::offer(&self.exports, db, first, rest);
        }
        let targets = targets.with(Targets::EXPORTS, false);
        if targets.is_empty() {
            return;
        }
        if targets != self.latest.targets {
            self.begin_segment(targets, db);
        }
        let segment = &mut self.latest;
        if std::mem::replace(&mut segment.last_db, db) != db {
            write_select(&mut segment.bytes, db);
        }
        write_command(&mut segment.bytes, first, rest);
        segment.commands += 1;
    }

    #[inline(never)]
    fn begin_segment(&mut self, targets: Targets, db: usize) {
        // The buffer keeps its account as it grows.
        let _account = Account::Journal.enter();
        let expected = std::mem::take(&mut self.last_len);
        let bytes = Vec::with_capacity((expected * 3 / 2).clamp(MIN_BUFFER, MAX_FIRST_BUFFER));
        let segment = Segment { targets, bytes, first_db: db, last_db: db, commands: 0 };
        let ended = std::mem::replace(&mut self.latest, segment);
        if ended.commands > 0 {
            self.earlier.push(ended);
        }
    }

    /// Records that the server has itself removed a key. If it `is_lazy`, so is a replica.
    pub fn push_removal(&mut self, db: usize, key: &[u8], is_lazy: bool) {
        self.encode(self.on, db, &[if is_lazy { b"UNLINK" } else { b"DEL" }, key], &[]);
    }

    /// Records that a hash's field has expired.
    pub fn push_field_removal(&mut self, db: usize, key: &[u8], field: &[u8]) {
        self.encode(self.on, db, &[b"HDEL", key, field], &[]);
    }

    /// Moves the writes to the end of `entry`, and starts afresh.
    pub fn move_to(&mut self, entry: &mut Entry) {
        if std::mem::take(&mut self.rotates_aof) {
            entry.rotation = Some(entry.segments.len());
        }
        self.last_len = self.latest.bytes.len();
        entry.segments.append(&mut self.earlier);
        entry.segments.extend(Some(std::mem::take(&mut self.latest)).filter(|it| it.commands > 0));
        self.writers.clear();
        self.muted.take();
        self.exports = None;
        (self.wants_sync, self.has_clients_writes, self.is_unattributed) = Default::default();
    }
}

/// Consecutive commands with the same targets.
#[derive(Default)]
struct Segment {
    targets: Targets,
    bytes: Vec<u8>,
    /// The first command has no SELECT before it.
    first_db: usize,
    last_db: usize,
    commands: usize,
}

/// Commands that stand or fall together. A batch's shards write at the same time, so only the whole
/// of what they wrote is a state that the server had.
///
/// It keeps the buffers that the shards encoded them into, for the file and the replicas alike.
#[derive(Default)]
pub struct Entry {
    segments: Vec<Segment>,
    /// The first segment that belongs in the next file.
    rotation: Option<usize>,
    /// The new names, if any command is renamed.
    aliases: Option<&'static Aliases>,
}

impl Entry {
    pub fn new(aliases: Option<&'static Aliases>) -> Self {
        Self { aliases, ..Self::default() }
    }

    pub fn has_any_for(&self, target: Targets) -> bool {
        self.segments.iter().any(|segment| segment.targets.has(target))
    }

    /// Takes out what goes into the next file, if the batch began a rewrite or ended the journal.
    pub fn split_at_rotation(&mut self) -> Option<Self> {
        let segments = self.segments.split_off(self.rotation.take()?);
        Some(Self { segments, ..Self::new(self.aliases) })
    }

    /// Writes the replicas' share to a stream whose database is `selected`.
    pub fn write_for_replicas(&mut self, selected: &mut Option<usize>, mut out: impl FnMut(&[u8])) {
        self.write(Targets::REPLICAS, selected, |bytes| out(&bytes));
    }

    /// Likewise the file's share, whose buffers it gives away.
    pub fn write_for_file(mut self, selected: &mut Option<usize>, out: impl FnMut(Cow<'_, [u8]>)) {
        self.write(Targets::FILE, selected, out);
    }

    /// Several commands become a transaction.
    fn write(
        &mut self,
        target: Targets,
        selected: &mut Option<usize>,
        mut out: impl FnMut(Cow<'_, [u8]>),
    ) {
        let (aliases, is_for_file) = (self.aliases, target == Targets::FILE);
        let mut out = |requests: Cow<'_, [u8]>| match aliases {
            None => out(requests),
            Some(aliases) => aliases.apply(&requests, is_for_file, &mut |bytes| out(bytes.into())),
        };
        let is_wanted = |segment: &Segment| segment.targets.has(target);
        let commands: usize =
            self.segments.iter().filter(|it| is_wanted(it)).map(|it| it.commands).sum();
        for (index, segment) in self.segments.iter_mut().filter(|it| is_wanted(it)).enumerate() {
            if index == 0 && commands > 1 {
                out(b"*1\r\n$5\r\nMULTI\r\n".into());
            }
            if selected.replace(segment.last_db) != Some(segment.first_db) {
                let mut select = Vec::new();
                write_select(&mut select, segment.first_db);
                out(select.into());
            }
            out(match is_for_file {
                true => std::mem::take(&mut segment.bytes).into(),
                false => segment.bytes.as_slice().into(),
            });
        }
        if commands > 1 {
            out(b"*1\r\n$4\r\nEXEC\r\n".into());
        }
    }
}
