//! Keys and their values: storage, expiry, blocked clients, and the view that commands work through.

mod db;
mod effects;
mod expiry;
mod key;
pub mod reclaim;
mod record;
mod shard;
mod slab;
mod slot;
mod stored;
mod table;
pub mod waiters;

pub use db::Db;
pub use effects::{Class, Effects, Event, OwnedKey, Tally};
pub use key::{Key, MOST_SHARDS, ShardSet};
pub use record::{Record, WrongType};
pub use shard::Shard;
pub use slot::Slot;
pub use table::{Detached, Table};
