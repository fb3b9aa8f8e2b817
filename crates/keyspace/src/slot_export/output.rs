//! The part of an export's stream that has yet to be taken.

use crate::OwnedKey;
use crate::request::{write_command, write_select};
use crate::snapshot_queue::{self, SnapshotQueue};
use std::collections::VecDeque;
use std::sync::Arc;

/// A piece is closed at this size, so that no buffer is copied far as it grows.
const PIECE_BYTES: usize = 128 << 10;

/// What comes next in the stream.
pub enum Next {
    Commands(Vec<u8>),
    /// Commands that are whole only once these are joined.
    Slices(Vec<Vec<u8>>),
    /// More of a large value, once `SlotExport::write_large` has been called.
    Unwritten,
    Nothing,
}

enum Piece {
    Commands(Vec<u8>),
    /// Where a frozen value's commands arrive, and the value's size.
    Large(Arc<SnapshotQueue>, usize),
}

#[derive(Default)]
pub(super) struct Output {
    pieces: VecDeque<Piece>,
    command_bytes: usize,
    large_bytes: usize,
    /// Of the first large value, if it is written as one command.
    slices: Vec<Vec<u8>>,
    /// The target starts in database 0.
    selected: usize,
}

impl Output {
    /// Lets `write` append whole commands for the database `db`.
    pub fn write(&mut self, db: usize, write: impl FnOnce(&mut Vec<u8>)) {
        let is_open =
            |piece: &mut Piece| matches!(piece, Piece::Commands(it) if it.len() < PIECE_BYTES);
        let mut bytes = match self.pieces.pop_back_if(is_open) {
            Some(Piece::Commands(bytes)) => bytes,
            _ => Vec::new(),
        };
        let before = bytes.len();
        if std::mem::replace(&mut self.selected, db) != db {
            write_select(&mut bytes, db);
        }
        write(&mut bytes);
        self.command_bytes += bytes.len() - before;
        self.pieces.push_back(Piece::Commands(bytes));
    }

    pub fn forward(&mut self, db: usize, words: &[&[u8]]) {
        self.write(db, |out| write_command(out, words, &[]));
    }

    pub fn remove(&mut self, key: &OwnedKey) {
        self.forward(key.db, &[b"UNLINK", &key.name]);
    }

    /// Keeps a place in the stream for all that will be sent to the queue.
    pub fn push_large(&mut self, db: usize, queue: Arc<SnapshotQueue>, bytes: usize) {
        self.write(db, |_| {});
        self.large_bytes += bytes;
        self.pieces.push_back(Piece::Large(queue, bytes));
    }

    pub fn large_values(&self) -> impl Iterator<Item = &Arc<SnapshotQueue>> {
        self.pieces.iter().filter_map(|piece| match piece {
            Piece::Large(queue, _) => Some(queue),
            Piece::Commands(_) => None,
        })
    }

    /// `None` if a large value was lost before all of it was written.
    pub fn take(&mut self) -> Option<Next> {
        while let Some(Piece::Large(queue, bytes)) = self.pieces.front() {
            // Read first, since a snapshot may be writing the last slice on another thread.
            let is_unfinished = queue.has_unfinished_work();
            match queue.try_receive() {
                _ if queue.is_cancelled() => return None,
                Some(snapshot_queue::Piece::Keys { bytes, .. }) => {
                    return Some(Next::Commands(bytes));
                }
                Some(snapshot_queue::Piece::Slice { bytes, .. }) => {
                    self.slices.push(bytes);
                    continue;
                }
                Some(snapshot_queue::Piece::Large { head, .. }) => {
                    self.slices.insert(0, head);
                    return Some(Next::Slices(std::mem::take(&mut self.slices)));
                }
                Some(_) => unreachable!("it takes commands"),
                None if is_unfinished => return Some(Next::Unwritten),
                None => self.large_bytes -= bytes,
            }
            self.pieces.pop_front();
        }
        let Some(Piece::Commands(bytes)) = self.pieces.pop_front() else {
            return Some(Next::Nothing);
        };
        self.command_bytes -= bytes.len();
        Some(Next::Commands(bytes))
    }

    pub fn queued(&self) -> usize {
        self.command_bytes + self.large_bytes
    }

    /// What grows while the target is slower than the clients.
    pub fn backlog(&self) -> usize {
        self.command_bytes
    }
}
