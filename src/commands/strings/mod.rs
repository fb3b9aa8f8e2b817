//! The string commands.

mod bounded_counters;
mod conditional;
mod counters;
mod get_set;
mod lcs;
mod leases;
mod multi;
mod options;
mod ranges;

use crate::engine::prelude::*;

pub const COMMANDS: &[&[Command]] = &[
    get_set::COMMANDS,
    multi::COMMANDS,
    conditional::COMMANDS,
    counters::COMMANDS,
    bounded_counters::COMMANDS,
    ranges::COMMANDS,
    lcs::COMMANDS,
    leases::COMMANDS,
];

const SET: Event = Event(Class::String, "set");
