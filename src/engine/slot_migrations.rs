//! The atomic slot migrations that this node has a part in, and those that it remembers.

use crate::acl::User;
use minium_base::UnixMs;
use minium_base::slots::SlotSet;
use minium_cluster::NodeId;
use minium_keyspace::waiters::ClientHandle;
use minium_net::Stream;
use std::collections::VecDeque;
use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::mpsc::{Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard};

#[derive(Default)]
pub struct SlotMigrations {
    /// The newest first.
    all: Mutex<VecDeque<Arc<SlotMigration>>>,
    /// On a replica of Valkey, the imports that its primary has begun, by their ids.
    pub on_primary: Mutex<Vec<(Vec<u8>, SlotSet)>>,
    pub trims: TrimCounts,
}

/// Of the removals of lost slots' keys.
#[derive(Default)]
pub struct TrimCounts {
    pub started: AtomicU64,
    pub completed: AtomicU64,
    pub cancelled: AtomicU64,
    /// How many keys the one that is under way began with, and how many it has removed.
    pub keys: AtomicU64,
    pub removed: AtomicU64,
}

pub struct SlotMigration {
    pub id: String,
    pub slots: SlotSet,
    pub is_import: bool,
    pub created: UnixMs,
    progress: Mutex<Progress>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Phase {
    Connecting,
    Snapshot,
    Stream,
    /// The source has stopped writes to the slots.
    Frozen,
    /// The target has leave to claim them, so it is too late to cancel.
    Committed,
    /// An import that has failed, and will be tried again.
    Retrying,
    Completed,
    Failed,
    Cancelled,
}

pub struct Progress {
    pub source: NodeId,
    pub target: NodeId,
    pub phase: Phase,
    pub error: String,
    pub retries: usize,
    pub started: Option<UnixMs>,
    pub updated: UnixMs,
    pub last_heard: UnixMs,
    pub frozen_at: Option<UnixMs>,
    pub unsent_bytes: usize,
    /// While an export waits for its target's second connection, where that is to go.
    pub awaits_connection: Option<Sender<SharedConnection>>,
}

/// What this node does in a migration.
pub enum Part {
    /// The target in Redis's protocol, and the source.
    Pull,
    Serve {
        arrivals: Receiver<SharedConnection>,
        is_to_minium: bool,
    },
    /// The source in Valkey's protocol, and the target.
    Push,
    Accept {
        arrivals: Receiver<SharedConnection>,
        user: Option<Arc<User>>,
    },
}

/// A client's connection, whose socket its worker has left to a migration's thread.
pub type SharedConnection = (ClientHandle, io::Result<Stream>);

/// What a connection from another node of the cluster has said of itself.
#[derive(Default)]
pub struct ClusterPeer {
    /// It has logged in with the cluster's secret.
    pub is_internal: bool,
    pub id: Option<NodeId>,
    pub is_minium: bool,
    /// Its worker is to send the connection here, once the last command has begun to wait.
    pub wanted_by: Option<Sender<SharedConnection>>,
}

impl Phase {
    pub fn is_over(self) -> bool {
        self >= Self::Completed
    }
}

impl SlotMigration {
    pub fn new(
        id: String,
        slots: SlotSet,
        is_import: bool,
        (source, target): (NodeId, NodeId),
        now: UnixMs,
    ) -> Arc<Self> {
        let progress = Mutex::new(Progress {
            source,
            target,
            phase: Phase::Connecting,
            error: String::new(),
            retries: 0,
            started: None,
            updated: now,
            last_heard: now,
            frozen_at: None,
            unsent_bytes: 0,
            awaits_connection: None,
        });
        Arc::new(Self { id, slots, is_import, created: now, progress })
    }

    pub fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap()
    }

    /// Says whether it was still on.
    pub fn enter(&self, phase: Phase, error: Option<String>, now: UnixMs) -> bool {
        let progress = &mut *self.progress();
        if progress.phase.is_over()
            || (progress.phase, phase) == (Phase::Committed, Phase::Cancelled)
        {
            return false;
        }
        (progress.phase, progress.updated) = (phase, now);
        progress.started.get_or_insert(now);
        if error.is_some() || phase == Phase::Completed {
            progress.error = error.unwrap_or_default();
        }
        true
    }

    /// Says whether it was in time. The migration's thread soon notices, and tidies up.
    pub fn cancel(&self, cause: &str, now: UnixMs) -> bool {
        self.enter(Phase::Cancelled, Some(format!("Cancelled due to {cause}")), now)
    }
}

impl SlotMigrations {
    /// It takes the place of an earlier attempt with the same id.
    pub fn add(&self, migration: &Arc<SlotMigration>) {
        let mut all = self.all.lock().unwrap();
        let is_earlier =
            |old: &Arc<SlotMigration>| old.id == migration.id && old.progress().phase.is_over();
        if let Some(old) = all.iter().position(is_earlier).and_then(|at| all.remove(at)) {
            migration.progress().retries = old.progress().retries + 1;
        }
        all.push_front(Arc::clone(migration));
    }

    /// Forgets the oldest that are over, beyond `most` in all.
    pub fn list(&self, most: usize) -> Vec<Arc<SlotMigration>> {
        let (mut all, mut count) = (self.all.lock().unwrap(), 0);
        all.retain(|migration| {
            count += 1;
            count <= most || !migration.progress().phase.is_over()
        });
        all.iter().cloned().collect()
    }

    pub fn active(&self) -> Vec<Arc<SlotMigration>> {
        let all = self.all.lock().unwrap();
        all.iter().filter(|migration| !migration.progress().phase.is_over()).cloned().collect()
    }
}
