//! Black-box tests: each starts the real binary on a free loopback port and speaks only RESP.

// Public because no one test binary uses all that it offers.
#[path = "../support/mod.rs"]
pub mod support;

mod bitmaps;
mod bloom;
mod geo;
mod hashes;
mod hyperloglog;
mod lists;
mod sets;
mod sort;
mod sorted_sets;
mod streams;
