//! Black-box tests: each starts the real binary on a free loopback port and speaks only RESP.

// Public because no one test binary uses all that it offers.
#[path = "../support/mod.rs"]
pub mod support;

mod append_only;
mod bitmaps;
mod blocking;
mod blocking_order;
mod bloom;
mod client_filters;
mod cluster;
mod cluster_options;
mod command_line;
mod command_logs;
mod config_rewrite;
mod connections;
mod crashes;
mod debug;
mod dumping;
mod eviction;
mod expiry;
mod fixtures;
mod geo;
mod hashes;
mod hyperloglog;
mod importing;
mod keyspace;
mod lifecycle;
mod limits;
mod lists;
mod long_strings;
mod memory;
mod metrics;
mod modes;
mod operating;
mod package;
mod protocol;
mod pubsub;
mod races;
mod rdb_versions;
mod replication;
mod script_memory;
mod scripts;
mod security;
mod serializability;
mod sets;
mod snapshots;
mod sort;
mod sorted_sets;
mod stalls;
mod statistics;
mod storage;
mod streams;
mod strings;
mod tracking;
mod transactions;
mod working_memory;
