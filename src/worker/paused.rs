//! The connections whose next request waits for the end of CLIENT PAUSE.
//!
//! A pause is part of the mode. Whenever that changes, those requests are offered again.

use super::connections::Connection;
use crate::engine::mode::Mode;
use crate::engine::stats::WorkerStats;
use crate::engine::{Host, pause};
use minium_base::UnixMs;
use minium_net::Token;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Default)]
pub struct Paused {
    /// In order of arrival.
    tokens: Vec<Token>,
    /// The version of the settings that they were last offered under.
    config_version: u64,
    /// The end of the pause has been asked for.
    is_ending: bool,
}

impl Paused {
    #[cold]
    pub fn add(&mut self, connection: &mut Connection, stats: &WorkerStats) {
        connection.session.update_profile();
        self.tokens.push(connection.session.client_info.owner.token);
        stats.postponed.fetch_add(1, Relaxed);
    }

    /// For a postponed connection that is closing.
    #[cold]
    pub fn remove(&mut self, token: Token, stats: &WorkerStats) {
        self.tokens.retain(|&other| other != token);
        stats.postponed.fetch_sub(1, Relaxed);
    }

    /// Returns the connections whose requests are to be offered again, if the settings have changed.
    #[inline]
    pub fn take_if_changed(
        &mut self,
        config_version: u64,
        stats: &WorkerStats,
    ) -> Option<Vec<Token>> {
        if std::mem::replace(&mut self.config_version, config_version) == config_version {
            return None;
        }
        self.is_ending = false;
        stats.postponed.store(0, Relaxed);
        Some(std::mem::take(&mut self.tokens))
    }

    /// The first core keeps the time for all.
    #[inline]
    pub fn next_end(&self, mode: &Mode, core: usize) -> UnixMs {
        let deadline = mode.pause.next_deadline();
        let deadline = deadline.filter(|_| core == 0 && !self.is_ending);
        deadline.map_or(UnixMs::MAX, |deadline| deadline.saturating_add(1))
    }

    pub fn end(&mut self, host: &dyn Host) {
        self.is_ending = true;
        host.run_everywhere(Box::new(pause::end_if_due));
    }
}
