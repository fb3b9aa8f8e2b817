//! A Redis-compatible server in which each core owns a shard and an io_uring loop.
//!
//! The modules are listed from the lowest layer up, and each imports only from those before it.
//! `docs/architecture.md` follows one request through them.

pub mod base;

pub mod config;

pub mod acl;

pub mod encoding;

pub mod value;

pub mod rdb;

pub mod resp;

pub mod keyspace;

pub mod persistence;

pub mod replication;

pub mod cluster;

pub mod mesh;

pub mod pubsub;

pub mod scripting;

pub mod commands;

pub mod net;

pub mod server;
