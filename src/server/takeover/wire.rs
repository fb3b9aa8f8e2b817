//! Frames between the two processes: a kind, a length of four bytes, a payload, and perhaps descriptors.

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

/// A process takes over only from one that speaks the same.
pub const VERSION: &[u8] = b"minium take-over 1";
pub const MAX_PAYLOAD: usize = 256 << 10;
/// For 16 addresses on each of four ports, two Unix sockets and a lock.
const MAX_DESCRIPTORS: usize = 67;
const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Kind {
    Hello = 1,
    /// The sender gives up, and says why.
    Refusal,
    Offer,
    Ready,
    Snapshot,
    Start,
    Past,
    Stream,
    Mark,
    End,
    Taken,
    Replicas,
    Script,
}

impl Kind {
    fn from_byte(byte: u8) -> Option<Self> {
        use Kind::*;
        let all = [
            Hello, Refusal, Offer, Ready, Snapshot, Start, Past, Stream, Mark, End, Taken,
            Replicas, Script,
        ];
        all.into_iter().find(|&kind| kind as u8 == byte)
    }
}

/// Is asked before each system call, with how long nothing has moved. An error ends the wait.
pub type Patience<'a> = &'a dyn Fn(Duration) -> io::Result<()>;

pub struct Wire {
    socket: UnixStream,
    pub peer_pid: libc::pid_t,
    /// Only the new process has cause to receive more than `MAX_PAYLOAD`.
    pub longest_payload: usize,
    /// Those that have come, and have not been taken.
    pub descriptors: Vec<OwnedFd>,
}

fn credentials(socket: &UnixStream) -> io::Result<libc::ucred> {
    let mut peer = libc::ucred { pid: 0, uid: u32::MAX, gid: u32::MAX };
    let (fd, mut len) = (socket.as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
    // SAFETY: the kernel writes at most `len` bytes to `peer`.
    let outcome = unsafe {
        libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut len)
    };
    if outcome == 0 { Ok(peer) } else { Err(io::Error::last_os_error()) }
}

/// Repeats a call that moves some bytes, until it does.
fn persist(
    patience: Patience<'_>,
    mut call: impl FnMut() -> io::Result<usize>,
) -> io::Result<usize> {
    let start = Instant::now();
    loop {
        patience(start.elapsed())?;
        match call() {
            Ok(0) => return Err(gone()),
            Err(error) => match error.kind() {
                ErrorKind::WouldBlock | ErrorKind::Interrupted => {}
                ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => return Err(gone()),
                _ => return Err(error),
            },
            moved => return moved,
        }
    }
}

fn gone() -> io::Error {
    io::Error::new(ErrorKind::BrokenPipe, "the other process has gone, or has given up")
}

pub fn malformed() -> io::Error {
    io::Error::other("the other process does not speak this version of the protocol")
}

impl Wire {
    /// Fails unless the other end is the same user's.
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        let peer = credentials(&socket)?;
        if peer.uid != rustix::process::geteuid().as_raw() {
            return Err(io::Error::other(format!("the other process is user {}'s", peer.uid)));
        }
        socket.set_read_timeout(Some(TICK))?;
        socket.set_write_timeout(Some(TICK))?;
        Ok(Self {
            socket,
            peer_pid: peer.pid,
            longest_payload: MAX_PAYLOAD,
            descriptors: Vec::new(),
        })
    }

    /// A frame with no payload is sent whole or not at all.
    pub fn send(
        &self,
        (kind, payload): (Kind, &[u8]),
        mut descriptors: &[BorrowedFd<'_>],
        patience: Patience<'_>,
    ) -> io::Result<()> {
        let len =
            u32::try_from(payload.len()).map_err(|_| io::Error::other("a frame is too long"))?;
        let frame = [&[kind as u8][..], &len.to_le_bytes(), payload].concat();
        let mut rest = &frame[..];
        while !rest.is_empty() {
            let mut space =
                [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
            let mut control = SendAncillaryBuffer::new(&mut space);
            if !descriptors.is_empty()
                && !control.push(SendAncillaryMessage::ScmRights(descriptors))
            {
                return Err(io::Error::other("there are too many sockets"));
            }
            let sent = persist(patience, || {
                Ok(sendmsg(&self.socket, &[IoSlice::new(rest)], &mut control, SendFlags::NOSIGNAL)?)
            })?;
            (rest, descriptors) = (&rest[sent..], &[]);
        }
        Ok(())
    }

    fn fill(&mut self, mut buffer: &mut [u8], patience: Patience<'_>) -> io::Result<()> {
        while !buffer.is_empty() {
            let len = persist(patience, || {
                let mut space =
                    [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
                let mut control = RecvAncillaryBuffer::new(&mut space);
                let slices = &mut [IoSliceMut::new(buffer)];
                let message = recvmsg(&self.socket, slices, &mut control, RecvFlags::CMSG_CLOEXEC)?;
                if message.flags.contains(ReturnFlags::CTRUNC) {
                    return Err(io::Error::other("there is no room for the sockets' descriptors"));
                }
                for message in control.drain() {
                    if let RecvAncillaryMessage::ScmRights(descriptors) = message {
                        self.descriptors.extend(descriptors);
                    }
                }
                Ok(message.bytes)
            })?;
            buffer = &mut buffer[len..];
        }
        Ok(())
    }

    /// A refusal comes as an error.
    pub fn receive(&mut self, patience: Patience<'_>) -> io::Result<(Kind, Vec<u8>)> {
        let mut header = [0; 5];
        self.fill(&mut header, patience)?;
        let [kind, len @ ..] = header;
        let len = Some(u32::from_le_bytes(len) as usize).filter(|&len| len <= self.longest_payload);
        let (kind, len) = Kind::from_byte(kind).zip(len).ok_or_else(malformed)?;
        let mut payload = vec![0; len];
        self.fill(&mut payload, patience)?;
        if kind == Kind::Refusal {
            let cause = String::from_utf8_lossy(&payload).replace(char::is_control, " ");
            return Err(io::Error::other(format!("the other process says that {cause}")));
        }
        Ok((kind, payload))
    }

    pub fn expect(&mut self, wanted: Kind, patience: Patience<'_>) -> io::Result<Vec<u8>> {
        let (kind, payload) = self.receive(patience)?;
        if kind == wanted { Ok(payload) } else { Err(malformed()) }
    }

    /// What has been sent can still be read, and the other end can send no more.
    pub fn stop_receiving(&self) {
        self.socket.shutdown(Shutdown::Read).expect("a Unix socket can always be shut");
    }

    /// Says why this end gives up, if that takes no waiting.
    pub fn refuse(&self, cause: &io::Error) {
        let is_prompt = |waited| if waited < TICK { Ok(()) } else { Err(gone()) };
        _ = self.send((Kind::Refusal, cause.to_string().as_bytes()), &[], &is_prompt);
    }
}
