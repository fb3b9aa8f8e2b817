//! The sorted_sets commands.

use super::prelude::*;

pub const COMMANDS: &[&[Command]] = &[];
