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
//!
//! There is one exception, so that a slow disk holds up no reader. A batch that asks for no sync may
//! then be let out before it is written, and only connections that send writes are held until it is.
//!
//! While the log is failing, nothing waits. Under `appendfsync always`, the keys of the writes that it
//! lacks are then noted, and each later batch withholds the replies that may show them.

use super::mailbox::{Bundle, Delivery, Message};
use crate::engine::server_state::ServerState;
use crate::engine::unlogged_keys::UnloggedKeys;

use minium_base::UnixMs;
use minium_base::memory::budget;
use minium_keyspace::journal::{Entry, Targets};
use minium_keyspace::waiters::ClientHandle;
use minium_storage::aof::Log;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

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
    pub entry: Entry,
    pub at_turn: Option<Box<dyn FnOnce() + Send>>,
    /// The connections that made them, that they served, or whose writes changed nothing.
    pub writers: Vec<ClientHandle>,
    /// A client made some of them, and will take its reply to mean that they are in the file.
    pub must_write: bool,
    pub must_sync: bool,
    /// Nobody may see them before that sync.
    pub is_hidden: bool,
    /// The time, if the file is to note it.
    pub stamp: Option<UnixMs>,
}

/// The positions that the log must reach before a batch's writers are answered, or 0.
#[derive(Default)]
struct Needs {
    written: u64,
    synced: u64,
    /// Where its writes begin, if they are hidden.
    hidden_from: Option<u64>,
    writers: Vec<ClientHandle>,
}

impl Writes {
    /// Also says whether the log must be flushed.
    fn append_to(mut self, server_state: &ServerState) -> (Needs, bool) {
        let log = &server_state.persistence.aof.log;
        let hidden_from =
            (self.is_hidden && self.entry.has_any_for(Targets::FILE)).then(|| log.appended());
        if self.entry.has_any_for(Targets::REPLICAS) {
            server_state.replication.append(&mut self.entry, hidden_from);
        }
        let has_appended = log.append(self.entry, self.stamp, self.is_hidden);
        if self.must_sync {
            log.join_group(self.writers.len());
        }
        self.at_turn.into_iter().for_each(|callback| callback());
        let end_if = |must| if must { log.appended() } else { 0 };
        let (written, synced) = (end_if(self.must_write), end_if(self.must_sync));
        (
            Needs { written, synced, hidden_from, writers: self.writers },
            has_appended || self.must_sync,
        )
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
    waiting: VecDeque<(Needs, Mail)>,
    /// Batches that were let out before they were written.
    unwritten: VecDeque<Needs>,
    /// Some of what waits, here or behind it, has nothing to do with the disk.
    holds_up_readers: bool,
    /// The keys of hidden writes that were disowned, and where in the log the last of those ends.
    unlogged: Option<(Arc<UnloggedKeys>, u64)>,
}

impl Queue {
    fn release(&mut self, log: &Log, post: &mut impl FnMut(usize, Message)) {
        let (has_failed, written, synced) = (log.has_failed(), log.written(), log.synced());
        self.unlogged.take_if(|(_, end)| *end <= synced);
        let is_safe = |needs: &Needs| needs.written <= written && needs.synced <= synced;
        while let Some(needs) = self.unwritten.pop_front_if(|needs| is_safe(needs) || has_failed) {
            // Their replies are past changing.
            let verdict = if is_safe(&needs) { Message::Logged } else { Message::Disconnect };
            needs.writers.into_iter().for_each(|writer| post(0, verdict(writer)));
        }
        let may_go_ahead = |needs: &Needs| {
            self.holds_up_readers
                && needs.synced <= synced
                && log.unwritten() < budget::size()
                && log.is_slow()
        };
        let may_go =
            |(needs, _): &mut (Needs, _)| is_safe(needs) || has_failed || may_go_ahead(needs);
        while let Some((needs, mail)) = self.waiting.pop_front_if(may_go) {
            let is_lost = has_failed && !is_safe(&needs);
            if !has_failed && !is_safe(&needs) {
                self.unwritten.push_back(Needs { writers: Vec::new(), ..needs });
            }
            if let Some(latest) = self.unwritten.back_mut() {
                needs.writers.iter().for_each(|&it| post(0, Message::AwaitLog(it)));
                latest.writers.extend(needs.writers);
            }
            if let Some(start) = needs.hidden_from.filter(|_| is_lost) {
                Self::note_unlogged(&mut self.unlogged, log, start..needs.synced);
                disconnect_recipients(&mail, |_| true, post);
            }
            // One with writes that are not hidden was promised nothing, and its replies must stand.
            let unlogged = self.unlogged.as_ref().filter(|_| needs.written == 0);
            if unlogged.is_some() {
                disconnect_recipients(&mail, |bundle| bundle.may_have_data, post);
            }
            for (core, message) in mail {
                match message {
                    Message::Answer(batch) if is_lost => post(core, Message::Disown(batch)),
                    Message::Answer(batch) if let Some((keys, _)) = unlogged => {
                        post(core, Message::Withhold(batch, Arc::clone(keys)))
                    }
                    // A blocked client's pop is a write like any other.
                    Message::Deliver(Delivery::Served(owner)) if is_lost => {
                        post(core, Message::Disconnect(owner))
                    }
                    _ => post(core, message),
                }
            }
        }
        self.holds_up_readers &= !(self.waiting.is_empty() && self.early.is_empty());
    }

