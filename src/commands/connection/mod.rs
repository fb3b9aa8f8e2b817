//! The commands about a connection, the caller's or another.

mod clients;
mod filters;
mod handshake;

mod modes;
mod tracking;

pub use modes::MONITOR;

use crate::engine::prelude::*;

pub const COMMANDS: &[&[Command]] = &[handshake::COMMANDS, clients::COMMANDS];
