//! The server's files: their place, their modes, their backups, and a system that fails them.

mod failures;
mod modes;
mod moving;
mod recipes;
mod replay;
mod slow_disk;
mod unlogged;

use crate::support::Launch;

fn logging(shards: usize) -> Launch {
    Launch::minium(shards).flags(&["--appendonly", "yes", "--save", ""])
}
