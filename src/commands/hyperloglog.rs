//! The hyperloglog commands.

use super::prelude::*;

pub const COMMANDS: &[&[Command]] = &[];
