//! What the server records about its work. `docs/monitoring.md` says what the figures mean.

pub mod command_stats;
pub mod rates;
pub mod slowlog;
mod worker_stats;

pub use worker_stats::{Counter, WorkerStats};
