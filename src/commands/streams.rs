//! The streams commands.

use super::prelude::*;

pub const COMMANDS: &[&[Command]] = &[];
