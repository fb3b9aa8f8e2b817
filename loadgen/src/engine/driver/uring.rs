//! The io_uring driver: one system call sends a turn's batches and collects its replies.
//!
//! The kernel reads a connection's output while `unsent` is above zero, and may write to any
//! receive buffer that is not being drained. It does either only inside this thread's calls to
//! `io_uring_enter` (`DEFER_TASKRUN`), so nothing is touched once the driver is dropped.

use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use io_uring::types::{BufRingEntry, Fd, Fixed, SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, cqueue, opcode, squeue};
use socket2::Socket;

use super::{Driver, Link, place};
use crate::engine::connection::Connection;

const BUFFERS: usize = 256;
const BUFFER_BYTES: usize = 16 << 10;
const QUEUE_ENTRIES: usize = 256;

/// A send this small fits in the buffer of a socket that has nothing else in flight.
const IMMEDIATE_BYTES: usize = 8 << 10;

/// Set in the user data of a send; the next 31 bits are the connection, and the rest its generation.
const SEND: u64 = 1;

pub struct Uring {
    ring: IoUring,
    links: Vec<Link>,
    buffers: Buffers,
    queued: Vec<squeue::Entry>,
    /// How many queued sends will complete as they are submitted, and are no reason to wake.
    immediate: u32,
}

impl Uring {
    /// A driver with no connections yet, so that the caller still has them if this fails.
    pub fn new(connections: usize) -> io::Result<Self> {
        let ring: IoUring = IoUring::builder()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_submit_all()
            .setup_cqsize((2 * connections + 2 * BUFFERS).min(1 << 16) as u32)
            .build(QUEUE_ENTRIES as u32)?;
        let buffers = Buffers::new();
        let address = buffers.slots.as_ptr() as u64;
        // SAFETY: the slots are page-aligned, never move, and are dropped after the ring.
        unsafe { ring.submitter().register_buf_ring_with_flags(address, BUFFERS as u16, 0, 0)? };
        Ok(Self { ring, links: Vec::new(), buffers, queued: Vec::new(), immediate: 0 })
    }

    pub fn attach(mut self, sockets: Vec<Socket>) -> io::Result<Self> {
        let descriptors: Vec<_> = sockets.iter().map(Socket::as_raw_fd).collect();
        self.ring.submitter().register_files(&descriptors)?;
        self.links = sockets.into_iter().map(Link::new).collect();
        self.queued.extend(self.links.iter().enumerate().map(|(at, link)| receive_entry(at, link)));
        self.wait(Duration::ZERO)?;
        Ok(self)
    }
}

/// The kernel closes a ring's sockets some time later. Until then a blocked consumer would stay
/// in the server, and could take a message of the next run.
impl Drop for Uring {
    fn drop(&mut self) {
        self.links.iter().for_each(Link::shut_down);
    }
}

fn user_data(index: usize, link: &Link) -> u64 {
    u64::from(link.generation) << 32 | (index as u64) << 1
}

/// Only the sockets of the first generation are registered with the ring.
fn receive_entry(index: usize, link: &Link) -> squeue::Entry {
    let receive = match link.generation {
        0 => opcode::RecvMulti::new(Fixed(index as u32), 0),
        _ => opcode::RecvMulti::new(Fd(link.socket.as_raw_fd()), 0),
    };
    receive.build().user_data(user_data(index, link))
}

fn send_entry(index: usize, link: &Link) -> squeue::Entry {
    let (start, length) = (link.rest().as_ptr(), link.unsent.min(1 << 30) as u32);
    let send = match link.generation {
        0 => opcode::Send::new(Fixed(index as u32), start, length),
        _ => opcode::Send::new(Fd(link.socket.as_raw_fd()), start, length),
    };
    send.build().user_data(user_data(index, link) | SEND)
}

impl Driver for Uring {
    fn output(&mut self, connection: usize) -> Option<&mut Vec<u8>> {
        self.links[connection].idle_output()
    }

    fn send(&mut self, connection: usize) {
        let link = &mut self.links[connection];
        assert_eq!(link.unsent, 0, "a connection sends one batch at a time");
        link.unsent = link.output.len();
        self.immediate += u32::from(link.unsent <= IMMEDIATE_BYTES);
        self.queued.push(send_entry(connection, link));
    }

