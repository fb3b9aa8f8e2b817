//! The lists commands.

use super::prelude::*;

pub const COMMANDS: &[&[Command]] = &[];
