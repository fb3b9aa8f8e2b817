//! The sets commands.

use super::prelude::*;

pub const COMMANDS: &[&[Command]] = &[];
