//! The Bloom filter commands.
