//! What the server does for modules.

use crate::ffi::Errno;
use minium_base::Targets;
use minium_base::config::Config;
use minium_base::resp::Reply;
use minium_keyspace::Db;
use minium_keyspace::waiters::Wait;
use std::any::Any;
use std::sync::{Arc, OnceLock};

/// An ACL user, whose type belongs to a higher layer.
pub type User = Arc<dyn Any + Send + Sync>;

pub type Job = Box<dyn FnOnce(&mut dyn Server) + Send>;

/// The server, from a place where shards are held.
pub trait Server {
    fn db(&mut self, index: usize) -> Db<'_>;
    fn call(&mut self, call: &Call<'_>, reply: &mut Reply) -> Called;
    /// Runs a built-in command as an edit of the module's own, which is not counted, journaled or
    /// published. Says whether it succeeded.
    fn edit(&mut self, db: usize, words: &[&[u8]], reply: &mut Reply) -> bool;
    /// Tells listeners of what has happened so far.
    fn announce(&mut self);
    fn nesting(&self) -> Nesting;
    /// Whether the client is still waiting for this block.
    fn is_waiting(&self, client: u64, block: u64) -> bool;
    fn end_wait(&mut self, ending: Ending);
    /// Lets the cores answer their sockets once, most of them with -BUSY.
    fn serve_while_busy(&mut self);
}

#[derive(Clone, Copy, Default)]
pub struct Nesting {
    /// Whose request is running, or 0.
    pub client: u64,
    pub is_in_script: bool,
    pub is_in_transaction: bool,
    pub is_replayed: bool,
}

/// A command that a module calls.
pub struct Call<'a> {
    pub words: &'a [&'a [u8]],
    pub db: usize,
    /// Where its writes are recorded.
    pub targets: Targets,
    /// The user whose rules it must pass.
    pub user: Option<User>,
    pub client: u64,
    /// It is refused as a script's command would be.
    pub is_scripted: bool,
    pub is_read_only: bool,
    pub obeys_maxmemory: bool,
    pub is_dry_run: bool,
    pub may_block: bool,
}

pub enum Called {
    Replied,
    Refused(Errno, Vec<u8>),
    /// A dry run found no cause to refuse it.
    Allowed,
    Blocked(Box<Wait>),
}

/// An error among a command's replies.
#[derive(Clone)]
pub enum Failure {
    Own(Vec<u8>),
    /// That of a command which it called, and so is counted already.
    Relayed,
}

pub struct Ending {
    pub client: u64,
    pub block: u64,
    /// With none, the client's request is run again.
    pub reply: Option<Vec<u8>>,
    pub failure: Option<Failure>,
    /// The time that the module has measured.
    pub nanos: u64,
}

pub struct Client {
    pub name: String,
    pub address: String,
    pub db: usize,
    pub user: User,
    pub user_name: Vec<u8>,
    /// The letters of CLIENT LIST.
    pub flags: String,
    pub is_tls: bool,
}

pub enum Permission<'a> {
    Command(&'a [&'a [u8]]),
    Key { name: &'a [u8], reads: bool, writes: bool },
    Channel { name: &'a [u8], is_pattern: bool },
}

/// What the context's flags say of the server.
#[derive(Default)]
pub struct Standing {
    pub is_loading: bool,
    pub is_saving: bool,
    pub is_full: bool,
    pub is_paused: bool,
    /// For a replica.
    pub link: Option<Link>,
}

#[derive(Clone, Copy)]
pub enum Link {
    Connecting,
    Transferring,
    Online,
}

/// The server, from any thread. None of these waits for a shard.
pub trait Host: Send + Sync {
    /// Has `job` run soon, holding every shard.
    fn post(&self, job: Job);
    fn config(&self) -> Arc<Config>;
    fn standing(&self) -> Standing;
    /// While this is set, every request is passed to `filter`.
    fn set_filtered(&self, is_filtered: bool);
    fn has_command(&self, name: &[u8]) -> bool;
    /// The server's own, and how many more there is room for.
    fn categories(&self) -> (Vec<&'static str>, usize);
    /// The position and the flags of each key.
    fn keys_of(&self, words: &[&[u8]]) -> Result<Vec<(usize, u64)>, Errno>;

    fn client(&self, id: u64) -> Option<Client>;
    fn name_client(&self, id: u64, name: &str) -> bool;
    fn disconnect(&self, id: u64) -> bool;
    /// Fails if the user is turned off. With `is_awaited`, the client's own AUTH takes it from here.
    fn log_in(&self, client: u64, user: &User, is_awaited: bool) -> bool;

    fn find_user(&self, name: &[u8]) -> Option<User>;
    /// One that the server does not list.
    fn make_user(&self, name: &[u8], rules: &[Vec<u8>]) -> Result<User, String>;
    fn describe_user(&self, user: &User) -> Vec<u8>;
    fn permits(&self, user: &User, permission: Permission<'_>) -> Result<(), Errno>;
    /// `reason` is a `RedisModuleACLLogEntryReason`.
    fn log_refusal(&self, client: u64, user: &[u8], object: &[u8], reason: i32);
}

static HOST: OnceLock<Box<dyn Host>> = OnceLock::new();

/// Call it before any module is loaded.
pub fn attach(host: Box<dyn Host>) {
    HOST.get_or_init(|| host);
}

pub fn host() -> &'static dyn Host {
    &**HOST.get().expect("the server attaches itself at start-up")
}
