//! Scalable Bloom filters, as the RedisBloom module has them.

mod commands;

pub use commands::COMMANDS;
