//! What the server records about its work. `docs/monitoring.md` says what the figures mean.

pub mod command_log;
pub mod command_stats;
pub mod rates;
pub mod slowlog;
mod turn_timer;
mod worker_stats;

pub use turn_timer::TurnTimer;
pub use worker_stats::{Counter, WorkerStats};
