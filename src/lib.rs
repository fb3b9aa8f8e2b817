//! A Redis-compatible server in which each core owns a shard and an io_uring loop.
//!
//! The modules are listed from the lowest layer up, and `crates/` has the layers below them.
//! `docs/architecture.md` follows one request through them all.

#[forbid(unsafe_code)]
pub mod acl;

#[forbid(unsafe_code)]
pub mod pubsub;

#[forbid(unsafe_code)]
pub mod engine;

#[forbid(unsafe_code)]
pub mod cluster;

#[forbid(unsafe_code)]
pub mod persistence;

#[forbid(unsafe_code)]
pub mod replication;

#[forbid(unsafe_code)]
pub mod sentinel;

#[forbid(unsafe_code)]
pub mod commands;

#[forbid(unsafe_code)]
pub mod batch;

#[forbid(unsafe_code)]
pub mod worker;

#[forbid(unsafe_code)]
pub mod migration;

pub mod server;
