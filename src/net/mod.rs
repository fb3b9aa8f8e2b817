//! Sockets. Each core has one driver, on io_uring or on epoll, behind the same narrow interface.

mod epoll;
pub mod listener;
mod outbox;
mod sockets;
mod uring;

use crate::config::IoDriver;
use outbox::Outbox;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

/// Names a socket within its driver, from `adopt` to `close`. Tokens are small, and are reused.
pub type Token = u32;

pub enum Event<'a> {
    Received(Token, &'a [u8]),
    /// The peer will send no more, but may still be reading.
    Ended(Token),
    Failed(Token),
}

pub trait Driver {
    fn name(&self) -> &'static str;

    /// Starts receiving from a non-blocking socket.
    fn adopt(&mut self, socket: OwnedFd) -> io::Result<Token>;

    /// Stops or resumes receiving. Bytes already on their way may still be delivered.
    fn set_paused(&mut self, token: Token, is_paused: bool);

    /// Where to append bytes for the peer. They are sent from the next `flush` on.
    fn output(&mut self, token: Token) -> &mut Vec<u8>;

    /// How many bytes of output the kernel has yet to take.
    fn unsent(&self, token: Token) -> usize;

    /// Drops any unsent output. No more events come for the token.
    fn close(&mut self, token: Token);

    /// Starts sending, without waiting for any socket. Returns whether the next `wait` has work
    /// to do, and so will not sleep.
    fn flush(&mut self) -> bool;

    /// Waits until there are events, the waker is written to, or `timeout` has passed.
    fn wait(&mut self, timeout: Option<Duration>);

    /// The next event that `wait` gathered.
    fn next_event(&mut self) -> Option<Event<'_>>;
}

/// Starts a driver for the calling thread. `waker` is an eventfd that outlives it.
/// With `Auto`, the second value says why io_uring was passed over.
pub fn start(
    choice: IoDriver,
    waker: BorrowedFd<'static>,
) -> io::Result<(Box<dyn Driver>, Option<io::Error>)> {
    let refusal = match choice {
        IoDriver::Epoll => None,
        IoDriver::IoUring | IoDriver::Auto => match uring::Uring::new(waker) {
            Ok(driver) => return Ok((Box::new(driver), None)),
            Err(error) if matches!(choice, IoDriver::Auto) => Some(error),
            Err(error) => return Err(io::Error::other(format!("io_uring cannot start: {error}"))),
        },
    };
    let driver = epoll::Epoll::new(waker)
        .map_err(|error| io::Error::other(format!("epoll cannot start: {error}")))?;
    Ok((Box::new(driver), refusal))
}
