//! Whom a batch acknowledges writes to, and how it takes that back if they could not be logged.

use super::{Batch, Op};
use crate::engine::table::flags::COMMAND_FLAGS;
use crate::engine::table::{Property, Run};
use minium_keyspace::waiters::ClientHandle;

fn may_write(op: &Op) -> bool {
    let has = |flags| op.command.flags & flags != 0;
    has(const { COMMAND_FLAGS.parse("write") })
        || op.command.has(Property::RunsTransaction)
        || matches!(op.command.run, Run::Script(_))
            && !has(const { COMMAND_FLAGS.parse("readonly") })
}

impl Batch {
    pub fn writers(&self) -> impl Iterator<Item = ClientHandle> {
        self.writing_runs.iter().map(|&run| self.common.runs[usize::from(run)].owner)
    }

    /// The other connections that sent a write, which found nothing to change. Their replies vouch for
    /// earlier writes, as when a client repeats an SADD.
    pub fn idle_writers(&mut self) -> Vec<ClientHandle> {
        let mut runs = Vec::new();
        if self.writing_runs.len() < self.common.runs.len() {
            let writing = std::mem::take(&mut self.writing_runs);
            self.for_each_part(|part| {
                let writes = part.ops.iter().filter(|op| may_write(op)).map(|op| op.run);
                runs.extend(writes.filter(|run| writing.binary_search(run).is_err()));
            });
            self.writing_runs = writing;
        }
        runs.sort_unstable();
        runs.dedup();
        runs.into_iter().map(|run| self.common.runs[usize::from(run)].owner).collect()
    }

    /// Puts `error` in place of the reply of each command that may have written.
    #[cold]
    pub fn fail_writes(&mut self, error: &[u8]) {
        self.for_each_part(|part| {
            part.output.edit(|index, old, new| {
                let (op, has_succeeded) =
                    (&part.ops[index], old.first().is_some_and(|&it| it != b'-'));
                (has_succeeded && may_write(op) && !op.is_piece())
                    .then(|| new.error(error))
                    .is_some()
            })
        });
        self.plan.refusal = Some(error.to_vec());
    }
}
