//! The commands that work on keys of any type, and on whole databases.

mod cluster_scan;
mod databases;
mod deadlines;
mod dumping;
mod existence;
mod listing;
mod moving;
mod object;

use crate::engine::prelude::*;

pub use cluster_scan::CLUSTER_SCAN;
pub use databases::{database_index, flush_mode, refuse_if_one_database};
pub use deadlines::record_deadline;
pub use dumping::RESTORE_ASKING;

pub const COMMANDS: &[&[Command]] = &[
    existence::COMMANDS,
    moving::COMMANDS,
    dumping::COMMANDS,
    crate::cluster::migrate::COMMANDS,
    deadlines::COMMANDS,
    listing::COMMANDS,
    object::COMMANDS,
];

/// These belong to the `server` group.
pub const ON_DATABASES: &[Command] = databases::COMMANDS;
