//! What every command runs on: the table's types, sessions, admission, blocking and the server's state.

pub mod admission;
pub mod args;
pub mod background;
pub mod blocking;
pub mod caller;
pub mod client_eviction;
pub mod client_info;
pub mod client_list;
pub mod client_memory;
pub mod clock;
pub mod command_timer;
pub mod context;
pub mod durability;
pub mod error;
pub mod host;
pub mod hot_keys;
pub mod job;
pub mod journal;
mod large_commands;
pub mod membership;
pub mod mode;
pub mod mode_change;
pub mod modules;
pub mod monitors;
pub mod name_cache;
pub mod output_limits;
pub mod pause;
pub mod pending_stop;
pub mod permission;
pub mod placement;
pub mod profiling;
pub mod promotion;
pub mod redirection;
pub mod replication;
pub mod restrictions;
pub mod role;
pub mod scripting;
pub mod secrets;
pub mod sentinel;
pub mod server_state;
pub mod session;
pub mod slot_migrations;
pub mod slot_usage;
pub mod slow_scripts;
pub mod stats;
pub mod table;
pub mod transaction;
pub mod undeclared;
pub mod unlogged_keys;
pub mod unsaved;

pub use args::{Args, Word};
pub use background::{BackgroundHost, StreamChunk};
pub use client_info::{ClientInfo, Origin};
pub use context::{Caller, Client, FailedCall, LocalWorker};
pub use error::{Error, Outcome};
pub use host::{Host, Task};
pub use restrictions::Busy;
pub use session::Session;
pub use table::Command;

/// What nearly every family imports.
pub mod prelude {
    pub use super::table::key_spec::KeySpec;
    pub use super::table::{Command, Journaled, Property, Route};
    pub use super::{Args, Error, Outcome, Word};
    pub use minium_base::resp::Reply;
    pub use minium_keyspace::{AllShards, Class, Db, Event, Key};
}
