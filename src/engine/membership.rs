//! The cluster's state machine as the server holds it, and how its decisions reach the shards.

use super::Command;
use super::redirection;
use super::role::set_primary;
use super::session::ClusterFlags;
use super::{Host, blocking, pause};
use minium_base::config::Config;
use minium_base::slots::{SlotMap, SlotSet, slot_of};
use minium_base::{UnixMs, file};
use minium_cluster::wire::Publication;
use minium_cluster::{Cluster, Data, LinkId};
use minium_keyspace::{Db, Key, waiters};
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard};

pub struct Membership {
    cluster: Mutex<Cluster>,
    /// Held while `nodes.conf` is written, so that an older text never replaces a newer.
    file: Mutex<NodesFile>,
    /// Clients' messages, on their way to the bus.
    pub publications: Mutex<Vec<Publication>>,
    pub links: Mutex<BTreeMap<LinkId, LinkFigures>>,
    pub overflowed_links: AtomicU64,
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
}

pub struct LinkFigures {
    pub opened: UnixMs,
    pub unsent: usize,
    pub capacity: usize,
}

impl Membership {
    pub fn new(cluster: Cluster, file: NodesFile) -> Self {
        let (publications, links, overflowed_links) = Default::default();
        Self { cluster: cluster.into(), file: file.into(), publications, links, overflowed_links }
    }

    /// The state machine, told of the time, the settings and the data.
    pub fn lock(&self, host: &dyn Host) -> MutexGuard<'_, Cluster> {
        let state = host.server_state().replication.state();
        let fresh_at =
            if state.link.is_up() { Some(state.link.last_heard) } else { state.link.down_since };
        let offset = if state.config.is_replica() && state.applied.is_none() {
            0
        } else {
            state.backlog.end()
        };
        let (config, data) =
            (Arc::clone(&state.config), Data { offset, fresh_at, is_settled: state.is_settled });
        drop(state);
        let mut cluster = self.cluster.lock().unwrap();
        (cluster.now, cluster.config, cluster.data) = (host.now(), config, data);
        cluster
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

/// The host and port that a node is to replicate from.
pub fn primary_address(cluster: &Cluster) -> Option<(String, u16)> {
    let address = &cluster.my_primary()?.address;
    let (port, tls_port) = address.client_ports(cluster.config.tls_cluster);
    Some((address.host.clone(), if cluster.config.tls_replication { tls_port } else { port }))
}

/// Brings the slots, the role and the pause up to date, in one instant. `db` holds every shard.
pub fn install(host: &dyn Host, db: &mut Db<'_>) {
    let Some(membership) = &host.server_state().cluster else { return };
    let mut cluster = membership.lock(host);
    let (map, primary, wants_pause) =
        (cluster.slot_map(), primary_address(&cluster), cluster.wants_pause());
    let (lost, is_replica) = (std::mem::take(&mut cluster.lost), cluster.myself().is_replica);
    drop(cluster);

    if db.slot_map().is_none_or(|old| **old != map) {
        let (map, mut config) = (Arc::new(map), Config::clone(&host.config()));
        db.set_slot_map(&map);
        redirect_waiters(host, db, &map);
        config.runtime.slot_map = Some(map);
        host.reconfigure(config).expect("no directive has changed");
    }
    let config = host.config();
    let wanted = primary.as_ref().map(|(name, port)| (name.as_str(), *port));
    if config.primary() != wanted && is_replica == wanted.is_some() {
        set_primary(host, db, primary);
    }
    if !is_replica {
        purge(db, &lost);
    }
    if config.runtime.pause.is_for_failover != wants_pause {
        pause::change(host, db, |pause| pause.is_for_failover = wants_pause);
    }
}

fn redirect_waiters(host: &dyn Host, db: &mut Db<'_>, map: &SlotMap) {
    for waiter in waiters::all().iter().filter(|waiter| !waiter.wait.keys.is_empty()) {
        let words = Vec::from_iter(waiter.words.iter().map(Vec::as_slice));
        let command = Command::of(waiter);
        let is_tls = host
            .server_state()
            .clients
            .lock()
            .unwrap()
            .get(&waiter.owner.id)
            .is_some_and(|it| it.origin.is_tls);
        let cluster_flags = ClusterFlags { is_asking: true, reads_replica: true, is_tls };
        if let Err(error) = redirection::check(map, db.config(), cluster_flags, None, |visit| {
            visit(command, &words)
        }) {
            blocking::interrupt(host, db, waiter, Some(error));
        }
    }
    let is_served = |name: &[u8]| {
        map.owners[usize::from(slot_of(name))]
            .is_some_and(|it| it == map.myself || Some(it) == map.my_primary)
    };
    host.end_sharded_channels(
        host.subscriptions().edit_channels(|channels| channels.end_sharded(is_served)),
    );
}

fn purge(db: &mut Db<'_>, slots: &SlotSet) {
    for slot in slots.iter() {
        let keys = Vec::from_iter(
            db.tables().flat_map(|table| table.keys_in_slot(slot)).map(<[u8]>::to_vec),
        );
        for key in keys {
            if db.delete(Key::new(&key)) {
                db.record(&[b"DEL", &key], &[]);
            }
        }
    }
}
