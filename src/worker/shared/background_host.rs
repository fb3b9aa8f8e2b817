//! What `Shared` does for the threads of persistence, replication and the cluster.

use super::Shared;
use crate::engine::{BackgroundHost, StreamChunk, Task};
use crate::worker::mailbox::{ExclusiveJob, Message};
use minium_cluster::wire::Publication;
use minium_net::tls;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

impl BackgroundHost for Shared {
    fn config_version(&self) -> u64 {
        Shared::config_version(self)
    }

    fn is_stopping(&self) -> bool {
        Shared::is_stopping(self)
    }

    fn fail(&self, cause: String) {
        Shared::fail(self, cause);
    }

    fn failure(&self) -> Option<String> {
        self.failure.get().cloned()
    }

    fn run_on(&self, worker: usize, task: Task) {
        self.post(worker, Message::ExclusiveJob(ExclusiveJob::Task(task)));
    }

    fn apply_chunk(&self, chunk: Arc<dyn StreamChunk>) {
        self.post(0, Message::ExclusiveJob(ExclusiveJob::Chunk(chunk)));
    }

    fn publish(&self, publications: Vec<Publication>) {
        self.post(0, Message::ExclusiveJob(ExclusiveJob::Publish(publications)));
    }

    fn release_replies(&self) {
        let log = &self.server_state.persistence.aof.log;
        self.sequencer.release(log, |worker, message| self.post(worker, message));
        if self.server_state.replication.is_ordering() {
            self.server_state.replication.note_synced(log.synced());
        }
    }

    fn bus_waker(&self) -> BorrowedFd<'_> {
        self.bus_waker
    }

    fn bus_tls(&self) -> Option<(Arc<tls::Settings>, Arc<tls::ClientSettings>)> {
        self.front_end.bus_tls()
    }
}
