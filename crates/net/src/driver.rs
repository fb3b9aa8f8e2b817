//! A core's sockets, whichever transport moves their bytes, and whether or not they are encrypted.

use super::held_output::{HeldOutput, Ready};
use super::sockets::Socket;
use super::tls::{Link, Links};
use super::{Event, Sleep, Stream, Token, Transport, epoll, uring};
use minium_base::bulk::Bulk;
use minium_base::config::IoDriver;
use minium_base::resp::LateReply;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};
use std::collections::BTreeMap;
use std::io;
use std::os::fd::BorrowedFd;

/// `release` copies about this much at most.
const RELEASED_AT_ONCE: usize = 256 << 10;

pub struct Driver {
    transport: Box<dyn Transport>,
    tls: Links,
    held: BTreeMap<Token, HeldOutput>,
}

/// What came of `Driver::release`.
#[derive(Default)]
pub struct Released {
    /// Of late replies.
    pub late_bytes: usize,
    /// More may be ready at once.
    pub is_cut_short: bool,
    pub is_still_held: bool,
}

/// A socket on its way to a driver, with its unsent output.
pub struct Detached {
    socket: Socket<()>,
    tls: Option<Box<Link>>,
    held: Option<HeldOutput>,
}

impl From<Stream> for Detached {
    fn from(stream: Stream) -> Self {
        Self {
            socket: Socket::new(stream.socket.into()),
            tls: stream.tls.map(Link::new),
            held: None,
        }
    }
}

impl Driver {
    /// Starts a driver for the calling thread. `waker` is an eventfd that outlives it.
    /// With `Auto`, the second value says why io_uring was passed over.
    pub fn start(
        choice: IoDriver,
        waker: BorrowedFd<'static>,
    ) -> io::Result<(Self, Option<io::Error>)> {
        let on = |transport| Self { transport, tls: Links::default(), held: BTreeMap::new() };
        let refusal = match choice {
            IoDriver::Epoll => None,
            IoDriver::IoUring | IoDriver::Auto => match uring::Uring::new(waker) {
                Ok(uring) => return Ok((on(Box::new(uring)), None)),
                Err(error) if matches!(choice, IoDriver::Auto) => Some(error),
                Err(error) => {
                    return Err(io::Error::other(format!("io_uring cannot start: {error}")));
                }
            },
        };
        let epoll = epoll::Epoll::new(waker)
            .map_err(|error| io::Error::other(format!("epoll cannot start: {error}")))?;
        Ok((on(Box::new(epoll)), refusal))
    }

