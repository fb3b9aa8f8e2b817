//! A socket's unsent output. An idle socket holds no buffer: they come from a pool, and go back.

use std::collections::VecDeque;

/// Output is queued in pieces of about this size, so that a long backlog is never copied to grow.
const PIECE: usize = 256 << 10;
const MOST_SPARE_BYTES: usize = 4 << 20;

/// Empty buffers, the most recently used on top, where it is still in the cache.
#[derive(Default)]
pub struct Spares {
    buffers: Vec<Vec<u8>>,
    bytes: usize,
}

impl Spares {
    fn take(&mut self) -> Vec<u8> {
        let buffer = self.buffers.pop().unwrap_or_default();
        self.bytes -= buffer.capacity();
        buffer
    }

    fn give(&mut self, mut buffer: Vec<u8>) {
        if self.bytes + buffer.capacity() <= MOST_SPARE_BYTES {
            buffer.clear();
            self.bytes += buffer.capacity();
            self.buffers.push(buffer);
        }
    }
}

#[derive(Default)]
pub struct Outbox {
    /// The piece being sent. Its bytes stay where they are until `advance` has passed them all.
    front: Vec<u8>,
    sent: usize,
    middle: VecDeque<Vec<u8>>,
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
            self.middle_bytes += self.back.len();
            self.middle.push_back(std::mem::take(&mut self.back));
        }
        if self.back.capacity() == 0 {
            self.back = spares.take();
        }
        &mut self.back
    }

    /// The bytes to send next, which are empty if there are none.
    #[inline]
    pub fn front(&mut self) -> &[u8] {
        if self.front.is_empty() {
            let next = self.middle.pop_front().inspect(|piece| self.middle_bytes -= piece.len());
            self.front = next.unwrap_or_else(|| std::mem::take(&mut self.back));
        }
        &self.front[self.sent..]
    }

    #[inline]
    pub fn advance(&mut self, sent: usize, spares: &mut Spares) {
        self.sent += sent;
        if self.sent == self.front.len() {
            self.sent = 0;
            spares.give(std::mem::take(&mut self.front));
        }
    }
}
