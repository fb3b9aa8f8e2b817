//! The string commands.

mod counters;
mod get_set;
mod lcs;
mod multi;
mod ranges;

use crate::engine::prelude::*;

pub const COMMANDS: &[&[Command]] =
    &[get_set::COMMANDS, multi::COMMANDS, counters::COMMANDS, ranges::COMMANDS, lcs::COMMANDS];

const SET: Event = Event(Class::String, "set");
