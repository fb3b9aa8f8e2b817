//! The structures that values and the keyspace are built from. None knows of keys or commands.

pub mod array_slice;
pub mod bits;
pub mod geohash;
pub mod hyperloglog;
pub mod intset;
pub mod listpack;
pub mod lzf;
pub mod members;
pub mod murmur;
pub mod quicklist;
pub mod segmented;
pub mod skiplist;
pub mod stream_node;
