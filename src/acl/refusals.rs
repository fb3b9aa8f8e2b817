//! What has been refused: counts, and the latest cases for ACL LOG.

use minium_base::UnixMs;
use std::collections::VecDeque;

/// A repeat within this time, of one of the latest few entries, is counted in that entry.
const REPEAT_WITHIN: UnixMs = 60_000;
const LATEST_FEW: usize = 10;
/// Names and keys are cut to this, so that refused requests cannot fill the memory.
const LONGEST_TEXT: usize = 1024;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Reason {
    Database,
    Command,
    Key,
    Auth,
    Channel,
    Certificate,
}

impl Reason {
    pub fn name(self) -> &'static str {
        ["database", "command", "key", "auth", "channel", "tls-cert"][self as usize]
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Context {
    TopLevel,
    Transaction,
    Script,
    Module,
}

impl Context {
    pub fn name(self) -> &'static str {
        ["toplevel", "multi", "lua", "module"][self as usize]
    }
}

#[derive(Clone, PartialEq)]
pub struct Refusal {
    pub reason: Reason,
    pub context: Context,
    /// The command, key or channel.
    pub object: Vec<u8>,
    pub username: Vec<u8>,
}

impl Refusal {
    pub fn new(reason: Reason, context: Context, object: &[u8], username: &[u8]) -> Self {
        let cut = |text: &[u8]| text[..text.len().min(LONGEST_TEXT)].to_vec();
        Self { reason, context, object: cut(object), username: cut(username) }
    }
}

pub struct Entry {
    pub refusal: Refusal,
    pub id: u64,
    pub count: usize,
    /// The latest client to be refused, as CLIENT INFO has it.
    pub client: String,
    pub first_at: UnixMs,
    pub last_at: UnixMs,
}

#[derive(Default)]
pub struct Refusals {
    /// The latest first.
    pub entries: VecDeque<Entry>,
    pub counts: [u64; Reason::Certificate as usize + 1],
    next_id: u64,
}

impl Refusals {
    pub fn record(&mut self, refusal: Refusal, client: String, now: UnixMs, most_entries: usize) {
        self.counts[refusal.reason as usize] += 1;
        let is_repeated = |entry: &Entry| {
            entry.refusal == refusal && (now - entry.last_at).abs() <= REPEAT_WITHIN
        };
        let repeated = self.entries.iter().take(LATEST_FEW).position(is_repeated);
        let entry = match repeated.and_then(|index| self.entries.remove(index)) {
            Some(entry) => Entry { count: entry.count + 1, client, last_at: now, ..entry },
            None => {
                self.next_id += 1;
                Entry {
                    refusal,
                    id: self.next_id - 1,
                    count: 1,
                    client,
                    first_at: now,
                    last_at: now,
                }
            }
        };
        self.entries.push_front(entry);
        self.entries.truncate(most_entries);
    }
}
