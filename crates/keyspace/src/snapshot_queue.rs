//! The bounded queue that carries a snapshot's bytes from the shards to whoever writes them.

use minium_base::config::Config;
use minium_base::memory::budget;
use minium_types::rdb::{Dialect, Output};
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};
use std::sync::{Condvar, Mutex};

pub enum Piece {
    /// Whole keys of one database.
    Keys { db: usize, bytes: Vec<u8> },
    /// The next slice of a large value. Slices of several values may alternate.
    Slice { value: u64, bytes: Vec<u8> },
    /// A large value is complete, and `head` goes before its slices.
    Large { value: u64, db: usize, head: Vec<u8> },
    /// A shard has sent all that it had, which needs this version of the format.
    Done { version: u16 },
}

impl Piece {
    fn len(&self) -> usize {
        match self {
            Self::Keys { bytes, .. } | Self::Slice { bytes, .. } => bytes.len(),
            Self::Large { head, .. } => head.len(),
            Self::Done { .. } => 0,
        }
    }
}

#[derive(Default)]
pub struct SnapshotQueue {
    /// Keys are written as commands, and not in the RDB format.
    pub takes_commands: bool,
    /// Keys past their deadline are written too, since a stream of writes may still name them.
    pub keeps_expired: bool,
    pub dialect: Dialect,
    /// With this much queued, shards stop walking their tables.
    pause_at: usize,
    /// With this much, a command that must save a key first waits for the disk.
    full_at: usize,
    pieces: Mutex<VecDeque<Piece>>,
    /// Changed only under the lock.
    queued_bytes: AtomicUsize,
    has_piece: Condvar,
    has_room: Condvar,
    is_cancelled: AtomicBool,
    large_values: AtomicU64,
    /// How many shards are still walking, and how many large values are being written.
    unfinished: AtomicUsize,
    pub keys_written: AtomicU64,
}

impl SnapshotQueue {
    pub fn new(takes_commands: bool, keeps_expired: bool) -> Self {
        let pause_at = (budget::size() / 8).max(2 << 20);
        let full_at = (3 * pause_at).max(8 << 20);
        Self { takes_commands, keeps_expired, pause_at, full_at, ..Self::default() }
    }

    /// For one value of a slot migration, whose reader cannot take a piece while it holds the shards.
    pub(crate) fn of_commands_without_limit() -> Self {
        Self { takes_commands: true, pause_at: usize::MAX, full_at: usize::MAX, ..Self::default() }
    }

    pub fn in_dialect(self, dialect: Dialect) -> Self {
        Self { dialect, ..self }
    }

    pub(crate) fn send(&self, piece: Piece) {
        let is_full = |_: &mut _| self.queued_bytes.load(Relaxed) >= self.full_at;
        let mut pieces = self.has_room.wait_while(self.pieces.lock().unwrap(), is_full).unwrap();
        self.queued_bytes.fetch_add(piece.len(), Relaxed);
        pieces.push_back(piece);
        drop(pieces);
        self.has_piece.notify_one();
    }

    /// Waits for the next piece. Call it until every shard is done, even after `cancel`.
    pub fn receive(&self) -> Piece {
        let pieces = self.pieces.lock().unwrap();
        let mut pieces = self.has_piece.wait_while(pieces, |pieces| pieces.is_empty()).unwrap();
        self.pop(&mut pieces).expect("the queue is not empty")
    }

    pub(crate) fn try_receive(&self) -> Option<Piece> {
        self.pop(&mut self.pieces.lock().unwrap())
    }

    fn pop(&self, pieces: &mut VecDeque<Piece>) -> Option<Piece> {
        let piece = pieces.pop_front()?;
        if self.queued_bytes.fetch_sub(piece.len(), Relaxed) >= self.full_at {
            self.has_room.notify_all();
        }
        Some(piece)
    }

    pub(crate) fn is_backed_up(&self) -> bool {
        self.queued_bytes.load(Relaxed) >= self.pause_at
    }

    /// Whether its reader can take its time, without a core soon having to wait.
    pub fn can_wait(&self) -> bool {
        !self.is_cancelled()
            && self.queued_bytes.load(Relaxed) < self.pause_at.midpoint(self.full_at)
    }

    pub(crate) fn output(&self, config: &Config) -> Output {
        Output::new(config.rdbcompression).in_dialect(self.dialect)
    }

    pub(crate) fn begin_work(&self) {
        self.unfinished.fetch_add(1, SeqCst);
    }

    pub(crate) fn end_work(&self) {
        self.unfinished.fetch_sub(1, SeqCst);
    }

    pub(crate) fn has_unfinished_work(&self) -> bool {
        self.unfinished.load(SeqCst) > 0
    }

    pub(crate) fn name_large_value(&self) -> u64 {
        self.large_values.fetch_add(1, Relaxed)
    }

    /// From now on shards write nothing, and only tidy up.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Relaxed);
    }

    pub fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Relaxed)
    }
}
