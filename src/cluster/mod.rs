//! Cluster mode: its commands, the bus thread and MIGRATE.

pub mod bus;
pub mod commands;
mod decisions;
pub mod migrate;
pub mod setup;
