//! Keys and their values: storage, expiry, blocked clients, and the view that commands work through.

mod access;
mod capture;
mod db;
mod effects;
mod event;
pub mod eviction;
mod expiry;
pub mod journal;
mod key;
pub mod readers;
pub mod rebuild;
pub mod reclaim;
mod record;
mod shard;
pub mod sink;
mod slab;
mod slot;
mod slot_index;
mod stored;
mod table;
pub mod upkeep;
pub mod wait_graph;
pub mod waiters;
pub mod watch;

pub use access::Access;
pub use db::Db;
pub use effects::{Effects, Notice, OwnedKey, Tally};
pub use event::{Class, Event, Interest};
pub use expiry::HAS_HAD_FIELD_DEADLINES;
pub use key::{Key, MOST_SHARDS, ShardSet};
pub use record::{Record, WrongType};
pub use shard::Shard;
pub use slot::Slot;
pub use slot_index::index_keys_by_slot;
pub use table::{Detached, Table};
