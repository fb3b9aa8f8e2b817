//! What no directive sets, but travels with the settings to every core and command.

use super::Directive;
use crate::UnixMs;
use crate::slots::SlotMap;
use std::collections::HashSet;
use std::sync::Arc;

#[derive(Clone, Default)]
pub struct Runtime {
    /// The working directory before any `dir`, from which the file's relative paths start.
    pub launch_dir: String,
    /// Counted at launch, since a pinned thread sees only its own processor.
    pub(super) default_shards: usize,
    /// What was asked for, where the server had to use another value.
    pub(super) overruled: Vec<(&'static Directive, Vec<u8>)>,
    /// Expired keys stay until a command meets them.
    pub skips_active_expiry: bool,
    pub pause: Pause,
    /// Counts the times that the server was given another primary, or none.
    pub role_epoch: u64,
    /// The `replicaof` that this server had when FAILOVER made it the primary, until it follows again.
    pub retired_primary: Option<String>,
    /// Keys that MIGRATE is moving, to which writes must wait.
    pub leaving: Option<Arc<HashSet<Vec<u8>>>>,
    /// For the router. Commands go by their shards' copy, which changes at one ticket.
    pub slot_map: Option<Arc<SlotMap>>,
    pub(super) has_save_line: bool,
    /// The words of each `user` line, from the name on.
    pub users: Vec<Vec<Vec<u8>>>,
    pub renames: Vec<Rename>,
    /// The directives that the latest CONFIG SET named, even if it left them as they were.
    pub just_set: Vec<String>,
}

/// A `rename-command` line. An empty new name removes the command.
#[derive(Clone)]
pub struct Rename {
    pub from: Vec<u8>,
    pub to: Vec<u8>,
}

/// CLIENT PAUSE. Each part holds until it is cleared, which is done soon after its deadline.
#[derive(Clone, Copy, Default)]
pub struct Pause {
    pub writes_until: Option<UnixMs>,
    pub all_until: Option<UnixMs>,
    /// Each of these pauses writes until replicas have caught up.
    pub is_for_failover: bool,
    pub is_for_shutdown: bool,
}

impl Pause {
    /// While it is, the server itself must leave the data as it is, too.
    #[inline]
    pub fn is_on(self) -> bool {
        self.writes_until.is_some() || self.all_until.is_some() || self.is_for_handover()
    }

    #[inline]
    pub fn is_for_handover(self) -> bool {
        self.is_for_failover || self.is_for_shutdown
    }

    #[inline]
    pub fn next_deadline(self) -> Option<UnixMs> {
        self.writes_until.into_iter().chain(self.all_until).min()
    }
}

impl Runtime {
    pub fn suspends_sweeps(&self) -> bool {
        self.skips_active_expiry || self.pause.is_on()
    }
}
