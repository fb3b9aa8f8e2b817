//! Sockets. Each core has one driver, which runs on io_uring or on epoll, and speaks TLS over either.

pub mod dial;
mod driver;
mod epoll;
mod held_output;
pub mod link;
pub mod listener;
mod outbox;
mod sockets;
pub mod tls;
mod uring;

pub use driver::{Detached, Driver, Released};

use outbox::Outbox;
use sockets::Socket;
use std::io::Write;
use std::os::fd::BorrowedFd;
use std::time::Duration;

/// Names a socket from `adopt` to `close`, in whichever driver has it. Tokens are small, and are reused.
pub type Token = u32;

pub enum Event<'a> {
    Received(Token, &'a [u8]),
    /// A socket that is read directly has something for `Driver::receive`.
    Readable(Token),
    /// The peer will send no more, but may still be reading.
    Ended(Token),
    Failed(Token),
    /// A connection waits at the descriptor that was given to `Driver::watch_listeners`.
    Incoming,
}

/// How long `Driver::wait` may sleep.
#[derive(Clone, Copy, PartialEq)]
pub struct Sleep {
    pub timeout: Option<Duration>,
    /// It ends early for this many events. With more than one, it needs a timeout.
    pub events: usize,
}

impl Sleep {
    pub const NONE: Self = Self::until_event(Some(Duration::ZERO));

    pub const fn until_event(timeout: Option<Duration>) -> Self {
        Self { timeout, events: 1 }
    }
}

/// A non-blocking connection that is ready for a driver, with its TLS handshake, if any, over.
pub struct Stream {
    pub socket: socket2::Socket,
    pub tls: Option<Box<tls::Session>>,
}

impl Stream {
    /// Sends a short message and closes. A peer that has already gone needs none.
    pub fn close_with(mut self, message: &[u8]) {
        match &mut self.tls {
            None => _ = self.socket.write(message),
            Some(session) => {
                _ = session.writer().write(message);
                session.send_close_notify();
                _ = session.write_tls(&mut self.socket);
            }
        }
    }
}

/// What moves a driver's bytes. The methods are those of [`Driver`], without TLS.
pub(crate) trait Transport: sockets::SocketTable {
    fn name(&self) -> &'static str;
    fn attach(&mut self, socket: Socket<()>) -> Token;
    fn can_detach(&self, token: Token) -> bool;
    fn detach(&mut self, token: Token) -> Socket<()>;
    fn watch_listeners(&mut self, listeners: BorrowedFd<'static>);
    /// How much of its output is all but sent.
    fn submitted(&self, token: Token) -> usize;
    fn close(&mut self, token: Token);
    fn spare_bytes(&self) -> usize;
    fn release_spares(&mut self);
    fn flush(&mut self) -> bool;
    fn has_sends(&self) -> bool;
    fn wait(&mut self, sleep: Sleep);
    fn next_event(&mut self) -> Option<Event<'_>>;
}
