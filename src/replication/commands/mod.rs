//! The commands of replication.

mod roles;
mod syncing;
pub mod waiting;

pub use roles::end_failover;

use crate::engine::prelude::*;

pub const COMMANDS: &[&[Command]] = &[roles::COMMANDS, syncing::COMMANDS];

/// A host's name, which will stand in INFO and in the configuration file.
fn host_name(word: &[u8]) -> Result<String, Error> {
    let is_valid = !word.is_empty() && minium_base::words::is_plain_name(word);
    is_valid
        .then(|| String::from_utf8_lossy(word).into())
        .ok_or(Error::Fixed("ERR Invalid host name"))
}