    fn wait(&mut self, timeout: Duration) -> io::Result<()> {
        let mut last = 0;
        for entries in self.queued.chunks(QUEUE_ENTRIES) {
            if last > 0 {
                self.ring.submit()?;
            }
            // SAFETY: a send points into a link's output, which `idle_output` withholds until the
            // send has completed. A receive points at nothing.
            unsafe { self.ring.submission().push_multiple(entries) }.map_err(io::Error::other)?;
            last = entries.len() as u32;
        }
        self.queued.clear();
        let immediate = std::mem::take(&mut self.immediate);
        let wanted = if timeout.is_zero() { 0 } else { immediate + 1 };
        let timeout = Timespec::from(timeout);
        let arguments = SubmitArgs::new().timespec(&timeout);
        let mut flags = EnterFlags::GETEVENTS | EnterFlags::EXT_ARG;
        // Waiting for a server is not waiting for a disk.
        flags.set(EnterFlags::NO_IOWAIT, self.ring.params().is_feature_no_iowait());
        // SAFETY: with EXT_ARG the kernel takes these arguments, which outlive the call.
        match unsafe { self.ring.submitter().enter(last, wanted, flags.bits(), Some(&arguments)) } {
            Err(error) if !matches!(error.raw_os_error(), Some(libc::ETIME | libc::EINTR)) => {
                Err(error)
            }
            _ => Ok(()),
        }
    }

    fn drain(&mut self, mut receive: impl FnMut(usize, io::Result<&[u8]>)) {
        for done in self.ring.completion() {
            let index = (done.user_data() as u32 >> 1) as usize;
            let link = &mut self.links[index];
            if done.user_data() & !SEND != user_data(index, link) {
                cqueue::buffer_select(done.flags())
                    .into_iter()
                    .for_each(|id| self.buffers.provide(id));
                continue;
            }
            match (done.user_data() & SEND == SEND, done.result()) {
                (false, error) if error == -libc::ENOBUFS => {
                    self.queued.push(receive_entry(index, link))
                }
                (_, error @ ..0) => receive(index, Err(io::Error::from_raw_os_error(-error))),
                (true, sent) => {
                    link.unsent -= sent as usize;
                    if link.unsent > 0 {
                        self.queued.push(send_entry(index, link));
                    }
                }
                (false, length) => {
                    match cqueue::buffer_select(done.flags()) {
                        Some(id) => {
                            receive(index, Ok(self.buffers.filled(id, length as usize)));
                            self.buffers.provide(id);
                        }
                        None => receive(index, Ok(&[])),
                    }
                    if length > 0 && !cqueue::more(done.flags()) {
                        self.queued.push(receive_entry(index, link));
                    }
                }
            }
        }
    }

    fn open(&mut self, index: usize, Connection { socket, .. }: Connection) -> io::Result<()> {
        let mut generation = 1;
        if let Some(old) = self.links.get(index) {
            if old.unsent > 0 {
                return Err(io::Error::other("the server replied before it had the whole request"));
            }
            // That ends its receive, which would keep the socket open.
            old.shut_down();
            self.queued.retain(|entry| entry.get_user_data() != user_data(index, old));
            generation = old.generation.wrapping_add(1).max(1);
        }
        let link = Link { generation, ..Link::new(socket) };
        self.queued.push(receive_entry(index, &link));
        place(&mut self.links, index, link);
        Ok(())
    }

    fn close(&mut self, connection: usize) {
        self.links[connection].shut_down();
    }
}

#[repr(C, align(4096))]
struct Slots([BufRingEntry; BUFFERS]);

/// Receive buffers, and the ring through which the kernel is given them.
struct Buffers {
    /// One element. A `Vec`, unlike a `Box`, may be moved while others point into it.
    slots: Vec<Slots>,
    bytes: Vec<u8>,
    tail: u16,
}

impl Buffers {
    /// An odd number of cache lines, so that short replies do not all land in one cache set.
    const STRIDE: usize = BUFFER_BYTES + 9 * 64;

    fn new() -> Self {
        // SAFETY: an entry is plain integers, so zeros are valid.
        let slots = vec![unsafe { std::mem::zeroed() }];
        // Not zeros, so that the pages are mapped now and not while latency is being measured.
        let mut buffers = Self { slots, bytes: vec![1; BUFFERS * Self::STRIDE], tail: 0 };
        (0..BUFFERS as u16).for_each(|id| buffers.provide(id));
        buffers
    }

    fn filled(&self, id: u16, length: usize) -> &[u8] {
        &self.bytes[usize::from(id) * Self::STRIDE..][..length]
    }

    fn provide(&mut self, id: u16) {
        let slots = &mut self.slots[0].0;
        let slot = &mut slots[usize::from(self.tail) % BUFFERS];
        slot.set_addr(self.bytes.as_mut_ptr() as u64 + u64::from(id) * Self::STRIDE as u64);
        slot.set_len(BUFFER_BYTES as u32);
        slot.set_bid(id);
        self.tail = self.tail.wrapping_add(1);
        // SAFETY: the tail is an aligned `u16` inside the first slot, which the kernel only reads.
        let tail =
            unsafe { AtomicU16::from_ptr(BufRingEntry::tail(slots.as_mut_ptr()).cast_mut()) };
        tail.store(self.tail, Ordering::Release);
    }
}
