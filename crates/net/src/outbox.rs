//! A socket's unsent output. An idle socket holds no buffer: they come from a pool, and go back.

use minium_base::bulk::Bulk;
use std::collections::VecDeque;
use std::ops::Deref;

/// Output is queued in pieces of about this size, so that a long backlog is never copied to grow.
const PIECE: usize = 256 << 10;
const MAX_SPARE_BYTES: usize = 4 << 20;
const MAX_PLACES_KEPT: usize = 8;

/// Empty buffers, the most recently used on top, where it is still in the cache.
#[derive(Default)]
pub struct Spares {
    buffers: Vec<Vec<u8>>,
    bytes: usize,
}

impl Spares {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    fn take(&mut self) -> Vec<u8> {
        let buffer = self.buffers.pop().unwrap_or_default();
        self.bytes -= buffer.capacity();
        buffer
    }

    fn give(&mut self, mut buffer: Vec<u8>) {
        if self.bytes + buffer.capacity() <= MAX_SPARE_BYTES {
            buffer.clear();
            self.bytes += buffer.capacity();
            self.buffers.push(buffer);
        }
    }
}

enum Piece {
    Own(Vec<u8>),
    Lent(Bulk),
}

impl Default for Piece {
    fn default() -> Self {
        Self::Own(Vec::new())
    }
}

impl Deref for Piece {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Own(bytes) => bytes,
            Self::Lent(bulk) => bulk.framed(),
        }
    }
}

#[derive(Default)]
pub struct Outbox {
    /// The piece being sent. Its bytes stay where they are until `advance` has passed them all.
    front: Piece,
    sent: usize,
    middle: VecDeque<Piece>,
    middle_bytes: usize,
    back: Vec<u8>,
}

impl Outbox {
    #[inline]
    pub fn len(&self) -> usize {
        self.front.len() - self.sent + self.middle_bytes + self.back.len()
    }

    #[inline]
    pub fn back(&mut self, spares: &mut Spares) -> &mut Vec<u8> {
        if self.back.len() >= PIECE {
            self.queue_back();
        }
        if self.back.capacity() == 0 {
            self.back = spares.take();
        }
        &mut self.back
    }

    fn queue_back(&mut self) {
        self.middle_bytes += self.back.len();
        self.middle.push_back(Piece::Own(std::mem::take(&mut self.back)));
    }

    pub fn lend(&mut self, bulk: Bulk) {
        if !self.back.is_empty() {
            self.queue_back();
        }
        self.middle_bytes += bulk.framed().len();
        self.middle.push_back(Piece::Lent(bulk));
    }

    /// The bytes to send next, which are empty if there are none.
    #[inline]
    pub fn front(&mut self) -> &[u8] {
        if self.front.is_empty() {
            let next = self.middle.pop_front().inspect(|piece| {
                self.middle_bytes -= piece.len();
                if self.middle.is_empty() {
                    self.middle.shrink_to(MAX_PLACES_KEPT);
                }
            });
            self.front = next.unwrap_or_else(|| Piece::Own(std::mem::take(&mut self.back)));
        }
        &self.front[self.sent..]
    }

    #[inline]
    pub fn advance(&mut self, sent: usize, spares: &mut Spares) {
        self.sent += sent;
        if self.sent == self.front.len() {
            self.sent = 0;
            if let Piece::Own(buffer) = std::mem::take(&mut self.front) {
                spares.give(buffer);
            }
        }
    }
}
