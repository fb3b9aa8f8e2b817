//! The commands about a connection, the caller's or another.

mod clients;
mod handshake;
mod tracking;

pub use clients::describe as describe_client;

use super::prelude::*;

pub const COMMANDS: &[&[Command]] = &[handshake::COMMANDS, clients::COMMANDS];
