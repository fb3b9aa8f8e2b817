//! What each hash slot's commands have cost, while `cluster-slot-stats-enabled` asks for that.

use minium_base::slots::{SLOTS, Slot};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub nanos: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
}

/// It takes no memory until something is added.
#[derive(Default)]
pub struct SlotUsage(OnceLock<Box<[[AtomicU64; 3]]>>);

impl SlotUsage {
    pub fn add(&self, slot: Slot, Usage { nanos, bytes_in, bytes_out }: Usage) {
        let all = self.0.get_or_init(|| (0..SLOTS).map(|_| Default::default()).collect());
        for (total, amount) in all[usize::from(slot)].iter().zip([nanos, bytes_in, bytes_out]) {
            total.fetch_add(amount, Relaxed);
        }
    }

    pub fn of(&self, slot: Slot) -> Usage {
        let Some(all) = self.0.get() else { return Usage::default() };
        let [nanos, bytes_in, bytes_out] =
            all[usize::from(slot)].each_ref().map(|it| it.load(Relaxed));
        Usage { nanos, bytes_in, bytes_out }
    }

    pub fn reset(&self, is_chosen: impl Fn(Slot) -> bool) {
        let chosen = (0..).zip(self.0.get().into_iter().flatten()).filter(|it| is_chosen(it.0));
        chosen.flat_map(|(_, totals)| totals).for_each(|total| total.store(0, Relaxed));
    }
}
