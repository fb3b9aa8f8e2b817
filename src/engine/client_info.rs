//! What any worker may know of a connection.

use super::client_memory::{ClientMemory, ClientTotals};
use crate::acl::Login;
use minium_base::UnixMs;
use minium_cluster::Approach;
use minium_keyspace::waiters::ClientHandle;
use minium_keyspace::watch::Watch;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

pub struct ClientInfo {
    pub owner: ClientHandle,
    pub origin: Origin,
    pub profile: Mutex<Profile>,
    pub memory: ClientMemory,
    pub login: Mutex<Login>,
    /// A module has ended its login, so it is to close once it has its replies.
    pub is_dismissed: AtomicBool,
    last_active: AtomicI64,
    /// A `JournalPosition`.
    last_write: (AtomicU64, AtomicU64),
    /// The address of its table entry.
    pub(super) last_command: AtomicUsize,
    pub(super) totals: Arc<ClientTotals>,
}

/// A place in the stream for replicas, and the same place in the append-only file.
#[derive(Clone, Copy, Default)]
pub struct JournalPosition {
    pub stream: u64,
    pub log: u64,
}

pub struct Origin {
    pub id: u64,
    pub fd: i32,
    pub address: String,
    pub local_address: String,
    pub is_unix: bool,
    pub is_tls: bool,
    /// From a Unix socket or a loopback address.
    pub is_local: bool,
    pub connected_at: UnixMs,
}

/// What the other end of a connection is.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Role {
    #[default]
    Client,
    Replica,
    Primary,
}

#[derive(Default)]
pub struct Profile {
    pub role: Role,
    pub name: String,
    pub library_name: String,
    pub library_version: String,
    pub db: usize,
    pub resp3: bool,
    pub is_monitor: bool,
    pub reads_replica: bool,
    pub is_no_touch: bool,
    pub is_import_source: bool,
    pub follows_redirects: bool,
    pub is_postponed: bool,
    /// After MULTI, how many commands are queued, and their bytes.
    pub queued: Option<(usize, usize)>,
    pub watch: Option<Arc<Watch>>,
}

impl Origin {
    pub fn approach(&self) -> Approach {
        Approach { is_tls: self.is_tls, is_ipv6: self.address.starts_with('[') }
    }

    /// For commands that the server runs itself.
    pub fn nowhere(now: UnixMs) -> Self {
        let (address, local_address) = Default::default();
        Self {
            id: 0,
            fd: -1,
            address,
            local_address,
            is_unix: false,
            is_tls: false,
            is_local: true,
            connected_at: now,
        }
    }
}

impl ClientInfo {
    pub fn new(origin: Origin, token: u32, login: Login, totals: &Arc<ClientTotals>) -> Self {
        let (owner, last_active) =
            (ClientHandle { id: origin.id, token }, origin.connected_at.into());
        Self {
            owner,
            origin,
            profile: Mutex::default(),
            memory: ClientMemory::new(totals),
            login: login.into(),
            is_dismissed: false.into(),
            last_active,
            last_write: Default::default(),
            totals: Arc::clone(totals),
            last_command: 0.into(),
        }
    }

    /// Where the journal stood when its last write was answered.
    pub fn last_write(&self) -> JournalPosition {
        let (stream, log) = &self.last_write;
        JournalPosition { stream: stream.load(Relaxed), log: log.load(Relaxed) }
    }

    #[inline]
    pub fn set_last_write(&self, position: JournalPosition) {
        self.last_write.0.store(position.stream, Relaxed);
        self.last_write.1.store(position.log, Relaxed);
    }

    pub fn last_active(&self) -> UnixMs {
        self.last_active.load(Relaxed)
    }

    #[inline]
    pub fn set_last_active(&self, now: UnixMs) {
        self.last_active.store(now, Relaxed);
    }
}
