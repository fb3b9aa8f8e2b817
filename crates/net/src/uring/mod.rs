//! The io_uring driver: a multishot receive for each socket, and one system call for each turn.
//!
//! A short send reports nothing when it succeeds, so the call that submits it can go on to sleep. It
//! never waits for room: the kernel has either finished it or reported it when that call returns.

mod buffers;
mod sleep;

use super::sockets::{HasSockets, Socket, Sockets};
use super::{Event, Sleep, Token, Transport};
use buffers::Buffers;
use io_uring::types::Fd;
use io_uring::{EnterFlags, IoUring, cqueue, opcode, squeue};

use rustix::net::Shutdown;
use sleep::Sleeper;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, BorrowedFd};

/// Rings count against the memlock limit. These take 40 KB, so 8 MB is enough for 200 cores.
const SUBMISSIONS: u32 = 256;
const COMPLETIONS: u32 = 1024;
/// The most that one send is given, since its result is an `i32`.
const LONGEST_SEND: usize = 1 << 30;
const LONGEST_SILENT_SEND: usize = 16 << 10;

/// An operation's user data is its token, then one of these in the low bits.
const KIND_BITS: u32 = 3;
const RECEIVE: u64 = 0;
const SEND: u64 = 1;
const WAKE: u64 = 2;
const CANCEL: u64 = 3;
const LISTEN: u64 = 4;

fn user_data(token: Token, operation: u64) -> u64 {
    u64::from(token) << KIND_BITS | operation
}

