//! What every command runs on: the table's types, sessions, admission, blocking and the server's state.

pub mod admission;
pub mod args;
pub mod blocking;
pub mod caller;
pub mod client;
pub mod client_memory;
pub mod clock;
pub mod durability;
pub mod error;
pub mod journal;
pub mod membership;
pub mod output_limits;
pub mod pause;
pub mod permission;
pub mod redirection;
pub mod replication;
pub mod server_state;
pub mod session;
pub mod stats;
pub mod table;
pub mod transaction;

pub use args::{Args, Word};
pub use caller::{Busy, Caller, LocalWorker};
pub use client::{Client, ClientInfo, Host, Origin, Task};
pub use error::{Error, Outcome};
pub use session::Session;
pub use table::Command;

/// What nearly every family imports.
pub mod prelude {
    pub use super::table::key_spec::KeySpec;
    pub use super::table::{Command, Route};
    pub use super::{Args, Error, Outcome, Word};
    pub use minium_base::resp::Reply;
    pub use minium_keyspace::{Class, Db, Event, Key};
}
