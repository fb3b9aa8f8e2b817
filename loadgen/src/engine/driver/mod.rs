//! Moves bytes for one thread's connections, through io_uring or epoll.

mod encrypted;
mod epoll;
mod uring;

use std::io;
use std::time::Duration;

pub use encrypted::Encrypted;
pub use epoll::Epoll;
pub use uring::Uring;

use super::connection::Connection;

/// Connections are known by their index in the sockets that the driver was made with.
pub trait Driver {
    /// The connection's buffer, with what it last sent, unless that is still being sent.
    fn output(&mut self, connection: usize) -> Option<&mut Vec<u8>>;

    /// Sends the whole buffer, starting no later than the next `wait`. `drain` reports a failure.
    fn send(&mut self, connection: usize);

    /// Returns when there may be something to drain, or after `timeout`.
    fn wait(&mut self, timeout: Duration) -> io::Result<()>;

    /// Hands over what each connection received. No bytes means that its peer closed it.
    fn drain(&mut self, receive: impl FnMut(usize, io::Result<&[u8]>));

    /// Adds a connection after the last, or replaces one that has nothing in flight.
    fn open(&mut self, index: usize, connection: Connection) -> io::Result<()>;

    /// Ends a connection. `drain` may still mention it.
    fn close(&mut self, connection: usize);
}

/// Replaces an item, or adds one after the last.
pub fn place<T>(items: &mut Vec<T>, index: usize, item: T) {
    match items.get_mut(index) {
        Some(old) => *old = item,
        None => items.push(item),
    }
}

struct Link {
    socket: socket2::Socket,
    output: Vec<u8>,
    /// Bytes at the end of `output` that the kernel has yet to take.
    unsent: usize,
    /// Counts the sockets that `open` has put in this place.
    generation: u32,
}

impl Link {
    fn new(socket: socket2::Socket) -> Self {
        Self { socket, output: Vec::new(), unsent: 0, generation: 0 }
    }

    fn idle_output(&mut self) -> Option<&mut Vec<u8>> {
        (self.unsent == 0).then_some(&mut self.output)
    }

    fn rest(&self) -> &[u8] {
        &self.output[self.output.len() - self.unsent..]
    }

    fn shut_down(&self) {
        // This fails only if the peer has already ended the connection.
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
    }
}
