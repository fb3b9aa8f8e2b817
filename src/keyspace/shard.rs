//! One core's share of every database.

use super::capture::Capture;
use super::eviction::Candidates;
use super::journal::Targets;
use super::readers::Readers;
use super::upkeep::Progress;
use super::waiters::Waiters;
use super::watch::Watches;
use super::{Effects, Key, Table};
use crate::base::UnixMs;
use crate::base::slots::SlotMap;
use std::sync::Arc;

/// How many keys one slice of active expiry removes: a few tenths of a millisecond's work.
const SWEEP_BUDGET: usize = 4000;

pub struct Shard {
    pub index: usize,
    pub tables: Box<[Table]>,
    pub waiters: Waiters,
    pub watches: Watches,
    pub(super) readers: Readers,
    /// Its part in the snapshot that is under way.
    pub(super) capture: Option<Box<Capture>>,
    pub(super) journaled: Targets,
    /// Its keys are a primary's, which alone removes those that expire.
    pub(super) is_following: bool,
    pub(super) slot_map: Option<Arc<SlotMap>>,
    /// No table needs sweeping before this.
    pub(super) next_sweep: UnixMs,
    /// Likewise while it is following, when only the deadlines that clients set count.
    pub(super) next_own_sweep: UnixMs,
    /// Sweeps take the databases in turn, so that a busy one cannot starve the rest.
    sweep_from: usize,
    pub(super) candidates: Candidates,
    pub(super) upkeep: Progress,
    /// Active expiry is off.
    pub(super) keeps_expired: bool,
}

impl Shard {
    pub fn new(index: usize, databases: usize) -> Box<Self> {
        let tables = std::iter::repeat_with(Table::default).take(databases).collect();
        Box::new(Self {
            index,
            tables,
            waiters: Waiters::default(),
            watches: Watches::default(),
            readers: Readers::default(),
            capture: None,
            journaled: Targets::default(),
            is_following: false,
            slot_map: None,
            next_sweep: UnixMs::MAX,
            next_own_sweep: UnixMs::MAX,
            sweep_from: 0,
            candidates: Candidates::default(),
            upkeep: Progress::default(),
            keeps_expired: false,
        })
    }

    /// Whether any client waits on, watches or caches a key here.
    #[inline]
    pub(super) fn is_observed(&self) -> bool {
        !(self.waiters.is_empty() && self.watches.is_empty() && self.readers.is_empty())
    }

    /// When `sweep` next has work.
    pub fn next_sweep(&self) -> UnixMs {
        let due = if self.is_following { self.next_own_sweep } else { self.next_sweep };
        let expiry = if self.keeps_expired { UnixMs::MAX } else { due };
        self.capture.as_ref().map_or(expiry, |capture| capture.due.min(expiry))
    }

    /// Runs one slice of active expiry.
    pub(super) fn sweep(&mut self, now: UnixMs, effects: &mut Effects) {
        if self.keeps_expired || self.is_following {
            return;
        }
        let mut budget = SWEEP_BUDGET;
        for _ in 0..self.tables.len() {
            let db = self.sweep_from;
            self.sweep_from = (db + 1) % self.tables.len();
            let Self { capture, tables, .. } = self;
            capture.iter_mut().for_each(|capture| capture.flag_opened(tables));
            let before =
                &mut |record: &_| capture.iter_mut().for_each(|it| it.before_expiry(db, record));
            for (name, event) in tables[db].sweep((db, now), &mut budget, effects, before) {
                self.announce_loss(db, Key::new(&name), event, effects);
            }
            if budget == 0 {
                break;
            }
        }
        self.next_sweep = self.tables.iter().map(Table::next_sweep).min().unwrap_or(UnixMs::MAX);
    }
}
