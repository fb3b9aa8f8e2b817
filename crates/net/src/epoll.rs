//! The driver for hosts that forbid io_uring: level-triggered epoll, and a system call for each
//! read and write.

use super::sockets::{HasSockets, Socket, Sockets};
use super::{Event, Sleep, Token, Transport};

use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

const WAKER: u64 = u64::MAX;
const LISTENERS: u64 = u64::MAX - 1;
const READ_SIZE: usize = 64 << 10;
const MAX_EVENTS: usize = 512;
/// Older kernels take a timeout in milliseconds, as an `int`.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

/// What epoll has been asked to report: input, and room for output.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Interest {
    input: bool,
    output: bool,
}

pub struct Epoll {
    epoll: OwnedFd,
    sockets: Sockets<Interest>,
    events: Vec<epoll::Event>,
    next_event: usize,
    failed: Vec<Token>,
    input: Vec<u8>,
}

impl Epoll {
    pub fn new(waker: BorrowedFd<'_>) -> io::Result<Self> {
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        // Edge-triggered, so that each write wakes it and the counter need never be read.
        epoll::add(&epoll, waker, EventData::new_u64(WAKER), EventFlags::IN | EventFlags::ET)?;
        let (events, input) = (Vec::with_capacity(MAX_EVENTS), Vec::with_capacity(READ_SIZE));
        Ok(Self {
            epoll,
            sockets: Sockets::default(),
            events,
            next_event: 0,
            failed: Vec::new(),
            input,
        })
    }

    /// Sends one piece of output, and brings epoll's interest up to date.
    fn service(&mut self, token: Token) -> rustix::io::Result<()> {
        let socket = &mut self.sockets.open[token];
        if socket.has_output() {
            match rustix::net::send(&socket.fd, socket.outbox.front(), SendFlags::NOSIGNAL) {
                Ok(sent) => socket.outbox.advance(sent, &mut self.sockets.spares),
                Err(Errno::AGAIN | Errno::INTR) => {}
                Err(error) => return Err(error),
            }
        }
        let interest = Interest { input: socket.wants_input(), output: socket.has_output() };
        if std::mem::replace(&mut socket.state, interest) != interest {
            let mut flags = EventFlags::empty();
            flags.set(EventFlags::IN, interest.input);
            flags.set(EventFlags::OUT, interest.output);
            // A hang-up is always reported. One that cannot be acted on yet must not come every turn.
            flags.set(EventFlags::ET, flags.is_empty());
            epoll::modify(&self.epoll, &socket.fd, EventData::new_u64(token.into()), flags)?;
        }
        Ok(())
    }
}

impl HasSockets for Epoll {
    type State = Interest;

    fn sockets(&self) -> &Sockets<Interest> {
        &self.sockets
    }

    fn sockets_mut(&mut self) -> &mut Sockets<Interest> {
        &mut self.sockets
    }
}

impl Transport for Epoll {
    fn name(&self) -> &'static str {
        "epoll"
    }

    fn attach(&mut self, socket: Socket<()>) -> Token {
        let token = self.sockets.insert(socket);
        let socket = &mut self.sockets.open[token];
        socket.state.input = true;
        let data = EventData::new_u64(token.into());
        if epoll::add(&self.epoll, &socket.fd, data, EventFlags::IN).is_err() {
            self.failed.push(token);
        }
        token
    }

    fn can_detach(&self, token: Token) -> bool {
        !self.failed.contains(&token)
    }

    fn detach(&mut self, token: Token) -> Socket<()> {
        let socket = self.sockets.remove(token);
        epoll::delete(&self.epoll, &socket.fd).expect("the socket was added");
        socket
    }

    fn watch_listeners(&mut self, listeners: BorrowedFd<'static>) {
        let (data, flags) = (EventData::new_u64(LISTENERS), EventFlags::IN | EventFlags::ONESHOT);
        epoll::modify(&self.epoll, listeners, data, flags)
            .or_else(|_| epoll::add(&self.epoll, listeners, data, flags))
            .expect("epoll has room for the listeners");
    }

    fn submitted(&self, _: Token) -> usize {
        0
    }

    fn close(&mut self, token: Token) {
        let socket = self.sockets.remove(token);
        // One that was shared has another descriptor, which would keep it open and watched.
        if socket.is_paused {
            _ = epoll::delete(&self.epoll, &socket.fd);
            _ = rustix::net::shutdown(&socket.fd, rustix::net::Shutdown::Both);
        }
        self.failed.retain(|&failed| failed != token);
    }

    fn spare_bytes(&self) -> usize {
        self.sockets.spares.bytes()
    }

    fn release_spares(&mut self) {
        self.sockets.release_spares();
    }

    fn flush(&mut self) -> bool {
        while let Some(token) = self.sockets.next_dirty() {
            if self.service(token).is_err() {
                self.failed.push(token);
            }
        }
        !self.failed.is_empty()
    }

    fn has_sends(&self) -> bool {
        false
    }

    /// It cannot wait for several events.
    fn wait(&mut self, Sleep { timeout, .. }: Sleep) {
        let timeout =
            timeout.map(|timeout| timeout.min(LONGEST_WAIT).try_into().expect("a short time"));
        self.events.clear();
        self.next_event = 0;
        match epoll::wait(&self.epoll, spare_capacity(&mut self.events), timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => panic!("epoll_wait failed: {error}"),
        }
    }

    fn next_event(&mut self) -> Option<Event<'_>> {
        if let Some(token) = self.failed.pop() {
            return Some(Event::Failed(token));
        }
        loop {
            let epoll::Event { flags, data, .. } = *self.events.get(self.next_event)?;
            self.next_event += 1;
            let token = match data.u64() {
                LISTENERS => return Some(Event::Incoming),
                token => token as Token,
            };
            if self.sockets.open.get(token).is_none() {
                continue;
            }
            if flags != EventFlags::IN {
                self.sockets.mark_dirty(token);
            }
            let socket = &mut self.sockets.open[token];
            if flags == EventFlags::OUT || !socket.wants_input() {
                continue;
            }
            if socket.is_direct {
                return Some(Event::Readable(token));
            }
            self.input.clear();
            match rustix::net::recv(&socket.fd, spare_capacity(&mut self.input), RecvFlags::empty())
            {
                Ok((0, _)) => {
                    self.sockets.mark_dirty(token).has_ended = true;
                    return Some(Event::Ended(token));
                }
                Ok(_) => return Some(Event::Received(token, &self.input)),
                Err(Errno::AGAIN | Errno::INTR) => {}
                Err(_) => return Some(Event::Failed(token)),
            }
        }
    }
}
