//! What a command knows of its connection, and how it reaches the server above.

use super::client_memory::ClientMemory;
use super::server_state::ServerState;
use super::table::{self, Command};
use super::{Busy, Session};
use crate::acl::{Login, Users};
use crate::pubsub::Subscriptions;
use minium_base::UnixMs;
use minium_base::config::Config;
use minium_keyspace::Db;
use minium_keyspace::waiters::ClientHandle;
use minium_keyspace::watch::Watch;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// Work that no client asked for, and that needs every shard.
pub type Task = Box<dyn FnOnce(&dyn Host, &mut Db<'_>) + Send>;

/// The server, as commands see it.
pub trait Host {
    fn server_state(&self) -> &ServerState;
    fn subscriptions(&self) -> &Subscriptions;
    fn users(&self) -> &Users;
    /// Has every core bring its connections up to date with the users.
    fn spread_new_rules(&self);
    fn now(&self) -> UnixMs;
    /// The newest settings.
    fn config(&self) -> Arc<Config>;
    /// Puts new settings into effect, or says why they cannot be.
    fn reconfigure(&self, config: Config) -> Result<(), String>;
    fn disconnect(&self, owner: ClientHandle);
    /// Tells a connection's core that its wait has been served.
    fn tell_served(&self, owner: ClientHandle);
    /// Sends each the push that says so, whose first byte is left to its protocol.
    fn end_sharded_channels(&self, ended: Vec<(ClientHandle, Vec<u8>)>);
    /// The cluster's state machine has something to do.
    fn wake_bus(&self);
    fn shut_down(&self);
    /// Has `core` take an ended watch off its keys.
    fn forget_watch(&self, core: usize, watch: Arc<Watch>);
    /// Runs `task` soon, holding every shard. Any thread may ask.
    fn run_everywhere(&self, task: Task);
    fn set_busy(&self, busy: Busy, has_begun: bool);
}

pub struct Client<'a> {
    pub session: &'a mut Session,
    pub config: &'a Config,
    pub host: &'a dyn Host,
}

/// What any core may know of a connection.
pub struct ClientInfo {
    pub owner: ClientHandle,
    pub origin: Origin,
    pub profile: Mutex<Profile>,
    pub memory: ClientMemory,
    pub login: Mutex<Login>,
    last_active: AtomicI64,
    /// The address of its table entry.
    last_command: AtomicUsize,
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
    pub is_postponed: bool,
    /// After MULTI, how many commands are queued, and their bytes.
    pub queued: Option<(usize, usize)>,
    pub watch: Option<Arc<Watch>>,
}

impl Origin {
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
    pub fn new(origin: Origin, core: usize, token: u32, login: Login) -> Self {
        let (owner, last_active) =
            (ClientHandle { id: origin.id, core, token }, origin.connected_at.into());
        Self {
            owner,
            origin,
            profile: Mutex::default(),
            memory: ClientMemory::default(),
            login: login.into(),
            last_active,
            last_command: 0.into(),
        }
    }

    pub fn last_active(&self) -> UnixMs {
        self.last_active.load(Relaxed)
    }

    #[inline]
    pub fn set_last_active(&self, now: UnixMs) {
        self.last_active.store(now, Relaxed);
    }

    pub fn last_command(&self) -> Option<&'static Command> {
        let address = self.last_command.load(Relaxed);
        table::with_subcommands().find(|command| std::ptr::from_ref(*command).addr() == address)
    }

    #[inline]
    pub fn set_last_command(&self, command: &'static Command) {
        self.last_command.store(std::ptr::from_ref(command).addr(), Relaxed);
    }
}
