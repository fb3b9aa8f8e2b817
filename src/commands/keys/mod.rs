//! Commands on keys of any type, and on whole databases.

use super::prelude::*;

pub const COMMANDS: &[&[Command]] = &[];
