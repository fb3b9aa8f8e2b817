//! How threads other than the cores reach the data. No core may call any of these, as they wait.

use super::ExclusiveJob;
use super::shared::{Message, Shared};
use crate::engine::Host;
use minium_keyspace::Db;
use std::sync::{Arc, mpsc};

impl Shared {
    /// Has a core run `work` holding every shard, and waits for the result.
    pub fn hold_every_shard<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Host, &mut Db<'_>) -> T + Send + 'static,
    ) -> T {
        let (sender, result) = mpsc::channel();
        self.run_everywhere(Box::new(move |host, db| _ = sender.send(work(host, db))));
        result.recv().expect("a task is run, unless the process ends first")
    }

    /// Likewise. What `work` returns is called when the journal has reached that very instant.
    pub fn hold_in_turn<F: FnOnce(&Self) + Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&dyn Host, &mut Db<'_>) -> Option<F> + Send + 'static,
    ) {
        let ((sender, done), shared) = (mpsc::channel::<()>(), Arc::clone(self));
        self.run_everywhere(Box::new(move |host, db| {
            let Some(sequel) = work(host, db) else { return };
            db.effects.journal.at_turn = Some(Box::new(move || {
                sequel(&shared);
                drop(sender);
            }));
        }));
        _ = done.recv();
    }

    /// Returns once each core has had a batch run which it sent after this call.
    pub fn pass_every_core(&self) {
        let (passed, all) = mpsc::channel::<()>();
        for (core, passed) in std::iter::repeat_n(passed, self.mailboxes.len()).enumerate() {
            self.post(
                core,
                Message::ExclusiveJob(ExclusiveJob::Task(Box::new(move |_, _| drop(passed)))),
            );
        }
        _ = all.recv();
    }

    /// With writes paused or refused, returns once those that were accepted before are in the stream.
    pub fn settle(self: &Arc<Self>) {
        // A batch makes all its writes at one ticket, those of the clients that it serves included.
        self.pass_every_core();
        self.hold_in_turn(|_, _| Some(|_: &Self| {}));
    }
}
