//! The states of the server in which not every command may simply run.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// What holds up the server.
#[derive(Clone, Copy, PartialEq)]
pub enum Busy {
    Script,
    Function,
}

/// States of the server in which every command must be looked at. Each is a count or a bit.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Restrictions(u64);

impl Restrictions {
    pub const BUSY_SCRIPTS: Self = Self(0xFFFF);
    const BUSY_FUNCTIONS: Self = Self(0xFFFF << 16);
    pub const MONITORED: Self = Self(1 << 48);
    pub const PAUSED: Self = Self(1 << 49);
    pub const LOADING: Self = Self(1 << 50);
    /// A save, or a write to the append-only file, has failed.
    pub const DISK_FAILED: Self = Self(1 << 51);
    pub const READ_ONLY: Self = Self(1 << 52);
    /// A replica has lost its primary, and is not to serve what it has.
    pub const STALE: Self = Self(1 << 53);
    pub const FEW_REPLICAS: Self = Self(1 << 54);
    /// A module may rewrite any request.
    pub const FILTERED: Self = Self(1 << 60);

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    #[inline(always)]
    pub fn has(self, restriction: Self) -> bool {
        self.0 & restriction.0 != 0
    }

    /// Whether a command that only reads is free of them all.
    #[inline(always)]
    pub fn allow_reads(self) -> bool {
        self.0 & !(Self::READ_ONLY.0 | Self::FEW_REPLICAS.0 | Self::DISK_FAILED.0) == 0
    }

    #[inline(always)]
    pub fn is_busy(self) -> bool {
        self.has(Self::BUSY_SCRIPTS) || self.has(Self::BUSY_FUNCTIONS)
    }
}

#[derive(Default)]
pub struct SharedRestrictions(AtomicU64);

impl SharedRestrictions {
    #[inline(always)]
    pub fn get(&self) -> Restrictions {
        Restrictions(self.0.load(SeqCst))
    }

    /// For a restriction that is one bit.
    pub fn set(&self, restriction: Restrictions, holds: bool) {
        // Every core reads this line, which a write would take from their caches.
        if self.get().has(restriction) == holds {
            return;
        }
        if holds {
            self.0.fetch_or(restriction.0, SeqCst)
        } else {
            self.0.fetch_and(!restriction.0, SeqCst)
        };
    }

    /// Scripts on different shards can be busy at once.
    pub fn count_busy(&self, busy: Busy, has_begun: bool) {
        let field = if busy == Busy::Script {
            Restrictions::BUSY_SCRIPTS
        } else {
            Restrictions::BUSY_FUNCTIONS
        };
        let one = 1 << field.0.trailing_zeros();
        if has_begun {
            self.0.fetch_add(one, SeqCst)
        } else {
            self.0.fetch_sub(one, SeqCst)
        };
    }
}
