//! What changes how every command is served, and is no setting: the role, the pause and the slots.

use minium_base::UnixMs;
use minium_base::config::Config;
use minium_base::slots::{SlotMap, SlotSet};
use std::collections::HashSet;
use std::sync::Arc;

/// `ServerState` holds the one that counts. Only `mode_change::change` replaces it, or any copy.
#[derive(Clone, Default)]
pub struct Mode {
    /// The host and port that a replica follows.
    pub primary: Option<(String, u16)>,
    /// Counts the times that the server was given another primary, or none.
    pub role_epoch: u64,
    /// The `replicaof` that this server had when FAILOVER made it the primary, until it follows again.
    pub retired_primary: Option<String>,
    pub pause: Pause,
    /// Keys that MIGRATE is moving, to which writes must wait.
    pub migrating_keys: Option<Arc<HashSet<Vec<u8>>>>,
    /// In a cluster, who serves each slot.
    pub slot_map: Option<Arc<SlotMap>>,
    /// Expired keys stay until a command meets them.
    pub skips_active_expiry: bool,
    /// `import-mode`, which has that effect too.
    pub is_importing: bool,
}

impl Mode {
    /// With the role that `replicaof` gives.
    pub fn at_start(
        config: &Config,
        retired_primary: Option<String>,
        slot_map: Option<Arc<SlotMap>>,
    ) -> Self {
        let primary = config.primary().map(|(host, port)| (host.into(), port));
        Self {
            primary,
            retired_primary,
            slot_map,
            is_importing: config.import_mode,
            ..Self::default()
        }
    }

    #[inline]
    pub fn is_replica(&self) -> bool {
        self.primary.is_some()
    }

    /// Slots that are about to change hands, to which writes must wait.
    pub fn frozen_slots(&self) -> Option<&SlotSet> {
        self.slot_map.as_ref()?.frozen.as_ref()
    }

    pub fn primary(&self) -> Option<(&str, u16)> {
        self.primary.as_ref().map(|(host, port)| (host.as_str(), *port))
    }
}

/// CLIENT PAUSE. Each part holds until it is cleared, which is done soon after its deadline.
#[derive(Clone, Copy, Default)]
pub struct Pause {
    pub writes_until: Option<UnixMs>,
    pub all_until: Option<UnixMs>,
    /// Each of these pauses writes until replicas have caught up.
    pub is_for_failover: bool,
    pub is_for_shutdown: bool,
    /// Another process is taking over from this one, or this one from another. Reads wait too.
    pub is_for_takeover: bool,
}

impl Pause {
    /// While it is, the server itself must leave the data as it is, too.
    #[inline]
    pub fn is_on(self) -> bool {
        self.writes_until.is_some() || self.all_until.is_some() || self.is_for_handover()
    }

    #[inline]
    pub fn is_for_handover(self) -> bool {
        self.is_for_failover || self.is_for_shutdown || self.is_for_takeover
    }

    #[inline]
    pub fn next_deadline(self) -> Option<UnixMs> {
        self.writes_until.into_iter().chain(self.all_until).min()
    }
}
