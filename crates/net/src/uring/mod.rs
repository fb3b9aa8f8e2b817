//! The io_uring driver: a multishot receive for each socket, and one system call for each turn.

mod buffers;
mod sleep;

use super::sockets::{HasSockets, Sockets};
use super::{Event, Token, Transport};
use buffers::Buffers;
use io_uring::types::Fd;
use io_uring::{EnterFlags, IoUring, cqueue, opcode, squeue};

use rustix::net::Shutdown;
use sleep::Sleeper;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

/// Rings count against the memlock limit. These take 40 KB, so 8 MB is enough for 200 cores.
const SUBMISSIONS: u32 = 256;
const COMPLETIONS: u32 = 1024;
/// The most that one send is given, since its result is an `i32`.
const LONGEST_SEND: usize = 1 << 30;

/// An operation's user data is its token, then one of these in the low two bits.
const RECEIVE: u64 = 0;
const SEND: u64 = 1;
const WAKE: u64 = 2;
const CANCEL: u64 = 3;

/// The operations that the kernel has for a socket.
#[derive(Default)]
pub struct InFlight {
    receive: bool,
    /// That receive is only a poll. It starts once the last has ended, so bytes stay in order.
    is_poll: bool,
    cancel: bool,
    send: bool,
    /// The socket is kept, with its output and its token, until they have all completed.
    is_closed: bool,
}

pub struct Uring {
    ring: IoUring,
    sleeper: Sleeper,
    buffers: Buffers,
    /// Never dropped, since the kernel may still be reading the output.
    sockets: ManuallyDrop<Sockets<InFlight>>,
    waker: BorrowedFd<'static>,
    /// The buffer that the last event lent out.
    lent: Option<u16>,
    /// How many sockets have found no buffer since the last wait.
    starved: usize,
    has_new_sends: bool,
}

impl Uring {
    pub fn new(waker: BorrowedFd<'static>) -> io::Result<Self> {
        let mut builder = IoUring::builder();
        builder
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_submit_all()
            .setup_cqsize(COMPLETIONS);
        let ring = builder.build(SUBMISSIONS)?;
        let buffers = Buffers::register(&ring.submitter())?;
        let (sockets, sleeper) = (ManuallyDrop::default(), Sleeper::new(&ring, waker)?);
        let mut driver = Self {
            ring,
            sleeper,
            buffers,
            sockets,
            waker,
            lent: None,
            starved: 0,
            has_new_sends: false,
        };
        driver.watch_waker();
        driver.ring.submit()?;
        Ok(driver)
    }

    #[inline]
    fn push(&mut self, entry: squeue::Entry, token: Token, operation: u64) {
        let entry = entry.user_data(u64::from(token) << 2 | operation);
        // SAFETY: the only memory that an entry names is an outbox's front, which stays in place
        // until the send has completed.
        while unsafe { self.ring.submission().push(&entry) }.is_err() {
            check(self.ring.submit());
        }
    }

    /// Each write to the eventfd completes the poll once more, so the counter need never be read.
    fn watch_waker(&mut self) {
        let poll = opcode::PollAdd::new(Fd(self.waker.as_raw_fd()), libc::POLLIN as u32);
        self.push(poll.multi(true).build(), 0, WAKE);
    }

    /// Starts or cancels operations until the socket has those that it should.
    #[inline]
    fn service(&mut self, token: Token) {
        let socket = &mut self.sockets.open[token as usize];
        if socket.state.is_closed {
            return;
        }
        let fd = Fd(socket.fd.as_raw_fd());
        let (wants_input, has_output) = (socket.wants_input(), socket.has_output());
        let (is_direct, state) = (socket.is_direct, &mut socket.state);
        let arms = wants_input && !state.receive;
        let is_unwanted = !wants_input || state.is_poll != is_direct;
        let cancels = is_unwanted && state.receive && !state.cancel;
        state.is_poll = if arms { is_direct } else { state.is_poll };
        (state.receive, state.cancel) = (state.receive | arms, state.cancel | cancels);
        if !state.send && has_output {
            state.send = true;
            self.has_new_sends = true;
            let bytes = socket.outbox.front();
            let send = opcode::Send::new(fd, bytes.as_ptr(), bytes.len().min(LONGEST_SEND) as u32);
            self.push(send.flags(libc::MSG_NOSIGNAL).build(), token, SEND);
        }
        if arms && is_direct {
            self.push(opcode::PollAdd::new(fd, libc::POLLIN as u32).build(), token, RECEIVE);
        } else if arms {
            self.push(opcode::RecvMulti::new(fd, buffers::GROUP).build(), token, RECEIVE);
        } else if cancels {
            self.push(
                opcode::AsyncCancel::new(u64::from(token) << 2 | RECEIVE).build(),
                token,
                CANCEL,
            );
        }
    }

