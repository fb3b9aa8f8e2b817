//! The writes of one run of commands, as the commands that would repeat them.

pub use super::request::{write_command, write_select};
pub use minium_base::Targets;

use super::aliases::Aliases;
use super::exports::{self, Exports};
use minium_base::memory::Account;
use std::cell::Cell;

/// A buffer that one huge command has stretched is cut back to this size.
const BYTES_KEPT: usize = 1 << 20;
const MIN_BUFFER: usize = 56;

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
    earlier: Vec<(Targets, Entry)>,
    latest: (Targets, Entry),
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
        self.latest.1.is_empty() && self.at_turn.is_none() && !self.rotates_aof && !self.wants_sync
    }

    #[inline]
    pub fn push(&mut self, targets: Targets, db: usize, first: &[&[u8]], rest: &[&[u8]]) {
        if targets.has(Targets::EXPORTS) {
            exports::offer(&self.exports, db, first, rest);
        }
        let targets = targets.with(Targets::EXPORTS, false);
        if targets.is_empty() {
            return;
        }
        if targets != self.latest.0 {
            self.begin_entry(targets);
        }
        let entry = &mut self.latest.1;
        entry.select(db, db);
        write_command(&mut entry.bytes, first, rest);
        entry.commands += 1;
    }

    #[inline(never)]
    fn begin_entry(&mut self, targets: Targets) {
        let _account = Account::Journal.enter();
        if !self.latest.1.is_empty() {
            self.earlier.push(std::mem::take(&mut self.latest));
        }
        self.latest.0 = targets;
        // The buffer keeps its account as it grows.
        self.latest.1.bytes.reserve(MIN_BUFFER);
    }

    /// Records that the server has itself removed a key.
    pub fn push_removal(&mut self, db: usize, key: &[u8]) {
        self.push(self.on, db, &[b"DEL", key], &[]);
    }

    /// Records that a hash's field has expired.
    pub fn push_field_removal(&mut self, db: usize, key: &[u8], field: &[u8]) {
        self.push(self.on, db, &[b"HDEL", key, field], &[]);
    }

    pub fn clear(&mut self) {
        let mut bytes = std::mem::take(&mut self.latest.1.bytes);
        bytes.clear();
        bytes.shrink_to(BYTES_KEPT);
        *self = Self::default();
        self.latest.1.bytes = bytes;
    }
}

/// Commands that stand or fall together. A batch's shards write at the same time, so only the whole
/// of what they wrote is a state that the server had.
#[derive(Default)]
pub struct Entry {
    bytes: Vec<u8>,
    /// Of the first and the last command. The first has no SELECT before it.
    databases: Option<(usize, usize)>,
    commands: usize,
    /// If any command is renamed: the new names, and where the entry is going.
    aliases: Option<(&'static Aliases, Targets)>,
}

impl Entry {
    pub fn is_empty(&self) -> bool {
        self.commands == 0
    }

    /// For commands that start in the database `first`, and end in `last`.
    #[inline]
    fn select(&mut self, first: usize, last: usize) {
        let (_, selected) = self.databases.get_or_insert((first, first));
        if std::mem::replace(selected, last) != first {
            write_select(&mut self.bytes, first);
        }
    }

    /// Adds what `journal` has for `target`.
    pub fn add(&mut self, journal: &Journal, target: Targets, aliases: Option<&'static Aliases>) {
        self.aliases = aliases.map(|aliases| (aliases, target));
        for (targets, other) in journal.earlier.iter().chain([&journal.latest]) {
            if let Some((first, last)) = other.databases.filter(|_| targets.has(target)) {
                self.select(first, last);
                self.bytes.extend_from_slice(&other.bytes);
                self.commands += other.commands;
            }
        }
    }

    /// Writes it to a stream whose database is `selected`, as a transaction if it needs to be one.
    pub fn write(&self, selected: &mut Option<usize>, mut out: impl FnMut(&[u8])) {
        let Some((first, last)) = self.databases else { return };
        let mut out = |requests: &[u8]| match self.aliases {
            None => out(requests),
            Some((aliases, target)) => aliases.apply(requests, target == Targets::FILE, &mut out),
        };
        if selected.replace(last) != Some(first) {
            let mut select = Vec::new();
            write_select(&mut select, first);
            out(&select);
        }
        if self.commands == 1 {
            return out(&self.bytes);
        }
        [b"*1\r\n$5\r\nMULTI\r\n", &self.bytes[..], b"*1\r\n$4\r\nEXEC\r\n"]
            .into_iter()
            .for_each(out);
    }
}
