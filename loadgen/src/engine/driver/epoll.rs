//! The driver for where io_uring is forbidden: a system call for each send and each receive.

use std::io::{self, ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, Event, EventData, EventFlags};
use rustix::io::Errno;
use socket2::Socket;

use super::{Driver, Link, place};
use crate::engine::connection::Connection;

pub struct Epoll {
    epoll: OwnedFd,
    links: Vec<Link>,
    events: Vec<Event>,
    failed_sends: Vec<(usize, io::Error)>,
    input: Box<[u8]>,
}

impl Epoll {
    pub fn new(sockets: Vec<Socket>) -> io::Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        for (index, socket) in sockets.iter().enumerate() {
            socket.set_nonblocking(true)?;
            epoll::add(&epoll, socket, EventData::new_u64(index as u64), EventFlags::IN)?;
        }
        let links = sockets.into_iter().map(Link::new).collect();
        let input = vec![0; 1 << 16].into();
        Ok(Self { epoll, links, events: Vec::with_capacity(16), failed_sends: Vec::new(), input })
    }

    /// Writes what fits, and watches for room for as long as something is left.
    fn write(&mut self, index: usize, watching: bool) -> io::Result<()> {
        let link = &mut self.links[index];
        match link.socket.send(link.rest()) {
            Ok(sent) => link.unsent -= sent,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
        if watching != (link.unsent > 0) {
            let flags = if watching { EventFlags::IN } else { EventFlags::IN | EventFlags::OUT };
            epoll::modify(&self.epoll, &link.socket, EventData::new_u64(index as u64), flags)?;
        }
        Ok(())
    }
}

impl Driver for Epoll {
    fn output(&mut self, connection: usize) -> Option<&mut Vec<u8>> {
        self.links[connection].idle_output()
    }

    fn send(&mut self, connection: usize) {
        self.links[connection].unsent = self.links[connection].output.len();
        if let Err(error) = self.write(connection, false) {
            self.failed_sends.push((connection, error));
        }
    }

    fn wait(&mut self, timeout: Duration) -> io::Result<()> {
        // Whole milliseconds are all that every kernel takes. Rounding down is never late.
        let millis = if self.failed_sends.is_empty() { timeout.as_millis() as u64 } else { 0 };
        let timeout = Duration::from_millis(millis).try_into().map_err(io::Error::other)?;
        self.events.clear();
        match epoll::wait(&self.epoll, spare_capacity(&mut self.events), Some(&timeout)) {
            Ok(_) | Err(Errno::INTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    fn drain(&mut self, mut receive: impl FnMut(usize, io::Result<&[u8]>)) {
        for (index, error) in self.failed_sends.drain(..) {
            receive(index, Err(error));
        }
        for at in 0..self.events.len() {
            let Event { flags, data, .. } = self.events[at];
            let index = data.u64() as usize;
            if flags != EventFlags::OUT {
                match (&self.links[index].socket).read(&mut self.input) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                    read => receive(index, read.map(|length| &self.input[..length])),
                }
            }
            if flags.contains(EventFlags::OUT)
                && let Err(error) = self.write(index, true)
            {
                receive(index, Err(error));
            }
        }
    }

    fn open(&mut self, index: usize, Connection { socket, .. }: Connection) -> io::Result<()> {
        socket.set_nonblocking(true)?;
        epoll::add(&self.epoll, &socket, EventData::new_u64(index as u64), EventFlags::IN)?;
        place(&mut self.links, index, Link::new(socket));
        Ok(())
    }

    fn close(&mut self, connection: usize) {
        self.links[connection].shut_down();
        // This fails only if the connection was closed before.
        let _ = epoll::delete(&self.epoll, &self.links[connection].socket);
    }
}
