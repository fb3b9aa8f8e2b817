//! Lets out what batches have for other connections in ticket order, whichever finishes first.
//!
//! A batch that may make pushes, or that answers a connection which gets them, draws a turn with
//! its ticket. When it is finished it hands in its mail, and that is posted once every earlier
//! turn's has been. Its own replies wait for a message in that mail, so on each core they keep
//! their place among the pushes.
//!
//! While there is an append-only file or a stream for replicas, every batch takes a turn, and its
//! writes are appended in that order. Its mail is posted once they are written, or synced if it asks
//! for that. All later mail waits behind it, so that nobody is shown what a crash could still undo.

use super::mailbox::{Bundle, Delivery, Message};
use crate::engine::server_state::ServerState;

use minium_base::UnixMs;
use minium_base::memory::budget;
use minium_keyspace::journal::Entry;

use minium_storage::aof::Log;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// A recipient is as much work as about this many bytes.
const RECIPIENT_WEIGHT: usize = 32;

/// Publishers wait while pushes of this weight have yet to reach their connections' buffers.
fn max_backlog() -> usize {
    budget::size() / 4
}

/// Messages, each with the core that it is for.
pub type Mail = Vec<(usize, Message)>;

impl Bundle {
    fn weight(&self) -> usize {
        self.pushes.iter().map(|push| push.frame.len() + RECIPIENT_WEIGHT * push.to.len()).sum()
    }
}

/// What one batch has for the append-only file and for replicas.
#[derive(Default)]
pub struct Writes {
    pub for_replicas: Entry,
    pub at_turn: Option<Box<dyn FnOnce() + Send>>,
    pub entry: Entry,
    /// What goes into the next file, if the batch began a rewrite or ended the journal.
    pub after_rotation: Option<Entry>,
    /// The batch's core and number.
    pub batch: (usize, u64),
    /// A client made some of them, and will take its reply to mean that they are in the file.
    pub must_write: bool,
    pub must_sync: bool,
    /// The time, if the file is to note it.
    pub stamp: Option<UnixMs>,
}

/// The positions that the log must reach before a batch is answered, or 0.
#[derive(Clone, Copy, Default)]
struct Needs {
    batch: (usize, u64),
    written: u64,
    synced: u64,
}

impl Writes {
    fn append_to(self, server_state: &ServerState) -> Needs {
        let log = &server_state.persistence.aof.log;
        if !self.for_replicas.is_empty() {
            server_state.replication.state().append(&self.for_replicas);
        }
        let mut end = log.append(&self.entry, self.stamp);
        if let Some(entry) = &self.after_rotation {
            log.rotate_aof();
            end = log.append(entry, self.stamp);
        }
        self.at_turn.into_iter().for_each(|callback| callback());
        let end_if = |must| if must { end } else { 0 };
        Needs {
            batch: self.batch,
            written: end_if(self.must_write),
            synced: end_if(self.must_sync),
        }
    }
}

#[derive(Default)]
pub struct Sequencer {
    queue: Mutex<Queue>,
    backlog: AtomicUsize,
}

#[derive(Default)]
struct Queue {
    next_turn: u64,
    early: BTreeMap<u64, (Mail, Option<Writes>)>,
    unsynced: VecDeque<(Needs, Mail)>,
    /// Batches whose writes are not safe, until their answers come, which may take a further trip.
    disowned: Vec<(usize, u64)>,
}

impl Queue {
    /// All that was appended has been written, unless the log has failed.
    fn release(&mut self, log: &Log, mut post: impl FnMut(usize, Message)) {
        let (has_failed, synced) = (log.has_failed(), log.synced());
        let is_over = |(needs, _): &mut (Needs, Mail)| needs.synced <= synced || has_failed;
        while let Some((needs, mail)) = self.unsynced.pop_front_if(is_over) {
            let is_unsafe = has_failed && (needs.synced > synced || needs.written > log.written());
            if is_unsafe {
                self.disowned.push(needs.batch);
            }
            for (core, message) in mail {
                match message {
                    Message::Answer(batch) if self.disowned.contains(&(core, batch)) => {
                        self.disowned.retain(|&other| other != (core, batch));
                        post(core, Message::Disown(batch))
                    }
                    // A blocked client's pop is a write like any other.
                    Message::Deliver(Delivery::Served(owner)) if is_unsafe => {
                        post(core, Message::Disconnect(owner))
                    }
                    _ => post(core, message),
                }
            }
        }
    }
}

impl Sequencer {
    pub fn hand_in(
        &self,
        turn: u64,
        (mail, writes): (Mail, Option<Writes>),
        server_state: &ServerState,
        post: impl FnMut(usize, Message),
    ) {
        let (queue, log) = (&mut *self.queue.lock().unwrap(), &server_state.persistence.aof.log);
        if turn != queue.next_turn {
            queue.early.insert(turn, (mail, writes));
            return;
        }
        let (mut due, mut sync_through) = (Some((mail, writes)), None);
        while let Some((mail, writes)) = due {
            let needs = writes.map(|writes| writes.append_to(server_state));
            sync_through = sync_through.max(needs.map(|needs| needs.synced));
            queue.unsynced.push_back((needs.unwrap_or_default(), mail));
            queue.next_turn += 1;
            due = queue.early.remove(&queue.next_turn);
        }
        if let Some(position) = sync_through {
            log.flush(position);
        }
        queue.release(log, post);
    }

    /// Posts the mail that no longer waits for the disk.
    pub fn release(&self, log: &Log, post: impl FnMut(usize, Message)) {
        self.queue.lock().unwrap().release(log, post);
    }

    pub fn is_backed_up(&self) -> bool {
        self.backlog.load(SeqCst) > max_backlog()
    }

    pub fn note_sent(&self, bundle: &Bundle) {
        self.backlog.fetch_add(bundle.weight(), SeqCst);
    }

    /// Returns whether publishers may have been waiting for this.
    pub fn note_delivered(&self, bundle: &Bundle) -> bool {
        self.backlog.fetch_sub(bundle.weight(), SeqCst) > max_backlog()
    }
}