    /// Forgets a closed socket once the kernel has let go of it. Returns whether it is closed.
    #[inline]
    fn reap(&mut self, token: Token) -> bool {
        let InFlight { receive, send, is_closed, .. } = self.sockets.open[token as usize].state;
        if is_closed && !receive && !send {
            self.sockets.open.remove(token as usize);
        }
        is_closed
    }
}

fn check(entered: io::Result<usize>) {
    if let Err(error) = entered {
        let passing = [libc::EINTR, libc::ETIME, libc::EBUSY, libc::EAGAIN];
        assert!(
            error.raw_os_error().is_some_and(|code| passing.contains(&code)),
            "io_uring_enter failed: {error}"
        );
    }
}

impl HasSockets for Uring {
    type State = InFlight;

    fn sockets(&self) -> &Sockets<InFlight> {
        &self.sockets
    }

    fn sockets_mut(&mut self) -> &mut Sockets<InFlight> {
        &mut self.sockets
    }
}

impl Transport for Uring {
    fn name(&self) -> &'static str {
        "io_uring"
    }

    fn adopt(&mut self, socket: OwnedFd) -> io::Result<Token> {
        let token = self.sockets.insert(socket);
        self.sockets.mark_dirty(token);
        Ok(token)
    }

    fn close(&mut self, token: Token) {
        let socket = &mut self.sockets.open[token as usize];
        socket.state.is_closed = true;
        // This ends the socket's operations, which would keep it open past a plain `close`.
        // It fails only if the peer has already gone, which ends them too.
        _ = rustix::net::shutdown(&socket.fd, Shutdown::Both);
        self.reap(token);
    }

    fn spare_bytes(&self) -> usize {
        self.sockets.spares.bytes() + self.buffers.spare_bytes()
    }

    fn release_spares(&mut self) {
        self.sockets.release_spares();
        let has_completions = !self.ring.completion().is_empty();
        if self.lent.is_none() && !has_completions && !self.ring.submission().cq_overflow() {
            // SAFETY: every completion has been taken, and its buffer provided again.
            unsafe { self.buffers.shrink(&self.ring.submitter()) };
        }
    }

    fn flush(&mut self) -> bool {
        while let Some(token) = self.sockets.next_dirty() {
            self.service(token);
        }
        std::mem::take(&mut self.has_new_sends)
    }

    fn wait(&mut self, timeout: Option<Duration>) {
        self.buffers.note_use();
        if self.starved > 0 {
            self.buffers.relieve(std::mem::take(&mut self.starved), &self.ring.submitter());
        }
        if timeout != Some(Duration::ZERO) {
            return self.sleeper.wait(&mut self.ring, timeout);
        }
        let queued = self.ring.submission().len() as u32;
        // SAFETY: no argument is passed. Deferred completions are posted only under GETEVENTS.
        check(unsafe {
            self.ring.submitter().enter::<()>(queued, 0, EnterFlags::GETEVENTS.bits(), None)
        });
    }

    fn next_event(&mut self) -> Option<Event<'_>> {
        loop {
            if let Some(id) = self.lent.take() {
                self.buffers.provide(id);
            }
            let done = self.ring.completion().next()?;
            let (token, result, flags) =
                ((done.user_data() >> 2) as Token, done.result(), done.flags());
            match done.user_data() & 3 {
                RECEIVE => {
                    self.lent = cqueue::buffer_select(flags);
                    if !cqueue::more(flags) {
                        let socket = self.sockets.mark_dirty(token);
                        (socket.state.receive, socket.state.cancel) = (false, false);
                        socket.has_ended =
                            result <= 0 && !matches!(-result, libc::ENOBUFS | libc::ECANCELED);
                    }
                    if self.reap(token) {
                        continue;
                    }
                    match (self.lent, -result) {
                        (Some(id), ..0) => {
                            // SAFETY: this completion reported them, and the buffer is provided again
                            // only by the next call, when the event's borrow has ended.
                            return Some(Event::Received(token, unsafe {
                                self.buffers.received(id, result as usize)
                            }));
                        }
                        (None, ..0) => return Some(Event::Readable(token)),
                        (_, 0) => return Some(Event::Ended(token)),
                        (_, libc::ENOBUFS) => self.starved += 1,
                        (_, libc::ECANCELED) => {}
                        _ => return Some(Event::Failed(token)),
                    }
                }
                SEND => {
                    self.sockets.open[token as usize].state.send = false;
                    if self.reap(token) {
                        continue;
                    }
                    let Ok(sent) = usize::try_from(result) else {
                        return Some(Event::Failed(token));
                    };
                    let Sockets { open, spares, .. } = &mut *self.sockets;
                    let outbox = &mut open[token as usize].outbox;
                    outbox.advance(sent, spares);
                    if outbox.len() > 0 {
                        self.sockets.mark_dirty(token);
                    }
                }
                WAKE if !cqueue::more(flags) => self.watch_waker(),
                _ => {}
            }
        }
    }
}
