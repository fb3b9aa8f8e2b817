//! A connection's own state, which only its core touches.

use super::client_info::Role;
use super::replication::Greeting;
use super::slot_migrations::ClusterPeer;
use super::transaction::Transaction;
use super::{ClientInfo, Host};
use crate::acl::{Login, User};
use minium_cluster::Approach;
use minium_keyspace::watch::Watch;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// Change `db` and `resp3` through their setters.
pub struct Session {
    pub db: usize,
    pub resp3: bool,
    /// Nothing more is read, and the connection is closed once its replies are sent.
    pub is_closing: bool,
    pub is_subscribed: bool,
    /// It stands in for the connection inside a script, and its changes go no further.
    is_detached: bool,
    pub is_monitor: bool,
    /// It has asked for the stream of writes.
    pub is_replica: bool,
    pub greeting: Option<Box<Greeting>>,
    pub cluster_flags: ClusterFlags,
    pub cluster_peer: Option<Box<ClusterPeer>>,
    pub is_no_touch: bool,
    /// Under `import-mode`, nothing has expired for it.
    pub is_import_source: bool,
    /// A replica outside a cluster is to send it to the primary.
    pub follows_redirects: bool,
    /// Its next request waits for the end of a pause.
    pub is_postponed: bool,
    pub replies: Replies,
    /// The last command's reply is not to be sent, even if it blocks and so has none yet.
    pub is_reply_dropped: bool,
    pub tracking: Option<Tracking>,
    pub transaction: Option<Box<Transaction>>,
    pub watch: Option<Arc<Watch>>,
    pub client_info: Arc<ClientInfo>,
    login: Login,
    /// Its login restricts nothing.
    is_free: bool,
    /// It has never been let in.
    pub is_unauthenticated: bool,
    /// Its reply is held until every core has seen its change, and finished what it began before.
    pub awaits_every_core: bool,
    /// Likewise, but only for the cores with batches that set out while nobody listened.
    pub is_new_listener: bool,
}

/// What a connection may be served beyond this node's own slots, and how it is to be redirected.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct ClusterFlags {
    pub is_asking: bool,
    pub reads_replica: bool,
    pub approach: Approach,
}

/// CLIENT REPLY.
#[derive(Clone, Copy, PartialEq)]
pub enum Replies {
    On,
    Off,
    SkipNext,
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
    pub fn new(client_info: Arc<ClientInfo>) -> Self {
        let login = client_info.login.lock().unwrap().clone();
        Self {
            is_free: login.is_unrestricted(),
            is_unauthenticated: login.must_authenticate(),
            login,
            awaits_every_core: false,
            is_new_listener: false,
            db: 0,
            resp3: false,
            is_closing: false,
            is_subscribed: false,
            is_detached: false,
            is_monitor: false,
            is_replica: false,
            greeting: None,
            cluster_flags: ClusterFlags {
                approach: client_info.origin.approach(),
                ..ClusterFlags::default()
            },
            cluster_peer: None,
            is_no_touch: false,
            is_import_source: false,
            follows_redirects: false,
            is_postponed: false,
            replies: Replies::On,
            is_reply_dropped: false,
            tracking: None,
            transaction: None,
            watch: None,
            client_info,
        }
    }

    pub fn detached(client_info: &Arc<ClientInfo>, db: usize, resp3: bool) -> Self {
        Self { db, resp3, is_detached: true, ..Self::new(Arc::clone(client_info)) }
    }

    /// Whether its commands can be routed with no check but their arity and the access rules.
    #[inline(always)]
    pub fn is_plain(&self) -> bool {
        self.transaction.is_none()
            && !self.is_listening()
            && !(self.is_no_touch | self.is_import_source | self.follows_redirects)
            && !self.cluster_flags.is_asking
            && self.replies == Replies::On
    }

    #[inline(always)]
    pub fn login(&self) -> &Login {
        &self.login
    }

    /// Whether access rules can refuse it nothing.
    #[inline(always)]
    pub fn is_free(&self) -> bool {
        self.is_free
    }

    #[inline(always)]
    pub fn must_authenticate(&self) -> bool {
        !self.is_free && self.login.must_authenticate()
    }

    /// Its user, if what runs on its behalf must be checked.
    #[inline]
    pub fn restricted_user(&self) -> Option<Arc<User>> {
        (!self.is_free).then(|| Arc::clone(self.login.user()))
    }

    pub fn set_login(&mut self, login: Login) {
        self.cluster_peer = None;
        self.client_info.login.lock().unwrap().clone_from(&login);
        self.is_unauthenticated &= login.must_authenticate();
        (self.is_free, self.login) = (login.is_unrestricted(), login);
    }

    /// Whether it may be sent pushes, among which its replies must keep their place.
    #[inline(always)]
    pub fn is_listening(&self) -> bool {
        self.is_subscribed || self.is_monitor || self.tracking.is_some()
    }

    /// Whether it has reason to be silent, and so is not closed as idle.
    pub fn is_waiting(&self) -> bool {
        self.is_subscribed || self.is_monitor || self.is_postponed || self.is_replica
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

    pub fn select(&mut self, db: usize) {
        self.db = db;
        self.update_profile();
    }

    pub fn set_protocol(&mut self, resp3: bool) {
        self.resp3 = resp3;
        self.update_profile();
    }

    pub fn set_monitor(&mut self, host: &dyn Host, is_monitor: bool) {
        if std::mem::replace(&mut self.is_monitor, is_monitor) != is_monitor {
            host.server_state().set_monitor(self.client_info.owner, is_monitor);
        }
    }

    /// Lets other cores see the state, for CLIENT LIST.
    pub fn update_profile(&self) {
        if !self.is_detached {
            let profile = &mut self.client_info.profile.lock().unwrap();
            (profile.db, profile.resp3) = (self.db, self.resp3);
            profile.queued =
                self.transaction.as_ref().map(|queued| (queued.count(), queued.size()));
            let change = isize::from(self.watch.is_some()) - isize::from(profile.watch.is_some());
            if change != 0 {
                self.client_info.totals.watching.fetch_add(change, Relaxed);
            }
            profile.role = if self.is_replica { Role::Replica } else { Role::Client };
            profile.reads_replica = self.cluster_flags.reads_replica;
            profile.is_monitor = self.is_monitor;
            profile.is_no_touch = self.is_no_touch;
            profile.is_import_source = self.is_import_source;
            profile.follows_redirects = self.follows_redirects;
            profile.is_postponed = self.is_postponed;
            profile.watch.clone_from(&self.watch);
        }
    }

    /// Drops the queued commands, and stops watching.
    pub fn end_transaction(&mut self, host: &dyn Host) {
        self.transaction = None;
        if let Some(watch) = self.watch.take() {
            watch.set_broken();
            host.forget_watch(self.client_info.owner, watch);
            self.update_profile();
        }
    }

    /// Leaves every mode that the connection has entered.
    pub fn reset(&mut self, host: &dyn Host) {
        self.end_transaction(host);
        minium_modules::authentication::end_login(self.client_info.owner.id);
        host.subscriptions().forget(self.client_info.owner.id);
        self.set_monitor(host, false);
        (self.is_no_touch, self.is_import_source, self.replies) = (false, false, Replies::On);
        (self.cluster_flags.is_asking, self.cluster_flags.reads_replica) = (false, false);
        self.client_info.memory.is_exempt.store(false, Relaxed);
        self.set_login(Login::new(host.users()));
        (self.db, self.resp3, self.is_subscribed, self.tracking) = (0, false, false, None);
        self.update_profile();
    }
}
