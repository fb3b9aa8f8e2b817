//! The geo commands.

use super::prelude::*;

pub const COMMANDS: &[&[Command]] = &[];
