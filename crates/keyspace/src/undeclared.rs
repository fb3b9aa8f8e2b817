//! What is left of a command that reached for a key whose shard is not held.

use crate::wait_queues::Waiters;
use crate::{Key, KeyspaceState, Record, Table};
use minium_base::config::Config;
use minium_base::{Targets, UnixMs};

/// From the first such key to the command's end, all its keys are looked up here, and dropped with it.
pub(crate) struct Undeclared {
    pub name: Box<[u8]>,
    pub table: Table,
    pub next_sweep: UnixMs,
    pub waiters: Waiters,
    /// What is put back once the command is over.
    pub changes: u64,
    pub muted: Targets,
}

impl Undeclared {
    pub fn new(key: Key<'_>, config: &Config, changes: u64, muted: Targets) -> Self {
        let table = Table::new(&KeyspaceState::detached(config, Record::footprint));
        let (name, waiters) = (key.bytes.into(), Waiters::default());
        Self { name, table, next_sweep: UnixMs::MAX, waiters, changes, muted }
    }
}
