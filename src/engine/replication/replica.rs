//! One replica, as its primary sees it.

use super::Backlog;
use minium_base::config::Config;
use minium_base::{UnixMs, log};
use minium_keyspace::waiters::ClientHandle;
use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

/// What a connection says of itself with REPLCONF, before it asks for the stream.
#[derive(Clone, Default)]
pub struct Greeting {
    pub host: String,
    pub port: u16,
    /// It can take a snapshot whose size is not announced.
    pub takes_end_mark: bool,
    /// It can take a new id with a partial resync.
    pub takes_new_id: bool,
    /// It can take the snapshot on a second connection, in Redis's way or in Valkey's.
    pub takes_rdb_channel: bool,
    pub takes_dual_channel: bool,
    /// This is that second connection.
    pub is_snapshot_channel: bool,
    /// The id of the other of the two, for as long as that is listed.
    pub partner: Option<u64>,
    pub wants_snapshot_only: bool,
    pub wants_functions_only: bool,
    /// It asked with SYNC, and so acknowledges nothing.
    pub is_old: bool,
}

/// Its address, for the log.
impl fmt::Display for Greeting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host.escape_debug(), self.port)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    /// For its second connection to come, and for the snapshot on that to begin.
    Pairing,
    /// It is sent the stream, and keeps that until it has loaded the snapshot from its partner.
    Buffering,
    /// For a snapshot to begin.
    Waiting,
    /// One has begun, and its offset is not known yet.
    Starting,
    /// The snapshot is being written to a file.
    Saving,
    Sending,
    /// It cannot find the end mark if anything follows that, so the stream waits for its first ACK.
    Loading,
    Online,
    /// It is closed once its queue is sent.
    Finished,
    Dropped,
}

/// A limit below the backlog's size would turn away every partial resync, so it is raised.
pub fn hard_limit(config: &Config) -> usize {
    config.client_output_buffer_limit.replica.most_bytes().max(config.repl_backlog_size)
}

pub struct Replica {
    pub owner: ClientHandle,
    pub greeting: Greeting,
    pub phase: Phase,
    /// What goes before the stream.
    queue: VecDeque<Arc<[u8]>>,
    queued: usize,
    /// The next offset to send. The backlog keeps everything from there on.
    pub next: Option<u64>,
    /// Where the stream stood when its snapshot was taken.
    pub snapshot_offset: u64,
    pub acked: u64,
    /// It has acknowledged the stream, and so has loaded any snapshot.
    pub is_in_step: bool,
    /// Modules have been told that it is online.
    is_announced: bool,
    /// The whole of its snapshot has been queued.
    pub has_snapshot: bool,
    /// How much it has in its append-only file, on disk.
    pub synced: u64,
    /// When it last spoke, or took more of its snapshot.
    pub last_heard: UnixMs,
    over_soft_limit_since: Option<UnixMs>,
}

impl Replica {
    /// With `next`, it goes on from that offset.
    pub fn new(
        owner: ClientHandle,
        greeting: Greeting,
        phase: Phase,
        next: Option<u64>,
        now: UnixMs,
    ) -> Self {
        Self {
            owner,
            greeting,
            phase,
            queue: VecDeque::new(),
            queued: 0,
            next,
            snapshot_offset: 0,
            acked: 0,
            is_in_step: false,
            is_announced: false,
            has_snapshot: false,
            synced: 0,
            last_heard: now,
            over_soft_limit_since: None,
        }
    }

    pub fn is_online(&self) -> bool {
        matches!(self.phase, Phase::Loading | Phase::Online) && self.queue.is_empty()
    }

    /// Tells modules that it has come online, or gone, unless they know.
    pub fn announce(&mut self, is_online: bool) {
        if std::mem::replace(&mut self.is_announced, is_online) != is_online {
            minium_modules::events::post(minium_modules::Event::Replica { is_online });
        }
    }

    /// Gives it up, and logs why unless it was over already.
    pub fn lose(&mut self, cause: &str) {
        if !matches!(self.phase, Phase::Dropped | Phase::Finished) {
            log::warning(format_args!("Lost the replica {}, as {cause}", self.greeting));
        }
        self.reset(Phase::Dropped);
    }

    pub fn queued(&self) -> usize {
        self.queued
    }

    pub fn enqueue(&mut self, bytes: Arc<[u8]>) {
        self.queued += bytes.len();
        self.queue.push_back(bytes);
    }

    pub fn enqueue_first(&mut self, bytes: Arc<[u8]>) {
        self.queued += bytes.len();
        self.queue.push_front(bytes);
    }

    /// Moves to a phase in which nothing that was queued or kept for it is of use.
    pub fn reset(&mut self, phase: Phase) {
        (self.phase, self.queue, self.queued, self.next) = (phase, VecDeque::new(), 0, None);
    }

    /// How much it has yet to be sent.
    pub fn owed(&self, backlog: &Backlog) -> usize {
        self.queued + self.next.map_or(0, |next| (backlog.end() - next) as usize)
    }

    /// Hands about `room` bytes to `out`, and says whether it has more that is ready. It
    /// shows nothing of the stream from `sendable` on.
    pub fn feed(
        &mut self,
        (backlog, sendable): (&Backlog, u64),
        (mut room, now): (usize, UnixMs),
        mut out: impl FnMut(&[u8]),
    ) -> bool {
        while self.phase != Phase::Starting && self.snapshot_offset <= sendable {
            let stream =
                self.next.filter(|_| matches!(self.phase, Phase::Online | Phase::Buffering));
            let bytes = match (self.queue.front(), stream) {
                (Some(piece), _) => piece,
                (None, Some(next)) if next < backlog.end().min(sendable) => {
                    let bytes = backlog.from(next);
                    &bytes[..(bytes.len() as u64).min(sendable - next) as usize]
                }
                _ => break,
            };
            if room == 0 {
                return true;
            }
            out(bytes);
            let len = bytes.len();
            room = room.saturating_sub(len);
            if self.queue.pop_front().is_none() {
                self.next = stream.map(|next| next + len as u64);
            } else {
                self.queued -= len;
                self.last_heard = if self.phase == Phase::Waiting { self.last_heard } else { now };
            }
        }
        false
    }

    pub fn is_over_hard_limit(&self, backlog: &Backlog, config: &Config) -> bool {
        self.owed(backlog) > hard_limit(config)
    }

    /// Why it must be dropped, if time has run out for it.
    pub fn overdue(
        &mut self,
        backlog: &Backlog,
        config: &Config,
        now: UnixMs,
    ) -> Option<&'static str> {
        let limit = config.client_output_buffer_limit.replica;
        let is_over =
            limit.soft > 0 && self.owed(backlog) > limit.soft.max(config.repl_backlog_size);
        let since = &mut self.over_soft_limit_since;
        *since = is_over.then(|| since.unwrap_or(now));
        if since.is_some_and(|since| (now - since) / 1000 > limit.soft_seconds as i64) {
            return Some("it was over client-output-buffer-limit");
        }
        let is_expected = match self.phase {
            Phase::Waiting | Phase::Starting | Phase::Saving | Phase::Dropped => false,
            Phase::Pairing | Phase::Buffering => self.greeting.partner.is_none(),
            _ => !self.queue.is_empty() || self.is_online() && !self.greeting.is_old,
        };
        let is_silent = (now - self.last_heard) / 1000 > config.repl_timeout as i64;
        (is_expected && is_silent).then_some("it was silent for longer than repl-timeout")
    }
}
