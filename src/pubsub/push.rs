//! Pushes, as commands leave them for their batch to send.

use minium_keyspace::waiters::ClientHandle;
use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// The frame is an array without its first byte, which depends on the recipient's protocol.
    Message,
    /// The frame is an array of keys, or empty for all keys.
    Invalidation,
    /// Likewise, on another client's behalf. Only these can reach a subscriber in RESP2.
    Redirected,
    /// The frame is whole, and only for RESP3.
    Resp3,
    /// The frame is whole, and only for a monitor.
    Monitor,
}

/// Sorted by id.
#[derive(Clone)]
pub enum Recipients {
    One(ClientHandle),
    Many(Arc<Vec<ClientHandle>>),
}

impl Deref for Recipients {
    type Target = [ClientHandle];

    fn deref(&self) -> &[ClientHandle] {
        match self {
            Self::One(owner) => std::slice::from_ref(owner),
            Self::Many(owners) => owners,
        }
    }
}

impl Recipients {
    pub fn includes(&self, owner: ClientHandle) -> bool {
        self.binary_search_by_key(&owner.id, |other| other.id).is_ok()
    }
}

/// The command behind a push.
#[derive(Clone, Copy, Default)]
pub struct Cause {
    pub is_in_section: bool,
    /// Where the command stands in its batch.
    pub position: u32,
    /// The client's id, or 0 for the server's own work.
    pub client: u64,
}

/// One frame, encoded once for all who get it.
pub struct Push {
    pub cause: Cause,
    pub kind: Kind,
    pub frame: Vec<u8>,
    pub to: Recipients,
}

#[derive(Default)]
pub struct Pushes {
    /// The command now running.
    pub cause: Cause,
    pub list: Vec<Push>,
    /// Changed keys, each with the id of who changed it. A batch's go to each prefix as one push.
    pub broadcast: Vec<(Box<[u8]>, u64)>,
    /// The size of the frames that `bytes_by_recipient` has yet to count.
    pub uncounted_bytes: usize,
    counted: usize,
    by_recipient: BTreeMap<u64, usize>,
}

impl Pushes {
    pub fn add(&mut self, kind: Kind, frame: Vec<u8>, to: Recipients) {
        self.uncounted_bytes += frame.len() + size_of::<Push>();
        self.list.push(Push { cause: self.cause, kind, frame, to });
    }

    /// How much each client, by id, is to be sent.
    pub fn bytes_by_recipient(&mut self) -> &BTreeMap<u64, usize> {
        for push in &self.list[self.counted..] {
            for owner in push.to.iter() {
                *self.by_recipient.entry(owner.id).or_default() += push.frame.len();
            }
        }
        (self.counted, self.uncounted_bytes) = (self.list.len(), 0);
        &self.by_recipient
    }

    /// Call it straight after `bytes_by_recipient`.
    pub fn retain(&mut self, is_kept: impl FnMut(&Push) -> bool) {
        self.list.retain(is_kept);
        self.counted = self.list.len();
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.list.is_empty() && self.broadcast.is_empty()
    }

    pub fn append(&mut self, other: &mut Self) {
        self.list.append(&mut other.list);
        self.broadcast.append(&mut other.broadcast);
        (other.uncounted_bytes, other.counted, other.by_recipient) = Default::default();
    }
}
