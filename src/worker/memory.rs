//! A core's part in keeping to `maxmemory`: it sends the orders to evict, and its shard's defragmentation.

use super::Worker;
use crate::batch::ShardTask;
use minium_base::UnixMs;
use minium_keyspace::defrag;
use minium_keyspace::eviction::{self, MemoryState};

/// The numbers of the last batches to carry each task. One of each is under way at a time.
#[derive(Default)]
pub struct Orders {
    eviction: u64,
    defrag: u64,
}

impl Worker<'_> {
    fn is_answered(&self, batch_number: u64) -> bool {
        batch_number + (self.in_flight.len() as u64) < self.batch_number
    }

    #[inline]
    pub(super) fn tend_memory(&mut self) {
        self.tend_spares();
        self.measure_buffered_clients();
        self.order_eviction();
    }

    /// The order goes with this core's next commands, so writers cannot get far ahead of it.
    #[inline]
    fn order_eviction(&mut self) {
        if self.config.maxmemory > 0
            && !self.config.runtime.pause.is_on()
            && self.is_answered(self.timers.orders.eviction)
            && eviction::memory_state(&self.config) == MemoryState::Behind
        {
            self.timers.orders.eviction = self.batch_number;
            for shard in eviction::shards_to_ask(&self.config, self.time.unix()).iter() {
                self.filling.part(shard).shard_tasks.push(ShardTask::Evict);
            }
        }
    }

    #[inline]
    pub(super) fn next_defrag(&self) -> UnixMs {
        match defrag::next_slice(self.port.core()) {
            due if due < UnixMs::MAX && self.is_answered(self.timers.orders.defrag) => due,
            _ => UnixMs::MAX,
        }
    }

    pub(super) fn order_defrag(&mut self) {
        self.timers.orders.defrag = self.batch_number;
        self.filling.part(self.port.core()).shard_tasks.push(ShardTask::Defrag);
    }
}
