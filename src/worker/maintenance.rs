//! A worker's orders for expiry, eviction and defragmentation. One of each is under way at a time.

use super::mailbox::Mailbox;
use super::pipeline::Pipeline;
use crate::batch::ShardTask;
use crate::engine::clock::Reading;
use crate::engine::mode::Mode;
use minium_base::UnixMs;
use minium_base::config::Config;
use minium_keyspace::KeyspaceState;
use minium_keyspace::eviction::MemoryState;

pub struct Maintenance<'a> {
    keyspace: &'a KeyspaceState,
    is_sweeping: bool,
    /// The numbers of the last batches to carry these orders.
    eviction: u64,
    defrag: u64,
}

impl<'a> Maintenance<'a> {
    pub fn new(keyspace: &'a KeyspaceState) -> Self {
        Self { keyspace, is_sweeping: false, eviction: 0, defrag: 0 }
    }

    #[inline]
    pub fn next_sweep(&self, mailbox: &Mailbox, pipeline: &Pipeline<'_>) -> UnixMs {
        if self.is_sweeping || pipeline.own_shards().is_empty() {
            UnixMs::MAX
        } else {
            mailbox.next_sweep()
        }
    }

    pub fn order_sweep(&mut self, pipeline: &mut Pipeline<'_>) {
        pipeline.add_task(pipeline.own_shards().start, ShardTask::Sweep);
        (pipeline.filling_mut().is_sweep, self.is_sweeping) = (true, true);
    }

    pub fn end_sweep(&mut self) {
        self.is_sweeping = false;
    }

    /// The order goes with this core's next commands, so writers cannot get far ahead of it.
    #[inline]
    pub fn order_eviction(
        &mut self,
        pipeline: &mut Pipeline<'_>,
        config: &Config,
        mode: &Mode,
        time: &Reading,
    ) {
        if config.maxmemory > 0
            && !mode.pause.is_on()
            && pipeline.is_answered(self.eviction)
            && self.keyspace.memory_limit.state(config) == MemoryState::Behind
        {
            self.eviction = pipeline.next_number();
            let shards = self.keyspace.summaries.shards_to_ask(config, time.unix());
            pipeline.add_tasks(shards, || ShardTask::Evict);
        }
    }

    #[inline]
    pub fn next_defrag(&self, pipeline: &Pipeline<'_>) -> UnixMs {
        match self.keyspace.defrag.next_slice_among(pipeline.own_shards()) {
            due if due < UnixMs::MAX && pipeline.is_answered(self.defrag) => due,
            _ => UnixMs::MAX,
        }
    }

    pub fn order_defrag(&mut self, pipeline: &mut Pipeline<'_>) {
        self.defrag = pipeline.next_number();
        pipeline.add_task(pipeline.own_shards().start, ShardTask::Defrag);
    }
}
