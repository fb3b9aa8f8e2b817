//! Cluster mode: its commands, the bus thread and MIGRATE's thread.

pub mod bus;
pub mod commands;
pub mod migrator;
