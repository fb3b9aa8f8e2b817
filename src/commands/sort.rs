//! The sort commands.

use super::prelude::*;

pub const COMMANDS: &[&[Command]] = &[];
