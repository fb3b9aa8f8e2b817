//! Vector sets: named vectors, found by cosine similarity through a layered proximity graph (HNSW).
//!
//! A set's graph depends on nothing but its stored form and the commands since, so a replica's is
//! its primary's. No step uses chance, the clock, or arithmetic that differs between processors.

mod beam;
pub mod filter;
mod graph;
mod linking;
mod long_reads;
mod projection;
mod quantization;
mod rows;
mod search;
mod set;
mod simd;
mod stored;
#[cfg(test)]
mod tests;
mod value;

pub use graph::{Member, Shape};
pub use projection::MAX_WEIGHTS;
pub use quantization::{MAX_DIMENSIONS, Quantization};
pub use search::{Query, Search};
pub use set::VectorSet;
pub use value::TYPE;
