//! A connection that never blocks, for a thread that polls a few of its own: the bus, a slot migration,
//! or a sentinel.

use super::tls::Session;
use minium_base::UnixMs;
use rustix::event::PollFlags;
use socket2::Socket;
use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};

/// So that one busy link does not starve the rest.
const MAX_READ_AT_ONCE: u64 = 1 << 20;
const BYTES_KEPT: usize = 64 << 10;

pub struct Link {
    pub socket: Socket,
    tls: Option<Session>,
    pub is_connecting: bool,
    pub opened: UnixMs,
    pub last_heard: UnixMs,
    pub inbox: Vec<u8>,
    pub outbox: VecDeque<u8>,
}

fn unless_blocked(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| if error.kind() == ErrorKind::WouldBlock { Ok(()) } else { Err(error) })
}

impl Link {
    pub fn new(socket: Socket, tls: Option<Session>, is_connecting: bool, now: UnixMs) -> Self {
        Self {
            socket,
            tls,
            is_connecting,
            opened: now,
            last_heard: now,
            inbox: Vec::new(),
            outbox: VecDeque::new(),
        }
    }

    /// The peer's, and this node's own.
    pub fn hosts(&self) -> io::Result<[String; 2]> {
        let host = |address: socket2::SockAddr| {
            address.as_socket().map(|it| it.ip().to_canonical().to_string())
        };
        Ok([self.socket.peer_addr()?, self.socket.local_addr()?]
            .map(|address| host(address).unwrap_or_default()))
    }

    /// Whether the last `flush` has left something for the socket.
    pub fn has_output(&self) -> bool {
        self.tls.as_ref().map_or(!self.outbox.is_empty(), |session| session.wants_write())
    }

    pub fn interest(&self) -> PollFlags {
        if self.is_connecting || self.has_output() {
            PollFlags::IN | PollFlags::OUT
        } else {
            PollFlags::IN
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        let outcome = if self.is_connecting { Ok(()) } else { self.write_all() };
        if self.outbox.is_empty() {
            self.outbox.shrink_to(BYTES_KEPT);
        }
        unless_blocked(outcome)
    }

    fn write_all(&mut self) -> io::Result<()> {
        loop {
            let bytes = self.outbox.as_slices().0;
            let len = match &mut self.tls {
                Some(session) => {
                    while session.wants_write() {
                        session.write_tls(&mut self.socket)?;
                    }
                    session.writer().write(bytes)?
                }
                None if bytes.is_empty() => 0,
                None => self.socket.write(bytes)?,
            };
            if len == 0 {
                return Ok(());
            }
            self.outbox.drain(..len);
        }
    }

    /// Adds some of what has arrived to the inbox.
    pub fn fill(&mut self) -> io::Result<()> {
        unless_blocked(self.read_some())
    }

    fn read_some(&mut self) -> io::Result<()> {
        let Some(session) = &mut self.tls else {
            let len = (&self.socket).take(MAX_READ_AT_ONCE).read_to_end(&mut self.inbox)?;
            return if len as u64 == MAX_READ_AT_ONCE {
                Ok(())
            } else {
                Err(ErrorKind::UnexpectedEof.into())
            };
        };
        if session.read_tls(&mut self.socket)? == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        session.process_new_packets().map_err(io::Error::other)?;
        session.reader().read_to_end(&mut self.inbox).and(Err(ErrorKind::UnexpectedEof.into()))
    }

    /// Shows `consume` all that has arrived, even if the link then fails. It says how much it used.
    pub fn receive(&mut self, consume: impl FnOnce(&[u8]) -> io::Result<usize>) -> io::Result<()> {
        let outcome = self.fill();
        let used = consume(&self.inbox)?;
        self.inbox.drain(..used);
        if self.inbox.is_empty() {
            self.inbox.shrink_to(BYTES_KEPT);
        }
        outcome
    }
}
