//! Keys and their values: storage, expiry, blocked clients, and the view that commands work through.

mod access;
mod active_expiry;
pub mod aliases;
pub mod aof_rewrite;
mod db;
mod effects;
mod event;
pub mod eviction;
mod eviction_pool;
mod flushed;
pub mod journal;
mod key;
pub mod readers;
mod record;
mod request;
mod shard;
mod shard_snapshot;
mod slab;
mod slot;
pub mod snapshot_queue;
mod state;
mod stored;
mod table;
pub mod wait_graph;
pub mod waiters;
pub mod watch;

pub use access::{AGEING_INTERVAL, Access};
pub use db::{AllShards, Db};
pub use effects::{Effects, Notice, Tally};
pub use event::{Class, Event, Interest};
pub use key::{Key, MAX_SHARDS, OwnedKey, ShardSet};
pub use record::{Record, WrongType};
pub use shard::Shard;
pub use slot::Slot;
pub use state::{KeyspaceState, reclaim};
pub use table::{Detached, Table};
