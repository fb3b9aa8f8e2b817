//! The connections whose next request waits for the end of CLIENT PAUSE.
//!
//! A pause is part of the settings. Whenever they change, those requests are offered again.

use super::Worker;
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

impl Worker<'_> {
    #[cold]
    pub(super) fn postpone(&mut self, token: Token) {
        self.connections[token].session.update_profile();
        self.paused.tokens.push(token);
        self.stats.postponed.fetch_add(1, Relaxed);
    }

    /// For a postponed connection that is closing.
    #[cold]
    pub(super) fn forget_postponed(&mut self, token: Token) {
        self.paused.tokens.retain(|&other| other != token);
        self.stats.postponed.fetch_sub(1, Relaxed);
    }

    #[inline]
    pub(super) fn resume_postponed(&mut self) {
        if std::mem::replace(&mut self.paused.config_version, self.config_version)
            == self.config_version
        {
            return;
        }
        self.paused.is_ending = false;
        self.stats.postponed.store(0, Relaxed);
        for token in std::mem::take(&mut self.paused.tokens) {
            let session = &mut self.connections[token].session;
            session.is_postponed = false;
            session.update_profile();
            self.regulate(token);
        }
    }

    /// The first core keeps the time for all.
    #[inline]
    pub(super) fn next_pause_end(&self) -> UnixMs {
        let deadline = self.config.runtime.pause.next_deadline();
        let deadline = deadline.filter(|_| self.port.core() == 0 && !self.paused.is_ending);
        deadline.map_or(UnixMs::MAX, |deadline| deadline.saturating_add(1))
    }

    pub(super) fn end_pause(&mut self) {
        self.paused.is_ending = true;
        self.shared.run_everywhere(Box::new(pause::end_if_due));
    }
}
