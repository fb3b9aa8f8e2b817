//! The cluster's state machine as the server holds it, and its file.

use super::replication::Replication;
use super::slot_migrations::{Part, SlotMigration, SlotMigrations};
use super::slot_usage::SlotUsage;
use minium_base::config::Config;
use minium_base::slots::SlotMap;
use minium_base::{UnixMs, file};
use minium_cluster::wire::{self, Body, Publication};
use minium_cluster::{Cluster, Data, LinkId};
use minium_keyspace::waiters::Waiter;
use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

pub struct Membership {
    cluster: Mutex<Cluster>,
    /// Held while `nodes.conf` is written, so that an older text never replaces a newer.
    file: Mutex<NodesFile>,
    /// Clients' messages, on their way to the bus.
    pub publications: Mutex<Vec<Publication>>,
    pub links: Mutex<BTreeMap<LinkId, LinkFigures>>,
    pub overflowed_links: AtomicU64,
    /// The bytes that the bus has sent, and received.
    pub bus_bytes: [BusBytes; 2],
    pub slot_usage: SlotUsage,
    pub migrations: SlotMigrations,
    pub bus_state: Mutex<BusState>,
    chores: Mutex<VecDeque<Chore>>,
    has_chore: Condvar,
}

/// While another process takes over, the node must learn and announce nothing.
#[derive(Clone, Copy, PartialEq)]
pub enum BusState {
    Running,
    Suspending,
    Suspended,
    Replaced,
}

/// Work for the `slots` thread, which may wait for the workers.
pub enum Chore {
    /// There are keys of lost slots to remove.
    Trim,
    /// For a CLUSTER SLOT-STATS that waits.
    CountMemory(Arc<Waiter>),
    Migrate(Arc<SlotMigration>, Part),
}

/// The place of `nodes.conf`, from which other nodes are kept away.
pub struct NodesFile {
    pub path: PathBuf,
    lock: File,
}

impl NodesFile {
    fn paths(config: &Config) -> (PathBuf, PathBuf) {
        let path = Path::new(&config.dir).join(&config.cluster_config_file);
        // The file itself is replaced at each save, which would lose a lock on it.
        let lock_path = path.with_added_extension("lock");
        (path, lock_path)
    }

    pub fn lock(config: &Config) -> Result<Self, String> {
        let (path, lock_path) = Self::paths(config);
        let lock =
            minium_base::file_lock::acquire(&lock_path).map_err(|error| match error.kind() {
                io::ErrorKind::WouldBlock => "another node is using it".into(),
                _ => error.to_string(),
            });
        let lock = lock.map_err(|cause| format!("Could not use {}: {cause}", path.display()))?;
        Ok(Self { path, lock })
    }

    /// With the lock of the process that this one replaces.
    pub fn inherit(config: &Config, lock: File) -> Result<Self, String> {
        let (path, lock_path) = Self::paths(config);
        if !file::is_at(&lock, &lock_path) {
            return Err(format!(
                "{} is not the running server's cluster-config-file",
                path.display()
            ));
        }
        Ok(Self { path, lock })
    }
}

#[derive(Default)]
pub struct BusBytes {
    pub all: AtomicU64,
    pub pubsub: AtomicU64,
    pub module: AtomicU64,
}

impl BusBytes {
    pub fn add(&self, body: &Body, len: usize) {
        let kind = match body {
            Body::Publish(_) => Some(&self.pubsub),
            Body::Other(wire::MODULE) => Some(&self.module),
            _ => None,
        };
        kind.into_iter().chain([&self.all]).for_each(|it| _ = it.fetch_add(len as u64, Relaxed));
    }
}

pub struct LinkFigures {
    pub opened: UnixMs,
    pub unsent: usize,
    pub capacity: usize,
}

impl Membership {
    pub fn new(cluster: Cluster, file: NodesFile) -> Self {
        let (publications, links, overflowed_links, bus_bytes, slot_usage) = Default::default();
        Self {
            cluster: cluster.into(),
            file: file.into(),
            publications,
            links,
            overflowed_links,
            bus_bytes,
            slot_usage,
            migrations: SlotMigrations::default(),
            bus_state: BusState::Running.into(),
            chores: Mutex::default(),
            has_chore: Condvar::new(),
        }
    }

    pub fn add_chore(&self, chore: Chore) {
        self.chores.lock().unwrap().push_back(chore);
        self.has_chore.notify_one();
    }

    /// Lists a migration, and has a thread play this node's `part` in it.
    pub fn start_migration(&self, migration: Arc<SlotMigration>, part: Part, config: &Config) {
        self.migrations.add(&migration);
        self.migrations.list(config.cluster_slot_migration_log_max_len);
        self.add_chore(Chore::Migrate(migration, part));
    }

    pub fn next_chore(&self, timeout: Duration) -> Option<Chore> {
        let chores = self.chores.lock().unwrap();
        self.has_chore
            .wait_timeout_while(chores, timeout, |it| it.is_empty())
            .unwrap()
            .0
            .pop_front()
    }

    /// The state machine, told of the time, the settings and the data.
    pub fn lock_at(&self, replication: &Replication, now: UnixMs) -> MutexGuard<'_, Cluster> {
        let state = replication.state();
        let fresh_at =
            if state.link.is_up() { Some(state.link.last_heard) } else { state.link.down_since };
        let offset = if state.mode.is_replica() && state.applied.is_none() {
            0
        } else {
            state.backlog.end()
        };
        let (config, data) =
            (Arc::clone(&state.config), Data { offset, fresh_at, is_settled: state.is_settled });
        drop(state);
        let mut cluster = self.cluster.lock().unwrap();
        (cluster.now, cluster.config, cluster.data) = (now, config, data);
        cluster
    }

    pub fn slot_map(&self) -> Arc<SlotMap> {
        Arc::new(self.cluster.lock().unwrap().slot_map())
    }

    /// The file's lock holds until both handles are closed.
    pub fn share_lock(&self) -> io::Result<File> {
        self.file.lock().unwrap().lock.try_clone()
    }

    pub fn bus_state(&self) -> BusState {
        *self.bus_state.lock().unwrap()
    }

    pub fn save(&self) -> io::Result<()> {
        let file = self.file.lock().unwrap();
        let text = self.cluster.lock().unwrap().to_file();
        file::replace_after(&file.path, &file.path, text.as_bytes())
    }

    /// Saves in the `dir` of `config` from now on, unless that or `move_rest` fails.
    pub fn move_file(
        &self,
        config: &Config,
        move_rest: impl FnOnce() -> Result<(), String>,
    ) -> Result<(), String> {
        let mut file = self.file.lock().unwrap();
        let (path, lock_path) = NodesFile::paths(config);
        if file::is_at(&file.lock, &lock_path) {
            return move_rest().map(|()| file.path = path);
        }
        let new = NodesFile::lock(config)?;
        let text = self.cluster.lock().unwrap().to_file();
        file::replace_after(&file.path, &path, text.as_bytes())
            .map_err(|error| format!("Could not use {}: {error}", path.display()))?;
        // A second file with this node's name would let two nodes start under it.
        move_rest().inspect_err(|_| _ = std::fs::remove_file(&path))?;
        *file = new;
        Ok(())
    }
}