/// The operations that the kernel has for a socket.
#[derive(Default)]
pub struct InFlight {
    receive: bool,
    /// That receive is only a poll. It starts once the last has ended, so bytes stay in order.
    is_poll: bool,
    cancel: bool,
    send: bool,
    /// The length of that send, if it reports only failure.
    silent_len: u16,
    /// The last send found too little room, so the next must wait for some.
    is_full: bool,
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
    /// Some send will need a look as soon as it is submitted.
    has_new_sends: bool,
    silent_sends: Vec<Token>,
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
            silent_sends: Vec::new(),
        };
        driver.watch_waker();
        driver.ring.submit()?;
        Ok(driver)
    }

    #[inline]
    fn push(&mut self, entry: squeue::Entry, token: Token, operation: u64) {
        let entry = entry.user_data(user_data(token, operation));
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
        let socket = &mut self.sockets.open[token];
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
        if has_output {
            self.send(token);
        }
        if arms && is_direct {
            self.push(opcode::PollAdd::new(fd, libc::POLLIN as u32).build(), token, RECEIVE);
        } else if arms {
            self.push(opcode::RecvMulti::new(fd, buffers::GROUP).build(), token, RECEIVE);
        } else if cancels {
            self.cancel(token, RECEIVE);
        }
    }

    fn cancel(&mut self, token: Token, operation: u64) {
        self.push(opcode::AsyncCancel::new(user_data(token, operation)).build(), token, CANCEL);
    }

    /// Starts to send a socket's output, unless that is under way.
    #[inline]
    fn send(&mut self, token: Token) {
        let Socket { fd, outbox, state, is_leaving, .. } = &mut self.sockets.open[token];
        if state.send {
            let silent_len = usize::from(state.silent_len);
            self.has_new_sends |= silent_len > 0 && outbox.len() > silent_len;
            if *is_leaving && silent_len == 0 {
                self.cancel(token, SEND);
            }
            return;
        }
        let (all, bytes) = (outbox.len(), outbox.front());
        let len = bytes.len().min(LONGEST_SEND);
        let send = opcode::Send::new(Fd(fd.as_raw_fd()), bytes.as_ptr(), len as u32);
        let entry = if len == all && len <= LONGEST_SILENT_SEND && !state.is_full {
            state.silent_len = len as u16;
            self.silent_sends.push(token);
            // With MSG_WAITALL, sending only a part counts as a failure, and gives that part's length.
            let flags = libc::MSG_NOSIGNAL | libc::MSG_DONTWAIT | libc::MSG_WAITALL;
            send.flags(flags).build().flags(squeue::Flags::SKIP_SUCCESS)
        } else if *is_leaving {
            return;
        } else {
            self.has_new_sends = true;
            send.flags(libc::MSG_NOSIGNAL).build()
        };
        state.send = true;
        self.push(entry, token, SEND);
    }

    /// Once every completion has been taken, the silent sends that had none have succeeded.
    #[inline]
    fn finish_silent_sends(&mut self) {
        let is_settled =
            |queue: squeue::SubmissionQueue<'_>| queue.is_empty() && !queue.cq_overflow();
        if self.silent_sends.is_empty() || !is_settled(self.ring.submission()) {
            return;
        }
        while let Some(token) = self.silent_sends.pop() {
            let Some(Socket { state, .. }) = self.sockets.open.get_mut(token) else { continue };
            if let sent @ 1.. = std::mem::take(&mut state.silent_len) {
                state.send = false;
                if !self.reap(token) {
                    self.sockets.advance(token, sent.into());
                }
            }
        }
    }

    /// Forgets a closed socket once the kernel has let go of it. Returns whether it is closed.
    #[inline]
    fn reap(&mut self, token: Token) -> bool {
        let InFlight { receive, send, is_closed, .. } = self.sockets.open[token].state;
        if is_closed && !receive && !send {
            self.sockets.open.remove(token);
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

    fn attach(&mut self, socket: Socket<()>) -> Token {
        self.sockets.insert(socket)
    }

    fn can_detach(&self, token: Token) -> bool {
        let InFlight { receive, send, .. } = self.sockets.open[token].state;
        !receive && !send
    }

    fn detach(&mut self, token: Token) -> Socket<()> {
        assert!(self.can_detach(token), "the kernel may still read its output");
        self.sockets.remove(token)
    }

    fn watch_listeners(&mut self, listeners: BorrowedFd<'static>) {
        let poll = opcode::PollAdd::new(Fd(listeners.as_raw_fd()), libc::POLLIN as u32);
        self.push(poll.build(), 0, LISTEN);
    }

    fn submitted(&self, token: Token) -> usize {
        self.sockets.open[token].state.silent_len.into()
    }

    fn close(&mut self, token: Token) {
        let socket = &mut self.sockets.open[token];
        socket.state.is_closed = true;
        // This ends the socket's operations, which would keep it open past a plain `close`.
        // It fails only if the peer has already gone, which ends them too.
        if !socket.has_ended || socket.state.send {
            _ = rustix::net::shutdown(&socket.fd, Shutdown::Both);
        }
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

    fn has_sends(&self) -> bool {
        !self.silent_sends.is_empty()
    }

    fn wait(&mut self, sleep: Sleep) {
        self.buffers.note_use();
        if self.starved > 0 {
            self.buffers.relieve(std::mem::take(&mut self.starved), &self.ring.submitter());
        }
        if sleep != Sleep::NONE {
            return self.sleeper.wait(&mut self.ring, sleep);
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
            let Some(done) = self.ring.completion().next() else {
                self.finish_silent_sends();
                return None;
            };
            let (token, result, flags) =
                ((done.user_data() >> KIND_BITS) as Token, done.result(), done.flags());
            match done.user_data() % (1 << KIND_BITS) {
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
                    let state = &mut self.sockets.open[token].state;
                    (state.send, state.is_full) =
                        (false, std::mem::take(&mut state.silent_len) > 0);
                    if self.reap(token) {
                        continue;
                    }
                    match -result {
                        ..=0 => self.sockets.advance(token, result as usize),
                        libc::EAGAIN | libc::ECANCELED => self.sockets.advance(token, 0),
                        _ => return Some(Event::Failed(token)),
                    }
                }
                LISTEN => return Some(Event::Incoming),
                WAKE if !cqueue::more(flags) => self.watch_waker(),
                _ => {}
            }
        }
    }
}
