//! What a command knows of its connection, and how it reaches the server above.

use super::status::Status;
use super::table::{self, Command};
use crate::base::UnixMs;
use crate::config::Config;
use crate::keyspace::waiters::Owner;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// The server, as commands see it.
pub trait Host {
    fn status(&self) -> &Status;
    fn now(&self) -> UnixMs;
    /// Puts new settings into effect, or says why they cannot be.
    fn reconfigure(&self, config: Config) -> Result<(), String>;
    fn disconnect(&self, owner: Owner);
    fn shut_down(&self);
}

pub struct Client<'a> {
    pub session: &'a mut Session,
    pub config: &'a Config,
    pub host: &'a dyn Host,
}

/// A connection's own state. Change `db` and `resp3` through their setters.
pub struct Session {
    pub db: usize,
    pub resp3: bool,
    /// Nothing more is read, and the connection is closed once its replies are sent.
    pub is_closing: bool,
    pub card: Arc<Card>,
}

impl Session {
    pub fn new(card: Arc<Card>) -> Self {
        Self { db: 0, resp3: false, is_closing: false, card }
    }

    pub fn select(&mut self, db: usize) {
        self.db = db;
        self.card.profile.lock().unwrap().db = db;
    }

    pub fn set_protocol(&mut self, resp3: bool) {
        self.resp3 = resp3;
        self.card.profile.lock().unwrap().resp3 = resp3;
    }
}

/// What any core may know of a connection.
pub struct Card {
    pub owner: Owner,
    pub origin: Origin,
    pub profile: Mutex<Profile>,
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
    /// From a Unix socket or a loopback address.
    pub is_local: bool,
    pub connected_at: UnixMs,
}

#[derive(Default)]
pub struct Profile {
    pub name: String,
    pub library_name: String,
    pub library_version: String,
    pub db: usize,
    pub resp3: bool,
}

impl Card {
    pub fn new(origin: Origin, core: usize, token: u32) -> Self {
        let (owner, last_active) =
            (Owner { id: origin.id, core, token }, origin.connected_at.into());
        Self { owner, origin, profile: Mutex::default(), last_active, last_command: 0.into() }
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
