//! The string commands.

mod get_set;
mod multi;

use super::prelude::*;

pub const COMMANDS: &[&[Command]] = &[get_set::COMMANDS, multi::COMMANDS];

const SET: Event = Event(Class::String, "set");
