//! Gives each exclusive job a batch to itself.

use super::Pipeline;
use crate::batch::ShardTask;
use crate::worker::mailbox::ExclusiveJob;
use minium_base::config::Config;
use minium_keyspace::Grouping;
use std::sync::Arc;

impl Pipeline<'_> {
    pub fn queue_exclusive_job(&mut self, job: ExclusiveJob) {
        self.exclusive_jobs.push_back(job);
    }

    #[inline]
    pub fn exclusive_job_count(&self) -> usize {
        self.exclusive_jobs.len()
    }

    #[inline]
    pub fn can_start_exclusive_job(&self, config: &Config) -> bool {
        !self.exclusive_jobs.is_empty() && self.filling.is_empty() && self.can_submit(config)
    }

    /// Puts the next job into the batch being filled, which then takes no requests.
    pub fn load_exclusive_job(&mut self, config: &Config) {
        let (batch, all) = (&mut *self.filling, self.grouping.all());
        batch.set_grouping(self.grouping);
        match self.exclusive_jobs.pop_front().expect("it is not empty") {
            ExclusiveJob::Task(task) => {
                batch.section.shard_tasks.push(ShardTask::Task(task));
                batch.reserved = all;
            }
            ExclusiveJob::Regroup(cores) => {
                (batch.new_grouping, batch.reserved) =
                    (Some(Grouping::new(cores, config.shards)), all)
            }
            ExclusiveJob::Publish(publications) => {
                batch.part(0).shard_tasks.push(ShardTask::Publish(publications))
            }
            ExclusiveJob::Chunk(chunk) => {
                let shard_task = |shard| ShardTask::Apply(Arc::clone(&chunk), shard);
                for shard in chunk.shards().iter() {
                    batch.part(shard).shard_tasks.push(shard_task(Some(shard)));
                }
                if chunk.has_section() {
                    batch.section.shard_tasks.push(shard_task(None));
                    batch.reserved = all;
                }
            }
        }
        batch.must_order = true;
        batch.close();
    }
}
