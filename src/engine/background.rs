//! How the threads of persistence, replication and the cluster reach the server.

use super::{Caller, Host, Task};
use minium_cluster::wire::Publication;
use minium_keyspace::{AllShards, Db, ShardSet};
use minium_net::tls;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, mpsc};

/// The server, as threads other than the workers see it.
pub trait BackgroundHost: Host + Send + Sync {
    /// Changes whenever the settings or the mode do.
    fn config_version(&self) -> u64;
    fn is_stopping(&self) -> bool;
    /// Stops the server, which then exits with a failure.
    fn fail(&self, cause: String);
    /// The first cause that `fail` was given.
    fn failure(&self) -> Option<String>;
    /// Has `worker` run `task` in a batch of its own, holding every shard.
    fn run_on(&self, worker: usize, task: Task);
    fn apply_chunk(&self, chunk: Arc<dyn StreamChunk>);
    /// Gives this node's subscribers what other nodes have published.
    fn publish(&self, publications: Vec<Publication>);
    /// Lets out the replies that waited for the append-only file.
    fn release_replies(&self);
    /// Becomes readable after `wake_bus`.
    fn bus_waker(&self) -> BorrowedFd<'_>;
    fn bus_tls(&self) -> Option<(Arc<tls::Settings>, Arc<tls::ClientSettings>)>;
}

/// A stretch of a primary's stream, which runs as one batch.
pub trait StreamChunk: Send + Sync {
    /// Those that it has a part on.
    fn shards(&self) -> ShardSet;
    /// Whether some of it needs every shard.
    fn has_section(&self) -> bool;
    /// Runs the part for the shards that `db` holds.
    fn apply(self: Arc<Self>, caller: &mut Caller<'_>, db: &mut Db<'_>);
}

/// Each of these waits for the workers, so no worker may call it.
impl dyn BackgroundHost + '_ {
    /// Has a worker run `work` holding every shard, and waits for the result.
    pub fn hold_every_shard<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Host, &mut AllShards<'_>) -> T + Send + 'static,
    ) -> T {
        let (sender, result) = mpsc::channel();
        self.run_everywhere(Box::new(move |host, db| _ = sender.send(work(host, db))));
        result.recv().expect("a task is run, unless the process ends first")
    }

    /// Returns once each worker has had a batch run which it sent after this call.
    pub fn worker_barrier(&self) {
        let (passed, all) = mpsc::channel::<()>();
        for (worker, passed) in std::iter::repeat_n(passed, self.config().shards).enumerate() {
            self.run_on(worker, Box::new(move |_, _| drop(passed)));
        }
        _ = all.recv();
    }
}

/// So do these, which also wait for the sequencer.
impl dyn BackgroundHost {
    /// Like `hold_every_shard`. What `work` returns is called when the journal has reached that very instant.
    pub fn hold_in_turn<F: FnOnce(&dyn Host) + Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&dyn Host, &mut AllShards<'_>) -> Option<F> + Send + 'static,
    ) {
        let ((sender, done), own) = (mpsc::channel::<()>(), Arc::clone(self));
        self.run_everywhere(Box::new(move |host, db| {
            let Some(callback) = work(host, db) else { return };
            db.effects.journal.at_turn = Some(Box::new(move || {
                callback(&*own);
                drop(sender);
            }));
        }));
        _ = done.recv();
    }

    /// With writes paused or refused, returns once those that were accepted before are in the stream.
    pub fn drain_writes(self: &Arc<Self>) {
        // A batch makes all its writes at one ticket, those of the clients that it serves included.
        self.worker_barrier();
        self.hold_in_turn(|_, _| Some(|_: &dyn Host| {}));
    }
}
