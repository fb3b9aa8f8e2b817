//! A connection's own state, which only its core touches.

use super::transactions::Transaction;
use super::{Card, Command, Host};
use crate::keyspace::watch::Watch;
use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

static WATCHING: AtomicIsize = AtomicIsize::new(0);

/// Change `db` and `resp3` through their setters.
pub struct Session {
    pub db: usize,
    pub resp3: bool,
    /// Nothing more is read, and the connection is closed once its replies are sent.
    pub is_closing: bool,
    pub is_subscribed: bool,
    /// It stands in for the connection inside a script, and its changes go no further.
    is_detached: bool,
    pub tracking: Option<Tracking>,
    pub transaction: Option<Box<Transaction>>,
    pub watch: Option<Arc<Watch>>,
    pub card: Arc<Card>,
}

#[derive(Clone, Copy)]
pub struct Tracking {
    pub mode: TrackingMode,
    /// CLIENT CACHING has turned the mode round, for the next command or transaction.
    pub is_exception: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum TrackingMode {
    Reads,
    OptIn,
    OptOut,
    Broadcast,
}

impl Session {
    pub fn new(card: Arc<Card>) -> Self {
        Self {
            db: 0,
            resp3: false,
            is_closing: false,
            is_subscribed: false,
            is_detached: false,
            tracking: None,
            transaction: None,
            watch: None,
            card,
        }
    }

    pub fn detached(card: &Arc<Card>, db: usize, resp3: bool) -> Self {
        Self { db, resp3, is_detached: true, ..Self::new(Arc::clone(card)) }
    }

    /// Whether its commands can be routed with no check but their arity.
    #[inline(always)]
    pub fn is_plain(&self) -> bool {
        self.transaction.is_none() && !self.is_listening()
    }

    /// Whether it may be sent pushes, among which its replies must keep their place.
    #[inline(always)]
    pub fn is_listening(&self) -> bool {
        self.is_subscribed || self.tracking.is_some()
    }

    /// Whether the keys that its next command reads are to be remembered.
    #[inline]
    pub fn is_tracked(&self) -> bool {
        self.tracking.is_some_and(|tracking| match tracking.mode {
            TrackingMode::Reads => true,
            TrackingMode::OptIn => tracking.is_exception,
            TrackingMode::OptOut => !tracking.is_exception,
            TrackingMode::Broadcast => false,
        })
    }

    /// Ends what CLIENT CACHING began, unless `command` is only another preamble.
    #[inline]
    pub fn note_done(&mut self, command: &Command) {
        if let Some(tracking) = &mut self.tracking
            && self.transaction.is_none()
            && !command.name.starts_with("client|")
        {
            tracking.is_exception = false;
        }
    }

    pub fn select(&mut self, db: usize) {
        self.db = db;
        self.update_profile();
    }

    pub fn set_protocol(&mut self, resp3: bool) {
        self.resp3 = resp3;
        self.update_profile();
    }

    /// Lets other cores see the state, for CLIENT LIST.
    pub fn update_profile(&self) {
        if !self.is_detached {
            let profile = &mut self.card.profile.lock().unwrap();
            (profile.db, profile.resp3) = (self.db, self.resp3);
            profile.queued =
                self.transaction.as_ref().map(|queued| (queued.count(), queued.size()));
            let change = isize::from(self.watch.is_some()) - isize::from(profile.watch.is_some());
            if change != 0 {
                WATCHING.fetch_add(change, Relaxed);
            }
            profile.watch.clone_from(&self.watch);
        }
    }

    /// How many connections are watching keys.
    pub fn count_watching() -> isize {
        WATCHING.load(Relaxed)
    }

    /// Drops the queued commands, and stops watching.
    pub fn end_transaction(&mut self, host: &dyn Host) {
        self.transaction = None;
        if let Some(watch) = self.watch.take() {
            watch.set_broken();
            host.forget_watch(self.card.owner.core, watch);
            self.update_profile();
        }
    }

    /// Leaves every mode that the connection has entered.
    pub fn reset(&mut self, host: &dyn Host) {
        self.end_transaction(host);
        host.audience().forget(self.card.owner.id);
        (self.db, self.resp3, self.is_subscribed, self.tracking) = (0, false, false, None);
        self.update_profile();
    }
}
