//! Work that has a batch to itself, so that no command can come between its parts and its section.

use super::Core;
use crate::cluster::wire::Publication;
use crate::commands::Task;
use crate::keyspace::ShardSet;
use crate::server::batch::Chore;
use crate::server::replication::Chunk;
use std::sync::Arc;

pub enum Solo {
    Task(Task),
    Chunk(Arc<Chunk>),
    /// From other nodes of the cluster.
    Publish(Vec<Publication>),
}

impl Core<'_> {
    #[inline]
    pub(super) fn dispatch_solos(&mut self) {
        while !self.solos.is_empty() && self.filling.is_empty() && self.can_submit() {
            let (batch, all) = (&mut self.filling, ShardSet::all(self.config.shards));
            match self.solos.pop_front().expect("it is not empty") {
                Solo::Task(task) => {
                    batch.section.chores.push(Chore::Task(task));
                    batch.reserved = all;
                }
                Solo::Publish(publications) => {
                    batch.part(0).chores.push(Chore::Publish(publications))
                }
                Solo::Chunk(chunk) => {
                    let chore = || Chore::Apply(Arc::clone(&chunk));
                    chunk.shards().for_each(|shard| batch.part(shard).chores.push(chore()));
                    if chunk.has_section() {
                        batch.section.chores.push(chore());
                        batch.reserved = all;
                    }
                }
            }
            batch.must_order = true;
            self.dispatch();
        }
    }
}
