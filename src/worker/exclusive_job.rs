//! Work that has a batch to itself, so that no command can come between its parts and its section.

use super::Worker;
use crate::batch::ShardTask;
use crate::engine::{StreamChunk, Task};
use minium_cluster::wire::Publication;
use minium_keyspace::ShardSet;
use std::sync::Arc;

pub enum ExclusiveJob {
    Task(Task),
    Chunk(Arc<dyn StreamChunk>),
    /// From other nodes of the cluster.
    Publish(Vec<Publication>),
}

impl Worker<'_> {
    #[inline]
    pub(super) fn dispatch_exclusive_jobs(&mut self) {
        while !self.exclusive_jobs.is_empty() && self.filling.is_empty() && self.can_submit() {
            let (batch, all) = (&mut self.filling, ShardSet::all(self.config.shards));
            match self.exclusive_jobs.pop_front().expect("it is not empty") {
                ExclusiveJob::Task(task) => {
                    batch.section.shard_tasks.push(ShardTask::Task(task));
                    batch.reserved = all;
                }
                ExclusiveJob::Publish(publications) => {
                    batch.part(0).shard_tasks.push(ShardTask::Publish(publications))
                }
                ExclusiveJob::Chunk(chunk) => {
                    let shard_task = || ShardTask::Apply(Arc::clone(&chunk));
                    chunk
                        .shards()
                        .iter()
                        .for_each(|shard| batch.part(shard).shard_tasks.push(shard_task()));
                    if chunk.has_section() {
                        batch.section.shard_tasks.push(shard_task());
                        batch.reserved = all;
                    }
                }
            }
            batch.must_order = true;
            self.dispatch();
        }
    }
}
