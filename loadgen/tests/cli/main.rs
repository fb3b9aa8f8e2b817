//! The generator's promises, held against a mock server.

mod cluster;
mod conversations;
mod failures;
mod latency;
mod mock;
mod modes;
mod output;
#[path = "../support/mod.rs"]
mod support;
mod workloads;

/// Both drivers, where io_uring is allowed.
const DRIVERS: [&str; 2] = ["--io auto", "--io epoll"];
