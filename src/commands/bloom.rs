//! The bloom commands.

use super::prelude::*;

pub const COMMANDS: &[&[Command]] = &[];
