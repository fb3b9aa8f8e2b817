//! Snapshots and the append-only file: when they are written, how, and how they are loaded.
//!
//! A snapshot begins while every shard is held, which makes it one instant. The shards then write
//! their keys into a queue, as `minium_keyspace::shard_snapshot` describes, and the storage thread files them.

#![forbid(unsafe_code)]

pub mod aof;
pub mod backlog;
mod direct;
mod disk;
mod executor;
mod load;
mod panics;
mod persistence;
mod save;
pub mod workers;

pub use disk::{Disk, snapshot_path};
pub use load::{Failure, Loaded, Loader};
pub use panics::contain_panic;
pub use persistence::{Persistence, Purpose, Saving, SnapshotOptions, State};
pub use save::{Destination, Pipe};
