//! The latest commands that took longer than `slowlog-log-slower-than`, on any core.

use super::command_log::CommandLog;
use crate::engine::client_info::ClientInfo;
use minium_base::config::Config;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Default)]
pub struct SlowLog {
    min_nanos: AtomicU64,
    pub log: CommandLog,
}

impl SlowLog {
    pub fn configure(&self, config: &Config) {
        let min_nanos = u64::try_from(config.slowlog_log_slower_than)
            .map_or(u64::MAX, |micros| micros.saturating_mul(1000));
        self.min_nanos.store(min_nanos, Relaxed);
        self.log.configure(config.slowlog_max_len, config);
    }

    /// How long a command must take to be logged.
    #[inline]
    pub fn min_nanos(&self) -> u64 {
        self.min_nanos.load(Relaxed)
    }

    /// `words` has no secret left in it.
    pub fn add<'a>(
        &self,
        words: impl ExactSizeIterator<Item = &'a [u8]>,
        nanos: u64,
        client: Option<&ClientInfo>,
    ) {
        self.log.add(words, nanos / 1000, client);
    }
}
