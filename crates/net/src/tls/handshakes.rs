//! Runs handshakes on threads of their own. One costs as much as thousands of commands, so on a
//! core a wave of new connections would hold up every other client.
//!
//! The threads share one epoll. A socket is watched for one event at a time, and whichever thread
//! gets the event takes the socket out of the table until it must wait again.

use super::Session;
use crate::Stream;
use minium_base::memory::Account;
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use socket2::Socket;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

const LONGEST_HANDSHAKE: Duration = Duration::from_secs(30);

type Finish = Box<dyn FnOnce(io::Result<Stream>) + Send>;

struct Handshake {
    socket: Socket,
    session: Box<Session>,
    deadline: Instant,
    finish: Finish,
}

pub struct Handshakes {
    epoll: OwnedFd,
    /// By number, which is also by deadline.
    waiting: Mutex<BTreeMap<u64, Handshake>>,
    next_number: AtomicU64,
    unfinished: AtomicUsize,
}

impl Handshakes {
    pub fn start(threads: usize) -> io::Result<Arc<Self>> {
        let handshakes = Arc::new(Self {
            epoll: epoll::create(CreateFlags::CLOEXEC)?,
            waiting: Mutex::default(),
            next_number: 0.into(),
            unfinished: 0.into(),
        });
        for index in 0..threads {
            let own = Arc::clone(&handshakes);
            std::thread::Builder::new().name(format!("tls-{index}")).spawn(move || {
                let _account = Account::Clients.enter();
                own.serve()
            })?;
        }
        Ok(handshakes)
    }

    pub fn unfinished(&self) -> usize {
        self.unfinished.load(Relaxed)
    }

    /// Calls `finish`, on another thread, when the handshake on a non-blocking socket has ended.
    pub fn begin(
        &self,
        socket: Socket,
        session: Session,
        finish: impl FnOnce(io::Result<Stream>) + Send + 'static,
    ) -> io::Result<()> {
        let mut waiting = self.waiting.lock().unwrap();
        let number = self.next_number.fetch_add(1, Relaxed);
        // It is writable at once, so a thread wakes and learns of its deadline.
        let flags = EventFlags::OUT | EventFlags::ONESHOT;
        epoll::add(&self.epoll, &socket, EventData::new_u64(number), flags)?;
        let (session, deadline) = (Box::new(session), Instant::now() + LONGEST_HANDSHAKE);
        waiting.insert(number, Handshake { socket, session, deadline, finish: Box::new(finish) });
        self.unfinished.fetch_add(1, Relaxed);
        Ok(())
    }

    fn serve(&self) {
        let mut events = Vec::with_capacity(1);
        loop {
            let timeout = self.end_overdue().map(|left| left.try_into().expect("a short time"));
            // An interrupted wait leaves no events.
            _ = epoll::wait(&self.epoll, spare_capacity(&mut events), timeout.as_ref());
            events.drain(..).for_each(|event| self.resume(event.data.u64()));
        }
    }

    /// Returns the time until the next is overdue.
    fn end_overdue(&self) -> Option<Duration> {
        loop {
            let mut waiting = self.waiting.lock().unwrap();
            let oldest = waiting.first_entry()?;
            if let left @ Some(_) = oldest.get().deadline.checked_duration_since(Instant::now()) {
                return left;
            }
            let handshake = oldest.remove();
            drop(waiting);
            self.end(handshake, Err(ErrorKind::TimedOut.into()));
        }
    }

    fn resume(&self, number: u64) {
        let Some(mut handshake) = self.waiting.lock().unwrap().remove(&number) else { return };
        match handshake.advance() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                let wanted =
                    if handshake.session.wants_write() { EventFlags::OUT } else { EventFlags::IN };
                // Held from before it is watched, so that the next thread finds it in the table.
                let mut waiting = self.waiting.lock().unwrap();
                let (data, flags) = (EventData::new_u64(number), wanted | EventFlags::ONESHOT);
                // If this fails, its deadline ends it.
                _ = epoll::modify(&self.epoll, &handshake.socket, data, flags);
                waiting.insert(number, handshake);
            }
            outcome => self.end(handshake, outcome),
        }
    }

    fn end(&self, handshake: Handshake, outcome: io::Result<()>) {
        let Handshake { socket, session, finish, .. } = handshake;
        let outcome = outcome.and_then(|()| Ok(epoll::delete(&self.epoll, &socket)?));
        finish(outcome.map(|()| Stream { socket, tls: Some(session) }));
        self.unfinished.fetch_sub(1, Relaxed);
    }
}

impl Handshake {
    /// Goes on until it is over, or the socket would block.
    fn advance(&mut self) -> io::Result<()> {
        loop {
            while self.session.wants_write() {
                self.session.write_tls(&mut self.socket)?;
            }
            if !self.session.is_handshaking() {
                return Ok(());
            }
            if self.session.read_tls(&mut self.socket)? == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            if let Err(error) = self.session.process_new_packets() {
                // The alert tells the peer why, if it is still there to read it.
                let mut alert = Vec::new();
                _ = self.session.write_tls(&mut alert).and_then(|_| self.socket.write(&alert));
                return Err(io::Error::other(error));
            }
        }
    }
}