    pub fn name(&self) -> &'static str {
        self.transport.name()
    }

    /// Starts receiving, and sending whatever output it has.
    pub fn attach(&mut self, Detached { socket, tls, held }: Detached) -> Token {
        let token = self.transport.attach(socket);
        if let Some(link) = tls {
            self.tls.attach(token, link);
        }
        self.held.extend(held.map(|held| (token, held)));
        token
    }

    /// A socket that is leaving can be detached after the next `flush` and `wait`.
    pub fn set_leaving(&mut self, token: Token, is_leaving: bool) {
        self.transport.set_leaving(token, is_leaving);
    }

    /// Whether the kernel has no operation under way on the socket.
    pub fn can_detach(&self, token: Token) -> bool {
        self.transport.can_detach(token)
    }

    /// Ask `can_detach` first. No more events come for the token.
    pub fn detach(&mut self, token: Token) -> Detached {
        let tls = self.tls.has(token).then(|| self.tls.detach(token));
        Detached { socket: self.transport.detach(token), tls, held: self.held.remove(&token) }
    }

    /// Gives one `Event::Incoming`, once the descriptor is readable. Wait for that before calling again.
    pub fn watch_listeners(&mut self, listeners: BorrowedFd<'static>) {
        self.transport.watch_listeners(listeners);
    }

    /// Stops or resumes receiving. Bytes already on their way may still be delivered.
    pub fn set_paused(&mut self, token: Token, is_paused: bool) {
        self.transport.set_paused(token, is_paused);
    }

    /// A direct socket gives `Readable` events in place of bytes, once those on their way have come.
    /// An encrypted one never does.
    pub fn set_direct(&mut self, token: Token, is_direct: bool) {
        if !self.tls.has(token) {
            self.transport.set_direct(token, is_direct);
        }
    }

    /// After `Readable`, appends up to `most` bytes within the capacity of `bytes`, and counts them.
    /// `None` if the connection is over, which is reported once it is no longer direct.
    pub fn receive(&mut self, token: Token, bytes: &mut Vec<u8>, most: usize) -> Option<usize> {
        let room = &mut bytes.spare_capacity_mut()[..most];
        match rustix::net::recv(self.transport.fd(token), room, RecvFlags::DONTWAIT) {
            Err(Errno::AGAIN | Errno::INTR) => Some(0),
            Err(_) | Ok((_, 0)) => None,
            Ok((_, len)) => {
                // SAFETY: the kernel wrote that many bytes at the start of the spare capacity.
                unsafe { bytes.set_len(bytes.len() + len) };
                Some(len)
            }
        }
    }

    /// While a socket is corked, its output is kept and not sent.
    pub fn set_corked(&mut self, token: Token, is_corked: bool) {
        self.transport.set_corked(token, is_corked);
    }

    /// Lets another thread do all further reading and writing, of a socket whose peer is waiting
    /// for a reply. The token is still to be closed, which ends the connection for both.
    pub fn share(&mut self, token: Token) -> io::Result<Stream> {
        self.transport.set_paused(token, true);
        let socket = self.transport.fd(token).try_clone_to_owned()?.into();
        Ok(Stream { socket, tls: self.tls.has(token).then(|| self.tls.take_session(token)) })
    }

    /// A Unix socket has no such option.
    pub fn set_nodelay(&self, token: Token, sends_at_once: bool) {
        _ = rustix::net::sockopt::set_tcp_nodelay(self.transport.fd(token), sends_at_once);
    }

    /// Where to append bytes for the peer. They are sent from the next `flush` on.
    #[inline]
    pub fn output(&mut self, token: Token) -> &mut Vec<u8> {
        if !self.held.is_empty() && self.held.contains_key(&token) {
            std::hint::cold_path();
            return self.held.entry(token).or_default().back();
        }
        if self.tls.has(token) { self.tls.output(token) } else { self.transport.output(token) }
    }

    /// Appends a bulk string to the output, to be sent from where it is.
    pub fn lend(&mut self, token: Token, bulk: Bulk) {
        if let Some(held) = self.held.get_mut(&token) {
            held.push_bulk(bulk)
        } else if self.tls.has(token) {
            self.tls.lend(token, bulk)
        } else {
            self.transport.lend(token, bulk)
        }
    }

    /// Appends a reply that is still being written. It, and all that follows, wait for `release`.
    pub fn hold_for(&mut self, token: Token, late: LateReply) {
        self.held.entry(token).or_default().push_late(late);
    }

    /// Sends as much of what `hold_for` has held up as is ready.
    pub fn release(&mut self, token: Token) -> Released {
        let (mut released, mut copied) = (Released::default(), 0);
        let Some(mut held) = self.held.remove(&token) else { return released };
        while copied < RELEASED_AT_ONCE {
            let bytes = match held.take_ready() {
                None => break,
                Some(Ready::Bulk(bulk)) => {
                    self.lend(token, bulk);
                    continue;
                }
                Some(Ready::Bytes(bytes)) => bytes,
                Some(Ready::Slice(bytes)) => {
                    released.late_bytes += bytes.len();
                    bytes
                }
            };
            self.output(token).extend_from_slice(&bytes);
            copied += bytes.len();
        }
        if !held.is_empty() {
            (released.is_still_held, released.is_cut_short) = (true, copied >= RELEASED_AT_ONCE);
            self.held.insert(token, held);
        }
        released
    }

    /// How many bytes of output the kernel has yet to take.
    #[inline]
    pub fn unsent(&self, token: Token) -> usize {
        let held = self.held.get(&token).map_or(0, HeldOutput::bytes);
        held + self.tls.unsent(token) + self.transport.unsent(token)
    }

    /// `unsent`, less what is about to go and will not be heard of again unless it fails.
    #[inline]
    pub fn waiting_output(&self, token: Token) -> usize {
        self.unsent(token) - self.transport.submitted(token)
    }

    /// Drops any unsent output. No more events come for the token.
    pub fn close(&mut self, token: Token) {
        self.held.remove(&token);
        if self.tls.has(token) {
            let farewell = self.tls.remove(token);
            if self.transport.unsent(token) == 0 {
                // A peer that has gone, or has stopped reading, does without.
                _ = rustix::net::send(self.transport.fd(token), &farewell, SendFlags::NOSIGNAL);
            }
        }
        self.transport.close(token);
    }

    /// The size of the empty buffers that it keeps.
    pub fn spare_bytes(&self) -> usize {
        self.tls.spare_bytes() + self.transport.spare_bytes()
    }

    /// Frees empty output buffers, and receive buffers that have not been needed since the last call.
    pub fn release_spares(&mut self) {
        self.tls.release_spares();
        self.transport.release_spares();
    }

    /// Starts sending, without waiting for any socket. Returns whether the next `wait` has work
    /// to do, and so must not sleep.
    #[inline]
    pub fn flush(&mut self) -> bool {
        if self.tls.is_idle() {
            self.transport.flush()
        } else {
            self.tls.flush(&mut *self.transport)
        }
    }

    /// Whether the next `wait` has any send to submit, even one that lets it sleep.
    #[inline]
    pub fn has_sends(&self) -> bool {
        self.transport.has_sends()
    }

    /// Waits for events. A write to the waker counts as one.
    #[inline]
    pub fn wait(&mut self, sleep: Sleep) {
        self.transport.wait(sleep);
    }

    /// The next event that `wait` gathered.
    #[inline]
    pub fn next_event(&mut self) -> Option<Event<'_>> {
        if let Some(token) = self.tls.next_unreported() {
            return Some(self.tls.receive(token, &[]));
        }
        match self.transport.next_event()? {
            Event::Received(token, records) if self.tls.has(token) => {
                Some(self.tls.receive(token, records))
            }
            event => Some(event),
        }
    }
}
