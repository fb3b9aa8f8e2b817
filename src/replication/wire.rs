//! A replica's connection to its primary.

use crate::engine::BackgroundHost;
use minium_base::config::Config;
use minium_keyspace::journal::write_command;
use minium_net::dial::Channel;
use std::collections::VecDeque;
use std::fmt;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

/// How long a read waits before the link sees to its other duties.
pub const TICK: Duration = Duration::from_millis(100);
pub const RETRY_DELAY: Duration = Duration::from_secs(1);
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_millis(500);
const LONGEST_LINE: u64 = 64 << 10;
const READ_AHEAD_BLOCK: usize = 256 << 10;

pub struct Wire<'a> {
    pub host: &'a dyn BackgroundHost,
    pub epoch: u64,
    channel: Channel,
    last_heard: Instant,
    /// A read waits for up to `repl-timeout`, and does not fail with `WouldBlock` after a tick.
    pub is_blocking: bool,
    /// What `read_ahead` has taken from the socket, which reads are given first.
    ahead: VecDeque<VecDeque<u8>>,
}

pub type Reader<'a> = BufReader<Wire<'a>>;

/// A failure that trying again would only repeat. No error of the system's is taken for one.
#[derive(Debug)]
struct Unusable(String);

impl fmt::Display for Unusable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Unusable {}

pub fn unusable(cause: String) -> io::Error {
    io::Error::other(Unusable(cause))
}

pub fn is_unusable(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|inner| inner.is::<Unusable>())
}

pub fn outdated() -> io::Error {
    io::Error::other("the server's role has changed")
}

pub fn dial(primary: (&str, u16), config: &Config) -> io::Result<Channel> {
    let timeout = Duration::from_secs(config.repl_timeout as u64);
    Channel::open(primary, config.tls_replication, config, timeout)
}

impl Drop for Wire<'_> {
    fn drop(&mut self) {
        if !self.ahead.is_empty() {
            self.note_buffered(0);
        }
    }
}

impl<'a> Wire<'a> {
    pub fn new(
        host: &'a dyn BackgroundHost,
        epoch: u64,
        channel: Channel,
    ) -> io::Result<Reader<'a>> {
        channel.socket.set_read_timeout(Some(TICK))?;
        let (last_heard, ahead) = (Instant::now(), VecDeque::new());
        Ok(BufReader::new(Self { host, epoch, channel, last_heard, is_blocking: true, ahead }))
    }

    pub fn send(&mut self, words: &[&[u8]]) -> io::Result<()> {
        let mut request = Vec::new();
        write_command(&mut request, words, &[]);
        self.channel.write_all(&request).and_then(|()| self.channel.flush())
    }

    /// For a replica that is not reading: tells the primary that it is still there, and does not
    /// count the time as the primary's silence.
    pub fn keep_alive(&mut self) {
        if self.last_heard.elapsed() >= KEEP_ALIVE_INTERVAL {
            self.excuse_silence();
            self.send_empty_line();
        }
    }

    pub fn excuse_silence(&mut self) {
        self.last_heard = Instant::now();
    }

    fn send_empty_line(&mut self) {
        // The next read finds out if the connection has gone.
        _ = self.channel.write_all(b"\n").and_then(|()| self.channel.flush());
    }

    /// Keeps about `limit` bytes at most of what arrives, until `is_over`. A failure is left for the
    /// read that comes to it.
    pub fn read_ahead(&mut self, limit: usize, is_over: &AtomicBool) {
        let (mut piece, mut last_sent) = (vec![0; READ_AHEAD_BLOCK], Instant::now());
        let (was_blocking, mut kept) = (std::mem::replace(&mut self.is_blocking, false), 0);
        while !is_over.load(SeqCst) {
            if last_sent.elapsed() >= KEEP_ALIVE_INTERVAL {
                last_sent = Instant::now();
                self.send_empty_line();
            }
            // The snapshot's connection shows whether the primary is there.
            self.excuse_silence();
            match (kept < limit).then(|| self.receive(&mut piece, false)) {
                Some(Ok(len)) => {
                    match self.ahead.back_mut().filter(|last| last.len() + len <= last.capacity()) {
                        Some(last) => last,
                        None => self.ahead.push_back_mut(VecDeque::with_capacity(piece.len())),
                    }
                    .extend(&piece[..len]);
                    kept = self.ahead.len() * READ_AHEAD_BLOCK;
                    self.note_buffered(kept);
                }
                Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => {}
                Some(Err(_)) => break,
                None => std::thread::sleep(TICK),
            }
        }
        self.is_blocking = was_blocking;
    }

    fn note_buffered(&self, bytes: usize) {
        if let Some(mut state) = self.host.server_state().replication.state_in(self.epoch) {
            state.link.buffered = bytes;
            state.counts.buffered_peak = state.counts.buffered_peak.max(bytes);
        }
    }

    /// `is_progress` if what comes may be of a snapshot.
    fn receive(&mut self, buffer: &mut [u8], is_progress: bool) -> io::Result<usize> {
        loop {
            let outcome = self.channel.read(buffer);
            let mut state =
                self.host.server_state().replication.state_in(self.epoch).ok_or_else(outdated)?;
            match outcome {
                Ok(0) => return Err(io::Error::other("the primary closed the connection")),
                Ok(len) => {
                    (self.last_heard, state.link.last_heard) = (Instant::now(), self.host.now());
                    state.link.transfer.0 += if is_progress { len as u64 } else { 0 };
                    state.counts.bytes_in += len as u64;
                    return Ok(len);
                }
                Err(error)
                    if !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
                {
                    return Err(error);
                }
                Err(_)
                    if self.last_heard.elapsed().as_secs() > state.config.repl_timeout as u64 =>
                {
                    return Err(io::Error::other(
                        "the primary was silent for longer than repl-timeout",
                    ));
                }
                Err(_) if self.is_blocking => {}
                Err(_) => return Err(ErrorKind::WouldBlock.into()),
            }
        }
    }
}

impl Read for Wire<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(block) = self.ahead.front_mut() else { return self.receive(buffer, true) };
        let len = block.read(buffer)?;
        if block.is_empty() {
            self.ahead.pop_front();
            self.note_buffered(self.ahead.len() * READ_AHEAD_BLOCK);
            self.excuse_silence();
        }
        Ok(len)
    }
}

/// The next line that is not empty.
pub fn read_line(reader: &mut Reader<'_>) -> io::Result<String> {
    let mut line = Vec::new();
    while line.trim_ascii().is_empty() {
        line.clear();
        reader.take(LONGEST_LINE).read_until(b'\n', &mut line)?;
    }
    Ok(String::from_utf8_lossy(line.trim_ascii()).into())
}

pub fn call(reader: &mut Reader<'_>, words: &[&[u8]]) -> io::Result<String> {
    reader.get_mut().send(words)?;
    read_line(reader)
}

pub fn unexpected(request: &str, reply: &str) -> io::Error {
    io::Error::other(format!(
        "the primary answered {request} with {:.200}",
        reply.escape_debug().to_string()
    ))
}
