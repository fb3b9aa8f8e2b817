//! Reads and parses the primary's stream, while the cores apply what came before.

use super::chunk::{Chunk, Source};
use super::wire::{Reader, outdated, unusable};
use crate::engine::replication::{History, Position};
use crate::engine::{BackgroundHost, durability};
use crate::persistence::plan::Planner;
use minium_base::memory::{Account, budget};
use std::collections::VecDeque;
use std::convert::Infallible;
use std::io::{self, ErrorKind, Read};
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

const ACK_INTERVAL: Duration = Duration::from_secs(1);
const DISK_POLL: Duration = Duration::from_millis(1);
const READ_BYTES: usize = 128 << 10;
/// One fewer than a worker has in flight, which leaves room for its clients' batch.
const MAX_CHUNKS_IN_FLIGHT: usize = 3;

/// A replica cannot refuse a write, so it takes none while its disk is failing.
pub fn check_disk(host: &dyn BackgroundHost) -> io::Result<()> {
    let config = host.config();
    match durability::check_disk(host, &config) {
        Err(_) if !config.replica_ignore_disk_write_errors => {
            Err(io::Error::other("the disk is failing; see replica-ignore-disk-write-errors"))
        }
        _ => Ok(()),
    }
}

pub struct Stream<'r, 'a> {
    reader: &'r mut Reader<'a>,
    source: Arc<Source>,
    planner: Planner,
    /// Where the last chunk that was sent ends.
    offset: u64,
    /// The latest chunks, some of which may be done.
    sent: VecDeque<Receiver<Infallible>>,
    is_acknowledged: bool,
    last_ack: (Instant, u64),
}

impl<'r, 'a> Stream<'r, 'a> {
    pub fn new(
        reader: &'r mut Reader<'a>,
        source: Source,
        Position { offset, db }: Position,
        is_acknowledged: bool,
    ) -> Self {
        let (planner, source) = (Planner::for_stream(&source.host.config(), db), Arc::new(source));
        let (sent, last_ack) = (VecDeque::new(), (Instant::now(), 0));
        Self { reader, source, planner, offset, sent, is_acknowledged, last_ack }
    }

    /// Returns once the link has failed, and all that it brought is applied.
    pub fn follow(mut self) -> io::Result<Infallible> {
        let _account = Account::Journal.enter();
        self.reader.get_mut().is_blocking = false;
        let Err(failure) = self.read_and_send();
        self.await_chunks(0);
        let Some(fault) = self.source.fault.get() else { return Err(failure) };
        // After a command has failed, the data belongs to no history.
        let replication = &self.source.host.server_state().replication;
        if let Some(mut state) = replication.state_in(self.source.epoch) {
            (state.history, state.applied) = (History::default(), None);
            state.restart_stream(0, false);
        }
        Err(unusable(fault.clone()))
    }

    fn read_and_send(&mut self) -> io::Result<Infallible> {
        self.acknowledge(true)?;
        let (mut buffer, mut piece, mut next_look) = (Vec::new(), vec![0; READ_BYTES], None);
        loop {
            match self.reader.read(&mut piece) {
                Ok(len) => buffer.extend_from_slice(&piece[..len]),
                Err(error) if error.kind() == ErrorKind::WouldBlock => next_look = None,
                Err(error) => return Err(error),
            }
            let start = Instant::now();
            if next_look.is_some_and(|next_look| start < next_look) {
                continue;
            }
            let (plan, damage) = self.planner.take(&mut buffer);
            // Looking through a huge unfinished transaction after every read would take quadratic time.
            next_look = (buffer.len() > 8 * READ_BYTES).then(|| start + 5 * start.elapsed());
            let (first, wants_ack) = (self.offset, plan.as_ref().is_some_and(|it| it.wants_ack));
            if let Some(plan) = plan {
                self.await_chunks(MAX_CHUNKS_IN_FLIGHT - 1);
                self.check_chunks()?;
                self.await_disk()?;
                self.offset += plan.bytes.len() as u64;
                let end = Position { offset: self.offset, db: self.planner.db };
                self.sent.push_back(Chunk::send(&self.source, plan, end));
            }
            if let Some((at, cause)) = damage {
                return Err(unusable(format!("at offset {} of the stream, {cause}", first + at)));
            }
            if wants_ack {
                self.await_chunks(0);
            }
            self.acknowledge(wants_ack)?;
        }
    }

    /// Returns once no more than `most` are unfinished.
    fn await_chunks(&mut self, most: usize) {
        let excess = self.sent.len().saturating_sub(most);
        self.sent.drain(..excess).for_each(|chunk| _ = chunk.recv());
    }

    fn check_chunks(&self) -> io::Result<()> {
        self.source.fault.get().map_or(Ok(()), |fault| Err(unusable(fault.clone())))
    }

    /// Takes no more while the log is far behind, well before that would hold up readers.
    fn await_disk(&mut self) -> io::Result<()> {
        let server_state = self.source.host.server_state();
        let log = &server_state.persistence.aof.log;
        while log.unwritten() > budget::size() / 2 && !log.has_failed() {
            server_state.replication.state_in(self.source.epoch).map(drop).ok_or_else(outdated)?;
            self.reader.get_mut().keep_alive();
            std::thread::sleep(DISK_POLL);
        }
        check_disk(&*self.source.host)
    }

    fn acknowledge(&mut self, is_asked: bool) -> io::Result<()> {
        let (server_state, now) = (self.source.host.server_state(), Instant::now());
        let aof = &server_state.persistence.aof;
        let is_logged = aof.state().is_whole();
        let mut state =
            server_state.replication.state_in(self.source.epoch).ok_or_else(outdated)?;
        let offset = state.backlog.end();
        let synced = if is_logged { state.link.synced_offset(aof.log.synced()) } else { 0 };
        drop(state);
        // Whatever has failed before that offset is known by now.
        self.check_chunks()?;
        let (last_time, last_synced) = self.last_ack;
        if !is_asked && synced == last_synced && now - last_time < ACK_INTERVAL {
            return Ok(());
        }
        self.last_ack = (now, synced);
        self.source.client_info.set_last_active(self.source.host.now());
        if !self.is_acknowledged {
            return Ok(());
        }
        let (offset, synced) = (offset.to_string(), synced.to_string());
        let words = [b"REPLCONF", &b"ACK"[..], offset.as_bytes(), b"FACK", synced.as_bytes()];
        self.reader.get_mut().send(&words[..if is_logged { 5 } else { 3 }])
    }
}