    #[cold]
    fn note_unlogged(
        unlogged: &mut Option<(Arc<UnloggedKeys>, u64)>,
        log: &Log,
        range: Range<u64>,
    ) {
        let (keys, end) = unlogged.get_or_insert_default();
        *end = range.end;
        Arc::make_mut(keys).add(log.copy_unsynced(range).as_deref());
    }
}

/// Pushes that may tell of an unlogged write can neither be sent nor be left out unnoticed. Whoever
/// was to get them is closed first, and so knows that it may have missed some.
#[cold]
fn disconnect_recipients(
    mail: &Mail,
    may_tell: fn(&Bundle) -> bool,
    post: &mut impl FnMut(usize, Message),
) {
    let mut recipients = BTreeMap::new();
    for (_, message) in mail {
        if let Message::Deliver(Delivery::Pushes { bundle, is_late: false, .. }) = message
            && may_tell(bundle)
        {
            let owners = bundle.pushes.iter().flat_map(|push| push.to.iter());
            recipients.extend(owners.map(|&owner| (owner.id, owner)));
        }
    }
    recipients.into_values().for_each(|owner| post(0, Message::Disconnect(owner)));
}

impl Sequencer {
    pub fn hand_in(
        &self,
        turn: u64,
        (mail, writes): (Mail, Option<Writes>),
        server_state: &ServerState,
        mut post: impl FnMut(usize, Message),
    ) {
        let (mut queue, log) = (self.queue.lock().unwrap(), &server_state.persistence.aof.log);
        if turn != queue.next_turn {
            queue.early.insert(turn, (mail, writes));
            return;
        }
        let (mut due, mut must_flush) = (Some((mail, writes)), false);
        while let Some((mail, writes)) = due {
            let (needs, has_work) = writes.map(|it| it.append_to(server_state)).unwrap_or_default();
            must_flush |= has_work;
            queue.waiting.push_back((needs, mail));
            let next_turn = queue.next_turn + 1;
            (queue.next_turn, due) = (next_turn, queue.early.remove(&next_turn));
        }
        queue.release(log, &mut post);
        drop(queue);
        if must_flush && log.flush() {
            self.release(log, post);
        }
    }

    /// Posts the mail that no longer waits for the disk.
    pub fn release(&self, log: &Log, mut post: impl FnMut(usize, Message)) {
        self.queue.lock().unwrap().release(log, &mut post);
    }

    /// Like `release`, for a core that has readers behind its held batches.
    pub fn release_for_readers(&self, log: &Log, mut post: impl FnMut(usize, Message)) {
        let queue = &mut self.queue.lock().unwrap();
        queue.holds_up_readers = true;
        queue.release(log, &mut post);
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
