//! The features that look at the keys of every command: HOTKEYS and the miss-ratio curve.

use super::hot_keys::Tracking;
use minium_base::UnixMs;
use minium_base::config::Config;
use minium_keyspace::miss_curve::MissCurve;
use std::sync::atomic::{AtomicU8, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, RwLock};

const HOT_KEYS: u8 = 1;
const MISS_CURVE: u8 = 2;
const CLUSTER: u8 = 4;

#[derive(Default)]
#[repr(align(128))]
pub struct Profiling {
    /// Why commands are to be looked at. A cluster is among the reasons, so that one test covers all.
    reasons: AtomicU8,
    /// The curve's, to be read without its lock.
    sample_bits: AtomicU32,
    locked: Locked,
}

/// Apart from what every run of commands reads.
#[derive(Default)]
#[repr(align(128))]
struct Locked {
    tracking: RwLock<Option<Arc<Tracking>>>,
    miss_curve: Mutex<MissCurve>,
}

impl Profiling {
    /// Whether it `is_on`, or the server is a cluster's node.
    #[inline(always)]
    pub fn is_on_or_clustered(&self) -> bool {
        self.reasons.load(Relaxed) != 0
    }

    #[inline]
    pub fn is_on(&self) -> bool {
        self.reasons.load(Relaxed) & !CLUSTER != 0
    }

    fn set(&self, reason: u8, holds: bool) {
        match holds {
            true => self.reasons.fetch_or(reason, Relaxed),
            false => self.reasons.fetch_and(!reason, Relaxed),
        };
    }

    pub fn configure(&self, config: &Config) {
        self.set(CLUSTER, config.cluster_enabled);
        self.edit_miss_curve(|curve| {
            curve.configure(config);
            self.set(MISS_CURVE, curve.sample_bits().is_some());
        });
    }

    /// The latest, even if it has stopped.
    pub fn tracking(&self) -> Option<Arc<Tracking>> {
        self.locked.tracking.read().unwrap().clone()
    }

    /// Every shard must be held.
    pub fn set_tracking(&self, tracking: Option<Tracking>) {
        self.set(HOT_KEYS, tracking.is_some());
        *self.locked.tracking.write().unwrap() = tracking.map(Arc::new);
    }

    /// Commands are no longer looked at for one that has stopped. A shard must be held.
    pub fn active_tracking(&self, now: UnixMs) -> Option<Arc<Tracking>> {
        if self.reasons.load(Relaxed) & HOT_KEYS == 0 {
            return None;
        }
        let active = self.tracking().filter(|tracking| tracking.is_active(now));
        if active.is_none() {
            self.set(HOT_KEYS, false);
        }
        active
    }

    /// `None` while there is no curve.
    pub fn sample_bits(&self) -> Option<u32> {
        (self.reasons.load(Relaxed) & MISS_CURVE != 0).then(|| self.sample_bits.load(Relaxed))
    }

    pub fn miss_curve(&self) -> MutexGuard<'_, MissCurve> {
        self.locked.miss_curve.lock().unwrap()
    }

    /// For whatever may change the sample.
    pub fn edit_miss_curve(&self, edit: impl FnOnce(&mut MissCurve)) {
        let curve = &mut *self.miss_curve();
        edit(curve);
        if let Some(bits) = curve.sample_bits().filter(|&it| it != self.sample_bits.load(Relaxed)) {
            self.sample_bits.store(bits, Relaxed);
        }
    }
}
