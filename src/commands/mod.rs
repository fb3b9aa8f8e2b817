//! Every command: a module for each family, with table entries beside their handlers.
//!
//! A handler is plain synchronous code that neither knows nor cares how many shards there are. It
//! parses, looks up, acts and replies, and all that can fail comes before its first write.

pub mod acl;
pub mod admission;
pub mod args;
pub mod blocking;
mod caller;
pub mod client;
pub mod client_memory;
pub mod cluster;
mod error;
pub mod journal;
pub mod multi_pop;
pub mod output_limits;
pub mod pause;
pub mod picks;
pub mod replication;
pub mod scan;
pub mod session;
pub mod stats;
pub mod status;
pub mod table;
pub mod transactions;

mod admin;
mod bitmaps;
mod bloom;
mod connection;
mod geo;
mod hashes;
mod hyperloglog;
mod introspection;
mod keys;
mod lists;
mod pubsub;
mod scripts;
mod sets;
mod sort;
mod sorted_sets;
mod streams;
mod strings;

pub use admin::info_text;
pub use admin::{durability, saving, shutdown};
pub use args::{Args, Word};
pub use caller::{Busy, Caller, Home};
pub use client::{Card, Client, Host, Origin, Task};
pub use error::{Error, Outcome};
pub use keys::Migration;
pub use session::Session;
pub use table::Command;

/// What nearly every family imports.
mod prelude {
    pub use super::table::key_spec::KeySpec;
    pub use super::table::{Command, Route};
    pub use super::{Args, Error, Outcome, Word};
    pub use crate::keyspace::{Class, Db, Event, Key};
    pub use crate::resp::Reply;
}

/// Each family's tables, under the name of its group in COMMAND DOCS.
static FAMILIES: &[(&str, &[&[Command]])] = &[
    ("string", strings::COMMANDS),
    ("generic", keys::COMMANDS),
    ("generic", sort::COMMANDS),
    ("generic", &[replication::waiting::COMMANDS]),
    ("list", lists::COMMANDS),
    ("hash", hashes::COMMANDS),
    ("set", sets::COMMANDS),
    ("sorted-set", sorted_sets::COMMANDS),
    ("stream", streams::COMMANDS),
    ("bitmap", bitmaps::COMMANDS),
    ("geo", geo::COMMANDS),
    ("hyperloglog", hyperloglog::COMMANDS),
    ("pubsub", pubsub::COMMANDS),
    ("transactions", transactions::COMMANDS),
    ("connection", connection::COMMANDS),
    ("server", admin::COMMANDS),
    ("server", acl::COMMANDS),
    ("server", replication::COMMANDS),
    ("server", introspection::COMMANDS),
    ("server", &[connection::MONITOR]),
    ("server", &[keys::RESTORE_ASKING]),
    ("cluster", cluster::COMMANDS),
    ("scripting", scripts::COMMANDS),
    ("bf", bloom::COMMANDS),
];
