//! How other threads reach a worker, and what they can tell it.

use super::connections::Connection;
use super::turns::OrderedInFlight;
use crate::engine::unlogged_keys::UnloggedKeys;
use crate::engine::{Origin, StreamChunk, Task};
use crate::pubsub::Push;

use minium_base::UnixMs;
use minium_cluster::wire::Publication;
use minium_keyspace::waiters::ClientHandle;
use minium_keyspace::watch::Watch;
use minium_net::{Detached, Stream};
use rustix::event::{PollFd, PollFlags, poll};
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// Those that name a connection, and pushes, go to whichever core has the connection when they are posted.
pub enum Message {
    Adopt(Stream, Origin),
    Arrive(Box<Arrival>),
    Deliver(Delivery),
    /// The sequencer has let out the replies of the batch with this number.
    Answer(u64),
    /// In place of `Answer`, for a batch whose writes could not be logged.
    Disown(u64),
    /// In place of `Answer`, for a batch that ran after such writes and must not show them.
    Withhold(u64, Arc<UnloggedKeys>),
    /// The connection is about to be given the reply to a write that is not yet logged.
    AwaitLog(ClientHandle),
    /// One such write now is.
    Logged(ClientHandle),
    /// More of a long read's reply can be sent.
    ReplyGrew(ClientHandle),
    Disconnect(ClientHandle),
    ForgetWatch(ClientHandle, Arc<Watch>),
    ExclusiveJob(ExclusiveJob),
    /// The frame that ends its subscription to a sharded channel.
    Unsubscribed(ClientHandle, Vec<u8>),
    ReleaseSpares,
    /// Let go of the heap pages that other threads have emptied.
    ReleasePages,
    NewRules,
    /// The connection waits for every core to let go of this.
    WorkerBarrier(Arc<ClientHandle>),
    WorkerBarrierPassed(ClientHandle),
}

impl Message {
    /// The one connection that it is for.
    pub fn recipient(&self) -> Option<ClientHandle> {
        match self {
            Self::Deliver(Delivery::Served(owner))
            | Self::AwaitLog(owner)
            | Self::Logged(owner)
            | Self::ReplyGrew(owner)
            | Self::Disconnect(owner)
            | Self::ForgetWatch(owner, _)
            | Self::Unsubscribed(owner, _)
            | Self::WorkerBarrierPassed(owner) => Some(*owner),
            _ => None,
        }
    }
}

/// A connection from another core.
pub struct Arrival {
    pub connection: Box<Connection>,
    pub socket: Detached,
}

/// Work that has a batch to itself, so that no command can come between its parts and its section.
pub enum ExclusiveJob {
    Task(Task),
    Chunk(Arc<dyn StreamChunk>),
    /// Divides the shards among this many cores.
    Regroup(usize),
    /// From other nodes of the cluster.
    Publish(Vec<Publication>),
}

/// Output for connections that did not just ask for it.
pub enum Delivery {
    /// The connection's blocked command has its reply.
    Served(ClientHandle),
    /// Those that come before their batch's replies, or else those that come after. Posting sets
    /// `moves` to how many connections have moved by then.
    Pushes { bundle: Arc<Bundle>, is_late: bool, moves: u64 },
}

/// One batch's pushes, shared by the cores that deliver them.
pub struct Bundle {
    pub pushes: Vec<Push>,
    /// Connections with replies in the batch, each with its first push that must follow them.
    pub late_from: Vec<(ClientHandle, usize)>,
    /// Under `appendfsync always`: a script or a module may have published what it read.
    pub may_have_data: bool,
}

/// How other threads reach one core, apart from through its shards.
#[repr(align(128))]
pub struct Mailbox {
    pub waker: BorrowedFd<'static>,
    mail: Mutex<Vec<Message>>,
    has_mail: AtomicBool,
    /// When its shards next have expired keys to sweep. Whoever holds them keeps it current.
    next_sweep: AtomicI64,
    pub ordered: OrderedInFlight,
}

impl Mailbox {
    pub fn new(waker: BorrowedFd<'static>) -> Self {
        Self {
            waker,
            mail: Mutex::default(),
            has_mail: false.into(),
            next_sweep: UnixMs::MAX.into(),
            ordered: OrderedInFlight::default(),
        }
    }

    /// It wakes nobody.
    pub fn put(&self, message: Message) {
        self.mail.lock().unwrap().push(message);
        self.has_mail.store(true, SeqCst);
    }

    /// For the mailbox's own core, to sleep without hearing its sockets. It may return early.
    pub fn wait_for_waker(&self, timeout: Duration) {
        let timeout = timeout.try_into().expect("a short time");
        if poll(&mut [PollFd::new(&self.waker, PollFlags::IN)], Some(&timeout)) == Ok(1) {
            // Nothing else resets its count.
            _ = rustix::io::read(self.waker, &mut [0; 8]);
        }
    }

    #[inline]
    pub fn has_mail(&self) -> bool {
        self.has_mail.load(SeqCst)
    }

    #[inline]
    pub fn take_mail(&self) -> Vec<Message> {
        if self.has_mail() && self.has_mail.swap(false, SeqCst) {
            std::mem::take(&mut self.mail.lock().unwrap())
        } else {
            Vec::new()
        }
    }

    #[inline]
    pub fn next_sweep(&self) -> UnixMs {
        self.next_sweep.load(SeqCst)
    }

    /// Says whether the sweep is now due sooner than it was.
    #[inline]
    pub fn set_next_sweep(&self, due: UnixMs) -> bool {
        due != self.next_sweep() && due < self.next_sweep.swap(due, SeqCst)
    }
}
