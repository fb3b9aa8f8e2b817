//! Counts the connections that are writing through a worker, to tell when it should gather their
//! requests for a moment rather than wake for each.
//!
//! With a journal, each batch costs a write to the file, a send to each replica, or a place in a sync.
//! While many connections write, a short wait lets them share those. A few never wait, since their
//! throughput is set by their latency.

use minium_base::stopwatch::Tick;

const WINDOW_NANOS: u64 = 4_000_000;
/// A pause is worth it from this many writers, which between them write this often in a window.
const MIN_WRITERS: u32 = 16;
const MIN_WRITES: u32 = 40;

#[derive(Clone, Copy, Default)]
struct Window {
    /// A bit for each connection. Beyond 61 they share.
    writers: u64,
    writes: u32,
}

pub struct Pacing {
    window_start: Tick,
    current: Window,
    last: Window,
}

impl Default for Pacing {
    fn default() -> Self {
        Self { window_start: Tick::ZERO, current: Window::default(), last: Window::default() }
    }
}

impl Pacing {
    #[inline]
    pub fn note_writer(&mut self, id: u64) {
        // A prime, since a worker may be dealt every second or every sixteenth connection.
        self.current.writers |= 1 << (id % 61);
        self.current.writes += 1;
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        self.current.writes == 0 && self.last.writes == 0
    }

    pub fn advance(&mut self, now: Tick) {
        let elapsed = now.nanos_since(self.window_start);
        if elapsed >= WINDOW_NANOS {
            let ended = std::mem::take(&mut self.current);
            self.last = if elapsed < 2 * WINDOW_NANOS { ended } else { Window::default() };
            self.window_start = now;
        }
    }

    /// About how many connections have lately written.
    pub fn writers(&self) -> usize {
        (self.last.writers | self.current.writers).count_ones() as usize
    }

    pub fn is_crowded(&self) -> bool {
        self.last.writers.count_ones() >= MIN_WRITERS && self.last.writes >= MIN_WRITES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_many_writers_that_write_often_are_a_crowd() {
        for (writers, writes, is_crowded) in [(15, 1000, false), (30, 30, false), (16, 40, true)] {
            let mut pacing = Pacing::default();
            (0..writes).for_each(|write| pacing.note_writer(write % writers * 16));
            pacing.last = std::mem::take(&mut pacing.current);
            assert_eq!((pacing.writers() as u64, pacing.is_crowded()), (writers, is_crowded));
        }
    }
}
