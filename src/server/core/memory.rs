//! A core's part in keeping to `maxmemory`: it sends the orders to evict, and its shard's upkeep.

use super::Core;
use crate::base::UnixMs;
use crate::keyspace::eviction::{self, Standing};
use crate::keyspace::upkeep;
use crate::server::batch::Chore;

/// The numbers of the last batches to carry each chore. One of each is under way at a time.
#[derive(Default)]
pub struct Orders {
    eviction: u64,
    upkeep: u64,
}

impl Core<'_> {
    fn is_answered(&self, batch_number: u64) -> bool {
        batch_number + (self.flights.len() as u64) < self.batch_number
    }

    #[inline]
    pub(super) fn tend_memory(&mut self) {
        self.tend_spares();
        self.measure_holders();
        self.order_eviction();
    }

    /// The order goes with this core's next commands, so writers cannot get far ahead of it.
    #[inline]
    fn order_eviction(&mut self) {
        if self.config.maxmemory > 0
            && !self.config.runtime.pause.is_on()
            && self.is_answered(self.timers.orders.eviction)
            && eviction::standing(&self.config) == Standing::Behind
        {
            self.timers.orders.eviction = self.batch_number;
            for shard in eviction::shards_to_ask(&self.config, self.time.unix()).iter() {
                self.filling.part(shard).chores.push(Chore::Evict);
            }
        }
    }

    #[inline]
    pub(super) fn next_upkeep(&self) -> UnixMs {
        match upkeep::next_slice(self.port.core()) {
            due if due < UnixMs::MAX && self.is_answered(self.timers.orders.upkeep) => due,
            _ => UnixMs::MAX,
        }
    }

    pub(super) fn order_upkeep(&mut self) {
        self.timers.orders.upkeep = self.batch_number;
        self.filling.part(self.port.core()).chores.push(Chore::KeepUp);
    }
}
