//! Cluster mode: its commands, the bus thread, and the two ways to move slots.

pub mod bus;
mod chores;
pub mod commands;
mod decisions;
pub mod migrate;
pub mod setup;
mod slot_migration;
pub mod succession;
mod trim;
