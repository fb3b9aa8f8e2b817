//! A migration's connection with the other node.

use super::attempt::{Attempt, Outcome, lasting, passing};
use crate::engine::slot_migrations::SharedConnection;
use crate::engine::table::{self, Naming, Property};
use crate::engine::{BackgroundHost, Command};
use crate::persistence::plan;
use minium_base::integer;
use minium_keyspace::journal::write_command;
use minium_keyspace::waiters::ClientHandle;
use minium_net::Stream;
use minium_net::dial::Channel;
use minium_net::link::Link;
use rustix::event::{PollFd, Timespec, poll};
use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

/// The longest that a thread waits before it looks whether its migration is still on.
pub const TICK: Duration = Duration::from_millis(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const LONGEST_LINE: usize = 4096;

pub struct Wire {
    attempt: Attempt,
    link: Link,
    /// The client that it is to this server, if the other node called.
    client: Option<ClientHandle>,
    /// How much of the inbox has been dealt with.
    used: usize,
    /// Why nothing more will arrive.
    ending: Option<String>,
    /// When something last arrived, or the other node made room for more.
    last_active: Instant,
    pub bytes_sent: u64,
    pub bytes_used: u64,
}

/// A whole command at the front of the unread bytes.
pub struct Request {
    /// `None` if it changes nothing, as a PING does.
    pub command: Option<&'static Command>,
    pub words: Vec<Range<usize>>,
    pub len: usize,
}

impl Request {
    pub fn is_signal(&self) -> bool {
        self.command.is_some_and(|command| command.has(Property::SteersMigration))
    }
}

/// The words of a CLUSTER SYNCSLOTS after its names, the first in lower case.
pub type Signal = Vec<String>;

impl Drop for Wire {
    fn drop(&mut self) {
        _ = self.link.flush();
        self.client.inspect(|client| self.attempt.host.disconnect(*client));
    }
}

/// Closes the connections that a migration has been sent and has not taken.
pub struct Arrivals(pub Receiver<SharedConnection>, pub Arc<dyn BackgroundHost>);

impl Drop for Arrivals {
    fn drop(&mut self) {
        self.0.try_iter().for_each(|(client, _)| self.1.disconnect(client));
    }
}

impl Wire {
    fn new(
        attempt: &Attempt,
        Stream { socket, tls }: Stream,
        client: Option<ClientHandle>,
    ) -> Self {
        Self {
            attempt: attempt.clone(),
            link: Link::new(socket, tls.map(|session| *session), false, attempt.host.now()),
            client,
            used: 0,
            ending: None,
            last_active: Instant::now(),
            bytes_sent: 0,
            bytes_used: 0,
        }
    }

    pub fn dial(attempt: &Attempt, (name, port): &(String, u16)) -> Outcome<Self> {
        let config = attempt.host.config();
        let channel =
            Channel::open((name, *port), config.tls_replication, &config, CONNECT_TIMEOUT);
        let stream = channel.and_then(Channel::into_stream);
        let stream =
            stream.map_err(|error| passing(format!("no connection to {name}:{port}: {error}")))?;
        Ok(Self::new(attempt, stream, None))
    }

    /// Waits for a worker to hand over the connection on which the other node has called.
    pub fn accept(attempt: &Attempt, arrivals: &Arrivals) -> Outcome<Self> {
        let started = Instant::now();
        loop {
            match arrivals.0.recv_timeout(TICK) {
                Ok((client, Ok(stream))) => return Ok(Self::new(attempt, stream, Some(client))),
                Ok((client, Err(error))) => {
                    attempt.host.disconnect(client);
                    return Err(passing(error));
                }
                Err(RecvTimeoutError::Timeout) if started.elapsed() < 2 * CONNECT_TIMEOUT => {
                    attempt.check()?
                }
                Err(_) => return Err(passing("the other node's connection did not come")),
            }
        }
    }

    /// Queues a reply that has one line.
    pub fn reply(&mut self, line: &str) {
        self.link.outbox.extend([line.as_bytes(), b"\r\n"].concat());
    }

    /// Queues whole commands.
    pub fn send(&mut self, commands: &[u8]) {
        let mut queue = |bytes: &[u8]| {
            self.link.outbox.extend(bytes);
            self.bytes_sent += bytes.len() as u64;
        };
        match table::aliases() {
            Some(aliases) => aliases.apply(commands, false, &mut queue),
            None => queue(commands),
        }
    }

    pub fn send_words(&mut self, first: &[&[u8]], rest: &[&[u8]]) {
        let mut bytes = Vec::new();
        write_command(&mut bytes, first, rest);
        self.send(&bytes);
    }

    /// Queues a CLUSTER SYNCSLOTS.
    pub fn signal(&mut self, words: &[impl AsRef<str>]) {
        let words = Vec::from_iter(words.iter().map(|word| word.as_ref().as_bytes()));
        self.send_words(&[b"CLUSTER", b"SYNCSLOTS"], &words);
    }

    pub fn unsent(&self) -> usize {
        self.link.outbox.len()
    }

    pub fn unread(&self) -> &[u8] {
        &self.link.inbox[self.used..]
    }

    pub fn consume(&mut self, len: usize) {
        self.used += len;
        self.bytes_used += len as u64;
        if self.used > self.link.inbox.len() / 2 {
            self.link.inbox.drain(..std::mem::take(&mut self.used));
        }
    }

    /// Sends what the socket takes. A failure shows in `check`, since whole commands may have come first.
    pub fn flush(&mut self) {
        let was_full = self.link.has_output() && self.unsent() > LONGEST_LINE;
        let (before, outcome) = (self.unsent(), self.link.flush());
        if was_full && self.unsent() < before {
            self.last_active = Instant::now();
        }
        self.note(outcome);
    }

    /// Takes in what has arrived, until `most` bytes are unread.
    pub fn receive(&mut self, most: usize) {
        while self.unread().len() < most && self.ending.is_none() {
            let (before, outcome) = (self.link.inbox.len(), self.link.fill());
            self.note(outcome);
            if self.link.inbox.len() == before {
                break;
            }
            self.last_active = Instant::now();
            self.attempt.migration.progress().last_heard = self.attempt.host.now();
        }
    }

    fn note(&mut self, outcome: std::io::Result<()>) {
        if let Err(error) = outcome {
            self.ending.get_or_insert_with(|| format!("the connection was lost: {error}"));
        }
    }

    /// For a time when the other node has had nothing to say.
    pub fn forgive_silence(&mut self) {
        self.last_active = Instant::now();
    }

    pub fn check_open(&self) -> Outcome {
        self.ending.as_ref().map_or(Ok(()), |cause| Err(passing(cause)))
    }

    /// Waits for up to `timeout` for the socket, unless that, or the migration, is over.
    pub fn wait(&mut self, timeout: Duration) -> Outcome {
        self.flush();
        self.check_open().and_then(|()| self.attempt.check())?;
        if self.last_active.elapsed().as_secs() > self.attempt.host.config().repl_timeout as u64 {
            return Err(passing("the other node was silent for longer than repl-timeout"));
        }
        let timeout = Timespec { tv_sec: 0, tv_nsec: timeout.min(TICK).subsec_nanos().into() };
        // An interrupted wait is only a shorter one.
        _ = poll(&mut [PollFd::new(&self.link.socket, self.link.interest())], Some(&timeout));
        Ok(())
    }

    /// Waits for the reply to `what`, which must begin with `expected`.
    pub fn expect(&mut self, what: &str, expected: &str) -> Outcome {
        loop {
            self.receive(LONGEST_LINE);
            let Some(end) = memchr::memchr(b'\n', self.unread()) else {
                self.wait(TICK)?;
                continue;
            };
            let line =
                self.unread()[..end.min(LONGEST_LINE)].trim_ascii().escape_ascii().to_string();
            self.consume(end + 1);
            if line.starts_with(expected) {
                return Ok(());
            } else if !line.is_empty() {
                // An error may quote the request, and so a password.
                let shown =
                    if what == "AUTH" { line.split(' ').next().unwrap_or("") } else { &line };
                return Err(passing(format!("the other node answered {what} with {shown:.200}")));
            }
        }
    }

    /// The command that begins `at` so many of the unread bytes, if it is whole.
    pub fn request(&self, at: usize) -> Outcome<Option<Request>> {
        let bytes = self.unread();
        let Some((words, end)) = parse(bytes, at)? else {
            if bytes.len() - at > self.attempt.host.config().client_query_buffer_limit {
                return Err(lasting("a command is longer than client-query-buffer-limit"));
            }
            return Ok(None);
        };
        let texts =
            smallvec::SmallVec::<[_; 16]>::from_iter(words.iter().map(|it| &bytes[it.clone()]));
        let resolve = || plan::resolve(&texts, false, Naming::New).map_err(lasting);
        let command = if texts.is_empty() { None } else { resolve()? };
        Ok(Some(Request { command, words, len: end - at }))
    }

    /// Consumes a request at the front that `is_signal`.
    pub fn take_signal(&mut self, request: &Request) -> Signal {
        let text = |word: &Range<usize>| self.unread()[word.clone()].escape_ascii().to_string();
        let mut signal = Signal::from_iter(request.words[2..].iter().map(text));
        signal[0].make_ascii_lowercase();
        self.consume(request.len);
        signal
    }

    /// For the source, to which only signals mean anything.
    pub fn next_signal(&mut self) -> Outcome<Option<Signal>> {
        self.receive(self.unread().len() + LONGEST_LINE);
        while let Some(request) = self.request(0)? {
            if request.is_signal() {
                return Ok(Some(self.take_signal(&request)));
            }
            self.consume(request.len);
        }
        Ok(None)
    }
}

/// The places of a command's words, and where it ends. An empty line or a status reply has no words.
fn parse(bytes: &[u8], mut at: usize) -> Outcome<Option<(Vec<Range<usize>>, usize)>> {
    let line = |at: &mut usize| {
        let len = memchr::memchr(b'\n', &bytes[*at..])?;
        *at += len + 1;
        Some(bytes[*at - len - 1..*at].trim_ascii_end())
    };
    let count_in = |line: &[u8], kind: &[u8]| {
        let count = line.strip_prefix(kind).and_then(integer::parse);
        count.and_then(|count| usize::try_from(count).ok()).ok_or_else(|| {
            lasting(format!("the other node sent {}", line[..line.len().min(200)].escape_ascii()))
        })
    };
    let count = match line(&mut at) {
        None => return Ok(None),
        Some([] | [b'+', ..]) => 0,
        Some(line) => count_in(line, b"*")?,
    };
    let mut words = Vec::with_capacity(count.min(16));
    for _ in 0..count {
        let Some(len) = line(&mut at).map(|line| count_in(line, b"$")).transpose()? else {
            return Ok(None);
        };
        if bytes.len() - at < len + 2 {
            return Ok(None);
        }
        words.push(at..at + len);
        at += len + 2;
    }
    Ok(Some((words, at)))
}
