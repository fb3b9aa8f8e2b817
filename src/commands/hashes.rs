//! The hashes commands.

use super::prelude::*;

pub const COMMANDS: &[&[Command]] = &[];
