//! Lets out what batches have for other connections in ticket order, whichever finishes first.
//!
//! A batch that may make pushes, or that answers a connection which gets them, draws a turn as it
//! passes shard 0. When it is finished it hands in its mail, and that is posted once every earlier
//! turn's has been. Its own replies wait for a message in that mail, so on each core they keep
//! their place among the pushes.

use super::shared::Message;
use crate::keyspace::waiters::Owner;
use crate::pubsub::Push;
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};

/// Publishers wait while pushes of this weight have yet to reach their connections' buffers.
const MOST_BACKLOG: usize = 16 << 20;
/// A recipient is as much work as about this many bytes.
const RECIPIENT_WEIGHT: usize = 32;

/// Messages, each with the core that it is for.
pub type Mail = Vec<(usize, Message)>;

/// One batch's pushes, shared by the cores that deliver them.
pub struct Bundle {
    pub pushes: Vec<Push>,
    /// Connections with replies in the batch, each with its first push that must follow them.
    pub late_from: Vec<(Owner, usize)>,
}

impl Bundle {
    fn weight(&self) -> usize {
        self.pushes.iter().map(|push| push.frame.len() + RECIPIENT_WEIGHT * push.to.len()).sum()
    }
}

#[derive(Default)]
pub struct Outlet {
    turns_drawn: AtomicU64,
    queue: Mutex<Queue>,
    backlog: AtomicUsize,
}

#[derive(Default)]
struct Queue {
    next_turn: u64,
    early: BTreeMap<u64, Mail>,
}

impl Outlet {
    /// Only the holder of shard 0 may call this.
    pub fn draw_turn(&self) -> u64 {
        self.turns_drawn.fetch_add(1, SeqCst)
    }

    pub fn hand_in(&self, turn: u64, mail: Mail, mut post: impl FnMut(usize, Message)) {
        let Queue { next_turn, early } = &mut *self.queue.lock().unwrap();
        if turn != *next_turn {
            early.insert(turn, mail);
            return;
        }
        let mut due = Some(mail);
        while let Some(mail) = due {
            mail.into_iter().for_each(|(core, message)| post(core, message));
            *next_turn += 1;
            due = early.remove(next_turn);
        }
    }

    pub fn is_backed_up(&self) -> bool {
        self.backlog.load(SeqCst) > MOST_BACKLOG
    }

    pub fn note_sent(&self, bundle: &Bundle) {
        self.backlog.fetch_add(bundle.weight(), SeqCst);
    }

    /// Returns whether publishers may have been waiting for this.
    pub fn note_delivered(&self, bundle: &Bundle) -> bool {
        self.backlog.fetch_sub(bundle.weight(), SeqCst) > MOST_BACKLOG
    }
}
