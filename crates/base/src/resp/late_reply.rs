//! Part of a reply that is written a slice at a time, after its command has had its turn.

use crate::memory::Account;
use crate::stopwatch;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock, Weak};

/// What the connection's side hears of a late reply, on whichever thread writes or drops it.
pub enum Progress {
    /// There is more to take.
    Grew,
    /// All of it is written, or it is no longer wanted. This comes before the last of it can be taken.
    Ended(Cost),
}

/// Of a whole command, so far.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub nanos: u64,
    pub reply_bytes: usize,
}

/// The connection's end. Once every copy of it is dropped, the writing stops.
#[derive(Clone, Default)]
pub struct LateReply(Arc<Shared>);

pub struct LateWriter {
    shared: Weak<Shared>,
    /// Of the last slice.
    len: usize,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    listener: OnceLock<Box<dyn Fn(Progress) + Send + Sync>>,
}

#[derive(Default)]
struct State {
    slices: VecDeque<Vec<u8>>,
    bytes: usize,
    cost: Cost,
    is_written: bool,
}

impl Shared {
    fn tell(&self, progress: Progress) {
        if let Some(listener) = self.listener.get() {
            listener(progress);
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let &mut State { cost, is_written, .. } = self.state.get_mut().unwrap();
        if !is_written {
            self.tell(Progress::Ended(cost));
        }
    }
}

impl LateReply {
    pub(super) fn writer(&self) -> LateWriter {
        LateWriter { shared: Arc::downgrade(&self.0), len: 0 }
    }

    /// Call it once, before the first slice. `cost` is that of the command's own turn.
    pub fn listen(&self, cost: Cost, listener: Box<dyn Fn(Progress) + Send + Sync>) {
        self.0.state.lock().unwrap().cost = cost;
        assert!(self.0.listener.set(listener).is_ok(), "a reply has one listener");
    }

    /// How many bytes wait to be taken.
    pub fn waiting(&self) -> usize {
        self.0.state.lock().unwrap().bytes
    }

    pub fn take_slice(&self) -> Option<Vec<u8>> {
        let state = &mut *self.0.state.lock().unwrap();
        state.slices.pop_front().inspect(|slice| state.bytes -= slice.len())
    }

    /// Whether the last slice has been taken.
    pub fn is_over(&self) -> bool {
        let state = self.0.state.lock().unwrap();
        state.is_written && state.slices.is_empty()
    }
}

impl LateWriter {
    /// `write` says whether its slice is the last. This says whether the reply needs no more.
    pub fn write_slice(&mut self, write: impl FnOnce(&mut Vec<u8>) -> bool) -> bool {
        let Some(shared) = self.shared.upgrade() else { return true };
        let (start, _account) = (stopwatch::now(), Account::Clients.enter());
        let mut slice = Vec::with_capacity(self.len + self.len / 4);
        let is_last = write(&mut slice);
        self.len = slice.len();
        let mut cost = shared.state.lock().unwrap().cost;
        cost.nanos += stopwatch::now().nanos_since(start);
        cost.reply_bytes += self.len;
        if is_last {
            shared.tell(Progress::Ended(cost));
        }
        let mut state = shared.state.lock().unwrap();
        (state.cost, state.is_written) = (cost, is_last);
        state.bytes += self.len;
        state.slices.push_back(slice);
        drop(state);
        shared.tell(Progress::Grew);
        is_last
    }
}
