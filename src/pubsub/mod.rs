//! Who is listening, and the pushes that they are sent: messages, keyspace notifications and
//! invalidations.
//!
//! A client starts or stops listening in a command that holds every shard. Whatever runs on any
//! shard therefore sees exactly the listeners that its place in the one order calls for.

mod channels;
mod notices;
mod push;
mod trackers;

pub use channels::{Channels, Scope};
pub use push::{Cause, Kind, Push, Pushes, Recipients};
pub use trackers::{Tracker, Trackers};

use minium_base::config::Config;
use minium_base::memory::Account;
use minium_keyspace::Interest;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{RwLock, RwLockReadGuard};

#[derive(Default)]
pub struct Subscriptions {
    channels: RwLock<Channels>,
    trackers: RwLock<Trackers>,
    has_subscribers: AtomicBool,
    has_trackers: AtomicBool,
    has_prefixes: AtomicBool,
}

impl Subscriptions {
    pub fn channels(&self) -> RwLockReadGuard<'_, Channels> {
        self.channels.read().unwrap()
    }

    pub fn edit_channels<T>(&self, edit: impl FnOnce(&mut Channels) -> T) -> T {
        let _account = Account::Clients.enter();
        let mut channels = self.channels.write().unwrap();
        let result = edit(&mut channels);
        self.has_subscribers.store(channels.clients() > 0, SeqCst);
        result
    }

    pub fn trackers(&self) -> RwLockReadGuard<'_, Trackers> {
        self.trackers.read().unwrap()
    }

    pub fn edit_trackers<T>(&self, edit: impl FnOnce(&mut Trackers) -> T) -> T {
        let _account = Account::Clients.enter();
        let mut trackers = self.trackers.write().unwrap();
        let result = edit(&mut trackers);
        self.has_trackers.store(trackers.clients() > 0, SeqCst);
        self.has_prefixes.store(trackers.prefixes() > 0, SeqCst);
        result
    }

    /// About what a client's subscriptions and prefixes take.
    pub fn bytes_of(&self, client: u64) -> usize {
        const PREFIX_BYTES: usize = 96;
        let of_prefixes = self.trackers().get(client).map_or(0, |tracker| {
            tracker.prefixes.iter().map(|prefix| 2 * prefix.len() + PREFIX_BYTES).sum()
        });
        of_prefixes + self.channels().bytes_of(client)
    }

    #[inline]
    pub fn has_subscribers(&self) -> bool {
        self.has_subscribers.load(SeqCst)
    }

    #[inline]
    pub fn interest(&self, config: &Config) -> Interest {
        Interest { modules: minium_modules::interest(), ..self.clients_interest(config) }
    }

    /// The part of `interest` that makes pushes.
    #[inline]
    pub fn clients_interest(&self, config: &Config) -> Interest {
        let tracks = self.has_trackers.load(SeqCst);
        let events = self.has_subscribers().then_some(config.notify_keyspace_events);
        let broadcasts = tracks && self.has_prefixes.load(SeqCst);
        Interest { events: events.unwrap_or_default(), tracks, broadcasts, modules: 0 }
    }

    /// Ends a client's subscriptions and its tracking.
    pub fn forget(&self, client: u64) {
        if self.has_subscribers() {
            self.edit_channels(|channels| channels.forget(client));
        }
        if self.has_trackers.load(SeqCst) {
            self.edit_trackers(|trackers| trackers.stop(client));
        }
    }

    /// `forget`, for a client that has gone, and so can no longer be redirected to.
    pub fn part_with(&self, client: u64) {
        self.forget(client);
        if self.has_trackers.load(SeqCst) {
            self.edit_trackers(|trackers| trackers.lose_target(client));
        }
    }
}
