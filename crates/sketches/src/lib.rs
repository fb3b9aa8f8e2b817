//! Summaries of a stream in little memory: cuckoo filters, count-min sketches, top-k lists and t-digests.
//!
//! Each has the sizes, hashes and stored form of RedisBloom's, so that a value moves both ways. What
//! one answers follows from its stored form and the writes since, so a replica answers the same.

#![forbid(unsafe_code)]

mod cells;
pub mod count_min;
pub mod cuckoo;
mod murmur;
pub mod t_digest;
#[cfg(test)]
mod tests;
pub mod top_k;
